"""Running a function of arrays on a GPU as a few generated kernels, without waiting for it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._libraries import Gpu
from ..._shapes import without
from ..._types import Arrays, Axes, Shape
from ..expression import Signature, View, common_shape, result_fields, views_of
from . import kernel
from .tracer import FIRST_INPUT, SUMS, Tracer

_THREADS_PER_BLOCK = 256


class Program(NamedTuple):
    launches: list[kernel.Launch]
    scratch: list[int]  # doubles in each scratch buffer
    results: dict[str, Shape]


def serves(gpu: Gpu, arrays: Arrays) -> bool:
    has_samples = 0 not in arrays["y_true"].shape
    return has_samples and all(gpu.dtype(x) in kernel.READS for x in arrays.values())


def run(
    gpu: Gpu, function: Callable[..., Arrays], arrays: Arrays, dropped: Axes, *static: Any
) -> Arrays:
    """`function(library, arrays, *static)`, with the `dropped` axes of its results squeezed out."""
    signature = tuple(
        [(name, gpu.dtype(x), tuple(x.shape), gpu.strides(x)) for name, x in arrays.items()]
    )
    program = trace(function, signature, dropped, *static)
    # The caller's library allocates in stream order, so the scratch may be freed once launched.
    scratch = gpu.empty((sum(program.scratch),))
    results = {name: gpu.empty(shape) for name, shape in program.results.items()}
    addresses = [gpu.address(scratch), gpu.address(scratch) + 8 * program.scratch[SUMS]]
    addresses += map(gpu.address, (*arrays.values(), *results.values()))
    buffers = kernel.record(addresses + [0] * (kernel.BUFFERS - len(addresses)))
    with gpu.on_callers_stream():
        for source, threads, numbers in program.launches:
            blocks = math.ceil(threads / _THREADS_PER_BLOCK)
            compiled = gpu.kernel(source, kernel.NAME, kernel.OPTIONS)
            compiled((blocks,), (_THREADS_PER_BLOCK,), (buffers, numbers))
    return results


@functools.lru_cache(256)
def trace(
    function: Callable[..., Arrays], signature: Signature, dropped: Axes, *static: Any
) -> Program:
    tracer = Tracer()
    inputs = views_of(signature, FIRST_INPUT)
    results = result_fields(function(tracer, inputs, *static))
    terms = [term for fields in results.values() for term in fields.flat]
    shape = common_shape(terms)
    targets = [
        View(FIRST_INPUT + len(inputs) + place, "float64", (), (8 * fields.size,), 8 * field)
        for place, fields in enumerate(results.values())
        for field in range(fields.size)
    ]
    tracer.launch(kernel.Space(shape, (), tuple(range(len(shape))), 1), terms, targets)
    shapes = {name: without(shape, dropped) + fields.shape for name, fields in results.items()}
    return Program(tracer.recording.launches, tracer.recording.scratch, shapes)
