"""What every engine does."""

from collections.abc import Callable
from typing import Any, NamedTuple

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

    def apply(self, finish: Finish, given: Arrays, ndim: int) -> Arrays:
        """`finish` of values for each output alone. The first has all `ndim` axes of outputs."""
        raise NotImplementedError

    def fold(
        self,
        function: Callable[[Arrays], Any],
        merge: Callable[[Any], Any],
        arrays: Arrays,
        rows: int,
    ) -> Any:
        """`merge` of the stacked results of `function`, on blocks of 1 to 2 times so many rows."""
        raise NotImplementedError
