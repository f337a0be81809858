"""Arguments are paired by position. These checks raise where their labels say otherwise."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from .._base.types import Arrays
from .comparing import as_plain, is_default, is_equal, is_reordered, misplaced
from .containers import axis_labels, column_labels, dims_of, has_labels, own_name, refuse_factors

OPTIONS = ("weights", "where", "baseline", "groups", "clusters")


class Along(NamedTuple):
    """The labels along one axis of an argument."""

    owner: str  # the argument's name
    kind: str  # "index", "columns", "coordinate" or "groups"
    labels: Any  # or None
    dim: Any = None  # of a coordinate

    @property
    def noun(self) -> str:
        return f"{self.dim!r} coordinate" if self.kind == "coordinate" else self.kind


Placed: TypeAlias = list[tuple[int, Along]]  # each with the axis of the target that it lies along


def along_axes(name: str, data: Any, dims: Iterable[Any] | None = None) -> list[Along]:
    """For each axis of a container, or of a DataArray once it has the given `dims`."""
    if dims_of(data):
        indexes = getattr(data, "indexes", {})
        return [Along(name, "coordinate", indexes.get(dim), dim) for dim in dims or data.dims]
    kinds = zip(("index", "columns"), axis_labels(data) if has_labels(data) else (), strict=False)
    return [Along(name, kind, labels) for kind, labels in kinds]


def along_groups(labels: Sequence[Any]) -> Along:
    return Along("groups", "groups", labels)


def placed(axes: Iterable[int | None], along: Iterable[Along]) -> Placed:
    pairs = zip(axes, along, strict=False)
    return [(axis, x) for axis, x in pairs if axis is not None and x.labels is not None]


def check_axes(labels: Placed) -> None:
    """Raise where the labels that lie along one axis contradict each other."""
    for a, b in _on_one_axis(labels):
        check_pair(a, b)


def check_pair(a: Along, b: Along) -> None:
    if "columns" in (a.kind, b.kind):
        if names := misplaced(a.labels, b.labels):
            _refuse_another_order(a, b)
            problem = f"{_listed(names)} at different places among their columns"
            _refuse(a, b, problem, "select or rename the columns so that each name has one place")
    elif not is_equal(a.labels, b.labels):
        _refuse_another_order(a, b)
        if not any(x.kind == "index" and is_default(x.labels) for x in (a, b)):
            labels = f"{_listed(a.labels)} and {_listed(b.labels)}"
            problem = f"different labels in their {b.noun}, {labels}"
            _refuse(a, b, problem, _how_to_intersect(a, b))


def check_pairing(arguments: Arrays) -> None:
    """For the arguments of a regression, which share their rows and nothing else."""
    if "x" in arguments and type(arguments["x"]) is not np.ndarray:
        refuse_factors(arguments["x"])
    check_rows(arguments)


def check_rows(arguments: Arrays) -> None:
    check_axes([x for name, data in arguments.items() for x in placed([0], along_axes(name, data))])


def check_order_only(arguments: dict[str, Any]) -> None:
    """Raise only for the same labels in another order. Axes pair from the first on."""
    check_dims(arguments)
    found = [x for name, data in arguments.items() for x in placed((0, 1), along_axes(name, data))]
    for a, b in _on_one_axis(found):
        _refuse_another_order(a, b)


def check_constant(baseline: Placed, known: Placed, is_table: bool) -> None:
    """A baseline by group or by column must list exactly those of the result, in order."""
    groups = [x for _, x in known if x.kind == "groups"]
    for axis, own in baseline:
        if is_table and own.kind == "index" and len(own.labels) == 1 and is_default(own.labels):
            continue  # a table of one row
        expected = [x for other, x in known if other == axis]
        if any(is_equal(own.labels, x.labels) for x in expected):
            continue
        if any(is_equal(as_plain(own.labels), tuple(x.labels)) for x in expected):  # restored
            continue
        if expected:
            _refuse_constant(own, expected[0])
        is_series = own.kind == "index" and not is_table and not is_default(own.labels)
        if is_series and any(set(own.labels) == set(x.labels) for x in groups):
            raise ValueError(
                "baseline lists the groups, but would be paired with the columns: pass "
                f"baseline.loc[{list(groups[0].labels)}].to_numpy()[:, None]"
            )


def check_dims(series: Arrays) -> None:
    """Raise where DataArrays that are paired axis by axis have a dimension at different places."""
    named = {name: dims_of(x) for name, x in series.items() if dims_of(x)}
    for (first, dims), (other, others) in itertools.combinations(named.items(), 2):
        if len(dims) == len(others) and misplaced(dims, others):
            rename = "" if set(dims) == set(others) else "give them the same names, and "
            raise ValueError(
                f"{first} has the dimensions {dims} and {other} {others}, and they are paired by "
                f"position: {rename}pass {other}.transpose(*{first}.dims)"
            )


def check_first_dims(arguments: Arrays) -> None:
    """Raise where names show that the samples of some argument are not along its first axis."""
    named = {name: data.dims for name, data in arguments.items() if dims_of(data)}
    for (name, dims), (other, others) in itertools.permutations(named.items(), 2):
        if others[0] in dims[1:]:
            raise ValueError(
                f"{other} has its samples along {others[0]!r}, and {name} has the dimensions "
                f"{dims}: pass {name}.transpose({others[0]!r}, ...)"
            )


def check_columns(name: str, frame: Any, expected: tuple[Any, ...] | None) -> None:
    if expected and (found := column_labels(frame) or own_name(frame)) and found != expected:
        raise ValueError(
            f"{name} has the columns {list(found)}, and the fit {list(expected)}: select those, in "
            "that order, or pass a plain array if position is what you mean"
        )


def check_outputs(
    noun: str, own: Mapping[str, Sequence[Any]], other: Mapping[str, Sequence[Any]]
) -> None:
    """For two results, each with the labels of its last axes under "columns" or a dimension."""
    if not own or list(own.items()) == list(other.items()):
        return

    def refuse(what: str, a: Sequence[Any], b: Sequence[Any]) -> NoReturn:
        raise ValueError(
            f"the {noun} have the {what} {_listed(a)} and {_listed(b)}, and are paired by "
            f"position: make both from data with the same {what}, in one order"
        )

    if misplaced(list(own)[::-1], list(other)[::-1]):
        refuse("dimensions", list(own), list(other))
    for dims in zip(list(own)[::-1], list(other)[::-1], strict=False):
        a, b = as_plain(own[dims[0]]), as_plain(other[dims[1]])
        if "columns" in dims and misplaced(a, b):
            refuse("columns", a, b)
        if "columns" not in dims and not is_equal(a, b):
            refuse(f"{dims[0]!r} coordinates", a, b)


def _on_one_axis(labels: Placed) -> list[tuple[Along, Along]]:
    """Labels of unequal lengths are broadcast, or are left to the check of the shapes."""
    pairs = itertools.combinations(labels, 2)
    return [(a, b) for (i, a), (j, b) in pairs if i == j and len(a.labels) == len(b.labels)]


def _refuse_another_order(a: Along, b: Along) -> None:
    if is_reordered(a.labels, b.labels):
        noun = b.noun if b.kind == "columns" else a.noun
        _refuse(a, b, f"the same {noun} in another order", _how_to_reorder(a, b))


def _refuse(a: Along, b: Along, problem: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"{a.owner} and {b.owner} have {problem}, and are paired by position: {remedy}, or pass "
        "plain arrays if position is what you mean"
    )


def _refuse_constant(own: Along, expected: Along) -> NoReturn:
    if expected.kind != "groups" and expected.owner.isidentifier():
        _refuse_another_order(expected, own)
    what = "the sorted groups" if expected.kind == "groups" else f"the {expected.noun}"
    raise ValueError(
        f"baseline lists {_listed(own.labels)}, and must list exactly {what}, in order: "
        f"select {_listed(expected.labels)} from it, or pass a plain array if position is what "
        "you mean"
    )


def _how_to_reorder(a: Along, b: Along) -> str:
    if not _is_unique(b):
        return "since labels repeat, sort both in one way"
    if a.kind == b.kind == "coordinate" and a.dim == b.dim:
        return f"pass {b.owner}.reindex_like({a.owner})"
    labels = {"index": f"{a.owner}.index", "columns": f"list({a.owner}.columns)"}.get(
        a.kind, f"list({a.owner}.indexes[{a.dim!r}])"
    )
    selection = {"index": f".loc[{labels}]", "columns": f"[{labels}]"}.get(
        b.kind, f".sel({{{b.dim!r}: {labels}}})"
    )
    return f"pass {b.owner}{selection}"


def _how_to_intersect(a: Along, b: Along) -> str:
    is_simple = all(_is_unique(x) and x.labels.nlevels == 1 for x in (a, b))
    if (a.kind, a.dim) != (b.kind, b.dim) or not is_simple:
        return "select the same labels in both"
    if a.kind == "index":
        return f"keep the rows that both have with {a.owner}.align({b.owner}, join='inner', axis=0)"
    return f"keep the labels that both have with xarray.align({a.owner}, {b.owner}, join='inner')"


def _is_unique(along: Along) -> bool:
    return bool(getattr(along.labels, "is_unique", True))


def _listed(labels: Any, limit: int = 6) -> str:
    head = labels[:limit]
    shown = [repr(x) if isinstance(x, str) else str(x) for x in head]
    return f"[{', '.join(shown + ['...'] * (len(labels) > limit))}]"
