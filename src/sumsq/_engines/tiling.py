"""Walking arrays in memory order, tile by tile, through views."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._inputs.axes import Layout
from .._shapes import collapsed
from .._types import Array, Arrays, Axes, Shape
from . import threads

Empty = Callable[[int, Shape, Any], Iterable[Array]]  # so many arrays of a shape and dtype

_ALL = slice(None)
_WAITING = 32  # parts in memory, to be joined in order


def strides_of(x: Array) -> Shape:
    """Strides in bytes, 0 along the axes that `x` broadcasts over."""
    return tuple(0 if n == 1 else stride for n, stride in zip(x.shape, x.strides, strict=True))


def axis_runs(shape: Shape, order: Axes, kinds: list[Axes], arrays: list[Array]) -> list[list[int]]:
    """Neighbours in `order` that are of one kind, and that every array can walk as a single axis.

    Axes of length 1 must come first.
    """
    strides = [strides_of(x) for x in arrays]

    def continues(outer: int, inner: int) -> bool:
        return all((outer in axes) == (inner in axes) for axes in kinds) and (
            shape[outer] == 1
            or all(
                (x.shape[outer] == 1) == (x.shape[inner] == 1)
                and own[outer] == own[inner] * shape[inner]
                for x, own in zip(arrays, strides, strict=True)
            )
        )

    runs: list[list[int]] = []
    for axis in order:
        if runs and continues(runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def memory_runs(arrays: Arrays, layout: Layout) -> tuple[list[list[int]], Layout]:
    """The axes in the order of y_true's memory, in runs that can be joined, and their layout."""
    shape, strides = arrays["y_true"].shape, strides_of(arrays["y_true"])
    order = tuple(sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[a]))))
    runs = axis_runs(shape, order, [layout.axes, layout.pooled], list(arrays.values()))
    return runs, layout._replace(
        axes=tuple(i for i, run in enumerate(runs) if run[0] in layout.axes),
        pooled=tuple(i for i, run in enumerate(runs) if run[0] in layout.pooled),
    )


def in_memory_order(arrays: Arrays, layout: Layout) -> tuple[Arrays, Layout, Callable[..., Array]]:
    """Views with an axis for each of the `memory_runs`.

    Also returns their layout, and a function that gives a result its original axes back.
    """
    shape, (runs, ordered) = arrays["y_true"].shape, memory_runs(arrays, layout)
    order = list(itertools.chain(*runs))
    views = {
        name: x.transpose(order).reshape([math.prod(x.shape[a] for a in run) for run in runs])
        for name, x in arrays.items()
    }
    result_shape = collapsed(shape, layout.merged)

    def restore(x: Array) -> Array:
        x = x.reshape([result_shape[axis] for axis in order] + list(x.shape[len(runs) :]))
        return x.transpose([*map(order.index, range(len(order))), *range(len(order), x.ndim)])

    return views, ordered, restore


def tile_shape(shape: Shape, axes: Iterable[int], size: int) -> Shape:
    """`shape` shortened along `axes`, the outermost first, to at most `size` elements in them."""
    tile = list(shape)
    for axis in sorted(axes, reverse=True):
        if shape[axis] > size:
            unit = 256 if size > 4096 else 1  # round lengths fold into rows
            units = math.ceil(shape[axis] / unit)
            tile[axis] = unit * math.ceil(units / math.ceil(units / (size // unit)))  # even parts
        size //= tile[axis]
    return tuple(tile)


def _add(totals: Arrays, part: Arrays) -> None:
    for name, total in totals.items():
        total += part[name]


def aligned_empty(count: int, shape: Shape, dtype: Any = float) -> list[Array]:
    """Arrays that start at cache lines, in one piece that may be large enough for huge pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    stride = -(-size // 64) * 64
    memory = np.empty(count * stride + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return [memory[start + k * stride :][:size].view(dtype).reshape(shape) for k in range(count)]


def by_tiles(
    compute: Callable[[Arrays], Arrays],
    arrays: Arrays,
    tile: Shape,
    merged: Axes,
    join: Callable[[Arrays, Arrays], None] = _add,
    workers: int = 1,
    empty: Empty = aligned_empty,
) -> Arrays:
    """`compute(arrays)`, a tile at a time. Along `merged` axes, `join` adds each part in order."""
    shape = arrays["y_true"].shape
    if tile == shape:
        return compute(arrays)
    cuts = [
        [slice(start, start + step) for start in range(0, n, step)]
        for n, step in zip(shape, tile, strict=True)
    ]
    boxes, allocated = list(itertools.product(*cuts)), list[Arrays]()

    def visit(box: tuple[slice, ...]) -> Arrays:
        """Store a part, or return it if it must be joined to an earlier one."""
        part = compute(_cut(arrays, box))
        if any(box[axis].start for axis in merged):
            return part
        if not allocated:  # of threads that race here, the first wins
            x = next(iter(part.values()))
            whole = empty(len(part), collapsed(shape, merged) + x.shape[len(shape) :], x.dtype)
            allocated.append(dict(zip(part, whole, strict=True)))
        for name, target in _cut(allocated[0], box).items():
            target[...] = part[name]
        return {}

    wave = 1 if workers == 1 else _WAITING if any(cuts[a][1:] for a in merged) else len(boxes)
    for start in range(0, len(boxes), wave):
        due = boxes[start : start + wave]
        for box, part in zip(due, threads.map_jobs(visit, due, workers), strict=True):
            if part:
                join(_cut(allocated[0], box), part)
                part.clear()  # or it would be held while the next tile is computed
    return allocated[0]


def _cut(arrays: Arrays, box: tuple[slice, ...]) -> Arrays:
    """The part of each array in a box. Axes of length 1 broadcast, so they stay whole."""
    return {
        name: x[tuple([_ALL if n == 1 else s for n, s in zip(x.shape, box, strict=False)])]
        for name, x in arrays.items()
    }


@functools.cache
def keep_temporaries_on_heap() -> None:
    """Free one large block, never touched, so that glibc reuses the memory of smaller ones.

    Until then it returns each tile's temporaries to the system and faults them in again.
    """
    np.empty(30 * 2**20, np.uint8)
