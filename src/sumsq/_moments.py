"""The streaming state, and its stored form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._core import streaming
from ._core.reports import DECOMPOSITION, Report, from_state
from ._core.terms import ALL_TERMS
from ._decomposition import Decomposition
from ._inputs import containers
from ._inputs.arguments import check_num_groups, prepare
from ._inputs.axes import check_axes, pooled_axes
from ._inputs.gathering import check_same_library, gather, move_to
from ._inputs.placing import baseline_shape
from ._libraries import Library, library_of
from ._routes.merging import merge_states
from ._shapes import shape_of, without
from ._static import Marks, marks, refuse_tuple_arithmetic
from ._types import Array, Arrays, Axis, Pooled, Shape

_FORMAT = 1
_STORED_NAMES = (  # of ALL_TERMS, in order
    *("count", "weight", "mean_true", "mean_pred", "mean_error"),
    *("var_true", "var_pred", "var_error", "cov_true_pred", "cov_pred_error", "mse"),
)


class Moments(NamedTuple):
    """What a decomposition needs to know of some samples: immutable, and a few numbers per output.

    The tuple's own fields are internal. `grouping` counts the output axes from the group axis on,
    if there is one.
    """

    packed: Array
    grouping: Marks = ()

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @classmethod
    def empty_like(
        cls, y_true: Any, *, axis: Axis = "auto", num_groups: int | None = None
    ) -> "Moments":
        """No samples yet, for batches like `y_true`: same library, device and outputs."""
        call = prepare({"y_true": y_true}, axis, None, None, "propagate")
        library, arrays = call.library, call.operands
        outputs = without(call.layout.shape, call.layout.axes)
        if groups := check_num_groups(num_groups):
            outputs = (groups, *outputs)
        packed = library.put_beside(library.run(streaming.empty, outputs=outputs), arrays["y_true"])
        return cls(packed, marks(len(outputs) if groups else 0))

    def merge(self, *others: "Moments") -> "Moments":
        """The moments of all the samples together. Order and batching affect only rounding."""
        library, packed = library_of(self.packed), self.packed
        for other in others:
            if not isinstance(other, Moments):
                raise TypeError(
                    f"merge takes Moments, not {type(other).__name__}: make them with "
                    "sumsq.moments(y_true, y_pred), and unpack a list as a.merge(*states)"
                )
            check_same_library("one state", library, "another", library_of(other.packed))
            if _outputs(other) != _outputs(self) or other.grouping != self.grouping:
                raise ValueError(
                    f"cannot merge states with outputs of shape {_describe(self)} and "
                    f"{_describe(other)}: use the same axis, columns and num_groups for every batch"
                )
            packed = merge_states(library, packed, other.packed)
        return Moments(packed, self.grouping)

    def reduce(self, axis: int | Sequence[int] = 0) -> "Moments":
        """Merge along the state's own axes: groups into their total, or stacked states into one."""
        axes = check_axes("axis", axis, len(_outputs(self)))
        library, group_axis = library_of(self.packed), _group_axis(self)
        packed = library.by_outputs(
            streaming.reduce, self.packed.ndim - 2, axes, self.packed, axes=axes
        )
        if group_axis is None or group_axis in axes:
            return Moments(packed)
        return Moments(packed, self.grouping[sum(a > group_axis for a in axes) :])

    def decompose(self, *, baseline: Any = None, pooled: Pooled = False) -> Decomposition:
        """The `Decomposition` of these samples, about their mean or a constant `baseline`."""
        squares = report_on(self, baseline, pooled, DECOMPOSITION)
        return Decomposition(squares, marks(baseline is not None), marks(bool(pooled)), {})

    def to_dict(self) -> Arrays:
        """The stored form: a flat dict of arrays, which every later release can read."""
        arrays = library_of(self.packed).run(_store, self.packed, grouping=len(self.grouping))
        return dict(zip(("format", *_STORED_NAMES, "groups"), arrays, strict=False))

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
        library, arrays = gather({name: stored[name] for name in _STORED_NAMES})
        shape = (*arrays["count"].shape[:-1], 2)
        for name, x in arrays.items():
            xp = library_of(x).xp
            if tuple(x.shape) != shape or x.dtype not in (xp.float32, xp.float64):
                raise ValueError(
                    f"the stored {name} is {x.dtype} of shape {tuple(x.shape)}, not float32 or "
                    f"float64 of shape {shape}: pass what to_dict returned, unchanged"
                )
        labels = tuple(np.shape(stored["groups"])) if "groups" in stored else ()
        if len(labels) >= len(shape) or (labels and labels[0] != shape[-1 - len(labels)]):
            raise ValueError(
                f"the stored groups has shape {labels}, which does not fit outputs of shape "
                f"{shape[:-1]}: pass what to_dict returned, unchanged"
            )
        packed = library.run(_restore, *move_to(library, arrays).values())
        return cls(packed, marks(len(labels)))


def report_on(moments: Moments, baseline: Any, pooled: Pooled, report: Report) -> Arrays:
    axes = pooled_axes(pooled, len(_outputs(moments)), _group_axis(moments))
    given = {} if baseline is None else {"baseline": baseline}
    library, arrays = gather({"the state": moments.packed} | given)
    if baseline is not None:
        shape = baseline_shape(shape_of(arrays["baseline"]), _outputs(moments))
        constant = containers.filled(arrays["baseline"], baseline)
        arrays["baseline"] = library_of(constant).xp.reshape(constant, shape)
    return from_state(library, *move_to(library, arrays).values(), pooled=axes, report=report)


def _store(library: Library, packed: Array, *, grouping: int) -> list[Array]:
    xp, packed = library.xp, library.constant(packed)
    arrays = [xp.full((), _FORMAT, dtype=xp.int32, device=library.device)] + [
        xp.stack([packed[..., 0, field], packed[..., 1, field]], axis=-1)
        for field in range(len(ALL_TERMS))
    ]
    if grouping:  # told by a shape, which is known without reading a value
        labels = xp.arange(packed.shape[-2 - grouping], dtype=xp.int32, device=library.device)
        arrays.append(xp.reshape(labels, (-1,) + (1,) * (grouping - 1)))
    return arrays


def _restore(library: Library, *fields: Array) -> Array:
    return library.xp.stack([library.cast(x) for x in fields], axis=-1)


def _outputs(moments: Moments) -> Shape:
    return shape_of(moments.packed)[:-2]


def _group_axis(moments: Moments) -> int | None:
    return len(_outputs(moments)) - len(moments.grouping) if moments.grouping else None


def _describe(moments: Moments) -> str:
    return f"{_outputs(moments)}{', grouped,' if moments.grouping else ''}"
