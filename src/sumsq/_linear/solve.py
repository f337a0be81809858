"""From a factor to the arrays of a `Fit`."""

import math
from dataclasses import replace
from typing import NamedTuple

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats.squares import in_range, root
from . import factor as factors
from .basis import Basis, Rounding, basis_of, without_span
from .factor import Factor
from .shifts import rests_in_float32, unshifted, with_rests

# The results that do not depend on the targets.
_OF_X = (
    *("count", "weight", "rank", "freedom", "has_constant"),
    *("x_pivots", "x_rests", "columns", "noise", "inverse", "scale"),
)


class Model(NamedTuple):
    intercept: bool
    rounding: Rounding  # of x
    is_float32: bool = False  # the result, even if NumPy computes it


class Design(NamedTuple):
    """What is decided once, and has no derivative. The columns are divided by `scale`."""

    scale: Array
    noise: Array
    basis: Basis
    has_constant: Array


def solve(library: Library, factor: Factor, shift: Array = None, *, model: Model) -> Arrays:
    """`shift` was taken from the columns before they were factored."""
    factor, rests = unshifted(library, factor, shift)
    if model.is_float32 and library.is_double:
        rests = rests_in_float32(library, factor.pivots)
    library = replace(library, rounds_to_float32=True) if model.is_float32 else library
    found = _results(library, factor, design_of(library, factor, model), model.intercept)
    return with_rests(library, found, rests)


def solve_smoothly(library: Library, samples: Arrays, shift: Array, *, model: Model) -> Arrays:
    """The same results, by steps that can be differentiated: a QR cannot where it lacks rank."""
    xp = library.xp
    known = factors.by_blocks(library, {name: library.constant(x) for name, x in samples.items()})
    design, intercept = (
        design_of(library, unshifted(library, known, shift)[0], model),
        model.intercept,
    )
    # A target with a NaN goes on as zeros, or it would spoil the others' gradients in x.
    is_sound, width = xp.isfinite(known.remainder), 1 + samples["x"].shape[1]
    samples = samples | {"y": xp.where(is_sound, library.cast(samples["y"]), 0.0)}
    pivots = xp.concat([known.pivots[:width], xp.where(is_sound, known.pivots[width:], 0.0)])
    factor = factors.normalised(library, factors.of_samples(library, samples, pivots))
    factor, rests = unshifted(library, factor, shift)
    vectors = (_sides(factor, intercept)[0] / design.scale) @ design.basis.inverse
    is_unused = xp.all(design.basis.inverse == 0, axis=0)
    identity = xp.eye(is_unused.shape[0], dtype=library.dtype, device=library.device)
    undo = library.inverse_cholesky(vectors.T @ vectors + xp.where(is_unused, identity, 0.0))
    basis = Basis(vectors @ undo, design.basis.inverse @ undo, design.basis.is_kept)
    found = _results(library, factor, design._replace(basis=basis), intercept)
    found = with_rests(library, found, rests)
    return {k: x if k in _OF_X else xp.where(is_sound, x, math.nan) for k, x in found.items()}


def _sides(factor: Factor, intercept: bool) -> tuple[Array, Array]:
    """The model's columns and the targets. Only an intercept makes up for the pivots."""
    rows, width = factor.rows, factor.rows.shape[1] - factor.remainder.shape[0]
    if intercept:
        return rows[:, :width], rows[:, width:]
    rows = rows + rows[:, :1] * factor.pivots
    return rows[:, 1:width], rows[:, width:]


def design_of(library: Library, factor: Factor, model: Model) -> Design:
    intercept = model.intercept
    xp, columns = library.xp, _sides(factor, intercept)[0]
    own = slice(1 - intercept, 1 - intercept + columns.shape[1])
    scale = xp.max(abs(columns), axis=0)
    scale = library.where(scale != 0, scale, 1.0)
    noise = model.rounding.noise(library, factor.rows[:, own] / scale, factor.pivots[own] / scale)
    basis = basis_of(library, columns / scale, noise)
    if intercept:
        return Design(scale, noise, basis, basis.is_kept[0] | True)
    rest, coef = without_span(basis.vectors, basis.inverse, factor.rows[:, 0])
    bound = abs(coef) @ noise + Rounding.of(library).of_deviation
    return Design(scale, noise, basis, xp.sqrt(rest @ rest) <= bound)


def _results(library: Library, factor: Factor, design: Design, intercept: bool) -> Arrays:
    """Targets lie along the last axis, where there is one."""
    xp, (scale, noise, (vectors, inverse, is_kept), has_constant) = library.xp, design
    columns, targets = _sides(factor, intercept)
    width, ones = 1 - intercept + columns.shape[1], factor.rows[:, :1]
    effects = vectors.T @ targets
    coef = library.where(factor.weight != 0, inverse @ effects / scale[:, None], math.nan)

    series = xp.stack([factor.rows[:, width:], targets - vectors @ effects])
    if not intercept:  # a constant fits a constant target exactly, whatever rounding leaves
        is_flat = has_constant & xp.all(series[0, ...] == 0, axis=0) & (factor.remainder == 0)
        series, effects = xp.where(is_flat, 0.0, series), xp.where(is_flat, 0.0, effects)
    means = ones.T @ series
    series = series - ones * means
    fitted = series[0, ...] - series[1, ...]
    variances = xp.sum(series * series, axis=1) + factor.remainder

    var_p = xp.sum(fitted * fitted, axis=0)
    mean_e = library.where(~has_constant, means[1, 0, :], 0.0)
    residual = variances[1, :] + mean_e * mean_e

    rank = xp.sum(library.cast(is_kept))
    freedom = factor.count - rank
    is_defined = (freedom > 0) & in_range(library, var_p + residual)
    variance = library.where(
        is_defined, residual / library.where(freedom > 0, freedom, 1.0), math.nan
    )
    x_pivots, y_pivots, at_pivots = factor.pivots[1:width], factor.pivots[width:], coef[0, :]
    if intercept:  # back from the pivots to 0
        level = (y_pivots - x_pivots @ coef[1:, :]) + at_pivots
        coef = xp.concat([level[None, :], coef[1:, :]])
        inverse = inverse_at_zero(library, inverse, scale, x_pivots)
    # NaN goes in by selection alone, or it would spread to the gradients of the other columns.
    lengths = xp.sqrt(library.where(is_kept, xp.sum(inverse * inverse, axis=1), 1.0)) / scale
    stderr = lengths[:, None] * root(library, variance)
    return {
        "count": factor.count,
        "weight": factor.weight,
        "rank": rank,
        "freedom": freedom,
        "has_constant": library.cast(has_constant),
        "coef": coef,  # any intercept first
        "stderr": library.where(is_kept[:, None], stderr, math.nan),
        "t": library.where(is_kept[:, None], quotient(library, coef, stderr), math.nan),
        "x_pivots": x_pivots,
        "x_rests": library.full((0, width - 1), 0.0),  # or rows that add to the x_pivots
        "y_pivots": y_pivots,
        "at_pivots": at_pivots,  # with an intercept: the fit there, less y_pivots
        "mean_y": means[0, 0, :],
        "mean_e": mean_e,
        "var_y": var_p + residual if intercept else variances[0, :],  # so that a small R² is sharp
        "var_e": variances[1, :],
        "var_p": var_p,
        "residual": residual,
        # The factor in the basis, for the shares.
        "columns": vectors.T @ xp.concat([ones, columns / scale], axis=1),
        "effects": effects,
        "noise": noise,
        # From the columns to the basis, for a second pass over the samples.
        "inverse": design.basis.inverse,
        "scale": scale,
    }


def inverse_at_zero(library: Library, inverse: Array, scale: Array, x_pivots: Array) -> Array:
    """With the first row for the intercept, and not for the fit at the pivots."""
    first = inverse[:1, :] - (x_pivots / scale[1:] * scale[0])[None, :] @ inverse[1:, :]
    return library.xp.concat([first, inverse[1:, :]])


def quotient(library: Library, a: Array, b: Array) -> Array:
    """With gradient 0 where `b` is 0 or NaN."""
    if library.known_all_true(is_smooth := b > 0):
        return a / b
    smooth = library.divide(a, library.xp.where(is_smooth, b, 1.0))
    return library.xp.where(is_smooth, smooth, library.constant(a) / library.constant(b))
