"""Comparisons of two sequences of labels. A pandas index may be long, so none is looped over."""

import numbers
import sys
from typing import Any

import numpy as np


def is_equal(a: Any, b: Any) -> bool:
    """Whether they hold the same labels in the same order, whatever their dtypes."""
    if len(a) != len(b):
        return False
    if not (_is_index(a) or _is_index(b)):
        return tuple(a) == tuple(b) or _is_equal_in_float32(a, b)
    a, b = _as_index(a), _as_index(b)
    if a.equals(b):
        return True
    if a.nlevels > 1 or b.nlevels > 1:
        levels = [map(x.get_level_values, range(x.nlevels)) for x in (a, b)]
        return a.nlevels == b.nlevels and all(map(is_equal, *levels))
    try:  # `equals` tells time zones and nullable dtypes apart; the first label is a quick way out
        if (a[:1] == b[:1]).all() and (a == b).all():
            return bool((a.isna() == b.isna()).all())  # which a nullable `all` skips
    except TypeError:  # such as categoricals with other categories
        return bool(a.astype(object).equals(b.astype(object)))
    return _is_equal_in_float32(a, b)


def is_reordered(a: Any, b: Any) -> bool:
    """Whether they hold the same labels, but in another order."""
    if len(a) != len(b) or is_equal(a, b):
        return False
    if not (_is_index(a) or _is_index(b)):
        return set(a) == set(b)
    a, b = _as_index(a), _as_index(b)
    if a.nlevels != b.nlevels or isinstance(a[0], numbers.Real) != isinstance(b[0], numbers.Real):
        return False
    # A search for a few labels nearly always spares the hashing of all.
    few = a[:: -(-len(a) // 8)]
    return bool(few.isin(b[b.isin(few)]).all() and a.isin(b).all() and b.isin(a).all())


def is_default(index: Any) -> bool:
    """Whether it is what pandas gives to rows that have no labels: an unnamed 0, 1, 2, ..."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return bool(sys.modules["pandas"].RangeIndex(len(index)).equals(index))


def misplaced(a: Any, b: Any) -> list[Any]:
    """The names that both have, at different places."""
    if is_equal(a, b):
        return []
    shared = set(a) & set(b)
    moved = [name for pair in zip(a, b, strict=False) if pair[0] != pair[1] for name in pair]
    return list(dict.fromkeys(name for name in moved if name in shared))


def as_plain(labels: Any) -> tuple[Any, ...]:
    """As the stored form holds them: numbers, text and tuples of those. Dates become text."""

    def plain(label: Any) -> Any:
        if isinstance(label, (tuple, list)):
            return as_plain(label)
        if isinstance(label, (np.floating, np.integer, np.bool_)):
            label = label.item()
        if isinstance(label, (str, int, float)):
            return label if label == label else None  # NaN would not be equal to itself
        return None if label is None else str(label)

    return tuple(map(plain, labels))


def _is_index(labels: Any) -> bool:
    return hasattr(labels, "nlevels")


def _as_index(labels: Any) -> Any:
    return labels if _is_index(labels) else sys.modules["pandas"].Index(list(labels))


def _is_equal_in_float32(a: Any, b: Any) -> bool:
    if not all(isinstance(v, numbers.Real) for x in (a, b) for v in (x[:1] if _is_index(x) else x)):
        return False
    pair = [np.asarray(a), np.asarray(b)]
    kinds = {x.dtype.kind for x in pair}
    if "f" not in kinds or kinds - set("iuf"):
        return False
    with np.errstate(all="ignore"):
        rounded = [x.astype(np.float32) for x in pair]
    if not np.array_equal(rounded[0], rounded[1], equal_nan=True):
        return False
    # Where rounding merges neighbours in both, as it does Unix times, it would hide a shift too.
    is_merged = rounded[0][1:] == rounded[0][:-1]
    return not all((is_merged & (x[1:] != x[:-1])).any() for x in pair)
