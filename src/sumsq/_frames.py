"""Results as pandas frames and xarray Datasets."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _table
from ._base.interrupts import imported
from ._base.types import Arrays

Along: TypeAlias = Mapping[str, Sequence[Any] | None]  # a name for each axis, and any labels


def axes_of(labels: dict[str, tuple[Any, ...]], ndim: int) -> Along:
    """The `Along` of a result that has these labels."""
    names, along = iter(labels), _table.labels_along(labels, ndim)
    return {f"dim_{axis}" if x is None else next(names): x for axis, x in enumerate(along)}


def frame_of(columns: Arrays, along: Along) -> Any:
    """A column for each of some arrays of one shape, and a row for each of their elements."""
    values = _on_host(columns, "to_frame")
    pandas, shape = imported("pandas"), np.shape(next(iter(values.values())))
    levels = [
        _index(name, range(n) if labels is None else labels)
        for (name, labels), n in zip(along.items(), shape, strict=True)
    ]
    index = pandas.MultiIndex.from_product(levels) if levels[1:] else next(iter(levels), None)
    return pandas.DataFrame({name: np.ravel(x) for name, x in values.items()}, index)


def dataset_of(variables: Arrays, along: Along) -> Any:
    """A variable for each of some arrays of one shape."""
    values = _on_host(variables, "to_xarray")
    return imported("xarray").Dataset(
        {name: (tuple(along), np.array(x)) for name, x in values.items()},
        {name: _index(name, labels) for name, labels in along.items() if labels is not None},
    )


def _index(name: str, labels: Sequence[Any]) -> Any:
    return imported("pandas").Index(labels, name=name, tupleize_cols=False)


def _on_host(arrays: Arrays, method: str) -> Arrays:
    if (values := _table.on_host(arrays)) is None:
        raise ValueError(f"this result has no values yet: call {method} outside jit and vmap")
    return values
