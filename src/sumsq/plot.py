"""Pictures of a fit, with matplotlib. Arrays of any library are copied to the host."""

import math
from typing import Any

import matplotlib.colors
import matplotlib.patches
import matplotlib.pyplot as plt
import numpy as np

from . import _table
from ._api import decompose
from ._backends import NUMPY, library_of
from ._base.types import Array, Axis, NanPolicy, Pooled
from ._decomposition import Decomposition
from ._inputs import containers
from ._points import Points, points_of

__all__ = ["fit", "parts", "residuals"]

_MAX_POINTS = 10_000
_BINS = 160
_MAX_COLOURS = 10
_MAX_BARS = 16
_PARTS = {  # colours that stay apart for the colour-blind
    "R²": "#0072B2",
    "bias": "#CC79A7",
    "scale": "#F0C442",
    "noise": "#D55E00",
    "ESS: spread of predictions": "#C8C8C8",
    "cross: errors × predictions": "#707070",  # noqa: RUF001
}


def fit(
    y_true: Any,
    y_pred: Any,
    *,
    ax: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Any:
    """Observed against predicted values, under the score that `sumsq.decompose` gives them.

    The samples that count are points, or above 10,000 a density. Several outputs or groups are each
    centred on the mean of their own target and, unless they share one pooled score, divided by its
    standard deviation.

    Args:
        y_true: The target.
        y_pred: The predictions, of the same shape.
        ax: The matplotlib `Axes` to draw in. By default, that of a new figure.
        axis: The sample axes, as in `sumsq.decompose`, which explains the following too.
        weights: The weight of each sample, which sets the area of its point.
        where: Which samples count.
        nan_policy: "omit" leaves out samples whose target is NaN; "propagate" scores NaN.
        groups: A label per sample. Each group has its own score.
        num_groups: With it, the labels are integers in `range(num_groups)`.
        baseline: What the model is compared with. A forecast is subtracted from the points.
        pooled: Give all outputs (True), or those along these result axes, one score.

    Returns:
        The `Axes`.

    Raises:
        TypeError: As `sumsq.decompose` does.
        ValueError: As `sumsq.decompose` does, or no sample can be drawn.

    Examples:
        >>> import sumsq.plot
        >>> sumsq.plot.fit([1, 2, 3, 4], [1, 2, 3, 5]).get_title()
        'FVU 0.2, R² 0.8'
    """
    options = {"axis": axis, "weights": weights, "where": where, "nan_policy": nan_policy}
    options |= {"groups": groups, "num_groups": num_groups, "baseline": baseline, "pooled": pooled}
    d, points = _scored(y_true, y_pred, options)
    limits = _limits(points.y, points.pred)
    ax = _draw(ax, points, d, limits, limits)
    ax.plot(limits, limits, color="black", linewidth=0.8)
    units = f" ({points.units})" if points.units else ""
    ax.set(aspect="equal", xlabel=f"predicted{units}")
    ax.set_ylabel(" ".join(["observed", *containers.own_name(y_true)]) + units, parse_math=False)
    return ax


def residuals(
    y_true: Any,
    y_pred: Any,
    *,
    ax: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    groups: Any = None,
    num_groups: int | None = None,
    baseline: Any = None,
    pooled: Pooled = False,
) -> Any:
    """The residuals, `y_true - y_pred`, against the predicted values.

    A bend shows curvature that the model lacks, and a funnel unequal variances. Samples are drawn,
    and several outputs or groups are scaled, as in `fit`.

    Args:
        y_true: The target.
        y_pred: The predictions, of the same shape.
        ax: The matplotlib `Axes` to draw in. By default, that of a new figure.
        axis: The sample axes, as in `sumsq.decompose`, which explains the following too.
        weights: The weight of each sample, which sets the area of its point.
        where: Which samples count.
        nan_policy: "omit" leaves out samples whose target is NaN; "propagate" scores NaN.
        groups: A label per sample. Each group has its own score.
        num_groups: With it, the labels are integers in `range(num_groups)`.
        baseline: What the model is compared with. A forecast is subtracted from the points.
        pooled: Give all outputs (True), or those along these result axes, one score.

    Returns:
        The `Axes`.

    Raises:
        TypeError: As `sumsq.decompose` does.
        ValueError: As `sumsq.decompose` does, or no sample can be drawn.

    Examples:
        >>> import sumsq.plot
        >>> sumsq.plot.residuals([1, 2, 3, 4], [1, 2, 3, 5]).get_ylabel()
        'residual'
    """
    options = {"axis": axis, "weights": weights, "where": where, "nan_policy": nan_policy}
    options |= {"groups": groups, "num_groups": num_groups, "baseline": baseline, "pooled": pooled}
    d, points = _scored(y_true, y_pred, options)
    points = points._replace(y=NUMPY.cast(points.y) - NUMPY.cast(points.pred))
    ax = _draw(ax, points, d, _limits(points.pred), _limits(points.y, np.zeros(1)))
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(aspect="auto", xlabel="predicted" + f" ({points.units})" * bool(points.units))
    units = " (standardised)" * points.units.endswith("standardised")
    ax.set_ylabel(" ".join(["residual", *containers.own_name(y_true)]) + units, parse_math=False)
    return ax


def _scored(y_true: Any, y_pred: Any, options: dict[str, Any]) -> tuple[Decomposition, Points]:
    options = _on_host(options | {"y_true": y_true, "y_pred": y_pred})
    d = decompose(**options)
    d = d._replace(squares=_on_host(d.squares))
    points = points_of(options.pop("y_true"), options.pop("y_pred"), options)
    if not points.y.size:
        raise ValueError(
            "there is nothing to draw: pass samples that count and are finite and, with several "
            "outputs or groups, a target that is not constant"
        )
    return d, points


def _limits(*values: Array) -> tuple[float, float]:
    low, high = min(float(x.min()) for x in values), max(float(x.max()) for x in values)
    margin = max(0.04 * (high - low), 1e-9 * abs(high)) if low < high else 0.04 * abs(high) or 1.0
    return low - margin, high + margin


def _draw(ax: Any, points: Points, d: Decomposition, *limits: tuple[float, float]) -> Any:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    if points.y.size > _MAX_POINTS:
        _draw_density(ax, points, *limits)
    else:
        _draw_points(ax, points, d)
    ax.set(title=_title(d, points), xlim=limits[0], ylim=limits[1])
    return ax


def _title(d: Decomposition, points: Points) -> str:
    scores = np.ravel(d.fvu)
    finite, pooled = scores[np.isfinite(scores)], ", pooled" * bool(d.is_pooled)
    if len(scores) == 1 or not len(finite):
        lines = [_score(scores[0]) + pooled]
    else:
        extent = f"R² from {_r2(finite.max())} to {_r2(finite.min())}"
        lines = [f"{len(scores):,} scores{pooled}: {extent}"]
        if len(finite) > 2:
            lines.append(f"median {_r2(float(np.median(finite)))}")
        if len(finite) < len(scores):
            lines.append(f"undefined scores: {len(scores) - len(finite):,}")
    if d.has_baseline:
        lines.append("against the baseline")
    if lost := points.counted - points.y.size:
        lines.append(f"{lost:,} of {points.counted:,} pairs cannot be drawn")
    return "\n".join(lines)


def _draw_points(ax: Any, points: Points, d: Decomposition) -> None:
    sizes = np.full(points.y.size, min(20.0, 600 / math.sqrt(points.y.size)))
    if points.weights is not None:
        sizes *= np.clip(_relative(points.weights), 0.05, 25)
    style, scores = {"alpha": 0.7, "linewidths": 0}, np.ravel(d.fvu)
    if not 1 < len(scores) <= _MAX_COLOURS:
        ax.scatter(points.pred, points.y, sizes, color=_PARTS["R²"], **style)
        return
    members = [points.series == k for k in range(len(scores))]
    handles = [ax.scatter(points.pred[k], points.y[k], sizes[k], **style) for k in members]
    names = [f"{_name(d, k)}: R² {_r2(score)}" for k, score in enumerate(scores)]
    _legend(ax, handles, names, loc="best")


def _draw_density(ax: Any, points: Points, *limits: tuple[float, float]) -> None:
    counts = np.zeros(_BINS**2)
    weights = None if points.weights is None else _relative(points.weights)
    for start in range(0, points.y.size, 2**17):  # temporaries that fit the cache
        chunk = slice(start, start + 2**17)
        column, row = (
            ((NUMPY.cast(x[chunk]) - low) * (_BINS / (high - low))).astype(np.intp)
            for x, (low, high) in zip((points.pred, points.y), limits, strict=True)
        )
        own = None if weights is None else weights[chunk]
        counts += np.bincount(_BINS * row + column, own, _BINS**2)
    image = ax.imshow(
        np.ma.masked_equal(counts, 0).reshape(_BINS, _BINS),
        extent=limits[0] + limits[1],
        origin="lower",
        interpolation="nearest",
        norm=matplotlib.colors.LogNorm(1),
    )
    label = "samples" if weights is None else "samples, weighted"
    ax.figure.colorbar(image, ax=ax, label=label, format="%g").minorticks_off()


def _relative(weights: Array) -> Array:
    weights = NUMPY.cast(weights)
    return weights / weights.mean()


def parts(decomposition: Decomposition, *, ax: Any = None) -> Any:
    """A bar for each output, of R², bias, scale and noise: the shares of `tss`, which end at 1.

    The thin line below it shows R² as `ess` plus `cross`. A negative share is hatched and leads to
    the left. Of more than 16 outputs, the worst are shown.

    Args:
        decomposition: The result of `sumsq.decompose` or `Moments.decompose`.
        ax: The matplotlib `Axes` to draw in. By default, that of a new figure.

    Returns:
        The `Axes`.

    Raises:
        TypeError: The argument is not a `Decomposition`.
        ValueError: It has no outputs, or no values, as under `jit`.

    Examples:
        >>> import sumsq.plot
        >>> ax = sumsq.plot.parts(sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5]))
        >>> [(bars.get_label(), f"{bars[0].get_width():.2f}") for bars in ax.containers[:4]]
        [('R²', '0.80'), ('bias', '0.05'), ('scale', '0.12'), ('noise', '0.03')]
    """
    if not isinstance(decomposition, Decomposition):
        raise TypeError(
            f"parts takes the result of sumsq.decompose, not {type(decomposition).__name__}"
        )
    d = decomposition._replace(squares=_on_host(decomposition.squares))
    if not len(scores := np.ravel(d.fvu)):
        raise ValueError("there is nothing to draw: pass the decomposition of at least one output")
    chosen = np.sort(np.argsort(-scores, kind="stable")[:_MAX_BARS])
    if ax is None:
        ax = plt.subplots(figsize=(7.2, 1.6 + 0.6 * len(chosen)), layout="constrained")[1]

    rows = np.flatnonzero(np.isfinite(scores[chosen]))
    r2, bias, scale, noise, ess = (
        np.ravel(x)[chosen[rows]] for x in (d.r2, d.fvu_bias, d.fvu_scale, d.fvu_noise, d.r2_ess)
    )
    bars: list[tuple[Any, ...]] = [  # the middle and height of a lane, a bar's start and width
        # The parts of an FVU above 1 cover the place of a negative R², so that goes above them.
        (np.where(r2 < 0, -0.34, -0.08), np.where(r2 < 0, 0.16, 0.36), 0, r2),
        (-0.08, 0.36, r2, bias),
        (-0.08, 0.36, r2 + bias, scale),
        (-0.08, 0.36, r2 + bias + scale, noise),
        (0.19, 0.07, 0, ess),
        (0.27, 0.07, ess, r2 - ess),
    ]
    ax.use_sticky_edges = False
    for (name, colour), (lane, height, start, width) in zip(_PARTS.items(), bars, strict=True):
        hatches = ["////" if x < 0 else None for x in width] or None
        style = {"color": colour, "edgecolor": "white", "linewidth": 0, "hatch": hatches}
        ax.barh(rows + lane, width, height, start, label=name, **style)

    gap = "\n" if len(chosen) <= 6 else ": "  # a given Axes may have little height
    ticks = [gap.join(filter(None, [_name(d, k), _score(scores[k])])) for k in chosen]
    ax.set_yticks(range(len(chosen)), ticks, parse_math=False)
    for border in (0, 1):
        ax.axvline(border, color="black", linewidth=0.8)
    label = "share of the total sum of squares (hatched: negative)"
    if len(chosen) < len(scores):
        label += f"\nthe {len(chosen)} largest FVUs of {len(scores):,}"
        if undefined := np.count_nonzero(np.isnan(scores)):
            label += f", of which {undefined:,} are NaN"
    ax.set(ylim=(len(chosen) - 0.5, -0.5), xlabel=label)
    patches = [matplotlib.patches.Patch(color=colour) for colour in _PARTS.values()]
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "columnspacing": 1}
    _legend(ax, patches, list(_PARTS), ncols=3, frameon=False, handlelength=1, **place)
    return ax


def _on_host(values: dict[str, Any]) -> dict[str, Any]:
    """With NumPy arrays in place of those of other libraries, each read once."""
    moved = _table.on_host({k: x for k, x in values.items() if library_of(x) is not NUMPY})
    if moved is None:
        raise ValueError("traced arrays have no values to draw: call this outside jit and vmap")
    return values | moved


def _name(d: Decomposition, flat: int) -> str:
    shape = np.shape(d.n)
    return _table.label_of(flat, shape, _table.labels_along(d.labels or {}, len(shape)))


def _score(fvu: float) -> str:
    return f"FVU {fvu:.3g}, R² {_r2(fvu)}"


def _r2(fvu: float) -> str:
    """With enough digits that an imperfect model does not read as 1."""
    digits = min(15, 1 - math.floor(math.log10(fvu))) if 0 < fvu < 0.01 else 3
    return f"{1 - fvu:.{digits}g}"


def _legend(ax: Any, handles: list[Any], names: list[str], **style: Any) -> None:
    # Given to legend(), a name could be hidden for its underscore, or read as TeX.
    for text, name in zip(
        ax.legend(handles, [" "] * len(names), **style).texts, names, strict=True
    ):
        text.set(text=name, parse_math=False)
