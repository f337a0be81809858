"""Arithmetic on shapes."""

import math
import operator
from collections.abc import Callable

from .types import Array, Axes, Shape

UNKNOWN = -1  # a length that Dask has yet to compute


def shape_of(x: Array) -> Shape:
    return tuple([UNKNOWN if isinstance(n, float) else n for n in x.shape])


def without(shape: Shape, axes: Axes) -> Shape:
    return tuple([n for axis, n in enumerate(shape) if axis not in axes])


def picker(axes: Axes) -> Callable[[Shape], Shape]:
    """The quickest way from a shape to its lengths along these axes."""
    if axes[1:]:
        return operator.itemgetter(*axes)
    return operator.itemgetter(slice(axes[0], axes[0] + 1) if axes else slice(0))


def collapsed(shape: Shape, axes: Axes) -> Shape:
    """`shape` with length 1 along `axes`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def size_along(shape: Shape, axes: Axes) -> int:
    return math.prod([shape[axis] for axis in axes])
