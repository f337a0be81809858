"""The Numba kernels of the fused engine: the loops around the vector code of `simd`."""

import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from ..._core import terms
from ..._types import Array
from . import simd
from .stages import compile_function, compile_stage

# The table of a pass has a header, the buffer and offset of each address, and a grid.
HEADER = 10
# The columns of the grid, which has a row per axis. A stride for each address follows them.
IS_SAMPLE, LENGTH, BLOCK, STRIDES = range(4)

RUN = 1024  # samples

_variants: dict[str, simd.Variant] = {}


def _emitter(emit: Any, key: Any) -> Any:
    """The body of an intrinsic that calls `emit` for the variant that `key` names."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lists = [cgutils.unpack_tuple(builder, x) for x in arguments[1:]]
        emit(builder, _variants[key.literal_value], *lists)

    return generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _strip(
    context: Any, key: Any, at: Any, down: Any, across: Any, start: Any, fetch: Any, counts: Any
) -> Any:
    pair, triple = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.void(key, at, down, across, pair, pair, triple), _emitter(simd.emit_strip, key)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _scatter(
    context: Any, key: Any, at: Any, down: Any, across: Any, start: Any, limits: Any
) -> Any:
    pair = types.UniTuple(types.int64, 2)
    return types.void(key, at, down, across, pair, pair), _emitter(simd.emit_scatter, key)


@functools.cache
def _register(variant: simd.Variant, kind: type) -> str:
    files = [inspect.getfile(kind), inspect.getfile(terms), inspect.getfile(simd)]
    sources = b"".join(Path(file).read_bytes() for file in files)
    key = hashlib.sha256(repr(variant).encode() + sources).hexdigest()[:16]
    _variants[key] = variant
    return key


@register_jitable  # type: ignore[untyped-decorator]
def _go_to_block(
    corner: Array, grid: Array, by_sample: int, by_output: int, down: int, across: int
) -> tuple[int, int]:
    """Move the addresses in `corner` to a block, and return its rows and columns."""
    rows = columns = 1
    for axis in range(len(grid) - 1, -1, -1):
        length, block = grid[axis, LENGTH], grid[axis, BLOCK]
        count = length // block  # the last block takes the remainder
        if grid[axis, IS_SAMPLE]:
            by_sample, index = divmod(by_sample, count)
        else:
            by_output, index = divmod(by_output, count)
        extent = block if index < count - 1 else length - index * block
        rows = extent if axis == down else rows
        columns = extent if axis == across else columns
        for k in range(len(corner)):
            corner[k] += index * block * grid[axis, STRIDES + k]
    return rows, columns


def compile_kernel(variant: simd.Variant) -> Any:
    return _compile_kernel(_register(variant, type(variant.terms)))


@functools.cache
def _compile_kernel(key: str) -> Any:
    variant = _variants[key]
    width, lanes, along_samples = len(variant.operands) + 1, simd.LANES, variant.along_samples

    def kernel(table: Any, buffers: Any, first: int, last: int) -> bool:
        """Run some tasks, each of which sums a range of sample blocks for a range of outputs."""
        header = to_fixed_tuple(numba.carray(table, HEADER), HEADER)
        ndim, down_axis, across_axis, sample_blocks, output_blocks = header[:5]
        per_chunk, per_group, chunk_stride, sum_stride, ahead = header[5:]
        words = numba.carray(table, HEADER + 2 * width + ndim * (STRIDES + width))
        grid = words[HEADER + 2 * width :].reshape(ndim, STRIDES + width)
        down = to_fixed_tuple(grid[down_axis, STRIDES:], width)
        across = to_fixed_tuple(grid[across_axis, STRIDES:], width)

        # In both, a last, partial vector overlaps the one before it.
        def lanes_down(at: Any, rows: int, columns: int) -> None:
            vectors, rest = divmod(rows, lanes)
            for column in range(columns):
                if across_axis > down_axis:  # interleaved: each fetches a share
                    fetch = (ahead + column * (rows // columns), 0)
                else:
                    fetch = (ahead, column)
                _strip(key, at, down, across, (0, column), fetch, (vectors, 0, sum_stride))
                if rest:
                    counts = (1, lanes - rest, sum_stride)
                    _strip(key, at, down, across, (rows - lanes, column), fetch, counts)

        def lanes_across(at: Any, rows: int, columns: int) -> None:
            fetch_row, fetch_column = ahead, 0
            for column in range(0, columns, lanes):
                start = min(column, columns - lanes)
                counts = (rows, column - start, sum_stride)
                _strip(key, at, down, across, (0, start), (fetch_row, fetch_column), counts)
                fetch_column += rows * lanes
                while fetch_column >= columns:
                    fetch_row, fetch_column = fetch_row + 1, fetch_column - columns

        groups = (output_blocks + per_group - 1) // per_group
        corner = np.empty(width, np.int64)
        for task in range(first, last):
            chunk, group = task // groups, task % groups
            for s in range(chunk * per_chunk, min((chunk + 1) * per_chunk, sample_blocks)):
                for o in range(group * per_group, min((group + 1) * per_group, output_blocks)):
                    for k in range(width):
                        corner[k] = buffers[table[HEADER + 2 * k]] + table[HEADER + 2 * k + 1]
                    corner[width - 1] += chunk * chunk_stride
                    rows, columns = _go_to_block(corner, grid, s, o, down_axis, across_axis)
                    if along_samples:
                        lanes_down(to_fixed_tuple(corner, width), rows, columns)
                    else:
                        lanes_across(to_fixed_tuple(corner, width), rows, columns)
        return True

    return compile_stage(kernel, key)


@functools.cache
def compile_group_kernel(variant: simd.Variant) -> Any:
    key, width, lanes = _register(variant, terms.Terms), len(variant.operands) + 1, simd.LANES

    def group_kernel(
        grid: Array, samples: int, outputs: int, table: Array, owners: Array, moved: Array
    ) -> None:
        """Add the samples to `table`. After each run of them, move one owner's row to `moved`.

        `grid` has three rows: the addresses, the strides down, and the strides across.
        """
        at, down = to_fixed_tuple(grid[0], width), to_fixed_tuple(grid[1], width)
        across, last = to_fixed_tuple(grid[2], width), len(table) - 2
        for run, owner in enumerate(owners):
            rows = range(run * RUN, (run + 1) * RUN, lanes)
            if outputs == 1:
                for row in rows:
                    _scatter(key, at, down, across, (row, 0), (last, 0))
            else:
                for row in rows:
                    for column in range(outputs):
                        _scatter(key, at, down, across, (row, column), (last, 0))
            for k in range(table.shape[1]):
                moved[run, k], table[owner, k] = table[owner, k], 0
        for row in range(len(owners) * RUN, samples, lanes):
            start = min(row, samples - lanes)  # a last, partial vector overlaps the one before it
            for column in range(outputs):
                _scatter(key, at, down, across, (start, column), (last, row - start))

    return compile_function(
        group_kernel, "void(i8[:, ::1], i8, i8, f8[:, ::1], i8[::1], f8[:, ::1])", key
    )
