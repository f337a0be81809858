"""CuPy, which also compiles and launches the kernels for PyTorch."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import array_api_compat.cupy
import cupy

from .._types import Array, Arrays, Shape
from .base import Library, Result
from .gpu import Gpu

raw_kernel = functools.cache(cupy.RawKernel)


class CuPy(Library):
    @classmethod
    def on(cls, device: Any) -> "CuPy":
        return cls(_NAMESPACE, device, cupy.float64)

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        with self.device:  # CuPy computes on its current device, wherever the arrays are
            return function(self, *arrays, **static)

    def gpu(self, arrays: Arrays) -> Gpu | None:
        return None if cupy.cuda.runtime.is_hip else _CuPyGpu()

    def from_host(self, x: Array) -> Array:
        with self.device:
            return super().from_host(x)

    def to_host(self, x: Array) -> Array:
        return x.get()

    def is_real(self, x: Array) -> bool:
        return bool(x.dtype.kind != "c")

    def is_integral(self, x: Array) -> bool:
        return x.dtype.kind in "biu"  # isdtype rejects bfloat16

    def sum_by_index(self, x: Array, index: Array, size: int) -> Array:
        sums = cupy.zeros((size, *x.shape[1:]), x.dtype)
        cupy.add.at(sums, index, x)
        return sums


def _full_like(x: Array, fill_value: float, **options: Any) -> Array:
    with x.device:  # as the standard says; CuPy would take its current device
        return array_api_compat.cupy.full_like(x, fill_value, **options)


_NAMESPACE = types.ModuleType("cupy")
vars(_NAMESPACE).update(vars(array_api_compat.cupy), full_like=_full_like)


class _CuPyGpu:
    """Inside `CuPy.run`, the caller's device and stream are the current ones."""

    def dtype(self, x: Array) -> str:
        return str(x.dtype.name)

    def strides(self, x: Array) -> Shape:
        return tuple(x.strides)

    def address(self, x: Array) -> int:
        return int(x.data.ptr)

    def empty(self, shape: Shape) -> Array:
        return cupy.empty(shape, cupy.float64)

    def on_callers_stream(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def kernel(self, source: str, name: str, options: tuple[str, ...]) -> Any:
        return raw_kernel(source, name, options)
