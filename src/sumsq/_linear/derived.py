"""Sums of squares and criteria from a fit's solution.

A fit that vmap returned has leading axes, so these count from the last.
"""

import math

from .._backends import NUMPY, Library
from .._base.types import Array, Arrays
from .._stats.means import Averages
from .._stats.squares import all_squares


def anova_of(library: Library, fit: Arrays) -> Arrays:
    has_constant, zeros = fit["has_constant"][..., None], library.full(fit["var_p"].shape, 0.0)
    mean = library.where(has_constant == 0, fit["y_pivots"] + fit["mean_y"] - fit["mean_e"], 0.0)
    return {
        "explained": fit["var_p"] + mean * mean,
        "residual": fit["residual"],
        "weight": fit["weight"][..., None] + zeros,
        "df_model": library.xp.maximum(fit["rank"][..., None] - has_constant, zeros),
        "df_resid": fit["freedom"][..., None] + zeros,
    }


def squares_of(library: Library, fit: Arrays) -> Arrays:
    pivot, zeros = fit["y_pivots"], library.full(fit["var_p"].shape, 0.0)
    mean_p = fit["mean_y"] - fit["mean_e"]
    cov_pe = -(pivot + mean_p) * fit["mean_e"]  # since the residuals are orthogonal to the fit
    values = {"y": fit["mean_y"], "p": mean_p, "e": fit["mean_e"], "mse": fit["residual"]}
    values |= {s + s: fit["var_" + s] for s in "ype"} | {"yp": fit["var_p"] + cov_pe, "pe": cov_pe}
    count, weight, has_constant = (fit[k][..., None] for k in ("count", "weight", "has_constant"))
    averages = Averages(count, weight, {"y": pivot, "p": pivot, "e": zeros}, values)
    centred, uncentred = (all_squares(library, averages, b) for b in (None, zeros))
    squares = {k: library.xp.where(has_constant != 0, x, uncentred[k]) for k, x in centred.items()}
    squares = {name: x + zeros for name, x in squares.items()}
    return squares | {"fitted_means": has_constant + zeros}


def gain_of(library: Library, larger: Arrays, smaller: Arrays) -> Arrays:
    xp, own = library.xp, anova_of(library, larger)
    gain = smaller["residual"] - own["residual"]
    # Of two ways to the gain, take the one with less to cancel.
    is_weak = (larger["has_constant"] * smaller["has_constant"] != 0)[..., None]
    is_weak = is_weak & (larger["var_p"] < own["residual"])
    gain = xp.where(is_weak, larger["var_p"] - smaller["var_p"], gain)
    added = (larger["rank"] - smaller["rank"])[..., None] + xp.zeros_like(gain)
    slack = 1e-9 if library.is_double else 1e-4
    means = [fit["y_pivots"] + fit["mean_y"] for fit in (larger, smaller)]
    differs = (larger["count"] != smaller["count"])[..., None]
    differs = differs | (abs(larger["var_y"] - smaller["var_y"]) > slack * larger["var_y"])
    differs = differs | ((means[0] - means[1]) ** 2 > slack**2 * (means[0] ** 2 + larger["var_y"]))
    is_larger = (added < 0) | (gain < -slack * (own["explained"] + own["residual"]))
    if library is NUMPY and differs.any():
        raise ValueError(
            "the fits differ in their samples: make both from the same rows and weights"
        )
    if library is NUMPY and is_larger.any():
        raise ValueError("smaller is not nested in this fit: call larger.f_test(smaller)")
    # In float32, among very many samples, rounding can outweigh a gain that matters to F.
    rounding = xp.finfo(library.dtype).eps * 4 * xp.where(is_weak, larger["var_p"], own["residual"])
    is_lost = (10 * rounding > gain) & (10 * rounding * own["df_resid"] > own["residual"] * added)
    gain = xp.where(
        differs | is_larger | (is_lost & (added > 0)), math.nan, xp.where(gain < 0, 0.0, gain)
    )
    return own | {"explained": gain, "df_model": added}


def criterion(library: Library, fit: Arrays, *, is_bayesian: bool) -> Array:
    """`n (log(2π rss / n) + 1) - Σ log w + rank (log n or 2)`."""
    xp, n, rank, weight = library.xp, *(fit[k][..., None] for k in ("count", "rank", "weight"))
    deviance = n * (xp.log(fit["residual"]) + xp.log(weight / n) + math.log(2 * math.pi) + 1)
    if "log_weights" in fit:
        deviance = deviance - fit["log_weights"][..., None]
    return deviance + rank * (xp.log(n) if is_bayesian else 2.0)
