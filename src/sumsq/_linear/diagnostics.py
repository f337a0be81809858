"""The result of `Fit.diagnose`."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _frames, _table
from .._anova import on_host
from .._backends import library_of
from .._base.interrupts import imported
from .._base.static import Labels, labels_in, refuse_tuple_arithmetic
from .._base.types import Array, Arrays
from .._dispatch.routes import elementwise
from .._stats.squares import copy_of

_LEVEL = 0.05
_MOST_TARGETS = 6  # that are printed
_TESTS = {  # what a test looks for, and the remedy
    "breusch_godfrey": ("autocorrelation", "pass lags= to ols, or fit the changes"),
    "breusch_pagan": ("unequal variances", "pass cov='HC3' to ols (lags= and clusters= cover it)"),
    "reset": ("curvature", "transform a variable, or add squares or products"),
    "jarque_bera": ("skew or heavy tails", "look for outliers; with few samples, doubt p-values"),
}
_ROWS = ("durbin_watson", *_TESTS, "loo_r2", "max_leverage")


class Test(NamedTuple):
    """A `statistic` and its `p_value`: from χ² with `df`, or from F if there is a `df_resid`."""

    statistic: Array
    df: Array
    df_resid: Array = None

    @property
    def p_value(self) -> Array:
        """The chance of so large a statistic if nothing were wrong. It needs SciPy."""
        return library_of(self.statistic).on_host(_tail, *[x for x in self if x is not None])


def _tail(statistic: Array, *freedom: Array) -> Array:
    special = imported("scipy.special")
    return (special.fdtrc if freedom[1:] else special.chdtrc)(*freedom, np.maximum(statistic, 0))


class Diagnostics(NamedTuple):
    """Tests of a fit's residuals, for each target. Printed, it says what to do about each.

    A test has a `statistic` and a `p_value`. The tuple's own fields are internal.
    """

    solution: Arrays
    names: Labels

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @property
    def durbin_watson(self) -> Array:
        """`Σ(e(t) - e(t-1))² / Σe²`: near 2 without autocorrelation, and near 0 with much."""
        return self._copy("durbin_watson")

    @property
    def breusch_godfrey(self) -> Test:
        """For autocorrelation: `n R²` of the residuals on the columns and their own lags."""
        return self._test("breusch_godfrey")

    @property
    def breusch_pagan(self) -> Test:
        """For unequal variances: `n R²` of the squared residuals on the columns."""
        return self._test("breusch_pagan")

    @property
    def reset(self) -> Test:
        """For curvature: the F test of the squares and cubes of the fitted values."""
        return self._test("reset")

    @property
    def jarque_bera(self) -> Test:
        """For errors that are not normal, by their skewness and kurtosis."""
        return self._test("jarque_bera")

    @property
    def loo_r2(self) -> Array:
        """`1 - PRESS / TSS`, with each sample predicted from the others; NaN at leverage 1."""
        return self._copy("loo_r2")

    @property
    def max_leverage(self) -> Array:
        """The largest weight that a sample has in its own fitted value. The mean is `rank / n`."""
        return self._copy("max_leverage")

    def to_frame(self) -> Any:
        """The printed numbers as a pandas frame.

        Returns:
            The columns `statistic` and `p_value`, with a row for each diagnostic of each target.

        Raises:
            ValueError: Under `jit`, where there are no values.

        Examples:
            >>> import sumsq
            >>> x, y = [0, 1, 2, 3], [1, 3, 4, 8]
            >>> frame = sumsq.ols(x, y).diagnose(x, y, lags=1).to_frame()
            >>> print(frame.loc["max_leverage", "statistic"].round(2))
            0.7
        """
        own = self._replace(solution=on_host(self.solution))
        columns, along = own._columns(), dict[str, Any]()
        if ndim := own.durbin_watson.ndim:
            along = {f"axis_{k}": None for k in range(ndim - 1)}
            along["target"] = labels_in(self.names).get("columns")
        return _frames.frame_of(columns, along | {"diagnostic": _ROWS})

    def __repr__(self) -> str:
        return _table.represent(self, self.solution["loo_r2"])

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.solution["loo_r2"])

    def _copy(self, name: str) -> Array:
        return elementwise(copy_of, self.solution[name])

    def _test(self, name: str) -> Test:
        names = [name + end for end in ("", "_df", "_df_resid") if name + end in self.solution]
        return Test(*map(self._copy, names))

    def _columns(self) -> Arrays:
        """For host values. The diagnostics lie along the last axis."""
        none, has_p = np.full(np.shape(self.durbin_watson), np.nan), _table.has_p_values()
        p_values = [self._test(k).p_value if k in _TESTS and has_p else none for k in _ROWS]
        statistics = [self.solution[name] for name in _ROWS]
        return {"statistic": np.stack(statistics, -1), "p_value": np.stack(p_values, -1)}

    def _tables(self) -> list[_table.Table] | None:
        if (solution := _table.on_host(self.solution)) is None:
            return None
        shape, tables = np.shape(solution["loo_r2"]), []
        columns = self._replace(solution=solution)._columns()
        statistics, p_values = (x.reshape(-1, len(_ROWS)) for x in columns.values())
        along = _table.labels_along(labels_in(self.names), len(shape))
        for k in range(min(len(statistics), _MOST_TARGETS)):
            own = {name: float(np.ravel(x)[k]) for name, x in solution.items()}
            rows = [
                [name, f"{x:.4g}", "" if np.isnan(p) else f"{p:.3g}", _finding(name, own, p)]
                for name, x, p in zip(_ROWS, statistics[k], p_values[k], strict=True)
            ]
            corner = _table.label_of(k, shape, along) if shape else ""
            tables.append(_table.Table([corner, "value", "p", "finding"], rows, [], True))
        if len(statistics) > _MOST_TARGETS:
            tables[-1].notes.append(f"... {len(statistics) - _MOST_TARGETS} more in to_frame()")
        return tables


def _finding(name: str, values: dict[str, float], p: float) -> str:
    value = values[name]
    if math.isnan(value):
        return "undefined for this fit"
    if name in _TESTS:
        fault, remedy = _TESTS[name]
        if math.isnan(p):
            return f"tests for {fault}: install SciPy for a p-value"
        return f"{fault}: {remedy}" if p < _LEVEL else f"no sign of {fault}"
    if name == "durbin_watson":
        found = f"neighbouring residuals correlate by about {round(1 - value / 2, 2) + 0:.2f}"
        return found + ": see breusch_godfrey" * (abs(value - 2) > 0.5)
    if name == "loo_r2":
        found = f"R2 of samples left out one at a time, against {values['r2']:.4g} in the fit"
        return found + ": use fewer columns" * (1 - value > 1.5 * (1 - values["r2"]))
    if value > max(0.2, 3 * values["mean_leverage"]):
        return "one sample pulls the fit to itself: check it, and refit without it"
    return f"no sample dominates (the mean is {values['mean_leverage']:.2g})"
