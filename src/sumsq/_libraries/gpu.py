"""What the CUDA engine needs of the library that owns the arrays."""

import contextlib
from typing import Any, Protocol

from .._types import Array, Shape


class Gpu(Protocol):
    def dtype(self, x: Array) -> str:
        """The name of its dtype, such as "bfloat16"."""

    def strides(self, x: Array) -> Shape:
        """In bytes."""

    def address(self, x: Array) -> int:
        """Of its first element."""

    def empty(self, shape: Shape) -> Array:
        """A C-ordered float64 array, allocated on the caller's stream."""

    def on_callers_stream(self) -> contextlib.AbstractContextManager[Any]:
        """Makes the arrays' device, and the caller's stream on it, current for `kernel`."""

    def kernel(self, source: str, name: str, options: tuple[str, ...]) -> Any:
        """A `cupy.RawKernel`."""
