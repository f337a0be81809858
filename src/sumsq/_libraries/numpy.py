"""NumPy, the one library whose values can be looked at for free."""

import math
import types
from typing import Any, ClassVar

import numpy as np

from .._core.terms import Factors
from .._types import Array, Arrays, Axes, Shape
from .base import Library

# NumPy has no bfloat16: tensors of it are viewed as their bits under this dtype.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


class NumPy(Library):
    can_look: ClassVar[bool] = True

    @property
    def chunk(self) -> float:
        return 2**15

    def host_views(self, arrays: Arrays, elements: int = 0) -> Arrays:
        return arrays

    def from_views(self, results: Arrays) -> Arrays:
        return results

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

    def cast(self, x: Array) -> Array:
        if x.dtype == BFLOAT16:
            x = (x.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return x.astype(np.float64, order="C", copy=False)

    def full(self, shape: Shape, value: float) -> Array:
        return np.full(shape, value, np.float64) if value else np.zeros(shape)

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        if isinstance(chosen, np.ndarray) and self.surely(condition):
            return chosen
        if isinstance(other, float) and other == 0:
            if isinstance(chosen, float) and chosen == 1:
                return condition.astype(np.float64)
            # np.where branches on each element, which is slow under a random mask.
            return (np.asarray(chosen).view(np.int64) * condition.astype(np.int64)).view(np.float64)
        return np.where(condition, chosen, other)

    def surely(self, condition: Array) -> bool:
        return bool(np.count_nonzero(condition) == condition.size)

    def sum_products(self, factors: Factors, axis: int) -> Arrays:
        # The ufuncs themselves: np.sum's wrapper takes longer than a small sum does.
        ufuncs: dict[int, Any] = {1: np.add.reduce, 2: np.vecdot}
        return {name: ufuncs[len(term)](*term, axis=axis, keepdims=True) for name, term in factors}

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
