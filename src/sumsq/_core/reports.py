"""What each call computes from the averages of its samples."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._libraries import Library
from .._types import Array, Arrays, Axes
from . import streaming, wide
from .centring import Averages
from .statistics import all_squares, fvu_squares, pool, ratio
from .terms import ALL_TERMS, FVU_TERMS


def as_they_are(library: Library, squares: Arrays) -> Arrays:
    return squares


class Report(NamedTuple):
    """In the end, each of its arrays must have a value for every output."""

    terms: tuple[str, ...]
    derive: Callable[[Library, Averages, Any], Arrays]  # for each output, given the baseline
    finish: Callable[[Library, Arrays], Arrays] = as_they_are  # after pooling

    def of(self, library: Library, averages: Averages, baseline: Array, pooled: Axes) -> Arrays:
        """The results, with length 1 along the pooled axes."""
        squares = self.derive(library, averages, baseline)
        return self.finish(library, pool(library, squares, pooled))


def _fvu(library: Library, squares: Arrays) -> Arrays:
    return {"fvu": ratio(library, squares["residual"], squares["total"])}


def _r2(library: Library, squares: Arrays) -> Arrays:
    return {"r2": 1 - _fvu(library, squares)["fvu"]}


def _without_weight(library: Library, squares: Arrays) -> Arrays:
    return {name: squares[name] for name in ("residual", "total")}


MOMENTS = Report(ALL_TERMS, streaming.pack)
FVU_MOMENTS = Report(FVU_TERMS, streaming.pack)
TARGET_MOMENTS = Report(("count", "weight", "y", "yy"), streaming.pack)
DECOMPOSITION = Report(ALL_TERMS, all_squares)
FVU_SQUARES = Report(FVU_TERMS, fvu_squares, _without_weight)
FVU = Report(FVU_TERMS, fvu_squares, _fvu)
R2 = Report(FVU_TERMS, fvu_squares, _r2)


def from_state(
    library: Library, packed: Array, *baseline: Array, pooled: Axes, report: Report
) -> Arrays:
    """The report on a state's samples. A baseline, or each part, has the outputs' axes."""
    return library.by_outputs(
        _from_state, packed.ndim - 2, pooled, packed, *baseline, pooled=pooled, report=report
    )


def _from_state(
    library: Library, packed: Array, *baseline: Array, pooled: Axes, report: Report
) -> Arrays:
    averages = streaming.unpack(library, packed)
    constant = library.cast(baseline[0]) if baseline else None
    if baseline[1:]:  # rounded to two parts as the means are, so that equal ones differ by 0
        averages, constant = (
            wide.shifted(library, averages, {}, baseline[:2]),
            library.full((), 0.0),
        )
    results = report.of(library, averages, constant, pooled)
    return {name: library.drop_axes(x, pooled) for name, x in results.items()}
