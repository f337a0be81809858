"""Dask: every step runs inside a task, in the library of the chunks."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import array_api_compat.dask.array
import dask
import dask.array
import numpy as np

from .._shapes import without
from .._types import Array, Arrays, Axes
from . import NUMPY, library_of
from .base import Library


class Dask(Library):
    is_lazy: ClassVar[bool] = True

    def run(self, function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
        """As one task, for small arrays. A run on zeros shows the form of the result."""
        like = NUMPY.run(function, *_map(lambda x: np.zeros(x.shape, x.dtype), arrays), **static)
        task = dask.delayed(functools.partial(_run, function, static))
        return from_delayed(task(*as_delayed(arrays)), like)

    def by_rows(self, function: Callable[..., Array], x: Array, width: int, *small: Array) -> Array:
        rows = x.rechunk({1: -1}) if x.numblocks[1] > 1 else x
        task = functools.partial(_run, function, {})
        return rows.map_blocks(
            task, *as_delayed(small), chunks=(x.chunks[0], (width,)), dtype=float
        )

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        return dask.array.map_blocks(function, *arrays, dtype=float)

    def by_outputs(
        self, function: Callable[..., Any], ndim: int, dropped: Axes, *arrays: Array, **static: Any
    ) -> Any:
        kept = without(tuple(range(ndim)), dropped)
        # A run on one output shows the form of the result.
        one = [np.zeros((1,) * ndim + x.shape[ndim:], x.dtype) for x in arrays]
        like = NUMPY.run(function, *one, **static)
        trailing = () if isinstance(like, dict) else like.shape[len(kept) :]
        new_axes = {f"new {axis}": n for axis, n in enumerate(trailing)}
        indexed = []
        for place, x in enumerate(arrays):
            indexed += [x, [f"{a}" if a < ndim else f"{place} {a}" for a in range(x.ndim)]]
        meta = dask.array.utils.meta_from_array(arrays[0], len(kept) + len(trailing), float)
        results = dask.array.blockwise(
            functools.partial(_run, function, static),
            (*map(str, kept), *new_axes),
            *indexed,
            new_axes=new_axes,
            concatenate=True,
            token="sumsq",
            meta=meta,
        )
        if not isinstance(like, dict):
            return results
        # Its blocks are dicts.
        index, picks = tuple(range(len(kept))), {name: operator.itemgetter(name) for name in like}
        return {
            name: dask.array.blockwise(pick, index, results, index, meta=meta, align_arrays=False)
            for name, pick in picks.items()
        }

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


def as_delayed(arrays: Any) -> Any:
    """Each array whole. Optimising them one by one would compute what they share for each."""
    return _map(lambda x: x.rechunk(-1).to_delayed(optimize_graph=False).item(), arrays)


def from_delayed(value: Any, like: Any) -> Any:
    """A delayed array, or a dict or list of them, as Dask arrays with the form of `like`."""
    if isinstance(like, dict):
        return {name: from_delayed(value[name], x) for name, x in like.items()}
    if isinstance(like, list):
        return [from_delayed(value[place], x) for place, x in enumerate(like)]
    return dask.array.from_delayed(value, like.shape, like.dtype)


def _run(function: Callable[..., Any], static: dict[str, Any], *arrays: Any) -> Any:
    first = arrays[0] if arrays else np.zeros(0)
    library = library_of(next(iter(first.values())) if isinstance(first, dict) else first)
    return library.run(function, *arrays, **static)


DASK = Dask(array_api_compat.dask.array, None, np.float64)
