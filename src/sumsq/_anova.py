"""Analysis of variance: of groups, and as the result of a regression."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import _frames, _table
from ._backends import NUMPY, Library, library_of
from ._base.interrupts import imported
from ._base.shapes import UNKNOWN, shape_of
from ._base.static import Labels, StaticInt, labels_in, refuse_tuple_arithmetic, static_labels
from ._base.types import Array, Arrays, NanPolicy
from ._dispatch.routes import by_outputs, elementwise
from ._dispatch.summaries import summarize
from ._engines.tree import tree_of
from ._inputs import containers, pairing
from ._inputs.arguments import prepare
from ._inputs.labelled import labels_of
from ._inputs.labels import factorize
from ._stats import reports, streaming
from ._stats.means import Averages
from ._stats.squares import adjusted, copy_of, ratio, sum_of

_COLUMNS = ("ess", "rss", "df_model", "df_resid", "f", "p_value", "r2", "adjusted_r2")
_PARTIAL = "the total and R2 are partial: of what the smaller fit left unexplained"


class Anova(NamedTuple):
    """`tss = ess + rss`, and the F test of `ess`, for each target.

    From `Fit.f_test` and `Fit.by_term`, `tss` and `r2` are partial: they count only what the
    smaller fit left unexplained.

    The tuple's own fields are internal: read the properties.
    """

    squares: Arrays
    names: Labels
    is_partial: StaticInt = ()
    about: Any = ()  # `Labels`: the "test" if it is not classical, and the "rows" before omitting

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
        """The degrees of freedom of `rss`, as a float; for Welch's or a clustered F, the test's."""
        return self._derive(copy_of, "df_test" if "df_test" in self.squares else "df_resid")

    @property
    def f(self) -> Array:
        """`(ess / df_model) / (rss / df_resid)`; NaN where either has no degree of freedom.

        With robust errors it is Wald's F, and with `equal_var=False` Welch's.
        """
        if "f" in self.squares:
            return self._derive(copy_of, "f")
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

    def to_frame(self) -> Any:
        """The table as a pandas frame.

        Returns:
            A column for each property but `tss`, and a row for each term and target.

        Raises:
            ValueError: Under `jit`, where there are no values.

        Examples:
            >>> import sumsq
            >>> print(sumsq.anova([1, 2, 3, 5, 6, 7], list("aaabbb")).to_frame()["f"].item())
            24.0
        """
        own, labels = self._replace(squares=on_host(self.squares)), labels_in(self.names)
        ndim = own.df_model.ndim
        names = [{"terms": "term", "columns": "target"}.get(name, name) for name in labels]
        unnamed = [f"axis_{k}" for k in range(ndim - len(names))]
        names = [*unnamed, *names] if names or not ndim else [*unnamed[:-1], "target"]
        along = dict(zip(names, _table.labels_along(labels, ndim), strict=True))
        return _frames.frame_of(own._columns(), along)

    def _columns(self) -> Arrays:
        names = [name for name in _COLUMNS if name != "p_value" or _table.has_p_values()]
        return {name: getattr(self, name) for name in names}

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
        values, labels, about = own._columns(), labels_in(self.names), labels_in(self.about)
        notes = [_PARTIAL] if self.is_partial else []
        if "test" in about:
            tested = "" if own.f.ndim else f", on {own.df_model:.0f} and {own.df_resid:.6g} df"
            notes.append(f"F is {about['test'][0]}{tested}")
        if "rows" in about:
            lost = np.ravel(about["rows"][0] - squares["count"])
            counts = sorted({f"{x:.0f}" for x in (lost.min(), lost.max())}, key=int)
            notes.append(f"{' to '.join(counts)} of {about['rows'][0]} rows left out")
        if ndim := own.df_model.ndim:
            corner = "term" if "terms" in labels else "target"
            table = _table.grid(corner, values, _table.labels_along(labels, ndim))
            return [table._replace(notes=notes)]
        sums = np.array([own.ess, own.rss, own.tss])
        freedom = np.array([own.df_model, squares["df_resid"], own.df_model + squares["df_resid"]])
        means = sums / np.where(freedom > 0, freedom, np.nan)
        sources = {"df": freedom, "sum of squares": sums, "mean square": means}
        header, rows, *_ = _table.grid("source", sources, [("model", "residual", "total")])
        test = [_table.number(name, values[name]) for name in ("f", "p_value") if name in values]
        rows = [rows[0] + test, *[row + [""] * len(test) for row in rows[1:]]]
        note = f"R2 {own.r2:.6g}, adjusted {own.adjusted_r2:.6g}"
        return [_table.Table(header + ["F", "p"][: len(test)], rows, [note, *notes])]

    def _derive(self, function: Any, *names: str) -> Array:
        return elementwise(function, *[self.squares[name] for name in names])


def on_host(arrays: Arrays) -> Arrays:
    """For `to_frame`, in one read, so that Dask computes once."""
    if (found := _table.on_host(arrays)) is None:
        raise ValueError("this result has no values yet: call to_frame outside jit and vmap")
    return found


def anova(
    y: Any,
    groups: Any,
    *,
    num_groups: int | None = None,
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    equal_var: bool = True,
) -> Anova:
    """One-way analysis of variance: how much of the variance of `y` lies between its groups.

    Args:
        y: The target, of shape `(n,)`, or several, of shape `(n, m)`.
        groups: A label for each sample. Groups without samples cost no degree of freedom.
        num_groups: With it, the labels are integers in `range(num_groups)`. Labels that are not
            host data need it.
        weights: Not negative: one for each sample, or for each value of `y`.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.
        nan_policy: "omit" leaves out a target's NaN values, and the samples without a label.
        equal_var: False gives Welch's F, for groups of unequal variance. That is NaN if a group has
            one sample, or no variance.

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
    if not isinstance(equal_var, (bool, np.bool_)):
        raise TypeError(f"equal_var must be True or False (static under jit), not {equal_var!r}")
    if nan_policy == "omit" and num_groups is None:
        groups = _masked_if_missing(groups, {"y": y, "weights": weights, "where": where})
    call = prepare({"y": y}, 0, weights, where, nan_policy, groups, num_groups)
    if call.operands["y_true"].ndim > 2:
        raise ValueError(
            f"y has shape {tuple(call.operands['y_true'].shape)}: give it the shape (n,) or (n, m)"
        )
    of_state, of_averages = (_classical, _from_averages) if equal_var else (_welch, _welch_of)
    if call.library.is_double:
        packed = summarize(call, reports.TARGET_MOMENTS)["packed"]
        squares = by_outputs(call.library, of_state, packed.ndim - 2, (0,), packed)
    else:  # in one step, since a float32 state would round the means and weights of host data
        report = reports.TARGET_MOMENTS._replace(derive=of_averages, joins_groups=True)
        squares = summarize(call, report)
    about: dict[str, Any] = {} if equal_var else {"test": ("Welch's",)}
    if nan_policy == "omit" and (size := shape_of(call.operands["y_true"])[0]) != UNKNOWN:
        about["rows"] = (size,)
    return Anova(squares, labels_of(call._replace(labels=None), y), (), static_labels(about))


def _masked_if_missing(groups: Any, others: Arrays) -> Any:
    if library_of(data := containers.unwrapped(groups)) is not NUMPY:
        return groups
    codes, labels = factorize("groups", data)
    if not (is_missing := np.asarray((codes < 0) | (codes >= len(labels)))).any():
        return groups
    pairing.check_rows(others | {"groups": groups})
    return np.ma.array(codes, mask=is_missing)


def _from_averages(library: Library, averages: Averages, baseline: None) -> Arrays:
    return _classical(library, streaming.pack(library, averages, baseline)["packed"])


def _welch_of(library: Library, averages: Averages, baseline: None) -> Arrays:
    return _welch(library, streaming.pack(library, averages, baseline)["packed"])


def _welch(library: Library, packed: Array) -> Arrays:
    return _classical(library, packed, with_welch=True)


def _welch_test(library: Library, count: Array, means: Array, variances: Array, k: Array) -> Arrays:
    """With `w = n / s²` and `λ = Σ (1 - w / Σw)² / (n - 1)`, over the `k` groups with samples:

    `F = Σ w (mean - centre)² / (k - 1) / (1 + 2 λ (k - 2) / (k² - 1))`, and `df = (k² - 1) / 3λ`.
    """
    xp, is_valid = library.xp, (count > 1) & (variances > 0)

    def total(x: Array) -> Array:
        return tree_of(library).sum_arrays({"x": xp.where(is_valid, x, 0.0)}, (0,))["x"]

    freedom = xp.where(is_valid, count - 1, 1.0)
    precisions = freedom / xp.where(is_valid, variances, 1.0)
    is_defined = (total(library.cast(is_valid)) == k) & (k > 1)
    shares = precisions / xp.where(is_defined, total(precisions), 1.0)
    k = xp.where(is_defined, k, 2.0)
    spread = xp.where(is_defined, total((1 - shares) ** 2 / freedom), 1.0) / (k * k - 1)
    between = total(precisions * (means - total(shares * means)) ** 2) / (k - 1)
    test = {"f": between / (1 + 2 * (k - 2) * spread), "df_test": 1 / (3 * spread)}
    return {name: xp.where(is_defined, x, math.nan) for name, x in test.items()}


def _classical(library: Library, packed: Array, with_welch: bool = False) -> Arrays:
    xp = library.xp
    if packed.shape[0] == 0:
        packed = streaming.empty(library, outputs=(1, *packed.shape[1:-2]))
    count, weights, pivots, values = streaming.unpack(library, packed)
    sums = {"count": count, "weight": weights, "groups": library.cast(weights != 0)}
    tree = tree_of(library)
    sums = tree.sum_arrays(sums, (0,))
    shares = library.divide(weights, library.where(sums["weight"] != 0, sums["weight"], 1.0))
    # About the heaviest group, so that equal means differ by exactly 0.
    is_heaviest = weights == xp.max(weights, axis=0, keepdims=True)
    pivot = xp.max(xp.where(is_heaviest, pivots["y"], -math.inf), axis=0, keepdims=True)
    means = xp.where(weights != 0, library.opaque(pivots["y"] - pivot) + values["y"], 0.0)
    means = means - tree.sum_arrays({"mean": shares * means}, (0,))["mean"]
    parts = {"explained": shares * means * means, "residual": shares * values["yy"]}
    squares = tree.sum_arrays(parts, (0,)) | {
        "weight": sums["weight"],
        "df_model": xp.where(sums["groups"] > 0, sums["groups"] - 1, 0.0),
        "df_resid": sums["count"] - sums["groups"],
        "count": sums["count"],
    }
    if with_welch:
        squares |= _welch_test(library, count, means, values["yy"], sums["groups"])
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
