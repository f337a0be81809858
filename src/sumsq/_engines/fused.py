"""The fused engine: one vectorised, threaded pass over NumPy arrays as they lie.

The arrays are cut into blocks of samples by outputs, and the blocks are dealt to tasks. Both depend
on shapes and strides alone, and each task has sums of its own, so the threads cannot change a bit.
"""

import functools
import math
import operator
import platform
from typing import Any, NamedTuple

import numpy as np
from numba.core.registry import cpu_target

from .._libraries.numpy import BFLOAT16, NUMPY
from .._shapes import collapsed
from .._terms import Terms, is_centre
from .._types import Array, Arrays, Axes, Shape
from . import simd, threads, tiling
from .kernel import RUN, compile_group_kernel, compile_kernel

TASK = 2**18  # elements
_BLOCK = 2**12  # elements, which stay in the first cache
_TABLES = 2**18  # doubles in the tables of all tasks, where there are groups
_RUNS = 8192  # in one call of their kernel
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


class Plan(NamedTuple):
    """How to add up terms over operands of given dtypes, shapes and strides."""

    names: list[str]
    kernel: Any
    grid: Array
    blocks: tuple[int, ...]
    tasks: int
    elements: int
    sums: Shape  # chunks, names, and the axes with the one that the kernel goes across put last
    across: int

    def run(self, addresses: Array) -> Array:
        """The sums. `addresses` has one for each operand, and room for one more."""
        kernel, tasks, sums = self.kernel, self.tasks, np.zeros(self.sums)
        addresses[-1] = sums.ctypes.data
        # Waking a thread takes as long as a task does.
        if (workers := self.elements // (2 * TASK)) < 2:
            kernel(self.grid, addresses, self.blocks, 0, tasks)
        else:
            workers = min(workers, threads.count())
            jobs = min(tasks, 4 * workers)

            def run(job: int) -> None:
                kernel(
                    self.grid,
                    addresses,
                    self.blocks,
                    tasks * job // jobs,
                    tasks * (job + 1) // jobs,
                )

            threads.map_jobs(run, range(jobs), workers)
        if len(sums) == 1:
            return sums[0]
        with np.errstate(all="ignore"):
            return np.add.reduce(sums)


def add_up(terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    plan = make_plan(terms, operands, axes)
    sums = plan.run(np.array([x.ctypes.data for x in operands.values()] + [0], np.int64))
    return dict(zip(plan.names, sums.swapaxes(1 + plan.across, -1)[:, 0], strict=True))


def make_plan(terms: Terms, operands: Arrays, axes: Axes) -> Plan:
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
    sums = np.empty((chunks, len(names), *swapped)).swapaxes(2 + across, -1)  # for its strides
    variant = simd.Variant(
        terms,
        tuple(
            simd.Operand(name, _code(x) or "", _step(x, own[lane_axis]))
            for (name, x), own in zip(operands.items(), strides, strict=True)
        ),
        along_samples,
    )
    is_sample = [axis in samples for axis in range(len(shape))]
    grid = np.array([is_sample, shape, block, *strides, tiling.strides_of(sums[0, 0])], np.int64)
    blocks = (down, across, sample_blocks, output_blocks, per_chunk, per_group)
    return Plan(
        names,
        compile_kernel(variant),
        grid.T.copy(),
        (*blocks, *sums.strides[:2], ahead),
        tasks,
        math.prod(shape),
        (chunks, len(names), *swapped),
        across,
    )


def add_up_by_group(terms: Terms, operands: Arrays) -> Arrays:
    """As `segments.add_up`. Each task has a table with a row of sums for each group.

    To keep the sums short, a sample drawn from each run has its group's row emptied: so a group is
    emptied in proportion to its size.
    """
    samples, *outputs = operands["y_true"].shape
    bins, columns = len(operands["pivot_y"]), math.prod(outputs)
    arrays = {
        name: np.broadcast_to(x, (len(x), *outputs)).reshape(len(x), columns)
        for name, x in operands.items()
    }
    read = [simd.Operand(k, _code(x) or "", _step(x, x.strides[0])) for k, x in arrays.items()]
    kernel = compile_group_kernel(simd.Variant(terms, tuple(read), along_samples=True))
    names = simd.group_sums(terms, operands)
    width = columns * len(names)

    def add_piece(rows: slice, table: Array) -> tuple[Array, Array]:
        """The groups whose rows were emptied, and the sums taken from them."""
        part = {name: x if is_centre(name) else x[rows] for name, x in arrays.items()}
        size = len(part["groups"])
        drawn = part["groups"][_draws()[: size // RUN], 0]
        owners = np.minimum(drawn.astype(np.uint64), bins - 1).view(np.int64)
        moved = np.empty((len(owners), width))
        viewed = (*part.values(), table.reshape(bins + 1, columns, -1))
        grid = np.array([(x.ctypes.data, *x.strides[:2]) for x in viewed], np.int64).T.copy()
        kernel(grid, size, columns, table, owners, moved)
        owners, index = np.unique(owners, return_inverse=True)
        return owners, NUMPY.sum_by_index(moved, index, len(owners))

    def run(rows: slice) -> Array:
        table = _aligned_zeros((bins + 1, width))
        pieces = _even_parts(rows, math.ceil((rows.stop - rows.start) / (RUN * _RUNS)))
        for owners, sums in [add_piece(piece, table) for piece in pieces]:
            table[owners] += sums
        return table

    # A task must outweigh its table, and few tables may be in memory.
    worthwhile = samples // max(4 * bins, TASK // columns, simd.LANES)
    affordable = 2 ** min(max(1, (_TABLES // (bins * width)).bit_length() - 1), 4)
    tasks = _even_parts(slice(0, samples), max(1, min(worthwhile, affordable)))
    tables = threads.map_jobs(run, tasks, threads.count())
    total = functools.reduce(operator.iadd, tables)[:bins].reshape(bins, *outputs, -1)
    return {name: total[..., k] for k, name in enumerate(names) if name}


def _even_parts(rows: slice, count: int) -> list[slice]:
    borders = [rows.start + (rows.stop - rows.start) * k // count for k in range(count + 1)]
    return list(map(slice, borders, borders[1:]))


@functools.cache
def _draws() -> Array:
    return RUN * np.arange(_RUNS) + np.random.RandomState(0).randint(RUN, size=_RUNS)


def _aligned_zeros(shape: Shape) -> Array:
    """Starting at a cache line, so that no vector of sums straddles two."""
    memory = np.zeros(math.prod(shape) + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start - 8].reshape(shape)


def _innermost_long(shape: Shape, axes: Axes) -> int:
    """The innermost of the axes that fills a vector, or else the longest."""
    return max(axes, key=lambda axis: (min(shape[axis], simd.LANES), axis))


def _step(x: Array, stride: int) -> int:
    step, rest = divmod(stride, x.dtype.itemsize)
    return int(step) if rest == 0 and 0 <= step <= _MAX_SHUFFLED_STEP else simd.ANY_STEP
