"""The products of the columns of `[1 x]` and a guess's residuals, in one pass over NumPy arrays."""

from typing import NamedTuple

import numpy as np

from .._backends import NUMPY
from .._base.samples import all_count_once
from .._base.types import Array, Arrays
from .._dispatch import routes
from . import factor, narrow

_BLOCK = 2**17  # elements
_ROWS = 8192  # BLAS takes threads for longer dot products


class Guess(NamedTuple):
    pivots: Array
    coef: Array
    forward: Array = None  # from the columns to the coordinates, unless they will do as they are
    back: Array = None
    dropped: int = 0  # how many of the last coordinates held only noise


class Sums(NamedTuple):
    count: Array
    weight: Array
    products: Array  # of the coordinates; this and the rest are weighted means
    crossed: Array  # of each coordinate and each target's residuals
    squares: Array  # of the residuals


def add_up(samples: Arrays, guess: Guess, unit: float) -> Sums:
    """Any weights are taken in this `unit`, so that the products stay in range."""
    if guess.forward is None and (engine := routes.products_engine(NUMPY, samples)):
        count, weight, means = narrow.products(engine, samples, guess.pivots, guess.coef, unit)
        return Sums(count, weight, means[:-1, :-1], means[:-1, -1:], means[-1, -1:])
    return _by_blocks(samples, guess, unit)


@np.errstate()  # restores the buffer size
def _by_blocks(samples: Arrays, guess: Guess, unit: float) -> Sums:
    np.setbufsize(64)  # else NumPy copies the pivots into buffers
    width, targets = guess.coef.shape
    products, crossed = np.zeros((width, width)), np.zeros((width, targets))
    squares, count, weight = np.zeros(targets), np.float64(0), np.float64(0)
    rows = max(min(_BLOCK // (width + targets), _ROWS), 8 * width)
    # With few columns, NumPy's inner loops must run along the samples.
    memory = np.ones((rows, width + targets), order="F" if width < 32 else "C")
    for block in NUMPY.chunks(samples, rows):
        table = memory[: len(block["x"])]
        table[:, 1:width], table[:, width:] = NUMPY.readable(block["x"]), NUMPY.readable(block["y"])
        table -= guess.pivots
        keep, weights = factor.keep_and_weights(NUMPY, block)
        count += len(table) if keep is None else np.count_nonzero(keep)
        weight += len(table) if keep is None else weights.sum()
        if keep is not None:
            table[:, 0] = 1
            table[np.flatnonzero(~keep)] = 0
            table *= np.sqrt(weights / unit)
        columns, residuals = table[:, :width], table[:, width:]
        residuals -= columns @ guess.coef
        columns = columns if guess.forward is None else columns @ guess.forward
        # For a matrix times its own transpose, BLAS has a routine that is slow on narrow ones.
        products += columns.T @ columns if width >= 8 else np.vecdot(columns.T[:, None], columns.T)
        crossed += columns.T @ residuals
        squares += np.vecdot(residuals.T, residuals.T)
    total = weight if all_count_once(samples, False) else weight / unit
    return Sums(count, weight, products / total, crossed / total, squares / total)
