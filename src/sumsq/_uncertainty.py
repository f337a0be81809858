"""`interval` and `compare`."""

import numbers
from typing import Any

import numpy as np

from ._api import decompose
from ._backends import NUMPY, library_of
from ._base.docstrings import with_arguments_of
from ._base.shapes import UNKNOWN
from ._base.types import Arrays, Axis, NanPolicy, Pooled
from ._dispatch import routes
from ._inputs.arguments import Call, prepare
from ._inputs.axes import Layout
from ._inputs.labelled import labelled, labels_of
from ._inputs.labels import factorize
from ._intervals.estimates import Plan, check_clusters, check_level
from ._intervals.passes import from_samples
from ._intervals.result import Interval


@with_arguments_of(decompose)
def interval(
    y_true: Any,
    y_pred: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    lags: int | None = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A confidence interval for the FVU of held-out predictions.

    The other arguments are those of `decompose`.

    Args:
        level: The share of such intervals that should hold the true value.
        clusters: A label for each sample, such as its year or document, where samples with one
            label depend on each other. Labels on a device must be integers.
        lags: For samples in time order along one axis: how many neighbours on each side a sample
            may depend on. For forecasts `h` steps ahead, take about `2 * h`.

    Returns:
        An `Interval`, with a value for each output and group.

    Raises:
        ValueError: For a level outside (0, 1), a missing label, a single cluster, lags that the
            samples do not allow or that come with clusters, and where `decompose` does.
        TypeError: For lazy clusters, lags that are not an int, and where `decompose` does.

    Examples:
        >>> import sumsq
        >>> found = sumsq.interval([1, 2, 3, 4], [1, 2, 3, 5])
        >>> print(found.estimate, found.low < 0.2 < found.high)
        0.2 True
    """
    given = {"y_true": y_true, "y_pred": y_pred}
    options = (axis, weights, where, nan_policy, groups, num_groups, baseline, pooled)
    return _interval(given, ("y_pred",), level, clusters, lags, options)


@with_arguments_of(interval)
def compare(
    y_true: Any,
    pred_a: Any,
    pred_b: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    lags: int | None = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A paired interval for `FVU(pred_a) - FVU(pred_b)`: below 0, model A is the better.

    The other arguments are those of `interval`.

    Args:
        pred_a: The predictions of model A, shaped like `y_true`.
        pred_b: Those of model B, for the same samples.

    Returns:
        An `Interval`, with a value for each output and group.

    Raises:
        ValueError: For a level outside (0, 1), a missing label, a single cluster, lags that the
            samples do not allow or that come with clusters, and where `decompose` does.
        TypeError: For lazy clusters, lags that are not an int, and where `decompose` does.

    Examples:
        >>> import sumsq
        >>> print(f"{sumsq.compare([1, 2, 3, 4], [1, 2, 3, 5], [2, 2, 3, 5]).estimate:.1f}")
        -0.2
    """
    given = {"y_true": y_true, "pred_a": pred_a, "pred_b": pred_b}
    options = (axis, weights, where, nan_policy, groups, num_groups, baseline, pooled)
    return _interval(given, ("pred_a", "pred_b"), level, clusters, lags, options)


def _interval(
    given: Arrays,
    models: tuple[str, ...],
    level: float,
    clusters: Any,
    lags: int | None,
    options: tuple[Any, ...],
) -> Interval:
    level, groups = check_level(level), options[4]
    if clusters is not None and lags is not None:
        raise ValueError(
            "clusters and lags are two accounts of how samples depend on each other: pass only one"
        )
    call = prepare(given if clusters is None else given | {"clusters": clusters}, *options)
    is_on_host = clusters is not None and _is_on_host(call)
    count = None if clusters is None else _count_clusters(call, is_on_host)
    found = from_samples(call, Plan(models, level, count, _checked_lags(lags, call.layout)))
    units = found.pop("units")
    if is_on_host and groups is None:
        check_clusters(np.asarray(units).max(initial=0))  # masks may have left only one
    series = (given["y_true"], given[models[0]])
    found = {name: labelled(x, name, call, *series, groups) for name, x in found.items()}
    return Interval(**found, names=labels_of(call, *series))


def _count_clusters(call: Call, is_on_host: bool) -> int | None:
    """If they have codes, which host labels get here unless the passes run on the host too."""
    found, count = call.operands["clusters"], call.num_clusters
    if library_of(found).is_lazy:
        raise TypeError("clusters must not be lazy: pass clusters.compute()")
    if count is None and library_of(found) is NUMPY and not is_on_host:
        call.operands["clusters"], labels = factorize("clusters", found)
        count = len(labels)
    check_clusters(count)
    return count


def _is_on_host(call: Call) -> bool:
    return call.library is NUMPY or routes.host_views(call.library, call.operands) is not None


def _checked_lags(lags: Any, layout: Layout) -> int:
    if lags is None:
        return 0
    if not isinstance(lags, numbers.Integral) or isinstance(lags, bool):
        raise TypeError(f"lags must be an int (static under jit), not {lags!r}")
    if len(layout.axes) > 1:
        raise ValueError(
            f"lags needs one sample axis in time order, but there are {len(layout.axes)}: pass "
            "that one as axis, or pass clusters instead"
        )
    size, count = layout.shape[layout.axes[0]], int(lags)
    if count and size == UNKNOWN:
        raise ValueError(
            "lags needs a length that Dask has yet to compute: call compute_chunk_sizes()"
        )
    if count < 0 or (count and count > size - 2):
        raise ValueError(
            f"lags must be 0 or more, and at least 2 fewer than the samples, not {lags}: take "
            "about twice the number of steps that a forecast looks ahead"
        )
    return count
