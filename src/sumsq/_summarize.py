"""The way from operands to results: average, derive, pool, finish. Picks the engine."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._centring import AddUp, Averager, Averages
from ._engines import host, standard, threads, tiling
from ._inputs import Layout, move_to
from ._libraries import NUMPY, Library
from ._shapes import without
from ._statistics import pool
from ._terms import Terms, is_flag
from ._types import Arrays

SMALL = 4096  # elements, up to which NumPy arrays are not worth cutting into blocks
TILE = 2**15  # outputs whose averages are in memory at a time


class Report(NamedTuple):
    """What a call computes."""

    terms: tuple[str, ...]
    derive: Callable[[Library, Averages, Any], Arrays]  # for each output, given the baseline
    finish: Callable[[Library, Arrays], Arrays] = lambda library, pooled: pooled


def summarize(library: Library, operands: Arrays, layout: Layout, report: Report) -> Arrays:
    views = library.host_views(operands)
    if views is None:
        return library.run(_at_once, move_to(library, operands), layout=layout, report=report)
    way = _at_once if views["y_true"].size <= SMALL else _tile_by_tile
    results = NUMPY.run(way, views, layout=layout, report=report)
    return {name: library.from_host(x) for name, x in results.items()}


def _at_once(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Whole-array operations of the array API: complete by itself, for every library."""
    cast = {name: x if is_flag(name) else library.cast(x) for name, x in operands.items()}
    arrays = _line_up(library, cast, layout)
    pooled = _derive(library, standard.add_up, arrays, layout, report)
    dropped = layout.axes + layout.pooled
    return {k: library.drop_axes(x, dropped) for k, x in report.finish(library, pooled).items()}


def _tile_by_tile(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """The same steps for large NumPy arrays, in memory order and in bounded memory."""
    arrays, ordered, restore = tiling.in_memory_order(_line_up(library, operands, layout), layout)
    tiling.keep_temporaries_on_heap()
    outputs = without(tuple(range(arrays["y_true"].ndim)), ordered.axes)
    merged = ordered.axes + ordered.pooled
    kept = tuple(axis for axis in outputs if axis not in ordered.pooled)

    def derive(tile: Arrays) -> Arrays:
        return _derive(library, host.add_up, tile, ordered, report)

    def pool_pair(a: Arrays, b: Arrays) -> None:
        pair = {name: np.stack(np.broadcast_arrays(a[name], b[name])) for name in a}
        for name, x in pool(library, pair, (0,)).items():
            a[name][...] = x[0]

    def finish(tile: Arrays) -> Arrays:
        inner = tiling.tile_shape(tile["y_true"].shape, outputs, TILE)
        return report.finish(library, tiling.by_tiles(derive, tile, inner, merged, pool_pair))

    outer = tiling.tile_shape(arrays["y_true"].shape, kept, TILE)
    results = tiling.by_tiles(finish, arrays, outer, merged, workers=min(threads.count(), 2))
    dropped = layout.axes + layout.pooled
    return {name: library.drop_axes(restore(x), dropped) for name, x in results.items()}


def _line_up(library: Library, operands: Arrays, layout: Layout) -> Arrays:
    """The operands with the axes of y_true, and all but the baseline with a value per sample."""
    xp, shape, arrays = library.xp, operands["y_true"].shape, {}
    for name, placed in layout.shapes:
        x = operands[name]
        if x.shape != shape:
            x = xp.reshape(x, placed)
            full = tuple(
                [shape[axis] if axis in layout.axes else n for axis, n in enumerate(placed)]
            )
            if name != "baseline" and full != placed:
                x = xp.broadcast_to(x, full)
        arrays[name] = x
    return arrays


def _derive(
    library: Library, add_up: AddUp, arrays: Arrays, layout: Layout, report: Report
) -> Arrays:
    samples = {name: x for name, x in arrays.items() if name != "baseline"}
    baseline = library.cast(arrays["baseline"]) if "baseline" in arrays else None
    if "forecast" in arrays:  # the series are taken about it
        baseline = library.full((), 0.0)
    terms = Terms(report.terms, layout.omit_nan)
    averages = Averager(library, add_up, terms, layout.axes).average(samples)
    return pool(library, report.derive(library, averages, baseline), layout.pooled)
