"""Host data as people hold it (lists, masked arrays, data frames), read as plain NumPy arrays."""

import decimal
import itertools
import numbers
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._types import Array, Arrays

_NUMBER_OR_MISSING = (numbers.Real, decimal.Decimal, np.bool_, type(None))


def unwrapped(data: Any) -> Any:
    """The array inside a container that may hold one of another library."""
    if (xarray := sys.modules.get("xarray")) and isinstance(
        data, (xarray.DataArray, xarray.Variable)
    ):
        return data.data
    return data.to_dask_array() if hasattr(type(data), "to_dask_array") else data


def read(arguments: Arrays) -> Arrays:
    """Each argument as a real NumPy array."""
    return {name: _as_numpy(name, data) for name, data in arguments.items()}


def _as_numpy(name: str, data: Any) -> Array:
    """A real array, without a copy where `data` holds one. Missing values become NaN."""
    if data is None:
        raise not_real(name, None)
    if (
        hasattr(data, "iloc")
        and (dtypes := _dtypes(data))
        and all(t.kind in "biuf" for t in dtypes)
    ):
        # With nullable or mixed dtypes, np.asarray would make an object of each value.
        is_plain = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
        if is_plain or name != "groups":
            return data.to_numpy() if is_plain else data.to_numpy(float, na_value=np.nan)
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


def _dtypes(frame: Any) -> set[Any]:
    return set(frame.dtypes.tolist()) if frame.ndim == 2 else {frame.dtype}


def not_real(name: str, found: object) -> TypeError:
    if name == "groups":
        return TypeError(
            f"with num_groups, groups must be integers in range(num_groups), not {found}: number "
            "the labels in one way for all batches, or call decompose without num_groups"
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


def column_labels(*frames: Any) -> tuple[Any, ...]:
    for frame in frames:
        if hasattr(frame, "columns"):
            return tuple(frame.columns)
        if len(getattr(frame, "dims", ())) == 2 and frame.dims[1] in getattr(frame, "indexes", ()):
            return tuple(frame.indexes[frame.dims[1]])
    return ()


def own_name(series: Any) -> tuple[Any, ...]:
    name = getattr(series, "name", None)
    return (name,) if isinstance(name, str) and name and len(series.shape) == 1 else ()


def check_columns(name: str, frame: Any, expected: tuple[Any, ...] | None) -> None:
    if expected and (found := column_labels(frame)) and found != expected:
        raise ValueError(
            f"{name} has the columns {list(found)}, and the fit {list(expected)}: select those, in "
            "that order, or pass a plain array if position is what you mean"
        )


def check_pairing(arguments: Arrays) -> None:
    """Raise where labels show that pairing the arguments by position would be wrong."""
    arguments = {name: x for name, x in arguments.items() if _has_labels(x)}
    if len(arguments) < 2:
        return
    check_coordinates(arguments)
    baseline = arguments.get("baseline")
    if hasattr(arguments.get("y_true"), "columns") and getattr(baseline, "ndim", None) == 1:
        # A series such as frame.mean() is indexed by the frame's columns.
        arguments = arguments | {
            "baseline": SimpleNamespace(columns=getattr(baseline, "index", None))
        }
    for attribute, remedy in (
        ("index", "{other}.loc[{first}.index]"),
        ("columns", "{other}[list({first}.columns)]"),
        ("dims", "{other}.transpose(*{first}.dims)"),
    ):
        labelled = [
            (name, labels)
            for name, data in arguments.items()
            if hasattr(labels := getattr(data, attribute, None), "__len__")
        ]
        for other, labels in labelled[1:]:
            first, expected = labelled[0]
            if _is_reordered(labels, expected):
                raise ValueError(
                    f"{first} and {other} have the same {attribute} in another order, and are "
                    f"paired by position: pass {remedy.format(first=first, other=other)}, or "
                    "plain arrays if position is what you mean"
                )


def _has_labels(data: Any) -> bool:
    kind = type(data)
    is_lazy = hasattr(kind, "to_dask_array")
    return not is_lazy and (
        hasattr(kind, "columns") or hasattr(kind, "iloc") or hasattr(kind, "dims")
    )


def check_coordinates(arguments: Arrays) -> None:
    seen: dict[Any, tuple[str, Any]] = {}
    for name, data in arguments.items():
        for dim, index in getattr(data, "indexes", {}).items():
            first, expected = seen.setdefault(dim, (name, index))
            if _is_reordered(index, expected):
                raise ValueError(
                    f"{first} and {name} have the same {dim!r} coordinate in another order, and "
                    f"are paired by position: pass {name}.reindex_like({first})"
                )


def check_first_dims(arguments: Arrays) -> None:
    """Raise where names show that the samples of some argument are not along its first axis."""
    named = {name: data.dims for name, data in arguments.items() if getattr(data, "dims", None)}
    for (name, dims), (other, others) in itertools.permutations(named.items(), 2):
        if others[0] in dims[1:]:
            raise ValueError(
                f"{other} has its samples along {others[0]!r}, and {name} has the dimensions "
                f"{dims}: pass {name}.transpose({others[0]!r}, ...)"
            )


def _is_reordered(labels: Any, expected: Any) -> bool:
    if len(labels) != len(expected):
        return False
    if hasattr(labels, "equals") and hasattr(expected, "equals"):  # a pandas index may be long
        if labels.equals(expected):
            return False
        return bool(labels.isin(expected).all() and expected.isin(labels).all())
    return list(labels) != list(expected) and set(labels) == set(expected)
