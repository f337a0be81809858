"""What a compiled engine needs of the library that owns the arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from .._base.types import Array, Shape

SHORT = 8  # a kernel may be compiled for lengths and steps below this, and for no others


class Memory(Protocol):
    """Arrays as addresses and strides."""

    def kind_of(self, arrays: Sequence[Any]) -> Hashable | None:
        """All that a plan depends on: dtypes, `pattern_of` the lengths, and each `layout_of`.

        None unless all are plain arrays of this library, which can be read in place.
        """

    def dtype(self, x: Array) -> str:
        """The name of its dtype, such as "bfloat16"."""

    def address(self, x: Array) -> int:
        """Of its first element."""

    def words(self, arrays: Sequence[Array]) -> list[int]:
        """The address of each array, followed by its strides."""

    def unit(self, itemsize: int) -> int:
        """The bytes in which strides are counted."""

    def empty(self, shape: Sequence[int]) -> Array:
        """A C-ordered float64 array."""

    def empty_like(self, x: Array) -> Array:
        """An array with the shape, dtype and order of axes of `x`."""

    def maker(self, shape: Shape, moved: int) -> Callable[[], Array]:
        """A quick way to `empty(shape)`, with so many of its first axes moved to the end."""


class GpuMemory(Memory, Protocol):
    """It allocates, and launches, on the caller's stream."""

    def launch(self, source: str, name: str, options: tuple[str, ...], *arguments: Any) -> None:
        """`cupy.RawKernel(source, name, options)(*arguments)`."""


def pattern_of(lengths: Sequence[int]) -> Shape:
    """Which lengths are equal, and the short ones themselves: (32, 3, 32) gives (8, 3, 8)."""
    return tuple([n if n < SHORT else SHORT + lengths.index(n) for n in lengths])


@functools.lru_cache(256)
def layout_of(shape: Shape, strides: Shape, itemsize: int) -> Hashable:
    """The short strides, the order of all, and which axes continue which."""
    limit = SHORT * itemsize
    pairs = [
        (abs(outer) < abs(inner), outer == inner * n)
        for outer in strides
        for inner, n in zip(strides, shape, strict=True)
    ]
    return *[stride if 0 <= stride < limit else limit for stride in strides], *pairs
