"""The array inside a `Moments`, and its one merge.

Its shape is `(*outputs, 2, 11)`: each of `ALL_TERMS` is the sum of a high and a low part, which
gives a float32 state the digits that long streams need. The outputs come first so that stacked or
vmapped states are states too.
"""

import math
from typing import Any

import numpy as np

from .._backends import Library
from .._base.types import Array, Arrays, Axes, Shape
from .means import ALL_TERMS, SERIES, Averages

SHAPE = (2, len(ALL_TERMS))


def pack(library: Library, averages: Averages, baseline: None) -> Arrays:
    """Terms that were not averaged are 0. They have no effect on the others in a merge."""
    zeros = library.full(averages.values["yy"].shape, 0.0)
    high = {"count": averages.count + zeros, "weight": averages.weight + zeros}
    high = high | averages.values | averages.pivots
    fields = [high.get(name, zeros) for name in ALL_TERMS]
    fields += [averages.values[name] if name in averages.pivots else zeros for name in ALL_TERMS]
    return {"packed": library.stack_last(fields, SHAPE)}


def unpack(library: Library, packed: Array) -> Averages:
    packed = library.cast(packed)
    whole = packed[..., 0, :] + packed[..., 1, :]
    values, pivots = {}, {}
    for field, name in enumerate(ALL_TERMS):
        if name in SERIES:
            pivots[name], values[name] = packed[..., 0, field], packed[..., 1, field]
        else:
            values[name] = whole[..., field]
    return Averages(values.pop("count"), values.pop("weight"), pivots, values)


@np.errstate(all="ignore")
def in_float32(packed: Array) -> Array:
    """A float64 NumPy state, with what its high parts lose in rounding kept in the low ones."""
    rounded = packed.astype(np.float32)
    lost = packed[..., 0, :] - rounded[..., 0, :]
    rounded[..., 1, :] = np.where(np.isfinite(lost), lost, 0.0) + packed[..., 1, :]
    rounded[..., 0, 1] = weight_in_float32(np, rounded[..., 0, 1], packed[..., 0, 1] > 0)
    return rounded


def weight_in_float32(xp: Any, weight: Array, is_positive: Array) -> Array:
    """NaN for a weight that underflowed, since 0 would say that there are no samples."""
    return xp.where(is_positive & (weight < 2.0**-126), math.nan, weight)


def empty(library: Library, *, outputs: Shape) -> Array:
    return library.full((*outputs, *SHAPE), 0.0)


def merge(library: Library, a: Array, b: Array) -> Array:
    """The pairwise update of Chan, Golub and LeVeque, as a compensated step from the heavier state.

    All fields move at once, since an operation on a small array costs the same as one on a number.
    """
    xp = library.xp
    a, b = library.cast(a), library.cast(b)
    a_is_heavier = a[..., :1, 1:2] >= b[..., :1, 1:2]
    heavy, light = xp.where(a_is_heavier, a, b), xp.where(a_is_heavier, b, a)
    high, low = heavy[..., 0, :], heavy[..., 1, :]

    added = light[..., 0, :2] + light[..., 1, :2]  # count and weight
    weight = high[..., 1:2] + added[..., 1:]
    # Past an overflow, the share would be 0 and the lighter state lost without a trace.
    divisor = xp.where(weight < math.inf, library.where(weight != 0, weight, 1.0), math.nan)
    share = library.divide(added[..., 1:], divisor)
    differences = light[..., 2:] - heavy[..., 2:]
    difference = differences[..., 0, :] + differences[..., 1, :]
    move = share * difference

    # Means that lie apart add share (1 - share) Δa Δb to the covariance of a and b.
    mean_move, mean_rest = move[..., :3], (1 - share) * difference[..., :3]
    variances = move[..., 3:6] + mean_move * mean_rest
    covariances = move[..., 6:8] + mean_move[..., :2] * mean_rest[..., 1:]
    step = xp.concat([added, mean_move, variances, covariances, move[..., 8:]], axis=-1) + low

    # What the new high part cannot hold goes into the low part.
    high, step = library.opaque(high), library.opaque(step)
    total = library.opaque(high + step)
    lost = rounding_error(high, step, total)
    return xp.stack([total, library.where(xp.isfinite(total), lost, 0.0)], axis=-2)


def decay(library: Library, packed: Array, factor: Array) -> Array:
    """All else is a mean, which no factor changes. Where no weight is left, no sample is."""
    xp, packed, factor = library.xp, library.cast(packed), library.cast(factor)
    weight = packed[..., 1:2] * xp.where((factor >= 0) & (factor < math.inf), factor, math.nan)
    decayed = xp.concat([packed[..., :1], weight, packed[..., 2:]], axis=-1)
    smallest = 2.0**-1022 if library.is_double else 2.0**-126
    return xp.where(weight[..., :1, :] < smallest, 0.0, decayed)


def rounding_error(a: Array, b: Array, total: Array) -> Array:
    """`a + b - total` exactly, where `total` is their rounded sum: Knuth's two-sum."""
    taken = total - a
    return (a - (total - taken)) + (b - taken)


def reduce(library: Library, packed: Array, *, axes: Axes) -> Array:
    xp = library.xp
    for axis in sorted(axes, reverse=True):
        packed = xp.moveaxis(packed, axis, 0)
        if packed.shape[0] == 0:
            packed = empty(library, outputs=(1, *packed.shape[1:-2]))
        while (size := packed.shape[0]) > 1:
            half = size // 2
            merged = merge(library, packed[:half, ...], packed[size - half :, ...])
            packed = xp.concat([merged, packed[half : size - half, ...]])
        packed = packed[0, ...]
    return packed
