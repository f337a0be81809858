"""The four calls."""

from typing import Any

from . import _containers, _statistics
from ._decomposition import Decomposition, flag
from ._inputs import prepare
from ._libraries import Library
from ._moments import Moments, pack
from ._summarize import Report, summarize
from ._terms import ALL_TERMS, FVU_TERMS
from ._types import Array, Arrays, Axis, NanPolicy, Pooled


def moments(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Moments:
    """The state of one batch, to merge with others. The arguments are those of `decompose`.

    >>> import sumsq
    >>> first, second = sumsq.moments([1, 2], [1, 2]), sumsq.moments([3, 4], [3, 5])
    >>> print(first.merge(second).decompose().fvu)
    0.2
    """
    call = prepare(y_true, y_pred, axis, weights, where, nan_policy)
    return Moments(summarize(*call, _MOMENTS)["packed"])


def decompose(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Decomposition:
    """`tss = ess + rss + cross`, with every score that follows from it.

    Args:
        y_true: The target: an array of any library, a list or a data frame.
        y_pred: The predictions, of the same shape; `(n,)` may stand beside `(n, 1)`.
        axis: The sample axes, or None for all; the others are outputs. "auto" is axis 0 of 1-D and
            2-D input.
        weights: Not negative. Shaped like the sample axes, or broadcastable to `y_true` with as
            many axes.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.
        nan_policy: "omit" leaves out samples whose target is NaN; "propagate" gives NaN.
        baseline: What the model is compared with: by default the mean of `y_true`; else a constant
            that broadcasts to the outputs, or a forecast shaped like `y_true`.
        pooled: Add the sums over all outputs (True), or over these result axes, before any ratio.

    >>> import sumsq
    >>> d = sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5])
    >>> print(d.tss, d.ess, d.rss, d.cross)
    5.0 9.0 1.0 -5.0
    """
    library, operands, layout = prepare(
        y_true, y_pred, axis, weights, where, nan_policy, baseline, pooled
    )
    squares = summarize(library, operands, layout, _DECOMPOSITION)
    by_column = layout.axes == (0,) and squares["total"].ndim == 1
    columns = _containers.column_labels(y_true, y_pred) if by_column else ()
    labels: dict[Any, tuple[()]] = {columns: ()} if columns else {}
    return Decomposition(squares, flag(baseline is not None), flag(pooled), labels)


def fvu(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Array:
    """The fraction of variance unexplained, `rss / tss`. The arguments are those of `decompose`.

    >>> import sumsq
    >>> print(sumsq.fvu([1, 2, 3, 4], [1, 2, 3, 5]))
    0.2
    """
    call = prepare(y_true, y_pred, axis, weights, where, nan_policy, baseline, pooled)
    return summarize(*call, _FVU)["fvu"]


def r2(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Array:
    """The coefficient of determination, `1 - fvu`. The arguments are those of `decompose`.

    >>> import sumsq
    >>> print(sumsq.r2([1, 2, 3, 4], [1, 2, 3, 5]))
    0.8
    """
    call = prepare(y_true, y_pred, axis, weights, where, nan_policy, baseline, pooled)
    return summarize(*call, _R2)["r2"]


def _fvu(library: Library, squares: Arrays) -> Arrays:
    return {"fvu": _statistics.ratio(library, squares["residual"], squares["total"])}


def _r2(library: Library, squares: Arrays) -> Arrays:
    return {"r2": 1 - _fvu(library, squares)["fvu"]}


_MOMENTS = Report(ALL_TERMS, pack)
_DECOMPOSITION = Report(ALL_TERMS, _statistics.all_squares)
_FVU = Report(FVU_TERMS, _statistics.fvu_squares, _fvu)
_R2 = Report(FVU_TERMS, _statistics.fvu_squares, _r2)
