"""A first pass finds the estimate, and a second adds up each sample's influence on it."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .._backends import Library
from .._base.samples import Samples
from .._base.shapes import collapsed, without
from .._base.types import Array, Arrays, Axes
from .._dispatch import centred, routes
from .._dispatch.summaries import steps_of
from .._engines import tiles
from .._engines.interface import Pooling
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.placing import samples_of
from .._stats import wide
from .._stats.influences import Influence, inverse_root
from .._stats.means import DIFFERENCES, FVU_TERMS, Averages, Covariances
from .._stats.reports import Report
from .._stats.squares import fvu_squares, in_range, ratio, root


class Plan(NamedTuple):
    models: tuple[str, ...]  # the roles that hold predictions
    level: float
    clusters: int | None  # how many there are, if they are numbered already


def bounds(call: Call, plan: Plan) -> Arrays:
    library, operands, layout = call[:3]
    if library.is_lazy:
        return _two_passes(library, operands, layout=layout, plan=plan)
    return routes.run(library, _two_passes, operands, layout=layout, plan=plan)


def _two_passes(library: Library, operands: Arrays, *, layout: Layout, plan: Plan) -> Arrays:
    samples, pooled = samples_of(library, operands, layout), layout.pooled_results
    if wide.is_wide(operands):
        samples = centred.with_same_fvu(library, samples)
    ndim = len(samples.outputs)
    known = _first_passes(library, samples, plan)
    found = library.by_outputs(_scores, ndim, pooled, *known, pooled=pooled)
    given = {"pivot": known[0]["pivot"], "mean": known[0]["mean"]}
    given = {k: _placed(library, x, samples, layout.axes) for k, x in given.items()}
    given |= {
        k: _placed(library, x, samples, layout.merged) for k, x in found.items() if k != "score"
    }
    sums = _sums(library, samples.with_arrays(samples.arrays, given), plan, layout.pooled)
    ndim -= len(pooled)
    results: Arrays = library.by_outputs(_bounds, ndim, (), sums, found["score"], plan=plan)
    return results


def _placed(library: Library, x: Array, samples: Samples, merged: Axes) -> Array:
    return library.xp.reshape(x, collapsed(samples.shape, merged))


def _first_passes(library: Library, samples: Samples, plan: Plan) -> list[Arrays]:
    known, arrays = [], samples.arrays
    for model in plan.models:
        own = {k: x for k, x in arrays.items() if k not in (*plan.models, *DIFFERENCES, "clusters")}
        own |= {
            "y_pred" + end: arrays[model + end] for end in ("", "_error") if model + end in arrays
        }
        one = samples.with_arrays(own, samples.given)
        finish, _ = steps_of(_CENTRES, one, ())
        known.append(routes.engine_for(library, one).sum(Covariances(FVU_TERMS), one, finish))
    return known


def _with_centre(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    zeros = library.full(averages.values["yy"].shape, 0.0)
    pivot, mean = (
        (averages.pivots["y"], averages.values["y"]) if baseline is None else (baseline, 0.0)
    )
    return fvu_squares(library, averages, baseline) | {"pivot": pivot + zeros, "mean": mean + zeros}


_CENTRES = Report(FVU_TERMS, _with_centre)


def _scores(library: Library, *known: Arrays, pooled: Axes) -> Arrays:
    """The "score", and what `Influence` is given for each pool of outputs."""
    squares = {k: known[0][k] for k in ("total", "weight")}
    squares = squares | {f"residual{k}": own["residual"] for k, own in enumerate(known)}
    squares = routes.array_engine(library).pool(squares, Pooling(pooled)) if pooled else squares
    residual = squares["residual0"] - squares["residual1"] if known[1:] else squares["residual0"]
    score = ratio(library, residual, squares["total"])
    # An undefined output goes on with harmless numbers, so that its gradient is 0.
    is_defined = in_range(library, squares["total"])
    safe, total, weight = (
        library.where(is_defined, x, 1.0) for x in (score, squares["total"], squares["weight"])
    )
    # A derivative would square these reciprocals, so it goes through a divisor near 1 instead.
    per_total, scale = (
        1.0 / library.constant(total),
        inverse_root(library, library.constant(weight)),
    )
    divisor = (total * per_total) * (weight * scale * scale)
    if not known[1:]:  # the interval is for the logarithm
        divisor = divisor * library.where(safe != 0, safe, 1.0)
    given = {"estimate": safe, "per_total": per_total, "root": scale, "factor": 1.0 / divisor}
    return given | {"score": score}


def _sums(library: Library, samples: Samples, plan: Plan, pooled: Axes) -> Arrays:
    """Over independent units: the "total" of their influences, its "squares", and the "units"."""
    xp, arrays = library.xp, samples.arrays
    if "clusters" in arrays:
        count = plan.clusters
        if count is None:  # number them without reading them
            labels = xp.astype(xp.reshape(arrays["clusters"], (-1,)), library.index_dtype)
            codes = xp.reshape(xp.searchsorted(xp.sort(labels), labels), arrays["clusters"].shape)
            arrays, count = arrays | {"clusters": codes}, labels.shape[0]
        grouped = Samples(arrays, samples.given, samples.axes, samples.omit_nan, count)
        units = routes.engine_for(library, grouped).sum(Influence(), grouped)
        within = tuple([1 + axis - sum([a < axis for a in samples.axes]) for axis in pooled])
        units = {k: xp.sum(x, axis=within) if within else x for k, x in units.items()}
        return _squared(library, units, (0,))
    if not pooled:
        sums = routes.engine_for(library, samples).sum(Influence(is_squared=True), samples)
        return sums | {"units": sums.get("units", sums["weight"])}
    across = tuple([axis - sum([a < axis for a in pooled]) for axis in samples.axes])
    parts = [
        _squared(library, routes.engine_for(library, part).sum(Influence(), part), across)
        for part in _by_sample(library, samples, pooled)
    ]
    return {name: functools.reduce(xp.add, [x[name] for x in parts]) for name in parts[0]}


def _by_sample(library: Library, samples: Samples, pooled: Axes) -> Iterator[Samples]:
    """Parts whose outputs are the samples, few enough for memory, to be summed over the pools."""
    turned = Samples(samples.arrays, samples.given, pooled, samples.omit_nan)
    if library.is_lazy or library.chunk == math.inf or 0 in samples.shape:
        yield turned
        return
    others = math.prod(without(samples.shape, samples.axes + pooled))
    tile = tiles.tile_shape(samples.shape, samples.axes, max(64, 4 * int(library.chunk) // others))
    for box in tiles.boxes(samples.shape, tile):
        yield tiles.cut(turned, box)


def _squared(library: Library, units: Arrays, axes: Axes) -> Arrays:
    total = units["total"]
    counts = library.xp.astype(units["weight"] > 0, library.dtype)
    terms = {"squares": total * total, "units": counts, "total": total}
    return {name: library.xp.sum(x, axis=axes) for name, x in terms.items()}


def _bounds(library: Library, sums: Arrays, estimate: Array, *, plan: Plan) -> Arrays:
    xp, (squares, units, total) = library.xp, (sums[k] for k in ("squares", "units", "total"))
    is_defined = xp.isfinite(estimate) & (units > 1)
    squares, units, centre = (library.where(is_defined, x, 2.0) for x in (squares, units, estimate))
    error = root(library, squares * (units / (units - 1)))
    half = _t_quantile(library, plan.level, units - 1) * error
    if len(plan.models) == 1:
        low, high = centre * xp.exp(-half), centre * xp.exp(half)
    else:
        # The influences add up to what rounding took from the difference of two like scores.
        low, high = centre + total - half, centre + total + half
        estimate = library.where(is_defined, centre + total, estimate)
    low, high = (library.where(is_defined, x, math.nan) for x in (low, high))
    results = {"estimate": estimate, "low": low, "high": high}
    return {name: library.unwrap(x) for name, x in results.items()}


def _normal_quantile(level: float) -> float:
    """By Newton's steps on the logarithm of the tails: torch.compile cannot follow `NormalDist`."""
    z = math.sqrt(-math.log(1 - level))
    for _ in range(6):
        tails = math.erfc(z)
        z += math.log(tails / (1 - level)) * tails * math.exp(z * z) * math.gamma(1.5)
    return math.sqrt(2) * z


def _t_quantile(library: Library, level: float, freedom: Array) -> Array:
    """Exact below three degrees of freedom; then Fisher's series, within 0.2% at level 0.95."""
    z = _normal_quantile(level)
    terms = (
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (z**3 + z) / 4,
        z,
    )
    series = functools.reduce(lambda total, term: total / freedom + term, terms)
    series = library.where(freedom != 2, series, level * math.sqrt(2 / (1 - level**2)))
    return library.where(freedom != 1, series, math.tan(math.pi * level / 2))
