"""The one pass over the samples: each row goes through the matrix products of its group alone."""

import functools
import math

import numpy as np

from .._backends import NUMPY, Library
from .._base.samples import is_weighting, weight_error
from .._base.types import Array, Arrays
from .._dispatch import routes
from .._linear.operands import by_whole_rows
from .._stats.statistic import Sample
from . import products
from .arguments import Plan, as_rows

_LABELS_AT_ONCE = 2**18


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


def weighting(rows: Arrays) -> Arrays:
    return {role: x for role, x in rows.items() if is_weighting(role)}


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
    # Enough rows that the products of a block outlast its merge.
    length = max(min(4 * features, 4096), 256)
    if library is NUMPY:
        return _on_host(rows, groups, max(length, 2**18 // (features + targets)))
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
        state = products.merge(library, [state, of_block(block)])
    return state


@np.errstate()  # restores the buffer size
def _on_host(rows: Arrays, groups: int, length: int) -> Arrays:
    """Labels can be read, so the rows of each group are picked out, and those left out skipped."""
    np.setbufsize(64)  # else NumPy copies the pivots into buffers
    state = products.empty(NUMPY, groups, rows["x"].shape[1], rows["y"].shape[1])
    for block in NUMPY.chunks(rows, _LABELS_AT_ONCE):
        sample = Sample(NUMPY, weighting(block))
        if sample.weight is not None and not sample.weight.sum() < math.inf:
            raise weight_error(block)
        kept = (
            np.arange(len(block["x"])) if sample.counts is None else np.flatnonzero(sample.counts)
        )
        labels = block["groups"][kept, 0] if "groups" in block else np.zeros(len(kept), int)
        if len(outside := labels[(labels < 0) | (labels >= groups)]):
            raise ValueError(
                f"a sample's group or fold is missing, or is not in range({groups}): found "
                f"{outside[0]}. Correct it, or leave the sample out with where="
            )
        for group in range(groups):
            own = {name: x[group : group + 1] for name, x in state.items()}
            _add_rows(own, block, NUMPY.split(kept[labels == group], length))
    return state


def _add_rows(state: Arrays, rows: Arrays, indexes: list[Array]) -> None:
    """In place, to a state of one group. Small parts wait, since a merge has a fixed cost."""
    most, parts = 2**19 // (state["xx"].size + state["xy"].size), []
    for index in indexes:
        is_run = index[-1] - index[0] == len(index) - 1
        cut = slice(index[0], index[-1] + 1) if is_run else index
        picked: Arrays = {k: rows[k][cut][None] for k in ("x", "y", "weights") if k in rows}
        parts.append(products.of_rows(NUMPY, picked))
        if len(parts) > most or index is indexes[-1]:
            parts += [state] if state["count"][0] else []
            merged, parts = products.merge(NUMPY, parts) if parts[1:] else parts[0], []
            for name, x in merged.items():
                state[name][...] = x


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
