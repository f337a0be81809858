"""From sums about a pivot to means and covariances, without cancellation.

`var(y) = E[(y - c)²] - E[y - c]²` holds for any pivot `c`, and keeps its digits when `c` is within
a few standard deviations of the mean. Engines only add up terms; finding `c` is done here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._libraries import Library
from .._shapes import collapsed, size_along
from .._types import Array, Arrays, Axes
from .terms import COVARIANCES, SERIES, Terms, all_count_once, series

AddUp: TypeAlias = Callable[[Library, Terms, Arrays, Axes], Arrays]

_MAX_CANCELLATION = 15.0  # (mean - pivot)² / variance in float64: at most four bits are lost
_MAX_CANCELLATION_32 = 3.0  # and two in float32
_MAX_PASSES = 6  # each takes a pivot some 15 digits closer; more than one is rare
_PROBE = 512  # elements


class Averages(NamedTuple):
    """What is known of some samples. `count` and `weight` need only broadcast to the outputs."""

    count: Array
    weight: Array
    pivots: Arrays
    values: Arrays  # by term: a mean less its pivot, a covariance, or the mean squared error


class Averager(NamedTuple):
    """Averages `terms` over `axes`. A centre is a pivot per series, and a scale for the weights."""

    library: Library
    add_up: AddUp
    terms: Terms
    axes: Axes
    bins: int = 0  # with groups, the length that the one sample axis has in the results

    @property
    def _limit(self) -> float:
        return _MAX_CANCELLATION if self.library.is_double else _MAX_CANCELLATION_32

    def average(self, samples: Arrays) -> Averages:
        if not self.library.can_look:
            return self.library.guess_first(self._by_guess, self._by_steps, samples)
        centre = self._guess_centre(samples)
        for _ in range(_MAX_PASSES):
            found = self._about(centre, samples, self.terms)
            if self.library.surely(self._is_settled(found, centre, samples)):
                break
            centre = self._recentre(found, centre, samples)
        return found

    def _by_guess(self, library: Library, samples: Arrays) -> tuple[Averages, Array]:
        """One pass, and where its outcome can be trusted."""
        centre = self._guess_centre(samples)
        found = self._replace(library=library)._about(centre, samples, self.terms)
        return found, self._is_settled(found, centre, samples)

    def _by_steps(self, samples: Arrays) -> Averages:
        """Passes that need no check, since they make the pivots the floats nearest the means.

        No sample is then nearer to a mean than its pivot, so at most one bit is lost.
        """
        centre = self._step(self._first_centre(samples), samples)
        if self._starts_from_zero(samples):
            # From 0, one step lands within a few ulps; deviations from there are exact.
            centre = self._step(centre, samples)
        return self._about(centre, samples, self.terms)

    def _guess_centre(self, samples: Arrays) -> Arrays:
        """The means of a few evenly spread samples, which are nearly always good enough."""
        shape = samples["y_true"].shape
        size = math.prod(shape)
        if size > 8 * _PROBE:
            fewest = 16 * self.bins or (8 if self.library.is_double else 16)
            wanted = max(fewest, _PROBE * size_along(shape, self.axes) // size)
            if all_count_once(samples, self.terms.omit_nan) and not self.bins:
                # The mean of k among n samples is within (n / k - 1) variances: it cannot fail.
                wanted = min(wanted, math.ceil(size_along(shape, self.axes) / self._limit))
            index = [slice(None)] * len(shape)
            for place, axis in enumerate(sorted(self.axes, key=shape.__getitem__)):
                taken = min(shape[axis], math.ceil(wanted ** (1 / (len(self.axes) - place))))
                step = shape[axis] // taken
                while step > 1 and self.bins and math.gcd(step, 210 * (self.bins - 1)) > 1:
                    step -= 1  # labels often repeat in a cycle
                index[axis] = slice(step // 2, None, step)
                wanted = math.ceil(wanted / taken)
            samples = {name: x[tuple(index)] for name, x in samples.items()}
        return self._step(self._first_centre(samples), samples)

    def _starts_from_zero(self, samples: Arrays) -> bool:
        """Not from the first sample, if that may be a fill value or weigh next to nothing."""
        if self.bins or 0 in samples["y_true"].shape:
            return True
        return not (self.library.can_pick_samples and all_count_once(samples, self.terms.omit_nan))

    def _first_centre(self, samples: Arrays) -> Arrays:
        library, shape = self.library, samples["y_true"].shape
        letters = [s for s in SERIES if s in self.terms.names]
        if self._starts_from_zero(samples):
            results = (self.bins, *shape[1:]) if self.bins else collapsed(shape, self.axes)
            zeros = library.full(results, 0.0)
            return {"pivot_" + s: zeros for s in letters}
        index = tuple([slice(1 if axis in self.axes else None) for axis in range(len(shape))])
        first = {name: library.cast(library.constant(x[index])) for name, x in samples.items()}
        return {"pivot_" + s: x for s, x in series(first, letters).items()}

    def _step(self, centre: Arrays, samples: Arrays) -> Arrays:
        """The centre after a pass for the means alone."""
        library = self.library
        names = ("weight", *[s for s in SERIES if s in self.terms.names])
        # Results do not depend on the centre, so neither do their derivatives.
        needed = {
            k: library.constant(x) for k, x in samples.items() if k != "y_pred" or "p" in names
        }
        # Opaque, or a compiler would store what two passes have in common, which costs more.
        labels = {"groups": needed.pop("groups")} if self.bins else {}
        centre, needed = library.opaque((centre, needed))
        found = self._about(centre, needed | labels, Terms(names, self.terms.omit_nan))
        return self._recentre(found, centre, samples)

    def _about(self, centre: Arrays, samples: Arrays, terms: Terms) -> Averages:
        library, shape = self.library, samples["y_true"].shape
        sums = self.add_up(library, terms, samples | centre, self.axes)
        if "weight" in sums:
            weight = sums.pop("weight")
            check_weight(library, weight, samples)
            total = weight * centre["scale"] if "scale" in centre else weight
            total = library.where(total != 0, total, 1.0)
        else:
            weight = library.full((1,) * len(shape), size_along(shape, self.axes))
            total = weight + 1.0 if size_along(shape, self.axes) == 0 else weight
        count = sums.pop("count", weight)
        values = {name: library.divide(value, total) for name, value in sums.items()}
        for name in COVARIANCES:
            if name in values:
                values[name] = values[name] - values[name[0]] * values[name[1]]
        pivots = {s: centre["pivot_" + s] for s in SERIES if s in values}
        return Averages(count, weight, pivots, values)

    def _recentre(self, found: Averages, centre: Arrays, samples: Arrays) -> Arrays:
        """Pivots moved to the means, and a scale that brings extreme weights near 1."""
        library, xp = self.library, self.library.xp
        moved = {"pivot_" + s: pivot + found.values[s] for s, pivot in found.pivots.items()}
        if "weights" in samples and not library.surely(self._is_moderate(found, centre, samples)):
            # A weighted sum that overflowed says nothing about the mean.
            moved = {name: xp.where(xp.isfinite(x), x, centre[name]) for name, x in moved.items()}
            scale = size_along(samples["y_true"].shape, self.axes) / found.weight
            scale = xp.where(xp.isfinite(scale), scale, 1.0 / library.limits[0])
            moved["scale"] = xp.where(found.weight > 0, scale, 1.0)
        return centre | moved

    def _is_moderate(self, found: Averages, centre: Arrays, samples: Arrays) -> Array:
        """Whether the scaled weights keep the squares of all promised deviations in range."""
        bound = 2.0**40 if self.library.is_double else 2.0**8
        size = size_along(samples["y_true"].shape, self.axes)
        weight = found.weight * centre["scale"] if "scale" in centre else found.weight
        return ((weight > size / bound) & (weight < size * bound)) | (found.weight == 0)

    def _is_settled(self, found: Averages, centre: Arrays, samples: Arrays) -> Array:
        """Whether another pass about a better centre would gain nothing."""
        library = self.library
        settled = self._is_moderate(found, centre, samples) if "weights" in samples else True
        for s in found.pivots:
            offset, variance = found.values[s], found.values[s + s]
            near = (offset * offset <= self._limit * variance) & (variance < math.inf)
            if not library.surely(near):
                near = near | ~library.xp.isfinite(offset)
            settled = near if settled is True else settled & near
        return settled


def check_weight(library: Library, total: Array, samples: Arrays) -> None:
    """A bad weight or mask makes the total NaN. That raises, where looking at it is free."""
    if not library.can_look or library.surely(total < math.inf):
        return
    rules = {
        "weights": "weights must not be negative, NaN or infinite, nor add up to infinity: "
        "correct them, or leave those samples out with where=",
        "numeric_where": "where must hold only 0 and 1: pass a boolean mask such as "
        "where=mask > 0, or pass the values as weights=",
    }
    raise ValueError("; and ".join(rule for name, rule in rules.items() if name in samples))
