"""The products of the columns of `[1 x]` and the targets, in one pass over NumPy arrays.

They serve `ols`, whose targets are the residuals of a guess, and `gram`.
"""

import operator
from typing import NamedTuple

import numpy as np

from .._backends import NUMPY
from .._base.samples import all_count_once
from .._base.types import Array, Arrays
from .._dispatch import routes
from . import factor, narrow

_BLOCK = 2**17  # elements
_PIECE = 2**15  # elements, which stay in cache while they are picked and centred
_ROWS = 8192  # BLAS takes threads for longer dot products


class Guess(NamedTuple):
    pivots: Array
    coef: Array = None
    forward: Array = None  # from the columns to the coordinates, unless they will do as they are
    back: Array = None
    dropped: int = 0  # how many of the last coordinates held only noise


class Sums(NamedTuple):
    count: Array
    weight: Array
    products: Array  # of the coordinates
    crossed: Array  # of each coordinate and each target's residuals
    squares: Array  # of the residuals


def add_up(samples: Arrays, guess: Guess, unit: float) -> Sums:
    """As weighted means. Any weights are taken in this `unit`, to keep the products in range."""
    if guess.forward is None and (engine := routes.products_engine(NUMPY, samples)):
        count, weight, means = narrow.products(engine, samples, guess.pivots, guess.coef, unit)
        return Sums(count, weight, means[:-1, :-1], means[:-1, -1:], means[-1, -1:])
    count, weight, *sums = by_blocks(samples, guess, unit)
    total = weight if all_count_once(samples, False) else weight / unit
    return Sums(count, weight, *[x / total for x in sums])


@np.errstate()  # restores the buffer size
def by_blocks(samples: Arrays, guess: Guess, unit: float = 1, picked: Array = None) -> Sums:
    """Weighted sums, over all rows or over some that were `picked` in ascending order."""
    np.setbufsize(64)  # else NumPy copies the pivots into buffers
    width, size = 1 + samples["x"].shape[1], len(samples["x"] if picked is None else picked)
    length = len(guess.pivots)
    # Enough rows that the products of a block outlast adding them up.
    rows = max(min(_BLOCK // length, _ROWS), min(16 * width, 2048), width)
    # With few columns, NumPy's inner loops must run along the samples.
    memory = np.empty((min(rows, size), length), order="F" if width < 32 else "C")
    total: list[Array] = []
    for start in range(0, size, rows):
        table = memory[: size - start]
        count = weight = np.float64(len(table))
        _centre(table, samples, guess.pivots, picked, start)
        cut = _rows(picked, start, len(table))
        options = {name: x[cut] for name, x in samples.items() if name not in ("x", "y")}
        keep, weights = factor.keep_and_weights(NUMPY, options)
        if keep is not None:
            count, weight = np.float64(np.count_nonzero(keep)), weights.sum()
            table[np.flatnonzero(~keep)] = 0
            table *= np.sqrt(weights / unit)
        columns, targets = table[:, :width], table[:, width:]
        if guess.coef is not None:
            targets -= columns @ guess.coef
        columns = columns if guess.forward is None else columns @ guess.forward
        # For a matrix times its own transpose, BLAS has a routine that is slow on narrow ones.
        products = columns.T @ columns if width >= 8 else np.vecdot(columns.T[:, None], columns.T)
        sums = [count, weight, products, columns.T @ targets, np.einsum("ij,ij->j", *[targets] * 2)]
        total = list(map(operator.iadd, total, sums)) if total else sums
    return Sums(*total)


def _centre(table: Array, samples: Arrays, pivots: Array, picked: Array, start: int) -> None:
    """Fill it with rows of `[1 x y] - pivots`."""
    width, step = 1 + samples["x"].shape[1], max(1, _PIECE // table.shape[1])
    table[:, 0] = 1
    for first in range(0, len(table), step):
        piece = table[first : first + step]
        cut = _rows(picked, start + first, len(piece))
        x, y = (NUMPY.readable(samples[name][cut]) for name in "xy")
        if x.dtype == float and table.flags.c_contiguous:
            np.subtract(x, pivots[1:width], piece[:, 1:width])
            np.subtract(y, pivots[width:], piece[:, width:])
        else:  # a conversion or a transposition is quicker by itself
            piece[:, 1:width], piece[:, width:] = x, y
            piece -= pivots


def _rows(picked: Array, start: int, count: int) -> Array:
    """An index of so many rows: a slice if they are consecutive, and so need no copy."""
    if picked is not None:
        picked = picked[start : start + count]
        if picked[-1] - (start := picked[0]) >= count:
            return picked
    return slice(start, start + count)
