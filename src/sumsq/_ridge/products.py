"""The centred cross products of groups of samples, and how they merge.

Each field has a leading axis of groups. A mean is `pivot + offset`, where the pivot lies among the
samples' values: so a constant column centres to exactly 0, and no digit is lost far from zero.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .._backends import Library, library_of
from .._base.types import Array, Arrays, Shape
from .._stats import wide
from .._stats.squares import root
from .._stats.statistic import Sample

SUMS = ("count", "xx", "xy", "yy")
PLACES = ("weight", "roundoff", "x_pivot", "x_offset", "y_pivot", "y_offset")


def shapes(groups: int, features: int, targets: Shape) -> dict[str, Shape]:
    x, y = (groups, features), (groups, *targets)
    return {
        **dict.fromkeys(("count", "weight", "roundoff"), (groups,)),
        **{"x_pivot": x, "x_offset": x, "y_pivot": y, "y_offset": y},
        **{"xx": (*x, features), "xy": (*x, *targets), "yy": y},
    }


def empty(library: Library, groups: int, features: int, targets: int) -> Arrays:
    return {k: library.full(s, 0.0) for k, s in shapes(groups, features, (targets,)).items()}


def epsilon(library: Library) -> float:
    return 2.0**-52 if library.is_double else 2.0**-23


def of_rows(library: Library, rows: Arrays) -> Arrays:
    """Of operands of shape (groups, rows, columns), with at least one row."""
    xp, sample = library.xp, Sample(library, rows)
    groups, size = rows["x"].shape[:2]
    weights = library.full((groups, size, 1), 1.0) if sample.weight is None else sample.weight
    weight = xp.sum(weights, axis=1, keepdims=True)
    shares = (weights / xp.where(weight != 0, weight, 1.0)).mT
    heaviest = xp.argmax(shares[:, 0, :], axis=1)
    heaviest = heaviest + size * xp.arange(groups, dtype=heaviest.dtype, device=library.device)
    found: Arrays = {}
    centred: Arrays = {}
    for s in "xy":
        pivot, rest, deviations = about_row(library, sample, s, heaviest)
        offset = shares @ deviations
        deviations = deviations - offset
        centred[s] = deviations if sample.weight is None else deviations * root(library, weights)
        found |= {s + "_pivot": pivot[:, 0, :], s + "_offset": (offset + rest)[:, 0, :]}
    x, y = centred["x"], centred["y"]
    return found | {
        "count": xp.sum(library.cast(weights != 0), axis=(1, 2)),
        "weight": weight[:, 0, 0],
        "roundoff": library.full((groups,), epsilon(library)),
        "xx": x.mT @ x,
        "xy": x.mT @ y,
        "yy": xp.sum(y * y, axis=1),
    }


def about_row(library: Library, sample: Sample, role: str, index: Array) -> tuple[Array, ...]:
    """A row of each group as `pivot + rest`, and the deviations from it, in a new array.

    Only float64 host data beside a float32 library has a rest.
    """
    xp, rows, deviations = library.xp, [], []
    for part in [sample[role + suffix] for suffix in wide.PARTS if role + suffix in sample]:
        row = library.take_rows(xp.reshape(part, (-1, part.shape[-1])), index)[:, None, :]
        rows.append(row)
        deviations.append(part - row)
    return rows[0], sum(rows[1:], 0.0), sum(deviations[1:], deviations[0])


def merge(library: Library, parts: Sequence[Arrays]) -> Arrays:
    """Group by group."""
    places = {k: library.xp.stack([part[k] for part in parts], axis=1) for k in PLACES}
    return _join(library, places, {k: [part[k] for part in parts] for k in SUMS})


def merge_stacked(library: Library, parts: Arrays) -> Arrays:
    """`merge`, of parts that are stacked along a first axis."""
    places = {k: library.xp.moveaxis(parts[k], 0, 1) for k in PLACES}
    return _join(library, places, {k: [library.xp.sum(parts[k], axis=0)] for k in SUMS})


def across(
    state: Arrays, stacked: Callable[[Array], Array], summed: Callable[[Array], Array]
) -> Arrays:
    """`merge` over devices, given their collectives. Only means are stacked, and no matrix."""
    parts = {k: stacked(state[k]) for k in PLACES} | {k: summed(state[k])[None] for k in SUMS}
    return library_of(parts["xx"]).run(merge_stacked, parts)


def unions(library: Library, state: Arrays, members: Array) -> Arrays:
    """A new group for each row of `members`, which is true at the old groups that it has."""
    xp, members = library.xp, library.cast(members)
    new, old = members.shape
    places = {k: xp.broadcast_to(state[k], (new, *state[k].shape)) for k in PLACES}
    sums = {
        k: [xp.reshape(members @ xp.reshape(state[k], (old, -1)), (new, *state[k].shape[1:]))]
        for k in SUMS
    }
    return _join(library, places | {"weight": members * state["weight"]}, sums)


def means_of(library: Library, places: Arrays, s: str) -> tuple[Array, Array, Array]:
    """For parts along axis 1: the pivot and offset of their mean, and their own means less it."""
    xp, weights, pivots = library.xp, places["weight"][..., None], places[s + "_pivot"]
    total = xp.sum(weights, axis=1, keepdims=True)
    heaviest = xp.argmax(weights, axis=1, keepdims=True)
    heaviest = xp.broadcast_to(heaviest, (pivots.shape[0], 1, pivots.shape[2]))
    pivot = xp.take_along_axis(pivots, heaviest, axis=1)
    gaps = xp.where(weights != 0, library.opaque(pivots - pivot) + places[s + "_offset"], 0.0)
    offset = (weights / xp.where(total != 0, total, 1.0)).mT @ gaps
    return pivot[:, 0, :], offset[:, 0, :], gaps - offset


def _join(library: Library, places: Arrays, sums: dict[str, list[Array]]) -> Arrays:
    """Σ w (a - ā)(b - b̄) = Σₚ [the same within part p + Wₚ (āₚ - ā)(b̄ₚ - b̄)]."""
    xp, weights, gaps = library.xp, places["weight"], {}
    found = {"weight": xp.sum(weights, axis=1), "roundoff": xp.max(places["roundoff"], axis=1)}
    for s in "xy":
        found[s + "_pivot"], found[s + "_offset"], gaps[s] = means_of(library, places, s)
    weighted = (weights[..., None] * gaps["x"]).mT
    found |= {
        "count": xp.zeros_like(sums["count"][0]),
        "xx": weighted @ gaps["x"],
        "xy": weighted @ gaps["y"],
        "yy": xp.sum(weights[..., None] * gaps["y"] * gaps["y"], axis=1),
    }
    for name, terms in sums.items():
        for term in terms:
            found[name] += term
    return found


@np.errstate(all="ignore")
def for_float32(state: Arrays) -> Arrays:
    """A NumPy state with pivots that float32 holds exactly."""
    found = state | {"roundoff": np.maximum(state["roundoff"], 2.0**-23)}
    for s in "xy":
        pivot = found[s + "_pivot"] = state[s + "_pivot"].astype(np.float32).astype(float)
        found[s + "_offset"] = (state[s + "_pivot"] - pivot) + state[s + "_offset"]
    return found
