"""The way from operands to results: average, derive, pool, finish. Picks the engine."""

import functools
import math
from collections.abc import Callable

import numpy as np

from .._centring import AddUp, Averager, Averages
from .._engines import host, segments, standard, tiling
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import move_to
from .._inputs.placing import line_up, samples_first
from .._libraries import NUMPY, Gpu, Library
from .._reports import Report, as_they_are
from .._shapes import collapsed, size_along, without
from .._statistics import pool
from .._terms import FVU_TERMS, Terms
from .._types import Array, Arrays, Shape

TILE = 2**16  # outputs whose averages are in memory at a time


def summarize(call: Call, report: Report, is_repeated: bool = False) -> Arrays:
    """The report's results. A call that `is_repeated` is worth compiling, however small it is."""
    library, operands, layout = call[:3]
    if library.is_lazy:
        from . import chunks

        return chunks.summarize_chunks(call, report)
    views = library.host_views(operands)
    is_grouped = layout.num_groups is not None
    if views is not None:
        size, results = views["y_true"].size, None
        if not is_grouped and (is_repeated or size >= host.FUSED_FROM):
            results = _replayed(line_up(NUMPY, views, layout), layout, report, layout.merged)
        if results is None:
            way = _by_groups if is_grouped else _at_once if size <= host.SMALL else _on_host
            results = NUMPY.run(way, views, layout=layout, report=report)
        return {name: library.from_host(x) for name, x in results.items()}
    if not is_grouped and library.only_series_need_gradients(operands):
        from . import autograd

        return autograd.summarize_with_gradient(call, report)
    operands = move_to(library, operands)
    if is_grouped:
        return library.run(_by_groups, operands, layout=layout, report=report)
    if gpu := library.gpu(operands):
        return library.run(_on_gpu, operands, gpu=gpu, layout=layout, report=report)
    return library.run(_at_once, operands, layout=layout, report=report)


def _compute(
    library: Library, arrays: Arrays, add_up: AddUp, layout: Layout, report: Report
) -> Arrays:
    """The results, with length 1 along the sample and pooled axes."""
    samples = {name: x for name, x in arrays.items() if name != "baseline"}
    baseline = library.cast(arrays["baseline"]) if "baseline" in arrays else None
    if "forecast" in arrays:  # the series are taken about it
        baseline = library.full((), 0.0)
    terms = Terms(report.terms, layout.omit_nan)
    bins = 0 if layout.num_groups is None else layout.num_groups + 1
    averages = Averager(library, add_up, terms, layout.axes, bins).average(samples)
    if bins:
        averages = _without_strays(library, averages)
    return report.of(library, averages, baseline, layout.pooled)


def _without_strays(library: Library, averages: Averages) -> Averages:
    """The last bin holds the samples whose label is out of range. None of them may count."""
    is_clean = averages.weight[-1:, ...] == 0
    if library.can_look and not library.surely(is_clean):
        raise ValueError(
            "groups has a label that is missing, or outside range(num_groups): correct it, or "
            "leave its samples out with where="
        )

    def kept(x: Array) -> Array:
        return library.where(is_clean, x[:-1, ...], math.nan)

    count, weight, pivots, values = averages
    pivots, values = ({name: kept(x) for name, x in part.items()} for part in (pivots, values))
    return Averages(kept(count), kept(weight), pivots, values)


def _by_groups(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """The results have the groups where the operands have the samples."""
    # Where nothing is cut into chunks there is a compiler, which shares the trees itself.
    add_up: AddUp = functools.partial(
        segments.add_up, trees=[] if library.chunk < math.inf else None
    )
    add_up = host.add_up_by_group if library is NUMPY else add_up
    arrays, layout = samples_first(library, operands, layout), layout.samples_first()
    results = _compute(library, arrays, add_up, layout, report)
    return {name: library.drop_axes(x, layout.pooled) for name, x in results.items()}


def _at_once(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Whole-array operations of the array API: complete by itself, for every library."""
    results = _compute(library, line_up(library, operands, layout), standard.add_up, layout, report)
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}


def _on_host(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Large NumPy arrays, in memory order and in bounded memory."""
    arrays, ordered, restore = tiling.in_memory_order(line_up(library, operands, layout), layout)
    tiling.keep_temporaries_on_heap()

    def compute(tile: Arrays, report: Report) -> Arrays:
        is_part = tile["y_true"].size >= host.FUSED_FROM and tile is not arrays
        replayed = _replayed(tile, ordered, report, ()) if is_part else None
        return replayed or _compute(library, tile, host.add_up, ordered, report)

    results = _by_outputs(library, compute, arrays, ordered, report, TILE, np.empty)
    return {name: library.drop_axes(restore(x), layout.merged) for name, x in results.items()}


def _replayed(arrays: Arrays, layout: Layout, report: Report, dropped: Shape) -> Arrays | None:
    """One tile of NumPy arrays through Numba alone, where that serves."""
    y = arrays["y_true"]
    if not 0 < y.size <= min(host.PIECE, TILE * size_along(y.shape, layout.axes)):
        return None
    if not (replay := host.numba_engine("replay")):
        return None
    if "baseline" in arrays:
        arrays = arrays | {"baseline": NUMPY.cast(arrays["baseline"])}
    results: Arrays | None = replay.run(_compute_in_memory_order, arrays, dropped, layout, report)
    return results


def _compute_in_memory_order(
    library: Library, arrays: Arrays, layout: Layout, report: Report
) -> tuple[Arrays, Shape]:
    from .._engines import replay

    views, ordered = replay.in_memory_order(arrays, layout)
    results = _compute(library, views, replay.add_up, ordered, report)
    return results, collapsed(arrays["y_true"].shape, layout.merged)


def _on_gpu(
    library: Library, operands: Arrays, *, gpu: Gpu, layout: Layout, report: Report
) -> Arrays:
    """Generated CUDA kernels, in bounded memory."""
    from .._engines.cuda import launcher, tracer

    if not launcher.serves(gpu, operands):
        return _at_once(library, operands, layout=layout, report=report)
    arrays = line_up(library, operands, layout)

    def compute(tile: Arrays, report: Report, dropped: Shape = ()) -> Arrays:
        return launcher.run(gpu, _compute, tile, dropped, tracer.add_up, layout, report)

    size = TILE * (4 if report.terms == FVU_TERMS else 1)
    if size_along(arrays["y_true"].shape, _output_axes(arrays, layout)) <= size:
        return compute(arrays, report, layout.merged)
    results = _by_outputs(library, compute, arrays, layout, report, size, gpu.empty)
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}


def _by_outputs(
    library: Library,
    compute: Callable[[Arrays, Report], Arrays],
    arrays: Arrays,
    layout: Layout,
    report: Report,
    size: int,
    empty: Callable[[Shape], Array],
) -> Arrays:
    """`compute(arrays, report)`, for at most `size` outputs at a time."""
    xp, outputs = library.xp, _output_axes(arrays, layout)
    by_tiles = functools.partial(tiling.by_tiles, merged=layout.merged, empty=empty)

    def pool_into(a: Arrays, b: Arrays) -> None:
        pair = {name: xp.stack(xp.broadcast_arrays(a[name], b[name])) for name in a}
        for name, x in pool(library, pair, (0,)).items():
            a[name][...] = x[0]

    def compute_whole_pools(tile: Arrays) -> Arrays:
        inner = tiling.tile_shape(tile["y_true"].shape, outputs, size)
        if inner == tile["y_true"].shape:
            return compute(tile, report)
        unfinished = report._replace(finish=as_they_are)
        pooled = by_tiles(lambda part: compute(part, unfinished), tile, inner, join=pool_into)
        return report.finish(library, pooled)

    kept = [axis for axis in outputs if axis not in layout.pooled]
    outer = tiling.tile_shape(arrays["y_true"].shape, kept, size)
    return by_tiles(compute_whole_pools, arrays, outer)


def _output_axes(arrays: Arrays, layout: Layout) -> Shape:
    return without(tuple(range(arrays["y_true"].ndim)), layout.axes)
