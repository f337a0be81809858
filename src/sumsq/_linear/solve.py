"""From a factor to the arrays of a `Fit`."""

import math
from typing import NamedTuple

from .._libraries import Library
from .._types import Array, Arrays
from . import factor as factors
from .basis import Basis, basis_of, noise_of, without_span
from .factor import Factor


class Design(NamedTuple):
    """What is decided once, and has no derivative. The columns are divided by `scale`."""

    scale: Array
    noise: Array
    basis: Basis
    has_constant: Array


def solve(library: Library, factor: Factor, *, intercept: bool) -> Arrays:
    return _results(library, factor, design_of(library, factor, intercept), intercept)


def solve_smoothly(library: Library, samples: Arrays, *, intercept: bool) -> Arrays:
    """The same results, by steps that can be differentiated: a QR cannot where it lacks rank."""
    xp = library.xp
    known = factors.by_blocks(library, {name: library.constant(x) for name, x in samples.items()})
    design = design_of(library, known, intercept)
    factor = factors.normalised(library, factors.of_samples(library, samples, known.pivots))
    vectors = (_model(factor, intercept)[0] / design.scale) @ design.basis.inverse
    is_unused = xp.all(design.basis.inverse == 0, axis=0)
    identity = xp.eye(is_unused.shape[0], dtype=library.dtype, device=library.device)
    undo = library.inverse_cholesky(vectors.T @ vectors + xp.where(is_unused, identity, 0.0))
    basis = Basis(vectors @ undo, design.basis.inverse @ undo, design.basis.is_kept)
    return _results(library, factor, design._replace(basis=basis), intercept)


def _model(factor: Factor, intercept: bool) -> tuple[Array, Array]:
    """The model's columns and the targets. Only an intercept makes up for the pivots."""
    rows, width = factor.rows, factor.rows.shape[1] - factor.remainder.shape[0]
    if intercept:
        return rows[:, :width], rows[:, width:]
    rows = rows + rows[:, :1] * factor.pivots
    return rows[:, 1:width], rows[:, width:]


def design_of(library: Library, factor: Factor, intercept: bool) -> Design:
    xp, columns = library.xp, _model(factor, intercept)[0]
    own = slice(1 - intercept, 1 - intercept + columns.shape[1])
    scale = xp.max(abs(columns), axis=0)
    scale = library.where(scale != 0, scale, 1.0)
    noise = noise_of(library, factor.rows[:, own] / scale, factor.pivots[own] / scale)
    basis = basis_of(library, columns / scale, noise)
    if intercept:
        return Design(scale, noise, basis, basis.is_kept[0] | True)
    rest, coef = without_span(basis.vectors, basis.inverse, factor.rows[:, 0])
    bound = abs(coef) @ noise + noise_of(library, factor.rows[:, :1], factor.pivots[:1])[0]
    return Design(scale, noise, basis, xp.sqrt(rest @ rest) <= bound)


def _results(library: Library, factor: Factor, design: Design, intercept: bool) -> Arrays:
    """Targets lie along the last axis, where there is one."""
    xp, (scale, noise, (vectors, inverse, is_kept), has_constant) = library.xp, design
    columns, targets = _model(factor, intercept)
    width, ones = 1 - intercept + columns.shape[1], factor.rows[:, :1]
    effects = vectors.T @ targets
    coef = library.where(factor.weight != 0, inverse @ effects / scale[:, None], math.nan)

    series = xp.stack([factor.rows[:, width:], targets - vectors @ effects])
    means = ones.T @ series
    series = series - ones * means
    fitted = series[0, ...] - series[1, ...]
    variances = xp.sum(series * series, axis=1) + factor.remainder

    rank = xp.sum(library.cast(is_kept))
    x_pivots, y_pivots = factor.pivots[1:width], factor.pivots[width:]
    if intercept:  # back from the pivots to 0
        at_zero = inverse[:1, :] / scale[0] - (x_pivots / scale[1:])[None, :] @ inverse[1:, :]
        inverse = xp.concat([at_zero * scale[0], inverse[1:, :]])
    lengths = xp.sqrt(library.where(is_kept, xp.sum(inverse * inverse, axis=1), 1.0))
    return {
        "count": factor.count,
        "weight": factor.weight,
        "rank": rank,
        "has_constant": library.cast(has_constant),
        "x_pivots": x_pivots,
        "y_pivots": y_pivots,
        "coef": coef,  # with an intercept, first the fit at the pivots
        "spread": library.where(is_kept, lengths / scale, math.nan),
        "mean_y": means[0, 0, :],
        "mean_e": library.where(~has_constant, means[1, 0, :], 0.0),
        "var_y": variances[0, :],
        "var_e": variances[1, :],
        "var_p": xp.sum(fitted * fitted, axis=0),
        # The factor in the basis, for the shares.
        "columns": vectors.T @ xp.concat([ones, columns / scale], axis=1),
        "effects": effects,
        "noise": noise,
    }
