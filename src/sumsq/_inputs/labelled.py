"""The labels of a call's outputs, and results in the containers that the arguments came in."""

import sys
from typing import Any

from .._libraries import NUMPY
from .._static import Labels, static_labels
from .._types import Array
from . import containers
from .arguments import Call


def labels_of(call: Call, *series: Any) -> Labels:
    along: dict[str, Any] = {"groups": call.labels}
    if call.named is not None:
        from . import dimensions

        for dim, labels in dimensions.labels_of(call.named, call.layout.merged).items():
            along[dim + "_" * (dim in along and bool(call.labels))] = labels
    elif call.layout.merged == (0,) and call.operands["y_true"].ndim == 2:
        along["columns"] = containers.column_labels(*series)
    return static_labels(along)


def labelled(result: Array, name: str, call: Call, y_true: Any, y_pred: Any, groups: Any) -> Any:
    """A DataArray for xarray; for pandas, a Series, or a frame of groups by columns."""
    if call.named is not None:
        from . import dimensions

        return dimensions.labelled(
            result, name, call.named, call.layout.merged, groups, call.labels
        )
    if not result.ndim or call.library is not NUMPY or not (pandas := sys.modules.get("pandas")):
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
