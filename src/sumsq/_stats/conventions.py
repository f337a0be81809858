"""R² and explained variance by torchmetrics' conventions, as reports that one kernel can give."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from .._backends import Library
from .._base.types import Arrays
from .means import FVU_TERMS, Averages
from .reports import Report
from .squares import adjusted, ratio

MULTIOUTPUT = ("raw_values", "uniform_average", "variance_weighted")
_TERMS = {"mse": FVU_TERMS, "ee": ("weight", "y", "e", "yy", "ee")}


@dataclass(frozen=True)
class _Scores:
    """Each output's 1 - error / var(y), ready to be averaged."""

    error: str  # a term
    multioutput: str
    predictors: int

    def __call__(self, library: Library, averages: Averages, baseline: Any) -> Arrays:
        where, count = library.where, averages.count
        error, variance = averages.values[self.error], averages.values["yy"]
        # A constant target scores 1 if it is predicted without error, and else 0.
        is_constant = (variance == 0) & (error < math.inf)
        fvu = where(is_constant, where(error == 0, 0.0, 1.0), ratio(library, error, variance))
        score = 1 - fvu
        if self.predictors:  # without a degree of freedom, the plain score stands in
            freedom = count - (1 + self.predictors)
            score = where(freedom <= 0, score, adjusted(library, fvu, count - 1, freedom))
        score = where(count < 2, math.nan, score)
        if self.multioutput == "raw_values":
            return {"score": score}
        if self.multioutput == "uniform_average":
            return {"score": score, "weight": library.full(score.shape, 1.0)}
        return {"score": score * variance, "variance": variance, "weight": averages.weight}


def _average(library: Library, means: Arrays, given: Arrays) -> Arrays:
    score = means["score"]
    return {"score": ratio(library, score, means["variance"]) if "variance" in means else score}


@functools.cache
def report(error: str, multioutput: str, predictors: int) -> Report:
    """`error` is "mse" for R², and "ee" for explained variance. Pool it unless it is raw."""
    return Report(("count", *_TERMS[error]), _Scores(error, multioutput, predictors), _average)
