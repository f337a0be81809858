"""The arguments of `gram`, `ridge` and `partition`, checked and lined up."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.shapes import UNKNOWN, shape_of
from .._base.static import Labels, static_labels
from .._base.types import Array, Arrays, Axis, Shape
from .._inputs import containers, pairing
from .._inputs.arguments import prepare
from .._inputs.gathering import gather
from .._linear.frames import read_terms


class Plan(NamedTuple):
    """The structure of a call, apart from its values."""

    shapes: tuple[tuple[str, Shape], ...]  # of each operand: the sample axes, and one of columns
    groups: int
    is_single: bool  # whether y lacks an axis of targets
    cuts_folds: bool = False  # whether the groups are consecutive, and have no labels
    rotates: bool = False  # into the row space of x

    @property
    def samples(self) -> Shape:
        return dict(self.shapes)["x"][:-1]

    def width(self, role: str) -> int:
        return dict(self.shapes)[role][-1]


def read(
    x: Any, y: Any, axis: Axis, weights: Any, where: Any, groups: Any, num_groups: int | None
) -> tuple[Library, Arrays, Plan, Labels]:
    """The library of a call, its operands by role, their plan, and the names of their columns."""
    ndim = len(getattr(x, "shape", (0, 0)))
    if isinstance(axis, str) and axis == "auto" and ndim > 2:
        raise ValueError(
            f"x has shape {tuple(x.shape)}: pass axis={tuple(range(ndim - 1))} to say that all "
            "axes but the last hold samples"
        )
    if library_of(x) is NUMPY and type(x) is not np.ndarray:
        containers.refuse_factors(x)
    if axis is None:
        axis = tuple(range(max(ndim - 1, 1)))
    call = prepare({"x": x}, axis, weights, where, "propagate", groups, num_groups)
    shape, count = call.layout.shape, len(call.layout.axes)
    if call.layout.axes != tuple(range(count)) or len(shape) > count + 1:
        raise ValueError(
            f"x has shape {shape} and axis is {axis}: its last axis must hold the features, and "
            "all others the samples. Move the features last, and name every other axis."
        )
    if containers.has_labels(y):
        _check_labels({"x": x, "y": y}, count)
        if count == 1:
            pairing.check_pairing({"y": y, "weights": weights, "where": where, "groups": groups})
    operands = {"x" if role == "y_true" else role: a for role, a in call.operands.items()}
    library, operands = gather(operands | {"y": containers.unwrapped(y)})
    shapes = {"x" if role == "y_true" else role: own for role, own in call.layout.shapes}
    shapes["y"] = targets = shape_of(operands["y"])
    if targets[:count] != shape[:count] or len(targets) > count + 1:
        raise ValueError(
            f"x has shape {shape} and y {targets}: y needs the same samples, {shape[:count]}, and "
            "at most one more axis, of targets"
            + " (call compute_chunk_sizes())"
            * (UNKNOWN in shape + targets)
        )
    if (mask := containers.mask_of(y)) is not None:
        operands["masked_y"], shapes["masked_y"] = mask, targets
    shapes = {role: (*own, 1)[: count + 1] for role, own in shapes.items()}
    for role, own in shapes.items():
        if role in ("x", "y") and own[-1] < 1:
            raise ValueError(f"{role} has shape {own}: give it one column or more")
        if role not in ("x", "y", "masked_x", "masked_y") and own[-1] != 1:
            raise ValueError(
                f"{role.removeprefix('numeric_')} has shape {own}: give it one value for each "
                f"sample, in the shape {shape[:count]}"
            )
    plan = Plan(tuple(shapes.items()), call.layout.num_groups or 1, len(targets) == count)
    names = {"features": column_names(x, count), "columns": column_names(y, count)}
    if len(shape) == 1 and containers.has_labels(x):
        names["features"] = containers.own_name(x)
    return library, operands, plan, static_labels(names)


def _check_labels(given: Arrays, count: int) -> None:
    pairing.check_first_dims(given)
    pairing.check_dims(given)
    along = [pairing.placed(range(count), pairing.along_axes(*item)) for item in given.items()]
    pairing.check_axes(along[0] + along[1])


def column_names(data: Any, sample_axes: int) -> tuple[Any, ...]:
    is_named = containers.has_labels(data) or hasattr(type(data), "column_names")
    axes = containers.axis_labels(data)[sample_axes:] if is_named else []
    return () if not axes or axes[0] is None else tuple(axes[0])


def as_rows(operands: Arrays, plan: Plan) -> Arrays:
    """Each operand as a table with a row for each sample. A part, as "x.1", lies as its whole."""
    shapes, rows = dict(plan.shapes), {}
    for role, x in operands.items():
        library, placed = library_of(x), shapes[role.partition(".")[0]]
        xp, full = library.xp, (*plan.samples, placed[-1])
        x = x if shape_of(x) == placed else xp.reshape(x, placed)
        x = x if placed == full else xp.broadcast_to(x, full)
        if len(full) > 2:
            flat = (math.prod(plan.samples), full[-1])
            x = x.reshape(flat) if library.is_lazy else xp.reshape(x, flat)
        rows[role] = x
    return rows


def _memory() -> int:
    """In bytes: the machine's, or the container's if that is less."""
    sizes = []
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes, default=2**36)


_MEMORY = _memory()


def check_size(groups: int, features: int, targets: int) -> None:
    size = groups * (features + 3) * (features + targets) * 8  # or 4, and 4 for a low part
    if 3 * size > _MEMORY:
        raise ValueError(
            f"the cross products of {features:,} features and {targets:,} targets in {groups:,} "
            f"groups take {size / 2**30:,.1f} GiB. A merge holds three such states, and memory has "
            f"{_MEMORY / 2**30:,.1f} GiB: use fewer folds or features, or some targets at a time"
        )


def read_alphas(library: Library, alphas: Any) -> Array:
    """As an array of one axis. Values on a device are not read: a bad one gives NaN."""
    traced = library.traced_from_host(alphas, False) if library_of(alphas) is NUMPY else None
    alphas = gather({"alphas": alphas if traced is None else traced})[1]["alphas"]
    if alphas.ndim > 1 or 0 in alphas.shape:
        raise ValueError(
            f"alphas has shape {tuple(alphas.shape)}: pass a number, or a list of those to try"
        )
    if library_of(alphas) is not NUMPY:
        return alphas if alphas.ndim else alphas[None]
    alphas = np.array(alphas, float, ndmin=1)
    if not np.all((alphas >= 0) & (alphas < math.inf)):
        raise ValueError(f"alphas must be finite and not negative: correct {alphas.tolist()}")
    return alphas


def partition_terms(terms: Any, features: int, names: tuple[Any, ...]) -> dict[Any, list[int]]:
    """The positions of each term's columns. Terms may overlap, and must cover `x`."""
    found = read_terms(terms, names, (None,) * features)
    if not 1 <= len(found) <= 4:
        raise ValueError(f"partition takes 1 to 4 terms, not {len(found)}: join related ones")
    if rest := sorted(set(range(features)).difference(*found.values())):
        raise ValueError(
            f"{len(rest)} columns, from {names[rest[0]] if names else rest[0]!r} on, are in no "
            "term, so the parts would not add up: give them a term of their own"
        )
    return found
