"""xarray's dimension names, turned into positions and back."""

import itertools
from collections.abc import Hashable
from typing import Any

import pandas
import xarray

from .._base.types import Array, Arrays, Axes
from . import pairing
from .comparing import is_equal


def positions(argument: str, names: Any, dims: tuple[Hashable, ...]) -> Any:
    """An `axis` or `pooled` with numbers in place of names."""
    if isinstance(names, (tuple, list)):
        return tuple([positions(argument, name, dims) for name in names])
    if not isinstance(names, str) or (names, argument) == ("auto", "axis"):
        return names
    if names not in dims:
        raise ValueError(f"{argument} names the dimension {names!r}: choose among {dims}")
    return dims.index(names)


def names_of(axis: Any, dims: tuple[Hashable, ...]) -> Any:
    """An `axis` with names for its negative numbers, which more dimensions would shift."""
    if isinstance(axis, (tuple, list)):
        return tuple([names_of(one, dims) for one in axis])
    return dims[axis] if type(axis) is int and -len(dims) <= axis < 0 else axis


def check_coordinates(arrays: Arrays) -> None:
    """Raise where DataArrays differ along a dimension that they share."""
    for (first, a), (other, b) in itertools.combinations(arrays.items(), 2):
        for dim in [dim for dim in a.dims if dim in b.dims]:
            if dim in a.indexes and dim in b.indexes:
                (own,), (others,) = (
                    pairing.along_axes(k, arrays[k], [dim]) for k in (first, other)
                )
                pairing.check_pair(own, others)
            if a.sizes[dim] != b.sizes[dim] and (b.sizes[dim] != 1 or other not in pairing.OPTIONS):
                raise ValueError(
                    f"{dim!r} has length {a.sizes[dim]} in {first} and {b.sizes[dim]} in {other}: "
                    "select the same labels in both"
                )
        for key in a.coords:
            if key in b.coords and _contradicts(a, b, key):
                raise ValueError(
                    f"{first} and {other} differ in their {key!r} coordinate, and are paired by "
                    f"position: put both on one grid, or pass {other}.drop_vars({key!r}) if "
                    "position is what you mean"
                )


def _contradicts(a: Any, b: Any, key: Hashable) -> bool:
    """For a coordinate that stands in for an index, as those of a curvilinear grid do."""
    own, other = a.coords[key].variable, b.coords[key].variable
    is_indexed = all(dim in a.indexes and dim in b.indexes for dim in own.dims)
    if is_indexed or own.sizes != other.sizes or own.chunks or other.chunks:
        return False
    return not is_equal(
        *[pandas.Index(x.transpose(*own.dims).values.ravel()) for x in (own, other)]
    )


def broadcast(series: Arrays) -> Arrays:
    """If the target lacks dimensions of the predictions, all series with those after its own."""
    target, *others = series.values()
    if not all(isinstance(x, xarray.DataArray) for x in series.values()):
        return series
    extra = {dim for x in others for dim in x.dims} - set(target.dims)
    if not (extra and target.dims) or any(set(target.dims) - set(x.dims) for x in others):
        return series
    # Coordinates that are equal only in float32 must not be joined.
    target, *others = xarray.broadcast(*xarray.align(*series.values(), join="override", copy=False))
    coords = {key: c for x in others for key, c in x.coords.items() if key not in target.coords}
    target = target.assign_coords({k: c.variable for k, c in coords.items() if extra & set(c.dims)})
    return dict(zip(series, (target, *others), strict=True))


def result_dims(like: Any, axes: Axes, groups: Any) -> tuple[Hashable, ...]:
    outputs = tuple([dim for axis, dim in enumerate(like.dims) if axis not in axes])
    if groups is None:
        return outputs
    name = getattr(groups, "name", None)
    return (name if isinstance(name, str) and name and name not in outputs else "group", *outputs)


def lined_up(name: str, x: Any, like: Any, axes: Axes, groups: Any) -> Any:
    """An option as a Variable whose axes line up with those of `like`, or of the result."""
    is_forecast = name == "baseline" and any(like.dims[axis] in x.dims for axis in axes)
    is_constant = name == "baseline" and not is_forecast
    dims = result_dims(like, axes, groups) if is_constant else like.dims
    if not set(x.dims) <= set(dims):
        raise ValueError(
            f"{name} has the dimensions {x.dims}, and is matched by name with {dims}: rename "
            "them, or pass a plain array"
        )
    sizes = {dim: x.sizes.get(dim, like.sizes[dim] if is_forecast else 1) for dim in dims}
    return x.variable.set_dims(sizes)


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
