"""CuPy, which also compiles and launches the kernels for PyTorch."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.cupy
import cupy

from .._base.types import Array
from .base import Library, Result
from .memory import Memory

raw_kernel = functools.cache(cupy.RawKernel)


class CuPy(Library):
    has_kernels = True

    @classmethod
    def on(cls, device: Any) -> "CuPy":
        return cls(_NAMESPACE, device, cupy.float64)

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        with self.device:  # CuPy computes on its current device, wherever the arrays are
            return function(self, *arrays, **static)

    @property
    def memory(self) -> Memory | None:
        return None if cupy.cuda.runtime.is_hip else _MEMORY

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


class _CuPyMemory(Memory):
    """Inside `CuPy.run`, the caller's device and stream are the current ones."""

    xp = cupy

    def kind_of(self, arrays: Sequence[Any]) -> Any:
        is_current = all(
            isinstance(x, cupy.ndarray) and x.device == cupy.cuda.Device() for x in arrays
        )
        return super().kind_of(arrays) if is_current else None

    def address(self, x: Array) -> int:
        return int(x.data.ptr)

    def launch(self, source: str, name: str, options: tuple[str, ...], *arguments: Any) -> None:
        raw_kernel(source, name, options)(*arguments)


_MEMORY = _CuPyMemory()
