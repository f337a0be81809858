"""The one pass over the samples: each row goes through the matrix products of its group alone."""

import functools
import math

import numpy as np

from .._backends import NUMPY, Library
from .._base.samples import weight_error
from .._base.types import Array, Arrays
from .._dispatch import routes
from .._linear import factor
from .._linear.operands import by_whole_rows
from .._linear.products import Guess, by_blocks
from .._linear.rows import weighting
from .._stats.statistic import Sample
from . import products
from .arguments import Plan, as_rows

_LABELS_AT_ONCE = 2**18
_PROBE = 64  # rows, from which the pivots come
_MAX_PASSES = 4  # each takes a pivot some 15 digits closer; more than one is rare


def state_of(library: Library, operands: Arrays, *, plan: Plan, owner: Library) -> Arrays:
    """For the library `owner`. With `plan.rotates`, it has a "basis" and an "origin" too."""
    is_narrowed = library.is_double and not owner.is_double
    rotation: Arrays = {}
    rows = by_whole_rows(as_rows(operands, plan))
    if plan.cuts_folds:
        rows["groups"] = consecutive_folds(library, rows, plan.groups)
    if plan.rotates:
        rows, rotation = _in_row_space(library, rows, is_narrowed)
    state = of_rows(library, rows, plan.groups)
    return (products.for_float32(state) if is_narrowed else state) | rotation


def consecutive_folds(library: Library, rows: Arrays, folds: int) -> Array:
    """`KFold` of the samples that count: the first `n % folds` folds have one more."""
    xp, keep = library.xp, Sample(library, weighting(rows)).counts
    if keep is None:
        size = rows["x"].shape[0]
        rank = xp.arange(size, dtype=xp.int32 if size < 2**31 else xp.int64, device=library.device)
    else:
        keep = xp.astype(keep[:, 0], library.index_dtype)
        size, rank = xp.sum(keep), _running_total(library, keep) - 1
    short, longer = size // folds, size % folds
    divisor = short if keep is None else xp.where(short > 0, short, 1)
    return xp.maximum(rank // (short + 1), (rank - longer) // divisor)[:, None]


def _running_total(library: Library, x: Array) -> Array:
    """By its older name where there is one: torch.compile cannot follow the standard's."""
    return getattr(library.xp, "cumsum", library.xp.cumulative_sum)(x, axis=0)


def _in_row_space(library: Library, rows: Arrays, is_narrowed: bool) -> tuple[Arrays, Arrays]:
    """x - origin = z basisᵀ. The penalty is the same for z, which has a column for each sample."""
    xp = library.xp
    sample = Sample(library, {role: x[None, ...] for role, x in rows.items()})
    weights = library.full((1, 1, 1), 1.0) if sample.weight is None else sample.weight
    origin, rest, x = products.about_row(library, sample, "x", xp.argmax(weights[..., 0], axis=1))
    if is_narrowed:
        rounded = origin.astype(np.float32).astype(float)
        origin, rest = rounded, origin - rounded
    x = sample.if_counted(x + rest)[0, ...]
    basis = xp.linalg.qr(library.constant(x).T)[0]
    others = {role: x for role, x in rows.items() if not role.startswith("x.")}
    z = x @ basis
    squares = xp.sum(z * z, axis=0)  # those beyond the rank hold only rounding
    is_noise = squares < (16 * products.epsilon(library)) ** 2 * xp.sum(squares)
    return others | {"x": xp.where(is_noise, 0.0, z)}, {"basis": basis, "origin": origin[0, 0, :]}


def of_rows(library: Library, rows: Arrays, groups: int) -> Arrays:
    (size, features), targets = rows["x"].shape, rows["y"].shape[1]
    if size == 0:
        return products.empty(library, groups, features, targets)
    if library is NUMPY:
        states = (_on_host(block, groups) for block in NUMPY.chunks(rows, _LABELS_AT_ONCE))
        return functools.reduce(functools.partial(products.merge_pair, NUMPY), states)
    length = max(min(4 * features, 4096), 256)  # so that a block's products outlast its merge
    most = 2**22 if library.is_double else 2**16  # terms of one dot product
    length = max(
        4 * groups * length, min(int(min(library.chunk, 2**25)) // (features + targets), most)
    )
    of_block = functools.partial(_on_device, library, groups)
    if library.has_compiler:
        merge = functools.partial(products.merge_stacked, library)
        found: Arrays = routes.array_engine(library).fold(of_block, merge, rows, 4 * length)
        return found
    state, *others = library.chunks(rows, length)
    state = of_block(state)
    for block in others:
        state = products.merge_pair(library, state, of_block(block))
    return state


def _on_host(rows: Arrays, groups: int) -> Arrays:
    """Labels can be read, so the rows of each group are picked out, and those left out skipped."""
    state = products.empty(NUMPY, groups, rows["x"].shape[1], rows["y"].shape[1])
    sample = Sample(NUMPY, weighting(rows))
    if sample.weight is not None and not sample.weight.sum() < math.inf:
        raise weight_error(rows)
    kept = np.arange(len(rows["x"])) if sample.counts is None else np.flatnonzero(sample.counts)
    labels = rows["groups"][kept, 0] if "groups" in rows else np.zeros(len(kept), int)
    if len(outside := labels[(labels < 0) | (labels >= groups)]):
        raise ValueError(
            f"a sample's group or fold is missing, or is not in range({groups}): found "
            f"{outside[0]}. Correct it, or leave the sample out with where="
        )
    values: Arrays = {role: rows[role] for role in ("x", "y", "weights") if role in rows}
    for group in range(groups):
        if len(picked := kept[labels == group]):
            probe = picked[:: -(-len(picked) // _PROBE)]
            if "weights" in rows:  # the heaviest row is never far from the mean; light ones may be
                probe = np.append(probe, picked[sample.weight[picked].argmax()])
            _fill({name: x[group, ...] for name, x in state.items()}, values, picked, probe)
    return state


def _fill(state: Arrays, rows: Arrays, picked: Array, probe: Array) -> None:
    """One group's state, in place: Σ w (a - ā)(b - b̄) = Σ w a b - W ā b̄, about any pivots."""
    pivots = factor.of_samples(NUMPY, {role: x[probe] for role, x in rows.items()}).pivots
    for _ in range(_MAX_PASSES):
        count, weight, xx, xy, yy = by_blocks(rows, Guess(used := pivots), picked=picked)
        offsets = np.concat([xx[0], xy[0]]) / xx[0, 0]
        squares = xx[0, 0] * offsets * offsets
        is_far = squares > 0.75 * np.concat([xx.diagonal(), yy])  # two bits would be lost
        is_far[0] = False
        if not is_far.any():
            break
        pivots = np.where(is_far, used + offsets, used)
    x, y = slice(1, len(xx)), slice(len(xx), None)
    for name, raw, other in (("xx", xx[1:, 1:], x), ("xy", xy[1:], y)):
        np.outer(-xx[0, 1:], offsets[other], state[name])  # W first: ā b̄ may be out of range
        state[name] += raw
    found = {"count": count, "weight": weight, "roundoff": products.epsilon(NUMPY)}
    found |= {
        "x_pivot": used[x],
        "x_offset": offsets[x],
        "y_pivot": used[y],
        "y_offset": offsets[y],
    }
    for name, value in (found | {"yy": yy - squares[y]}).items():
        state[name][...] = value


def _on_device(library: Library, groups: int, rows: Arrays) -> Arrays:
    """No shape may depend on the labels. So sorted rows fill slabs of one length and one group.

    Each group pads at most one slab: with 4 slabs a group, that adds a quarter to the work.
    """
    xp, (size, features), device = library.xp, rows["x"].shape, library.device
    if "groups" not in rows:
        return products.of_rows(library, {role: x[None, ...] for role, x in rows.items()})
    sample = Sample(library, weighting(rows))
    weights = library.full((size, 1), 1.0) if sample.weight is None else sample.weight
    labels = library.cast(rows["groups"])  # since a narrower integer would wrap
    is_valid = (labels >= 0) & (labels < groups)
    weights = xp.where(is_valid | (weights == 0), weights, math.nan)
    labels = xp.where(is_valid, labels, 0.0)[:, 0]

    room = 2**27 // (groups * features * (features + rows["y"].shape[1]))
    length = -(-size // (groups * max(1, min(4, room, size // (64 * groups)))))
    order = xp.argsort(labels)
    every = xp.arange(groups + 1, dtype=library.dtype, device=device)
    borders = xp.searchsorted(library.take_rows(labels, order), every)
    used = (borders[1:] - borders[:-1] + (length - 1)) // length
    ends = _running_total(library, used)
    slabs = xp.arange(size // length + groups, dtype=used.dtype, device=device)
    owner = xp.searchsorted(ends, slabs, side="right") % groups  # spare slabs get no row
    starts = library.take_rows(borders[:-1] - (ends - used) * length, owner) + slabs * length
    places = starts[:, None] + xp.arange(length, dtype=used.dtype, device=device)
    index = library.take_rows(order, xp.reshape(places % size, (-1,)))

    values = {role: x for role, x in rows.items() if role.partition(".")[0] in ("x", "y")}
    picked = {
        role: xp.reshape(library.take_rows(x, index), (*places.shape, x.shape[1]))
        for role, x in (values | {"weights": weights}).items()
    }
    picked["where"] = (places < library.take_rows(borders[1:], owner)[:, None])[..., None]
    members = every[:-1, None] == library.cast(owner)
    return products.unions(library, products.of_rows(library, picked), members)
