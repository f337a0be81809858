"""Every check and conversion of the arguments. Nothing here reads the values of an array."""

import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from .._libraries import NUMPY, Library, library_of
from .._shapes import UNKNOWN, shape_of, without
from .._types import Array, Arrays, Axes, Axis, NanPolicy, Pooled, Shape
from . import containers, pairing
from .labels import factorize

_LABELS = ("groups", "clusters")


class Layout(NamedTuple):
    """The structure of a call, apart from its values. Axes are those of `y_true`."""

    shapes: tuple[tuple[str, Shape], ...]  # each operand's, with as many axes as y_true
    axes: Axes
    pooled: Axes
    omit_nan: bool
    num_groups: int | None

    @property
    def merged(self) -> Axes:
        """The axes that the results lack."""
        return self.axes + self.pooled

    def samples_first(self) -> "Layout":
        """The axes once all samples lie along the first."""
        pooled = [1 + axis - sum(a < axis for a in self.axes) for axis in self.pooled]
        return self._replace(axes=(0,), pooled=tuple(pooled))


class Call(NamedTuple):
    library: Library
    operands: Arrays  # by role
    layout: Layout
    labels: tuple[Any, ...] | None = (
        None  # of the groups or clusters, where they were numbered here
    )
    named: Any = None  # the DataArray whose dimensions the axes are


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

    `series` has the target, then predictions, and perhaps clusters.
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
    given, named, axis, pooled = by_position(given, axis, pooled)
    labels = None
    if "clusters" in given or (groups is not None and num_groups is None):
        pairing.check_pairing(given)
        name = "clusters" if groups is None else "groups"
        data = containers.unwrapped(given[name])
        if name == "groups" or library_of(data) is NUMPY:
            given[name], labels = factorize(name, data)
    num_groups = check_num_groups(num_groups) if labels is None or groups is None else len(labels)
    if groups is not None and baseline is not None:
        pairing.check_group_order(baseline, groups, labels or range(num_groups or 0))
    library, arrays = gather(given)
    shape = shape_of(arrays[target])
    axes = sample_axes(axis, shape)

    operands, shapes = {}, {}
    for name, x in arrays.items():
        if name == "baseline":
            role, order, placed = _place_baseline(shape_of(x), shape, axes, num_groups)
        else:
            role, order, placed = _place(name, x, shape, axes)
        found = {role: x} if name != target else {"y_true": x}
        if len(series) == 1 and name == target:
            found["y_pred"] = x  # which the engines expect, and leave unread
        if (mask := containers.mask_of(given[name])) is not None:
            is_by_group = role == "baseline" and groups is not None  # so it masks no sample
            found |= {role: np.where(mask, np.nan, x)} if is_by_group else {"masked_" + name: mask}
        for key, value in found.items():
            operands[key] = library_of(value).xp.permute_dims(value, order) if order else value
            shapes[key] = placed

    results = without(tuple(range(len(shape))), axes)
    for name in _LABELS:
        if name in operands:
            _check_labels(name, operands[name], shapes[name], results)
    if groups is not None:
        results = (-1, *results)
    chosen = pooled_axes(pooled, len(results), None if groups is None else 0)
    layout = Layout(
        tuple(shapes.items()),
        tuple(sorted(axes)),
        tuple([results[axis] for axis in chosen]),
        nan_policy == "omit",
        num_groups,
    )
    return Call(library, operands, layout, labels, named)


def by_position(given: Arrays, axis: Axis, pooled: Pooled) -> tuple[Arrays, Any, Axis, Pooled]:
    """The arguments without the names of dimensions, and the DataArray that had them, if any."""
    xarray = sys.modules.get("xarray")
    series = [x for name, x in given.items() if is_series(name)] if xarray else []
    for named in series:
        if xarray and isinstance(named, xarray.DataArray):
            from . import dimensions

            axes = sample_axes(dimensions.positions("axis", axis, named.dims), named.shape)
            results = dimensions.result_dims(named, axes, given.get("groups"))
            options = {name: x for name, x in given.items() if not is_series(name)}
            pairing.check_pairing(given)
            given = given | dimensions.by_position(options, named, axes)
            return given, named, axes, dimensions.positions("pooled", pooled, results)
    return given, None, axis, pooled


def is_series(name: str) -> bool:
    return name not in pairing.OPTIONS


def gather(given: Arrays) -> tuple[Library, Arrays]:
    """The one library besides NumPy that the arguments use, and the arguments as real arrays."""
    library: Library = NUMPY
    owner, on_host = "", []
    if not all(type(data) is np.ndarray for data in given.values()):
        pairing.check_pairing(given)
        given = {name: containers.unwrapped(data) for name, data in given.items()}
    for name, data in given.items():
        own = library_of(data)
        if own is NUMPY:
            on_host.append(name)
            continue
        if not own.is_real(data):
            raise containers.not_real(name, f"{data.dtype} in a {type(data).__name__}")
        if owner:
            check_same_library(owner, library, name, own)
        library, owner = own, name
    return library, given | library.read_host({name: given[name] for name in on_host})


def check_same_library(name: str, library: Library, other_name: str, other: Library) -> None:
    if library.xp is not other.xp or library.device != other.device:
        error = TypeError if library.xp is not other.xp else ValueError
        raise error(
            f"{name} is in {library.name} and {other_name} in {other.name}: "
            "move both to one library and device"
        )


def move_to(library: Library, arrays: Arrays) -> Arrays:
    """The arrays in `library`: host data follows the others."""
    moved = dict(arrays)
    for name, x in arrays.items():
        if library is not NUMPY and library_of(x) is NUMPY:
            # Converted here, since a 32-bit library would wrap large integers.
            dtype = bool if x.dtype == bool else library.host_dtype
            if name in _LABELS:
                x, dtype = x.astype(np.int64).clip(-1, 2**31 - 1), np.int32
            with np.errstate(all="ignore"):
                moved[name] = library.from_host(np.array(x, dtype, order="C"))
    return moved


def sample_axes(axis: Axis, shape: Shape) -> Axes:
    """The sample axes, not negative, in the order given."""
    ndim = len(shape)
    if ndim == 0:
        raise ValueError("y_true is a single number: pass an array of samples")
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, str) and axis == "auto":
        if ndim > 2:
            raise ValueError(
                f"y_true has shape {shape}, so say which axes hold samples: "
                f"axis={tuple(range(ndim - 1))} gives a result per last-axis feature, "
                "axis=0 one per position, and axis=None one for all the values together"
            )
        return (0,)
    axes = check_axes("axis", axis, ndim)
    if not axes:
        raise ValueError("axis is empty: name at least one sample axis, or pass None for all")
    return axes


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
            "labels: give it the shape of the sample axes, or make those axes samples too"
        )


def pooled_axes(pooled: Pooled, ndim: int, group_axis: int | None) -> Axes:
    """The axes to pool, among the `ndim` of an unpooled result."""
    if isinstance(pooled, (bool, np.bool_)):
        return tuple([axis for axis in range(ndim) if axis != group_axis]) if pooled else ()
    if not isinstance(pooled, (tuple, list)):
        raise TypeError(
            f"pooled must be True, False or a tuple of result axes such as (-1,), not {pooled!r}"
        )
    axes = tuple(sorted(check_axes("pooled", pooled, ndim)))
    if group_axis in axes:
        raise ValueError(
            f"pooled={pooled} names the group axis, which is never pooled: leave out groups, or "
            "merge them with Moments.reduce"
        )
    return axes


def check_axes(name: str, axis: Any, ndim: int) -> Axes:
    """An int or a sequence of ints, as distinct axes that are not negative."""
    listed = axis if isinstance(axis, (tuple, list, range)) else (axis,)
    if not all(isinstance(a, (int, np.integer)) and not isinstance(a, bool) for a in listed):
        raise TypeError(f"{name} must be an int or a tuple of ints, not {axis!r}")
    if not all(-ndim <= a < ndim for a in listed):
        raise ValueError(f"{name}={axis} is out of range: there are {ndim} axes to choose from")
    axes = tuple([operator.index(a) % ndim for a in listed])
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}={axis} names an axis twice: give each once")
    return axes


def baseline_shape(given: Shape, outputs: Shape) -> Shape:
    """The shape of a constant baseline, with as many axes as the outputs."""
    padded = (1,) * (len(outputs) - len(given)) + given
    while len(padded) > len(outputs) and padded[0] == 1:  # a mean taken with keepdims
        padded = padded[1:]
    if not _broadcasts(padded, outputs):
        raise ValueError(
            f"baseline has shape {given}: pass a constant that broadcasts to the outputs, of shape "
            f"{outputs}, or, in decompose, fvu and r2, a forecast shaped like y_true"
        )
    return padded


def _place_baseline(
    own: Shape, shape: Shape, axes: Axes, num_groups: int | None
) -> tuple[str, Axes, Shape]:
    """As `_place`. Groups take the place of the first sample axis."""
    results = (() if num_groups is None else (num_groups,)) + without(shape, axes)
    if _pairs(own, shape):
        if num_groups not in (None, 1) and own == results:
            raise ValueError(
                f"a baseline of shape {own} could hold a value per sample or per group: subtract a "
                "forecast yourself and pass baseline=0, or use moments(...).decompose(baseline=...)"
            )
        return "forecast", (), shape
    is_by_group = num_groups is not None and _broadcasts(own, results)
    if _broadcasts(own, shape) and all(own[axis] == 1 for axis in axes) and not is_by_group:
        return "baseline", (), own  # a mean taken with keepdims
    placed = list(baseline_shape(own, results))
    groups = 1 if num_groups is None else placed.pop(0)
    for axis in sorted(axes):
        placed.insert(axis, groups if axis == min(axes) else 1)
    order = list(range(len(own)))
    if groups > 1:
        first = len(own) - len(results)
        order.insert(first + min(axes), order.pop(first))
    return "baseline", tuple(order) if groups > 1 else (), tuple(placed)


def _place(name: str, x: Array, shape: Shape, axes: Axes) -> tuple[str, Axes, Shape]:
    """An argument's role, the order its axes need if not their own, and its shape beside y_true."""
    own = shape_of(x)
    role = "numeric_where" if name == "where" and x.dtype != library_of(x).xp.bool else name
    if _pairs(own, shape):
        return role, (), shape
    if (UNKNOWN in own) != (UNKNOWN in shape) and (is_series(name) or not _broadcasts(own, shape)):
        raise ValueError(
            f"one of y_true and {name} has a length that Dask has yet to compute: call "
            "compute_chunk_sizes() on it, or filter both in the same way"
        )
    if is_series(name):
        raise ValueError(
            f"y_true has shape {shape} and {name} {own}: they must be the same, since nothing is "
            "broadcast. Reshape or broadcast one of them yourself."
        )
    if _broadcasts(own, shape):
        return role, (), own
    along_samples = tuple([shape[axis] for axis in axes])
    if own != along_samples:
        raise ValueError(
            f"{name} has shape {own}: give it the shape of the sample axes, {along_samples}, or "
            f"{len(shape)} axes that broadcast to y_true's {shape}, as by {name}[..., None]"
        )
    order = tuple([axes.index(axis) for axis in sorted(axes)])
    placed = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    return role, order if axes != tuple(sorted(axes)) else (), tuple(placed)


def _pairs(own: Shape, shape: Shape) -> bool:
    return own == shape or (len(own) + len(shape) == 3 and (*own, 1)[:2] == (*shape, 1)[:2])


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True))
