"""The sums of `Jackknife` over samples, over a table of units, or over windows of neighbours."""

import functools
import math
from collections.abc import Iterable, Iterator

from .._backends import Library
from .._base.samples import Samples
from .._base.shapes import collapsed, without
from .._base.types import Array, Arrays, Axes
from .._dispatch import routes
from .._engines import tiles
from .._stats.jackknife import Jackknife, Removal, with_moved_mean
from .estimates import Plan


def over_samples(
    library: Library, samples: Samples, removal: Removal, plan: Plan, pooled: Axes
) -> Arrays:
    if pooled:
        return added(
            over_table(library, *_of_each_sample(library, part, removal, pooled), plan)
            for part in parts(library, samples, pooled, 4 * library.chunk, 64)
        )
    engine = routes.engine_for(library, samples)
    if routes.expects_small_moves(library, samples):  # whose logarithms need no roots
        sums = engine.sum(Jackknife(plan.is_log, removal, roots=0), samples)
        if not plan.is_log or library.known_all_true(~(sums["u4"] > 0.25**4)):
            return sums
    return engine.sum(Jackknife(plan.is_log, removal), samples)


def over_windows(
    library: Library, samples: Samples, removal: Removal, plan: Plan, pooled: Axes
) -> Arrays:
    table, scaled, (axis,) = _of_each_sample(library, samples, removal, pooled)
    ndim = scaled.ndim
    sums: Arrays = routes.by_outputs(
        library, _windows, ndim, (axis,), table, scaled, axis=axis, plan=plan
    )
    return sums


def of_each_cluster(library: Library, sums: Arrays, *, pooled: Axes) -> Arrays:
    table = with_moved_mean(library, sums) | {"weight": sums["weight"]}
    return {name: library.xp.sum(x, axis=pooled) if pooled else x for name, x in table.items()}


def over_table(library: Library, table: Arrays, scaled: Array, axes: Axes, plan: Plan) -> Arrays:
    """`table` has each unit's sums of `Removal`."""
    arrays = {"residual": table["residual"], "total": table["total"], "weights": table["weight"]}
    units = Samples(arrays, {"scaled": scaled}, axes)
    return routes.engine_for(library, units).sum(Jackknife(plan.is_log), units)


def _windows(library: Library, table: Arrays, scaled: Array, *, axis: int, plan: Plan) -> Arrays:
    """Newey and West's variance is Σ m² / (lags + 1), m being the moving sums of the centred u."""
    xp, span = library.xp, plan.lags + 1
    u = Jackknife(plan.is_log).move(library, table["residual"], table["total"], scaled)
    u, weight, residual = (xp.moveaxis(x, axis, 0) for x in (u, table["weight"], table["residual"]))
    counts = weight != 0
    units, u = xp.sum(library.cast(counts), axis=0), xp.where(counts, u, 0.0)
    u = xp.where(counts, u - xp.sum(u, axis=0) / xp.where(units > 0, units, 1.0), 0.0)
    zeros = library.full((span, *u.shape[1:]), 0.0)
    running = xp.cumulative_sum(xp.concat([zeros, u, zeros]), axis=0)
    squares = (running[span:, ...] - running[:-span, ...]) ** 2 / span
    sums = {"u2": squares, "u4": squares * squares, "residual": residual}
    sums = {name: xp.sum(x, axis=0) for name, x in sums.items()}
    return sums | {"u1": units * 0.0, "u3": units * 0.0, "weight": units}


def _of_each_sample(
    library: Library, samples: Samples, removal: Removal, pooled: Axes
) -> tuple[Arrays, Array, Axes]:
    """The first arguments of `over_table`: a sample is summed over the outputs of its pool."""
    xp, axes = library.xp, among(samples.axes, pooled)
    scaled = xp.reshape(samples.given["scaled"], collapsed(without(samples.shape, pooled), axes))
    arrays, given = samples.arrays, samples.given
    if not pooled:  # each output is a pool of one
        arrays, given = ({k: x[..., None] for k, x in own.items()} for own in (arrays, given))
    turned = Samples(arrays, given, pooled or (len(samples.shape),), samples.omit_nan)
    return routes.engine_for(library, turned).sum(removal, turned), scaled, axes


def parts(
    library: Library, samples: Samples, pooled: Axes, elements: float, fewest: int
) -> Iterator[Samples]:
    """Parts with so many `elements` once they are pooled, but with no fewer samples than that."""
    if library.is_lazy or elements == math.inf or 0 in samples.shape:
        yield samples
        return
    others = math.prod(without(samples.shape, samples.axes + pooled))
    tile = tiles.tile_shape(samples.shape, samples.axes, max(fewest, int(elements) // others, 1))
    for box in tiles.boxes(samples.shape, tile):
        yield tiles.cut(samples, box)


def added(sums: Iterable[Arrays]) -> Arrays:
    return functools.reduce(lambda a, b: {name: a[name] + b[name] for name in a}, sums)


def among(axes: Axes, dropped: Axes) -> Axes:
    """The places of some axes, once others are dropped."""
    return tuple([axis - sum([a < axis for a in dropped]) for axis in axes])
