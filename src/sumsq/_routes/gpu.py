"""CuPy arrays and plain CUDA tensors: generated kernels, in bounded memory."""

import math

from .._core.reports import Report
from .._core.terms import FVU_TERMS
from .._engines import tiling
from .._engines.cuda import launcher, tracer
from .._inputs.axes import Layout
from .._inputs.placing import line_up
from .._libraries import Gpu, Library
from .._shapes import without
from .._types import Arrays, Shape
from . import tiles, whole


def on_gpu(
    library: Library, operands: Arrays, *, gpu: Gpu, layout: Layout, report: Report
) -> Arrays:
    if not launcher.serves(gpu, operands):
        return whole.at_once(library, operands, layout=layout, report=report)
    arrays = line_up(library, operands, layout)

    def compute(tile: Arrays, report: Report, dropped: Shape = ()) -> Arrays:
        return launcher.run(gpu, whole.compute, tile, dropped, tracer.add_up, layout, report)

    size = tiling.TILE * (4 if report.terms == FVU_TERMS else 1)
    if math.prod(without(layout.shape, layout.axes)) <= size:
        return compute(arrays, report, layout.merged)
    results = tiles.report_by_tiles(library, compute, arrays, layout, report, size, gpu.empty)
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}
