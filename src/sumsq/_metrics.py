"""What the Flax and torchmetrics metrics share: a state with only the moments that FVU needs."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ._backends import NUMPY, library_of
from ._base.static import labels_in, static_labels
from ._base.types import Array, Arrays, Axis, Pooled, Shape
from ._dispatch.shortcut import planned
from ._dispatch.summaries import summarize
from ._inputs.arguments import prepare
from ._inputs.labelled import labels_of
from ._moments import Moments, report_on
from ._stats import reports, streaming

FIELDS = streaming.SHAPE  # the axes of a state that follow its outputs

# The labels along each axis of the outputs, if any. NNX needs them hashable.
Columns: TypeAlias = tuple[tuple[str, tuple[Any, ...]], ...]

_REMEDIES = {  # for keywords that are meant to change a score, and that `update` does not take
    **dict.fromkeys(("weight", "sample_weight", "sample_weights"), "pass it as weights="),
    **dict.fromkeys(("axis", "baseline", "pooled", "outputs"), "pass it when building the metric"),
    **dict.fromkeys(("groups", "num_groups"), "keep a state from sumsq.moments, which takes it"),
    "nan_policy": "leave out the missing targets with mask=",
}


class State(NamedTuple):
    packed: Array
    columns: Columns = ()


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """A collection offers each metric the keywords of all, so only these few can be refused."""
    for name, value in keywords.items():
        if name in _REMEDIES and value is not None:
            raise TypeError(
                f"update does not take {name}=, and would score the batch without it: "
                f"{_REMEDIES[name]}. If it is meant for another metric, update that one apart."
            )


def one_mask(mask: Any, where: Any) -> Any:
    if mask is not None and where is not None:
        raise TypeError("mask and where are two names for one argument: pass only one of them")
    return where if mask is None else mask


def state_shape(outputs: Any) -> Shape:
    sizes = tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)
    if not all(isinstance(n, numbers.Integral) and not isinstance(n, bool) for n in sizes):
        raise TypeError(
            f"outputs must be a shape, not {outputs!r}: pass (m,) for batches of shape (n, m), or "
            "() for (n,)"
        )
    if any(n < 0 for n in sizes):
        raise ValueError(f"outputs is {outputs}: give each length, since none is inferred")
    return (*map(int, sizes), *FIELDS)


def state_of(series: Arrays, axis: Axis, mask: Any, weights: Any, beside: Array) -> State:
    """`series` has the target and the predictions. Host data follows the array `beside`."""
    call = prepare(series, axis, weights, mask, "propagate")
    columns = tuple(labels_in(labels_of(call, *series.values())).items())
    call = call._replace(library=library_of(beside)) if call.library is NUMPY else call
    return State(summarize(call, reports.FVU_MOMENTS)["packed"], columns)


def updated(packed: Array, y_true: Any, y_pred: Any, axis: Axis, mask: Any, weights: Any) -> Array:
    """The state with a batch added, in one step; or None if that takes `state_of` and `merged`."""
    found = planned(
        reports.FVU_UPDATE, y_true, y_pred, axis, weights, mask, "propagate", state=packed
    )
    return None if found is None else found["packed"]


def merged(state: State, other: State) -> State:
    own, others = (tuple(x.packed.shape[: -len(FIELDS)]) for x in (state, other))
    if own != others:
        raise ValueError(
            f"the metric has outputs of shape {own}, and the new samples {others}: use the same "
            "axis and columns for every batch, and give their shape if you pass outputs="
        )
    both = _moments(state).merge(_moments(other))
    return State(both.packed, tuple(labels_in(both.names).items()))


def reduced(stacked: Array) -> Array:
    return Moments(stacked).reduce().packed


def fvu(state: State, baseline: Any, pooled: Pooled) -> Array:
    return report_on(_moments(state), baseline, pooled, reports.FVU)["fvu"]


def _moments(state: State) -> Moments:
    return Moments(state.packed, names=static_labels(dict(state.columns)))
