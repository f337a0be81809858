"""The engine for NumPy alone: blocks that stay in cache, with dot products for the sums."""

import functools
import math

import numpy as np

from .._core.terms import Summands, is_flag, product
from .._libraries import NUMPY
from .._shapes import size_along, without
from .._types import Array, Arrays, Axes
from . import threads, tiling

BLOCK = 3 * 2**16  # elements
_MAX_THREADS = 2  # each holds up to 20 MB, and they queue for the interpreter
_SHORT = 64  # an inner loop of NumPy over fewer elements is mostly overhead
_DOT = 256  # short enough that BLAS uses no threads, and a block has the many that free the GIL
_ONES = np.ones(_DOT)


@np.errstate()  # restores the buffer size
def add_up(terms: Summands, operands: Arrays, axes: Axes) -> Arrays:
    np.setbufsize(_SHORT)  # else NumPy copies broadcast rows into buffers
    shape = operands["y_true"].shape
    every_axis = tuple(range(len(shape)))
    outputs = without(every_axis, axes)
    # A block needs enough samples for its sums to be small beside it.
    outputs_per_block = max(1, BLOCK // min(size_along(shape, axes), _SHORT))
    block = tiling.tile_shape(
        tiling.tile_shape(shape, outputs, outputs_per_block), every_axis, BLOCK
    )

    # The cast lays a block out in the order that makes NumPy's inner loops long.
    is_wide = every_axis[-1] in outputs and block[-1] >= _SHORT
    samples_first = is_wide or size_along(block, axes) < _SHORT
    order = axes + outputs if samples_first else outputs + axes
    sums = tiling.by_tiles(
        functools.partial(_sum_block, terms, len(axes), samples_first),
        {name: x.transpose(order) for name, x in operands.items()},
        tuple([block[axis] for axis in order]),
        tuple(map(order.index, axes)),
        workers=min(threads.count(), _MAX_THREADS),
    )
    return {name: x.transpose(tuple(map(order.index, every_axis))) for name, x in sums.items()}


def _sum_block(terms: Summands, sample_axes: int, samples_first: bool, block: Arrays) -> Arrays:
    def flatten(name: str, x: Array) -> Array:
        x = np.ascontiguousarray(x) if is_flag(name) else NUMPY.cast(x)
        if sample_axes == 1:
            return x
        return x.reshape(
            (-1, *x.shape[sample_axes:]) if samples_first else (*x.shape[:-sample_axes], -1)
        )

    factors = terms.factors({name: flatten(name, x) for name, x in block.items()}, NUMPY.where)
    new_axes = (None,) * sample_axes
    add, index = (
        (_sum_first_axis, new_axes) if samples_first else (_sum_last_axis, (..., *new_axes))
    )
    return {name: add(term)[index] for name, term in factors}


def _sum_first_axis(term: tuple[Array, ...]) -> Array:
    return np.einsum("i...,i...->...", *term) if len(term) == 2 else np.add.reduce(term[0])


def _sum_last_axis(term: tuple[Array, ...]) -> Array:
    samples = term[0].shape[-1]
    length = samples if samples <= _DOT else math.gcd(samples, _DOT)
    if length < _SHORT:
        return np.add.reduce(product(term), -1)
    rows = [x.reshape((*x.shape[:-1], -1, length)) for x in term]
    return np.add.reduce(np.vecdot(rows[0], rows[1] if len(rows) == 2 else _ONES[:length]), -1)
