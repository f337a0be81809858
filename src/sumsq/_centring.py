"""From sums about a pivot to means and covariances, without cancellation.

`var(y) = E[(y - c)²] - E[y - c]²` holds for any pivot `c`, and keeps its digits when `c` is within
a few standard deviations of the mean. Engines only add up terms; finding `c` is done here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ._libraries import Library
from ._shapes import collapsed, size_along
from ._terms import COVARIANCES, SERIES, Terms, series
from ._types import Array, Arrays, Axes

AddUp: TypeAlias = Callable[[Library, Terms, Arrays, Axes], Arrays]

_MAX_CANCELLATION = 15.0  # (mean - pivot)² / variance: at most four bits are lost
_MAX_PASSES = 6  # each pass takes a pivot some 15 digits closer; more than one is rare
_MODERATE_WEIGHT = 2.0**40  # weighted squares of 1e±140 stay within float64


class Averages(NamedTuple):
    """What is known of some samples. `count` and `weight` need only broadcast to the outputs."""

    count: Array
    weight: Array
    pivots: Arrays
    values: Arrays  # by term: a mean less its pivot, a covariance, or the mean squared error


def average(
    library: Library, add_up: AddUp, terms: Terms, samples: Arrays, axes: Axes, probe: Arrays
) -> Averages:
    """The averages of `terms` over `axes`, about pivots found from `probe`.

    The probe may be a few of the samples only where the library can check the outcome and repeat.
    """
    letters = [s for s in SERIES if s in terms.names]
    means = Terms(("weight", *letters), terms.omit_nan)
    centre, probe_passes = _first_centre(library, means, samples, axes)
    if letters == ["y"]:
        probe = {name: x for name, x in probe.items() if name != "y_pred"}
    for _ in range(probe_passes):
        found = _divide(library, add_up(library, means, probe | centre, axes), probe, centre, axes)
        centre = _recentre(library, found, probe, centre, axes)

    for _ in range(_MAX_PASSES):
        sums = add_up(library, terms, samples | centre, axes)
        found = _divide(library, sums, samples, centre, axes)
        if not library.can_look or _is_settled(library, found, samples, centre, axes):
            break
        centre = _recentre(library, found, samples, centre, axes)
    return found


def _size(samples: Arrays, axes: Axes) -> int:
    return size_along(samples["y_true"].shape, axes)


def _first_centre(library: Library, means: Terms, samples: Arrays, axes: Axes) -> tuple[Arrays, int]:
    """Pivots to start from, and how many steps towards the means to take unchecked."""
    y = samples["y_true"]
    if means.all_count_once(samples) and _size(samples, axes) > 0:
        index = tuple([slice(0, 1) if axis in axes else slice(None) for axis in range(y.ndim)])
        first = {name: library.cast(library.constant(x[index])) for name, x in samples.items()}
        return {"pivot_" + s: x for s, x in series(first, means.names).items()}, 1
    # The first sample may be a fill value, or an outlier of next to no weight. From 0, one step
    # lands within a few ulps of the mean; deviations from there are exact, so the next one hits it.
    zeros = library.full(collapsed(y.shape, axes), 0.0)
    return {"pivot_" + s: zeros for s in SERIES if s in means.names}, 1 if library.can_look else 2


def _divide(library: Library, sums: Arrays, samples: Arrays, centre: Arrays, axes: Axes) -> Averages:
    if "weight" in sums:
        weight = sums["weight"]
        if library.can_look and not library.surely(weight < math.inf):
            raise ValueError(_bad_value_message(samples))
        total = weight * centre["scale"] if "scale" in centre else weight
        total = library.where(total != 0, total, 1.0)
    else:
        size = _size(samples, axes)
        weight = library.full((1,) * samples["y_true"].ndim, size)
        total = weight if size else weight + 1.0
    values = {
        name: library.divide(value, total)
        for name, value in sums.items()
        if name not in ("count", "weight")
    }
    for name in COVARIANCES:
        if name in values:
            values[name] = values[name] - values[name[0]] * values[name[1]]
    pivots = {s: centre["pivot_" + s] for s in SERIES if s in values}
    return Averages(sums.get("count", weight), weight, pivots, values)


def _recentre(
    library: Library, found: Averages, samples: Arrays, centre: Arrays, axes: Axes
) -> Arrays:
    """Pivots moved to the means, and a scale that brings extreme weights near 1."""
    xp = library.xp
    moved = {"pivot_" + s: pivot + found.values[s] for s, pivot in found.pivots.items()}
    if not _has_moderate_weights(library, found, samples, centre, axes):
        # A weighted sum that overflowed says nothing about the mean.
        moved = {name: xp.where(xp.isfinite(x), x, centre[name]) for name, x in moved.items()}
        scale = _size(samples, axes) / found.weight
        moved["scale"] = xp.where(xp.isfinite(scale), scale, 1.0 / library.smallest)
        moved["scale"] = xp.where(found.weight > 0, moved["scale"], 1.0)
    # Results do not depend on the centre, so neither do their derivatives.
    return centre | {name: library.constant(x) for name, x in moved.items()}


def _has_moderate_weights(
    library: Library, found: Averages, samples: Arrays, centre: Arrays, axes: Axes
) -> bool:
    if "weights" not in samples:
        return True
    typical = found.weight * centre.get("scale", 1.0) / max(_size(samples, axes), 1)
    moderate = (typical > 1 / _MODERATE_WEIGHT) & (typical < _MODERATE_WEIGHT)
    return library.surely(moderate | (found.weight == 0))


def _is_settled(
    library: Library, found: Averages, samples: Arrays, centre: Arrays, axes: Axes
) -> bool:
    """Whether another pass about better pivots would gain nothing."""
    for s in found.pivots:
        offset, variance = found.values[s], found.values[s + s]
        near = (offset * offset <= _MAX_CANCELLATION * variance) & (variance < math.inf)
        if not (library.surely(near) or library.surely(near | ~library.xp.isfinite(offset))):
            return False
    return _has_moderate_weights(library, found, samples, centre, axes)


def _bad_value_message(samples: Arrays) -> str:
    rules = {
        "weights": "weights must not be negative, NaN or infinite, nor add up to infinity: "
        "correct them, or leave those samples out with where=",
        "numeric_where": "where must hold only 0 and 1: pass a boolean mask such as "
        "where=mask > 0, or pass the values as weights=",
    }
    return "; and ".join(rule for name, rule in rules.items() if name in samples)
