"""The quick way to the factor of tall NumPy arrays: products of columns, and a check.

Such products square the condition number. So a probe of the samples first gives coordinates in
which the columns are nearly orthogonal, and the products themselves show whether they were.
"""

from typing import NamedTuple

import numpy as np

from .._libraries import NUMPY
from .._libraries.numpy import BFLOAT16
from .._types import Array, Arrays
from . import factor
from .basis import Rounding
from .factor import Factor
from .solve import Model, design_of

_MAX_INFLATION = 300.0  # of a column's variance by the others, and so of the rounding errors
_BLOCK = 2**15  # elements
_ROUNDING = Rounding.of(NUMPY)


class Guess(NamedTuple):
    pivots: Array
    coef: Array
    forward: Array  # from the columns to the coordinates; None where they will do as they are
    back: Array
    is_dropped: Array  # for each coordinate: whether it held only noise


def tall_factor(samples: Arrays) -> Factor | None:
    """None where there are few samples, or the result would lack digits."""
    size, predictors = samples["x"].shape
    probed = 4 * predictors + 256
    if size < 4 * probed:
        return None
    picks = np.sort(np.random.default_rng(0).integers(size, size=probed))
    probe = factor.of_samples(NUMPY, {name: x[picks] for name, x in samples.items()})
    if not (probe.weight > 0 and np.isfinite(probe.rows).all()):
        return None
    guess = _guess(factor.triangular(NUMPY, probe))
    return _checked(guess, *_add_up(samples, guess, probe.weight))


def _guess(probe: Factor) -> Guess:
    scale, _, (vectors, inverse, is_kept), _ = design_of(NUMPY, probe, Model(True, _ROUNDING))
    width, rank = len(scale), is_kept.sum()
    identity, inverse = np.eye(width), inverse[:, :rank] / scale[:, None]
    triangle, effects = np.hsplit(vectors[:, :rank].T @ probe.rows, [width])
    coef, norms = inverse @ effects, np.linalg.norm(triangle, axis=0)
    is_dropped = np.arange(width) >= rank
    if rank == width and _inflation(norms[:, None] * inverse) < _MAX_INFLATION / 4:
        return Guess(probe.pivots, coef, None, identity, is_dropped)
    # A column that the others span becomes what they leave of it.
    forward = np.hstack([inverse, (identity - inverse @ triangle)[:, ~is_kept]])
    return Guess(probe.pivots, coef, forward, np.vstack([triangle, identity[~is_kept]]), is_dropped)


def _add_up(samples: Arrays, guess: Guess, unit: float) -> tuple[Array, ...]:
    """The count, the weight, and the mean products of the coordinates and the guess's residuals."""
    width, targets = guess.coef.shape
    products, crossed = np.zeros((width, width)), np.zeros((width, targets))
    squares, count, weight = np.zeros(targets), np.float64(0), np.float64(0)
    rows = max(min(_BLOCK // (width + targets), 8192), 8 * width)
    # With few columns, NumPy's inner loops must run along the samples.
    memory = np.empty((rows, width + targets), order="F" if width < 32 else "C")
    for block in NUMPY.chunks(samples, rows):
        table = memory[: len(block["x"])]
        table[:, 0], table[:, 1:width], table[:, width:] = (
            1,
            *map(_readable, (block["x"], block["y"])),
        )
        table -= guess.pivots
        keep, weights = factor.keep_and_weights(NUMPY, block)
        count += len(table) if keep is None else np.count_nonzero(keep)
        weight += len(table) if keep is None else weights.sum()
        if keep is not None:
            table[np.flatnonzero(~keep)] = 0
            table *= np.sqrt(weights / unit)
        columns = table[:, :width]
        residuals = table[:, width:] - columns @ guess.coef
        columns = columns if guess.forward is None else columns @ guess.forward
        # For a matrix times its own transpose, BLAS has a routine that is slow on narrow ones.
        products += columns.T @ columns if width >= 8 else np.vecdot(columns.T[:, None], columns.T)
        crossed += columns.T @ residuals
        squares += np.vecdot(residuals.T, residuals.T)
    total = weight if weights is None else weight / unit
    return count, weight, products / total, crossed / total, squares / total


def _readable(x: Array) -> Array:
    return NUMPY.cast(x) if x.dtype == BFLOAT16 else x


def _checked(
    guess: Guess, count: Array, weight: Array, products: Array, crossed: Array, squares: Array
) -> Factor | None:
    if guess.is_dropped.any():
        # A trace of noise, too little to keep a column, makes the products positive definite.
        norms = np.sqrt(abs(np.einsum("ij,ij->j", guess.back, products @ guess.back)))
        noise = _ROUNDING.noise(NUMPY, norms[None], guess.pivots[: len(norms)]) @ abs(guess.forward)
        products = products + np.diag(guess.is_dropped * (noise / 16) ** 2)
    lengths = np.sqrt(np.diag(products))
    is_zero = (lengths == 0) & guess.is_dropped
    scale = np.where(is_zero, 1.0, lengths)
    if not (np.isfinite(weight) and np.all((scale > 1e-145) & (scale < 1e145))):
        return None
    try:
        upper = np.linalg.cholesky(products / np.outer(scale, scale) + np.diag(is_zero)).T
    except np.linalg.LinAlgError:
        return None
    undo = np.linalg.inv(upper)
    correction = undo.T @ (crossed / scale[:, None])
    missed = np.einsum("ij,ij->j", correction, correction)
    if not (_inflation(undo) < _MAX_INFLATION and np.all(missed <= 15 * (squares - missed))):
        return None
    rows = (upper * lengths) @ guess.back
    rows = np.hstack([rows, rows @ guess.coef + correction])
    return Factor(count, weight, guess.pivots, rows, squares - missed)


def _inflation(inverse: Array) -> Array:
    return np.vecdot(inverse, inverse).max()
