"""The engine for NumPy alone: blocks that stay in cache, with dot products for the sums.

The terms are evaluated from their graph into buffers that every block reuses. New temporaries would
go back to the system after each block, and be faulted in again.
"""

import contextlib
import functools
import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import NUMPY
from .._base import threads
from .._base.samples import Samples
from .._base.shapes import collapsed, size_along, without
from .._base.types import Array, Arrays, Shape
from .._stats.statistic import Statistic
from .array_api import ArrayApi
from .expression import Expression, in_order, terms_of
from .tiles import Box, boxes, tile_shape, within

_MAX_THREADS = 2  # they queue for the interpreter
_WAITING = 32  # blocks whose sums are in memory, to be added in order
_SHORT = 64  # an inner loop of NumPy over fewer elements is mostly overhead
_DOT = 128  # short enough that BLAS uses no threads, and a block has the many that free the GIL
_ONES = np.ones(_DOT)


def _where(condition: Array, chosen: Array, other: Array, out: Array) -> Array:
    np.copyto(out, other)
    np.copyto(out, chosen, where=condition)
    return out


_OPERATIONS: dict[str, Any] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide},
    **{"neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "where": _where},
    **{"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal},
    **{"&": np.logical_and, "|": np.logical_or, "^": np.logical_xor, "~": np.logical_not},
}


@dataclass(frozen=True)
class Blocks(ArrayApi):
    block: int  # elements
    small: int  # up to which a pass, such as a probe, takes no blocks

    @np.errstate()  # restores the buffer size
    def add_terms(self, statistic: Statistic, samples: Samples) -> Arrays:
        shape = samples.shape
        if samples.num_groups is not None or math.prod(shape) <= self.small:
            return super().add_terms(statistic, samples)
        np.setbufsize(_SHORT)  # else NumPy copies broadcast rows into buffers
        strides = next(iter(samples.arrays.values())).strides
        every = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[a])))
        axes = tuple([axis for axis in every if axis in samples.axes])
        outputs = tuple([axis for axis in every if axis not in axes])
        # A block needs enough samples for its sums to be small beside it.
        widest = max(1, self.block // min(size_along(shape, axes), _SHORT))
        block = tile_shape(tile_shape(shape, outputs, widest), every, self.block)

        # The buffers lay a block out in the order that makes NumPy's inner loops long.
        is_wide = every[-1] in outputs and size_along(block, outputs) >= _SHORT
        samples_first = is_wide or size_along(block, axes) < _SHORT
        order = axes + outputs if samples_first else outputs + axes
        arrays, restore = samples.together(), np.argsort(order)
        flags = tuple([(name, x.dtype == bool) for name, x in samples.arrays.items()])
        steps = _schedule(statistic, flags, tuple(samples.given), samples.omit_nan)

        def sum_block(box: Box) -> Arrays:
            part = {name: x.transpose(order) for name, x in within(arrays, box).items()}
            free = []
            with contextlib.suppress(IndexError):
                free = _idle(self.block).pop()
            sums = _evaluate(steps, part, free, self.block, len(axes), samples_first)
            _idle(self.block).append(free)
            return {name: x.transpose(restore) for name, x in sums.items()}

        due, totals = list(boxes(shape, block)), dict[str, Array]()
        workers = min(threads.count(), _MAX_THREADS)
        for wave in (due[k : k + _WAITING] for k in range(0, len(due), _WAITING)):
            for box, sums in zip(wave, threads.map_jobs(sum_block, wave, workers), strict=True):
                totals = totals or {name: np.zeros(collapsed(shape, axes)) for name in sums}
                for name, total in within(totals, box).items():
                    total += sums[name]
        return totals


@functools.lru_cache(1)
def _idle(size: int) -> deque[list[Array]]:
    """Sets of buffers of this size, which are kept for the next block or call."""
    return deque(maxlen=_MAX_THREADS)


@functools.lru_cache(256)
def _schedule(
    statistic: Statistic, roles: tuple[tuple[str, bool], ...], given: tuple[str, ...], omit: bool
) -> list[tuple[Expression, list[int]]]:
    """The expressions in order, each with the ids of those that it is the last to read."""
    arrays = {name: Expression("load", source=name, is_flag=is_flag) for name, is_flag in roles}
    values = {name: Expression("load", source="given " + name) for name in given}
    terms = terms_of(statistic, arrays, values, omit)
    order = in_order(Expression("sum", tuple(factors), name) for name, factors in terms.items())
    last = {id(operand): x for x in order for operand in x.operands}
    return [(x, [key for key, reader in last.items() if reader is x]) for x in order]


def _evaluate(
    steps: list[tuple[Expression, list[int]]],
    block: Arrays,
    free: list[Array],
    size: int,
    sample_axes: int,
    samples_first: bool,
) -> Arrays:
    """The sums of a block, with length 1 along the sample axes. `free` holds idle buffers."""
    values, buffers, sums = dict[int, Array](), {}, {}
    shape = next(iter(block.values())).shape
    axes = tuple(
        range(sample_axes) if samples_first else range(len(shape) - sample_axes, len(shape))
    )

    def take(key: int, shape: Shape, dtype: Any = float) -> Array:
        buffers[key] = buffer = free.pop() if free else np.empty(size)
        return np.ndarray(shape, dtype, buffer)

    for x, dead in steps:
        operands = [values[id(operand)] for operand in x.operands]
        if x.operation == "constant":
            values[id(x)] = np.float64(x.source)
        elif x.operation == "load":
            values[id(x)] = source = NUMPY.readable(block[x.source])
            if not (source.flags.c_contiguous and (x.is_flag or source.dtype == float)):
                values[id(x)] = take(id(x), source.shape, bool if x.is_flag else float)
                values[id(x)][...] = source
        elif x.operation == "sum":
            own = np.broadcast(*operands).shape if operands[1:] else operands[0].shape
            full = tuple([shape[a] if a in axes else n for a, n in enumerate(own or shape)])
            factors = [y if y.shape == full else np.broadcast_to(y, full) for y in operands]
            add = _sum_first_axes if samples_first else _sum_last_axes
            sums[x.source] = add(factors, without(full, axes)).reshape(collapsed(full, axes))
        elif x.operation == "where" and id(x.operands[1]) in dead and _keeps_all(*operands):
            values[id(x)] = operands[1]  # with its buffer, as under weights that are all positive
            if id(x.operands[1]) in buffers:
                buffers[id(x)] = buffers.pop(id(x.operands[1]))
        elif x.operation == "where" and x.operands[2].source == 0:
            # By the bits, since a branch would be slow under a random mask.
            if (key := -id(x.operands[0])) not in values:
                values[key] = take(key, operands[0].shape, np.int64)
                values[key][...] = operands[0]
                np.negative(values[key], values[key])
            out = take(id(x), np.broadcast(*operands).shape, np.int64)
            values[id(x)] = np.bitwise_and(operands[1].view(np.int64), values[key], out).view(float)
        else:
            own = np.broadcast(*operands).shape
            if x.operation in "+-*/":  # in place, over an operand that is of no further use
                free += [buffers.pop(k) for k in dead if k in buffers and values[k].shape == own]
            out = take(id(x), own, bool if x.is_flag else float)
            values[id(x)] = _OPERATIONS[x.operation](*operands, out)
        free += [buffers.pop(key) for key in dead if key in buffers]
    free += buffers.values()
    return sums


def _keeps_all(condition: Array, chosen: Array, other: Array) -> bool:
    return chosen.shape == np.broadcast(condition, chosen, other).shape and bool(condition.all())


def _sum_first_axes(factors: list[Array], outputs: Shape) -> Array:
    term = [x.reshape(-1, *outputs) for x in factors]
    return np.einsum("i...,i...->...", *term) if term[1:] else np.add.reduce(term[0])


def _sum_last_axes(factors: list[Array], outputs: Shape) -> Array:
    term = [x.reshape(*outputs, -1) for x in factors]
    whole = term[0].shape[-1] // _DOT * _DOT
    rows = [x[..., :whole].reshape(*outputs, -1, _DOT) for x in term]
    rest = [x[..., whole:] for x in term]
    if not term[1:]:
        rows, rest = [*rows, _ONES], [*rest, _ONES[: rest[0].shape[-1]]]
    return np.add.reduce(np.vecdot(*rows), -1) + np.vecdot(*rest)
