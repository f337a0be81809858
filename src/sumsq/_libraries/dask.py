"""Dask: every step runs inside a task, in the library of the chunks."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import array_api_compat.dask.array
import dask
import dask.array
import numpy as np

from .._engines.graph import Tasks
from .._types import Array, Arrays, Axes
from . import NUMPY, library_of
from .base import Library


class Dask(Library):
    is_lazy: ClassVar[bool] = True

    def run(self, function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
        """As one task, for small arrays."""
        return self.by_outputs(function, 0, (), *arrays, **static)

    def by_outputs(
        self, function: Callable[..., Any], ndim: int, dropped: Axes, *arrays: Any, **static: Any
    ) -> Any:
        leaves: list[Array] = []
        structure = _map(lambda x: leaves.append(x), arrays)
        if not leaves:
            return self.from_host(NUMPY.run(function, **static))
        task = functools.partial(_run, function, static, structure)
        # A run on one output shows the form of the result.
        like = task(*[np.zeros((1,) * ndim + x.shape[ndim:], x.dtype) for x in leaves])
        kept = tuple([axis for axis in range(ndim) if axis not in dropped])
        return Tasks.for_blocks(task, leaves, kept).as_arrays(like)

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        return dask.array.map_blocks(function, *arrays, dtype=float)

    def from_host(self, x: Array) -> Array:
        return dask.array.from_array(x)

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
    waiting = iter(leaves)
    return library_of(leaves[0]).run(function, *_map(lambda _: next(waiting), structure), **static)


DASK = Dask(array_api_compat.dask.array, None, np.float64)
