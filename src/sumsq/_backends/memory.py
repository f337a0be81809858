"""What a compiled engine needs of the library that owns the arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._base.types import Array, Shape

SHORT = 8  # a kernel may be compiled for lengths and steps below this, and for no others
# NumPy has no bfloat16: tensors of it are viewed as their bits under this dtype.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
ITEMSIZES = {"bool": 1, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
ITEMSIZES |= {f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)}


class Memory:
    """Arrays as addresses and strides. This one has NumPy's."""

    xp: Any = np
    counts_bytes = True  # in strides, and not elements
    # On a GPU: `cupy.RawKernel(source, name, options)(*arguments)`, on the caller's stream.
    launch: Any = None

    def kind_of(self, arrays: Sequence[Any]) -> Hashable | None:
        """All that a plan depends on: dtypes, `pattern_of` the lengths, and each `layout_of`.

        None unless all are plain arrays of this library, which can be read in place.
        """
        kinds: list[Any] = []
        lengths: Shape = ()
        for x in arrays:
            if not isinstance(x, self.xp.ndarray):
                return None
            layout = x.flags.c_contiguous or layout_of(x.shape, x.strides, x.itemsize)
            kinds.append((type(x), x.dtype, x.ndim, layout))
            lengths += x.shape
        return tuple(kinds), pattern_of(lengths)

    def dtype(self, x: Array) -> str:
        return _name_of(x.dtype)

    def address(self, x: Array) -> int:
        return int(x.ctypes.data)

    def words(self, arrays: Sequence[Array]) -> list[int]:
        """The address of each array, followed by its strides."""
        return [word for x in arrays for word in (self.address(x), *x.strides)]

    def empty(self, shape: Sequence[int]) -> Array:
        """In float64 and C order."""
        return self.xp.empty(shape)

    def empty_like(self, x: Array) -> Array:
        """With the order of axes of `x`, too."""
        return self.xp.empty_like(x)

    def maker(self, shape: Shape, order: Shape) -> Callable[[], Array]:
        """A quick way to `empty(shape).transpose(order)`."""
        return lambda: self.empty(shape).transpose(order)

    def openmp(self) -> tuple[str, int] | None:
        """If the library keeps a team of OpenMP threads: a file that links to it, and its size."""
        return None


@functools.cache
def _name_of(dtype: Any) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name if dtype.isnative else "swapped"


@functools.lru_cache(256)
def pattern_of(lengths: Shape) -> Shape:
    """Which lengths are equal, and the short ones themselves: (32, 3, 32) gives (8, 3, 8)."""
    return tuple([n if n < SHORT else SHORT + lengths.index(n) for n in lengths])


@functools.lru_cache(256)
def layout_of(shape: Shape, strides: Shape, itemsize: int) -> Hashable:
    """The short strides, the order of all, and which axes continue which. Text keeps its hash."""
    limit = SHORT * itemsize
    pairs = [
        (abs(outer) < abs(inner), outer == inner * n)
        for outer in strides
        for inner, n in zip(strides, shape, strict=True)
    ]
    return str(([stride if 0 <= stride < limit else limit for stride in strides], pairs))
