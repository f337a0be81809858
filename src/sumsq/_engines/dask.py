"""The engine for Dask arrays: another engine for each chunk, and a tree of merges above."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import Library, library_of
from .._backends.dask import DASK, reshape
from .._backends.grid import Grid, is_cut
from .._base.samples import Samples
from .._base.shapes import UNKNOWN, shape_of, without
from .._base.types import Array, Arrays, Axes, Shape
from .._inputs import containers
from .._inputs.gathering import gather, move_to
from .._stats.statistic import Statistic, as_it_is, as_samples
from .array_api import ArrayApi
from .interface import NO_STEPS, Engine, Steps


@dataclass(frozen=True)
class Chunks(Engine):
    """`engine_for(library, samples)` serves each chunk, in memory."""

    engine_for: Callable[[Library, Samples], Engine]

    def sum(self, statistic: Statistic, samples: Samples, steps: Steps = NO_STEPS) -> Arrays:
        every, groups = tuple(range(len(samples.shape))), int(samples.num_groups is not None)
        outputs, pooled = without(every, samples.axes), steps.pooled
        merged = samples.axes + tuple([outputs[axis - groups] for axis in pooled])
        arrays = samples.together().values()
        if not any(is_cut(x, axis) for x in arrays for axis in merged):
            grid, like = self._grid(samples, without(every, merged), "sum", statistic, steps)
            results: Arrays = grid.as_arrays(like, groups)
            return results

        # Values for each group cannot be cut as the samples are; only the steps read them.
        read = {} if groups and statistic.pivots else samples.given
        grid, like = self._grid(samples.with_arrays(samples.arrays, read), every, "sum", statistic)
        grid = grid.merged(functools.partial(_combine, statistic), samples.axes).then(_as_table)
        table = grid.as_arrays(_as_table(like), groups)
        read = {} if steps.each is as_it_is else samples.given
        given = {name: _beside_results(x, samples) for name, x in read.items()}
        options = {"names": tuple(sorted(like)), "steps": steps}
        found: Arrays = DASK.by_outputs(_finish, table.ndim - 1, pooled, table, given, **options)
        return found

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        grid, one = self._grid(samples, tuple(range(len(samples.shape))), "map", statistic, like)
        results: Arrays = grid.as_arrays(one)
        return results

    def _grid(self, samples: Samples, axes: Axes, *call: Any) -> tuple[Grid, Arrays]:
        """A method of the engines for chunks that are cut along `axes`, and a result of it."""
        arrays = samples.together()
        shapes = {name: shape_of(x) for name, x in arrays.items()}
        form = samples.with_arrays(dict.fromkeys(samples.arrays), dict.fromkeys(samples.given))
        task = functools.partial(self._on_chunk, form, shapes, call)
        # A run on one sample shows the form of the result.
        like = task(*[np.zeros((1,) * x.ndim, x.dtype) for x in arrays.values()])
        return Grid.map(task, list(arrays.values()), axes), like

    def _on_chunk(
        self, form: Samples, shapes: dict[str, Shape], call: tuple[Any, ...], *chunks: Array
    ) -> Arrays:
        library, arrays = read_chunks(dict(zip(shapes, chunks, strict=True)), shapes)
        samples, (method, statistic, *options) = form.apart(move_to(library, arrays)), call
        work = getattr(self.engine_for(library, samples), method)
        found: Arrays = library.run(lambda _: work(statistic, samples, *options))
        return found


def read_chunks(chunks: Arrays, shapes: dict[str, Shape]) -> tuple[Library, Arrays]:
    """Inside a task: the operands, masks among them. `shapes` are those of the whole arrays."""
    masks, (first, lead) = {}, next(iter(chunks.items()))
    for name, x in chunks.items():
        lengths = zip(shapes[name], x.shape, lead.shape, strict=False)
        if any(whole == UNKNOWN and own != other for whole, own, other in lengths):
            raise ValueError(
                f"a chunk of {first} has shape {lead.shape} and that of {name} {x.shape}: filter "
                "both in the same way, or call compute_chunk_sizes() on them"
            )
        if (mask := containers.mask_of(x)) is not None:
            masks["masked_chunk_of_" + name] = mask
    return gather(chunks | masks)


def _combine(statistic: Statistic, summaries: list[Arrays]) -> Arrays:
    def of_stacked(library: Library) -> Arrays:
        first = summaries[0]
        arrays = as_samples({k: library.xp.stack([x[k] for x in summaries]) for k in first})
        found = ArrayApi(library).sum(
            statistic.combined(tuple(arrays)[:-1]), Samples(arrays, {}, (0,))
        )
        return {name: found[name] for name in first}

    return library_of(summaries[0]["weight"]).run(of_stacked)


def _as_table(summary: Arrays) -> Array:
    return library_of(summary["weight"]).stack_last(
        [summary[k] for k in sorted(summary)], (len(summary),)
    )


def _beside_results(x: Array, samples: Samples) -> Array:
    """A given value, whose groups lie along the first sample axis, with the axes of a result."""
    first = samples.axes[: samples.num_groups is not None]
    order = (*samples.axes, *without(tuple(range(x.ndim)), samples.axes))
    shape = (*[x.shape[axis] for axis in first], *without(shape_of(x), samples.axes))
    return reshape(x.transpose(order), shape)


def _finish(
    library: Library, table: Array, given: Arrays, *, names: tuple[str, ...], steps: Steps
) -> Arrays:
    summary = {name: table[..., k] for k, name in enumerate(names)}
    results = steps.each(library, summary, {name: library.cast(x) for name, x in given.items()})
    return ArrayApi(library).pool(results, steps)
