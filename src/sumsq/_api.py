"""The four calls."""

import functools
from typing import Any

from ._base.docstrings import with_arguments_of
from ._base.interrupts import imported
from ._base.static import Labels, static_int
from ._base.types import Array, Arrays, Axis, NanPolicy, Pooled
from ._decomposition import Decomposition
from ._dispatch.shortcut import planned
from ._dispatch.summaries import summarize
from ._inputs import containers
from ._inputs.arguments import prepare
from ._inputs.labelled import labelled, labels_of
from ._moments import Moments
from ._stats import reports


def decompose(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Decomposition:
    """`tss = ess + rss + cross`, with every score that follows from it.

    Args:
        y_true: The target: an array of any library, a list or a data frame.
        y_pred: The predictions, of the same shape; `(n,)` may stand beside `(n, 1)`. An xarray
            target is broadcast along the dimensions that only the predictions have.
        axis: The sample axes, or None for all; the others are outputs. "auto" is axis 0 of 1-D and
            2-D input. For xarray, dimension names will do, in `pooled` too.
        weights: Not negative. Broadcastable to the sample axes, or to the target, with as many
            axes as that has: `(batch, 1)` will do beside `axis=(0, 1)`.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.
        nan_policy: "omit" leaves out samples whose target is NaN; "propagate" gives NaN.
        groups: A label per sample. The results gain a leading axis of groups, in sorted order.
        num_groups: With it, the labels are integers in `range(num_groups)`. Labels that are not
            host data need it.
        baseline: What the model is compared with: by default the mean of `y_true`; else a constant
            that broadcasts to the result, or a forecast shaped like `y_true`.
        pooled: Add the sums over all outputs (True), or over these result axes, before any ratio.

    Returns:
        A `Decomposition`, whose attributes are arrays of the arguments' library, on their device,
        with a value for each output.

    Raises:
        ValueError: For shapes or axes that do not fit, labels that contradict pairing by position,
            and, in NumPy data, a bad weight, mask or group.
        TypeError: For data that is not real numbers, or is in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> d = sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5])
        >>> print(d.tss, d.ess, d.rss, d.cross)
        5.0 9.0 1.0 -5.0
    """
    options = (axis, weights, where, nan_policy, groups, num_groups, baseline, pooled)
    squares, names = _with_labels(reports.DECOMPOSITION, y_true, y_pred, options)
    return Decomposition(squares, static_int(baseline is not None), static_int(bool(pooled)), names)


@with_arguments_of(decompose)
def moments(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
) -> Moments:
    """The state of one batch, to merge with others.

    The other arguments are those of `decompose`.

    Args:
        groups: A label per sample, in `range(num_groups)`. The state gains a leading axis.
        num_groups: How many groups there are in all batches together. `groups` needs it.

    Returns:
        The `Moments` of each output, in the arguments' library and on their device.

    Raises:
        ValueError: For shapes or axes that do not fit, labels that contradict pairing by position,
            and, in NumPy data, a bad weight, mask or group.
        TypeError: For data that is not real numbers, or is in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> first, second = sumsq.moments([1, 2], [1, 2]), sumsq.moments([3, 4], [3, 5])
        >>> print(first.merge(second).decompose().fvu)
        0.2
    """
    if groups is not None and num_groups is None:
        raise ValueError(
            "moments needs num_groups, so that all batches number their groups alike: pass "
            "integers in range(num_groups) as groups"
        )
    options = (axis, weights, where, nan_policy, groups, num_groups, None, False)
    found, names = _with_labels(reports.MOMENTS, y_true, y_pred, options)
    packed = found["packed"]
    return Moments(packed, static_int(0 if groups is None else packed.ndim - 2), names)


@with_arguments_of(decompose)
def fvu(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Array:
    """The fraction of variance unexplained, `rss / tss`.

    The arguments are those of `decompose`. Two xarray Datasets are scored variable by variable.

    Returns:
        A value for each output, as an array of the arguments' library, on their device. For pandas,
        several are a Series or a frame; for xarray, a DataArray or a Dataset.

    Raises:
        ValueError: For shapes or axes that do not fit, labels that contradict pairing by position,
            and, in NumPy data, a bad weight, mask or group.
        TypeError: For data that is not real numbers, or is in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> print(sumsq.fvu([1, 2, 3, 4], [1, 2, 3, 5]))
        0.2
    """
    options = (axis, weights, where, nan_policy, groups, num_groups, baseline, pooled)
    return _score("fvu", reports.FVU, y_true, y_pred, *options)


@with_arguments_of(decompose)
def r2(
    y_true: Any,
    y_pred: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Array:
    """The coefficient of determination, `1 - fvu`.

    The arguments are those of `decompose`. Two xarray Datasets are scored variable by variable.

    Returns:
        A value for each output, as an array of the arguments' library, on their device. For pandas,
        several are a Series or a frame; for xarray, a DataArray or a Dataset.

    Raises:
        ValueError: For shapes or axes that do not fit, labels that contradict pairing by position,
            and, in NumPy data, a bad weight, mask or group.
        TypeError: For data that is not real numbers, or is in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> print(sumsq.r2([1, 2, 3, 4], [1, 2, 3, 5]))
        0.8
    """
    options = (axis, weights, where, nan_policy, groups, num_groups, baseline, pooled)
    return _score("r2", reports.R2, y_true, y_pred, *options)


def _with_labels(
    report: reports.Report, y_true: Any, y_pred: Any, options: tuple[Any, ...]
) -> tuple[Arrays, Labels]:
    if found := planned(report, y_true, y_pred, options):
        return found, {}
    call = prepare({"y_true": y_true, "y_pred": y_pred}, *options)
    return summarize(call, report), labels_of(call, y_true, y_pred)


def _score(name: str, report: reports.Report, y_true: Any, y_pred: Any, *options: Any) -> Array:
    """`options` are those of `prepare`, in its order."""
    if found := planned(report, y_true, y_pred, options):
        return found[name]
    if containers.is_dataset(y_true):
        by_variable = imported("sumsq._inputs.datasets").by_variable
        return by_variable(functools.partial(_score, name, report), y_true, y_pred, *options)
    call = prepare({"y_true": y_true, "y_pred": y_pred}, *options)
    return labelled(summarize(call, report)[name], name, call, y_true, y_pred, groups=options[4])
