"""Dask: every step runs inside a task, in the library of the chunks."""

import functools
import types
from collections.abc import Callable
from typing import Any

import array_api_compat.dask.array
import dask
import dask.array
import numpy as np

from .._base.shapes import shape_of
from .._base.types import Array, Arrays, Axes, Shape
from . import NUMPY, library_of
from .base import Library
from .grid import Grid


class Dask(Library):
    is_lazy = True

    def run(self, function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
        """As one task, for small arrays."""
        return self.by_outputs(function, 0, (), *arrays, **static)

    def by_outputs(
        self, function: Callable[..., Any], ndim: int, dropped: Axes, *arrays: Any, **static: Any
    ) -> Any:
        leaves: list[Array] = []
        structure = _map(leaves.append, arrays)
        if not leaves:
            return self.from_host(NUMPY.run(function, **static))
        task = functools.partial(_run, function, static, structure)
        # A run on one output shows the form of the result.
        like = task(*[np.zeros((1,) * ndim + x.shape[ndim:], x.dtype) for x in leaves])
        kept = tuple([axis for axis in range(ndim) if axis not in dropped])
        return Grid.map(task, leaves, kept).as_arrays(like)

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        return self.by_outputs(_on_host, arrays[0].ndim, (), *arrays, host_function=function)

    def from_host(self, x: Array) -> Array:
        return dask.array.from_array(x, -1)

    def to_host(self, x: Array) -> Array:
        x = x.compute()
        return library_of(x).to_host(x)

    def all_to_host(self, arrays: Arrays) -> Arrays | None:
        (computed,) = dask.compute(arrays)  # together, so that the data is read once
        return {name: library_of(x).to_host(x) for name, x in computed.items()}

    def is_integral(self, x: Array) -> bool:
        return x.dtype.kind in "biu"

    def is_real(self, x: Array) -> bool:
        return bool(np.can_cast(x.dtype, np.longdouble))


def _map(function: Callable[[Array], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _map(function, x) for name, x in tree.items()}
    return [_map(function, x) for x in tree] if isinstance(tree, (list, tuple)) else function(tree)


def _run(
    function: Callable[..., Any], static: dict[str, Any], structure: Any, *leaves: Array
) -> Any:
    """Inside a task, where host leaves follow those on a device."""
    library = next((own for own in map(library_of, leaves) if own is not NUMPY), NUMPY)
    moved = (
        x if library_of(x) == library else library.from_host(np.array(x, library.host_dtype))
        for x in leaves
    )
    return library.run(function, *_map(lambda _: next(moved), structure), **static)


def _on_host(library: Library, *arrays: Array, host_function: Callable[..., Array]) -> Array:
    return library.on_host(host_function, *arrays)


def reshape(x: Array, shape: Shape) -> Array:
    """`x` with other axes of length 1. By indexing, which copes with unknown lengths."""
    if shape_of(x) == shape:
        return x
    assert [n for n in shape_of(x) if n != 1] == [n for n in shape if n != 1]
    x = x[(*[0 if n == 1 else slice(None) for n in shape_of(x)], ...)]
    return x[tuple([None if n == 1 else slice(None) for n in shape])]


# Query planning has neither function.
_NAMESPACE = types.ModuleType("dask.array")
vars(_NAMESPACE).update(
    vars(array_api_compat.dask.array),
    reshape=reshape,
    permute_dims=lambda x, axes: x.transpose(axes),
)
DASK = Dask(_NAMESPACE, None, np.float64)
