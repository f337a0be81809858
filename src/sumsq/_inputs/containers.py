"""Host data as people hold it (lists, masked arrays, data frames), read as plain NumPy arrays."""

import decimal
import numbers
import sys
from typing import Any

import numpy as np

from .._base.types import Array

_NUMBER_OR_MISSING = (numbers.Real, decimal.Decimal, np.bool_, type(None))


def unwrapped(data: Any) -> Any:
    """The array inside a container that may hold one of another library."""
    if (xarray := sys.modules.get("xarray")) and isinstance(
        data, (xarray.DataArray, xarray.Variable)
    ):
        return data.data
    return data.to_dask_array() if hasattr(type(data), "to_dask_array") else data


def has_labels(data: Any) -> bool:
    """Whether it is a frame, a pandas Series or a DataArray."""
    kind = type(data)  # and not the object, whose columns are attributes too
    return kind is not np.ndarray and (
        hasattr(kind, "columns") or hasattr(kind, "iloc") or bool(dims_of(data))
    )


def dims_of(data: Any) -> tuple[Any, ...]:
    return tuple(data.dims) if hasattr(type(data), "dims") and not is_dataset(data) else ()


def is_dataset(data: Any) -> bool:
    return type(data) is not np.ndarray and hasattr(type(data), "data_vars")


def without_labels(name: str, data: Any) -> Any:
    """The values of a container that `has_labels`."""
    return read(name, data) if (inner := unwrapped(data)) is data else inner


def read(name: str, data: Any) -> Array:
    """A real array, without a copy where `data` holds one. Missing values become NaN."""
    if data is None:
        raise not_real(name, None)
    if is_dataset(data):
        raise TypeError(
            f"{name} must be an array, not a Dataset: pass one variable, or {name}.to_dataarray(). "
            "Only fvu and r2 take Datasets, where the target is one."
        )
    if (
        hasattr(data, "iloc")
        and (dtypes := _dtypes(data))
        and all(t.kind in "biuf" for t in dtypes)
    ):
        # With nullable or mixed dtypes, np.asarray would make an object of each value.
        is_plain = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
        if is_plain or name != "groups":
            return data.to_numpy() if is_plain else data.to_numpy(float, na_value=np.nan)
    if hasattr(data, "to_dummies") and hasattr(data, "schema"):  # polars makes numbers of dates
        for dtype in data.dtypes:
            if dtype.is_temporal():
                raise not_real(name, dtype)
    try:
        x = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from error
    if x.dtype.kind == "O":
        if hasattr(data, "isna"):
            x = np.where(data.isna(), np.nan, x)
        strangers = [t for t in set(map(type, x.flat)) if not issubclass(t, _NUMBER_OR_MISSING)]
        if strangers:
            raise not_real(name, strangers[0].__name__)
        return x.astype(np.float64)
    if x.dtype.kind not in "biuf" and not np.can_cast(x.dtype, np.float64):  # bfloat16 can
        raise not_real(name, x.dtype)
    return x


def column_dtypes(x: Any) -> list[Any]:
    """Of a frame, or of one column."""
    if hasattr(type(x), "column_names"):  # Arrow
        return list(x.schema.types)
    if hasattr(type(x), "columns"):
        return list(x.dtypes)
    return [getattr(x, "dtype", getattr(x, "type", None))]


def refuse_factors(x: Any) -> None:
    """Where they are not encoded: levels that are numbers would be fitted as one slope."""
    for j, dtype in enumerate(column_dtypes(x)):
        kind = "" if isinstance(dtype, np.dtype) else str(dtype).lower()
        if kind.startswith(("categor", "enum", "dictionary")):
            column = (column_labels(x) or [None])[j]
            raise TypeError(
                f"x must be numbers, but {'it' if column is None else f'its column {column!r}'} is "
                "categorical: pass a dummy for each level but the first, as "
                "pandas.get_dummies(x, drop_first=True) and polars' to_dummies make them"
            )


def _dtypes(frame: Any) -> set[Any]:
    return set(frame.dtypes.tolist()) if frame.ndim == 2 else {frame.dtype}


def not_real(name: str, found: object) -> TypeError:
    if name == "groups":
        return TypeError(
            f"with num_groups, groups must be integers in range(num_groups), not {found}: number "
            "the labels from 0, in one way for all batches"
        )
    return TypeError(
        f"{name} must be a dense array of real numbers or booleans, but holds {found}: "
        "convert it to a float array first"
    )


def mask_of(data: Any) -> Array | None:
    """The mask of a NumPy masked array, or of a list of them."""
    ma = sys.modules.get("numpy.ma")  # which is slow to import, and loaded if there are any
    if ma is None:
        return None
    if isinstance(data, (list, tuple)) and ma.MaskedArray in set(map(type, data)):
        data = ma.array(data)
    return data.mask if isinstance(data, ma.MaskedArray) and data.mask is not ma.nomask else None


def filled(x: Array, data: Any) -> Array:
    """The array that was read from `data`, with NaN for the values that are masked."""
    return x if (mask := mask_of(data)) is None else np.where(mask, np.nan, x)


def axis_labels(data: Any) -> list[Any]:
    """The labels along each axis of a container, or None where it has none."""
    if hasattr(type(data), "to_dask_array"):  # whose index is not known yet
        return [None, data.columns] if data.ndim == 2 else [None]
    if hasattr(data, "iloc"):
        return list(data.axes)
    if hasattr(data, "get_index"):
        return [data.indexes.get(dim) for dim in data.dims]
    names = getattr(data, "column_names", None) or getattr(data, "columns", None)  # Arrow, polars
    return [None] * len(getattr(data, "shape", ())) if names is None else [None, names]


def column_labels(*frames: Any) -> tuple[Any, ...]:
    for axes in map(axis_labels, frames):
        if len(axes) == 2 and axes[1] is not None:
            return tuple(axes[1])
    return ()


def own_name(series: Any) -> tuple[Any, ...]:
    name = (
        None if hasattr(series, "numblocks") else getattr(series, "name", None)
    )  # Dask's is a key
    return (name,) if isinstance(name, str) and name and len(series.shape) == 1 else ()
