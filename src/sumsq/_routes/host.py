"""NumPy arrays, and views of other arrays on the CPU: in memory order and in bounded memory."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _state
from .._engines import host, threads, tiling
from .._inputs.axes import Layout
from .._inputs.placing import line_up
from .._libraries import NUMPY, Library
from .._reports import Report
from .._shapes import collapsed, size_along
from .._terms import Summands
from .._types import Arrays, Axes, Shape
from . import tiles, whole

_FEW = 256  # samples, beside which the work on each output's sums counts
_MAX_THREADS = 16  # on tiles: more would queue for the interpreter


def on_host(
    library: Library, views: Arrays, layout: Layout, report: Report, is_repeated: bool
) -> Arrays:
    """The results in the `library` whose arrays are viewed."""
    if library.is_double:
        return library.from_views(_summarize(views, layout, report, is_repeated, dict))
    found = _summarize(views, layout, _for_float32(report), is_repeated, _in_float32)
    return library.from_views(found)


@functools.cache
def _for_float32(report: Report) -> Report:
    def narrowed(step: Callable[..., Arrays]) -> Callable[..., Arrays]:
        return lambda library, *rest: step(replace(library, rounds_to_float32=True), *rest)

    return Report(report.terms, narrowed(report.derive), narrowed(report.finish))


def _in_float32(results: Arrays) -> Arrays:
    return {"packed": _state.in_float32(results["packed"])} if "packed" in results else results


def _summarize(
    views: Arrays, layout: Layout, report: Report, is_repeated: bool, export: tiles.Export
) -> Arrays:
    if layout.num_groups is not None:
        return export(NUMPY.run(whole.by_groups, views, layout=layout, report=report))
    size = views["y_true"].size
    is_fused = size > 0 and host.is_fused(size, is_repeated)
    if not is_fused and size <= host.SMALL:
        return export(NUMPY.run(whole.at_once, views, layout=layout, report=report))
    arrays, samples = line_up(NUMPY, views, layout), size_along(layout.shape, layout.axes)
    # With few samples, each thread takes tiles of its own, whose sums stay in its cache.
    is_wide = is_fused and samples <= _FEW
    outputs = max(1, tiles.TILE // 8) if is_wide else tiles.TILE
    is_one_tile = size <= outputs * samples
    if is_fused and is_one_tile and (found := _replayed(arrays, layout, report, layout.merged)):
        return export(found)

    arrays, ordered, restore = tiling.in_memory_order(arrays, layout)
    tiling.keep_temporaries_on_heap()

    def compute(tile: Arrays, report: Report) -> Arrays:
        found = _replayed(tile, ordered, report, ()) if is_fused and not is_one_tile else None
        return found or whole.compute(NUMPY, tile, host.add_up, ordered, report)

    workers = min(threads.count(), _MAX_THREADS) if is_wide else 1
    results = NUMPY.run(
        tiles.by_tiles, compute, arrays, ordered, report, outputs, workers=workers, export=export
    )
    return {name: NUMPY.drop_axes(restore(x), layout.merged) for name, x in results.items()}


def _replayed(arrays: Arrays, layout: Layout, report: Report, dropped: Axes) -> Arrays | None:
    """One tile through the fused engine alone, where that serves."""
    if arrays["y_true"].size > host.PIECE or not (fused := host.fused_engine()):
        return None
    if "baseline" in arrays:
        arrays = arrays | {"baseline": NUMPY.cast(arrays["baseline"])}
    results: Arrays | None = fused.replay.run(_traced, arrays, dropped, layout, report)
    return results


def _traced(
    library: Library, arrays: Arrays, layout: Layout, report: Report
) -> tuple[Arrays, Shape]:
    from .._engines.fused import replay

    views, ordered = replay.in_memory_order(arrays, layout)
    results = whole.compute(library, views, replay.add_up, ordered, report)
    return results, collapsed(arrays["y_true"].shape, layout.merged)


def add_up(terms: Summands, arrays: Arrays, layout: Layout) -> Arrays:
    """One pass over lined-up arrays, about a centre that is among them."""
    views, ordered, restore = tiling.in_memory_order(arrays, layout._replace(pooled=()))
    shape = collapsed(views["y_true"].shape, ordered.axes)
    sums = host.add_up(NUMPY, terms, views, ordered.axes)
    return {name: restore(np.broadcast_to(x, shape)) for name, x in sums.items()}
