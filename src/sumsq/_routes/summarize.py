"""Picks the way from a call's operands to its results."""

import math
from collections.abc import Callable
from typing import Any

from .._core import wide
from .._core.reports import Report
from .._inputs.arguments import Call
from .._inputs.gathering import move_to
from .._libraries import NUMPY, Library
from .._types import Arrays
from . import centred, cpu, whole


def summarize(call: Call, report: Report, is_repeated: bool = False) -> Arrays:
    """The report's results. A call that `is_repeated` is worth compiling, however small it is."""
    library, operands, layout = call[:3]
    if library.is_lazy:
        from . import chunks

        return chunks.summarize_chunks(call, report)
    if (views := library.host_views(operands, math.prod(layout.shape))) is not None:
        return cpu.on_cpu(library, views, layout, report, is_repeated)
    if layout.num_groups is None and library.only_series_need_gradients(operands):
        from . import autograd

        return autograd.summarize_with_gradient(call, report)
    operands = move_to(library, operands)
    if wide.is_wide(operands):
        return library.run(centred.summarize, operands, layout=layout, report=report)
    if layout.num_groups is not None:
        return library.run(whole.by_groups, operands, layout=layout, report=report)
    if gpu := library.gpu(operands):
        from .gpu import on_gpu

        return library.run(on_gpu, operands, gpu=gpu, layout=layout, report=report)
    return library.run(whole.at_once, operands, layout=layout, report=report)


def run_on(
    library: Library,
    function: Callable[..., Arrays],
    arrays: Arrays,
    elements: int = 0,
    **static: Any,
) -> Arrays:
    """`function(library, arrays, **static)`, in NumPy where that is faster for so many elements."""
    if (views := library.host_views(arrays, elements)) is None:
        return library.run(function, move_to(library, arrays), **static)
    return library.from_views(NUMPY.run(function, views, **static))
