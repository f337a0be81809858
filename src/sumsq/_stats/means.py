"""Weighted means and covariances, without cancellation or overflow.

var(y) = E[(y - c)²] - E[y - c]² holds for any pivot c, and keeps its digits when c is within a few
standard deviations of the mean.

A mean is named by the series that it multiplies: "y" (target), "p" (prediction) and "e" (error),
each less its pivot. So "yp" is the covariance of target and prediction. "mse" is E[e²].
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from .._backends import Library
from .._base.types import Array, Arrays
from .statistic import Sample, Statistic, Terms

SERIES = ("y", "p", "e")
COVARIANCES = ("yy", "pp", "ee", "yp", "pe")
ALL_TERMS = ("count", "weight", *SERIES, *COVARIANCES, "mse")
FVU_TERMS = ("weight", "y", "yy", "mse")
VALUES = ("y_true", "y_pred", "forecast", "pred_a", "pred_b")  # roles
DIFFERENCES = {
    "y_pred_error": ("y_true", "y_pred"),
    "pred_a_error": ("y_true", "pred_a"),
    "pred_b_error": ("y_true", "pred_b"),
    "b_less_a": ("pred_b", "pred_a"),
}
_SHRUNK = 2.0**-64


def max_cancellation(library: Library) -> float:
    """Of (mean - pivot)² / variance: four bits are lost at most, or two in float32."""
    return 15.0 if library.is_double else 3.0


class Averages(NamedTuple):
    """A summary of `Covariances`. `count` and `weight` need only broadcast to the outputs."""

    count: Array
    weight: Array
    pivots: Arrays
    values: Arrays  # by term: a mean less its pivot, a covariance, or the mean squared error

    @classmethod
    def of(cls, summary: Arrays) -> "Averages":
        pivots = {s: summary["pivot_" + s] for s in SERIES if s in summary}
        values = {name: summary[name] for name in (*ALL_TERMS[2:], "mean_y") if name in summary}
        return cls(summary.get("count", summary["weight"]), summary["weight"], pivots, values)

    def summary(self) -> Arrays:
        pivots = {"pivot_" + s: x for s, x in self.pivots.items()}
        return self.values | pivots | {"count": self.count, "weight": self.weight}


@dataclass(frozen=True)
class Means(Statistic):
    """The weighted means of some values, and the sum of any "count". This pools outputs.

    Its centre is a "weight_scale" that brings extreme weights near 1.
    """

    names: tuple[str, ...]
    is_scaled: bool = True  # which weights that are counts need not be

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        weight = _scaled_weight(sample, given)
        for name in self.names:
            yield (name, sample[name]) if name == "count" else (name, weight, sample[name])

    def summarize(self, library: Library, sums: Arrays, centre: Arrays) -> Arrays:
        total = (
            sums["weight"] * centre["weight_scale"] if "weight_scale" in centre else sums["weight"]
        )
        total = library.where(total != 0, total, 1.0)
        return {
            name: x if name in ("count", "weight") else library.divide(x, total)
            for name, x in sums.items()
            if name != "size"
        }

    def combined(self, names: tuple[str, ...]) -> Statistic:
        return self

    def start(self, library: Library, roles: Collection[str]) -> dict[str, float]:
        is_scaled = self.is_scaled and "weights" in roles
        return dict.fromkeys(self.pivots, 0.0) | ({"weight_scale": 1.0} if is_scaled else {})

    def is_settled(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Array:
        """Whether the scaled weights keep the squares of all promised deviations in range."""
        bound, size = 2.0**40 if library.is_double else 2.0**8, sums["size"]
        scaled = sums["weight"] * centre["weight_scale"]
        is_moderate = (scaled > size / bound) & (scaled < size * bound)
        return is_moderate | ~((sums["weight"] > 0) & (sums["weight"] < math.inf))

    def recentre(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Arrays:
        is_moderate = Means.is_settled(self, library, sums, summary, centre)
        if library.known_all_true(is_moderate):
            return centre
        scale = sums["size"] / sums["weight"]
        scale = library.xp.where(scale < math.inf, scale, 1.0 / library.limits[0])
        return centre | {
            "weight_scale": library.xp.where(is_moderate, centre["weight_scale"], scale)
        }

    def for_centre(self) -> Statistic:
        return Means(())


@dataclass(frozen=True)
class Covariances(Means):
    """Some of `ALL_TERMS`, from a target and its predictions. Its centre has their pivots too."""

    @property
    def pivots(self) -> tuple[str, ...]:
        return tuple(["pivot_" + s for s in SERIES if s in self.names])

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        weight = _scaled_weight(sample, given)
        if "count" in self.names and "weights" in sample:  # else it equals the weight
            yield "count", sample.if_counted(1.0)
        error = series(sample, "e") if "mse" in self.names else None
        deviations = {
            s: (error if s == "e" and error is not None else series(sample, s))
            - given["pivot_" + s]
            for s in SERIES
            if s in self.names
        }
        for s, deviation in deviations.items():
            weighted = deviation if weight is None else weight * deviation
            yield s, weighted
            for name in COVARIANCES:
                if name[0] == s and name in self.names:
                    yield name, weighted, deviations[name[1]]
        if error is not None:
            yield "mse", error if weight is None else weight * error, error

    def summarize(self, library: Library, sums: Arrays, centre: Arrays) -> Arrays:
        return self._of_means(super().summarize(library, sums, centre), centre)

    def _of_means(self, means: Arrays, centre: Arrays) -> Arrays:
        for name in COVARIANCES:
            if name in means:
                means[name] = means[name] - means[name[0]] * means[name[1]]
        return means | {name: centre[name] for name in self.pivots}

    def combined(self, names: tuple[str, ...]) -> Statistic:
        return _OfChunks(tuple([name for name in self.names if name in names]))

    def is_settled(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Array:
        settled = (
            super().is_settled(library, sums, summary, centre) if "weight_scale" in centre else None
        )
        for s in SERIES:
            if s in self.names:
                offset, variance = summary[s], summary[s + s]
                near = offset * offset <= max_cancellation(library) * variance
                near = near & (variance < math.inf)
                if not library.known_all_true(near):  # no pivot helps beside a NaN
                    near = near | ~library.xp.isfinite(offset)
                settled = near if settled is None else settled & near
        return settled

    def recentre(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Arrays:
        moved = {name: centre[name] + summary[name[-1]] for name in self.pivots}
        if "weight_scale" not in centre:
            return moved
        # A weighted sum that overflowed says nothing about the mean.
        moved = {k: library.where(library.xp.isfinite(x), x, centre[k]) for k, x in moved.items()}
        return super().recentre(library, sums, summary, centre) | moved

    def for_centre(self) -> Statistic:
        return type(self)(tuple([s for s in SERIES if s in self.names]))


@dataclass(frozen=True)
class _OfChunks(Covariances):
    """The law of total covariance: cov(a, b) = E[cov within a chunk] + cov(the chunks' means)."""

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        weight = _scaled_weight(sample, given)
        means = {k[-1]: (sample[k] - given[k]) + sample[k[-1]] for k in self.pivots}
        for name in self.names:
            if name in SERIES:
                yield name, weight, means[name]
                yield "shrunk " + name, weight * _SHRUNK, means[name]
            elif name in COVARIANCES:
                yield name, weight * sample[name] + (weight * means[name[0]]) * means[name[1]]
            else:
                yield (name, sample[name]) if name == "count" else (name, weight, sample[name])

    def summarize(self, library: Library, sums: Arrays, centre: Arrays) -> Arrays:
        means = Means.summarize(self, library, sums, centre)
        for s in SERIES:
            if s in means:  # about the first pivot, which is 0, the plain sum may overflow
                restored = means.pop("shrunk " + s) / _SHRUNK
                means[s] = library.xp.where(library.xp.isfinite(means[s]), means[s], restored)
        return self._of_means(means, centre)


def series(sample: Sample, letter: str) -> Array:
    """One of `SERIES`. Target and prediction are taken about any benchmark forecast."""
    if letter == "e":
        return difference(sample, "y_pred_error")
    value = sample["y_true" if letter == "y" else "y_pred"]
    return value - sample["forecast"] if "forecast" in sample else value


def difference(sample: Sample, name: str) -> Array:
    """One of the `DIFFERENCES`. It is a role of its own where the series were centred first."""
    a, b = DIFFERENCES[name]
    return sample[name] if name in sample else sample[a] - sample[b]


def _scaled_weight(sample: Sample, centre: Arrays) -> Array:
    return sample.weight * centre["weight_scale"] if "weight_scale" in centre else sample.weight
