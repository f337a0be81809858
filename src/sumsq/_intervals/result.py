"""The result of `interval` and `compare`."""

from typing import Any, NamedTuple

import numpy as np

from .. import _table
from .._base.static import Labels, labels_in, refuse_tuple_arithmetic
from .._base.types import Array, Arrays
from .._frames import frame_of
from .._inputs import containers


class Interval(NamedTuple):
    """An estimate for each output, with its confidence interval.

    Each array is labelled as the result of `fvu` is. The tuple's further fields are internal.

    Attributes:
        estimate: The FVU, or the difference of two.
        low: The lower bound.
        high: The upper bound.
        stderr: The standard error of `estimate`.
        p_value: For a comparison, the two-sided p-value of "both have the same FVU"; it is below
            `1 - level` where the interval leaves out 0. Else None.
    """

    estimate: Array
    low: Array
    high: Array
    stderr: Array = None
    p_value: Array = None
    names: Labels = {}  # noqa: RUF012 (never changed)

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    def to_frame(self) -> Any:
        """The result as a table. It needs pandas, and waits for a device.

        Returns:
            A pandas frame with a column for each attribute, and a labelled row for each output.

        Raises:
            ValueError: Inside `jit` or `vmap`, where there are no values yet.

        Examples:
            >>> import sumsq
            >>> print(*sumsq.interval([1, 2, 3, 4], [2, 2, 3, 5]).to_frame().columns)
            estimate low high stderr
        """
        return frame_of(self._columns(), self._along())

    def __repr__(self) -> str:
        shown = [f"{name}={getattr(self, name)!r}" for name in self._columns()]
        return f"Interval({', '.join(shown)})"

    def __str__(self) -> str:
        if np.ndim(self.low) or (tables := self._tables()) is None:
            return _table.as_text(self)
        text = "{} ({} to {})" if self.p_value is None else "{0} ({1} to {2}), p = {4}"
        return text.format(*tables[0].rows[0][1:])

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, containers.unwrapped(self.low))

    def _columns(self) -> Arrays:
        found = zip(self._fields[:-1], self, strict=False)
        return {name: containers.unwrapped(x) for name, x in found if x is not None}

    def _along(self) -> dict[str, Any]:
        """The name and any labels of each axis."""
        labels, ndim = labels_in(self.names), np.ndim(self.low)
        own = [x if x is None else list(x) for x in containers.axis_labels(self.low)]
        along = _table.labels_along(labels, ndim) if len(labels) <= ndim else [None] * ndim
        keys = {id(x): key for key, x in labels.items()}
        names = [
            keys.get(id(x), f"axis_{k}" if ndim > 1 else "output") for k, x in enumerate(along)
        ]
        names = list(getattr(self.low, "dims", names))
        return {name: a or b for name, a, b in zip(names, own, along, strict=True)}

    def _tables(self) -> list[_table.Table] | None:
        if (values := _table.on_host(self._columns())) is None:
            return None
        values = {name: np.asarray(x) for name, x in values.items()}
        return [_table.grid("output", values, list(self._along().values()))]
