"""The way from operands to results: average, derive, pool, finish. Picks the engine."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._centring import AddUp, Averager, Averages
from ._engines import host, standard, tiling
from ._inputs import Layout, move_to
from ._libraries import NUMPY, Gpu, Library
from ._shapes import size_along, without
from ._statistics import pool
from ._terms import FVU_TERMS, Terms
from ._types import Array, Arrays, Shape

TILE = 2**16  # outputs whose averages are in memory at a time


def _as_they_are(library: Library, squares: Arrays) -> Arrays:
    return squares


class Report(NamedTuple):
    """What a call computes."""

    terms: tuple[str, ...]
    derive: Callable[[Library, Averages, Any], Arrays]  # for each output, given the baseline
    finish: Callable[[Library, Arrays], Arrays] = _as_they_are  # after pooling


def summarize(library: Library, operands: Arrays, layout: Layout, report: Report) -> Arrays:
    views = library.host_views(operands)
    if views is not None:
        way = _at_once if views["y_true"].size <= host.SMALL else _on_host
        results = NUMPY.run(way, views, layout=layout, report=report)
        return {name: library.from_host(x) for name, x in results.items()}
    operands = move_to(library, operands)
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
    averages = Averager(library, add_up, terms, layout.axes).average(samples)
    squares = report.derive(library, averages, baseline)
    return report.finish(library, pool(library, squares, layout.pooled))


def _at_once(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Whole-array operations of the array API: complete by itself, for every library."""
    results = _compute(
        library, _line_up(library, operands, layout), standard.add_up, layout, report
    )
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}


def _on_host(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Large NumPy arrays, in memory order and in bounded memory."""
    arrays, ordered, restore = tiling.in_memory_order(_line_up(library, operands, layout), layout)
    tiling.keep_temporaries_on_heap()

    def compute(tile: Arrays, report: Report) -> Arrays:
        return _compute(library, tile, host.add_up, ordered, report)

    results = _by_outputs(library, compute, arrays, ordered, report, TILE, np.empty)
    return {name: library.drop_axes(restore(x), layout.merged) for name, x in results.items()}


def _on_gpu(
    library: Library, operands: Arrays, *, gpu: Gpu, layout: Layout, report: Report
) -> Arrays:
    """Generated CUDA kernels, in bounded memory."""
    from ._engines.cuda import launcher, tracer

    if not launcher.serves(gpu, operands):
        return _at_once(library, operands, layout=layout, report=report)
    arrays = _line_up(library, operands, layout)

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
        unfinished = report._replace(finish=_as_they_are)
        pooled = by_tiles(lambda part: compute(part, unfinished), tile, inner, join=pool_into)
        return report.finish(library, pooled)

    kept = [axis for axis in outputs if axis not in layout.pooled]
    outer = tiling.tile_shape(arrays["y_true"].shape, kept, size)
    return by_tiles(compute_whole_pools, arrays, outer)


def _output_axes(arrays: Arrays, layout: Layout) -> Shape:
    return without(tuple(range(arrays["y_true"].ndim)), layout.axes)


def _line_up(library: Library, operands: Arrays, layout: Layout) -> Arrays:
    """The operands with the axes of y_true, and all but the baseline with a value per sample."""
    xp, shape, arrays = library.xp, operands["y_true"].shape, {}
    for name, placed in layout.shapes:
        x = operands[name]
        if x.shape != shape:
            x = xp.reshape(x, placed)
            full = [shape[axis] if axis in layout.axes else n for axis, n in enumerate(placed)]
            if name != "baseline" and tuple(full) != placed:
                x = xp.broadcast_to(x, tuple(full))
        arrays[name] = x
    return arrays
