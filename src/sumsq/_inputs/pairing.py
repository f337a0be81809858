"""Arguments are paired by position. These checks raise where their labels say otherwise."""

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

from .._types import Arrays
from .containers import axis_labels, column_labels, own_name

OPTIONS = ("weights", "where", "baseline", "groups", "clusters")


def check_columns(name: str, frame: Any, expected: tuple[Any, ...] | None) -> None:
    if expected and (found := column_labels(frame) or own_name(frame)) and found != expected:
        raise ValueError(
            f"{name} has the columns {list(found)}, and the fit {list(expected)}: select those, in "
            "that order, or pass a plain array if position is what you mean"
        )


def check_pairing(arguments: Arrays) -> None:
    """Raise where labels show that pairing the arguments by position would be wrong."""
    labelled = {name: x for name, x in arguments.items() if _has_labels(x)}
    if len(labelled) < 2:
        return
    _check_coordinates(labelled)
    for (first, a), (other, b) in itertools.combinations(labelled.items(), 2):
        if _dims(a) and _dims(b):
            if _is_reordered(a.dims, b.dims) and other not in OPTIONS:
                _refuse(first, other, "dims", f"{other}.transpose(*{first}.dims)")
            continue
        own, others = axis_labels(a), axis_labels(b)
        # A series such as frame.mean() may be indexed by the frame's columns.
        is_across = (len(own), len(others)) == (2, 1) and other in OPTIONS
        if is_across and _is_reordered(own[1], others[0]) and not _is_same(own[0], others[0]):
            _refuse(first, other, "columns", f"{other}[list({first}.columns)]")
        remedies = {
            "index": f"{other}.loc[{first}.index]",
            "columns": f"{other}[list({first}.columns)]",
        }
        for (kind, remedy), expected, labels in zip(remedies.items(), own, others, strict=False):
            if _is_reordered(labels, expected):
                _refuse(first, other, kind, remedy)


def check_group_order(baseline: Any, groups: Any, labels: Sequence[Any]) -> None:
    """A baseline for each group must list them in the order of the result."""
    if _dims(baseline):
        found = baseline.indexes.get(getattr(groups, "name", None) or "group")
    else:
        found = axis_labels(baseline)[0] if hasattr(baseline, "iloc") else None
    if _is_reordered(found, labels):
        _refuse("the sorted groups", "baseline", "labels", "baseline in sorted order")


def _refuse(first: str, other: str, kind: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"{first} and {other} have the same {kind} in another order, and are paired by position: "
        f"pass {remedy}, or plain arrays if position is what you mean"
    )


def _dims(data: Any) -> Any:
    return data.dims if hasattr(type(data), "dims") else ()  # a frame's columns are attributes too


def _has_labels(data: Any) -> bool:
    kind = type(data)
    is_lazy = hasattr(kind, "to_dask_array")
    return not is_lazy and (
        hasattr(kind, "columns") or hasattr(kind, "iloc") or hasattr(kind, "dims")
    )


def _check_coordinates(arguments: Arrays) -> None:
    seen: dict[Any, tuple[str, Any]] = {}
    for name, data in arguments.items():
        for dim, index in data.indexes.items() if hasattr(type(data), "indexes") else ():
            first, expected = seen.setdefault(dim, (name, index))
            if _is_reordered(index, expected):
                raise ValueError(
                    f"{first} and {name} have the same {dim!r} coordinate in another order, and "
                    f"are paired by position: pass {name}.reindex_like({first})"
                )


def check_first_dims(arguments: Arrays) -> None:
    """Raise where names show that the samples of some argument are not along its first axis."""
    named = {name: data.dims for name, data in arguments.items() if _dims(data)}
    for (name, dims), (other, others) in itertools.permutations(named.items(), 2):
        if others[0] in dims[1:]:
            raise ValueError(
                f"{other} has its samples along {others[0]!r}, and {name} has the dimensions "
                f"{dims}: pass {name}.transpose({others[0]!r}, ...)"
            )


def _is_same(labels: Any, expected: Any) -> bool:
    return hasattr(labels, "equals") and bool(labels.equals(expected))


def _is_reordered(labels: Any, expected: Any) -> bool:
    if labels is None or expected is None or len(labels) != len(expected):
        return False
    if hasattr(labels, "equals") and hasattr(expected, "equals"):  # a pandas index may be long
        if labels.equals(expected):
            return False
        return bool(labels.isin(expected).all() and expected.isin(labels).all())
    return list(labels) != list(expected) and set(labels) == set(expected)
