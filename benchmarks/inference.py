"""Time least squares, analysis of variance and intervals beside their peers; count their digits.

A peer's column is its time over ours. The digits need the tests' data, in SUMSQ_TEST_DATA.
"""

import functools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
import statsmodels.api as sm
from common import Row, print_chosen, seconds
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LinearRegression

import sumsq

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
import nist
import simulation

rng = np.random.default_rng(0)


def our_table(x: Any, y: Any) -> tuple[Any, ...]:
    fit = sumsq.ols(x, y)
    anova = fit.anova
    return fit.coef, fit.stderr, fit.t, fit.p_values, anova.f, anova.p_value, anova.adjusted_r2


def their_table(x: Any, y: Any) -> tuple[Any, ...]:
    fit = sm.OLS(y, sm.add_constant(x)).fit()
    return fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.fvalue, fit.f_pvalue, fit.rsquared_adj


def ols() -> Iterator[Row]:
    """scikit-learn gives only the coefficients."""
    for shape in ((100, 3), (10**4, 10), (10**6, 20), (10**5, 200), (10**7, 20)):
        x = rng.standard_normal(shape)
        y = x.sum(1) + rng.standard_normal(len(x))
        for kind in ("independent", "collinear"):
            if kind == "collinear":  # nearly, and exactly
                x[:, 1], x[:, 2] = x[:, 0] + 1e-5 * x[:, 1], x[:, 0] / 10
            ours, statsmodels, scikit_learn = (
                seconds(functools.partial(call, x, y))
                for call in (our_table, their_table, LinearRegression().fit)
            )
            yield {
                "shape": " x ".join(map(str, shape)),
                "columns": kind,
                "ms": f"{ours * 1e3:.3g}",
                "statsmodels": f"{statsmodels / ours:.2f}",
                "scikit-learn": f"{scikit_learn / ours:.2f}",
            }


def shares() -> Iterator[Row]:
    for predictors in (10, 15, 20):
        fit = sumsq.ols(rng.standard_normal((1000, predictors)), rng.standard_normal(1000))
        yield {"predictors": str(predictors), "ms": f"{seconds(fit.shares) * 1e3:.3g}"}


def f_oneway(y: Any, labels: Any, count: int) -> Any:
    """With the quicker of two ways to split."""
    if count <= 10:
        return scipy.stats.f_oneway(*[y[labels == group] for group in range(count)])
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    return scipy.stats.f_oneway(*np.split(y[order], np.bincount(labels).cumsum()[:-1]))


def anova() -> Iterator[Row]:
    for count in (3, 10, 1000):
        y, labels = rng.standard_normal(10**7), rng.integers(count, size=10**7)
        ours = seconds(lambda y=y, labels=labels: sumsq.anova(y, labels).p_value)
        theirs = seconds(functools.partial(f_oneway, y, labels, count))
        yield {"groups": str(count), "ms": f"{ours * 1e3:.3g}", "SciPy": f"{theirs / ours:.1f}"}


def interval() -> Iterator[Row]:
    for size in (1000, 10**4, 10**5):
        y = rng.standard_normal(size)
        pred = y + rng.standard_normal(size)
        ours = seconds(functools.partial(sumsq.interval, y, pred))
        theirs = seconds(functools.partial(simulation.bootstrap, y, pred))
        yield {"samples": str(size), "ms": f"{ours * 1e3:.3g}", "bootstrap": f"{theirs / ours:.0f}"}


def digits() -> Iterator[Row]:
    """Of R², RSS and the worst coefficient, or of F."""
    for name in nist.REGRESSIONS:
        x, y, intercept, coef, _, r2, rss = nist.regression(name)
        ours = sumsq.ols(x, y, intercept=intercept)
        model = sm.OLS(y, sm.add_constant(x) if intercept else x).fit()
        learnt = LinearRegression(fit_intercept=intercept).fit(x, y)
        results = {
            "sumsq": (ours.anova.r2, ours.anova.rss, [ours.intercept, *ours.coef]),
            "statsmodels": (model.rsquared, model.ssr, model.params),
            "scikit-learn": (
                learnt.score(x, y) if intercept else None,  # it has no uncentred R²
                ((y - learnt.predict(x)) ** 2).sum(),
                [learnt.intercept_, *learnt.coef_],
            ),
        }
        yield (
            {"set": name}
            | {
                library: ", ".join(
                    f"{nist.digits(a, b):.1f}" if a is not None and np.any(b) else "-"
                    for a, b in zip(
                        (*found[:2], found[2][-len(coef) :]), (r2, rss, coef), strict=True
                    )
                )
                for library, found in results.items()
            }
            | {"SciPy": ""}
        )
    for name in nist.ANOVAS:
        y, groups, f = nist.anova(name)
        results = {
            "sumsq": sumsq.anova(y, groups).f,
            "statsmodels": sm.stats.anova_oneway(y, groups, use_var="equal").statistic,
            "scikit-learn": f_classif(y[:, None], groups)[0],
            "SciPy": f_oneway(y, groups, groups.max() + 1).statistic,
        }
        yield {"set": name} | {k: f"{nist.digits(x, f):.1f}" for k, x in results.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers', about the hard inputs
    print_chosen(__doc__, ols, shares, anova, interval, digits)
