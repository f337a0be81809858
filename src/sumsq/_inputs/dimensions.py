"""xarray's dimension names, turned into positions and back."""

from collections.abc import Hashable
from typing import Any

import pandas
import xarray

from .._types import Array, Arrays, Axes


def positions(argument: str, names: Any, dims: tuple[Hashable, ...]) -> Any:
    """An `axis` or `pooled` with numbers in place of names."""
    if isinstance(names, (tuple, list)):
        return tuple([positions(argument, name, dims) for name in names])
    if not isinstance(names, str) or (names, argument) == ("auto", "axis"):
        return names
    if names not in dims:
        raise ValueError(f"{argument} names the dimension {names!r}: choose among {dims}")
    return dims.index(names)


def result_dims(like: Any, axes: Axes, groups: Any) -> tuple[Hashable, ...]:
    outputs = tuple([dim for axis, dim in enumerate(like.dims) if axis not in axes])
    if groups is None:
        return outputs
    name = getattr(groups, "name", None)
    return (name if isinstance(name, str) and name and name not in outputs else "group", *outputs)


def by_position(options: Arrays, like: Any, axes: Axes) -> Arrays:
    """The options that have names, as arrays whose axes line up with those of `like`."""
    placed = {}
    for name, x in options.items():
        if not isinstance(x, xarray.DataArray):
            continue
        is_forecast = name == "baseline" and any(like.dims[axis] in x.dims for axis in axes)
        is_constant = name == "baseline" and not is_forecast
        dims = result_dims(like, axes, options.get("groups")) if is_constant else like.dims
        if not set(x.dims) <= set(dims):
            raise ValueError(
                f"{name} has the dimensions {x.dims}, and is matched by name with {dims}: rename "
                "them, or pass a plain array"
            )
        sizes = {dim: x.sizes.get(dim, like.sizes[dim] if is_forecast else 1) for dim in dims}
        placed[name] = x.variable.set_dims(sizes).data
    return placed


def labels_of(like: Any, merged: Axes) -> dict[str, Any]:
    """The coordinate of each output dimension, if any has one."""
    dims = [dim for axis, dim in enumerate(like.dims) if axis not in merged]
    if not any(dim in like.indexes for dim in dims):
        return {}
    return {str(dim): like.get_index(dim).tolist() for dim in dims}


def labelled(result: Array, name: str, like: Any, merged: Axes, groups: Any, labels: Any) -> Any:
    dims = result_dims(like, merged, groups)
    gone = {like.dims[axis] for axis in merged}
    coords = {key: x.variable for key, x in like.coords.items() if not gone & set(x.dims)}
    if groups is not None:
        coords[dims[0]] = pandas.Index(
            range(len(result)) if labels is None else labels, tupleize_cols=False
        )
    return xarray.DataArray(result, coords, dims, name)
