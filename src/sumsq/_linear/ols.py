"""`ols`: checks its arguments, and picks the way to the factor."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.shapes import UNKNOWN, shape_of
from .._base.static import static_int, static_labels
from .._base.types import Arrays, NanPolicy
from .._dispatch import routes
from .._inputs import containers
from .._stats import wide
from . import factor, frames, gram, operands, robust, shifts
from .basis import Rounding
from .factor import Factor
from .fit import Fit
from .lags import checked_lags
from .rows import LogWeights, Pass, as_tables
from .solve import Model, solve, solve_smoothly


def ols(
    x: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    terms: Mapping[Any, Any] | None = None,
    cov: Literal["classical", "HC1", "HC3"] = "classical",
    lags: int | None = None,
    clusters: Any = None,
) -> Fit:
    """The least-squares fit of `y` on the columns of `x`.

    Standard errors, t, F and p follow at most one of `cov`, `lags` and `clusters`. By default they
    assume independent samples of equal variance, which `Fit.diagnose` tests.

    Args:
        x: The predictors, of shape `(n,)` or `(n, k)`. A frame's categorical and text columns are
            factors, with a dummy for each level that occurs but the first.
        y: The target, of shape `(n,)`, or several, of shape `(n, m)`.
        intercept: Whether to fit a constant too.
        weights: One for each sample, not negative: one over its error's variance, up to scale.
        where: Which samples count: booleans, or 0 and 1.
        nan_policy: "omit" leaves out, for all targets, the rows with a missing value or label.
            With "propagate", a NaN makes the fit NaN.
        terms: `{"name": columns}`, for columns of `x`, by name or position, that `by_term` tests
            and `shares` credits together. Each other column or factor follows as a term of its own.
        cov: "HC1" or "HC3", for errors of unequal variance. "HC3" is safer with few samples.
        lags: Newey-West errors, for rows in time order that depend on so many neighbours. The rows
            on either side of one that is left out are neighbours.
        clusters: A label for each sample, for errors that depend on each other within a cluster.
            Tests have one degree of freedom fewer than there are clusters.

    Returns:
        A `Fit`. Printed, it is the table of coefficients and the analysis of variance.

    Raises:
        ValueError: For shapes or options that do not fit, labels that contradict pairing by
            position, and, in NumPy data, a bad weight, mask or cluster.
        TypeError: For values that are not real numbers, such as dates, or a factor with nearly a
            level for each row.

    Examples:
        >>> import sumsq
        >>> fit = sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8])
        >>> print(f"{fit.intercept:.1f} + {fit.coef[0]:.1f} x, R2 {fit.r2:.4f}")
        0.7 + 2.2 x, R2 0.9308
    """
    _check_options(intercept, nan_policy, cov, lags, clusters)
    given = {"x": x, "y": y, "weights": weights, "where": where, "clusters": clusters}
    library, samples, names, levels, known_clusters = operands.read(
        given, nan_policy == "omit", None, intercept
    )
    labels, size = samples.pop("clusters", None), shape_of(samples["x"])[0]
    about = _labels(y, samples, names, levels, terms)
    sums: Pass | None = None
    if labels is not None:
        about["errors"] = ("clusters",)
        sums = robust.Clustered(not library.is_double, known_clusters, library.is_lazy)
    elif lags is not None:
        lags = checked_lags(lags, 0, None if size == UNKNOWN else size)
        about["errors"], sums = ("lags", lags), robust.Sandwich(not library.is_double, lags)
    elif cov != "classical":
        about["errors"], sums = (cov,), robust.Sandwich(not library.is_double, 0, cov == "HC3")

    solution = _solution(library, samples, bool(intercept))
    if sums is not None:
        labelled = samples if labels is None else samples | {"clusters": labels}
        solution = robust.with_robust_errors(library, solution, labelled, sums)
    if weights is not None:
        solution |= LogWeights().run(library, samples, solution)
    if nan_policy == "omit":
        solution["rows"] = (
            (samples["masked_x_missing"] | True).sum(dtype=float)
            if size == UNKNOWN  # until Dask computes
            else library.full((), size)
        )
    if library is NUMPY and not solution["residual"].max() < np.inf:
        about["spoiled"] = _spoiled(samples, about)
    is_single = static_int(samples["y"].ndim == 1)
    return Fit(solution, static_int(bool(intercept)), is_single, static_labels(about))


def _check_options(intercept: Any, nan_policy: Any, cov: Any, lags: Any, clusters: Any) -> None:
    if not isinstance(intercept, (bool, np.bool_)):
        raise TypeError(f"intercept must be True or False (static under jit), not {intercept!r}")
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"nan_policy must be 'propagate' or 'omit', not {nan_policy!r}")
    if not isinstance(cov, str) or cov not in ("classical", "HC1", "HC3"):
        raise ValueError(
            f"cov must be 'classical', 'HC1' or 'HC3', not {cov!r}: for Newey-West errors pass "
            "lags=, and for clustered ones clusters="
        )
    if (cov != "classical") + (lags is not None) + (clusters is not None) > 1:
        raise ValueError(
            "pass at most one of cov, lags and clusters: each of the last two allows for unequal "
            "variances already"
        )


def _labels(
    y: Any, samples: Arrays, names: tuple[Any, ...], levels: frames.Levels, terms: Any
) -> dict[str, Any]:
    """The static part of a `Fit`."""
    about: dict[str, Any] = {"predictors": names}
    if type(y) is not np.ndarray:
        about |= {"columns": containers.column_labels(y), "target": containers.own_name(y)}
    if levels:
        about |= {"predictors": frames.dummy_names(names, levels), "levels": levels}
        about["inputs"] = frames.names_or_default(names, len(levels))
    if levels or terms is not None:
        about["terms"] = frames.terms_of(terms, names, levels or (None,) * _width(samples))
    return about


def _width(samples: Arrays) -> int:
    return shape_of(samples["x"])[1] if samples["x"].ndim == 2 else 1


def _spoiled(samples: Arrays, about: dict[str, Any]) -> list[Any]:
    """The names of the columns that made the fit NaN."""
    names = frames.names_or_default(about["predictors"], _width(samples))
    found = [names[j] for j in operands.spoiled_columns(samples, "x")]
    targets = about.get("columns") or about.get("target")
    for j in operands.spoiled_columns(samples, "y"):
        found.append(targets[j] if targets else "y" if samples["y"].ndim == 1 else f"y{j}")
    return found


def _solution(library: Library, samples: Arrays, intercept: bool) -> Arrays:
    is_coarse = library_of(samples["x"]).is_coarse(samples["x"])
    rounding = Rounding.of(library, is_coarse)
    if intercept and not is_coarse and library_of(samples["x"]) is NUMPY:
        # Host columns keep their own digits. Without an intercept, the pivots are added back.
        rounding = rounding._replace(of_value=Rounding.of(NUMPY).of_value)
    model = Model(intercept, rounding, not library.is_double)
    if library.is_lazy:
        solution: Arrays = imported("sumsq._linear.chunks").solve_chunks(samples, model)
        return solution
    return routes.run(library, _solve, samples, model=model)


def factor_of(library: Library, samples: Arrays) -> Factor:
    probed = routes.rows_to_probe(library, *samples["x"].shape)
    quick = gram.tall_factor(samples, probed) if probed else None
    return quick or factor.by_blocks(library, samples)


def _solve(library: Library, samples: Arrays, *, model: Model) -> Arrays:
    def plain(arrays: Arrays) -> Arrays:
        return solve(library, factor_of(library, _rows(arrays)), arrays.get("shift"), model=model)

    def smooth(arrays: Arrays) -> Arrays:
        return solve_smoothly(library, _rows(arrays), arrays.get("shift"), model=model)

    samples, power = as_tables(samples), None
    if wide.is_wide(samples):
        samples, power = shifts.centred(library, samples)
    solution = library.unless_differentiated(plain, smooth, samples)
    return wide.with_true_weight(library, solution, power)


def _rows(arrays: Arrays) -> Arrays:
    return {name: x for name, x in arrays.items() if name != "shift"}
