"""Ridge on one training set, for all alphas at once, and its sums on a fold that it has not seen.

With xx = V diag(λ) Vᵀ and c = Vᵀ xy, the coefficients are V b, with b = g c, g = 1 / (λ + alpha).
States here have one group, and no axis for it.
"""

import math
from typing import NamedTuple

from .._backends import Library
from .._base.types import Array, Arrays
from . import eigen, products

_CLOSE = 4e-6  # a relative gap of eigenvalues, at which gap² and epsilon / gap are both 1e-10


class Spectrum(NamedTuple):
    train: Arrays
    values: Array  # λ
    vectors: Array  # V
    effects: Array  # c: 0 along the directions that hold only rounding


class Scores(NamedTuple):
    """A fold's weighted sums about its own means, for each alpha and target."""

    bias: Array  # the mean error
    pp: Array
    yp: Array
    ee: Array
    noise: Array  # how far rounding may have moved ee


def of_folds(library: Library, state: Arrays, members: Array) -> Spectrum:
    """Of the union of those groups at which `members` is true."""
    xp, union = library.xp, products.unions(library, state, members[None, :])
    train = {name: x[0, ...] for name, x in union.items()}
    is_sound = xp.all(xp.isfinite(train["xx"])) & (train["weight"] > 0)
    xx = xp.where(is_sound, train["xx"], 0.0)  # or eigh would raise
    values, vectors, is_real = eigen.decompose(library, xx, train["count"], train["roundoff"])
    factor = xp.where(is_sound, library.cast(is_real), math.nan)
    effects = (vectors * factor).T @ train["xy"]
    largest = xp.where(is_real[-1], values[-1], 1.0)
    return Spectrum(train, xp.where(is_real, values, largest), vectors, effects)


def scores(library: Library, spectrum: Spectrum, fold: Arrays, alphas: Array) -> Scores:
    xp, (train, values, vectors, effects) = library.xp, spectrum
    # In units of x that make the largest eigenvalue 1, so that c² and g² stay in range.
    unit, alphas, values = xp.sqrt(values[-1]), alphas / values[-1], values / values[-1]
    vectors, effects = vectors / unit, effects / unit
    gains, roundoff = 1 / (values + alphas[:, None]), train["roundoff"]
    gap_x, gap_y = (
        library.opaque(fold[s + "_pivot"] - train[s + "_pivot"])
        + (fold[s + "_offset"] - train[s + "_offset"])
        for s in "xy"
    )
    bias = gap_y - (gains * (gap_x @ vectors)) @ effects
    yp = gains @ (effects * (vectors.T @ fold["xy"]))
    pp, lost = _quadratic(library, values, effects, vectors.T @ (fold["xx"] @ vectors), gains)
    lost = lost + 4 * roundoff * (xp.linalg.diagonal(fold["xx"]) @ (vectors * vectors))
    noise = 4 * roundoff * fold["yy"] + (gains * gains * lost) @ (effects * effects)
    pp = xp.where(pp < 0, 0.0, pp)
    ee = xp.maximum(fold["yy"] - 2 * yp + pp, noise)
    return Scores(*[xp.where(fold["weight"] != 0, x, 0.0) for x in (bias, pp, yp, ee, noise)])


def _quadratic(
    library: Library, values: Array, c: Array, h: Array, gains: Array
) -> tuple[Array, Array]:
    """bᵀ H b for each alpha and target, and the error that the method adds for each bᵢ².

    Two matrix products serve all alphas, since gᵢ gⱼ = (gᵢ - gⱼ) / (λⱼ - λᵢ), or (gᵢ² + gⱼ²) / 2
    where the eigenvalues are close. Float32 cannot spare the digits that this costs.
    """
    xp = library.xp
    if gains.shape[0] <= 2 or not library.is_double:

        def step(_: None, items: tuple[Array, ...]) -> tuple[None, Array]:
            b = items[0][:, None] * c
            return None, xp.sum(b * (h @ b), axis=0)

        return library.scan(step, None, (gains,))[1], 0.0
    gaps, sizes = values - values[:, None], values + values[:, None]
    is_close = xp.abs(gaps) <= _CLOSE / 2 * sizes
    close, far = xp.where(is_close, h, 0.0), h / xp.where(is_close, math.inf, gaps)
    # `far` is antisymmetric, so any constant may be taken from g. This one spares large alphas.
    shifted = (values[-1] - values) * gains * gains[:, -1:]
    found = (gains * gains) @ (c * (close @ c)) + (2 * shifted) @ (c * (far @ c))
    lost = 2.0**-52 * xp.abs(far) * sizes + 2 * xp.abs(close) * (gaps / sizes) ** 2
    return found, xp.sum(lost, axis=1)
