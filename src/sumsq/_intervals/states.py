"""Intervals from states, whose groups are the clusters. They read no samples."""

import math

from .._backends import Library
from .._base.shapes import collapsed
from .._base.types import Array, Arrays, Axes
from .._stats import streaming, wide
from .._stats.jackknife import Removal
from .._stats.means import Averages
from .._stats.statistic import Sample
from . import estimates, units
from .estimates import Plan


def from_states(library: Library, *arrays: Array, axis: int, pooled: Axes, plan: Plan) -> Arrays:
    """`arrays` has each model's state, with groups along `axis`, and any baseline's parts."""
    xp, states, baseline = library.xp, arrays[: len(plan.models)], arrays[len(plan.models) :]
    each = [streaming.unpack(library, x) for x in states]
    merged = streaming.reduce(library, states[0], axes=(axis,))
    first, whole = each[0], streaming.unpack(library, xp.expand_dims(merged, axis=axis))
    mse = first.values["mse"]
    if each[1:]:
        rival = _of_same_targets(library, first, each[1], whole)
        mse = mse - rival
    origin = library.cast(baseline[0]) if baseline else None
    if baseline[1:]:
        first, whole = (wide.shifted(library, x, {}, baseline[:2]) for x in (first, whole))
        origin = library.full((), 0.0)

    known = [estimates.with_centre(library, whole, origin)]
    if each[1:]:
        shares = library.divide(first.weight, library.where(whole.weight != 0, whole.weight, 1.0))
        known.append({"residual": xp.sum(shares * rival, axis=axis, keepdims=True)})
    found = estimates.scores(library, *known, pooled=(axis, *pooled))
    shape = collapsed(whole.weight.shape, pooled)
    given = {name: xp.reshape(x, shape) for name, x in found.items()}
    given |= estimates.of_each_output(library, known[0])

    groups = Sample(library, {"weights": first.weight})
    gap = library.opaque(first.pivots["y"] - given["pivot"]) + (first.values["y"] - given["mean"])
    gap = groups.if_counted(gap)
    sums = Removal(not baseline).of(groups, given, mse, gap, first.values["yy"] + gap * gap)
    # A NaN weight shows in the score: here it need only count.
    sums["weight"] = library.cast(groups.counts)
    table = units.of_each_cluster(library, sums, pooled=pooled)
    scaled = library.drop_axes(given["scaled"], pooled)
    sums = units.over_table(library, table, scaled, units.among((axis,), pooled), plan)
    return estimates.bounds(library, sums, found["score"], found["gain"], plan=plan)


def _of_same_targets(library: Library, a: Averages, b: Averages, whole: Averages) -> Array:
    """The mean squared errors of `b`; NaN where its targets differ from those of `a`."""
    xp, tolerance = library.xp, 1e-9 if library.is_double else 1e-4
    variance = whole.values["yy"] + a.values["yy"]
    gap = library.opaque(a.pivots["y"] - b.pivots["y"]) + (a.values["y"] - b.values["y"])
    differ = (
        (xp.abs(a.weight - b.weight) > tolerance * a.weight)
        | (xp.abs(a.values["yy"] - b.values["yy"]) > tolerance * variance)
        | (xp.abs(gap) > tolerance * (xp.sqrt(variance) + 1e-6 * xp.abs(a.pivots["y"])))
    )
    if library.values_are_concrete and not library.known_all_true(~differ):
        raise ValueError(
            "the two states have different targets in some group: give both models the same "
            "samples, with the same groups, weights and masks"
        )
    return library.where(~differ, b.values["mse"], math.nan)
