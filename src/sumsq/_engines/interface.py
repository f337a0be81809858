"""What every engine does."""

from typing import NamedTuple

from .._base.samples import Samples
from .._base.types import Arrays, Axes
from .._stats.statistic import Finish, Statistic, as_it_is


class Pooling(NamedTuple):
    """The `Means` of some results over these of their axes, by their "weight", and a last step."""

    axes: Axes
    finish: Finish = as_it_is


class Engine:
    def sum(
        self,
        statistic: Statistic,
        samples: Samples,
        finish: Finish = as_it_is,
        pooling: Pooling | None = None,
    ) -> Arrays:
        """`finish` of each output's summary. Results have an axis of any groups, and the outputs.

        Raises:
            ValueError: For a bad weight or label, if looking is free. Else the results are NaN.
        """
        raise NotImplementedError

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        """Each sample's terms: in the working float, or in the dtype of the role `like`."""
        raise NotImplementedError
