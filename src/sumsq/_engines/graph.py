"""The engine for Dask arrays: a task for each block, a tree of merges, and arrays of the results.

The few layers above the blocks are written by hand, in a tenth of the time that `delayed` takes.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from .._shapes import UNKNOWN, shape_of
from .._types import Array, Axes

_FAN_IN = 16  # results that one task merges

Index = tuple[int, ...]


class Tasks(NamedTuple):
    """A grid of tasks, whose results may be any objects."""

    graph: HighLevelGraph
    name: str  # of the last layer
    keys: dict[Index, Any]
    chunks: dict[int, Any]  # of the arrays, along each axis of the grid
    meta: Array

    @classmethod
    def for_blocks(
        cls,
        function: Callable[..., Any],
        arrays: Sequence[Array],
        axes: Axes,
        shared: Sequence[Array] = (),
    ) -> "Tasks":
        """`function(*blocks, *shared)`, for blocks cut alike along `axes`, and no others."""
        labelled = []
        for place, x in enumerate(arrays):
            labels = [f"{a}" if a in axes else f"{place} {a}" for a in range(x.ndim)]
            labelled += [_whole_across(x, axes), labels]
        _, aligned = dask.array.core.unify_chunks(*labelled, warn=False)
        inputs = [*aligned, *[_whole_across(x, ()) for x in shared]]
        every = range(max(x.ndim for x in inputs))
        mapped = dask.array.blockwise(
            function,
            every,
            *[item for x in inputs for item in (x, range(x.ndim))],
            align_arrays=False,
            token="sumsq",
            meta=arrays[0]._meta,
        )
        keys = {
            tuple([index[axis] for axis in axes]): (mapped.name, *index)
            for index in itertools.product(*map(range, mapped.numblocks))
        }
        chunks = {a: next((x.chunks[a] for x in aligned if x.shape[a] != 1), (1,)) for a in axes}
        return cls(mapped.dask, mapped.name, keys, chunks, mapped._meta)

    def then(self, function: Callable[[Any], Any]) -> "Tasks":
        return self._layer(f"sumsq-{tokenize(self.name, function)}", function, self.keys)

    def merged(self, merge: Callable[[list[Any]], Any], axes: Axes) -> "Tasks":
        """Without some axes, along which `merge` joins the results in a fixed order."""
        kept = [place for place, axis in enumerate(self.chunks) if axis not in axes]
        tasks, keys = self, dict[Index, list[Any]]()
        for index, key in self.keys.items():
            keys.setdefault(tuple([index[place] for place in kept]), []).append(key)
        while (count := len(next(iter(keys.values())))) > 1:
            starts = range(0, count, _FAN_IN)
            parts = {(*at, k): own[k : k + _FAN_IN] for at, own in keys.items() for k in starts}
            tasks = tasks._layer(f"sumsq-merge-{tokenize(tasks.name, merge, axes)}", merge, parts)
            keys = {at: [tasks.keys[(*at, k)] for k in starts] for at in keys}
        chunks = {axis: own for axis, own in self.chunks.items() if axis not in axes}
        return tasks._replace(keys={at: own[0] for at, own in keys.items()}, chunks=chunks)

    def as_arrays(self, like: Any, leading: int = 0) -> Any:
        """The results, which are arrays or a dict or list of them, as Dask arrays.

        `like` is one such result. The axes of the grid follow some `leading` ones.
        """
        if not isinstance(like, (dict, list)):
            return self._as_array("result", _same, like, leading)
        picks = like if isinstance(like, dict) else range(len(like))
        found = {k: self._as_array(k, operator.itemgetter(k), like[k], leading) for k in picks}
        return found if isinstance(like, dict) else list(found.values())

    def _as_array(
        self, label: object, pick: Callable[[Any], Array], like: Array, leading: int
    ) -> Array:
        before, after = like.shape[:leading], like.shape[leading + len(self.chunks) :]
        keys = {(0,) * len(before) + at + (0,) * len(after): key for at, key in self.keys.items()}
        picked = self._layer(f"{label}-{self.name}", pick, keys)
        chunks = (*[(n,) for n in before], *self.chunks.values(), *[(n,) for n in after])
        return dask.array.Array(picked.graph, picked.name, chunks, like.dtype, self.meta)

    def _layer(
        self, name: str, function: Callable[[Any], Any], arguments: dict[Index, Any]
    ) -> "Tasks":
        layer = MaterializedLayer({(name, *at): (function, x) for at, x in arguments.items()})
        graph = HighLevelGraph(
            {**self.graph.layers, name: layer}, {**self.graph.dependencies, name: {self.name}}
        )
        return self._replace(graph=graph, name=name, keys={at: (name, *at) for at in arguments})


def _same(x: Array) -> Array:
    return x


def _whole_across(x: Array, axes: Axes) -> Array:
    """`x` with one chunk along all other axes and those of length 1, and chunks of a fair size."""
    cut = [axis for axis in range(x.ndim) if x.numblocks[axis] > 1]
    others = [axis for axis in cut if axis not in axes or x.shape[axis] == 1]
    if not others:
        return x
    known = [axis for axis in axes if shape_of(x)[axis] != UNKNOWN]
    return x.rechunk(dict.fromkeys(known, "auto") | dict.fromkeys(others, -1))
