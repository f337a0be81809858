"""What a statistic is: a function of one sample's values, and one of each output's sums.

Both use only operators and the `library` that they are handed. Called on arrays, they are the array
API implementation. Called on expressions, they give the graph that a kernel is compiled from.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from .._backends import Library
from .._base.samples import is_flag
from .._base.types import Array, Arrays

# (name, value), or (name, a, b) for a product, which engines multiply and add in one step.
Terms: TypeAlias = Iterator[tuple[str, *tuple[Array, ...]]]
# From an output's summary and its given values to its results.
Finish: TypeAlias = Callable[[Library, Arrays, Arrays], Arrays]


class Sample:
    """One sample, or an array of them. Masks and weights are applied here, and nowhere else.

    Attributes:
        counts: Whether it counts; None where all samples count once.
        weight: 0 if it does not count, and NaN if its weight or mask is invalid; or None likewise.
    """

    def __init__(self, library: Library, arrays: Arrays, omit_nan: bool = False) -> None:
        self._library, self._arrays = library, arrays
        self._values: Arrays = {}
        conditions = [x if k == "where" else ~x for k, x in arrays.items() if is_flag(k)]
        weight: Array = 1.0
        if "weights" in arrays:
            weight = library.cast(arrays["weights"])
            conditions.append(weight != 0.0)
            weight = library.where(weight >= 0.0, weight, math.nan)
        if "numeric_where" in arrays:
            mask = library.cast(arrays["numeric_where"])
            conditions.append(mask != 0.0)
            weight = library.where((mask == 0.0) | (mask == 1.0), weight, math.nan)
        if omit_nan:
            target = library.cast(arrays["y_true"])
            conditions.append(target == target)
        self.counts: Array = conditions[0] if conditions else None
        for condition in conditions[1:]:
            self.counts = self.counts & condition
        self.weight: Array = self.if_counted(weight) if conditions else None

    def __contains__(self, role: str) -> bool:
        return role in self._arrays

    def __getitem__(self, role: str) -> Array:
        """A value in the working float. It is 0 if the sample does not count, as 0 * NaN is NaN."""
        if role not in self._values:
            self._values[role] = self.if_counted(self._library.cast(self._arrays[role]))
        return self._values[role]

    def if_counted(self, x: Array) -> Array:
        """`where(counts, x, 0)`."""
        return x if self.counts is None else self._library.where(self.counts, x, 0.0)

    def weighted(self, x: Array) -> Array:
        """`weight * x`."""
        return x if self.weight is None else self.weight * x


@dataclass(frozen=True)
class Statistic:
    """Named terms of each sample, which every engine can `sum` or `map`.

    A plain sum needs only `terms`. The other methods serve statistics that are summed about a
    *centre*: values for each output that change only the rounding, and are found by trial.
    """

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        """`given` has the values of the sample's output: its centre, if the statistic has one.

        A term must be 0 for a sample that does not count, which an engine may skip.
        """
        raise NotImplementedError

    def summarize(self, library: Library, sums: Arrays, centre: Arrays) -> Arrays:
        """All that is known of some samples of an output.

        Beside the terms, `sums` has their total "weight", and "size", the number that were read.
        """
        return {name: x for name, x in sums.items() if name != "size"}

    def combined(self, names: tuple[str, ...]) -> "Statistic":
        """The statistic whose samples are summaries of chunks, and whose summary is the whole's.

        Each chunk's "weight" is its "weights" there, and `names` are its other values.
        """
        return Total(names)

    @property
    def pivots(self) -> tuple[str, ...]:
        """The names in the centre that a few samples give a good guess of."""
        return ()

    def start(self, library: Library, roles: Collection[str]) -> dict[str, float]:
        """The centre to try first."""
        return {}

    def is_settled(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Array:
        """Whether a pass about a better centre would gain nothing."""
        raise NotImplementedError

    def recentre(self, library: Library, sums: Arrays, summary: Arrays, centre: Arrays) -> Arrays:
        """A better centre."""
        raise NotImplementedError

    def for_centre(self) -> "Statistic":
        """The statistic with only the terms that `recentre` needs."""
        return self


@dataclass(frozen=True)
class Total(Statistic):
    """The plain sums of some values."""

    names: tuple[str, ...]

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        for name in self.names:
            yield name, sample[name]


def summands(
    library: Library, statistic: Statistic, arrays: Arrays, given: Arrays, omit_nan: bool
) -> Terms:
    """What an engine adds up: the weight, unless all samples count once, and the terms."""
    sample = Sample(library, arrays, omit_nan)
    if sample.weight is not None:
        yield "weight", sample.weight
    yield from statistic.terms(library, sample, given)


def product(factors: list[Array]) -> Array:
    return factors[0] * factors[1] if len(factors) == 2 else factors[0]


def as_it_is(library: Library, summary: Arrays, given: Arrays) -> Arrays:
    return summary


def as_samples(summary: Arrays) -> Arrays:
    """Summaries in the roles in which `Statistic.combined` takes them."""
    values = {name: x for name, x in summary.items() if name != "weight"}
    return values | {"weights": summary["weight"]}
