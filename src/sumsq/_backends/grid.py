"""Dask graphs: a task for each chunk, a tree of merges, and arrays of the results."""

import functools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import normalize_token
from dask.core import flatten

from .._base.shapes import UNKNOWN, shape_of
from .._base.types import Array, Axes
from . import NUMPY, library_of

_FAN_IN = 16  # results that one task merges


class Grid(NamedTuple):
    """Tasks along some axes, whose results may be any objects."""

    tasks: Array  # a Dask array in form only: each block is one task's result
    axes: Axes  # along all others, there is one block
    meta: Array  # an empty array of the chunks' type

    @classmethod
    def map(
        cls,
        function: Callable[..., Any],
        arrays: Sequence[Array],
        axes: Axes,
        shared: Sequence[Array] = (),
    ) -> "Grid":
        """`function(*chunks, *shared)`, for Dask or host arrays cut alike along `axes` alone."""
        arrays = [_joined(x, axes) for x in arrays]
        cuts = {axis: _finest_chunks(arrays, axis) for axis in axes}
        inputs = [_cut(x, cuts) for x in arrays] + [_cut(x, {}) for x in shared]
        # Shared arrays have axes of their own: older Dask errs in fusing ones that it broadcasts.
        starts = [0] * len(arrays) + [max(x.ndim for x in arrays)] * len(shared)
        labels = [tuple(range(k, k + x.ndim)) for k, x in zip(starts, inputs, strict=True)]
        tasks = dask.array.blockwise(
            function,
            tuple(sorted(set().union(*labels))),
            *[item for pair in zip(inputs, labels, strict=True) for item in pair],
            align_arrays=False,
            adjust_chunks=cuts,
            token="sumsq",
            meta=np.empty(0),
        )
        on_device = (x for x in map(meta_from_array, inputs) if library_of(x) is not NUMPY)
        return cls(tasks, axes, next(on_device, np.empty(0)))

    def then(self, function: Callable[[Any], Any]) -> "Grid":
        return self._replace(tasks=self.tasks.map_blocks(function, meta=np.empty(0)))

    def merged(self, merge: Callable[[list[Any]], Any], axes: Axes) -> "Grid":
        """Without some axes, along which `merge` joins the results in a fixed order."""
        step = functools.partial(_merge_nested, merge)
        tasks = dask.array.reduction(
            self.tasks,
            step,
            step,
            axes,
            keepdims=True,
            dtype=float,
            split_every=_FAN_IN,
            name="sumsq-merge",
            concatenate=False,
        )
        return self._replace(tasks=tasks, axes=tuple([a for a in self.axes if a not in axes]))

    def as_arrays(self, like: Any, leading: int = 0, keys: tuple[Any, ...] = ()) -> Any:
        """The results, which are arrays or dicts or lists of them, as Dask arrays.

        `like` is one such result. The axes of the grid follow some `leading` ones.
        """
        if isinstance(like, dict):
            return {k: self.as_arrays(x, leading, (*keys, k)) for k, x in like.items()}
        if isinstance(like, list):
            return [self.as_arrays(x, leading, (*keys, k)) for k, x in enumerate(like)]
        labels = list(range(self.tasks.ndim, self.tasks.ndim + like.ndim))
        labels[leading : leading + len(self.axes)] = self.axes
        # For each axis that it drops, blockwise wraps the block in a list.
        path = (0,) * (self.tasks.ndim - len(self.axes)) + keys
        return dask.array.blockwise(
            functools.partial(functools.reduce, operator.getitem, path),
            tuple(labels),
            self.tasks,
            tuple(range(self.tasks.ndim)),
            new_axes={k: n for k, n in zip(labels, like.shape, strict=True) if k not in self.axes},
            align_arrays=False,
            token="sumsq-result",
            meta=meta_from_array(self.meta, like.ndim, like.dtype),
        )


def _merge_nested(merge: Callable[[list[Any]], Any], nested: Any, **_: Any) -> Any:
    parts = list(flatten([nested]))
    return merge(parts) if parts[1:] else parts[0]


def is_cut(x: Array, axis: int) -> bool:
    return isinstance(x, dask.array.Array) and x.numblocks[axis] > 1


def _joined(x: Array, axes: Axes) -> Array:
    """`x` in chunks of a fair size, with just one along the other axes and any too short to cut."""
    shape = shape_of(x)
    whole = [a for a, n in enumerate(shape) if is_cut(x, a) and (a not in axes or n in (0, 1))]
    if not whole:
        return x
    free = [] if 0 in shape else [a for a in axes if shape[a] != UNKNOWN]
    return x.rechunk(dict.fromkeys(free, "auto") | dict.fromkeys(whole, -1))


def _finest_chunks(arrays: Sequence[Array], axis: int) -> tuple[int, ...]:
    own = [x.chunks[axis] if is_cut(x, axis) else (x.shape[axis],) for x in arrays]
    finest: tuple[int, ...] = max(own, key=lambda chunks: (len(chunks), chunks != (1,)))
    return finest


def _cut(x: Array, cuts: dict[int, Any]) -> Array:
    """`x` as a Dask array with these chunks, and one chunk along other axes and broadcast ones."""
    chunks = tuple([cuts.get(axis, (n,)) if n != 1 else (1,) for axis, n in enumerate(x.shape)])
    if isinstance(x, dask.array.Array):
        return x if x.chunks == chunks else x.rechunk(chunks)
    return dask.array.from_array(np.asarray(x).view(_InPlace), chunks, name=False)


class _InPlace(np.ndarray):
    """A host array that `from_array` neither copies nor hashes: it may be a file."""

    def copy(self, order: Any = "C") -> Any:
        # Of a plain array, a worker is sent only its own chunks, but query planning would hash it.
        return self if dask.config.get("array.query-planning", None) else np.asarray(self)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


normalize_token.register(_InPlace, lambda _: uuid.uuid4().hex)
