"""What the metrics of all frameworks share: a `Moments` that is kept as one array."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from ._backends import NUMPY, Library, library_of
from ._base.static import labels_in, static_int, static_labels
from ._base.types import Array, Arrays, Axis, NanPolicy, Pooled, Shape
from ._dispatch.shortcut import planned
from ._dispatch.summaries import summarize
from ._inputs.arguments import Call, check_num_groups, prepare
from ._inputs.labelled import labels_of
from ._moments import Moments, report_on
from ._stats import reports, streaming
from ._stats.means import ALL_TERMS, FVU_TERMS

FIELDS = streaming.SHAPE  # the axes of a state that follow its outputs

# The labels along each axis of the outputs, if any. NNX needs them hashable.
Columns: TypeAlias = tuple[tuple[str, tuple[Any, ...]], ...]

_REMEDIES = {  # for keywords that are meant to change a score, and that `update` does not take
    **dict.fromkeys(("weight", "sample_weight", "sample_weights"), "pass it as weights="),
    **dict.fromkeys(
        ("axis", "baseline", "pooled", "outputs", "num_groups", "nan_policy"),
        "pass it when building the metric",
    ),
}


class Options(Protocol):
    """How a metric reads a batch."""

    axis: Axis
    nan_policy: NanPolicy
    num_groups: int | None


class State(NamedTuple):
    packed: Array
    columns: Columns = ()


def checked(nan_policy: NanPolicy, num_groups: Any) -> tuple[NanPolicy, int | None]:
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"nan_policy must be 'propagate' or 'omit', not {nan_policy!r}")
    return nan_policy, check_num_groups(num_groups)


def hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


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


def state_shape(outputs: Any, num_groups: int | None) -> Shape:
    sizes = tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)
    if not all(isinstance(n, numbers.Integral) and not isinstance(n, bool) for n in sizes):
        raise TypeError(
            f"outputs must be a shape, not {outputs!r}: pass (m,) for batches of shape (n, m), or "
            "() for (n,)"
        )
    if any(n < 0 for n in sizes):
        raise ValueError(f"outputs is {outputs}: give each length, since none is inferred")
    return (*([num_groups] if num_groups else []), *map(int, sizes), *FIELDS)


def call_of(
    metric: Options, series: Arrays, mask: Any, weights: Any, groups: Any, beside: Array
) -> Call:
    """`series` has the target and the predictions. Host data follows the array `beside`."""
    if groups is not None and metric.num_groups is None:
        raise TypeError(
            "update got groups=, and the metric has none: build it with num_groups=. If they are "
            "meant for another metric, update that one apart."
        )
    options = (metric.axis, weights, mask, metric.nan_policy, groups, metric.num_groups)
    call = prepare(series, *options)
    return call._replace(library=library_of(beside)) if call.library is NUMPY else call


def state_of(call: Call, series: Arrays) -> State:
    columns = tuple(labels_in(labels_of(call, *series.values())).items())
    return State(summarize(call, reports.MOMENTS)["packed"], columns)


def updated(
    metric: Options, packed: Array, y_true: Any, y_pred: Any, mask: Any, weights: Any, groups: Any
) -> Array:
    """The state with a batch added, in one step; or None if that takes `state_of` and `merged`."""
    options = (metric.axis, weights, mask, metric.nan_policy, groups, metric.num_groups)
    found = planned(reports.UPDATE, y_true, y_pred, (*options, None, False), packed)
    return None if found is None else found["packed"]


def merged(state: State, other: State) -> State:
    own, others = (tuple(x.packed.shape[: -len(FIELDS)]) for x in (state, other))
    if own != others:
        raise ValueError(
            f"the metric has outputs of shape {own}, and the new samples {others}: use the same "
            "axis and columns for every batch, and give their shape if you pass outputs="
        )
    return as_state(moments_of(state).merge(moments_of(other)))


def reduced(stacked: Array) -> Array:
    return Moments(stacked).reduce().packed


def upgraded(packed: Array) -> Array:
    """A restored state, with NaN for the moments that it lacks.

    Release 0.3 kept only `FVU_TERMS`, with the weight as the count and 0 for the rest. Data gives
    predictions and errors that are all 0 only if the target is too, so the values tell them apart.
    """
    return library_of(packed).run(_upgraded, packed)


def _upgraded(library: Library, packed: Array) -> Array:
    xp, is_set = library.xp, packed[..., :1, :] != 0

    def any_of(names: Any) -> Array:
        fields = [is_set[..., ALL_TERMS.index(name)] for name in names]
        return xp.any(xp.stack(fields, axis=-1), axis=-1)

    lacking = [name for name in ALL_TERMS if name not in FVU_TERMS]
    is_old = any_of(FVU_TERMS[1:]) & ~any_of(lacking[1:])  # weight and count say nothing
    is_lacking = xp.stack([is_old & (name in lacking) for name in ALL_TERMS], axis=-1)
    return xp.where(is_lacking, math.nan, packed)


def fvu(moments: Moments, baseline: Any, pooled: Pooled) -> Array:
    return report_on(moments, baseline, pooled, reports.FVU)["fvu"]


def as_state(moments: Moments) -> State:
    return State(moments.packed, tuple(labels_in(moments.names).items()))


def moments_of(state: State, num_groups: int | None = None) -> Moments:
    grouping = static_int(state.packed.ndim - len(FIELDS) if num_groups else 0)
    return Moments(state.packed, grouping, static_labels(dict(state.columns)))
