"""A decomposition as a text table."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ._libraries import library_of

if TYPE_CHECKING:
    from ._decomposition import Decomposition

_MEANINGS = {
    "tss": "total sum of squares = ess + rss + cross",
    "ess": "explained",
    "rss": "residual",
    "cross": "0 for least squares with an intercept",
    "fvu": "rss / tss = bias + scale + noise",
    "fvu_bias": "a shift of the predictions would remove this",
    "fvu_scale": "a rescaling would then remove this",
    "fvu_noise": "the rest",
    "r2": "1 - fvu",
    "n": "samples that count",
}
_MAX_ROWS = 20


def describe(decomposition: "Decomposition") -> str:
    """One line per quantity for a single output, one line per output for several."""
    n, library = decomposition.n, library_of(decomposition.n)
    # tree.map allows any leaves, and a trace has no values.
    squares = library.all_to_host(decomposition.squares) if hasattr(n, "shape") else None
    if squares is None:
        return f"Decomposition(n={n!r}, ...)"
    on_host = decomposition._replace(squares=squares)
    values: dict[str, Any] = {name: getattr(on_host, name) for name in _MEANINGS}
    if n.ndim == 0:
        lines = _align([[name, _format(name, value)] for name, value in values.items()])
        return "\n".join(map("  ".join, zip(lines, _MEANINGS.values(), strict=True)))

    labels = decomposition.labels or {}
    along: list[Any] = [range(length) for length in values["n"].shape]
    along[0] = labels.get("groups", along[0])
    along[-1] = labels.get("columns", along[-1])
    size, half = values["n"].size, _MAX_ROWS // 2
    rows = [["group" if "groups" in labels else "output", *values]]
    for flat in range(size) if size <= _MAX_ROWS else (*range(half), *range(size - half, size)):
        index = np.unravel_index(flat, values["n"].shape)
        label = ",".join(str(names[i]) for names, i in zip(along, index, strict=True))
        text = label if label.isprintable() else repr(label)
        rows.append([text, *(_format(name, value[index]) for name, value in values.items())])
    lines = _align(rows)
    if size > _MAX_ROWS:
        lines.insert(1 + half, f"... {size - _MAX_ROWS} more outputs")
    return "\n".join(lines)


def _format(name: str, value: float) -> str:
    return f"{value:.0f}" if name == "n" else f"{value + 0:.6g}"  # + 0 turns -0 into 0


def _align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    ]
