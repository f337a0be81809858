"""The result of `ols`."""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _table
from .._anova import Anova, on_host
from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.shapes import UNKNOWN, shape_of
from .._base.static import (
    Labels,
    StaticInt,
    labels_in,
    refuse_tuple_arithmetic,
    static_int,
    static_labels,
)
from .._base.types import Array, Arrays
from .._decomposition import Decomposition
from .._inputs import containers, pairing
from .._inputs.gathering import check_same_library, gather, move_to
from .._stats.squares import copy_of
from . import frames, operands, report, terms
from .derived import anova_of, criterion, gain_of, squares_of
from .diagnostics import Diagnostics
from .lags import checked_lags
from .predict import model_in, predict
from .residual_tests import ResidualSums, tests_of
from .shares import MAX_SHAPLEY, shares_of


class Fit(NamedTuple):
    """A least-squares fit. With several targets, every result has a last axis for them.

    The tuple's own fields are internal: read the properties.
    """

    solution: Arrays
    has_intercept: StaticInt
    is_single: StaticInt
    names: Labels

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @property
    def coef(self) -> Array:
        """A coefficient for each column of `x`; 0 where the earlier columns already span it."""
        return self._by_predictor(self.solution["coef"])

    @property
    def stderr(self) -> Array:
        """The standard errors of `coef`; NaN for a column that was spanned already."""
        return self._by_predictor(self.solution["stderr"])

    @property
    def t(self) -> Array:
        """`coef / stderr`."""
        return self._by_predictor(self.solution["t"])

    @property
    def p_values(self) -> Array:
        """The two-sided p-values of `t`. They need SciPy, and have no gradient."""
        return self._by_predictor(self._p_values())

    @property
    def intercept(self) -> Array:
        """The fit where all predictors are 0; itself 0 with `intercept=False`."""
        return self._of_intercept("coef", 0.0)

    @property
    def intercept_stderr(self) -> Array:
        """The standard error of `intercept`; NaN with `intercept=False`."""
        return self._of_intercept("stderr", math.nan)

    @property
    def rank(self) -> Array:
        """How many independent columns were fitted, the intercept among them, as a float."""
        return library_of(self.solution["rank"]).run(copy_of, self.solution["rank"])

    @property
    def decomposition(self) -> Decomposition:
        """Of `y` and the fitted values: about the mean, or about 0 if the model has no constant."""
        squares = {name: self._by_target(x) for name, x in self._derive(squares_of).items()}
        return Decomposition(squares, (), (), self._target_labels())

    @property
    def anova(self) -> Anova:
        """The analysis of variance of the regression. With robust errors, F is Wald's."""
        if "meat" in self.solution:
            self._refuse_stacked("anova")
        return self._as_anova(
            self._derive(terms.with_robust_f if "meat" in self.solution else anova_of)
        )

    @property
    def n(self) -> Array:
        """The number of samples that count, as a float."""
        return library_of(self.solution["count"]).run(copy_of, self.solution["count"])

    @property
    def r2(self) -> Array:
        """`ess / tss`: about the mean, or about 0 if the model has no constant."""
        return self._as_anova(self._derive(anova_of)).r2

    @property
    def adjusted_r2(self) -> Array:
        """R², less what so many columns of noise would gain on average."""
        return self._as_anova(self._derive(anova_of)).adjusted_r2

    @property
    def aic(self) -> Array:
        """Akaike's criterion, `2 rank - 2 log L`, for normal errors. Lower is better."""
        return self._by_target(self._derive(criterion, is_bayesian=False))

    @property
    def bic(self) -> Array:
        """The Bayesian criterion, `rank log n - 2 log L`."""
        return self._by_target(self._derive(criterion, is_bayesian=True))

    @property
    def vif(self) -> Array:
        """For each column, `1 / (1 - R²)` on a constant and the others.

        It is inf where they span the column, and NaN for a constant one.
        """
        self._refuse_stacked("vif")
        return self._derive(terms.vif)

    def conf_int(self, level: float = 0.95) -> tuple[Array, Array]:
        """Confidence intervals of `coef`, from Student's t and the fit's kind of errors.

        Args:
            level: The chance that an interval covers its coefficient.

        Returns:
            The lower and the upper ends, each shaped like `coef`. They need SciPy.

        Raises:
            ValueError: If `level` is not a number between 0 and 1.

        Examples:
            >>> import sumsq
            >>> low, high = sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]).conf_int()
            >>> print(low.round(2), high.round(2))
            [0.37] [4.03]
        """
        low, high = self._interval(level)
        return self._by_predictor(low), self._by_predictor(high)

    def by_term(self) -> Anova:
        """What each term adds to all the others, with an F test by the fit's kind of errors.

        Returns:
            An `Anova` with a leading axis of terms. Its `r2` is the partial η². A term that the
            others span has no degree of freedom, and F is NaN.

        Raises:
            ValueError: For fits that `vmap` has stacked.

        Examples:
            >>> import sumsq
            >>> fit = sumsq.ols([[0, 0], [1, 1], [2, 4], [3, 9]], [1, 3, 4, 8])
            >>> print(fit.by_term().f.round(2))
            [0.25 1.25]
        """
        self._refuse_stacked("by_term")
        names, places = zip(*self._terms(), strict=True)
        found = self._as_anova(self._derive(terms.by_term, terms=places))
        along = {"terms": names, "columns": None if self.is_single else self._targets()}
        return found._replace(names=static_labels(along), is_partial=static_int(True))

    def diagnose(
        self, x: Any, y: Any, *, weights: Any = None, where: Any = None, lags: int = 4
    ) -> Diagnostics:
        """Tests of what least squares assumes, in one pass over the fit's own data.

        Args:
            x: The predictors that were fitted.
            y: The target that was fitted.
            weights: Those of the fit. The tests are then of the residuals times their roots.
            where: That of the fit. Rows with missing values are left out if the fit left them out.
            lags: How many earlier residuals the test of autocorrelation takes, for rows in time
                order. The rows on either side of one that is left out are neighbours.

        Returns:
            The `Diagnostics`, with a value for each target.

        Raises:
            ValueError: If `lags` is not from 1 to below the number of rows, or these are not the
                fit's samples. Where only values show that, libraries other than NumPy may give NaN.
            TypeError: As `ols` does.

        Examples:
            >>> import sumsq
            >>> x, y = [0, 1, 2, 3, 4, 5], [1, 3, 4, 8, 8, 12]
            >>> print(f"{sumsq.ols(x, y).diagnose(x, y, lags=1).durbin_watson:.2f}")
            3.40
        """
        self._refuse_stacked("diagnose")
        about, solution = labels_in(self.names), self.solution
        pairing.check_columns("x", x, about.get("inputs", about.get("predictors")))
        pairing.check_columns("y", y, about.get("columns"))
        given = {"x": x, "y": y, "weights": weights, "where": where}
        samples = operands.read(given, "rows" in solution, about.get("levels", ())).samples
        library = gather(samples | {"the fit": solution["rank"]})[0]
        for name in "xy":
            self._check_width(name, samples[name])
        size = shape_of(samples["x"])[0]
        rank = solution["rank"]
        is_float32 = not library.is_double or library_of(rank).is_coarse(rank)
        sums = ResidualSums(is_float32, checked_lags(lags, 1, None if size == UNKNOWN else size))
        found, fit = sums.run(library, samples, solution), self._in_working_float()
        fit = fit if library.is_lazy else move_to(library, fit)
        tests = library.run(tests_of, found, fit, is_float32=is_float32)
        return Diagnostics({k: self._by_target(x) for k, x in tests.items()}, self._target_labels())

    def to_frame(self) -> Any:
        """The coefficients as a pandas frame.

        Returns:
            A row for any intercept and each column, for each target, with `coef`, `stderr`, `t`,
            `p_value`, the 95% interval in `low` and `high`, and the column's `term`. Up to 20
            terms, `share` has the term's Shapley share of R², in its first row.

        Raises:
            ValueError: Under `jit`, and for fits that `vmap` has stacked.

        Examples:
            >>> import sumsq
            >>> frame = sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]).to_frame()
            >>> print(frame.loc["x0", "coef"].round(1), frame.loc["x0", "share"].round(3))
            2.2 0.931
        """
        self._refuse_stacked("to_frame")
        return report.frame_of(self._replace(solution=on_host(self.solution)))

    def predict(self, x: Any) -> Array:
        """The fitted values at new rows.

        Args:
            x: A row for each sample, with the columns of the `x` that was fitted.

        Returns:
            An array of shape `(n,)`, or `(n, m)` for several targets.

        Raises:
            ValueError: If the columns differ from the fit's, in number or in their names, or a
                factor has a level that the fit has not seen.
            TypeError: If a column that was fitted as numbers is not real numbers.

        Examples:
            >>> import sumsq
            >>> print(sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]).predict([4, 5]).round(1))
            [ 9.5 11.7]
        """
        about = labels_in(self.names)
        pairing.check_columns("x", x, about.get("inputs", about.get("predictors")))
        if levels := about.get("levels"):
            table = frames.as_fitted(x, levels, about.get("inputs", ()))
            frames.check_levels(table, levels, about.get("inputs", ()))
            x = frames.with_dummies(table, levels)
        library, arrays = gather(model_in(self.solution) | {"x": x})
        self._check_width("x", arrays["x"])
        arrays["x"] = containers.filled(arrays["x"], x)
        return predict(
            library, arrays, is_single=bool(self.is_single), intercept=bool(self.has_intercept)
        )

    def f_test(self, smaller: "Fit") -> Anova:
        """What this fit adds to a nested one.

        Args:
            smaller: A fit of the same samples and targets, on some of this fit's columns.

        Returns:
            The `Anova` of the gain. Its `tss` is the smaller fit's `rss`, so its `r2` is partial.

        Raises:
            ValueError: If the fits differ in their targets, or `smaller` is not nested. Where only
                values show that, libraries other than NumPy give NaN. Also with robust errors, for
                which there is `by_term`.

        Examples:
            >>> import sumsq
            >>> x, y = [[0, 0], [1, 1], [2, 4], [3, 9]], [1, 3, 4, 8]
            >>> print(f"{sumsq.ols(x, y).f_test(sumsq.ols([0, 1, 2, 3], y)).f:.2f}")
            1.25
        """
        if not isinstance(smaller, Fit):
            raise TypeError(f"smaller must be a Fit from ols, not {type(smaller).__name__}")
        if "meat" in self.solution or "meat" in smaller.solution:
            raise ValueError(
                "f_test assumes classical errors: with robust ones, name the added columns in "
                "ols(..., terms={'added': columns}), and call by_term()"
            )
        library = library_of(self.solution["rank"])
        check_same_library("this fit", library, "smaller", library_of(smaller.solution["rank"]))
        if self.solution["var_y"].shape != smaller.solution["var_y"].shape:
            raise ValueError("the fits have different numbers of targets: fit both to the same y")
        targets = (labels_in(fit._target_labels()) for fit in (self, smaller))
        pairing.check_outputs("targets of the fits", *targets)
        own, others = (labels_in(fit.names).get("predictors", ()) for fit in (self, smaller))
        if own and (strangers := [name for name in others if name not in own]):
            raise ValueError(
                f"smaller is not nested in this fit, which lacks {strangers}: call "
                "larger.f_test(smaller), on plain arrays if its columns span them"
            )
        gain = library.run(gain_of, self._in_working_float(), smaller._in_working_float())
        return self._as_anova(gain)._replace(is_partial=static_int(True))

    def shares(self, method: Literal["shapley", "sequential"] = "shapley") -> Array:
        """Each term's share of R²; they add up to it.

        Args:
            method: "sequential" gives what a term adds to those before it. "shapley" gives the
                mean of that over all orders of the terms, and takes at most 20.

        Returns:
            An array with a value for each term, and a last axis for several targets.

        Raises:
            ValueError: For another method, too many terms, or fits that `vmap` has stacked.

        Examples:
            >>> import sumsq
            >>> fit = sumsq.ols([[0, 0], [1, 1], [2, 4], [3, 9]], [1, 3, 4, 8])
            >>> print(fit.shares("sequential").round(3))
            [0.931 0.038]
        """
        if method not in ("shapley", "sequential"):
            raise ValueError(f"method must be 'shapley' or 'sequential', not {method!r}")
        self._refuse_stacked("shares")
        places = tuple([own for _, own in self._terms()])
        if method == "shapley" and (count := len(places)) > MAX_SHAPLEY:
            raise ValueError(
                f"Shapley shares of {count} terms need 2**{count} fits, and the limit is "
                f"{MAX_SHAPLEY}: group columns with ols(..., terms=), or use method='sequential'"
            )
        return self._by_target(self._derive(shares_of, terms=places, method=method))

    def __repr__(self) -> str:
        return _table.represent(self, self.solution["rank"])

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.solution["rank"])

    def _tables(self) -> list[_table.Table] | None:
        if (solution := _table.on_host(self.solution)) is None or self.solution["rank"].ndim:
            return None
        return report.tables_of(self._replace(solution=solution))

    def _derive(self, function: Any, **static: Any) -> Any:
        return library_of(self.solution["rank"]).run(function, self._in_working_float(), **static)

    def _in_working_float(self) -> Arrays:
        """A 32-bit fit that was copied to the host, as for printing, is narrower than NumPy's."""
        if (
            library_of(self.solution["rank"]) is not NUMPY
            or self.solution["rank"].dtype == NUMPY.dtype
        ):
            return self.solution
        return {k: NUMPY.cast(x) if x.dtype.kind == "f" else x for k, x in self.solution.items()}

    def _by_target(self, x: Array) -> Array:
        return library_of(x).unwrap(x[..., 0]) if self.is_single else x

    def _by_predictor(self, x: Array) -> Array:
        options = {"skipped": len(self.has_intercept), "is_single": bool(self.is_single)}
        return library_of(x).run(_of_predictors, x, **options)

    def _of_intercept(self, name: str, otherwise: float) -> Array:
        first = self.solution[name][..., 0, :]
        return self._by_target(
            library_of(first).run(copy_of, first)
            if self.has_intercept
            else library_of(first).xp.full_like(first, otherwise)
        )

    def _p_values(self) -> Array:
        t = self.solution["t"]
        return library_of(t).on_host(_two_sided, t, self._freedom())

    def _freedom(self) -> Array:
        name = "test_freedom" if "meat" in self.solution else "freedom"
        return self.solution[name][..., None, None]

    def _interval(self, level: Any) -> tuple[Array, Array]:
        if not isinstance(level, (float, np.floating)) or not 0 < level < 1:
            raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
        coef, quantile = self.solution["coef"], functools.partial(_quantile, float(level))
        library = library_of(coef)
        reach = library.on_host(quantile, self._freedom())
        ends = library.run(_ends, coef, self.solution["stderr"], reach)
        return ends["low"], ends["high"]

    def _predictors(self) -> tuple[Any, ...]:
        names = labels_in(self.names).get("predictors", ())
        return frames.names_or_default(names, self.solution["x_pivots"].shape[-1])

    def _row_names(self) -> tuple[Any, ...]:
        return ("intercept",) * len(self.has_intercept) + self._predictors()

    def _targets(self) -> tuple[Any, ...]:
        return labels_in(self.names).get("columns", tuple(range(self.solution["var_y"].shape[-1])))

    def _terms(self) -> frames.NamedTerms:
        singles = [(name, (j,)) for j, name in enumerate(self._predictors())]
        return labels_in(self.names).get("terms", tuple(singles))

    def _refuse_stacked(self, name: str) -> None:
        if self.solution["rank"].ndim:
            raise ValueError(f"these are stacked fits: call {name} inside vmap")

    def _check_width(self, name: str, x: Array) -> None:
        shape, count = shape_of(x), self.solution[name + "_pivots"].shape[-1]
        if shape[1:] != (count,) and not (len(shape) == 1 == count):
            raise ValueError(
                f"{name} has shape {shape}: give it a row for each sample, and {count} columns"
            )

    def _target_labels(self) -> Labels:
        return static_labels({"columns": labels_in(self.names).get("columns")})

    def _as_anova(self, squares: Arrays) -> Anova:
        squares, about = {k: self._by_target(x) for k, x in squares.items()}, labels_in(self.names)
        test = (f"Wald's ({report.kind_of_errors(about)})",) if "f" in squares else None
        return Anova(squares, self._target_labels(), (), static_labels({"test": test}))


# A fit that vmap returned has leading axes, so these count from the last.


def _of_predictors(library: Library, x: Array, *, skipped: int, is_single: bool) -> Array:
    return copy_of(library, x[..., skipped:, 0 if is_single else slice(None)])


def _two_sided(t: Array, freedom: Array) -> Array:
    return 2 * imported("scipy.special").stdtr(freedom, -abs(t))


def _quantile(level: float, freedom: Array) -> Array:
    return -imported("scipy.special").stdtrit(freedom, (1 - level) / 2)


def _ends(library: Library, coef: Array, stderr: Array, reach: Array) -> Arrays:
    return {"low": coef - reach * stderr, "high": coef + reach * stderr}
