"""Arithmetic on shapes."""

import math

from .types import Array, Axes, Shape

UNKNOWN = -1  # a length that Dask has yet to compute


def shape_of(x: Array) -> Shape:
    return tuple([UNKNOWN if isinstance(n, float) else n for n in x.shape])


def without(shape: Shape, axes: Axes) -> Shape:
    return tuple([n for axis, n in enumerate(shape) if axis not in axes])


def collapsed(shape: Shape, axes: Axes) -> Shape:
    """`shape` with length 1 along `axes`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def size_along(shape: Shape, axes: Axes) -> int:
    return math.prod([shape[axis] for axis in axes])
