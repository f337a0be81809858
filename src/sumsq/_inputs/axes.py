"""Which axes hold samples, and which are pooled."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Axes, Axis, Pooled, Shape

GROUP_AXIS = -1  # among the axes of y_true, which lacks it


class Layout(NamedTuple):
    """The structure of a call, apart from its values. Axes are those of `y_true`."""

    shapes: tuple[tuple[str, Shape], ...]  # each operand's, with the axes of y_true, which is first
    axes: Axes
    pooled: Axes
    omit_nan: bool
    num_groups: int | None

    @property
    def shape(self) -> Shape:
        return self.shapes[0][1]

    @property
    def merged(self) -> Axes:
        """The axes that the results lack."""
        return self.axes + self.pooled

    @property
    def pooled_results(self) -> Axes:
        """The pooled axes among those of a result, of which any groups are the first."""
        first = int(self.num_groups is not None)
        return tuple([first + axis - sum([a < axis for a in self.axes]) for axis in self.pooled])


def sample_axes(axis: Axis, shape: Shape, target: str = "y_true") -> Axes:
    """The sample axes, not negative, in the order given."""
    ndim = len(shape)
    if ndim == 0:
        raise ValueError(f"{target} is a single number: pass an array of samples")
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, str) and axis == "auto":
        if ndim > 2:
            raise ValueError(
                f"{target} has shape {shape}, so say which axes hold samples: "
                f"axis={tuple(range(ndim - 1))} gives a result per last-axis feature, "
                "axis=0 one per position, and axis=None one for all the values together"
            )
        return (0,)
    axes = check_axes("axis", axis, ndim)
    if not axes:
        raise ValueError("axis is empty: name at least one sample axis, or pass None for all")
    return axes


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
            f"pooled={pooled} names the group axis, which is never pooled: name only the other "
            f"axes, not {group_axis}"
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
