"""The points of a plot: the samples that a score counts, in the units that it compares."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import _table
from ._api import moments
from ._backends import NUMPY
from ._base.types import Array, Axes
from ._inputs.arguments import prepare
from ._inputs.placing import samples_of
from ._stats.statistic import Sample


class Points(NamedTuple):
    """Flat arrays with an element for each point."""

    y: Array
    pred: Array
    weights: Array | None
    series: Array | None  # the flat index of each point's score, if there are several scores
    counted: int  # the samples that count, of which some cannot be drawn
    units: str  # what was done to the values, for the label of an axis


def points_of(y_true: Any, y_pred: Any, options: dict[str, Any]) -> Points:
    """`options` are those of `decompose`."""
    call = prepare({"y_true": y_true, "y_pred": y_pred}, **options)
    samples = samples_of(NUMPY, _table.on_host(call.operands) or {}, call.layout)
    arrays = samples.flattened(np).arrays
    y, pred, weights = arrays["y_true"], arrays["y_pred"], arrays.get("weights")
    counts = Sample(NUMPY, arrays, samples.omit_nan).counts
    counts = np.broadcast_to(True if counts is None else counts, y.shape)
    units, series = [], None
    with np.errstate(all="ignore"):
        if "forecast" in arrays:
            y, pred = (NUMPY.cast(x) - arrays["forecast"] for x in (y, pred))
            units.append("less the baseline")
        is_drawn = counts & np.isfinite(y) & np.isfinite(pred)
        if math.prod(y.shape[1:]) * (call.layout.num_groups or 1) > 1 and is_drawn.any():
            groups = arrays.get("groups")
            pooled = tuple([axis + (groups is None) for axis in call.layout.pooled_results])
            mean, spread, series = _scales(
                y, weights, is_drawn, groups, call.layout.num_groups, pooled
            )
            y, pred = (y - mean) / spread, (pred - mean) / spread
            units.append("centred" if series is None else "standardised")
            is_drawn &= np.isfinite(y) & np.isfinite(pred)

    def drawn(x: Array | None) -> Array:
        if x is None:
            return None
        x = np.broadcast_to(x, is_drawn.shape)
        return x.ravel() if is_drawn.all() else x[is_drawn]

    counted = int(np.count_nonzero(counts))
    return Points(drawn(y), drawn(pred), drawn(weights), drawn(series), counted, ", ".join(units))


def _scales(
    y: Array, weights: Any, where: Array, groups: Any, num_groups: int | None, pooled: Axes
) -> tuple[Array, Any, Any]:
    """For each sample: its target's mean, the root of its score's variance, and that score's index.

    About a shared origin, outputs that lie far apart would make any model look perfect.
    """
    if groups is None:  # one group takes the place of the sample axis
        groups, num_groups, rows = np.zeros(len(y), np.int8), 1, np.zeros(1, np.intp)
    else:  # a sample that is left out may have any label
        groups = groups.reshape(len(y))
        rows = np.clip(groups.astype(np.intp), 0, (num_groups or 1) - 1)
    state = moments(
        y, y, axis=0, weights=weights, where=where, groups=groups, num_groups=num_groups
    )
    mean = state.to_dict()["mean_true"].sum(-1)
    variance = np.expand_dims(state.decompose(pooled=pooled).variance, pooled)
    if variance.size == 1:
        return mean[rows], 1.0, None
    return (
        mean[rows],
        np.sqrt(variance)[rows],
        np.arange(variance.size).reshape(variance.shape)[rows],
    )
