"""The quick way to the factor of tall NumPy arrays: products of columns, and a check.

Such products square the condition number. So a probe of the samples first gives coordinates in
which the columns are nearly orthogonal, and the products themselves show whether they were.
"""

import functools
import math

import numpy as np

from .._backends import NUMPY
from .._base.interrupts import imported
from .._base.types import Array, Arrays
from . import factor
from .basis import Rounding, upper_inverse
from .factor import Factor
from .products import Guess, Sums, add_up
from .solve import Model, design_of

_MAX_INFLATION = 300.0  # of a column's variance by the others, and so of the rounding errors
_ROUNDING = Rounding.of(NUMPY)


def tall_factor(samples: Arrays, probed: int) -> Factor | None:
    """With a probe of so many rows. None where the result would lack digits."""
    if probed == (size := len(samples["x"])):
        return _whole_factor(samples)
    picks = (size * _fractions(probed)).astype(np.intp)
    probe = factor.of_samples(NUMPY, {name: x[picks] for name, x in samples.items()})
    if not (probe.weight > 0 and np.isfinite(probe.rows).all()):
        return None
    guess = _plain_guess(probe) or _orthogonal_guess(factor.triangular(NUMPY, probe))
    return _checked(guess, add_up(samples, guess, probe.weight))


def _whole_factor(samples: Arrays) -> Factor | None:
    """With all the samples as the probe, whose products then serve twice."""
    count, weight, pivots, rows, _ = factor.of_samples(NUMPY, samples)
    columns, targets = np.hsplit(rows, [1 + samples["x"].shape[1]])
    products = columns.T @ columns
    total, scale = products[0, 0], np.sqrt(products.diagonal())
    if (found := _cholesky(products / (scale[:, None] * scale))) is None:
        return None
    undo = found[1] / scale[:, None]
    coef = undo @ (undo.T @ (columns.T @ targets))
    residuals = targets - columns @ coef
    sums = products, columns.T @ residuals, np.vecdot(residuals.T, residuals.T)
    return _checked(Guess(pivots, coef), Sums(count, weight, *[x / total for x in sums]), found)


@functools.lru_cache(32)
def _fractions(count: int) -> Array:
    return np.sort(imported("numpy.random").default_rng(0).random(count))


def _plain_guess(probe: Factor) -> Guess | None:
    """Where the columns will do as they are."""
    width = probe.rows.shape[1] - len(probe.remainder)
    products = probe.rows[:, :width].T @ probe.rows
    scale = np.sqrt(products.diagonal())
    if (found := _cholesky(products[:, :width] / (scale[:, None] * scale), 4)) is None:
        return None
    undo = found[1] / scale[:, None]
    return Guess(probe.pivots, undo @ (undo.T @ products[:, width:]))


def _cholesky(correlations: Array, margin: float = 1) -> tuple[Array, Array] | None:
    """The upper factor and its inverse, unless some column is too much like the others."""
    try:
        upper = np.linalg.cholesky(correlations).T
        undo = upper_inverse(upper)
    except np.linalg.LinAlgError:
        return None
    return (upper, undo) if margin * np.vecdot(undo, undo).max() < _MAX_INFLATION else None


def _orthogonal_guess(probe: Factor) -> Guess:
    scale, _, (vectors, inverse, is_kept), _ = design_of(NUMPY, probe, Model(True, _ROUNDING))
    width, rank = len(scale), is_kept.sum()
    identity, inverse = np.eye(width), inverse[:, :rank] / scale[:, None]
    triangle, effects = np.hsplit(vectors[:, :rank].T @ probe.rows, [width])
    # A column that the others span becomes what they leave of it.
    rest = (identity - inverse @ triangle)[:, ~is_kept]
    spanned = triangle @ rest  # by rounding, beside nearly collinear columns
    triangle[:, ~is_kept] += spanned
    forward = np.hstack([inverse, rest - inverse @ spanned])
    back = np.vstack([triangle, identity[~is_kept]])
    return Guess(probe.pivots, inverse @ effects, forward, back, dropped=width - rank)


def _checked(guess: Guess, sums: Sums, found: tuple[Array, Array] | None = None) -> Factor | None:
    """`found` is the `_cholesky` of the correlations, if that is at hand."""
    count, weight, products, crossed, squares = sums
    lengths = scale = np.sqrt(products.diagonal())
    if guess.dropped:
        # A trace of noise, too little to keep a column, makes the products positive definite.
        is_dropped = np.arange(len(products)) >= len(products) - guess.dropped
        norms = np.sqrt(abs(np.einsum("ij,ij->j", guess.back, products @ guess.back)))
        noise = _ROUNDING.noise(NUMPY, norms[None], guess.pivots[: len(norms)]) @ abs(guess.forward)
        products = products + np.diag(is_dropped * (noise / 16) ** 2)
        lengths = np.sqrt(products.diagonal())
        is_zero = (lengths == 0) & is_dropped
        products, scale = products + np.diag(is_zero), lengths + is_zero
    if not (weight < math.inf and 1e-145 < scale.min() <= scale.max() < 1e145):
        return None
    if (found := found or _cholesky(products / (scale[:, None] * scale))) is None:
        return None
    correction = found[1].T @ (crossed / scale[:, None])
    missed = np.vecdot(correction.T, correction.T)
    if not NUMPY.known_all_true(missed <= 15 * (squares - missed)):
        return None
    rows = found[0] * lengths if guess.back is None else (found[0] * lengths) @ guess.back
    rows = np.concat([rows, rows @ guess.coef + correction], axis=1)
    return Factor(count, weight, guess.pivots, rows, squares - missed)
