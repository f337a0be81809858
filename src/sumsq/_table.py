"""Results as tables, in text and in HTML."""

import html
import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ._backends import NUMPY, library_of
from ._base.types import Array, Arrays

_COUNTS = ("n", "df", "df_model", "df_resid")


class Table(NamedTuple):
    header: list[str]  # perhaps empty
    rows: list[list[str]]  # a label and its values, or one cell that spans the table
    notes: list[str]
    has_comments: bool = False  # as the last cell of each row


class Tabular(Protocol):
    def _tables(self) -> list[Table] | None:
        """None where there are no values, as in a trace."""


def on_host(arrays: Arrays) -> Arrays | None:
    if not all(hasattr(x, "shape") for x in arrays.values()):  # tree.map allows any leaves
        return None
    libraries = [library for library in map(library_of, arrays.values()) if library is not NUMPY]
    foreign = {name: x for name, x in arrays.items() if library_of(x) is not NUMPY}
    moved = libraries[0].all_to_host(foreign) if foreign else {}
    return None if moved is None else arrays | moved


def has_p_values() -> bool:
    """Without SciPy, tables do without them."""
    return importlib.util.find_spec("scipy") is not None


def number(name: str, value: float) -> str:
    return f"{value:.0f}" if name in _COUNTS else f"{value + 0:.6g}"  # + 0 turns -0 into 0


def grid(
    corner: str,
    values: Arrays,
    along: Sequence[Sequence[Any] | None],
    limit: int = 20,
    noun: str = "outputs",
) -> Table:
    """A column for each array, and a row for each element. `along` has the labels of each axis."""
    first = next(iter(values.values()))
    size, half, rows = first.size, limit // 2, []
    for flat in range(size) if size <= limit else (*range(half), *range(size - half, size)):
        cells = [number(name, x.flat[flat]) for name, x in values.items()]
        rows.append([label_of(flat, first.shape, along), *cells])
    if size > limit:
        rows.insert(half, [f"... {size - limit} more {noun}"])
    return Table([corner, *values], rows, [])


def label_of(flat: int, shape: tuple[int, ...], along: Sequence[Sequence[Any] | None]) -> str:
    index = np.unravel_index(flat, shape)
    label = ",".join(
        str(names[int(i)] if names else i) for names, i in zip(along, index, strict=True)
    )
    return label if label.isprintable() else repr(label)


def labels_along(labels: dict[str, tuple[Any, ...]], ndim: int) -> list[Sequence[Any] | None]:
    """Groups come first and other labels last. Axes that vmap added have none."""
    if "groups" in labels and len(labels) == 1:
        return [labels["groups"], *[None] * (ndim - 1)]
    return [*[None] * (ndim - len(labels)), *labels.values()]


def represent(result: Tabular, array: Array) -> str:
    """The text, unless showing it unasked would start a computation."""
    return _brief(result) if library_of(array).is_lazy else as_text(result)


def _brief(result: Tabular) -> str:
    return f"{type(result).__name__}(...)"


def as_text(result: Tabular) -> str:
    tables = result._tables()
    return _brief(result) if tables is None else "\n\n".join(map(_text, tables))


def _text(table: Table) -> str:
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = [max(map(len, cells)) for cells in zip(*[r for r in rows if r[1:]], strict=True)]
    if table.has_comments:
        widths[-1] = 0
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    return "\n".join([*map(str.rstrip, lines), *table.notes])


def as_html(result: Tabular, array: Array) -> str | None:
    tables = None if library_of(array).is_lazy else result._tables()
    # The classes keep a notebook from reading the text between two dollar signs as TeX.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return None if tables is None else opening + "".join(map(_html, tables)) + "</div>"


def _html(table: Table) -> str:
    def element(tag: str, text: str, attributes: str = "") -> str:
        return f"<{tag}{attributes}>{html.escape(text)}</{tag}>"

    left, lines = ' style="text-align: left"', []
    for label, *cells in table.rows:
        if not cells:
            lines.append(element("td", label, f' colspan="{len(table.header)}"{left}'))
            continue
        styles = [""] * (len(cells) - 1) + [left if table.has_comments else ""]
        lines.append(
            element("th", label, left) + "".join(map(element, ["td"] * len(cells), cells, styles))
        )
    header = "".join(element("th", name) for name in table.header)
    head = f"<thead><tr>{header}</tr></thead>" if header else ""
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    notes = "".join(element("p", note) for note in table.notes)
    return f"<table>{head}<tbody>{body}</tbody></table>{notes}"
