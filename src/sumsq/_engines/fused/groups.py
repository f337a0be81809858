"""Sums by group: each vector of terms is scattered into a table with a row for each group."""

import functools
import math
import operator

import numpy as np

from ..._core.terms import Terms, is_centre
from ..._libraries import NUMPY
from ..._shapes import even_parts
from ..._types import Array, Arrays
from .. import threads, tiling
from . import simd
from .kernel import RUN, compile_group_kernel
from .plan import TASK, operand_of

_TABLES = 2**18  # doubles in the tables of all tasks
_RUNS = 8192  # in one call of the kernel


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
    read = [operand_of(name, x, x.strides[0]) for name, x in arrays.items()]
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
        table = tiling.aligned(np.zeros, (bins + 1) * width).reshape(bins + 1, width)
        pieces = even_parts(rows, math.ceil((rows.stop - rows.start) / (RUN * _RUNS)))
        for owners, sums in [add_piece(piece, table) for piece in pieces]:
            table[owners] += sums
        return table

    # A task must outweigh its table, and few tables may be in memory.
    worthwhile = samples // max(4 * bins, TASK // columns, simd.LANES)
    affordable = 2 ** min(max(1, (_TABLES // (bins * width)).bit_length() - 1), 4)
    tasks = even_parts(slice(0, samples), max(1, min(worthwhile, affordable)))
    tables = threads.map_jobs(run, tasks, threads.count())
    total = functools.reduce(operator.iadd, tables)[:bins].reshape(bins, *outputs, -1)
    return {name: total[..., k] for k, name in enumerate(names) if name}


@functools.cache
def _draws() -> Array:
    return RUN * np.arange(_RUNS) + np.random.RandomState(0).randint(RUN, size=_RUNS)
