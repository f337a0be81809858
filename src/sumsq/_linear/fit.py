"""The result of `ols`."""

import math
from typing import Any, Literal, NamedTuple

from .. import _table
from .._anova import Anova
from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.shapes import shape_of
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
from .._inputs.gathering import check_same_library, gather
from .._stats.means import Averages
from .._stats.squares import all_squares, copy_of
from .predict import MODEL, predict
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
        squares = {name: self._by_target(x) for name, x in self._derive(_squares).items()}
        return Decomposition(squares, (), (), self._target_labels())

    @property
    def anova(self) -> Anova:
        """The analysis of variance of the regression."""
        return self._as_anova(self._derive(_anova))

    def predict(self, x: Any) -> Array:
        """The fitted values at new rows.

        Args:
            x: A row for each sample, with the columns of the `x` that was fitted.

        Returns:
            An array of shape `(n,)`, or `(n, m)` for several targets.

        Raises:
            ValueError: If the columns differ from the fit's, in number or in their names.
            TypeError: If a column is categorical, or is not real numbers.

        Examples:
            >>> import sumsq
            >>> print(sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]).predict([4, 5]).round(1))
            [ 9.5 11.7]
        """
        pairing.check_columns("x", x, labels_in(self.names).get("predictors"))
        library, arrays = gather({name: self.solution[name] for name in MODEL} | {"x": x})
        shape, count = shape_of(arrays["x"]), self.solution["x_pivots"].shape[-1]
        if shape[1:] != (count,) and not (len(shape) == 1 == count):
            raise ValueError(
                f"x has shape {shape}: give it a row for each sample, and {count} columns"
            )
        arrays["x"] = containers.filled(arrays["x"], x)
        return predict(library, arrays, bool(self.is_single))

    def f_test(self, smaller: "Fit") -> Anova:
        """What this fit adds to a nested one.

        Args:
            smaller: A fit of the same samples and targets, on some of this fit's columns.

        Returns:
            The `Anova` of the gain. Its `tss` is the smaller fit's `rss`, so its `r2` is partial.

        Raises:
            ValueError: If the fits differ in their targets, or `smaller` is not nested. Where only
                values show that, libraries other than NumPy give NaN.

        Examples:
            >>> import sumsq
            >>> x, y = [[0, 0], [1, 1], [2, 4], [3, 9]], [1, 3, 4, 8]
            >>> print(f"{sumsq.ols(x, y).f_test(sumsq.ols([0, 1, 2, 3], y)).f:.2f}")
            1.25
        """
        if not isinstance(smaller, Fit):
            raise TypeError(f"smaller must be a Fit from ols, not {type(smaller).__name__}")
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
        gain = library.run(_gain, self._in_working_float(), smaller._in_working_float())
        return self._as_anova(gain)._replace(is_partial=static_int(True))

    def shares(self, method: Literal["shapley", "sequential"] = "shapley") -> Array:
        """Each column's share of R²; they add up to it.

        Args:
            method: "sequential" gives what a column adds to those before it. "shapley" gives the
                mean of that over all orders of the columns, and takes at most 20.

        Returns:
            An array shaped like `coef`.

        Raises:
            ValueError: For another method, too many columns, or fits that `vmap` has stacked.

        Examples:
            >>> import sumsq
            >>> fit = sumsq.ols([[0, 0], [1, 1], [2, 4], [3, 9]], [1, 3, 4, 8])
            >>> print(fit.shares("sequential").round(3))
            [0.931 0.038]
        """
        if method not in ("shapley", "sequential"):
            raise ValueError(f"method must be 'shapley' or 'sequential', not {method!r}")
        if self.solution["rank"].ndim:
            raise ValueError("these are stacked fits: call shares inside vmap")
        count = self.solution["x_pivots"].shape[0]
        if method == "shapley" and count > MAX_SHAPLEY:
            raise ValueError(
                f"Shapley shares of {count} predictors need 2**{count} fits, and the limit is "
                f"{MAX_SHAPLEY} predictors: use method='sequential'"
            )
        return self._by_target(self._derive(_shares, predictors=count, method=method))

    def __repr__(self) -> str:
        return _table.represent(self, self.solution["rank"])

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.solution["rank"])

    def _tables(self) -> list[_table.Table] | None:
        if (solution := _table.on_host(self.solution)) is None or self.solution["rank"].ndim:
            return None
        fit = self._replace(solution=solution)
        names = labels_in(self.names).get("predictors") or [f"x{j}" for j in range(len(fit.coef))]
        names = ("intercept", *names) if self.has_intercept else names
        values = {name: solution[name] for name in ("coef", "stderr", "t")}
        values |= {"p": fit._p_values()} if _table.has_p_values() else {}
        corner, along = "target", [labels_in(self.names).get("columns"), names]
        if self.is_single:
            corner, along = "", along[1:]
        rows = {name: self._by_target(x).T for name, x in values.items()}
        table = _table.grid(corner, rows, along, 60, "coefficients")
        *tables, last = fit.anova._tables() or []
        if not solution["has_constant"]:
            last.notes.append(
                "the model has no constant, so the sums and R2 are uncentred (baseline 0)"
            )
        return [table, *tables, last]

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
        t, freedom = self.solution["t"], self.solution["freedom"][..., None, None]
        return library_of(t).on_host(_two_sided, t, freedom)

    def _target_labels(self) -> Labels:
        return static_labels({"columns": labels_in(self.names).get("columns")})

    def _as_anova(self, squares: Arrays) -> Anova:
        return Anova({k: self._by_target(x) for k, x in squares.items()}, self._target_labels())


# A fit that vmap returned has leading axes, so these count from the last.


def _of_predictors(library: Library, x: Array, *, skipped: int, is_single: bool) -> Array:
    return copy_of(library, x[..., skipped:, 0 if is_single else slice(None)])


def _two_sided(t: Array, freedom: Array) -> Array:
    return 2 * imported("scipy.special").stdtr(freedom, -abs(t))


def _anova(library: Library, fit: Arrays) -> Arrays:
    has_constant, zeros = fit["has_constant"][..., None], library.full(fit["var_p"].shape, 0.0)
    mean = library.where(has_constant == 0, fit["y_pivots"] + fit["mean_y"] - fit["mean_e"], 0.0)
    return {
        "explained": fit["var_p"] + mean * mean,
        "residual": fit["residual"],
        "weight": fit["weight"][..., None] + zeros,
        "df_model": library.xp.maximum(fit["rank"][..., None] - has_constant, zeros),
        "df_resid": fit["freedom"][..., None] + zeros,
    }


def _squares(library: Library, fit: Arrays) -> Arrays:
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


def _gain(library: Library, larger: Arrays, smaller: Arrays) -> Arrays:
    xp, own = library.xp, _anova(library, larger)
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


def _shares(library: Library, fit: Arrays, *, predictors: int, method: str) -> Array:
    own = _anova(library, fit)
    total = own["explained"] + own["residual"]
    return shares_of(library, fit, total, predictors=predictors, method=method)
