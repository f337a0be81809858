"""Results for very many outputs, a tile of them at a time, so that memory stays bounded."""

import functools
from collections.abc import Callable

from .._core.reports import Report, as_they_are
from .._core.statistics import pool
from .._engines import tiling
from .._inputs.axes import Layout
from .._libraries import Library
from .._shapes import without
from .._types import Array, Arrays, Shape


def report_by_tiles(
    library: Library,
    compute: Callable[[Arrays, Report], Arrays],
    arrays: Arrays,
    layout: Layout,
    report: Report,
    size: int,
    empty: Callable[[Shape], Array],
) -> Arrays:
    """`compute(arrays, report)`, for at most `size` outputs at a time."""
    xp, shape = library.xp, arrays["y_true"].shape
    outputs = without(tuple(range(len(shape))), layout.axes)
    unfinished = report._replace(finish=as_they_are)
    walk = functools.partial(tiling.by_tiles, merged=layout.merged, empty=empty)

    def pool_into(a: Arrays, b: Arrays) -> None:
        pair = {name: xp.stack(xp.broadcast_arrays(a[name], b[name])) for name in a}
        for name, x in pool(library, pair, (0,)).items():
            a[name][...] = x[0]

    def compute_whole_pools(tile: Arrays) -> Arrays:
        inner = tiling.tile_shape(tile["y_true"].shape, outputs, size)
        if inner == tile["y_true"].shape:
            return compute(tile, report)
        pooled = walk(lambda part: compute(part, unfinished), tile, inner, join=pool_into)
        return report.finish(library, pooled)

    outer = tiling.tile_shape(shape, [a for a in outputs if a not in layout.pooled], size)
    return walk(compute_whole_pools, arrays, outer)
