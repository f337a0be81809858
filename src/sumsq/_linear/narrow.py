"""One target and few predictors, in the fused engine: each column is an operand of its own."""

import functools
import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .._core.terms import Factors, Select, all_count_once, keep_and_weight
from .._engines import host, tiling
from .._types import Array, Arrays

_MAX_PREDICTORS = 24


def serves(x: Array, targets: int, *others: Array) -> bool:
    """Each number of predictors has its own kernels, so more of them need more rows to pay."""
    rows, predictors = x.shape
    if predictors > _MAX_PREDICTORS or targets > 1 or not host.is_fused(rows // (2 * predictors)):
        return False
    return all(host.fused_engine().serves({"y_true": table[:, 0]}) for table in (x, *others))


def _centre(scale: float, pivots: Array, coef: Array) -> Array:
    """One row, with the pivots of `[x y]` and the coefficients of `[1 x]`."""
    return np.concat([[scale, 1.0], pivots, coef], axis=None)[None]


def _by_column(operands: Arrays) -> Arrays:
    """A view of each column of `x` and of the `_centre`."""
    x, centre = operands.pop("x"), operands.pop("centre")
    columns = [f"x{place}" for place in range(x.shape[1])]
    names = ["scale", "output_one", *["pivot_" + name for name in (*columns, "y")]]
    names += ["output_coef_" + name for name in ("one", *columns)]
    for table, labels in ((x, columns), (centre, names)):
        operands |= {name: table[:, j : j + 1] for j, name in enumerate(labels)}
    return operands


def _columns_and_fit(sample: Arrays, predictors: int) -> tuple[list[Array], Array]:
    """About the pivots."""
    columns, fit = [sample["output_one"]], sample["output_coef_one"]
    for name in [f"x{place}" for place in range(predictors)]:
        columns.append(sample[name] - sample["pivot_" + name])
        fit = fit + sample["output_coef_" + name] * columns[-1]
    return columns, fit


class _Products(NamedTuple):
    predictors: int

    def summed(self, operands: Collection[str]) -> list[str]:
        pairs = itertools.combinations_with_replacement(range(self.predictors + 2), 2)
        return [f"{i} {j}" for i, j in pairs] + ["count"] * (not all_count_once(operands, False))

    def factors(self, sample: Arrays, select: Select) -> Factors:
        columns, fit = _columns_and_fit(sample, self.predictors)
        columns = weighted = [*columns, sample["y_true"] - sample["pivot_y"] - fit]
        keep, weight = keep_and_weight(sample, select)
        if keep is not None:
            yield "count", (select(keep, 1.0, 0.0),)
            columns = [select(keep, column, 0.0) for column in columns]
            weighted = [weight * sample["scale"] * column for column in columns]
        for i, j in itertools.combinations_with_replacement(range(len(columns)), 2):
            yield f"{i} {j}", (weighted[i], columns[j])


def products(samples: Arrays, pivots: Array, coef: Array, unit: float) -> tuple[Array, ...]:
    """The count, the weight, and the mean products of `[1 x]` and the residuals of `coef`."""
    predictors, unit = samples["x"].shape[1], unit if "weights" in samples else 1.0
    operands = {"y_true" if name == "y" else name: x for name, x in samples.items()}
    operands["centre"] = _centre(1 / unit, pivots[1:], coef)
    _, sums = host.fused_engine().add_up_stacked(_Products(predictors), operands, (0,), _by_column)
    sums = sums.ravel()
    count = sums[0 if all_count_once(samples, False) else -1]
    return count, sums[0] * unit, sums[_places(predictors + 2)] / sums[0]


@functools.cache
def _places(width: int) -> Array:
    """Where each pair of columns has its sum."""
    places = np.zeros((width, width), np.intp)
    places[np.triu_indices(width)] = range(width * (width + 1) // 2)
    return np.maximum(places, places.T)


class _Predictions(NamedTuple):
    predictors: int

    def summed(self, operands: Collection[str]) -> list[str]:
        return []

    def factors(self, sample: Arrays, select: Select) -> Factors:
        yield "y_true", (sample["pivot_y"] + _columns_and_fit(sample, self.predictors)[1],)


def predictions(x: Array, model: Arrays) -> Array:
    """In the float of the model."""
    fitted = tiling.empty_table(1, (len(x), 1), model["slopes"].dtype)[0]
    pivots = np.concat([model["x_pivots"], model["y_pivots"]])
    centre = _centre(1.0, pivots, np.concat([model["at_pivots"][None], model["slopes"]]))
    operands = {"y_true": fitted, "x": x, "centre": centre}  # the target's place, but written
    host.fused_engine().add_up_stacked(_Predictions(x.shape[1]), operands, (0,), _by_column)
    return fitted
