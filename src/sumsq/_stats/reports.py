"""What each call computes from the `Covariances` of its samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backends import Library
from .._base.types import Arrays
from . import streaming
from .means import ALL_TERMS, FVU_TERMS, Averages
from .squares import all_squares, fvu_squares, ratio
from .statistic import Finish, as_it_is


class Report(NamedTuple):
    """As a `Finish`, it gives the results of outputs that are not pooled."""

    terms: tuple[str, ...]
    derive: Callable[[Library, Averages, Any], Arrays]  # for each output, given the baseline
    finish: Finish = as_it_is  # after any pooling
    is_about_zero: bool = False  # since the series were taken about a benchmark forecast
    joins_groups: bool = False  # in `derive`, which is then no step for each output

    def __call__(self, library: Library, summary: Arrays, given: Arrays) -> Arrays:
        baseline = library.full((), 0.0) if self.is_about_zero else given.get("baseline")
        return self.finish(library, self.derive(library, Averages.of(summary), baseline), given)


@dataclass(frozen=True)
class InFloat32:
    """A step in float64 whose results are to be rounded, and so have the range of float32."""

    finish: Finish

    def __call__(self, library: Library, summary: Arrays, given: Arrays) -> Arrays:
        return self.finish(replace(library, rounds_to_float32=True), summary, given)


def _fvu(library: Library, squares: Arrays, given: Arrays) -> Arrays:
    return {"fvu": ratio(library, squares["residual"], squares["total"])}


def _r2(library: Library, squares: Arrays, given: Arrays) -> Arrays:
    return {"r2": 1 - _fvu(library, squares, given)["fvu"]}


def _without_weight(library: Library, squares: Arrays, given: Arrays) -> Arrays:
    return {name: squares[name] for name in ("residual", "total")}


def merged_with_state(library: Library, batch: Arrays, given: Arrays) -> Arrays:
    return {"packed": streaming.merge(library, given["state"], batch["packed"])}


@dataclass(frozen=True)
class WithUpdate:
    """A step on all the terms, which also adds them to the given state."""

    finish: Finish

    def __call__(self, library: Library, summary: Arrays, given: Arrays) -> Arrays:
        return self.finish(library, summary, given) | UPDATE(library, summary, given)


MOMENTS = Report(ALL_TERMS, streaming.pack)
UPDATE = Report(ALL_TERMS, streaming.pack, merged_with_state)
TARGET_MOMENTS = Report(("count", "weight", "y", "yy"), streaming.pack)
DECOMPOSITION = Report(ALL_TERMS, all_squares)
FVU_SQUARES = Report(FVU_TERMS, fvu_squares, _without_weight)
FVU = Report(FVU_TERMS, fvu_squares, _fvu)
R2 = Report(FVU_TERMS, fvu_squares, _r2)
