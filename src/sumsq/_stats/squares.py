"""From `Averages` to the mean squares of a decomposition, and their ratios.

Everything is a weighted mean, not a sum, so that no ratio depends on the scale of the weights.
"""

import math

from .._backends import Library
from .._base.types import Array, Arrays
from .means import Averages


def fvu_squares(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    """The two mean squares of which FVU is the ratio."""
    total = averages.values["yy"]
    if baseline is not None:
        gap = _mean_less_baseline(library, averages, "y", baseline)
        total = total + gap * gap
    return {"total": total, "residual": averages.values["mse"], "weight": averages.weight}


def all_squares(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    """Every mean square behind a `Decomposition`."""
    where, values = library.where, averages.values
    mean_e = averages.pivots["e"] + values["e"]
    bias = mean_e * mean_e
    gap = -mean_e if baseline is None else _mean_less_baseline(library, averages, "p", baseline)
    var_y, var_p, cov_yp = values["yy"], values["pp"], values["yp"]

    # Under a huge bias, rounding y - pred wipes out its variation; y and pred still hold it.
    spread = var_y + var_p
    derived_var_e = spread - 2 * cov_yp
    error_is_sharp = ~(bias * (derived_var_e / spread) > spread)
    var_e = where(error_is_sharp, values["ee"], derived_var_e)
    cov_pe = where(error_is_sharp, values["pe"], cov_yp - var_p)

    # Regress y and e on pred. Both leave the same remainder: take the one with less to cancel.
    constant_p = (var_p == 0) & (cov_yp == 0)  # else a variance out of range must give NaN
    safe_var_p = where(in_range(library, var_p), var_p, where(constant_p, 1.0, math.nan))
    correlated = cov_yp * library.divide(cov_yp, safe_var_p)
    correlated = where(~(correlated > var_y), correlated, var_y)
    scale = cov_pe * library.divide(cov_pe, safe_var_p)
    noise = where((var_e < var_y) | constant_p, var_e - scale, var_y - correlated)

    squares = fvu_squares(library, averages, baseline)
    return squares | {
        "count": averages.count,
        "mean_y": values.get("mean_y", averages.pivots["y"] + values["y"]),
        "mean_e": mean_e,
        "var_p": var_p,
        "cov_yp": cov_yp,
        "explained": var_p + gap * gap,
        "cross": 2 * (cov_pe + mean_e * gap),
        "var_y": var_y,
        "var_e": var_e,
        "correlated": correlated,
        "bias": bias,
        "scale": scale,
        "noise": where(~(noise < 0), noise, 0.0),
    }


def _mean_less_baseline(library: Library, averages: Averages, s: str, baseline: Array) -> Array:
    # The pivot goes first: near the baseline, that difference is exact.
    gap = library.opaque(averages.pivots[s] - baseline) + averages.values[s]
    return library.where(averages.weight != 0, gap, 0.0)


def in_range(library: Library, mean_square: Array) -> Array:
    smallest, largest = library.limits
    return (mean_square >= smallest) & (mean_square <= largest)


def ratio(library: Library, part: Array, whole: Array) -> Array:
    """`part / whole` for a mean square `whole`, with gradient 0 where that is undefined."""
    xp = library.xp
    defined = in_range(library, whole)
    if library.known_all_true(defined):
        return part / whole
    quotient = library.divide(xp.where(defined, part, 0.0), xp.where(defined, whole, 1.0))
    # IEEE division by 0; a mean square that under- or overflowed must not give a finite ratio.
    undefined = xp.where(whole == 0, library.constant(part) * math.inf, math.nan)
    return library.unwrap(xp.where(defined, quotient, undefined))


def copy_of(library: Library, x: Array) -> Array:
    """So that changing what a result gave leaves the result alone."""
    return x * library.full((), 1.0)


def sum_of(library: Library, mean: Array, weight: Array) -> Array:
    return mean * weight


def adjusted(library: Library, fvu: Array, df_total: Array, df_resid: Array) -> Array:
    """Adjusted R², which is NaN where no degree of freedom is left."""
    xp = library.xp
    penalty = df_total / xp.where(df_resid > 0, df_resid, 1.0)
    return library.unwrap(xp.where(df_resid > 0, 1 - fvu * penalty, math.nan))


def root(library: Library, x: Array) -> Array:
    """The square root, with gradient 0 where `x` is 0 or NaN."""
    is_smooth = x > 0
    found = library.xp.sqrt(library.where(is_smooth, x, 1.0))
    return library.where(is_smooth, found, library.constant(x))


def correlation(library: Library, cov_yp: Array, var_y: Array, var_p: Array) -> Array:
    """Pearson's r = cov(y, pred) / (sd(y) sd(pred)), and 0 for a constant prediction."""
    xp, constant_p = library.xp, (var_p == 0) & (cov_yp == 0)
    is_smooth = in_range(library, var_y) & in_range(library, var_p)
    sd_y, sd_p = (xp.sqrt(xp.where(is_smooth, x, 1.0)) for x in (var_y, var_p))
    r = xp.clip(library.divide(xp.where(is_smooth, cov_yp, 0.0), sd_y * sd_p), -1.0, 1.0)
    is_defined = is_smooth | (constant_p & in_range(library, var_y))
    return library.unwrap(xp.where(is_defined, r, math.nan))


def kling_gupta(
    library: Library, r: Array, var_y: Array, var_p: Array, mean_y: Array, mean_e: Array
) -> Array:
    """1 - √((r - 1)² + (sd(pred) / sd(y) - 1)² + (mean(pred) / mean(y) - 1)²)."""
    xp = library.xp
    is_defined = ~xp.isnan(r) & (mean_y != 0)
    # Where it is undefined, harmless numbers keep NaN out of the gradient.
    r, var_y, var_p, mean_y, error = (
        xp.where(is_defined, x, 1.0) for x in (r, var_y, var_p, mean_y, mean_e)
    )
    spread = library.divide(root(library, var_p), root(library, var_y))
    bias = library.divide(error, mean_y)
    distance = root(library, (r - 1) ** 2 + (spread - 1) ** 2 + bias**2)
    return library.unwrap(xp.where(is_defined, 1 - distance, math.nan))
