"""The streaming state, its one merge, and its stored form."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _containers, _inputs, _statistics
from ._centring import Averages
from ._decomposition import Decomposition, flag, refuse_tuple_arithmetic
from ._libraries import Library, library_of
from ._shapes import without
from ._terms import ALL_TERMS, SERIES
from ._types import Array, Arrays, Axes, Axis, Pooled, Shape

_FORMAT = 1
_STORED_NAMES = (  # of ALL_TERMS, in order
    *("count", "weight", "mean_true", "mean_pred", "mean_error"),
    *("var_true", "var_pred", "var_error", "cov_true_pred", "cov_pred_error", "mse"),
)
_STATE = (2, len(ALL_TERMS))


class Moments(NamedTuple):
    """What a decomposition needs to know of some samples: immutable, and a few numbers per output.

    `packed` is internal. It has shape `(*outputs, 2, 11)`: each quantity is the sum of a high and a
    low part, which gives a float32 state the digits that long streams need. The outputs come first
    so that stacked or vmapped states are states too.
    """

    packed: Array

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @classmethod
    def empty_like(cls, y_true: Any, *, axis: Axis = "auto") -> "Moments":
        """No samples yet, for batches like `y_true`: same library, device and outputs."""
        library, arrays = _inputs.gather({"y_true": y_true})
        shape = tuple(arrays["y_true"].shape)
        outputs = without(shape, _inputs.sample_axes(axis, shape))
        return cls(library.put_beside(library.run(_empty, outputs=outputs), y_true))

    def merge(self, *others: "Moments") -> "Moments":
        """The moments of all the samples together. Order and batching affect only rounding."""
        library, packed = library_of(self.packed), self.packed
        for other in others:
            if not isinstance(other, Moments):
                raise TypeError(
                    f"merge takes Moments, not {type(other).__name__}: make them with "
                    "sumsq.moments(y_true, y_pred), and unpack a list as a.merge(*states)"
                )
            _inputs.check_same_library("one state", library, "another", library_of(other.packed))
            if _outputs(other) != _outputs(self):
                raise ValueError(
                    f"cannot merge states with outputs of shape {_outputs(self)} and "
                    f"{_outputs(other)}: use the same axis and columns for every batch"
                )
            packed = library.run(_merge, packed, other.packed)
        return Moments(packed)

    def reduce(self, axis: int | Sequence[int] = 0) -> "Moments":
        """Merge along the state's own axes, as for states that were stacked or vmapped."""
        axes = _inputs.check_axes("axis", axis, len(_outputs(self)))
        return Moments(library_of(self.packed).run(_reduce, self.packed, axes=axes))

    def decompose(self, *, baseline: Any = None, pooled: Pooled = False) -> Decomposition:
        """The `Decomposition` of these samples, about their mean or a constant `baseline`."""
        axes = _inputs.pooled_axes(pooled, len(_outputs(self)))
        given = {"the state": self.packed} | ({} if baseline is None else {"baseline": baseline})
        library, arrays = _inputs.gather(given)
        shape: Shape = ()
        if baseline is not None:
            shape = _inputs.baseline_shape(tuple(arrays["baseline"].shape), _outputs(self))
            if (mask := _containers.mask_of(baseline)) is not None:
                arrays["baseline"] = np.where(mask, np.nan, arrays["baseline"])
        arrays = _inputs.move_to(library, arrays)
        squares = library.run(
            _squares, arrays["the state"], arrays.get("baseline"), shape=shape, pooled=axes
        )
        return Decomposition(squares, flag(baseline is not None), flag(pooled), {})

    def to_dict(self) -> Arrays:
        """The stored form: a flat dict of arrays, which every later release can read."""
        arrays = library_of(self.packed).run(_store, self.packed)
        return dict(zip(("format", *_STORED_NAMES), arrays, strict=True))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Moments":
        """The state that `to_dict` stored, in the library and on the device of its arrays."""
        if not isinstance(stored, Mapping):
            raise TypeError(f"from_dict takes the dict of to_dict, not {type(stored).__name__}")
        if "format" in stored:
            version = library_of(stored["format"]).to_host(stored["format"])
            if version is not None and not np.array_equal(version, _FORMAT):
                raise ValueError(
                    f"the state has format {version} and this release reads {_FORMAT}: "
                    "upgrade sumsq"
                )
        if missing := [name for name in ("format", *_STORED_NAMES) if name not in stored]:
            raise ValueError(f"the stored state lacks {missing}: pass all that to_dict returned")
        library, arrays = _inputs.gather({name: stored[name] for name in _STORED_NAMES})
        shape = (*arrays["count"].shape[:-1], 2)
        for name, x in arrays.items():
            xp = library_of(x).xp
            if tuple(x.shape) != shape or x.dtype not in (xp.float32, xp.float64):
                raise ValueError(
                    f"the stored {name} is {x.dtype} of shape {tuple(x.shape)}, not float32 or "
                    f"float64 of shape {shape}: pass what to_dict returned, unchanged"
                )
        return cls(library.run(_restore, *_inputs.move_to(library, arrays).values()))


def pack(library: Library, averages: Averages, baseline: None) -> Arrays:
    """`Averages` as the array of a `Moments`."""
    zeros = library.full(averages.values["rr"].shape, 0.0)
    high = {"count": averages.count + zeros, "weight": averages.weight + zeros}
    high = high | averages.values | averages.pivots
    low = [averages.values[name] if name in SERIES else zeros for name in ALL_TERMS]
    return {"packed": library.stack_last([high[name] for name in ALL_TERMS] + low, _STATE)}


def _empty(library: Library, *, outputs: Shape) -> Array:
    return library.full((*outputs, *_STATE), 0.0)


def _store(library: Library, packed: Array) -> list[Array]:
    xp, packed = library.xp, library.constant(packed)
    return [xp.full((), _FORMAT, dtype=xp.int32, device=library.device)] + [
        xp.stack([packed[..., 0, field], packed[..., 1, field]], axis=-1)
        for field in range(len(ALL_TERMS))
    ]


def _restore(library: Library, *fields: Array) -> Array:
    return library.xp.stack([library.cast(x) for x in fields], axis=-1)


def _outputs(moments: Moments) -> Shape:
    return tuple(moments.packed.shape[:-2])


def _squares(
    library: Library, packed: Array, baseline: Array | None, *, shape: Shape, pooled: Axes
) -> Arrays:
    packed = library.cast(packed)
    whole = packed[..., 0, :] + packed[..., 1, :]
    values, pivots = {}, {}
    for field, name in enumerate(ALL_TERMS):
        if name in SERIES:
            pivots[name], values[name] = packed[..., 0, field], packed[..., 1, field]
        else:
            values[name] = whole[..., field]
    averages = Averages(values.pop("count"), values.pop("weight"), pivots, values)
    constant = None if baseline is None else library.xp.reshape(library.cast(baseline), shape)
    squares = _statistics.pool(
        library, _statistics.all_squares(library, averages, constant), pooled
    )
    return {name: library.drop_axes(x, pooled) for name, x in squares.items()}


def _merge(library: Library, a: Array, b: Array) -> Array:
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

    # Knuth's two-sum: what the new high part cannot hold goes into the low part.
    high, step = library.opaque(high), library.opaque(step)
    total = library.opaque(high + step)
    taken = total - high
    lost = (high - (total - taken)) + (step - taken)
    return xp.stack([total, library.where(abs(total) < math.inf, lost, 0.0)], axis=-2)


def _reduce(library: Library, packed: Array, *, axes: Axes) -> Array:
    xp = library.xp
    for axis in sorted(axes, reverse=True):
        packed = xp.moveaxis(packed, axis, 0)
        if packed.shape[0] == 0:
            packed = _empty(library, outputs=(1, *packed.shape[1:-2]))
        while (size := packed.shape[0]) > 1:
            half = size // 2
            merged = _merge(library, packed[:half, ...], packed[size - half :, ...])
            packed = xp.concat([merged, packed[half : size - half, ...]])
        packed = packed[0, ...]
    return packed
