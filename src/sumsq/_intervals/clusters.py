"""The sums of `Jackknife` over clusters, in memory that goes with the clusters where it can.

No shape may depend on labels that are not read, so a table of all their clusters would need a row
for each label. Blocks of samples are taken in the order of the labels instead: a cluster is then
finished once the next begins, and only the last one of a block is carried on.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from .._backends import NUMPY, Library
from .._base.interrupts import imported
from .._base.samples import Samples
from .._base.shapes import size_along, without
from .._base.types import Array, Arrays, Axes
from .._dispatch import routes
from .._stats.jackknife import Removal
from . import labels, units
from .estimates import Plan

_AT_A_TIME = 2**18  # on the host: labels to code, or elements to copy


def over_clusters(
    library: Library, samples: Samples, removal: Removal, plan: Plan, pooled: Axes
) -> Arrays:
    """Without `plan.clusters`, the labels are any integers."""
    finish = functools.partial(_over_sums, library, plan, pooled)
    if library.is_lazy:
        samples = samples._replace(num_groups=plan.clusters)
        return finish(samples, imported("sumsq._intervals.chunks").by_cluster(removal, samples))
    if library is NUMPY:
        return finish(samples, _on_host(samples, removal, plan.clusters))

    def at_once(arrays: Arrays) -> Arrays:
        own = samples.apart(arrays)
        return finish(own, _at_once(library, own, removal, plan.clusters))

    if (rows := routes.cluster_block(library, samples, plan.clusters)) is None:
        return at_once(samples.together())

    def in_blocks(arrays: Arrays) -> Arrays:
        own = samples.apart(arrays)
        if plan.clusters is not None:
            return finish(own, _in_any_order(library, own, removal, rows, plan.clusters))
        return _in_label_order(library, own, removal, rows, functools.partial(finish, own))

    # Backwards, each block would fill a gradient for all samples, which takes quadratic time.
    return library.unless_differentiated(in_blocks, at_once, samples.together())


def _over_sums(
    library: Library, plan: Plan, pooled: Axes, samples: Samples, sums: Arrays
) -> Arrays:
    """`sums` has a row for each cluster."""
    within = tuple([1 + axis for axis in units.among(pooled, samples.axes)])
    ndim = sums["weight"].ndim
    table = routes.by_outputs(library, units.of_each_cluster, ndim, within, sums, pooled=within)
    results = without(samples.shape, samples.axes + pooled)
    scaled = library.xp.reshape(samples.given["scaled"], (1, *results))
    return units.over_table(library, table, scaled, (0,), plan)


def _by_code(
    library: Library, samples: Samples, removal: Removal, codes: Array, count: int
) -> Arrays:
    samples = samples._replace(arrays=samples.arrays | {"clusters": codes}, num_groups=count)
    return routes.engine_for(library, samples).sum(removal, samples)


def _on_host(samples: Samples, removal: Removal, count: int | None) -> Arrays:
    found, coded = samples.arrays["clusters"], None
    if count is None:
        count, coded = labels.numbering(found) if found.size else (0, None)
    elements = _AT_A_TIME * math.prod(samples.shape) // found.size if coded else math.inf
    if routes.copies_to_group(samples._replace(num_groups=count)):
        elements = min(elements, _AT_A_TIME)

    def of_part(part: Samples) -> Arrays:
        own = part.arrays["clusters"]
        return _by_code(NUMPY, part, removal, coded(own) if coded else own, count)

    return units.added(map(of_part, units.parts(NUMPY, samples, (), elements, 4 * count)))


def _at_once(library: Library, samples: Samples, removal: Removal, count: int | None) -> Arrays:
    xp, codes = library.xp, samples.arrays["clusters"]
    if count is None:  # there is room for each label to differ
        flat = xp.astype(xp.reshape(codes, (-1,)), library.index_dtype)
        codes, count = xp.reshape(xp.searchsorted(xp.sort(flat), flat), codes.shape), flat.shape[0]
    return _by_code(library, samples, removal, codes, count)


def _in_any_order(
    library: Library, samples: Samples, removal: Removal, rows: int, count: int
) -> Arrays:
    """The sums of clusters that are numbered already."""
    samples, axis = _by_label(library, samples)

    def step(sums: Arrays | None, places: Array) -> Arrays:
        block = _taken(library, samples, axis, places)
        found = _by_code(library, block, removal, block.arrays["clusters"], count)
        return found if sums is None else units.added([sums, found])

    return _loop(library, step, samples.shape[axis], rows)


def _in_label_order(
    library: Library,
    samples: Samples,
    removal: Removal,
    rows: int,
    finish: Callable[[Arrays], Arrays],
) -> Arrays:
    xp, (samples, axis) = library.xp, _by_label(library, samples)
    size, column = samples.shape[axis], (-1,) + (1,) * len(samples.outputs)
    flat = xp.astype(xp.reshape(samples.arrays["clusters"], (-1,)), library.index_dtype, copy=False)
    order = xp.astype(xp.argsort(flat), library.index_dtype, copy=False)

    def step(state: Arrays | None, places: Array) -> Arrays:
        own, before = (
            library.take_rows(flat, library.take_rows(order, x % size))
            for x in (places, places - 1)
        )
        begins = (own != before) | (places == size)  # the padding ends the last cluster
        codes = xp.cumulative_sum(xp.astype(begins, places.dtype), dtype=places.dtype)
        block, count = _taken(library, samples, axis, places, order), places.shape[0] + 1
        placed = xp.reshape(codes, block.arrays["clusters"].shape)
        sums = _by_code(library, block, removal, placed, count)
        row = xp.reshape(xp.arange(count, dtype=places.dtype, device=library.device), column)
        if state is not None:
            sums = {k: xp.where(row == 0, x + state["open " + k], x) for k, x in sums.items()}
        found = finish({k: xp.where(row < codes[-1], x, 0.0) for k, x in sums.items()})
        found = found if state is None else units.added([found, state])
        return found | {"open " + k: library.take_rows(x, codes[-1:]) for k, x in sums.items()}

    found = _loop(library, step, size + 1, rows)
    return {name: x for name, x in found.items() if not name.startswith("open ")}


def _loop(
    library: Library, step: Callable[[Arrays | None, Array], Arrays], size: int, rows: int
) -> Arrays:
    """The last state of `step`, over blocks of places that cover `range(size)`."""
    blocks = -(-size // rows)
    numbers, places = (
        library.xp.arange(n, dtype=library.index_dtype, device=library.device)
        for n in (blocks, -(-size // blocks))
    )
    zeros = {name: library.xp.zeros_like(x) for name, x in step(None, places[:1]).items()}

    def scanned(state: Arrays, items: tuple[Array, ...]) -> Any:
        return step(state, items[0] * places.shape[0] + places), items[0]

    last: Arrays = library.scan(scanned, zeros, (numbers,))[0]
    return last


def _by_label(library: Library, samples: Samples) -> tuple[Samples, int]:
    """With one axis for all that the labels lie along, and that axis. Neighbours need no copy."""
    xp, shape = library.xp, samples.shape
    own = tuple([a for a in samples.axes if samples.arrays["clusters"].shape[a] > 1])
    rest, first = without(tuple(range(len(shape))), own), own[0]

    def lined_up(x: Array) -> Array:
        if size_along(x.shape, own) > 1:
            full = [shape[a] if a in own else n for a, n in enumerate(x.shape)]
            x = xp.broadcast_to(x, tuple(full))
        others = without(x.shape, own)
        merged = (*others[:first], size_along(x.shape, own), *others[first:])
        return xp.reshape(xp.permute_dims(x, rest[:first] + own + rest[first:]), merged)

    arrays, given = (
        {name: lined_up(x) for name, x in part.items()} for part in (samples.arrays, samples.given)
    )
    kept = (*rest[:first], first, *rest[first:])
    axes = tuple([k for k, axis in enumerate(kept) if axis in samples.axes])
    return Samples(arrays, given, axes, samples.omit_nan), first


def _taken(
    library: Library, samples: Samples, axis: int, places: Array, order: Array = None
) -> Samples:
    """The samples at some places of an order. Those beyond its end are masked."""
    xp, size = library.xp, samples.shape[axis]
    index = places % size if order is None else library.take_rows(order, places % size)
    arrays = {
        name: x if x.shape[axis] == 1 else xp.take(x, index, axis=axis)
        for name, x in samples.arrays.items()
    }
    padding = xp.reshape(places >= size, arrays["clusters"].shape)
    return samples.with_arrays(arrays | {"masked_padding": padding}, samples.given)
