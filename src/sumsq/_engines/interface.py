"""What every engine does."""

from typing import NamedTuple

from .._base.samples import Samples
from .._base.types import Arrays, Axes
from .._stats.statistic import Finish, Statistic, as_it_is


class Steps(NamedTuple):
    """From the outputs' summaries to the results."""

    each: Finish = as_it_is
    pooled: Axes = ()  # of its results, over which their `Means` are taken, by their "weight"
    last: Finish = as_it_is  # of those means, if there are any


NO_STEPS = Steps()


class Engine:
    def sum(self, statistic: Statistic, samples: Samples, steps: Steps = NO_STEPS) -> Arrays:
        """The steps on each output's summary. Results have an axis of any groups, and the outputs.

        Raises:
            ValueError: For a bad weight or label, if looking is free. Else the results are NaN.
        """
        raise NotImplementedError

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        """Each sample's terms: in the working float, or in the dtype of the role `like`."""
        raise NotImplementedError
