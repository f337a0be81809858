"""A first pass finds the estimate, and a second adds up each sample's influence on it."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import statistics, wide
from .._core.centring import Averages
from .._core.influences import Influences, centre_for_shares
from .._core.reports import Report
from .._core.terms import DIFFERENCES, FVU_TERMS, is_centre
from .._engines import host
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import move_to
from .._inputs.placing import line_up, samples_first
from .._libraries import NUMPY, Library
from .._routes import centred, cpu
from .._routes.summarize import run_on, summarize
from .._shapes import collapsed, size_along
from .._types import Array, Arrays, Axes


class Plan(NamedTuple):
    models: tuple[str, ...]  # the operands that hold predictions
    level: float
    bins: int | None  # for clusters that are numbered already: a last one is for missing labels


def in_memory(call: Call, plan: Plan) -> Arrays:
    return run_on(call.library, _two_passes, call.operands, layout=call.layout, plan=plan)


def _two_passes(library: Library, operands: Arrays, *, layout: Layout, plan: Plan) -> Arrays:
    if wide.is_wide(operands):
        operands, layout = centred.with_same_fvu(library, operands, layout)
    call, pooled = Call(library, operands, layout), layout.samples_first().pooled
    found = _scores(library, *_first_passes(call, plan), pooled=pooled)
    return _bounds(library, _sums(call, found, plan), found, plan=plan, pooled=pooled)


def by_chunks(call: Call, plan: Plan) -> Arrays:
    from .._routes import chunks

    library, operands, layout = call[:3]
    arrays, pooled = chunks.lined_up(operands, layout), layout.samples_first().pooled
    if whole := chunks.without_merging(in_memory, plan, arrays, layout):
        return whole
    found = library.run(_scores, *_first_passes(call, plan), pooled=pooled)
    arrays.pop("baseline", None)
    task = functools.partial(_sums_of_chunk, tuple(found))
    parts = chunks.for_chunks(task, plan, arrays, layout, layout.axes, *found.values())
    like = np.zeros((plan.bins or 1, *found["estimate"].shape[1:], 2 if plan.bins else 3))
    sums = parts.merged(sum, layout.axes).as_arrays(like)
    return library.run(_bounds, sums, found, plan=plan, pooled=pooled)


def _sums_of_chunk(names: tuple[str, ...], call: Call, plan: Plan, *found: Array) -> Array:
    call = call._replace(operands=move_to(call.library, call.operands))
    return call.library.run(lambda _: _sums(call, dict(zip(names, found, strict=True)), plan))


def _first_passes(call: Call, plan: Plan) -> Iterator[Arrays]:
    library, operands, layout = call[:3]
    for model in plan.models:
        roles = {k: k for k in operands if k not in (*plan.models, *DIFFERENCES, "clusters")}
        roles |= {"y_pred" + end: model + end for end in ("", "_error") if model + end in operands}
        shapes = tuple([(role, dict(layout.shapes)[name]) for role, name in roles.items()])
        own = {role: operands[name] for role, name in roles.items()}
        yield summarize(Call(library, own, layout._replace(shapes=shapes, pooled=())), _CENTRES)


def _with_centre(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    squares = statistics.fvu_squares(library, averages, baseline)
    zeros = library.full(squares["total"].shape, 0.0)
    centre = (averages.pivots["y"], averages.values["y"]) if baseline is None else (baseline, 0.0)
    squares = squares | {"pivot_y": centre[0], "output_mean": centre[1]}
    return {name: x + zeros for name, x in squares.items()}


_CENTRES = Report(FVU_TERMS, _with_centre)


def _scores(library: Library, *known: Arrays, pooled: Axes) -> Arrays:
    """The estimate and the centre for `Influences`, with a first axis for the samples."""
    squares = {k: known[0][k][None, ...] for k in ("weight", "total")}
    squares = squares | {f"residual{k}": own["residual"][None, ...] for k, own in enumerate(known)}
    squares = statistics.pool(library, squares, pooled)
    residual = squares["residual0"] - squares["residual1"] if known[1:] else squares["residual0"]
    estimate = statistics.ratio(library, residual, squares["total"])
    # An undefined output goes on with harmless numbers, so that its gradient is 0.
    is_defined = statistics.in_range(library, squares["total"])
    safe, total, weight = (
        library.where(is_defined, x, 1.0) for x in (estimate, squares["total"], squares["weight"])
    )
    # A derivative would square these reciprocals, so it goes through a divisor near 1 instead.
    centre = centre_for_shares(library, library.constant(weight))
    per_total, root = 1.0 / library.constant(total), centre["output_root"]
    divisor = (total * per_total) * (weight * root * root)
    if not known[1:]:  # the interval is for the logarithm
        divisor = divisor * library.where(safe != 0, safe, 1.0)
    return centre | {
        "estimate": estimate,
        "output_estimate": safe,
        "output_per_total": per_total,
        "output_factor": 1.0 / divisor,
        **{name: known[0][name][None, ...] for name in ("pivot_y", "output_mean")},
    }


def _sums(call: Call, found: Arrays, plan: Plan) -> Array:
    """The `_squared` influences; for numbered clusters, their `_units`, which can be added."""
    library, operands, layout = call[:3]
    xp, terms = library.xp, Influences(layout.omit_nan)
    operands = {name: x for name, x in operands.items() if name != "baseline"}
    centre = {name: x for name, x in found.items() if is_centre(name)}
    size = size_along(layout.shape, layout.axes)
    is_large = library is NUMPY and operands["y_true"].size > host.SMALL
    if is_large and not layout.pooled and "clusters" not in operands:
        centre = {k: x.reshape(collapsed(layout.shape, layout.axes)) for k, x in centre.items()}
        sums = cpu.add_up(terms, line_up(library, operands, layout) | centre, layout)
        fields = np.broadcast_arrays(sums["squares"], sums.get("units", size), sums["total"])
        return np.stack(fields, -1).reshape(*found["estimate"].shape, 3)

    samples, pooled = samples_first(library, operands, layout), layout.samples_first().pooled
    units = functools.partial(_units, library, terms, centre, pooled)
    if "clusters" in samples and plan.bins is None:  # number them without reading them
        labels = xp.astype(xp.reshape(samples["clusters"], (-1,)), library.index_dtype)
        samples["clusters"] = xp.searchsorted(xp.sort(labels), labels)
        return _squared(library, units(samples, size + 1))
    outputs = math.prod(samples["y_true"].shape[1:])
    rows = max(library.chunk / max(1, outputs), 4 * (plan.bins or 1))
    parts = (units(chunk, plan.bins) for chunk in library.chunks(samples, rows))
    if plan.bins is None:
        parts = (_squared(library, part) for part in parts)
    return functools.reduce(xp.add, parts)


def _units(
    library: Library,
    terms: Influences,
    centre: Arrays,
    pooled: Axes,
    samples: Arrays,
    bins: int | None,
) -> Array:
    """For each sample, or each cluster: how it moves the estimate, and whether it counts."""
    xp = library.xp
    values = library.cast_operands({k: x for k, x in samples.items() if k != "clusters"})
    keep, influence = terms.of(values | centre, library.where)
    counts = xp.ones_like(influence) if keep is None else library.cast(keep)
    both = xp.stack([influence, xp.broadcast_to(counts, influence.shape)], axis=-1)
    both = xp.sum(both, axis=pooled, keepdims=True) if pooled else both
    if bins is None:
        return both
    labels = xp.astype(xp.reshape(samples["clusters"], (-1,)), library.index_dtype)
    return library.sum_by_index(both, xp.where(labels < 0, bins - 1, labels), bins)


def _squared(library: Library, units: Array) -> Array:
    """Over independent units, the sums of: the squared influences, 1, and the influences."""
    xp, influence = library.xp, units[..., 0]
    terms = (influence * influence, library.cast(units[..., 1] > 0), influence)
    return xp.stack([xp.sum(x, axis=0, keepdims=True) for x in terms], axis=-1)


def _bounds(library: Library, sums: Array, found: Arrays, *, plan: Plan, pooled: Axes) -> Arrays:
    xp, estimate = library.xp, found["estimate"]
    if plan.bins is not None:
        is_labelled = sums[-1:, ..., 1:] == 0
        if library.can_look and not library.surely(is_labelled):
            raise ValueError(
                "clusters has a missing label: correct it, or leave it out with where="
            )
        sums = library.where(is_labelled, _squared(library, sums), math.nan)
    squares, units, total = (sums[..., k] for k in range(3))
    is_defined = xp.isfinite(estimate) & (units > 1)
    squares, units, centre = (library.where(is_defined, x, 2.0) for x in (squares, units, estimate))
    error = statistics.root(library, squares * (units / (units - 1)))
    half = _t_quantile(library, plan.level, units - 1) * error
    if len(plan.models) == 1:
        low, high = centre * xp.exp(-half), centre * xp.exp(half)
    else:
        # The influences add up to what rounding took from the difference of two like scores.
        low, high = centre + total - half, centre + total + half
        estimate = library.where(is_defined, centre + total, estimate)
    low, high = (library.where(is_defined, x, math.nan) for x in (low, high))
    results = {"estimate": estimate, "low": low, "high": high}
    return {name: library.drop_axes(x, (0, *pooled)) for name, x in results.items()}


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
