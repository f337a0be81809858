"""The labels of a call's outputs, and results in the containers that the arguments came in."""

import sys
from typing import Any

from .._backends import NUMPY
from .._base.interrupts import imported
from .._base.static import Labels, static_labels
from .._base.types import Array, Shape
from . import containers, pairing
from .arguments import Call


def labels_of(call: Call, *series: Any) -> Labels:
    if not call.has_labels and call.labels is None:
        return {}
    along: dict[str, Any] = {"groups": call.labels}
    if call.named is not None:
        dimensions = imported("sumsq._inputs.dimensions")
        for dim, labels in dimensions.labels_of(call.named, call.layout.merged).items():
            along[dim + "_" * (dim in along and bool(call.labels))] = labels
    elif call.layout.merged == (0,) and call.operands["y_true"].ndim == 2:
        along["columns"] = containers.column_labels(*series)
    return static_labels(along)


def baseline_by_labels(
    baseline: Any, labels: dict[str, tuple[Any, ...]], outputs: Shape, group_axis: int | None
) -> Any:
    """A labelled baseline for a state, checked against the `labels` of its last outputs."""
    dims = containers.dims_of(baseline)
    # Axes count from the last, as in broadcasting.
    known = [
        (axis, pairing.Along("the state", "columns" if key == "columns" else "coordinate", x, key))
        for axis, (key, x) in enumerate(labels.items(), -len(labels))
    ]
    if group_axis is not None:
        known.append((group_axis - len(outputs), pairing.along_groups(range(outputs[group_axis]))))
    if is_by_name := bool(set(dims) & set(labels)):
        dims = (*[dim for dim in dims if dim not in labels], *labels)
    along = pairing.along_axes("baseline", baseline, dims)
    pairing.check_constant(pairing.placed(range(-len(along), 0), along), known, len(along) > 1)
    if not is_by_name:
        return baseline
    variable = getattr(baseline, "variable", baseline)
    return variable.set_dims({dim: baseline.sizes.get(dim, 1) for dim in dims})


def labelled(result: Array, name: str, call: Call, y_true: Any, y_pred: Any, groups: Any) -> Any:
    """A DataArray for xarray; for pandas, a Series, or a frame of groups by columns."""
    if call.named is not None:
        dimensions = imported("sumsq._inputs.dimensions")
        return dimensions.labelled(
            result, name, call.named, call.layout.merged, groups, call.labels
        )
    if not (call.has_labels and result.ndim) or call.library is not NUMPY:
        return result
    if not (pandas := sys.modules.get("pandas")):
        return result
    frames = [x for x in (y_true, y_pred) if isinstance(x, (pandas.Series, pandas.DataFrame))]
    if (not frames and not isinstance(groups, pandas.Series)) or call.operands["y_true"].ndim > 2:
        return result
    shape = call.operands["y_true"].shape
    axes = next((x.axes for x in frames if x.shape == shape), [None] * len(shape))
    indexes = [index for axis, index in enumerate(axes) if axis not in call.layout.merged]
    if groups is not None:
        labels = range(len(result)) if call.labels is None else list(call.labels)
        indexes.insert(
            0, pandas.Index(labels, name=getattr(groups, "name", None), tupleize_cols=False)
        )
    return (
        pandas.Series(result, *indexes, name=name)
        if result.ndim == 1
        else pandas.DataFrame(result, *indexes)
    )
