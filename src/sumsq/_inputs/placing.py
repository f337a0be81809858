"""How the shape of each argument lines up with the target's."""

import itertools

from .._backends import Library, library_of
from .._base.samples import LABELS, Samples
from .._base.shapes import UNKNOWN, shape_of, without
from .._base.types import Array, Arrays, Axes, Shape
from . import pairing
from .axes import GROUP_AXIS, Layout


def role_of(name: str, x: Array) -> str:
    """A mask that is not boolean is an operand of its own, whose values get checked."""
    return "numeric_where" if name == "where" and x.dtype != library_of(x).xp.bool else name


def place(name: str, x: Array, shape: Shape, axes: Axes, target: str) -> tuple[str, Axes, Shape]:
    """An argument's role, the order its axes need if not their own, and its shape beside y_true."""
    own = shape_of(x)
    role = role_of(name, x)
    if _pairs(own, shape):
        return role, (), shape
    if name in pairing.OPTIONS:
        if _broadcasts(own, shape):
            return role, (), own
        if _broadcasts(own, tuple([shape[axis] for axis in axes])):
            order = tuple([axes.index(axis) for axis in sorted(axes)])
            return role, order if axes != tuple(sorted(axes)) else (), _spread(own, axes, shape)
    if (UNKNOWN in own) != (UNKNOWN in shape):
        raise ValueError(
            f"one of {target} and {name} has a length that Dask has yet to compute: call "
            "compute_chunk_sizes() on it, or filter both in the same way"
        )
    if name not in pairing.OPTIONS:
        raise ValueError(
            f"{target} has shape {shape} and {name} {own}: they must be the same, since nothing is "
            "broadcast. Reshape or broadcast one of them yourself."
        )
    # Every way in which it could fit is named, since equal lengths leave a guess open.
    allowed = sorted(axes) if name in LABELS else range(len(shape))
    hints = [
        f"; if it lies along {'axes' if own[1:] else 'axis'} {', '.join(map(str, along))} of "
        f"{target}, pass {name}.reshape({_spread(own, along, shape)})"
        for along in itertools.combinations(allowed, len(own))
        if own and own == tuple([shape[axis] for axis in along])
    ]
    per_output = f", or {len(shape)} axes that broadcast to {target}'s {shape}"
    raise ValueError(
        f"{name} has shape {own}: give it a shape that broadcasts to the sample axes, "
        f"{tuple([shape[axis] for axis in axes])}, with as many axes"
        f"{per_output * (name not in LABELS and len(axes) < len(shape))}{''.join(hints)}"
    )


def _spread(own: Shape, along: Axes, shape: Shape) -> Shape:
    """The lengths `own` along some axes of `shape`, and 1 along the others."""
    return tuple([own[along.index(axis)] if axis in along else 1 for axis in range(len(shape))])


def is_constant(name: str, own: Shape, shape: Shape) -> bool:
    return name == "baseline" and not _pairs(own, shape)


def paired_axes(
    name: str, own: Shape, shape: Shape, axes: Axes, num_groups: int | None
) -> tuple[int | None, ...]:
    """The axis of the target that each of an argument's lies along. None, if it fits nowhere."""
    if is_constant(name, own, shape):
        if _has_kept_dims(own, shape, axes, num_groups):
            return tuple([None if axis in axes else axis for axis in range(len(own))])
        outputs = without(tuple(range(len(shape))), axes)
        results = outputs if num_groups is None else (GROUP_AXIS, *outputs)
        return (*[None] * len(own), *results)[len(results) :]
    if _pairs(own, shape) or (name in pairing.OPTIONS and _broadcasts(own, shape)):
        return tuple(range(len(own)))
    return axes if name in pairing.OPTIONS and len(own) == len(axes) else ()


def _result_shape(shape: Shape, axes: Axes, num_groups: int | None) -> Shape:
    return (() if num_groups is None else (num_groups,)) + without(shape, axes)


def _has_kept_dims(own: Shape, shape: Shape, axes: Axes, num_groups: int | None) -> bool:
    """Whether a baseline is shaped like a mean that was taken with keepdims."""
    if num_groups is not None and _broadcasts(own, _result_shape(shape, axes, num_groups)):
        return False
    return _broadcasts(own, shape) and all(own[axis] == 1 for axis in axes)


def place_baseline(
    own: Shape, shape: Shape, axes: Axes, num_groups: int | None
) -> tuple[str, Axes, Shape]:
    """As `place`. Groups take the place of the first sample axis."""
    results = _result_shape(shape, axes, num_groups)
    if _pairs(own, shape):
        if num_groups not in (None, 1) and own == results:
            raise ValueError(
                f"a baseline of shape {own} could hold a value per sample or per group: subtract a "
                "forecast yourself and pass baseline=0, or use moments(...).decompose(baseline=...)"
            )
        return "forecast", (), shape
    if _has_kept_dims(own, shape, axes, num_groups):
        return "baseline", (), own
    placed = list(baseline_shape(own, results, f", or a forecast of the target's shape, {shape}"))
    groups = 1 if num_groups is None else placed.pop(0)
    for axis in sorted(axes):
        placed.insert(axis, groups if axis == min(axes) else 1)
    order = list(range(len(own)))
    if groups > 1:
        first = len(own) - len(results)
        order.insert(first + min(axes), order.pop(first))
    return "baseline", tuple(order) if groups > 1 else (), tuple(placed)


def baseline_shape(given: Shape, outputs: Shape, alternative: str = "") -> Shape:
    """The shape of a constant baseline, with as many axes as the outputs."""
    padded = (1,) * (len(outputs) - len(given)) + given
    while len(padded) > len(outputs) and padded[0] == 1:  # a mean taken with keepdims
        padded = padded[1:]
    if not _broadcasts(padded, outputs):
        raise ValueError(
            f"baseline has shape {given}: pass a constant that broadcasts to the outputs, of shape "
            f"{outputs}{alternative}"
        )
    return padded


def _pairs(own: Shape, shape: Shape) -> bool:
    return own == shape or (len(own) + len(shape) == 3 and (*own, 1)[:2] == (*shape, 1)[:2])


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True))


def samples_of(library: Library, operands: Arrays, layout: Layout) -> Samples:
    """The operands with the axes of y_true. A part, such as "y_true.1", lies as its whole does."""
    shape, shapes = shape_of(operands["y_true"]), dict(layout.shapes)
    arrays: Arrays = {}
    given: Arrays = {}
    for name, x in operands.items():
        role = name.partition(".")[0]
        own = given if role == "baseline" else arrays
        own[name] = x if shape_of(x) == shape else library.xp.reshape(x, shapes[role])
    return Samples(arrays, given, layout.axes, layout.omit_nan, layout.num_groups)
