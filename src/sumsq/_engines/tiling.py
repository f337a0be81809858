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

TILE = 2**16  # outputs whose averages are in memory at a time
ALIGNED_FROM = 2**14  # elements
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


def _copy(targets: Arrays, part: Arrays) -> None:
    for name, target in targets.items():
        target[...] = part[name]


def _add(totals: Arrays, part: Arrays) -> None:
    for name, total in totals.items():
        total += part[name]


def aligned(make: Callable[..., Array], size: int, dtype: Any = np.float64) -> Array:
    """`make(size, dtype)`, starting at a cache line."""
    memory = make(size + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start - 16]


def pitch_of(shape: Shape) -> int:
    """The elements from one array of an `empty_table` to the next."""
    size = math.prod(shape)
    return size if size < ALIGNED_FROM else -(-size // 16) * 16


def empty_table(count: int, shape: Shape, dtype: Any) -> Array:
    """So many arrays, stacked. Large ones start at cache lines, where JAX takes them uncopied."""
    if (pitch := pitch_of(shape)) < ALIGNED_FROM:
        return np.empty((count, *shape), dtype)
    rows = aligned(np.empty, count * pitch, dtype).reshape(count, pitch)
    return rows[:, : math.prod(shape)].reshape(count, *shape)


def by_tiles(
    compute: Callable[[Arrays], Arrays],
    arrays: Arrays,
    tile: Shape,
    merged: Axes,
    join: Callable[[Arrays, Arrays], None] = _add,
    workers: int = 1,
    empty: Callable[[Shape], Array] = np.empty,
) -> Arrays:
    """`compute(arrays)`, a tile at a time. Along `merged` axes, `join` adds each part in order."""
    shape = arrays["y_true"].shape
    if tile == shape:
        return compute(arrays)
    cuts = [
        [slice(start, start + step) for start in range(0, n, step)]
        for n, step in zip(shape, tile, strict=True)
    ]
    boxes, results = list(itertools.product(*cuts)), dict[str, Array]()
    wave = 1 if workers == 1 else _WAITING
    for start in range(0, len(boxes), wave):
        due = boxes[start : start + wave]
        parts = threads.map_jobs(lambda box: compute(_cut(arrays, box)), due, workers)
        for box, part in zip(due, parts, strict=True):
            if not results:  # in one piece, which is large enough for huge pages
                trailing = next(iter(part.values())).shape[len(shape) :]
                table = empty((len(part), *collapsed(shape, merged), *trailing))
                results = dict(zip(part, table, strict=True))
            is_first = not any(box[axis].start for axis in merged)
            (_copy if is_first else join)(_cut(results, box), part)
            part.clear()  # or it would be held while the next tile is computed
    return results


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
