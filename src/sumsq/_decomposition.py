"""The result of `decompose`."""

import math
import numbers
from typing import Any, NamedTuple, NoReturn, TypeAlias

from . import _table
from ._libraries import Library, library_of
from ._statistics import ratio
from ._types import Array, Arrays

# A small number held as tuple structure, which JAX and PyTorch keep static; an int would be traced.
Marks: TypeAlias = tuple[tuple[()], ...]

_ATTRIBUTES = (
    *("n", "weight", "tss", "ess", "rss", "cross"),
    *("fvu", "fvu_bias", "fvu_scale", "fvu_noise"),
    *("r2", "r2_ess", "r2_corr", "explained_variance", "mse", "variance"),
)


def marks(count: int) -> Marks:
    return ((),) * count


def refuse_tuple_arithmetic(self: object, other: object) -> NoReturn:
    raise TypeError(
        f"{type(self).__name__} has no + or *: combine batches with Moments.merge, as in "
        "sumsq.moments(y1, pred1).merge(sumsq.moments(y2, pred2)).decompose()"
    )


class Decomposition(NamedTuple):
    """`tss = ess + rss + cross` and the scores that follow from it, one of each per output.

    Below, `b` is the baseline, `e = y - pred`, and every sum is weighted. The tuple's own fields
    are internal: read the properties.
    """

    squares: Arrays
    has_baseline: Marks
    is_pooled: Marks
    names: dict[tuple[Any, ...], tuple[()]]  # the labels, if any, as a key: keys are static too

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @property
    def n(self) -> Array:
        """The number of samples that count, as a float."""
        return self.squares["count"]

    @property
    def weight(self) -> Array:
        """The total weight of the samples that count."""
        return self.squares["weight"]

    @property
    def tss(self) -> Array:
        """The total sum of squares, `Σ(y - b)²`."""
        return _apply(_sum, self.squares["total"], self.weight)

    @property
    def ess(self) -> Array:
        """The explained sum of squares, `Σ(pred - b)²`."""
        return _apply(_sum, self.squares["explained"], self.weight)

    @property
    def rss(self) -> Array:
        """The residual sum of squares, `Σe²`."""
        return _apply(_sum, self.squares["residual"], self.weight)

    @property
    def cross(self) -> Array:
        """`2 Σ e (pred - b)`, which is 0 for least squares with an intercept."""
        return _apply(_sum, self.squares["cross"], self.weight)

    @property
    def mse(self) -> Array:
        """`rss / weight`."""
        return _apply(_mean, self.squares["residual"], self.weight)

    @property
    def variance(self) -> Array:
        """`tss / weight`."""
        return _apply(_mean, self.squares["total"], self.weight)

    @property
    def fvu(self) -> Array:
        """The fraction of variance unexplained, `rss / tss`."""
        return _apply(ratio, self.squares["residual"], self.squares["total"])

    @property
    def fvu_bias(self) -> Array:
        """The part of `fvu` that a shift of the predictions would remove."""
        return _apply(ratio, self.squares["bias"], self.squares["total"])

    @property
    def fvu_scale(self) -> Array:
        """The part of `fvu` that a rescaling of the predictions would remove after the shift."""
        return _apply(ratio, self.squares["scale"], self.squares["total"])

    @property
    def fvu_noise(self) -> Array:
        """The part of `fvu` that no shift or rescaling removes."""
        return _apply(ratio, self.squares["noise"], self.squares["total"])

    @property
    def r2(self) -> Array:
        """The coefficient of determination, `1 - fvu`."""
        return _apply(_complement, self.squares["residual"], self.squares["total"])

    @property
    def r2_ess(self) -> Array:
        """`ess / tss`."""
        return _apply(ratio, self.squares["explained"], self.squares["total"])

    @property
    def r2_corr(self) -> Array:
        """The squared correlation of target and prediction; 0 for a constant prediction."""
        return _apply(ratio, self.squares["correlated"], self.squares["var_y"])

    @property
    def explained_variance(self) -> Array:
        """`1 - var(e) / var(y)`."""
        return _apply(_complement, self.squares["var_e"], self.squares["var_y"])

    @property
    def labels(self) -> dict[str, tuple[Any, ...]] | None:
        """The labels along each axis, under "groups" and "columns", where host data had them."""
        return dict(next(iter(self.names))) if self.names else None

    def adjusted_r2(self, num_predictors: int) -> Array:
        """`1 - fvu (n - 1) / (n - k - 1)`; with a baseline, `1 - fvu n / (n - k)`.

        `num_predictors` is `k`, and does not count the intercept. The result is NaN where no
        degree of freedom is left.
        """
        if self.is_pooled:
            raise ValueError("a pooled result has no adjusted R²: decompose with pooled=False")
        if not isinstance(num_predictors, numbers.Integral):
            raise TypeError(f"num_predictors must be an int, not {num_predictors!r}")
        if num_predictors < 0:
            raise ValueError(f"num_predictors must be 0 or more, not {num_predictors}")
        means = 0 if self.has_baseline else 1
        return _apply(_adjusted, self.fvu, self.n, means=means, predictors=int(num_predictors))

    def to_dict(self) -> Arrays:
        """Every attribute by name, as arrays that stay on their device."""
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    def __repr__(self) -> str:
        return f"Decomposition(n={self.n!r}, ...)" if library_of(self.n).is_lazy else str(self)

    def __str__(self) -> str:
        return _table.describe(self)


def _apply(function: Any, *arrays: Array, **static: Any) -> Array:
    return library_of(arrays[0]).by_outputs(function, arrays[0].ndim, (), *arrays, **static)


def _sum(library: Library, mean: Array, weight: Array) -> Array:
    return mean * weight


def _mean(library: Library, mean: Array, weight: Array) -> Array:
    return library.unwrap(library.xp.where(weight != 0, mean, math.nan))


def _complement(library: Library, part: Array, whole: Array) -> Array:
    return 1 - ratio(library, part, whole)


def _adjusted(library: Library, fvu: Array, n: Array, *, means: int, predictors: int) -> Array:
    xp = library.xp
    freedom = n - (means + predictors)
    penalty = (n - means) / xp.where(freedom > 0, freedom, 1.0)
    return library.unwrap(xp.where(freedom > 0, 1 - fvu * penalty, math.nan))
