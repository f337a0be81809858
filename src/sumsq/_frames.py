"""Results as pandas frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _table
from ._base.interrupts import imported
from ._base.types import Arrays


def frame_of(columns: Arrays, along: Mapping[str, Sequence[Any] | None]) -> Any:
    """A column for each of some arrays of one shape, and a row for each of their elements.

    `along` has a name for each axis, and its labels if it has any.
    """
    if (values := _table.on_host(columns)) is None:
        raise ValueError("this result has no values yet: call to_frame outside jit and vmap")
    pandas, shape = imported("pandas"), np.shape(next(iter(values.values())))
    levels = [
        pandas.Index(range(n) if labels is None else labels, name=name, tupleize_cols=False)
        for (name, labels), n in zip(along.items(), shape, strict=True)
    ]
    index = pandas.MultiIndex.from_product(levels) if levels[1:] else next(iter(levels), None)
    return pandas.DataFrame({name: np.ravel(x) for name, x in values.items()}, index)
