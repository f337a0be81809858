"""Pictures of a fit, with matplotlib. Arrays of any library are copied to the host."""

import math
from typing import Any

import matplotlib.colors
import matplotlib.patches
import matplotlib.pyplot as plt
import numpy as np

from . import _table
from ._api import fvu
from ._core.terms import is_flag
from ._decomposition import Decomposition
from ._inputs import containers
from ._inputs.arguments import prepare
from ._inputs.labelled import labels_of
from ._libraries import NUMPY
from ._static import labels_in
from ._types import Array

__all__ = ["fit", "parts"]

_MAX_POINTS = 10_000
_BINS = 160
_MAX_COLOURS = 10
_MAX_BARS = 16
_PARTS = {  # colours that stay apart for the colour-blind
    "explained": "#0072B2",
    "cross": "#999999",
    "bias": "#CC79A7",
    "scale": "#E69F00",
    "noise": "#D55E00",
}


def fit(y_true: Any, y_pred: Any, *, ax: Any = None) -> Any:
    """Observed against predicted values, as points, or as their density where there are many.

    The last of several axes holds outputs, and the FVU in the title is pooled over them. Pairs
    with a value that is missing or infinite are left out, and counted in the title.

    Returns:
        The matplotlib `Axes`, new unless `ax` is given.
    """
    axis = tuple(range(max(1, np.ndim(y_true) - 1)))
    call = prepare({"y_true": y_true, "y_pred": y_pred}, axis, None, None, "propagate")
    shape = call.operands["y_true"].shape
    arrays = _table.on_host(call.operands) or {}
    y, pred = (arrays[k].reshape(-1, shape[-1] if shape[1:] else 1) for k in ("y_true", "y_pred"))
    is_shown = np.isfinite(y) & np.isfinite(pred)
    for mask in map(arrays.__getitem__, filter(is_flag, arrays)):
        is_shown &= ~mask.reshape(y.shape)
    if not (shown := np.count_nonzero(is_shown)):
        raise ValueError("there is nothing to draw: no pair of y_true and y_pred is finite")
    where = None if shown == y.size else is_shown
    score = fvu(y, pred, where=where, pooled=True)
    pairs = [x.ravel() if where is None else x[where] for x in (pred, y)]
    low, high = min(float(x.min()) for x in pairs), max(float(x.max()) for x in pairs)
    margin = max(0.04 * (high - low), 1e-9 * abs(high)) if low < high else 0.04 * abs(high) or 1.0
    limits = (low - margin, high + margin)

    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    if shown > _MAX_POINTS:
        _draw_density(ax, pairs[0], pairs[1], limits)
    else:
        style = {"s": min(20, 600 / math.sqrt(shown)), "alpha": 0.7, "linewidths": 0}
        if 1 < y.shape[1] <= _MAX_COLOURS:
            columns = zip(pred.T, y.T, is_shown.T, strict=True)
            points = [ax.scatter(a[kept], b[kept], **style) for a, b, kept in columns]
            names = next(
                iter(labels_in(labels_of(call, y_true, y_pred)).values()), range(y.shape[1])
            )
            _legend(ax, points, list(map(str, names)), loc="best")
        else:
            ax.scatter(*pairs, color=_PARTS["explained"], **style)
    ax.plot(limits, limits, color="black", linewidth=0.8)
    missing = f"\n{y.size - shown:,} of {y.size:,} pairs left out" if shown < y.size else ""
    ax.set_title(f"FVU {score:.3g}, R² {1 - score:.4g}{missing}")
    ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel="predicted")
    ax.set_ylabel(" ".join(["observed", *containers.own_name(y_true)]), parse_math=False)
    return ax


def _draw_density(ax: Any, across: Array, up: Array, limits: tuple[float, float]) -> None:
    counts, per_unit = np.zeros(_BINS**2, int), _BINS / (limits[1] - limits[0])
    for chunk in NUMPY.chunks({"across": across, "up": up}, 2**17):
        column, row = (
            ((NUMPY.cast(x) - limits[0]) * per_unit).astype(np.intp) for x in chunk.values()
        )
        counts += np.bincount(_BINS * row + column, minlength=_BINS**2)
    image = ax.imshow(
        np.ma.masked_equal(counts, 0).reshape(_BINS, _BINS),
        extent=limits * 2,
        origin="lower",
        interpolation="nearest",
        norm=matplotlib.colors.LogNorm(1),
    )
    ax.figure.colorbar(image, ax=ax, label="samples", format="%g").minorticks_off()


def parts(decomposition: Decomposition, *, ax: Any = None) -> Any:
    """`ess`, `cross` and `rss` as shares of `tss`, laid end to end from 0 to 1, for each output.

    A negative `cross` is hatched and leads back. `rss`, split into bias, scale and noise, thus
    starts at R², which is left of 0 when FVU passes 1. Of many outputs, the worst are shown.

    Returns:
        The matplotlib `Axes`, new unless `ax` is given.
    """
    if not isinstance(decomposition, Decomposition):
        raise TypeError(
            f"parts takes the result of sumsq.decompose, not {type(decomposition).__name__}"
        )
    d = decomposition._replace(squares=_table.on_host(decomposition.squares) or {})
    scores = np.ravel(d.fvu)
    chosen = np.sort(np.argsort(-scores, kind="stable")[:_MAX_BARS])
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 1.6 + 0.6 * len(chosen)), layout="constrained")[1]

    rows = np.flatnonzero(np.isfinite(scores[chosen]))
    explained, r2, *residual = (
        np.ravel(x)[chosen[rows]] for x in (d.r2_ess, d.r2, d.fvu_bias, d.fvu_scale, d.fvu_noise)
    )
    start, ax.use_sticky_edges = np.zeros(len(rows)), False
    lanes = (-0.26, 0, 0.26, 0.26, 0.26)
    for name, lane, width in zip(
        _PARTS, lanes, (explained, r2 - explained, *residual), strict=True
    ):
        hatches = ["////" if x < 0 else None for x in width]
        ax.barh(
            rows + lane, width, 0.24, start, color=_PARTS[name], hatch=hatches or None, label=name
        )
        start = start + width

    along = _table.labels_along(labels_in(d.names), np.ndim(d.n))
    names = [_table.label_of(k, np.shape(d.n), along) for k in chosen]
    ticks = [f"{name}\nFVU {scores[k]:.3g}".strip() for name, k in zip(names, chosen, strict=True)]
    ax.set_yticks(range(len(chosen)), ticks, parse_math=False)
    for border in (0, 1):
        ax.axvline(border, color="black", linewidth=0.8)
    ax.set(ylim=(len(chosen) - 0.5, -0.5), xlabel="share of the total sum of squares")
    if len(chosen) < len(scores):
        ax.set_xlabel(f"{ax.get_xlabel()}\n(the {len(chosen)} largest FVUs of {len(scores):,})")
    patches = [matplotlib.patches.Patch(color=colour) for colour in _PARTS.values()]
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "columnspacing": 0.8}
    keys = ["cross (/// if < 0)" if name == "cross" else name for name in _PARTS]
    _legend(ax, patches, keys, ncols=5, frameon=False, handlelength=1, **place)
    return ax


def _legend(ax: Any, handles: list[Any], names: list[str], **style: Any) -> None:
    # Given to legend(), a name could be hidden for its underscore, or read as TeX.
    for text, name in zip(
        ax.legend(handles, [" "] * len(names), **style).texts, names, strict=True
    ):
        text.set(text=name, parse_math=False)
