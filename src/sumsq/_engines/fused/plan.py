"""How one pass adds up terms over operands of given dtypes, shapes and strides.

The arrays are cut into blocks of samples by outputs, and the blocks are dealt to tasks. Both depend
on shapes and strides alone, and each task has sums of its own, so the threads cannot change a bit.
"""

import functools
import math
import platform
from collections.abc import Callable

import numpy as np
from numba.core.registry import cpu_target

from ..._core.terms import Summands
from ..._libraries.numpy import BFLOAT16
from ..._shapes import collapsed
from ..._types import Array, Arrays, Axes, Shape
from .. import tiling
from ..expression import Signature, View, signature_of, views_of
from . import simd
from .kernel import compile_kernel
from .stages import FIRST_ARRAY, SCRATCH, Program, Stage

TASK = 2**18  # elements
_BLOCK = 2**12  # elements, which stay in the first cache
_MAX_SHUFFLED_STEP = 7  # closer elements are loaded together and shuffled apart
_HAS_FLOAT16 = (  # without the instruction, LLVM calls a function that may not be there
    platform.machine().lower() in ("arm64", "aarch64")
    or "+f16c" in cpu_target.target_context.codegen().magic_tuple()[2]
)


def serves(operands: Arrays) -> bool:
    shape = operands["y_true"].shape
    length = shape[0] if "groups" in operands else max(shape)
    return length >= simd.LANES and all(map(_code, operands.values()))


def _code(x: Array) -> str | None:
    """The dtype as `simd` names it, if it reads that dtype."""
    if x.dtype.kind == "V":
        return "B2" if x.dtype == BFLOAT16 or x.dtype.name == "bfloat16" else None
    code = f"{x.dtype.kind}{x.dtype.itemsize}"
    is_float = code in ("f4", "f8") or (code == "f2" and _HAS_FLOAT16)
    return code if x.dtype.isnative and (is_float or code[0] in "biu") else None


def add_up(terms: Summands, operands: Arrays, axes: Axes) -> Arrays:
    return dict(zip(*add_up_stacked(terms, operands, axes, dict), strict=True))


def add_up_stacked(
    terms: Summands, operands: Arrays, axes: Axes, arrange: Callable[[Arrays], Arrays]
) -> tuple[list[str], Array]:
    """The names of the sums, and the sums. `arrange` may take views of the operands, for free."""
    program, names, sums = _one_pass(terms, signature_of(operands), axes, arrange)
    scratch = program.run(list(operands.values()))
    return names, np.ndarray(sums.shape, float, scratch, sums.offset, sums.strides)


@functools.lru_cache(256, typed=True)  # named tuples of different types may be equal
def _one_pass(
    terms: Summands, signature: Signature, axes: Axes, arrange: Callable[[Arrays], Arrays]
) -> tuple[Program, list[str], View]:
    program, operands = Program(), arrange(views_of(signature, FIRST_ARRAY))
    return program, terms.summed(operands), add_pass(program, terms, operands, axes)


def add_pass(program: Program, terms: Summands, operands: Arrays, axes: Axes) -> View:
    """Append the stages of a pass over views. Returns the view of its sums, stacked."""
    # A leading axis of length 1, so that there always is an output axis.
    shape = (1, *operands["y_true"].shape)
    strides = [(0, *tiling.strides_of(x)) for x in operands.values()]
    samples = tuple(axis + 1 for axis in axes)
    outputs = tuple(axis for axis in range(len(shape)) if axis not in samples)

    lane_axis = _innermost_long(shape, tuple(range(len(shape))))
    assert shape[lane_axis] >= simd.LANES, "the kernel would leave the arrays"
    along_samples = lane_axis in samples
    down = _innermost_long(shape, samples)
    across = outputs[-1] if along_samples else lane_axis
    names = terms.summed(operands)
    block = [1] * len(shape)
    if along_samples:
        interleaved = across > down  # then each output's strip passes over the whole block
        block[down] = min(shape[down], _BLOCK // (shape[across] if interleaved else 1) // 16 * 16)
        block[across] = min(shape[across], max(simd.LANES, _BLOCK // block[down]))
        ahead = block[down] if interleaved else _BLOCK // 4
    else:
        # Few rows at a time are kinder to the prefetcher; more spare loads and stores of the sums.
        block[across] = min(shape[across], _BLOCK)
        rows = 8 if len(names) > 4 else 2 if operands["y_true"].dtype.itemsize == 8 else 4
        block[down] = min(shape[down], max(rows, _BLOCK // 2 // block[across]))
        ahead = block[down]

    counts = [n // step for n, step in zip(shape, block, strict=True)]
    sample_blocks = math.prod(counts[axis] for axis in samples)
    output_blocks = math.prod(counts[axis] for axis in outputs)
    per_task = max(1, TASK // math.prod(block))
    per_chunk = min(sample_blocks, max(per_task, 256 // block[down]))  # few sums beside the data
    per_group = max(1, per_task // per_chunk)
    chunks = math.ceil(sample_blocks / per_chunk)
    tasks = chunks * math.ceil(output_blocks / per_group)

    # The kernel stores whole vectors of sums, so the axis that it goes across is their innermost.
    swapped = list(collapsed(shape, samples))
    swapped[across], swapped[-1] = swapped[-1], swapped[across]
    size = math.prod(swapped)
    by_output = tiling.strides_of(np.empty(swapped).swapaxes(across, -1))
    start = program.allocate(chunks * len(names) * size)

    read = zip(operands.items(), strides, strict=True)
    variant = simd.Variant(
        terms, tuple([operand_of(*pair, own[lane_axis]) for pair, own in read]), along_samples
    )
    header = [len(shape), down, across, sample_blocks, output_blocks, per_chunk, per_group]
    header += [8 * size * len(names), 8 * size, ahead]
    places = [(x.buffer, x.offset) for x in operands.values()] + [(SCRATCH, start)]
    is_sample = [axis in samples for axis in range(len(shape))]
    grid = np.array([is_sample, shape, block, *strides, by_output], np.int64).T
    table = np.concatenate([header, np.ravel(places), grid.ravel()])
    workers = math.prod(shape) // (2 * TASK)  # waking a thread takes as long as a task does
    program.stages.append(Stage(compile_kernel(variant), table, tasks, workers))
    program.add_rows(start, 1, chunks, len(names) * size)
    stacked = (len(names), *collapsed(shape, samples)[1:])
    return View(SCRATCH, np.dtype(float), stacked, (8 * size, *by_output[1:]), start)


def _innermost_long(shape: Shape, axes: Axes) -> int:
    """The innermost of the axes that fills a vector, or else the longest."""
    return max(axes, key=lambda axis: (min(shape[axis], simd.LANES), axis))


def operand_of(name: str, x: Array, lane_stride: int) -> simd.Operand:
    step, rest = divmod(lane_stride, x.dtype.itemsize)
    is_near = rest == 0 and 0 <= step <= _MAX_SHUFFLED_STEP
    return simd.Operand(name, _code(x) or "", int(step) if is_near else simd.ANY_STEP)
