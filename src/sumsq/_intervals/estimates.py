"""Before the jackknife, the score and its scales; after it, the interval."""

import math
import numbers
from typing import NamedTuple

from .._backends import Library
from .._base.types import Array, Arrays, Axes
from .._dispatch import routes
from .._engines.interface import Steps
from .._stats import student
from .._stats.influences import inverse_root
from .._stats.means import Averages
from .._stats.squares import fvu_squares, in_range, ratio, root


class Plan(NamedTuple):
    models: tuple[str, ...]  # the roles that hold predictions
    level: float
    clusters: int | None = None  # how many there are, if they are numbered already
    lags: int = 0

    @property
    def is_log(self) -> bool:
        """An FVU is positive and skewed, so its interval is that of its logarithm."""
        return len(self.models) == 1


def check_level(level: float) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def check_clusters(count: float | None, remedy: str = "pass finer clusters") -> None:
    if count == 1:
        raise ValueError(
            "all samples are in one cluster, and an interval comes from how clusters differ: "
            f"{remedy}, at least two and better 30 or more"
        )


def with_centre(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    """An output's mean squares, and what `Removal` is given for it."""
    zeros = library.full(averages.values["yy"].shape, 0.0)
    pivot, mean = (
        (averages.pivots["y"], averages.values["y"]) if baseline is None else (baseline, 0.0)
    )
    return fvu_squares(library, averages, baseline) | {"pivot": pivot + zeros, "mean": mean + zeros}


def scores(library: Library, *known: Arrays, pooled: Axes) -> Arrays:
    """The "score", and what `Jackknife` is given for each pool, from each model's `with_centre`."""
    squares = {k: known[0][k] for k in ("total", "weight")}
    squares = squares | {f"residual{k}": own["residual"] for k, own in enumerate(known)}
    squares = routes.array_engine(library).pool(squares, Steps(pooled=pooled))
    residual = squares["residual0"] - squares["residual1"] if known[1:] else squares["residual0"]
    score = ratio(library, residual, squares["total"])
    # An undefined output goes on with harmless numbers, so that its gradient is 0.
    is_defined = in_range(library, squares["total"])
    safe, total = (library.where(is_defined, x, 1.0) for x in (score, squares["total"]))
    # A derivative would square these reciprocals, so it goes through a factor near 1 instead.
    per_total = 1.0 / library.constant(total)
    scale, factor = _per_weight(library, library.where(is_defined, squares["weight"], 1.0))
    size = safe
    if known[1:]:  # any size will do that keeps the fourth powers of the moves in range
        both = (squares["residual0"] + squares["residual1"]) * per_total
        size = library.constant(library.xp.abs(safe) + 2.0**-12 * both)
    gain = library.divide(library.full((), 1.0), library.where(in_range(library, size), size, 1.0))
    given = {"per_total": per_total, "root": scale, "factor": factor / (total * per_total)}
    return given | {"gain": gain, "scaled": safe * gain, "score": score}


def of_each_output(library: Library, known: Arrays) -> Arrays:
    scale, factor = _per_weight(library, known["weight"])
    return {"pivot": known["pivot"], "mean": known["mean"], "own_root": scale, "own_factor": factor}


def _per_weight(library: Library, weight: Array) -> tuple[Array, Array]:
    """1 / W as a constant root squared, times a factor near 1."""
    scale = inverse_root(library, library.constant(weight))
    return scale, 1.0 / library.where(weight != 0, weight * scale * scale, 1.0)


def bounds(library: Library, sums: Arrays, score: Array, gain: Array, *, plan: Plan) -> Arrays:
    """From the sums of `Jackknife`, or with lags those of `windows`."""
    xp, span = library.xp, plan.lags + 1
    units = sums["units" if "units" in sums else "weight"]
    is_defined = xp.isfinite(score) & (units > span) & (sums["u2"] < math.inf)
    n, centre = library.where(is_defined, units, span + 1.0), library.where(is_defined, score, 1.0)
    u1, u2, u3, u4 = (library.where(is_defined, sums[f"u{k}"], 0.0) for k in (1, 2, 3, 4))
    mean = u1 / n
    second = u2 - mean * u1
    second = library.where(second > 0, second, 0.0)
    fourth = u4 - mean * (4.0 * u3 - mean * (6.0 * u2 - 3.0 * mean * u1))
    # The jackknife's (n - 1) / n, and what centring takes from autocovariances.
    error = root(library, second * ((n - 1.0) / n) * ((n - 1.0) / (n - span)))
    freedom = _freedom(library, second, fourth, n, span)
    half, stderr = student.quantile(library, plan.level, freedom) * error, error / gain
    if plan.is_log:
        found = {"low": centre * xp.exp(-half), "high": centre * xp.exp(half)}
    else:
        # Summed sample by sample, it keeps the digits that the difference of two like scores loses.
        scaled = library.where(is_defined, sums["residual"], 0.0)
        centre, score = scaled / gain, library.where(is_defined, scaled / gain, score)
        t = scaled / library.where(error > 0, error, 1.0)
        tail = student.two_sided_tail(library, t, freedom)
        tail = library.where((error > 0) | (scaled == 0), tail, 0.0)
        found = {"low": centre - half / gain, "high": centre + half / gain, "p_value": tail}
    found = {k: xp.where(is_defined, x, math.nan) for k, x in (found | {"stderr": stderr}).items()}
    return {k: library.unwrap(x) for k, x in (found | {"estimate": score, "units": units}).items()}


def _freedom(library: Library, second: Array, fourth: Array, n: Array, span: int) -> Array:
    """Satterthwaite's 2 (Σu²)² / (Σu⁴ - (Σu²)² / n), and n - 1 at most.

    Overlapping windows divide it by the sum of Bartlett's squared weights.
    """
    safe = library.where(second > 0, second, 1.0)
    inverse = (library.divide(library.divide(fourth, safe), safe) - 1.0 / n) / 2.0
    inverse = library.where(inverse < 0.5, inverse, 0.5)  # beyond it only by overflow
    inverse = library.where(inverse > 1.0 / (n - 1.0), inverse, 1.0 / (n - 1.0))
    inverse = inverse * ((2 * span**2 + 1) / (3 * span))
    return 1.0 / library.where(inverse < 1.0, inverse, 1.0)
