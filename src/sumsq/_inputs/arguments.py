"""From the arguments of a call to its operands by role. Only labels on the host are read."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.samples import LABELS
from .._base.shapes import shape_of, without
from .._base.types import Array, Arrays, Axes, Axis, NanPolicy, Pooled, Shape
from . import containers, pairing
from .axes import GROUP_AXIS, Layout, pooled_axes, sample_axes
from .gathering import gather
from .labels import factorize
from .placing import is_constant, paired_axes, place, place_baseline


class Call(NamedTuple):
    library: Library
    operands: Arrays  # by role
    layout: Layout
    labels: tuple[Any, ...] | None = None  # of the groups, if they got numbers here
    named: Any = None  # the DataArray whose dimensions the axes are
    has_labels: bool = False  # whether any argument is a frame, a Series or a DataArray
    num_clusters: int | None = None  # if they got numbers here, which integers do not


def prepare(
    series: Arrays,
    axis: Axis,
    weights: Any,
    where: Any,
    nan_policy: NanPolicy,
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Call:
    """The library of a call, its operands by role, and how they line up.

    `series` has the target, then predictions, and perhaps clusters. Errors use their names, so the
    target may have any, and "preds" may stand for "y_pred".
    """
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"nan_policy must be 'propagate' or 'omit', not {nan_policy!r}")
    given, target = dict(series), next(iter(series))
    for name, value in (("weights", weights), ("where", where), ("baseline", baseline)):
        if value is not None:
            given[name] = value
    if groups is not None:
        given["groups"] = groups
    elif num_groups is not None:
        raise ValueError("num_groups is given without groups: pass a label per sample in groups")
    named = None
    along: dict[str, list[pairing.Along]] = {}
    if any(map(containers.has_labels, given.values())):
        given, along, named, axis, pooled = _by_position(given, axis, pooled)
    labels, num_clusters = None, _number_clusters(given) if "clusters" in given else None
    if groups is not None and num_groups is None:
        given["groups"], labels = factorize("groups", containers.unwrapped(given["groups"]))
    num_groups = check_num_groups(num_groups) if labels is None else len(labels)
    for name in along:
        if containers.has_labels(given[name]):
            given[name] = containers.without_labels(name, given[name])
    library, arrays = gather(given)
    shape = shape_of(arrays[target])
    axes = sample_axes(axis, shape, target)
    if along:
        _check_pairing(along, arrays, axes, num_groups, labels)

    operands, shapes = _by_role(given, arrays, axes, num_groups)
    results = without(tuple(range(len(shape))), axes)
    for name in LABELS:
        if name in operands:
            _check_labels(name, operands[name], shapes[name], results)
    if groups is not None:
        results = (GROUP_AXIS, *results)
    chosen = pooled_axes(pooled, len(results), None if groups is None else 0)
    layout = Layout(
        tuple(shapes.items()),
        tuple(sorted(axes)),
        tuple([results[axis] for axis in chosen]),
        nan_policy == "omit",
        num_groups,
    )
    return Call(library, operands, layout, labels, named, bool(along), num_clusters)


def _number_clusters(given: Arrays) -> int | None:
    """Replace clusters by codes, unless they are integers or on a device, and count those."""
    data = containers.unwrapped(given["clusters"])
    dtype, is_masked = getattr(data, "dtype", None), containers.mask_of(data) is not None
    are_integers = isinstance(dtype, np.dtype) and dtype.kind in "iu" and not is_masked
    if are_integers or library_of(data) is not NUMPY:
        return None
    given["clusters"], labels = factorize("clusters", data)
    return len(labels)


def _by_role(
    given: Arrays, arrays: Arrays, axes: Axes, num_groups: int | None
) -> tuple[Arrays, dict[str, Shape]]:
    """The operands, masks among them, and the shape of each beside the target."""
    target = next(iter(arrays))
    operands, shapes, shape = {}, {}, shape_of(arrays[target])
    for name, x in arrays.items():
        if name == "baseline":
            role, order, placed = place_baseline(shape_of(x), shape, axes, num_groups)
        else:
            role, order, placed = place(name, x, shape, axes, target)
        role = "y_true" if name == target else "y_pred" if name == "preds" else role
        found = {role: x}
        if (mask := containers.mask_of(given[name])) is not None:
            is_by_group = role == "baseline" and num_groups is not None  # so it masks no sample
            found |= {role: np.where(mask, np.nan, x)} if is_by_group else {"masked_" + name: mask}
        for key, value in found.items():
            operands[key] = library_of(value).xp.permute_dims(value, order) if order else value
            shapes[key] = placed
    return operands, shapes


def _by_position(
    given: Arrays, axis: Axis, pooled: Pooled
) -> tuple[Arrays, dict[str, list[pairing.Along]], Any, Axis, Pooled]:
    """Names of dimensions turned into positions.

    Returns the arguments, the labels along their axes, the DataArray that names the axes if there
    is one, and `axis` and `pooled` as numbers.
    """
    along = {k: pairing.along_axes(k, x) for k, x in given.items() if containers.has_labels(x)}
    xarray = sys.modules.get("xarray")
    arrays = {k: x for k, x in given.items() if xarray and isinstance(x, xarray.DataArray)}
    series = {name: x for name, x in given.items() if name not in pairing.OPTIONS}
    if not (first := next((name for name in series if name in arrays), None)):
        return given, along, None, axis, pooled
    dimensions = imported("sumsq._inputs.dimensions")
    dimensions.check_coordinates(arrays)
    series = dimensions.broadcast(series)
    pairing.check_dims(series)
    named, groups = series[first], given.get("groups")
    if named.ndim > given[first].ndim:
        along |= {name: pairing.along_axes(name, x) for name, x in series.items()}
        axis = dimensions.names_of(axis, given[first].dims)
    axes = sample_axes(dimensions.positions("axis", axis, named.dims), named.shape, first)
    given = given | series
    for name, x in arrays.items():
        if name not in series:
            given[name] = dimensions.lined_up(name, x, named, axes, groups)
            along[name] = pairing.along_axes(name, x, given[name].dims)
    results = dimensions.result_dims(named, axes, groups)
    return given, along, named, axes, dimensions.positions("pooled", pooled, results)


def _check_pairing(
    along: dict[str, list[pairing.Along]],
    arrays: Arrays,
    axes: Axes,
    num_groups: int | None,
    groups: tuple[Any, ...] | None,
) -> None:
    """Raise where labels contradict the way in which the shapes line up."""
    shape = shape_of(next(iter(arrays.values())))
    found: pairing.Placed = []
    constant: pairing.Placed = []
    for name in along:
        own = shape_of(arrays[name])
        paired = pairing.placed(paired_axes(name, own, shape, axes, num_groups), along[name])
        (constant if is_constant(name, own, shape) else found).extend(paired)
    pairing.check_axes(found)
    if constant:
        known = [
            (axis, x) for axis, x in found if len(x.labels) == dict(enumerate(shape)).get(axis)
        ]
        if num_groups is not None:
            known.append((GROUP_AXIS, pairing.along_groups(groups or range(num_groups))))
        pairing.check_constant(constant, known, arrays["baseline"].ndim > 1)


def check_num_groups(num_groups: Any) -> int | None:
    if num_groups is None:
        return None
    if not isinstance(num_groups, (int, np.integer)) or isinstance(num_groups, bool):
        raise TypeError(f"num_groups must be an int (static under jit), not {num_groups!r}")
    if num_groups < 1:
        raise ValueError(f"num_groups must be 1 or more, not {num_groups}")
    return int(num_groups)


def _check_labels(name: str, groups: Array, placed: Shape, outputs: Axes) -> None:
    if not library_of(groups).is_integral(groups):
        rule = "on a device, clusters" if name == "clusters" else "with num_groups, groups"
        raise TypeError(f"{rule} must be integers, not {groups.dtype}: convert them")
    if any(placed[axis] != 1 for axis in outputs):
        raise ValueError(
            f"{name} has shape {tuple(groups.shape)}, so a sample's outputs differ in their "
            "labels: give it the shape of the sample axes"
        )
