"""Sums by cluster on Dask.

A task has rows only for the clusters that it meets. A row for every cluster in every task would
take quadratic time, since both grow with the samples.
"""

import functools
from dataclasses import dataclass

import numpy as np

from .._backends import library_of
from .._backends.grid import Grid
from .._base.samples import Samples
from .._base.shapes import shape_of
from .._base.types import Array, Arrays, Shape
from .._dispatch import routes
from .._engines.dask import read_chunks
from .._inputs.gathering import move_to
from .._stats.statistic import Statistic


@dataclass
class _Rows:
    clusters: Array  # on the host
    sums: Arrays


def by_cluster(statistic: Statistic, samples: Samples) -> Arrays:
    """As `Engine.sum`, for a plain sum and "clusters" on the host."""
    assert samples.num_groups is not None
    arrays, count = samples.together(), samples.num_groups
    form = samples.with_arrays(dict.fromkeys(samples.arrays), dict.fromkeys(samples.given))
    task = functools.partial(_of_chunk, statistic, form, {k: shape_of(arrays[k]) for k in arrays})
    like = _in_full(count, task(*[np.zeros((1,) * x.ndim, x.dtype) for x in arrays.values()]))
    grid = Grid.map(task, list(arrays.values()), tuple(range(len(samples.shape))))
    grid = grid.merged(_joined, samples.axes).then(functools.partial(_in_full, count))
    sums: Arrays = grid.as_arrays(like, 1)
    return sums


def _of_chunk(
    statistic: Statistic, form: Samples, shapes: dict[str, Shape], *chunks: Array
) -> _Rows:
    library, arrays = read_chunks(dict(zip(shapes, chunks, strict=True)), shapes)
    labels = arrays["clusters"]
    clusters = np.unique(labels)
    clusters = clusters[(clusters >= 0) & (clusters < form.num_groups)]
    # A missing label stays out of range.
    codes = np.where(labels >= 0, np.searchsorted(clusters, labels), -1)
    arrays = move_to(library, arrays | {"clusters": codes})
    given = {name: arrays.pop("given " + name) for name in form.given}
    samples = form.with_arrays(arrays, given)._replace(num_groups=len(clusters))
    engine = routes.engine_for(library, samples)
    return _Rows(clusters, library.run(lambda _: engine.sum(statistic, samples)))


def _joined(parts: list[_Rows]) -> _Rows:
    xp = library_of(parts[0].sums["weight"]).xp
    sums = {name: xp.concat([x.sums[name] for x in parts]) for name in parts[0].sums}
    clusters, places = np.unique(np.concatenate([x.clusters for x in parts]), return_inverse=True)
    return _Rows(clusters, _in_full(len(clusters), _Rows(places, sums)))


def _in_full(count: int, rows: _Rows) -> Arrays:
    library = library_of(rows.sums["weight"])
    index = move_to(library, {"clusters": rows.clusters.astype(np.intp)})["clusters"]
    return {name: library.sum_by_index(x, index, count) for name, x in rows.sums.items()}
