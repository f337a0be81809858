"""Walking NumPy arrays in memory order, tile by tile, through views."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._inputs import Layout
from .._shapes import collapsed
from .._types import Array, Arrays, Axes, Shape


def strides_of(x: Array) -> Shape:
    """Strides in bytes, 0 along the axes that `x` broadcasts over."""
    return tuple(0 if n == 1 else stride for n, stride in zip(x.shape, x.strides, strict=True))


def in_memory_order(arrays: Arrays, layout: Layout) -> tuple[Arrays, Layout, Callable[..., Array]]:
    """Views whose axes follow y_true's memory, with neighbours of one kind joined where possible.

    Also returns their layout, and a function that gives a result its original axes back.
    """
    shape = arrays["y_true"].shape
    strides = [strides_of(x) for x in arrays.values()]
    order = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -abs(strides[0][a])))

    def continues(outer: int, inner: int) -> bool:
        same_kind = all((outer in axes) == (inner in axes) for axes in (layout.axes, layout.pooled))
        return same_kind and (
            shape[outer] == 1
            or all(
                (x.shape[outer] == 1) == (x.shape[inner] == 1)
                and own[outer] == own[inner] * shape[inner]
                for x, own in zip(arrays.values(), strides, strict=True)
            )
        )

    runs = [[order[0]]]
    for outer, inner in itertools.pairwise(order):
        if continues(outer, inner):
            runs[-1].append(inner)
        else:
            runs.append([inner])

    views = {
        name: x.transpose(order).reshape([math.prod(x.shape[a] for a in run) for run in runs])
        for name, x in arrays.items()
    }
    ordered = layout._replace(
        axes=tuple(i for i, run in enumerate(runs) if run[0] in layout.axes),
        pooled=tuple(i for i, run in enumerate(runs) if run[0] in layout.pooled),
    )
    result_shape = collapsed(shape, layout.axes + layout.pooled)

    def restore(x: Array) -> Array:
        x = x.reshape([result_shape[axis] for axis in order] + list(x.shape[len(runs) :]))
        return x.transpose([*map(order.index, range(len(order))), *range(len(order), x.ndim)])

    return views, ordered, restore


def tile_shape(shape: Shape, axes: Iterable[int], size: int) -> Shape:
    """`shape` shortened along `axes`, the outermost first, to at most `size` elements in them."""
    tile = list(shape)
    for axis in sorted(axes, reverse=True):
        if shape[axis] > size:
            tile[axis] = size - size % 1024 if size > 1024 else size  # round lengths fold evenly
        size //= tile[axis]
    return tuple(tile)


def _add(a: Arrays, b: Arrays) -> Arrays:
    return {name: a[name] + b[name] for name in a}


def by_tiles(
    compute: Callable[[Arrays], Arrays],
    arrays: Arrays,
    tile: Shape,
    merged: Axes,
    join: Callable[[Arrays, Arrays], Arrays] = _add,
    map_: Callable[..., Iterable[Any]] = map,
) -> Arrays:
    """`compute(arrays)`, a tile at a time. Results are joined, in order, along the `merged` axes."""
    shape = arrays["y_true"].shape
    if tile == shape:
        return compute(arrays)
    cuts = [
        [slice(start, start + step) for start in range(0, n, step)]
        for n, step in zip(shape, tile, strict=True)
    ]
    boxes = list(itertools.product(*cuts))

    def view(x: Array, box: tuple[slice, ...]) -> Array:
        return x[tuple(slice(None) if n == 1 else s for n, s in zip(x.shape, box, strict=False))]

    def compute_box(box: tuple[slice, ...]) -> Arrays:
        return compute({name: view(x, box) for name, x in arrays.items()})

    results: Arrays = {}
    for box, part in zip(boxes, map_(compute_box, boxes), strict=True):
        results = results or {
            name: np.empty(collapsed(shape, merged) + x.shape[len(shape) :])
            for name, x in part.items()
        }
        target = tuple(slice(None) if axis in merged else s for axis, s in enumerate(box))
        if any(box[axis].start for axis in merged):
            part = join({name: x[target] for name, x in results.items()}, part)
        for name, x in results.items():
            x[target] = part[name]
    return results


@functools.cache
def keep_temporaries_on_heap() -> None:
    """Free one large block, never touched, so that glibc reuses the memory of smaller ones.

    Until then it returns each tile's temporaries to the system and faults them in again.
    """
    np.empty(2**24, np.uint8)
