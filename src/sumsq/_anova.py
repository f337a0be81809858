"""Analysis of variance: of groups, and as the result of a regression."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import _table
from ._backends import Library, elementwise, library_of
from ._base.interrupts import imported
from ._base.static import Labels, StaticInt, labels_in, refuse_tuple_arithmetic
from ._base.types import Array, Arrays
from ._dispatch.summaries import summarize
from ._engines.tree import sum_arrays
from ._inputs import pairing
from ._inputs.arguments import prepare
from ._inputs.labelled import labels_of
from ._stats import reports, streaming
from ._stats.means import Averages
from ._stats.squares import adjusted, copy_of, ratio, sum_of

_COLUMNS = ("ess", "rss", "df_model", "df_resid", "f", "p_value", "r2", "adjusted_r2")
_PARTIAL = "the total and R2 are partial: of what the smaller fit left unexplained"


class Anova(NamedTuple):
    """`tss = ess + rss`, and the F test of `ess`, for each target.

    From `Fit.f_test`, `tss` and `r2` are partial: they count only what the smaller fit left
    unexplained. The tuple's own fields are internal: read the properties.
    """

    squares: Arrays
    names: Labels
    is_partial: StaticInt = ()

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @property
    def ess(self) -> Array:
        """The sum of squares that the model explains."""
        return self._derive(sum_of, "explained", "weight")

    @property
    def rss(self) -> Array:
        """The residual sum of squares."""
        return self._derive(sum_of, "residual", "weight")

    @property
    def tss(self) -> Array:
        """`ess + rss`."""
        return self._derive(_tss, "explained", "residual", "weight")

    @property
    def df_model(self) -> Array:
        """The degrees of freedom of `ess`, as a float."""
        return self._derive(copy_of, "df_model")

    @property
    def df_resid(self) -> Array:
        """The degrees of freedom of `rss`, as a float."""
        return self._derive(copy_of, "df_resid")

    @property
    def f(self) -> Array:
        """`(ess / df_model) / (rss / df_resid)`; NaN where either has no degree of freedom."""
        return self._derive(_f, "explained", "residual", "df_model", "df_resid")

    @property
    def p_value(self) -> Array:
        """The chance of so large an `f` if the model explained nothing. It needs SciPy."""
        return library_of(self.df_model).on_host(_upper_tail, self.f, self.df_model, self.df_resid)

    @property
    def r2(self) -> Array:
        """`ess / tss`."""
        return self._derive(_r2, "explained", "residual")

    @property
    def adjusted_r2(self) -> Array:
        """`1 - (rss / df_resid) / (tss / (df_model + df_resid))`."""
        return self._derive(_adjusted, "explained", "residual", "df_model", "df_resid")

    def __repr__(self) -> str:
        return _table.represent(self, self.df_model)

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.df_model)

    def _tables(self) -> list[_table.Table] | None:
        if (squares := _table.on_host(self.squares)) is None:
            return None
        own = self._replace(squares=squares)
        names = [name for name in _COLUMNS if name != "p_value" or _table.has_p_values()]
        values = {name: getattr(own, name) for name in names}
        notes = [_PARTIAL] if self.is_partial else []
        if ndim := own.df_model.ndim:
            table = _table.grid("target", values, _table.labels_along(labels_in(self.names), ndim))
            return [table._replace(notes=notes)]
        sums = np.array([own.ess, own.rss, own.tss])
        freedom = np.array([own.df_model, own.df_resid, own.df_model + own.df_resid])
        means = sums / np.where(freedom > 0, freedom, np.nan)
        sources = {"df": freedom, "sum of squares": sums, "mean square": means}
        header, rows, *_ = _table.grid("source", sources, [("model", "residual", "total")])
        test = [_table.number(name, values[name]) for name in ("f", "p_value") if name in values]
        rows = [rows[0] + test, *[row + [""] * len(test) for row in rows[1:]]]
        note = f"R2 {own.r2:.6g}, adjusted {own.adjusted_r2:.6g}"
        return [_table.Table(header + ["F", "p"][: len(test)], rows, [note, *notes])]

    def _derive(self, function: Any, *names: str) -> Array:
        return elementwise(function, *[self.squares[name] for name in names])


def anova(
    y: Any, groups: Any, *, num_groups: int | None = None, weights: Any = None, where: Any = None
) -> Anova:
    """One-way analysis of variance: how much of the variance of `y` lies between its groups.

    Args:
        y: The target, of shape `(n,)`, or several, of shape `(n, m)`.
        groups: A label for each sample. Groups without samples cost no degree of freedom.
        num_groups: With it, the labels are integers in `range(num_groups)`. Labels that are not
            host data need it.
        weights: Not negative: one for each sample, or for each value of `y`.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.

    Returns:
        An `Anova`, with a value for each target. Printed, it is the classical table.

    Raises:
        ValueError: For shapes that do not fit, labels that contradict pairing by position, and, in
            NumPy data, a bad weight, mask or group.
        TypeError: If `y` is not real numbers, or the labels cannot be sorted.

    Examples:
        >>> import sumsq
        >>> print(sumsq.anova([1, 2, 3, 5, 6, 7], ["a", "a", "a", "b", "b", "b"]).f)
        24.0
    """
    if groups is None:
        raise TypeError("groups must hold a label for each sample, not None")
    pairing.check_first_dims({"groups": groups, "y": y})
    call = prepare({"y": y}, 0, weights, where, "propagate", groups, num_groups)
    if call.operands["y_true"].ndim > 2:
        raise ValueError(
            f"y has shape {tuple(call.operands['y_true'].shape)}: give it the shape (n,) or (n, m)"
        )
    if call.library.is_double:
        packed = summarize(call, reports.TARGET_MOMENTS)["packed"]
        squares = call.library.by_outputs(_between_and_within, packed.ndim - 2, (0,), packed)
    else:  # in one step, since a float32 state would round the means and weights of host data
        squares = summarize(call, reports.TARGET_MOMENTS._replace(derive=_from_averages))
    return Anova(squares, labels_of(call._replace(labels=None), y))


def _from_averages(library: Library, averages: Averages, baseline: None) -> Arrays:
    return _between_and_within(library, streaming.pack(library, averages, baseline)["packed"])


def _between_and_within(library: Library, packed: Array) -> Arrays:
    xp = library.xp
    if packed.shape[0] == 0:
        packed = streaming.empty(library, outputs=(1, *packed.shape[1:-2]))
    count, weights, pivots, values = streaming.unpack(library, packed)
    sums = {"count": count, "weight": weights, "groups": library.cast(weights != 0)}
    sums = sum_arrays(library, sums, (0,))
    shares = library.divide(weights, library.where(sums["weight"] != 0, sums["weight"], 1.0))
    # About the heaviest group, so that equal means differ by exactly 0.
    is_heaviest = weights == xp.max(weights, axis=0, keepdims=True)
    pivot = xp.max(xp.where(is_heaviest, pivots["y"], -math.inf), axis=0, keepdims=True)
    means = xp.where(weights != 0, library.opaque(pivots["y"] - pivot) + values["y"], 0.0)
    means = means - sum_arrays(library, {"mean": shares * means}, (0,))["mean"]
    parts = {"explained": shares * means * means, "residual": shares * values["yy"]}
    squares = sum_arrays(library, parts, (0,)) | {
        "weight": sums["weight"],
        "df_model": xp.where(sums["groups"] > 0, sums["groups"] - 1, 0.0),
        "df_resid": sums["count"] - sums["groups"],
    }
    return {name: library.drop_axes(x, (0,)) for name, x in squares.items()}


def _tss(library: Library, explained: Array, residual: Array, weight: Array) -> Array:
    return (explained + residual) * weight


def _r2(library: Library, explained: Array, residual: Array) -> Array:
    return ratio(library, explained, explained + residual)


def _f(library: Library, explained: Array, residual: Array, model: Array, resid: Array) -> Array:
    is_defined = (model > 0) & (resid > 0)
    f = ratio(library, explained, residual) * (resid / library.where(is_defined, model, 1.0))
    return library.unwrap(library.xp.where(is_defined, f, math.nan))


def _adjusted(
    library: Library, explained: Array, residual: Array, model: Array, resid: Array
) -> Array:
    return adjusted(library, ratio(library, residual, explained + residual), model + resid, resid)


def _upper_tail(f: Array, df_model: Array, df_resid: Array) -> Array:
    return imported("scipy.special").fdtrc(df_model, df_resid, f)
