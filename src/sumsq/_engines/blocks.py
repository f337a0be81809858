"""The engine for NumPy alone: blocks that stay in cache, with dot products for the sums."""

import functools
import math

import numpy as np

from .._libraries import NUMPY
from .._shapes import size_along, without
from .._terms import Terms, is_flag, product
from .._types import Array, Arrays, Axes
from . import threads, tiling

BLOCK = 2**17  # elements
_BLOCKS_AT_A_TIME = 32  # whose sums wait in memory to be added in order
_MAX_THREADS = 3  # more would only queue for the interpreter
_SHORT = 64  # an inner loop of NumPy over fewer elements is mostly overhead
_DOT = 256  # short enough that BLAS uses no threads, and a block has the many that free the GIL
_ONES = np.ones(_DOT)


def add_up(terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    shape = operands["y_true"].shape
    every_axis = tuple(range(len(shape)))
    # A block needs enough samples for its sums to be small beside it.
    outputs_per_block = max(1, BLOCK // min(size_along(shape, axes), _SHORT))
    block = tiling.tile_shape(shape, without(every_axis, axes), outputs_per_block)
    block = tiling.tile_shape(block, every_axis, BLOCK)
    sum_block = functools.partial(_sum_block, terms, axes)
    workers = min(threads.count(), _MAX_THREADS)

    def sum_piece(piece: Arrays) -> Arrays:
        tile = tuple(map(min, block, piece["y_true"].shape))
        return tiling.by_tiles(sum_block, piece, tile, axes, workers=workers)

    grid = tuple(math.ceil(n / step) for n, step in zip(shape, block, strict=True))
    counts = tiling.tile_shape(grid, every_axis, _BLOCKS_AT_A_TIME)
    piece = tuple(min(n, step * k) for n, step, k in zip(shape, block, counts, strict=True))
    return tiling.by_tiles(sum_piece, operands, piece, axes)


@np.errstate()  # restores the buffer size
def _sum_block(terms: Terms, axes: Axes, block: Arrays) -> Arrays:
    np.setbufsize(_SHORT)  # else NumPy copies broadcast rows into buffers
    shape = block["y_true"].shape
    outputs = without(tuple(range(len(shape))), axes)
    samples = size_along(shape, axes)
    samples_first = samples < _SHORT or (len(shape) - 1 in outputs and shape[-1] >= _SHORT)

    def arrange(name: str, x: Array) -> Array:
        """With one sample axis, placed so that NumPy's inner loops are long."""
        own = without(x.shape, axes)
        x = x.transpose(axes + outputs if samples_first else outputs + axes)
        x = np.ascontiguousarray(x) if is_flag(name) else NUMPY.cast(x)
        return x.reshape((-1, *own) if samples_first else (*own, -1))

    factors = terms.factors({name: arrange(name, x) for name, x in block.items()}, NUMPY.where)
    add = _sum_first_axis if samples_first else _sum_last_axis
    index = tuple(None if axis in axes else slice(None) for axis in range(len(shape)))
    return {name: add(term)[index] for name, term in factors}


def _sum_first_axis(term: tuple[Array, ...]) -> Array:
    return np.einsum("i...,i...->...", *term) if len(term) == 2 else np.add.reduce(term[0])


def _sum_last_axis(term: tuple[Array, ...]) -> Array:
    samples = term[0].shape[-1]
    length = samples if samples <= _DOT else math.gcd(samples, _DOT)
    if length < _SHORT:
        return np.add.reduce(product(term), -1)
    rows = [x.reshape((*x.shape[:-1], -1, length)) for x in term]
    return np.add.reduce(np.vecdot(rows[0], rows[1] if len(rows) == 2 else _ONES[:length]), -1)
