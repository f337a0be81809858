"""Every check and conversion of the arguments. Nothing here reads the values of an array."""

import operator
from typing import Any, NamedTuple

import numpy as np

from . import _containers
from ._libraries import NUMPY, Library, library_of
from ._shapes import without
from ._types import Array, Arrays, Axes, Axis, NanPolicy, Pooled, Shape


class Layout(NamedTuple):
    """The structure of a call, apart from its values. Axes are those of `y_true`."""

    shapes: tuple[tuple[str, Shape], ...]  # each operand's, with as many axes as y_true
    axes: Axes
    pooled: Axes
    omit_nan: bool

    @property
    def merged(self) -> Axes:
        """The axes that the results lack."""
        return self.axes + self.pooled


def prepare(
    y_true: Any,
    y_pred: Any,
    axis: Axis,
    weights: Any,
    where: Any,
    nan_policy: NanPolicy,
    baseline: Any = None,
    pooled: Pooled = False,
) -> tuple[Library, Arrays, Layout]:
    """The library of a call, its operands by role, and how they line up."""
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"nan_policy must be 'propagate' or 'omit', not {nan_policy!r}")
    given = {"y_true": y_true, "y_pred": y_pred}
    for name, value in (("weights", weights), ("where", where), ("baseline", baseline)):
        if value is not None:
            given[name] = value
    library, arrays = gather(given)
    shape = tuple(arrays["y_true"].shape)
    axes = sample_axes(axis, shape)

    operands, shapes = {}, {}
    for name, x in arrays.items():
        role, order, placed = _place(name, x, shape, axes)
        found = {role: x}
        if (mask := _containers.mask_of(given[name])) is not None:
            found["masked_" + name] = mask
        for key, value in found.items():
            operands[key] = library_of(value).xp.permute_dims(value, order) if order else value
            shapes[key] = placed

    outputs = without(tuple(range(len(shape))), axes)
    pooled_over = tuple([outputs[axis] for axis in pooled_axes(pooled, len(outputs))])
    layout = Layout(tuple(shapes.items()), tuple(sorted(axes)), pooled_over, nan_policy == "omit")
    return library, operands, layout


def gather(given: Arrays) -> tuple[Library, Arrays]:
    """The one library besides NumPy that the arguments use, and the arguments as real arrays."""
    library: Library = NUMPY
    owner, on_host = "", []
    for name, data in given.items():
        own = library_of(data)
        if own is NUMPY:
            on_host.append(name)
            continue
        if not own.is_real(data):
            raise _containers.not_real(name, f"{data.dtype} in a {type(data).__name__}")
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
            working = np.float64 if library.is_double else np.float32
            with np.errstate(all="ignore"):
                copy = np.array(x, dtype=bool if x.dtype == bool else working, order="C")
            moved[name] = library.from_host(copy)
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


def pooled_axes(pooled: Pooled, ndim: int) -> Axes:
    """The axes to pool, among the `ndim` of an unpooled result."""
    if isinstance(pooled, (bool, np.bool_)):
        return tuple(range(ndim)) if pooled else ()
    if not isinstance(pooled, (tuple, list)):
        raise TypeError(
            f"pooled must be True, False or a tuple of result axes such as (-1,), not {pooled!r}"
        )
    return tuple(sorted(check_axes("pooled", pooled, ndim)))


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


def _place(name: str, x: Array, shape: Shape, axes: Axes) -> tuple[str, Axes, Shape]:
    """An argument's role, the order its axes need if not their own, and its shape beside y_true."""
    own = tuple(x.shape)
    paired = own == shape or (len(own) + len(shape) == 3 and (*own, 1)[:2] == (*shape, 1)[:2])
    if name == "baseline":
        if paired:
            return "forecast", (), shape
        if _broadcasts(own, shape) and all(own[axis] == 1 for axis in axes):
            return name, (), own  # a mean taken with keepdims
        outputs = without(shape, axes)
        placed = list(baseline_shape(own, outputs))
        for axis in sorted(axes):
            placed.insert(axis, 1)
        return name, (), tuple(placed)

    role = "numeric_where" if name == "where" and x.dtype != library_of(x).xp.bool else name
    if paired:
        return role, (), shape
    if name == "y_pred":
        raise ValueError(
            f"y_true has shape {shape} and y_pred {own}: they must be the same, since nothing is "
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


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True))
