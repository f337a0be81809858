"""What the Flax and torchmetrics metrics share: a state with only the moments that FVU needs."""

from typing import Any

from ._core import reports
from ._inputs.arguments import prepare
from ._libraries import NUMPY, library_of
from ._moments import Moments, report_on
from ._routes.summarize import summarize
from ._types import Array, Axis, Pooled


def state_of(y_true: Any, y_pred: Any, axis: Axis, mask: Any, weights: Any, beside: Array) -> Array:
    """Host data follows the array `beside`."""
    call = prepare({"y_true": y_true, "y_pred": y_pred}, axis, weights, mask, "propagate")
    call = call._replace(library=library_of(beside)) if call.library is NUMPY else call
    return summarize(call, reports.FVU_MOMENTS, is_repeated=True)["packed"]


def merged(state: Array, other: Array) -> Array:
    return Moments(state).merge(Moments(other)).packed


def fvu(state: Array, baseline: Any, pooled: Pooled) -> Array:
    return report_on(Moments(state), baseline, pooled, reports.FVU)["fvu"]
