"""Robust errors and diagnostics beside statsmodels, and the cost of a repeated column.

Cells are times as fast as statsmodels. A call that takes over a second is timed once.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from common import Row, print_chosen, seconds

import sumsq

SHAPES = [(100, 3), (1_000_000, 20), (100_000, 200)]
RANK_SHAPE = (4000, 2000)
LAGS = 4


def problem(rows: int, columns: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    return x, x.sum(1) + rng.standard_normal(rows)


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    return first if first > 1 else seconds(call, calls=1)


def compared(ours: Callable[[], Any], theirs: Callable[[], Any]) -> str:
    found = []
    own, other = seconds(ours, calls=2), timed(lambda: found.append(theirs()))
    np.testing.assert_allclose(ours(), found[0], rtol=1e-5)
    return f"{other / own:.1f} ({1e3 * own:.3g} ms)"


def kinds(rows: int) -> dict[str, tuple[Any, Any]]:
    """Our options and theirs, by their name for the errors."""
    labels = np.random.default_rng(1).integers(min(1000, rows // 10), size=rows)
    return {
        "HC1": ({"cov": "HC1"}, None),
        "HC3": ({"cov": "HC3"}, None),
        "HAC": ({"lags": LAGS}, {"maxlags": LAGS, "use_correction": True}),
        "cluster": ({"clusters": labels}, {"groups": labels}),
    }


def robust() -> Iterator[Row]:
    """A fit and its standard errors."""

    def ours(x: Any, y: Any, options: Any) -> Any:
        return sumsq.ols(x, y, **options).stderr

    def theirs(x: Any, y: Any, kind: str, options: Any) -> Any:
        return sm.OLS(y, x).fit(cov_type=kind, cov_kwds=options, use_t=True).bse[1:]

    for shape in SHAPES:
        (x, y), row = problem(*shape), {"shape": str(shape)}
        design = sm.add_constant(x)
        for kind, (own, other) in kinds(len(y)).items():
            row[kind] = compared(partial(ours, x, y, own), partial(theirs, design, y, kind, other))
        yield row


def tested() -> Iterator[Row]:
    """A small fit with its standard errors, p-values and F test."""

    def ours(options: Any) -> Any:
        fit = sumsq.ols(x, y, **options)
        anova = fit.anova
        return [*fit.stderr, *fit.p_values, anova.f, anova.p_value]

    def theirs(kind: str, options: Any) -> Any:
        fit = sm.OLS(y, design).fit(cov_type=kind, cov_kwds=options, use_t=True)
        return [*fit.bse[1:], *fit.pvalues[1:], fit.fvalue, fit.f_pvalue]

    x, y = problem(*SHAPES[0])
    design = sm.add_constant(x)
    yield {"shape": str(SHAPES[0])} | {
        kind: compared(partial(ours, own), partial(theirs, kind, other))
        for kind, (own, other) in kinds(len(y)).items()
    }


def diagnose() -> Iterator[Row]:
    """All the diagnostics of a fit that is at hand."""

    def ours(fit: Any, x: Any, y: Any) -> Any:
        d = fit.diagnose(x, y, lags=LAGS)
        tests = (d.breusch_godfrey, d.breusch_pagan, d.reset, d.jarque_bera)
        return [d.durbin_watson, *[test.p_value for test in tests], d.loo_r2, d.max_leverage]

    def theirs(fit: Any) -> Any:
        e, leverage = fit.resid, fit.get_influence().hat_matrix_diag
        return [
            sm.stats.durbin_watson(e),
            sm.stats.acorr_breusch_godfrey(fit, LAGS)[1],
            sm.stats.het_breuschpagan(e, fit.model.exog)[1],
            float(sm.stats.linear_reset(fit, 3, use_f=True).pvalue),
            sm.stats.jarque_bera(e)[1],
            1 - ((e / (1 - leverage)) ** 2).sum() / fit.centered_tss,
            leverage.max(),
        ]

    for shape in SHAPES:
        x, y = problem(*shape)
        own, other = sumsq.ols(x, y), sm.OLS(y, sm.add_constant(x)).fit()
        cell = compared(partial(ours, own, x, y), partial(theirs, other))
        yield {"shape": str(shape), "diagnose": cell}


def rank() -> Iterator[Row]:
    x, y = problem(*RANK_SHAPE)
    full = timed(lambda: sumsq.ols(x, y))
    x[:, x.shape[1] // 2] = x[:, 0]
    repeated = timed(lambda: sumsq.ols(x, y))
    yield {
        "shape": str(RANK_SHAPE),
        "full rank": f"{full:.2f} s",
        "with a repeated column": f"{repeated:.2f} s",
        "ratio": f"{repeated / full:.2f}",
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    print_chosen(__doc__, robust, tested, diagnose, rank)
