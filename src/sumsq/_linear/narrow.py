"""The products of one target and few predictors as a statistic, where a kernel beats BLAS."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from .._backends import Library
from .._base.samples import Samples
from .._base.types import Array, Arrays
from .._engines.compiled import Compiled
from .._engines.interface import Steps
from .._stats.statistic import Sample, Statistic, Terms


@dataclass(frozen=True)
class _Products(Statistic):
    """Of each pair among `[1 x]` and the residual of a guess, about their pivots.

    The fields of "x" are the predictors. Those of "guess" are a scale for the weights, the pivots
    of `[x y]`, and the coefficients of `[1 x]`.
    """

    predictors: int

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        (scale, *rest), count = given["guess"], self.predictors
        x = [own - pivot for own, pivot in zip(sample["x"], rest[:count], strict=True)]
        fit = rest[count + 1]
        for column, coef in zip(x, rest[count + 2 :], strict=True):
            fit = fit + coef * column
        columns = [1.0, *x, sample["y"] - rest[count] - fit]
        weighted = (
            columns if sample.weight is None else [sample.weight * scale * x for x in columns]
        )
        for i, j in itertools.combinations_with_replacement(range(len(columns)), 2):
            yield f"{i} {j}", weighted[i], columns[j]
        yield "count", sample.if_counted(1.0)


def _as_one_array(library: Library, sums: Arrays, given: Arrays) -> Arrays:
    fields = [x for name, x in sums.items() if name != "weight"] + [sums["weight"]]
    return {"sums": library.stack_last(fields, (len(fields),))}


def products(
    engine: Compiled, tables: Arrays, pivots: Array, coef: Array, unit: float
) -> tuple[Array, Array, Array]:
    """The count, the weight, and the mean products of `[1 x]` and the residuals of `coef`."""
    predictors, scale = tables["x"].shape[1], 1 / unit if "weights" in tables else 1.0
    arrays = {"y": tables["y"][:, 0]} | {k: x if k == "x" else x[:, 0] for k, x in tables.items()}
    guess = np.concat([[scale], pivots[1:], coef], axis=None)[None]
    samples = Samples(arrays, {"guess": guess}, (0,))
    sums = engine.sum(_Products(predictors), samples, Steps(_as_one_array))["sums"]
    return sums[-2], sums[-1], sums[_places(predictors + 2)] / sums[0]


@functools.cache
def _places(width: int) -> Array:
    """Where each pair of columns has its sum."""
    places = np.zeros((width, width), np.intp)
    places[np.triu_indices(width)] = range(width * (width + 1) // 2)
    return np.maximum(places, places.T)
