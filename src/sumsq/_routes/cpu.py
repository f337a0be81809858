"""NumPy arrays, and views of other arrays on the CPU: in memory order and in bounded memory."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._core import streaming
from .._core.reports import Report
from .._core.terms import Summands
from .._engines import host, tiling
from .._inputs.axes import Layout
from .._inputs.placing import line_up
from .._libraries import NUMPY, Library
from .._shapes import collapsed
from .._types import Arrays, Axes, Shape
from . import tiles, whole


def on_cpu(
    library: Library, views: Arrays, layout: Layout, report: Report, is_repeated: bool
) -> Arrays:
    """The results in the `library` whose arrays are viewed."""
    if library.is_double:
        return library.from_views(_summarize(views, layout, report, is_repeated, np.float64))
    if report.derive is streaming.pack:
        packed = _summarize(views, layout, report, is_repeated, np.float64)["packed"]
        return library.from_views({"packed": streaming.in_float32(packed)})
    found = _summarize(views, layout, _for_float32(report), is_repeated, np.float32)
    return library.from_views(found)


@functools.cache
def _for_float32(report: Report) -> Report:
    def narrowed(step: Callable[..., Arrays]) -> Callable[..., Arrays]:
        return lambda library, *rest: step(replace(library, rounds_to_float32=True), *rest)

    return Report(report.terms, narrowed(report.derive), narrowed(report.finish))


def _summarize(
    views: Arrays, layout: Layout, report: Report, is_repeated: bool, wanted: Any
) -> Arrays:
    """The results, in float64 or already in the `wanted` float."""
    if layout.num_groups is not None:
        return NUMPY.run(whole.by_groups, views, layout=layout, report=report)
    size = views["y_true"].size
    if size and host.is_fused(size, is_repeated):
        arrays = line_up(NUMPY, views, layout)
        if found := _replayed(arrays, layout, report, layout.merged, wanted):
            return found
    way = whole.at_once if size <= host.SMALL else _by_tiles
    return NUMPY.run(way, views, layout=layout, report=report)


def _by_tiles(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    arrays, ordered, restore = tiling.in_memory_order(line_up(library, operands, layout), layout)
    tiling.keep_temporaries_on_heap()

    def compute(tile: Arrays, report: Report) -> Arrays:
        is_part = tile is not arrays and host.is_fused(tile["y_true"].size)
        replayed = _replayed(tile, ordered, report, (), np.float64) if is_part else None
        return replayed or whole.compute(library, tile, host.add_up, ordered, report)

    results = tiles.report_by_tiles(
        library, compute, arrays, ordered, report, tiling.TILE, np.empty
    )
    return {name: library.drop_axes(restore(x), layout.merged) for name, x in results.items()}


def _replayed(
    arrays: Arrays, layout: Layout, report: Report, dropped: Axes, dtype: Any
) -> Arrays | None:
    """Through the fused engine alone, where that serves."""
    if "baseline" in arrays:
        arrays = arrays | {"baseline": NUMPY.cast(arrays["baseline"])}
    replay = host.fused_engine().replay
    results: Arrays | None = replay.run(_traced, arrays, dropped, layout, report, dtype=dtype)
    return results


def _traced(
    library: Library, arrays: Arrays, layout: Layout, report: Report
) -> tuple[Arrays, Shape]:
    replay = host.fused_engine().replay
    views, ordered = replay.arrange(library, arrays, layout)
    results = whole.compute(library, views, replay.add_up, ordered, report)
    return results, collapsed(arrays["y_true"].shape, layout.merged)


def add_up(terms: Summands, arrays: Arrays, layout: Layout) -> Arrays:
    """One pass over lined-up arrays, about a centre that is among them."""
    views, ordered, restore = tiling.in_memory_order(arrays, layout._replace(pooled=()))
    shape = collapsed(views["y_true"].shape, ordered.axes)
    sums = host.add_up(NUMPY, terms, views, ordered.axes)
    return {name: restore(np.broadcast_to(x, shape)) for name, x in sums.items()}
