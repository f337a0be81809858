"""The streaming state of ridge regression, and the calls that make one."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.shapes import UNKNOWN, shape_of
from .._base.static import Labels, StaticInt, labels_in, static_int, static_labels
from .._base.types import Arrays, Axis
from .._dispatch import routes
from .._inputs import containers, pairing
from .._inputs.arguments import check_num_groups
from .._inputs.gathering import check_same_library
from . import arguments, passes, products
from .arguments import Plan
from .fit import RidgeFit, fit_of, refuse_arithmetic
from .stored import restore, store

_OTHER = "other "  # begins the names of the second state's fields in a merge


class Gram(NamedTuple):
    """What ridge regression needs to know of some samples: each group's centred cross products.

    It is immutable, holds about `groups * features * (features + targets)` numbers of 8 bytes,
    and keeps the names of its columns. The tuple's own fields are internal.
    """

    sums: Arrays
    is_single: StaticInt = ()
    names: Labels = {}  # noqa: RUF012 (never changed)

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_arithmetic  # type: ignore[misc]

    @classmethod
    def empty_like(
        cls, x: Any, y: Any, *, axis: Axis = "auto", num_groups: int | None = None
    ) -> "Gram":
        """No samples yet, for batches like these. It is a valid carry of `jax.lax.scan`.

        Args:
            x: A batch of features, whose values are not used.
            y: Its targets, likewise.
            axis: As in `sumsq.gram`.
            num_groups: As in `sumsq.gram`.

        Returns:
            A state in the batch's library, on its device, with the names of its columns.

        Raises:
            ValueError: If the shapes do not fit, or the state would be too large to hold.

        Examples:
            >>> import sumsq
            >>> print(sumsq.Gram.empty_like([[1, 2]], [3], num_groups=5))
            Gram(groups=5, features=2, targets=1)
        """
        library, operands, plan, names = arguments.read(x, y, axis, None, None, None, None)
        sizes = check_num_groups(num_groups) or 1, plan.width("x"), plan.width("y")
        arguments.check_size(*sizes)
        state = products.with_low_parts(library, products.empty(library, *sizes))
        for batch in operands.values():
            if library_of(batch) is not NUMPY:
                state = {name: library.put_beside(new, batch) for name, new in state.items()}
        return cls(state, static_int(plan.is_single), names)

    def merge(self, *others: "Gram") -> "Gram":
        """The state of all the samples together. Order and batching affect only rounding.

        Args:
            *others: States with the same groups and columns. A NumPy state follows one of another
                library.

        Returns:
            A new state, with the first names that any of them has.

        Raises:
            ValueError: If the states differ in size or device, or their names contradict pairing
                by position.
            TypeError: If they are in two libraries besides NumPy.

        Examples:
            >>> import sumsq
            >>> state = sumsq.gram([0, 1], [1, 3]).merge(sumsq.gram([2, 3], [4, 8]))
            >>> print(state.ridge(0).coef.round(1))
            [2.2]
        """
        state, names = self.sums, labels_in(self.names)
        for other in others:
            if not isinstance(other, Gram):
                raise TypeError(
                    f"merge takes a Gram, not {type(other).__name__}: make it with "
                    "sumsq.gram(x, y), and unpack a list as a.merge(*states)"
                )
            if shape_of(other.sums["xy"]) != shape_of(state["xy"]):
                raise ValueError(
                    f"cannot merge {self} and {other}: make both from the same columns, with the "
                    "same num_groups"
                )
            for key, along in labels_in(other.names).items():
                own = names.setdefault(key, along)
                noun = "states' features" if key == "features" else "states' targets"
                pairing.check_outputs(noun, {"columns": own}, {"columns": along})
            state = _merged(state, other.sums)
        keys = ("features",) if self.is_single else ("features", "columns")
        return Gram(state, self.is_single, static_labels({key: names.get(key) for key in keys}))

    def ridge(self, alphas: Any) -> RidgeFit:
        """Ridge regression of these samples, cross-validated with the groups as folds.

        Args:
            alphas: The penalties to try, as in `sumsq.ridge`. Without groups, just one.

        Returns:
            A `RidgeFit`. Without groups, it has no scores.

        Raises:
            ValueError: If an alpha is negative or not finite, or there are several and no groups.

        Examples:
            >>> import sumsq
            >>> x, y = [0, 1, 2, 3, 4, 5], [1, 3, 4, 8, 9, 11]
            >>> state = sumsq.gram(x, y, groups=[0, 1, 2, 0, 1, 2], num_groups=3)
            >>> print(state.ridge([0.1, 100]).alpha)
            0.1
        """
        alphas = arguments.read_alphas(library_of(self.sums["xx"]), alphas)
        return fit_of(self.sums, alphas, self.is_single, self.names)

    def to_dict(self) -> Arrays:
        """The stored form, which every later release can read.

        Returns:
            A flat dict of arrays in the state's library, which any checkpointer takes.

        Examples:
            >>> import sumsq
            >>> print(sumsq.gram([0, 1, 2, 3], [1, 3, 4, 8]).to_dict()["xy"])
            [[11.]]
        """
        return store(self.sums, bool(self.is_single), self.names)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Gram":
        """The state that `to_dict` stored.

        Args:
            stored: All that `to_dict` returned, as arrays of any one library. Traced values cannot
                be read, so call this outside `jit` to have them checked and to keep the names.

        Returns:
            The state, in the library and on the device of those arrays.

        Raises:
            ValueError: If an entry is missing or damaged, holds what no data could give, or comes
                from a later release.

        Examples:
            >>> import sumsq
            >>> print(sumsq.Gram.from_dict(sumsq.gram([0, 1], [1, 3]).to_dict()))
            Gram(groups=1, features=1, targets=1)
        """
        state, is_single, names = restore(stored)
        return cls(state, static_int(is_single), names)

    def __repr__(self) -> str:
        shape: Any = getattr(self.sums["xy"], "shape", ())
        if len(shape) != 3:
            return "Gram(...)"
        return f"Gram(groups={shape[0]}, features={shape[1]}, targets={shape[2]})"


def gram(
    x: Any,
    y: Any,
    *,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    groups: Any = None,
    num_groups: int | None = None,
) -> Gram:
    """The cross products of a batch: merge those of all batches, and call `ridge` on the result.

    Args:
        x: The features, along the last axis; or one feature, without that axis.
        y: The targets, likewise, of the same samples.
        axis: The sample axes, which are all the others: `(0, 1)` for `(batch, token, feature)`.
        weights: Not negative, and broadcastable to the sample axes.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.
        groups: Each sample's fold, in `range(num_groups)`, shaped like `weights`.
        num_groups: The number of folds, which `groups` needs.

    Returns:
        A `Gram` in the library of the data, on its device, in the widest float there.

    Raises:
        ValueError: If shapes or labels do not fit, or the state would be too large to hold. For
            NumPy data, also if a weight or a group is invalid; elsewhere that may give NaN.
        TypeError: If the data are not real numbers, or are in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> print(sumsq.gram([0, 1, 2, 3], [1, 3, 4, 8]).ridge(0.5).coef.round(1))
        [2.]
    """
    if groups is not None and num_groups is None:
        raise ValueError(
            "groups needs num_groups, so that all batches have the same folds: pass it, with "
            "integers in range(num_groups)"
        )
    library, operands, plan, names = arguments.read(x, y, axis, weights, where, groups, num_groups)
    state = products.with_low_parts(library, _state_of(library, operands, plan))
    return Gram(state, static_int(plan.is_single), names)


def ridge(
    x: Any,
    y: Any,
    alphas: Any,
    *,
    folds: Any = 5,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
) -> RidgeFit:
    """Cross-validated ridge regression: how much of `y` can `x` explain on new data?

    It minimises `Σ w (y - intercept - x coef)² + alpha Σ coef²`, as scikit-learn's `Ridge` does.

    Args:
        x: The features, along the last axis; or one feature, without that axis.
        y: The targets, likewise, of the same samples.
        alphas: The penalties to try, none negative. Each target gets its own.
        folds: A number of consecutive folds of the samples that count, as in `KFold`. Or a label
            for each sample, shaped like `weights`; labels are read on the host.
        axis: The sample axes, which are all the others: `(0, 1)` for `(batch, token, feature)`.
        weights: Not negative, and broadcastable to the sample axes.
        where: Which samples count: booleans, or 0 and 1, shaped like `weights`.

    Returns:
        A `RidgeFit`. Report its `held_out()`.

    Raises:
        ValueError: As `sumsq.gram` does; and if an alpha is negative or not finite, or there are
            fewer than 2 folds, or more folds than samples.
        TypeError: If the data are not real numbers, or are in two libraries besides NumPy.

    Examples:
        >>> import sumsq
        >>> fit = sumsq.ridge([0, 1, 2, 3, 4, 5], [1, 3, 4, 8, 9, 11], [0.1, 100], folds=3)
        >>> print(fit.alpha, f"{fit.held_out().r2:.2f}")
        0.1 0.96
    """
    is_number = isinstance(folds, numbers.Integral) and not isinstance(folds, bool)
    labels = None if is_number else _on_host(folds)
    library, operands, plan, names = arguments.read(x, y, axis, weights, where, labels, None)
    alphas = arguments.read_alphas(library, alphas)
    if is_number:
        plan = plan._replace(groups=int(folds), cuts_folds=True)
        if UNKNOWN in plan.samples:
            raise ValueError("consecutive folds need the length of x: call compute_chunk_sizes()")
    size = math.inf if UNKNOWN in plan.samples else math.prod(plan.samples)
    if not 2 <= plan.groups <= size:
        raise ValueError(
            f"folds gives {plan.groups} folds of {size} samples: pass from 2 folds to one for each "
            "sample, or fit one alpha without scores by sumsq.gram(x, y).ridge(alpha)"
        )
    plan = plan._replace(rotates=plan.width("x") > size and not library.is_lazy)
    return fit_of(_state_of(library, operands, plan), alphas, static_int(plan.is_single), names)


def _on_host(folds: Any) -> Any:
    """The number of folds decides shapes, so their labels must be read."""
    if not getattr(folds, "shape", isinstance(folds, (list, tuple, range))):
        raise TypeError(
            f"folds must be an int (static under jit) or a label for each sample, not {folds!r}"
        )
    if (own := library_of(inner := containers.unwrapped(folds))) is NUMPY:
        return folds
    if (labels := own.to_host(inner)) is None:
        raise ValueError(
            "the labels in folds cannot be read in a trace: call "
            "sumsq.gram(x, y, groups=folds, num_groups=...).ridge(alphas)"
        )
    return folds.copy(data=labels) if containers.dims_of(folds) else labels


def _state_of(library: Library, operands: Arrays, plan: Plan) -> Arrays:
    features = math.prod(plan.samples) if plan.rotates else plan.width("x")
    arguments.check_size(plan.groups, features, plan.width("y"))
    if library.is_lazy:
        state: Arrays = imported("sumsq._ridge.chunks").state_of(operands, plan)
        return state
    return routes.run(library, passes.state_of, operands, plan=plan, owner=library)


def _merged(a: Arrays, b: Arrays) -> Arrays:
    first, second = library_of(a["xx"]), library_of(b["xx"])
    if NUMPY not in (first, second):
        check_same_library("one state", first, "another", second)
    library = second if first is NUMPY else first
    if not library.is_double:
        a, b = (products.for_float32(x) if library_of(x["xx"]) is NUMPY else x for x in (a, b))
    else:
        a, b = map(products.without_low_parts, (a, b))
    both = a | {_OTHER + name: x for name, x in b.items()}
    state = routes.run(library, _merge_two, both, is_float32=not library.is_double)
    return products.with_low_parts(library, state)


def _merge_two(library: Library, both: Arrays, *, is_float32: bool) -> Arrays:
    a = {k: library.cast(x) for k, x in both.items() if not k.startswith(_OTHER)}
    b = {k.removeprefix(_OTHER): library.cast(x) for k, x in both.items() if k not in a}
    if is_float32 and library.is_double:  # NumPy, on views of a float32 library's arrays
        parts = [products.in_float64(a), products.in_float64(b)]
        return products.for_float32(products.merge(library, parts))
    return products.merge_pair(library, a, b)
