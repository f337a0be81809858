"""The products of the columns of `[1 x]` and a guess's residuals, in one pass over NumPy arrays."""

import functools
import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .._engines import host
from .._libraries import NUMPY
from .._libraries.numpy import BFLOAT16
from .._terms import Factors, Select, all_count_once, keep_and_weight
from .._types import Array, Arrays
from . import factor

_MAX_FUSED = 12  # predictors. Each number of them has a kernel, which takes longer to compile
_WORTH_TWICE_AS_MANY = 2**23  # elements
_BLOCK = 2**17  # elements
_ROWS = 8192  # BLAS takes threads for longer dot products


class Guess(NamedTuple):
    pivots: Array
    coef: Array
    forward: Array = None  # from the columns to the coordinates, unless they will do as they are
    back: Array = None
    dropped: int = 0  # how many of the last coordinates held only noise


class Sums(NamedTuple):
    count: Array
    weight: Array
    products: Array  # of the coordinates; this and the rest are weighted means
    crossed: Array  # of each coordinate and each target's residuals
    squares: Array  # of the residuals


def add_up(samples: Arrays, guess: Guess, unit: float) -> Sums:
    """Any weights are taken in this `unit`, so that the products stay in range."""
    x, targets = samples["x"], samples["y"].shape[1]
    is_narrow = x.shape[1] <= _MAX_FUSED * (1 + (x.size >= _WORTH_TWICE_AS_MANY)) and targets == 1
    if is_narrow and guess.forward is None and host.is_fused(x.size):
        operands = {"y_true" if name == "y" else name: own for name, own in samples.items()}
        if host.fused_engine().serves(operands):
            return _fused(operands, guess, unit)
    return _by_blocks(samples, guess, unit)


class _Products(NamedTuple):
    """For the fused engine, which takes each column, pivot and coefficient as an operand."""

    predictors: int

    def summed(self, operands: Collection[str]) -> list[str]:
        pairs = itertools.combinations_with_replacement(range(self.predictors + 2), 2)
        return [f"{i} {j}" for i, j in pairs] + ["count"] * (not all_count_once(operands, False))

    def factors(self, sample: Arrays, select: Select) -> Factors:
        names = [*map(str, range(1, 1 + self.predictors)), "y_true"]
        *columns, residual = (sample[name] - sample["pivot_" + name] for name in names)
        columns.insert(0, sample["output_one"])
        for place, column in enumerate(columns):
            residual = residual - sample[f"output_coef_{place}"] * column
        columns = weighted = [*columns, residual]
        keep, weight = keep_and_weight(sample, select)
        if keep is not None:
            yield "count", (select(keep, 1.0, 0.0),)
            columns = [select(keep, column, 0.0) for column in columns]
            weighted = [weight * sample["scale"] * column for column in columns]
        for i, j in itertools.combinations_with_replacement(range(len(columns)), 2):
            yield f"{i} {j}", (weighted[i], columns[j])


def _by_column(operands: Arrays) -> Arrays:
    x, centre, apart = operands.pop("x"), operands.pop("centre"), operands
    numbers = [*map(str, range(1, 1 + x.shape[1]))]
    names = ["scale", "output_one", *["pivot_" + name for name in (*numbers, "y_true")]]
    names += [f"output_coef_{place}" for place in range(1 + x.shape[1])]
    for table, labels in ((x, numbers), (centre, names)):
        apart |= {name: table[:, j : j + 1] for j, name in enumerate(labels)}
    return apart


def _fused(operands: Arrays, guess: Guess, unit: float) -> Sums:
    predictors = operands["x"].shape[1]
    unit = unit if "weights" in operands else 1.0
    centre = np.concat([[1 / unit, 1.0], guess.pivots[1:], guess.coef[:, 0]])[None]
    add_up = host.fused_engine().add_up_stacked
    sums = add_up(_Products(predictors), operands | {"centre": centre}, (0,), _by_column)[1].ravel()
    means = sums[_places(predictors + 2)] / sums[0]
    is_plain = all_count_once(operands, False)
    count, weight = (sums[0], sums[0]) if is_plain else (sums[-1], sums[0] * unit)
    return Sums(count, weight, means[:-1, :-1], means[:-1, -1:], means[-1, -1:])


@functools.cache
def _places(width: int) -> Array:
    """Where each pair of columns has its sum."""
    places = np.zeros((width, width), np.intp)
    places[np.triu_indices(width)] = range(width * (width + 1) // 2)
    return np.maximum(places, places.T)


@np.errstate()  # restores the buffer size
def _by_blocks(samples: Arrays, guess: Guess, unit: float) -> Sums:
    np.setbufsize(64)  # else NumPy copies the pivots into buffers
    width, targets = guess.coef.shape
    products, crossed = np.zeros((width, width)), np.zeros((width, targets))
    squares, count, weight = np.zeros(targets), np.float64(0), np.float64(0)
    rows = max(min(_BLOCK // (width + targets), _ROWS), 8 * width)
    # With few columns, NumPy's inner loops must run along the samples.
    memory = np.ones((rows, width + targets), order="F" if width < 32 else "C")
    for block in NUMPY.chunks(samples, rows):
        table = memory[: len(block["x"])]
        table[:, 1:width], table[:, width:] = _readable(block["x"]), _readable(block["y"])
        table -= guess.pivots
        keep, weights = factor.keep_and_weights(NUMPY, block)
        count += len(table) if keep is None else np.count_nonzero(keep)
        weight += len(table) if keep is None else weights.sum()
        if keep is not None:
            table[:, 0] = 1
            table[np.flatnonzero(~keep)] = 0
            table *= np.sqrt(weights / unit)
        columns, residuals = table[:, :width], table[:, width:]
        residuals -= columns @ guess.coef
        columns = columns if guess.forward is None else columns @ guess.forward
        # For a matrix times its own transpose, BLAS has a routine that is slow on narrow ones.
        products += columns.T @ columns if width >= 8 else np.vecdot(columns.T[:, None], columns.T)
        crossed += columns.T @ residuals
        squares += np.vecdot(residuals.T, residuals.T)
    total = weight if weights is None else weight / unit
    return Sums(count, weight, products / total, crossed / total, squares / total)


def _readable(x: Array) -> Array:
    return NUMPY.cast(x) if x.dtype == BFLOAT16 else x
