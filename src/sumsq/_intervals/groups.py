"""An interval for each group, as from a call of its own."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .._backends import NUMPY, Library
from .._base.samples import Samples, is_weighting
from .._base.shapes import without
from .._base.types import Array, Arrays, Axes
from .._dispatch import routes
from .._inputs.axes import Layout
from .._stats.statistic import Total

Each: TypeAlias = Callable[[Samples, Axes], Arrays]  # of one group's samples and the pooled axes


def for_each(
    library: Library, each: Each, samples: Samples, layout: Layout, keep_places: bool
) -> Arrays:
    """The results of `each`, stacked. With `keep_places`, other groups' samples remain as gaps."""
    xp, pooled = library.xp, layout.pooled_results
    weight = _weight_by_group(library, samples)  # which raises, or is NaN, for a bad label
    if not samples.num_groups:
        names = each(Samples(samples.arrays, {}, samples.axes), layout.pooled)
        return dict.fromkeys(names, xp.sum(weight, axis=pooled))
    if library is NUMPY and not keep_places:
        parts = [each(own, pooled) for own in _picked(samples.flattened(xp))]
        return {name: np.stack([x[name] for x in parts]) for name in parts[0]}
    flaw = (xp.sum(weight, axis=pooled) if pooled else weight) * 0.0
    return {k: x + flaw for k, x in _masked(library, each, samples, layout.pooled).items()}


def _weight_by_group(library: Library, samples: Samples) -> Array:
    arrays = {k: x for k, x in samples.arrays.items() if is_weighting(k) or k == "groups"}
    if "weights" in arrays:  # whose sum may overflow
        arrays["masked_weightless"] = arrays.pop("weights") == 0
    counting = samples.with_arrays({"y_true": samples.arrays["y_true"]} | arrays, {})
    return routes.engine_for(library, counting).sum(Total(()), counting)["weight"]


def _picked(samples: Samples) -> Iterator[Samples]:
    """Each group's rows of some flattened NumPy samples."""
    assert samples.num_groups is not None
    arrays = dict(samples.arrays)
    labels = arrays.pop("groups").ravel()
    order = np.argsort(labels, kind="stable")
    ends = np.searchsorted(labels[order], np.arange(samples.num_groups + 1))
    for k in range(samples.num_groups):
        rows = order[ends[k] : ends[k + 1]]
        given = {name: x[k : k + 1] if len(x) > 1 else x for name, x in samples.given.items()}
        yield Samples({name: x[rows] for name, x in arrays.items()}, given, (0,), samples.omit_nan)


def _masked(library: Library, each: Each, samples: Samples, pooled: Axes) -> Arrays:
    """Where a group's size is not known, all samples are read for each group."""
    xp, arrays, first = library.xp, dict(samples.arrays), samples.axes[0]
    labels, count, names = arrays.pop("groups"), samples.num_groups, list[str]()
    host = NUMPY if library.is_lazy else library  # labels beside Dask arrays may be on the host
    labels = labels if library.is_lazy else xp.astype(labels, library.index_dtype)
    by_group = {k: x for k, x in samples.given.items() if x.shape[first] > 1}
    order = (first, *without(tuple(range(len(samples.shape))), (first,)))

    def step(state: None, items: tuple[Array, ...]) -> Any:
        rows = [x[(*[slice(None)] * first, None, ...)] for x in items[1:]]
        given = samples.given | dict(zip(by_group, rows, strict=True))
        own = arrays | {"masked_by_group": labels != items[0]}
        found = each(Samples(own, given, samples.axes, samples.omit_nan), pooled)
        names[:] = found
        return state, xp.stack(list(found.values()))

    numbers = host.xp.arange(count, dtype=host.index_dtype, device=host.device)
    items = (numbers, *[xp.permute_dims(x, order) for x in by_group.values()])
    stacked = library.scan(step, None, items)[1]
    return {name: stacked[:, k, ...] for k, name in enumerate(names)}
