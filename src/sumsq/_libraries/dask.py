"""Dask: every step runs inside a task, in the library of the chunks."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import array_api_compat.dask.array
import dask
import dask.array
import numpy as np

from .._shapes import without
from .._types import Array, Arrays, Axes
from . import library_of
from .base import Library


class Dask(Library):
    is_lazy: ClassVar[bool] = True

    def by_outputs(
        self, function: Callable[..., Any], ndim: int, dropped: Axes, *arrays: Array, **static: Any
    ) -> Any:
        kept = without(tuple(range(ndim)), dropped)
        # A run on one output shows the form of the result.
        one = [np.zeros((1,) * ndim + x.shape[ndim:]) for x in arrays]
        like = library_of(one[0]).run(function, *one, **static)
        trailing = (len(like),) if isinstance(like, dict) else like.shape[len(kept) :]
        new_axes = {f"new {axis}": n for axis, n in enumerate(trailing)}
        indexed = []
        for place, x in enumerate(arrays):
            indexed += [x, [f"{a}" if a < ndim else f"{place} {a}" for a in range(x.ndim)]]
        results = dask.array.blockwise(
            functools.partial(_run_on_blocks, function, static),
            (*map(str, kept), *new_axes),
            *indexed,
            new_axes=new_axes,
            concatenate=True,
            token="sumsq",
            meta=dask.array.utils.meta_from_array(arrays[0], len(kept) + len(trailing), float),
        )
        if isinstance(like, dict):
            return {name: results[..., place] for place, name in enumerate(like)}
        return results

    def from_host(self, x: Array) -> Array:
        return dask.array.from_array(x)

    def to_host(self, x: Array) -> Array:
        x = x.compute()
        return library_of(x).to_host(x)

    def all_to_host(self, arrays: Arrays) -> Arrays | None:
        (computed,) = dask.compute(arrays)  # together, so that the data is read once
        return {name: library_of(x).to_host(x) for name, x in computed.items()}

    def is_real(self, x: Array) -> bool:
        return bool(np.can_cast(x.dtype, np.longdouble))


def _run_on_blocks(function: Callable[..., Any], static: dict[str, Any], *blocks: Array) -> Array:
    library = library_of(blocks[0])
    result = library.run(function, *map(library.xp.asarray, blocks), **static)
    return library.xp.stack(list(result.values()), axis=-1) if isinstance(result, dict) else result


DASK = Dask(array_api_compat.dask.array, None, np.float64)
