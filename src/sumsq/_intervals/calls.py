"""`interval`, `compare` and their result."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from .. import _table
from .._api import decompose
from .._backends import library_of
from .._base.docstrings import with_arguments_of
from .._base.static import refuse_tuple_arithmetic
from .._base.types import Array, Arrays, Axis, NanPolicy, Pooled
from .._inputs import containers
from .._inputs.arguments import prepare
from .._inputs.labelled import labelled
from .passes import Plan, bounds


class Interval(NamedTuple):
    """An estimate for each output, with the bounds of its confidence interval.

    Each is labelled as the result of `fvu` is.
    """

    estimate: Array
    low: Array
    high: Array

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    def __str__(self) -> str:
        if np.ndim(self.low) or (tables := self._tables()) is None:
            return _table.as_text(self)
        return "{} ({} to {})".format(*tables[0].rows[0][1:])

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, containers.unwrapped(self.low))

    def _tables(self) -> list[_table.Table] | None:
        arrays = {name: containers.unwrapped(x) for name, x in self._asdict().items()}
        if (values := _table.on_host(arrays)) is None:
            return None
        along = [x if x is None else list(x) for x in containers.axis_labels(self.low)]
        return [_table.grid("output", {k: np.asarray(x) for k, x in values.items()}, along)]


@with_arguments_of(decompose)
def interval(
    y_true: Any,
    y_pred: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A large-sample confidence interval for the FVU of held-out predictions.

    The other arguments are those of `decompose`.

    Args:
        level: The share of such intervals that should hold the true value.
        clusters: A label for each sample, such as its year or document, where samples with one
            label depend on each other. Labels on a device must be integers.

    Returns:
        An `Interval`, with a value for each output.

    Raises:
        ValueError: For a level outside (0, 1), a missing label, and where `decompose` does.
        TypeError: For lazy clusters, and where `decompose` does.

    Examples:
        >>> import sumsq
        >>> found = sumsq.interval([1, 2, 3, 4], [1, 2, 3, 5])
        >>> print(found.estimate, found.low < 0.2 < found.high)
        0.2 True
    """
    given = {"y_true": y_true, "y_pred": y_pred}
    options = (axis, weights, where, nan_policy, None, None, baseline, pooled)
    return _interval(given, ("y_pred",), level, clusters, options)


@with_arguments_of(interval)
def compare(
    y_true: Any,
    pred_a: Any,
    pred_b: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A paired interval for `FVU(pred_a) - FVU(pred_b)`: below 0, model A is the better.

    The other arguments are those of `interval`.

    Args:
        pred_a: The predictions of model A, shaped like `y_true`.
        pred_b: Those of model B, for the same samples.

    Returns:
        An `Interval`, with a value for each output.

    Raises:
        ValueError: For a level outside (0, 1), a missing label, and where `decompose` does.
        TypeError: For lazy clusters, and where `decompose` does.

    Examples:
        >>> import sumsq
        >>> print(f"{sumsq.compare([1, 2, 3, 4], [1, 2, 3, 5], [2, 2, 3, 5]).estimate:.1f}")
        -0.2
    """
    given = {"y_true": y_true, "pred_a": pred_a, "pred_b": pred_b}
    options = (axis, weights, where, nan_policy, None, None, baseline, pooled)
    return _interval(given, ("pred_a", "pred_b"), level, clusters, options)


def _interval(
    given: Arrays, models: tuple[str, ...], level: float, clusters: Any, options: tuple[Any, ...]
) -> Interval:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
    given = given if clusters is None else given | {"clusters": clusters}
    call = prepare(given, *options)
    if clusters is not None and library_of(call.operands["clusters"]).is_lazy:
        raise TypeError("clusters must not be lazy: pass clusters.compute()")
    plan = Plan(models, float(level), None if call.labels is None else len(call.labels))
    found = bounds(call, plan)
    series = (given["y_true"], given[models[0]], None)
    return Interval(**{name: labelled(x, name, call, *series) for name, x in found.items()})
