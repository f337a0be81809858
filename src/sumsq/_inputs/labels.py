"""Labels of any kind on the host, as integer codes in sorted order."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import NUMPY, library_of
from .._base import threads
from .._base.interrupts import imported
from .._base.types import Array
from . import containers

_MISSING = -1  # out of range, so that it is an error unless its sample is left out
_PART = 2**17  # labels, which stay in cache


def factorize(name: str, data: Any) -> tuple[Array, tuple[Any, ...]]:
    """A code for each label, and the labels that the codes stand for."""
    imported("numpy.ma")  # or np.unique would
    if library_of(data) is not NUMPY:
        raise ValueError(
            f"{name} is in {library_of(data).name}, where its labels are not read: pass "
            f"num_{name} with integers in range(num_{name}), or pass the labels as host data"
        )
    if (mask := containers.mask_of(data)) is not None:
        codes = np.full(mask.shape, _MISSING)
        codes[~mask], labels = factorize(name, np.asarray(data)[~mask])
        return np.ma.array(codes, mask=mask), labels
    is_plain = isinstance(getattr(data, "dtype", None), np.dtype) and data.dtype.kind in "iu"
    if hasattr(data, "factorize") and not is_plain:  # pandas knows the order of its categories
        codes, found = sys.modules["pandas"].factorize(data, sort=True)
        return codes, tuple(found.tolist())
    is_polars = hasattr(data, "replace_strict")
    if (
        is_polars
        and not data.dtype.is_float()
        and (data.has_nulls() or not data.dtype.is_integer())
    ):
        found = data.unique().drop_nulls().sort()
        codes = data.replace_strict(found, np.arange(len(found)), default=_MISSING)
        return codes.to_numpy(), tuple(found)

    x = np.asarray(data)
    if x.dtype.kind in "USf" and isinstance(data, (list, tuple)):
        x = np.asarray(data, object)  # or 1 would become "1", NaN "nan", and 2**63 + 1 a float
    way = _objects if x.dtype.kind == "O" else _integers if x.dtype.kind in "biu" else _sortable
    try:
        codes, found = way(x.ravel())
    except TypeError as error:
        raise TypeError(f"{name} must hold labels of one sortable kind: {error}") from error
    return codes.reshape(x.shape), tuple(found if found.dtype.kind in "mM" else found.tolist())


def _sortable(x: Array) -> tuple[Array, Array]:
    """In parts, so that only the codes, of a byte or two each, grow with the samples."""
    found, start = x[:0], 0
    while start < len(x):
        stop = start + max(_PART, 4 * len(found))
        found, start = np.union1d(found, x[start:stop]), stop
    found = found[found == found]  # without NaN and NaT, which sort last: out of range
    codes = np.empty(len(x), np.min_scalar_type(len(found)))
    for k in range(0, len(x), _PART):
        codes[k : k + _PART] = np.searchsorted(found, x[k : k + _PART])
    return codes, found


def _objects(x: Array) -> tuple[Array, Array]:
    distinct = dict.fromkeys(x, _MISSING)
    found = sorted(k for k in distinct if not _is_missing(k))
    distinct.update(zip(found, range(len(found)), strict=True))
    codes = np.fromiter(map(distinct.__getitem__, x), np.intp, len(x))
    return codes, np.fromiter(found, object, len(found))


def _is_missing(label: Any) -> bool:
    is_itself = label == label  # pandas' NA gives NA
    return label is None or not (isinstance(is_itself, (bool, np.bool_)) and is_itself)


def _integers(x: Array) -> tuple[Array, Array]:
    """By table, in linear time, unless the labels lie far apart."""
    if x.dtype == bool or not len(x):
        return _sortable(x)
    parts = NUMPY.split(x, _PART)
    ranges = threads.map_jobs(lambda part: (part.min(), part.max()), parts, threads.count())
    lows, highs = zip(*ranges, strict=True)
    low, span = min(lows), int(max(highs)) - int(min(lows)) + 1
    if span > 4 * len(x) + _PART or max(highs) >= 2**63:
        return _sortable(x)
    is_present, coded = by_table(parts, low, span)
    found = np.flatnonzero(is_present) + int(low)
    if coded is None:
        return x, found
    return np.concatenate(threads.map_jobs(coded, parts, threads.count())), found


def by_table(
    parts: list[Array], low: int, span: int
) -> tuple[Array, Callable[[Array], Array] | None]:
    """Which of `span` integers from `low` occur, and the way to codes if they need any."""

    def offsets(part: Array) -> Array:
        return np.subtract(part, low, dtype=np.intp) if low else part

    is_present = np.zeros(span, bool)
    for part in parts:
        is_present[offsets(part)] = True
        if span < 16 * _PART and is_present.all():
            break
    if (count := np.count_nonzero(is_present)) == span and low == 0:
        return is_present, None
    table = np.zeros(span, np.min_scalar_type(count))
    table[is_present] = np.arange(count)
    return is_present, lambda part: table.take(offsets(part))
