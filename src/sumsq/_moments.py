"""The streaming state."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _stored
from ._backends import NUMPY, Library, library_of
from ._base.shapes import shape_of, without
from ._base.static import (
    Labels,
    StaticInt,
    labels_in,
    refuse_tuple_arithmetic,
    static_int,
    static_labels,
)
from ._base.types import Array, Arrays, Axes, Axis, Pooled, Shape
from ._decomposition import Decomposition
from ._dispatch.summaries import from_state, merge_states
from ._inputs import containers, pairing
from ._inputs.arguments import check_num_groups, prepare
from ._inputs.axes import check_axes, pooled_axes
from ._inputs.gathering import check_same_library, gather, move_to
from ._inputs.labelled import baseline_by_labels, labels_of
from ._inputs.placing import baseline_shape
from ._stats import streaming
from ._stats.reports import DECOMPOSITION, Report


class Moments(NamedTuple):
    """What a decomposition needs to know of some samples: immutable, and a few numbers per output.

    It keeps the names of its columns, or the coordinates of its outputs. The tuple's own fields
    are internal.
    """

    packed: Array
    grouping: StaticInt = ()  # counts the output axes from the group axis on, if there is one
    names: Labels = {}  # noqa: RUF012 (of the last output axes, and never changed)

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    @classmethod
    def empty_like(
        cls, y_true: Any, *, axis: Axis = "auto", num_groups: int | None = None
    ) -> "Moments":
        """No samples yet, for batches like `y_true`. It is a valid carry of `jax.lax.scan`.

        Args:
            y_true: A batch of targets, whose values are not used.
            axis: Its sample axes, as in `sumsq.moments`.
            num_groups: As in `sumsq.moments`.

        Returns:
            A state in the batch's library, on its device, with its outputs and their labels.

        Raises:
            ValueError: If `axis` does not fit `y_true`, or `num_groups` is below 1.
            TypeError: If `y_true` does not hold real numbers.

        Examples:
            >>> import sumsq
            >>> print(sumsq.Moments.empty_like([[1, 2], [3, 4]]).decompose().n)
            [0. 0.]
        """
        call = prepare({"y_true": y_true}, axis, None, None, "propagate")
        library, outputs = call.library, without(call.layout.shape, call.layout.axes)
        if groups := check_num_groups(num_groups):
            outputs = (groups, *outputs)
        packed = library.run(streaming.empty, outputs=outputs)
        packed = library.put_beside(packed, call.operands["y_true"])
        return cls(packed, static_int(len(outputs) if groups else 0), labels_of(call, y_true))

    def merge(self, *others: "Moments") -> "Moments":
        """The moments of all the samples together. Order and batching affect only rounding.

        Args:
            *others: States with the same outputs. A NumPy state follows one of another library.

        Returns:
            A new state, with the labels of the first that has any.

        Raises:
            ValueError: If the states differ in their outputs, groups or devices, or their labels
                contradict pairing by position.
            TypeError: If they are in two libraries besides NumPy.

        Examples:
            >>> import sumsq
            >>> first, second = sumsq.moments([1, 2], [1, 2]), sumsq.moments([3, 4], [3, 5])
            >>> print(first.merge(second).decompose().fvu)
            0.2
        """
        library, packed, names = library_of(self.packed), self.packed, self.names
        for other in others:
            if not isinstance(other, Moments):
                raise TypeError(
                    f"merge takes Moments, not {type(other).__name__}: make them with "
                    "sumsq.moments(y_true, y_pred), and unpack a list as a.merge(*states)"
                )
            if _outputs(other) != _outputs(self) or other.grouping != self.grouping:
                raise ValueError(
                    f"cannot merge states with outputs of shape {_describe(self)} and "
                    f"{_describe(other)}: make all of them from the same columns, with the same "
                    "options of sumsq.moments"
                )
            if other.names:
                pairing.check_outputs("states", labels_in(names), labels_in(other.names))
                names = names or other.names
            added, own = other.packed, library_of(other.packed)
            if library is NUMPY and own is not NUMPY:
                library, packed = own, _moved(own, packed)
            elif own is NUMPY and library is not NUMPY:
                added = _moved(library, added)
            else:
                check_same_library("one state", library, "another", own)
            packed = merge_states(library, packed, added)
        return Moments(packed, self.grouping, names)

    def reduce(self, axis: int | Sequence[int] = 0) -> "Moments":
        """Merge along the state's own axes: groups into their total, or stacked states into one.

        Args:
            axis: One or several axes of the outputs.

        Returns:
            A state without those axes.

        Raises:
            ValueError: If the state has no such axis.

        Examples:
            >>> import sumsq
            >>> state = sumsq.moments([1, 2, 3, 4], [1, 2, 3, 5], groups=[0, 0, 1, 1], num_groups=2)
            >>> print(state.reduce().decompose().fvu)
            0.2
        """
        axes = check_axes("axis", axis, len(_outputs(self)))
        library, group_axis = library_of(self.packed), _group_axis(self)
        packed = library.by_outputs(
            streaming.reduce, self.packed.ndim - 2, axes, self.packed, axes=axes
        )
        grouping: StaticInt = ()
        if group_axis is not None and group_axis not in axes:
            grouping = self.grouping[sum(a > group_axis for a in axes) :]
        return Moments(packed, grouping, _names_without(self, axes))

    def decompose(self, *, baseline: Any = None, pooled: Pooled = False) -> Decomposition:
        """The sums of squares of these samples, with every score that follows from them.

        Args:
            baseline: What the model is compared with: by default the mean of the target; else a
                constant that broadcasts to the outputs.
            pooled: Add the sums over all outputs (True), or over these axes, before any ratio.

        Returns:
            A `Decomposition`, with the state's labels.

        Raises:
            ValueError: If the shape or the labels of `baseline` are not those of the outputs, or
                `pooled` names the group axis or one that is not there.

        Examples:
            >>> import sumsq
            >>> print(sumsq.moments([1, 2, 3, 4], [1, 2, 3, 5]).decompose(baseline=0).tss)
            30.0
        """
        squares = report_on(self, baseline, pooled, DECOMPOSITION)
        names = _names_without(self, _pooled_axes(self, pooled)) if self.names else {}
        return Decomposition(
            squares, static_int(baseline is not None), static_int(bool(pooled)), names
        )

    def to_dict(self) -> Arrays:
        """The stored form, which every later release can read.

        Returns:
            A flat dict of arrays in the state's library, which any checkpointer takes.

        Examples:
            >>> import sumsq
            >>> print(sumsq.moments([1, 2, 3, 4], [1, 2, 3, 5]).to_dict()["mse"].sum())
            0.25
        """
        return _stored.store(self.packed, len(self.grouping), _names_without(self, ()))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Moments":
        """The state that `to_dict` stored.

        Args:
            stored: All that `to_dict` returned, as arrays of any one library. Traced values cannot
                be read, so call this outside `jit` to have them checked and to keep the labels.

        Returns:
            The state, in the library and on the device of those arrays.

        Raises:
            ValueError: If an entry is missing or damaged, holds what no data could give, or comes
                from a later release.

        Examples:
            >>> import sumsq
            >>> stored = sumsq.moments([1, 2, 3, 4], [1, 2, 3, 5]).to_dict()
            >>> print(sumsq.Moments.from_dict(stored).decompose().fvu)
            0.2
        """
        packed, grouping, names = _stored.restore(stored)
        return cls(packed, static_int(grouping), names)


def report_on(moments: Moments, baseline: Any, pooled: Pooled, report: Report) -> Arrays:
    axes = _pooled_axes(moments, pooled)
    if baseline is not None and containers.has_labels(baseline):
        labels = labels_in(_names_without(moments, ()))
        baseline = baseline_by_labels(baseline, labels, _outputs(moments), _group_axis(moments))
    given = {} if baseline is None else {"baseline": baseline}
    library, arrays = gather({"the state": moments.packed} | given)
    if baseline is not None:
        shape = baseline_shape(shape_of(arrays["baseline"]), _outputs(moments))
        constant = containers.filled(arrays["baseline"], baseline)
        arrays["baseline"] = library_of(constant).xp.reshape(constant, shape)
    if library is not NUMPY and library_of(moments.packed) is NUMPY:
        arrays["the state"] = _moved(library, moments.packed)
    return from_state(library, *move_to(library, arrays).values(), pooled=axes, report=report)


def _moved(library: Library, packed: Array) -> Array:
    """A NumPy state in another library."""
    if not library.is_double:
        return library.from_host(streaming.in_float32(packed))
    return library.from_host(np.array(packed, np.float64))


def _names_without(moments: Moments, axes: Axes) -> Labels:
    """The labels that remain without some axes. None do if the state was sliced across them."""
    if not moments.names:
        return {}
    labels, outputs = labels_in(moments.names), _outputs(moments)
    if tuple(map(len, labels.values())) != outputs[-len(labels) :]:
        return {}
    places = enumerate(labels, len(outputs) - len(labels))
    return static_labels({key: labels[key] for axis, key in places if axis not in axes})


def _outputs(moments: Moments) -> Shape:
    return shape_of(moments.packed)[:-2]


def _group_axis(moments: Moments) -> int | None:
    return len(_outputs(moments)) - len(moments.grouping) if moments.grouping else None


def _pooled_axes(moments: Moments, pooled: Pooled) -> Axes:
    return pooled_axes(pooled, len(_outputs(moments)), _group_axis(moments))


def _describe(moments: Moments) -> str:
    return f"{_outputs(moments)}{', grouped,' if moments.grouping else ''}"
