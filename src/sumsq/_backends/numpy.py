"""NumPy, the one library whose values can be looked at for free."""

import math
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.types import Array, Arrays, Axes, Shape
from .base import Library
from .memory import BFLOAT16, Memory


class NumPy(Library):
    values_are_concrete = has_kernels = True
    chunk, memory = 2**15, Memory()

    def from_host(self, x: Array) -> Array:
        return x

    def to_host(self, x: Array) -> Array:
        return np.asarray(x)

    def unwrap(self, x: Array) -> Array:
        return x[()]

    def drop_axes(self, x: Array, axes: Axes) -> Array:
        return x.squeeze(axes)[()]

    def is_coarse(self, x: Array) -> bool:
        return bool(x.dtype.kind in "fV" and x.itemsize < 8)

    def is_integral(self, x: Array) -> bool:
        return x.dtype.kind in "biu" or x.size == 0  # an empty list becomes floats

    def readable(self, x: Array) -> Array:
        """In a dtype that NumPy can convert."""
        if x.dtype == BFLOAT16:
            return (x.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return x

    def cast(self, x: Array) -> Array:
        return self.readable(x).astype(np.float64, order="C", copy=False)

    def full(self, shape: Shape, value: float) -> Array:
        return np.full(shape, value, np.float64) if value else np.zeros(shape)

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        if isinstance(chosen, np.ndarray) and self.known_all_true(condition):
            return chosen
        if isinstance(other, float) and other == 0:
            if isinstance(chosen, float) and chosen == 1:
                return condition.astype(np.float64)
            # np.where branches on each element, which is slow under a random mask.
            return (np.asarray(chosen).view(np.int64) * condition.astype(np.int64)).view(np.float64)
        return np.where(condition, chosen, other)

    def known_all_true(self, condition: Array) -> bool:
        return bool(np.count_nonzero(condition) == condition.size)

    def sum_products(self, terms: Iterable[tuple[Any, ...]], axis: int) -> Arrays:
        # The ufuncs themselves: np.sum's wrapper takes longer than a small sum does.
        ufuncs: dict[int, Any] = {1: np.add.reduce, 2: np.vecdot}
        return {name: ufuncs[len(x)](*x, axis=axis, keepdims=True) for name, *x in terms}

    def sum_by_index(self, x: Array, index: Array, size: int) -> Array:
        width = math.prod(x.shape[1:])
        if width != 1:  # ufunc.at is fast along one axis only
            index = (index[:, None] * width + np.arange(width)).ravel()
        sums = np.zeros(size * width, x.dtype)
        np.add.at(sums, index, x.ravel())
        return sums.reshape(size, *x.shape[1:])


def _sum(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    return np.add.reduce(x, axis, keepdims=keepdims)


def _stack(arrays: list[Array], axis: int = 0) -> Array:
    return np.stack(arrays, axis) if axis else np.array(arrays)


# NumPy, less two wrappers that outlast their work on small arrays, and with a name that 2.0 lacks.
_NAMESPACE = types.ModuleType("numpy")
vars(_NAMESPACE).update(vars(np), sum=_sum, stack=_stack, cumulative_sum=np.cumsum)
NUMPY = NumPy(_NAMESPACE, None, np.float64)
