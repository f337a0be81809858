"""The result of `decompose`."""

import math
import numbers
from typing import Any, NamedTuple

from . import _frames, _table
from ._backends import Library
from ._base.static import Labels, StaticInt, labels_in, refuse_tuple_arithmetic
from ._base.types import Array, Arrays
from ._dispatch.routes import elementwise
from ._stats.squares import adjusted, copy_of, correlation, kling_gupta, ratio, root, sum_of

_ATTRIBUTES = (
    *("n", "weight", "tss", "ess", "rss", "cross"),
    *("fvu", "fvu_bias", "fvu_scale", "fvu_noise"),
    *("r2", "r2_ess", "r2_corr", "explained_variance", "mse", "variance", "rmse"),
)
_UNPOOLED = ("mean_error", "correlation", "kge")
_MEANINGS = {
    "tss": "total sum of squares = ess + rss + cross",
    "ess": "spread of the predictions, right or wrong",
    "rss": "residual",
    "cross": "2 * errors * deviations of the predictions",
    "fvu": "rss / tss = bias + scale + noise",
    "fvu_bias": "a shift of the predictions would remove this",
    "fvu_scale": "a rescaling would then remove this",
    "fvu_noise": "the rest",
    "r2": "1 - fvu",
    "n": "samples that count",
}


class Decomposition(NamedTuple):
    """`tss = ess + rss + cross` and the scores that follow from it, one of each per output.

    `sumsq.decompose` and `Moments.decompose` return it. Below, `b` is the baseline, `e = y - pred`,
    and every sum is weighted. The tuple's own fields are internal: read the properties. Each gives
    a new array, in the library of the data, which may be changed without harm to the result.

    Examples:
        >>> import sumsq
        >>> d = sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5])
        >>> print(d.tss, d.ess, d.rss, d.cross, d.r2)
        5.0 9.0 1.0 -5.0 0.8
    """

    squares: Arrays
    has_baseline: StaticInt
    is_pooled: StaticInt
    names: Labels

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @property
    def n(self) -> Array:
        """The number of samples that count, as a float."""
        return elementwise(copy_of, self.squares["count"])

    @property
    def weight(self) -> Array:
        """The total weight of the samples that count."""
        return elementwise(copy_of, self.squares["weight"])

    @property
    def tss(self) -> Array:
        """The total sum of squares, `Σ(y - b)²`."""
        return elementwise(sum_of, self.squares["total"], self.squares["weight"])

    @property
    def ess(self) -> Array:
        """The spread of the predictions, `Σ(pred - b)²`: "explained" only where `cross` is 0."""
        return elementwise(sum_of, self.squares["explained"], self.squares["weight"])

    @property
    def rss(self) -> Array:
        """The residual sum of squares, `Σe²`."""
        return elementwise(sum_of, self.squares["residual"], self.squares["weight"])

    @property
    def cross(self) -> Array:
        """`2 Σ e (pred - b)`, which is 0 for least squares with an intercept."""
        return elementwise(sum_of, self.squares["cross"], self.squares["weight"])

    @property
    def mse(self) -> Array:
        """`rss / weight`."""
        return elementwise(_mean, self.squares["residual"], self.squares["weight"])

    @property
    def rmse(self) -> Array:
        """The root of `mse`."""
        return elementwise(_root, self.mse)

    @property
    def variance(self) -> Array:
        """`tss / weight`."""
        return elementwise(_mean, self.squares["total"], self.squares["weight"])

    @property
    def fvu(self) -> Array:
        """The fraction of variance unexplained, `rss / tss`."""
        return elementwise(ratio, self.squares["residual"], self.squares["total"])

    @property
    def fvu_bias(self) -> Array:
        """The part of `fvu` that a shift of the predictions would remove."""
        return elementwise(ratio, self.squares["bias"], self.squares["total"])

    @property
    def fvu_scale(self) -> Array:
        """The part of `fvu` that a rescaling of the predictions would remove after the shift."""
        return elementwise(ratio, self.squares["scale"], self.squares["total"])

    @property
    def fvu_noise(self) -> Array:
        """The part of `fvu` that no shift or rescaling removes."""
        return elementwise(ratio, self.squares["noise"], self.squares["total"])

    @property
    def r2(self) -> Array:
        """The coefficient of determination, `1 - fvu`."""
        return elementwise(_complement, self.squares["residual"], self.squares["total"])

    @property
    def r2_ess(self) -> Array:
        """`ess / tss`, which is R² only where `cross` is 0."""
        return elementwise(ratio, self.squares["explained"], self.squares["total"])

    @property
    def r2_corr(self) -> Array:
        """The squared correlation of target and prediction; 0 for a constant prediction."""
        return elementwise(ratio, self.squares["correlated"], self.squares["var_y"])

    @property
    def explained_variance(self) -> Array:
        """`1 - var(e) / var(y)`."""
        return elementwise(_complement, self.squares["var_e"], self.squares["var_y"])

    @property
    def mean_error(self) -> Array:
        """The mean of `e`: positive where the model predicts too little. Raises when pooled."""
        return elementwise(_mean, *self._unpooled("mean_error", "mean_e", "weight"))

    @property
    def correlation(self) -> Array:
        """Pearson's, of target and prediction; 0 for a constant prediction. Raises when pooled."""
        return elementwise(correlation, *self._unpooled("correlation", "cov_yp", "var_y", "var_p"))

    @property
    def kge(self) -> Array:
        """The Kling-Gupta efficiency of 2009; NaN for a target of mean 0. Raises when pooled."""
        moments = self._unpooled("kge", "var_y", "var_p", "mean_y", "mean_e")
        return elementwise(kling_gupta, self.correlation, *moments)

    @property
    def labels(self) -> dict[str, tuple[Any, ...]] | None:
        """The labels along each axis, under "groups" and "columns", where host data had them."""
        return labels_in(self.names) or None

    def adjusted_r2(self, num_predictors: int) -> Array:
        """`1 - fvu (n - 1) / (n - k - 1)`; with a baseline, `1 - fvu n / (n - k)`.

        Args:
            num_predictors: `k`, which does not count the intercept.

        Returns:
            An array shaped like `fvu`, with NaN where no degree of freedom is left.

        Raises:
            TypeError: `num_predictors` is not an int.
            ValueError: `num_predictors` is negative, or the result is pooled.

        Examples:
            >>> import sumsq
            >>> print(f"{sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5]).adjusted_r2(1):.2f}")
            0.70
        """
        self._unpooled("adjusted R²")
        if not isinstance(num_predictors, numbers.Integral):
            raise TypeError(f"num_predictors must be an int, not {num_predictors!r}")
        if num_predictors < 0:
            raise ValueError(f"num_predictors must be 0 or more, not {num_predictors}")
        # Whether a fit has a constant is known only from its values.
        means = self.squares.get("fitted_means", self.n * 0 + (0 if self.has_baseline else 1))
        return elementwise(_adjusted, self.fvu, self.n, means, predictors=int(num_predictors))

    def to_dict(self) -> Arrays:
        """The attributes by name, for a logger: all but `mean_error`, `correlation` and `kge`.

        Returns:
            Arrays of one shape, which stay on their device.

        Examples:
            >>> import sumsq
            >>> print(sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5]).to_dict()["fvu"])
            0.2
        """
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    def to_frame(self) -> Any:
        """The attributes as a pandas frame, on the host.

        Returns:
            A row for each output and group, under its `labels`, and a column for each attribute.
            A pooled result lacks `mean_error`, `correlation` and `kge`.

        Raises:
            ValueError: Under `jit` or `vmap`, where there are no values.
            ModuleNotFoundError: pandas is not installed.

        Examples:
            >>> import sumsq
            >>> d = sumsq.decompose([1, 3, 1, 3], [1, 4, 1, 5], groups=list("aabb"))
            >>> d.to_frame()["fvu"].to_dict()
            {'a': 0.5, 'b': 2.0}
        """
        return _frames.frame_of(self._attributes(), self._axes())

    def to_xarray(self) -> Any:
        """The attributes as an xarray `Dataset`, on the host.

        Returns:
            A variable for each column of `to_frame`. The `labels` are its coordinates, and axes
            without any are named `dim_0`, `dim_1` and so on.

        Raises:
            ValueError: Under `jit` or `vmap`, where there are no values.
            ModuleNotFoundError: xarray is not installed.

        Examples:
            >>> import sumsq
            >>> d = sumsq.decompose([1, 3, 1, 3], [1, 4, 1, 5], groups=list("aabb"))
            >>> d.to_xarray().fvu.sel(groups="b").item()
            2.0
        """
        return _frames.dataset_of(self._attributes(), self._axes())

    def _unpooled(self, attribute: str, *names: str) -> list[Array]:
        if self.is_pooled:
            raise ValueError(f"a pooled result has no {attribute}: decompose with pooled=False")
        return [self.squares[name] for name in names]

    def _attributes(self) -> Arrays:
        names = _ATTRIBUTES if self.is_pooled else _ATTRIBUTES + _UNPOOLED
        return {name: getattr(self, name) for name in names}

    def _axes(self) -> _frames.Along:
        return _frames.axes_of(labels_in(self.names), self.squares["count"].ndim)

    def __repr__(self) -> str:
        return _table.represent(self, self.squares["count"])

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.squares["count"])

    def _tables(self) -> list[_table.Table] | None:
        if (squares := _table.on_host(self.squares)) is None:
            return None
        values = {name: getattr(self._replace(squares=squares), name) for name in _MEANINGS}
        if (ndim := squares["count"].ndim) == 0:
            rows = [[name, _table.number(name, x), _MEANINGS[name]] for name, x in values.items()]
            return [_table.Table([], rows, [], has_comments=True)]
        labels = labels_in(self.names)
        corner = "group" if "groups" in labels else "output"
        table = _table.grid(corner, values, _table.labels_along(labels, ndim))
        return [table._replace(notes=[f"{name}: {_MEANINGS[name]}" for name in ("ess", "cross")])]


def _mean(library: Library, mean: Array, weight: Array) -> Array:
    return library.unwrap(library.xp.where(weight != 0, mean, math.nan))


def _root(library: Library, x: Array) -> Array:
    return library.unwrap(root(library, x))


def _complement(library: Library, part: Array, whole: Array) -> Array:
    return 1 - ratio(library, part, whole)


def _adjusted(library: Library, fvu: Array, n: Array, means: Array, *, predictors: int) -> Array:
    return adjusted(library, fvu, n - means, n - means - predictors)
