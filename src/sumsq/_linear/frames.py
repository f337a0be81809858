"""A frame's columns as the columns of a regression: factors, their dummies, and terms."""

import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.types import Array
from .._inputs import containers
from .._inputs.labels import factorize

_FACTORS = ("categor", "enum", "dictionary", "string", "large_string", "utf8")
_DATES = ("date", "time", "duration", "period")
_MOST_LEVELS = 0.8  # for each row

Levels: TypeAlias = tuple[tuple[Any, ...] | None, ...]  # for each column; None for numbers
NamedTerms: TypeAlias = tuple[tuple[Any, tuple[int, ...]], ...]


class Coded(NamedTuple):
    values: Array  # a factor's column has the places of its levels, and NaN where it is missing
    levels: Levels


def is_host_frame(x: Any) -> bool:
    """Whether it is a frame or a column of pandas, polars or Arrow."""
    return type(x).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")


def _columns(x: Any) -> list[Any]:
    if hasattr(type(x), "iloc") and x.ndim == 2:
        return [x.iloc[:, j] for j in range(x.shape[1])]
    if hasattr(type(x), "get_columns"):
        return list(x.get_columns())
    return list(x.columns) if hasattr(type(x), "column_names") else [x]


def _name(names: tuple[Any, ...], j: int) -> str:
    return f"the column {names[j]!r} of x" if names else "x"


def _kind(dtype: Any) -> str:
    kind = "" if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else str(dtype).lower()
    return "string" if kind == "str" else kind


def _factorize(name: str, column: Any) -> tuple[Array, tuple[Any, ...]]:
    is_arrow = hasattr(column, "type")
    return factorize(name, column.to_pandas() if is_arrow else column)


def coded(x: Any, names: tuple[Any, ...]) -> Coded | None:
    """None for a frame of numbers."""
    kinds = [_kind(dtype) for dtype in containers.column_dtypes(x)]
    dtypes = {str(dtype).lower() for dtype in containers.column_dtypes(x)}
    is_mixed = "float32" in dtypes and len(dtypes) > 1
    if not is_mixed and not any(kind.startswith((*_FACTORS, *_DATES, "object")) for kind in kinds):
        return None
    values, levels = [], list[Any]()
    for j, (column, kind) in enumerate(zip(_columns(x), kinds, strict=True)):
        name = _name(names, j)
        if kind == "object" and (pandas := sys.modules.get("pandas")):
            kind = pandas.api.types.infer_dtype(column)
        if kind.startswith(_DATES):
            raise TypeError(
                f"x must be numbers or factors, but {name} holds dates or times: convert them to "
                "numbers, such as the days since the first, or leave them out"
            )
        if not kind.startswith(_FACTORS):
            values.append(containers.read(name, column))
            levels.append(None)
            continue
        codes, found = _factorize(name, column)
        values.append(np.where(codes < 0, np.nan, codes).astype(np.float32))
        levels.append(found)
    # Columns of float32 keep it, since it decides what counts as rounding.
    is_coarse = {
        v.dtype
        for v, own in zip(values, levels, strict=True)
        if own is None and (v.dtype.kind == "f" or (v.astype(np.float32) != v).any())
    } == {np.dtype(np.float32)}
    return Coded(np.array(values, np.float32 if is_coarse else float).T, tuple(levels))


def levels_in_use(table: Coded, keep: Array, names: tuple[Any, ...]) -> Levels:
    """Those of the rows that count."""
    used = list[Any]()
    for j, levels in enumerate(table.levels):
        if levels is not None:
            codes = table.values[:, j] if keep is None else table.values[keep, j]
            has_missing = (codes != codes).any()
            codes = codes[codes == codes].astype(np.intp)
            levels = tuple([levels[k] for k in np.flatnonzero(np.bincount(codes))])
            if has_missing and len(levels) < 2:
                raise ValueError(f"{_name(names, j)} has one level and missing values")
            if len(levels) > max(2, _MOST_LEVELS * len(codes)):
                raise TypeError(
                    f"x must be numbers or factors, but {_name(names, j)} has {len(levels)} levels "
                    f"in {len(codes)} rows: leave it out if it names the rows, or convert it to "
                    "numbers"
                )
        used.append(levels)
    if not sum(_widths(tuple(used))):
        raise ValueError("x has only factors with a single level: add a column that varies")
    return tuple(used)


def check_levels(table: Coded, fitted: Levels, names: tuple[Any, ...]) -> None:
    for j, (own, levels) in enumerate(zip(table.levels, fitted, strict=True)):
        if own and levels is not None and (new := set(own) - set(levels)):
            raise ValueError(
                f"{_name(names, j)} has the level "
                f"{next(k for k in own if k in new)!r}, which the fit has not seen: leave those "
                "rows out, or fit again with them"
            )


def as_fitted(x: Any, fitted: Levels, names: tuple[Any, ...]) -> Coded:
    """New rows for a fit with factors, whose levels may come as plain numbers or text."""
    columns = _columns(x) if is_host_frame(x) else [x] if np.ndim(x) == 1 else []
    if len(columns) != len(fitted):
        raise ValueError(
            f"the fit has factors: pass x as a frame with its {len(fitted)} columns, {list(names)}"
        )
    values, levels = [], list[Any]()
    for j, (column, known) in enumerate(zip(columns, fitted, strict=True)):
        name = _name(names, j)
        if known is None:
            containers.refuse_factors(column)
            codes, found = containers.read(name, column), None
        else:
            codes, found = _factorize(name, column)
            codes = np.where((codes < 0) | (codes >= len(found)), np.nan, codes)
        values.append(codes)
        levels.append(found)
    return Coded(np.array(values, float).T, tuple(levels))


def _widths(levels: Levels) -> list[int]:
    return [1 if own is None else max(len(own) - 1, 0) for own in levels]


def with_dummies(table: Coded, fitted: Levels) -> Array:
    """A dummy for each fitted level but the first. Any other level, or none, gives NaN."""
    widths, values = _widths(fitted), table.values
    out, start = np.zeros((len(values), sum(widths)), values.dtype), 0
    for j, (own, levels, width) in enumerate(zip(table.levels, fitted, widths, strict=True)):
        if own is None or levels is None:
            out[:, start] = values[:, j]
        else:
            places = {level: k for k, level in enumerate(levels)}
            lookup = np.array([*[places.get(level, -1) for level in own], -1])
            codes = lookup[np.nan_to_num(values[:, j], nan=-1).astype(np.intp)]
            out[codes > 0, start + codes[codes > 0] - 1] = 1
            out[codes < 0, start : start + width] = np.nan
        start += width
    return out


def names_or_default(names: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    return names or tuple([f"x{j}" for j in range(count)])


def dummy_names(names: tuple[Any, ...], levels: Levels) -> tuple[Any, ...]:
    found: list[Any] = []
    for name, own in zip(names_or_default(names, len(levels)), levels, strict=True):
        found += [name] if own is None else [f"{name}[{level}]" for level in own[1:]]
    return tuple(found)


def _spans(levels: Levels) -> list[tuple[int, ...]]:
    """For each column of `x`, its places in the regression."""
    ends = [0, *itertools.accumulate(_widths(levels))]
    return [tuple(range(start, end)) for start, end in itertools.pairwise(ends)]


def read_terms(terms: Any, names: tuple[Any, ...], levels: Levels) -> dict[Any, list[int]]:
    """The places of each term's columns, which are given by name or position, or as a slice."""
    if not isinstance(terms, Mapping):
        raise TypeError(f"terms must be a dict such as {{'size': ['width', 2]}}, not {terms!r}")
    spans, names = _spans(levels), names_or_default(names, len(levels))
    by_name: dict[Any, tuple[int, ...]] = {
        name: (j,) for j, name in enumerate(dummy_names(names, levels))
    }
    by_name |= dict.fromkeys(names, ())
    for name, span in zip(names, spans, strict=True):
        by_name[name] += span  # a name may stand for several columns

    def places(term: Any, column: Any) -> tuple[int, ...]:
        if column.__hash__ and not isinstance(column, (bool, np.bool_)):
            if column in by_name:
                return by_name[column]
            if isinstance(column, (int, np.integer)) and -len(spans) <= column < len(spans):
                return spans[column]
        raise ValueError(
            f"the term {term!r} has the column {column!r}, which x lacks: use positions "
            f"below {len(spans)}, or names such as {list(names[:8])}"
        )

    found = {}
    for term, columns in terms.items():
        if isinstance(columns, slice):
            found[term] = [j for span in spans[columns] for j in span]
        else:
            columns = columns.tolist() if hasattr(columns, "tolist") else columns
            is_many = isinstance(columns, Iterable) and not isinstance(columns, (str, bytes))
            found[term] = [j for c in (columns if is_many else [columns]) for j in places(term, c)]
        if not found[term]:
            raise ValueError(f"the term {term!r} has no columns: give it some, or remove it")
    return found


def terms_of(terms: Any, names: tuple[Any, ...], levels: Levels) -> NamedTerms:
    """For `ols`: those given, in their order, and then what is left of each column of `x`."""
    given = {} if terms is None else read_terms(terms, names, levels)
    found, taken = [], set[int]()
    for term, own in given.items():
        if len(taken | set(own)) < len(taken) + len(own):
            raise ValueError(
                f"the term {term!r} repeats a column: give each term columns of its own"
            )
        taken |= set(own)
        found.append((term, tuple(own)))
    for name, span in zip(names_or_default(names, len(levels)), _spans(levels), strict=True):
        if rest := tuple([j for j in span if j not in taken]):
            if name in given:
                raise ValueError(f"the term {name!r} is named as a column outside it: rename it")
            found.append((name, rest))
    return tuple(found)
