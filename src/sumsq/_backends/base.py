"""The few things that the statistics need and the array API standard leaves to each library."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from .._base.shapes import without
from .._base.types import Array, Arrays, Axes, Shape
from .memory import Memory

Result = TypeVar("Result")


@dataclass(frozen=True)
class Library:
    """An array library on one device, with its working float. Serves any standard library."""

    xp: Any
    device: Any
    dtype: Any
    rounds_to_float32: bool = False  # its results, which then have that range

    # Whether values may steer Python code. Elsewhere that would stall a device or break a trace.
    values_are_concrete: ClassVar[bool] = False
    adds_in_a_tree: ClassVar[bool] = False  # along any axis, and never one term after another
    is_lazy: ClassVar[bool] = False
    has_compiler: ClassVar[bool] = False  # which `run` hands each call to
    has_kernels: ClassVar[bool] = False  # of ours, on some device: see `memory`

    # The working float, and sizes that suit the library

    @property
    def name(self) -> str:
        name: str = self.xp.__name__.removeprefix("array_api_compat.")
        return name if self.device is None else f"{name} on {self.device}"

    @property
    def is_double(self) -> bool:
        return bool(self.dtype != self.xp.float32)

    @property
    def host_dtype(self) -> Any:
        return np.float64 if self.is_double else np.float32

    @property
    def index_dtype(self) -> Any:
        return self.xp.int64 if self.is_double else self.xp.int32

    @property
    def limits(self) -> tuple[float, float]:
        """The smallest mean square whose terms keep their digits, and the largest."""
        if self.is_double and not self.rounds_to_float32:
            return 2.0**-970, sys.float_info.max
        return 2.0**-103, (2 - 2.0**-23) * 2.0**127

    @property
    def chunk(self) -> float:
        """How many elements one operation should take, so that its temporaries stay small."""
        return 2**25  # on a GPU, it must also outlast its launch

    @property
    def step(self) -> int:
        """How many elements each step of a loop should take, even one that is compiled."""
        return int(min(self.chunk, 2**25))

    # Where a computation runs

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        """`function(self, *arrays, **static)`, as one computation and without warnings."""
        with np.errstate(all="ignore"):
            return function(self, *arrays, **static)

    def by_outputs(
        self,
        function: Callable[..., Result],
        ndim: int,
        dropped: Axes,
        *arrays: Array,
        **static: Any,
    ) -> Result:
        """`run`, for a function that treats each output by itself, except along the `dropped` axes.

        The first `ndim` axes of every array are the outputs.
        """
        return self.run(function, *arrays, **static)

    @property
    def memory(self) -> Memory | None:
        """The means to run a kernel on its arrays where they lie."""
        return None

    def host_views(self, arrays: Arrays) -> Arrays | None:
        """The arrays as NumPy views, if nothing is lost by reading them that way."""
        return None

    def from_views(self, results: Arrays) -> Arrays:
        """New NumPy arrays that were computed from `host_views`, as arrays of this library."""
        return {name: self.from_host(x) for name, x in results.items()}

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """A NumPy function, in float64, whose result is shaped like the first array."""
        found = function(*[np.asarray(self.to_host(x), float) for x in arrays])
        return self.unwrap(self.from_host(np.asarray(found, self.host_dtype)))

    # Between the host and the device

    def traced_from_host(self, data: Any, is_integral: bool) -> Array | None:
        """Host data in this library, if a compiler that cannot follow NumPy is at work."""
        return None

    def from_host(self, x: Array) -> Array:
        """A NumPy array of booleans, int32 or the working float, as an array of this library."""
        if x.ndim == 0:  # a fill needs no copy to the device, which would wait for it
            return self.full((), float(x))
        return self.xp.asarray(x, device=self.device)

    def to_host(self, x: Array) -> Array | None:
        """The values as a NumPy array, or None where there are none yet, as in a trace."""
        return np.from_dlpack(x) if hasattr(x, "__dlpack__") else np.asarray(x)

    def all_to_host(self, arrays: Arrays) -> Arrays | None:
        found = {name: self.to_host(x) for name, x in arrays.items()}
        return None if any(x is None for x in found.values()) else found

    def put_beside(self, new: Array, x: Array) -> Array:
        """A new array of this library, on the device of `x`."""
        return new

    # Dtypes

    def is_real(self, x: Array) -> bool:
        return not self.xp.isdtype(x.dtype, "complex floating")

    def is_coarse(self, x: Array) -> bool:
        """Whether it holds floats of fewer than 64 bits."""
        return not self.is_integral(x) and x.dtype != self.xp.float64

    def is_integral(self, x: Array) -> bool:
        return bool(self.xp.isdtype(x.dtype, ("integral", "bool")))

    def cast(self, x: Array) -> Array:
        return self.xp.astype(x, self.dtype, copy=False)

    # Operations that the standard lacks, or that a library does better

    def full(self, shape: Shape, value: float) -> Array:
        return self.xp.full(shape, value, dtype=self.dtype, device=self.device)

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        """`xp.where` that takes two numbers too. The result may need broadcasting."""
        if isinstance(chosen, float):
            chosen = self.full((), chosen)
        return self.xp.where(condition, chosen, other)

    def unwrap(self, x: Array) -> Array:
        """`x` in the form in which the library's own reductions return it."""
        return x

    def drop_axes(self, x: Array, axes: Axes) -> Array:
        """`x` without some axes of length 1."""
        return self.xp.reshape(x, without(tuple(x.shape), axes))

    def stack_last(self, fields: list[Array], shape: Shape) -> Array:
        """Arrays of one shape, laid out along new trailing axes of the given shape."""
        stacked = self.xp.moveaxis(self.xp.stack(fields), 0, -1)
        return self.xp.reshape(stacked, (*fields[0].shape, *shape))

    def stack_fields(self, records: Sequence[Any]) -> Any:
        """Named tuples of arrays, as one of stacked arrays."""
        return type(records[0])(
            *[self.xp.stack(list(field)) for field in zip(*records, strict=True)]
        )

    def split(self, x: Array, length: int, axis: int = 0) -> list[Array]:
        before, size = (slice(None),) * axis, x.shape[axis]
        return [x[(*before, slice(k, min(k + length, size)), ...)] for k in range(0, size, length)]

    def take_rows(self, x: Array, index: Array) -> Array:
        """`x[index]`, for indices that are in range and not negative."""
        return self.xp.take(x, index, axis=0)

    def sum_by_index(self, x: Array, index: Array, size: int) -> Array:
        """`size` rows, each the sum of the rows of `x` that have its index.

        The standard cannot write at indices, so this sorts and scans.
        """
        xp, column = self.xp, (-1,) + (1,) * (x.ndim - 1)
        order, wanted = xp.argsort(index), xp.arange(size, dtype=index.dtype, device=self.device)
        zeros = xp.zeros((1, *x.shape[1:]), dtype=x.dtype, device=self.device)
        index = xp.concat([wanted[:1] - 1, self.take_rows(index, order)])
        x, shift = xp.concat([zeros, self.take_rows(x, order)]), 1
        while shift < index.shape[0]:
            same = xp.reshape(index[shift:] == index[:-shift], column)
            earlier = xp.where(same, x[:-shift, ...], zeros)
            x, shift = xp.concat([x[:shift, ...], x[shift:, ...] + earlier]), 2 * shift
        last = xp.searchsorted(index, wanted, side="right") - 1
        is_present = xp.reshape(self.take_rows(index, last) == wanted, column)
        return xp.where(is_present, self.take_rows(x, last), zeros)

    def sum_products(self, terms: Iterable[tuple[Any, ...]], axis: int) -> Arrays:
        """`sum(a)` or `sum(a * b)` along `axis`, which is kept, for each `(name, a[, b])`."""
        return {
            name: self.xp.sum(x[0] * x[1] if x[1:] else x[0], axis=axis, keepdims=True)
            for name, *x in terms
        }

    def inverse_cholesky(self, x: Array) -> Array:
        """The inverse of the upper Cholesky factor, without a check that would wait for it."""
        return self.xp.linalg.inv(self.xp.linalg.cholesky(x).T)

    # Branches and loops, which a trace or a device cannot take from Python

    def known_all_true(self, condition: Array) -> bool:
        """True if the condition is known, at no cost in waiting, to hold everywhere."""
        return False

    def chunks(self, arrays: Arrays, rows: float, axis: int = 0) -> list[Arrays]:
        """The arrays, cut as the first is along an axis, except those that broadcast there."""
        if next(iter(arrays.values())).shape[axis] <= rows:
            return [dict(arrays)]
        cut = {k: self.split(x, int(rows), axis) for k, x in arrays.items() if x.shape[axis] > 1}
        return [arrays | dict(zip(cut, x, strict=True)) for x in zip(*cut.values(), strict=True)]

    def scan(self, step: Callable[..., Any], state: Any, items: tuple[Array, ...]) -> Any:
        """As `jax.lax.scan`, for steps that each give one array."""
        outputs = []
        for k in range(items[0].shape[0]):
            state, output = step(state, tuple([x[k, ...] for x in items]))
            outputs.append(output)
        return state, self.xp.stack(outputs)

    # What a derivative or a compiler may see

    def needs_gradient(self, x: Array) -> bool:
        """Whether backward-mode differentiation is recording what is done with `x`."""
        return False

    def constant(self, x: Array) -> Array:
        """`x` without a gradient."""
        return x

    def opaque(self, x: Array) -> Array:
        """`x`, with how it was computed hidden from a compiler's algebra."""
        return x

    def divide(self, numerator: Array, denominator: Array) -> Array:
        """Division whose gradient does not square the denominator."""
        return numerator / denominator

    def unless_differentiated(
        self, plain: Callable[[Arrays], Result], smooth: Callable[[Arrays], Result], arrays: Arrays
    ) -> Result:
        """`plain(arrays)`, but the equal `smooth(arrays)` wherever a derivative is taken."""
        return plain(arrays)
