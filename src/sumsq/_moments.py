"""The streaming state."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _stored, _table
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
from ._dispatch import routes
from ._dispatch.shortcut import merge_states
from ._dispatch.summaries import from_state
from ._inputs import containers, pairing
from ._inputs.arguments import check_num_groups, prepare
from ._inputs.axes import check_axes, pooled_axes
from ._inputs.gathering import check_same_library, gather, move_to
from ._inputs.labelled import baseline_by_labels, labels_of
from ._inputs.placing import baseline_shape
from ._intervals.estimates import Plan, check_clusters, check_level
from ._intervals.result import Interval
from ._intervals.states import from_states
from ._stats import streaming
from ._stats.reports import DECOMPOSITION, Report

_SHOWN = ("n", "weight", "variance", "mse", "fvu", "r2")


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
            names = _names_of_both("merge", self, names, other)
            library, packed, added = _in_one_library(library, packed, other.packed)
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
        packed = routes.by_outputs(
            library, streaming.reduce, self.packed.ndim - 2, axes, self.packed, axes=axes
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

    def decay(self, factor: Any) -> "Moments":
        """The same samples with their weights multiplied, for a running score.

        Args:
            factor: One number, not negative. It may be traced. 0 leaves no samples.

        Returns:
            A new state, with the same scores and the same `n`.

        Raises:
            ValueError: If `factor` is not one number, or is on the host and negative or not finite.
            TypeError: If it is not a real number.

        Examples:
            >>> import sumsq
            >>> old, new = sumsq.moments([1, 2], [1, 2]), sumsq.moments([3, 4], [3, 5])
            >>> print(old.decay(0.5).merge(new).decompose().weight)
            3.0
        """
        library, arrays = gather({"the state": self.packed, "factor": factor})
        value = arrays["factor"]
        if value.ndim or (library_of(value) is NUMPY and not 0 <= value < math.inf):
            raise ValueError(
                f"factor must be one finite number, 0 or more, such as 0.99, not {factor!r}"
            )
        if library is not NUMPY and library_of(self.packed) is NUMPY:
            arrays["the state"] = _moved(library, self.packed)
        packed, value, *_ = move_to(library, arrays).values()
        value = library.xp.reshape(value, (1,) * packed.ndim)
        packed = routes.by_outputs(library, streaming.decay, packed.ndim - 2, (), packed, value)
        return Moments(packed, self.grouping, self.names)

    def interval(
        self, *, level: float = 0.95, baseline: Any = None, pooled: Pooled = False
    ) -> Interval:
        """A confidence interval for the FVU of all the samples, with the groups as clusters.

        It equals `sumsq.interval` with the same `clusters`. Empty groups do not count.

        Args:
            level: The share of such intervals that should hold the true value.
            baseline: As in `decompose`, but the same for all groups.
            pooled: As in `decompose`. Axes are the state's, among which are the groups.

        Returns:
            An `Interval`, with a value for each output and no axis of groups.

        Raises:
            ValueError: For a level outside (0, 1), a state with fewer than two groups (in NumPy,
                also if only one has samples), and where `decompose` does.

        Examples:
            >>> import sumsq
            >>> y, pred, groups = [1, 2, 3, 4, 5, 6], [2, 2, 3, 5, 4, 7], [0, 1, 2, 0, 1, 2]
            >>> found = sumsq.moments(y, pred, groups=groups, num_groups=3).interval()
            >>> print(f"{found.estimate:.3f}", found.low < found.estimate < found.high)
            0.229 True
        """
        return _interval(self, (), level, baseline, pooled)

    def compare(
        self, other: "Moments", *, level: float = 0.95, baseline: Any = None, pooled: Pooled = False
    ) -> Interval:
        """A paired interval for this FVU less that of `other`: below 0, this model is the better.

        It equals `sumsq.compare` with the groups as `clusters`.

        Args:
            other: Another model's state, of the same samples in the same groups.
            level: As in `interval`.
            baseline: As in `interval`.
            pooled: As in `interval`.

        Returns:
            An `Interval` with a `p_value`. Where the moments of the targets differ and a check
            would stall a device or a trace, it holds NaN.

        Raises:
            ValueError: If the states' targets differ, and where `interval` or `merge` does.
            TypeError: If `other` is not a state, or is in another library besides NumPy.

        Examples:
            >>> import sumsq
            >>> y, groups = [1, 2, 3, 4], [0, 1, 0, 1]
            >>> a = sumsq.moments(y, [1, 2, 3, 5], groups=groups, num_groups=2)
            >>> b = sumsq.moments(y, [2, 2, 3, 5], groups=groups, num_groups=2)
            >>> print(f"{a.compare(b).estimate:.1f}")
            -0.2
        """
        if not isinstance(other, Moments):
            raise TypeError(
                f"compare takes Moments, not {type(other).__name__}: make the other model's with "
                "sumsq.moments(y_true, y_pred, groups=..., num_groups=...)"
            )
        names = _names_of_both("compare", self, self.names, other)
        _, packed, rival = _in_one_library(library_of(self.packed), self.packed, other.packed)
        return _interval(Moments(packed, self.grouping, names), (rival,), level, baseline, pooled)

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

    def __repr__(self) -> str:
        return _table.represent(self, self.packed)

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.packed)

    def _tables(self) -> list[_table.Table] | None:
        found = _table.on_host({"packed": self.packed})
        packed = None if found is None else found["packed"]
        if not isinstance(packed, np.ndarray) or packed.shape[-2:] != streaming.SHAPE:
            return None  # tree.map allows any leaves
        d = self._replace(packed=packed).decompose()
        values = {name: np.asarray(getattr(d, name)) for name in _SHOWN}
        along = _table.labels_along(labels_in(d.names), packed.ndim - 2)
        table = _table.grid("group" if self.grouping else "output", values, along)
        note = f"Moments of shape {_describe(self).rstrip(',')}: decompose() has every score"
        return [table._replace(notes=[note])]


def report_on(moments: Moments, baseline: Any, pooled: Pooled, report: Report) -> Arrays:
    axes, ndim = _pooled_axes(moments, pooled), moments.packed.ndim - 2
    library, arrays = _with_baseline(moments, baseline)
    options = {"pooled": axes, "report": report}
    found: Arrays = routes.by_outputs(library, from_state, ndim, axes, *arrays, **options)
    return found


def _interval(
    moments: Moments, rivals: tuple[Array, ...], level: float, baseline: Any, pooled: Pooled
) -> Interval:
    plan = Plan(("pred_a", "pred_b") if rivals else ("y_pred",), check_level(level))
    axis, outputs = _group_axis(moments), _outputs(moments)
    remedy = "make the state with groups=document % 64 and num_groups=64, or other groups"
    check_clusters(1 if axis is None else outputs[axis], remedy)
    assert axis is not None
    axes = _pooled_axes(moments, pooled)
    library, (packed, *parts) = _with_baseline(moments, baseline)
    if parts and parts[0].shape[axis] > 1:
        raise ValueError(
            "baseline has a value for each group, but the interval is for all groups together: "
            f"pass a constant that broadcasts to {without(outputs, (axis,))}"
        )
    states = (packed, *[_in_one_library(library, packed, x)[2] for x in rivals])
    found = routes.by_outputs(
        library,
        from_states,
        len(outputs),
        (axis, *axes),
        *states,
        *parts,
        axis=axis,
        pooled=axes,
        plan=plan,
    )
    units = found.pop("units")
    if library is NUMPY:
        check_clusters(np.max(units, initial=0), "merge in the samples of more groups")
    return Interval(**found, names=_names_without(moments, (axis, *axes)))


def _with_baseline(moments: Moments, baseline: Any) -> tuple[Library, list[Array]]:
    """The packed state and the parts of any baseline, in one library and with the outputs' axes."""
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
    return library, list(move_to(library, arrays).values())


def _names_of_both(verb: str, moments: Moments, names: Labels, other: Moments) -> Labels:
    """The labels of the first that has any, once the states are known to have the same outputs."""
    if _outputs(other) != _outputs(moments) or other.grouping != moments.grouping:
        raise ValueError(
            f"cannot {verb} states with outputs of shape {_describe(moments)} and "
            f"{_describe(other)}: make all of them from the same columns, with the same "
            "options of sumsq.moments"
        )
    if other.names:
        pairing.check_outputs("states", labels_in(names), labels_in(other.names))
    return names or other.names


def _in_one_library(library: Library, a: Array, b: Array) -> tuple[Library, Array, Array]:
    """Two packed states, of which the first is in `library`. A NumPy state follows the other."""
    own = library_of(b)
    if library is NUMPY and own is not NUMPY:
        return own, _moved(own, a), b
    if own is NUMPY and library is not NUMPY:
        return library, a, _moved(library, b)
    check_same_library("one state", library, "another", own)
    return library, a, b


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
