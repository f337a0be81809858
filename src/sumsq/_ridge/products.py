"""The centred cross products of groups of samples, and how they merge.

Each field has a leading axis of groups. A mean is `pivot + offset`, where the pivot lies among the
samples' values: so a constant column centres to exactly 0, and no digit is lost far from zero.

In float32, each field that grows or moves with a merge has a low part too, such as "xx_low", with
what rounding took from it. Only the next merge reads that: the field itself is the nearest float.
"""

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.types import Array, Arrays, Shape
from .._stats import wide
from .._stats.squares import root
from .._stats.statistic import Sample
from .._stats.streaming import rounding_error

SUMS = ("count", "xx", "xy", "yy")
PLACES = ("weight", "roundoff", "x_pivot", "x_offset", "y_pivot", "y_offset")
LOW = {name: name + "_low" for name in (*SUMS, "weight", "x_offset", "y_offset")}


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


def merge_pair(library: Library, a: Arrays, b: Arrays) -> Arrays:
    """`merge`, as a step of a stream, whose rounding errors must not add up in float32."""
    if library.is_double:
        return merge(library, [a, b])
    xp, parts = library.xp, [with_low_parts(library, a), with_low_parts(library, b)]
    a, b = parts
    found: Arrays = {}
    places = {k: xp.stack([a[k], b[k]], axis=1) for k in PLACES}
    # Means are taken from the heavier one, so that the join gives the small step from there.
    for s in "xy":
        names = s + "_pivot", s + "_offset", LOW[s + "_offset"]
        found |= {k: xp.where((a["weight"] >= b["weight"])[:, None], a[k], b[k]) for k in names}
        gaps = [sum(library.opaque(part[k] - found[k]) for k in names) for part in parts]
        places[s + "_offset"] = xp.stack(gaps, axis=1)
        places[s + "_pivot"] = xp.zeros_like(places[s + "_pivot"])
    steps = _join(library, places, {"count": [xp.zeros_like(a["count"])]})
    for name, low in LOW.items():
        if name in found:
            total, rest = found[name], found[low] + steps[name]
        else:
            total, rest = _two_sum(library, a[name], b[name])
            rest = rest + a[low] + b[low] + (steps[name] if name in SUMS else 0.0)
        found[name], found[low] = _two_sum(library, total, rest)
    return found | {"roundoff": steps["roundoff"]}


def _two_sum(library: Library, a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b`, and what that lost in rounding."""
    a, b = library.opaque(a), library.opaque(b)
    total = library.opaque(a + b)
    lost = library.constant(rounding_error(a, b, total))
    return total, library.xp.where(library.xp.isfinite(lost), lost, 0.0)


def merge_stacked(library: Library, parts: Arrays) -> Arrays:
    """`merge`, of parts that are stacked along a first axis."""
    places = {k: library.xp.moveaxis(parts[k], 0, 1) for k in PLACES}
    return _join(library, places, {k: [library.xp.sum(parts[k], axis=0)] for k in SUMS})


def across(
    state: Arrays, stacked: Callable[[Array], Array], summed: Callable[[Array], Array]
) -> Arrays:
    """`merge` over devices, given their collectives. Only means are stacked, and no matrix."""
    parts = {k: stacked(state[k]) for k in PLACES} | {k: summed(state[k])[None] for k in SUMS}
    library = library_of(parts["xx"])
    return with_low_parts(library, library.run(merge_stacked, parts))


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


def with_low_parts(library: Library, state: Arrays) -> Arrays:
    """With zeros for those that it lacks, so that all states in a scan have one structure.

    JAX without `jax_enable_x64` takes a NumPy state for a float32 carry. So beside it, such a state
    has them too, as views that take no memory.
    """
    missing = {low: state[name] for name, low in LOW.items() if low not in state}
    if not library.is_double:
        return state | {low: library.xp.zeros_like(x) for low, x in missing.items()}
    jax_config = getattr(sys.modules.get("jax"), "config", None)
    if library is NUMPY and not getattr(jax_config, "jax_enable_x64", True):
        return state | {low: _zeros(x.shape) for low, x in missing.items()}
    return state


@functools.lru_cache(64)
def _zeros(shape: Shape) -> Array:
    return np.broadcast_to(0.0, shape)


def without_low_parts(state: Arrays) -> Arrays:
    return {name: x for name, x in state.items() if name not in LOW.values()}


def in_float64(state: Arrays) -> Arrays:
    """A NumPy state with any low parts added in."""
    found = {name: NUMPY.cast(state[name]) for name in SUMS + PLACES}
    return found | {name: found[name] + state[low] for name, low in LOW.items() if low in state}


@np.errstate(all="ignore")
def for_float32(state: Arrays) -> Arrays:
    """A NumPy state with pivots that float32 holds exactly, and with low parts."""
    found = in_float64(state) | {"roundoff": np.maximum(state["roundoff"], 2.0**-23)}
    for s in "xy":
        pivot = found[s + "_pivot"].astype(np.float32).astype(float)
        found[s + "_offset"] = (found[s + "_pivot"] - pivot) + found[s + "_offset"]
        found[s + "_pivot"] = pivot
    for name, low in LOW.items():
        high = found[name].astype(np.float32)
        found[name], found[low] = high, np.where(np.isfinite(high), found[name] - high, 0.0)
    return found
