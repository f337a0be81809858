"""The R of a QR of `[1 x y]` about pivots, block by block, and its one merge."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._backends import NUMPY, Library
from .._base.samples import weight_error
from .._base.types import Array, Arrays
from .._dispatch import routes
from .._stats.squares import root
from .._stats.statistic import Sample

_MOST_ROWS = 2**22  # in a block, since the workspace query of cuSOLVER's QR overflows on tall ones


class Factor(NamedTuple):
    """All that least squares needs of some samples. Sums are weighted, over `weight`."""

    count: Array
    weight: Array
    pivots: Array  # of the columns of [1 x y]; the first is 0
    rows: Array  # few, with the products of those columns, less what `remainder` holds
    remainder: Array  # the mean square of each target that no column of [1 x] explains


def keep_and_weights(library: Library, samples: Arrays) -> tuple[Array, Array]:
    """Two columns, or None twice where all samples count once."""
    sample = Sample(library, samples)
    return sample.counts, sample.weight


def of_samples(library: Library, samples: Arrays, pivots: Array = None) -> Factor:
    """With a row for each sample, and yet to be `normalised`."""
    xp, size = library.xp, samples["x"].shape[0]
    columns, (keep, weights) = _columns(library, samples), keep_and_weights(library, samples)
    if weights is None:
        count = weight = library.full((), size)
        probe = columns[:: max(1, size // 64), :]
        shares = library.full((probe.shape[0], 1), 1 / max(probe.shape[0], 1))
    else:
        probe = columns = library.where(keep, columns, 0.0)
        count, weight = xp.sum(library.cast(weights != 0)), xp.sum(weights)
        if library.values_are_concrete and not weight < math.inf:
            raise weight_error(samples)
        shares = fractions(library, weights, weight)
    pivots = _pivots(library, probe, shares) if pivots is None else pivots
    columns -= pivots
    rows = columns if weights is None else columns * root(library, shares)
    return Factor(count, weight, pivots, rows, library.full(samples["y"].shape[1:], 0.0))


def _columns(library: Library, samples: Arrays) -> Array:
    """`[1 x y]`, as a new array."""
    x, y = samples["x"], samples["y"]
    ones = library.full((x.shape[0], 1), 1.0)
    if library is not NUMPY:
        return library.xp.concat([ones, library.cast(x), library.cast(y)], axis=1)
    columns = np.empty((len(x), 1 + x.shape[1] + y.shape[1]))  # a copy less, and its page faults
    return np.concat([ones, NUMPY.readable(x), NUMPY.readable(y)], 1, columns, casting="unsafe")


def normalised(library: Library, factor: Factor) -> Factor:
    """With sums over `weight`, so that the column of ones has length 1."""
    count, weight, pivots, rows, remainder = factor
    total = rows[:, 0] @ rows[:, 0]
    total = library.where(total != 0, total, 1.0)
    return Factor(count, weight, pivots, rows / library.xp.sqrt(total), remainder / total)


def fractions(library: Library, weights: Array, total: Array) -> Array:
    """`weights / total`, which is 0 without samples, and NaN if the total is not finite."""
    is_finite = library.xp.isfinite(total)
    return weights / library.where(is_finite, library.where(total != 0, total, 1.0), total * 0)


def _pivots(library: Library, columns: Array, shares: Array) -> Array:
    """In each column but the first, the value nearest to the mean, among those that count.

    Unlike the mean, it leaves a constant column exactly 0, and integers without rounding.
    """
    xp = library.xp
    if columns.shape[0] == 0:
        return library.full(columns.shape[1:], 0.0)
    distances = library.where(shares != 0, abs(columns - shares.T @ columns), math.inf)
    nearest = xp.take_along_axis(columns, xp.argmin(distances, axis=0, keepdims=True), axis=0)
    return xp.concat([library.full((1,), 0.0), nearest[0, 1:]])


def triangular(library: Library, factor: Factor) -> Factor:
    """With at most a row for each column of `[1 x]`. Targets stay out of the QR, and so apart."""
    xp, rows = library.xp, factor.rows
    if rows.shape[0] == 0:
        rows = library.full((1, rows.shape[1]), 0.0)
    width = rows.shape[1] - factor.remainder.shape[0]
    basis, triangle = xp.linalg.qr(rows[:, :width])
    effects = basis.T @ rows[:, width:]
    residuals = rows[:, width:] - basis @ effects
    remainder = factor.remainder + xp.sum(residuals * residuals, axis=0)
    rows = xp.concat([triangle, effects], axis=1)
    return normalised(library, Factor(factor.count, factor.weight, factor.pivots, rows, remainder))


def merge(library: Library, parts: Factor) -> Factor:
    """The factor of all the samples of factors that are stacked along a first axis."""
    xp = library.xp
    weight = xp.sum(parts.weight)
    shares = fractions(library, parts.weight[:, None], weight)
    pivots = _pivots(library, parts.pivots, shares)
    rows = parts.rows + parts.rows[..., :1] * (parts.pivots - pivots)[:, None, :]
    rows = xp.reshape(rows * xp.sqrt(shares)[..., None], (-1, rows.shape[-1]))
    remainder = xp.sum(shares * parts.remainder, axis=0)
    return triangular(library, Factor(xp.sum(parts.count), weight, pivots, rows, remainder))


def by_blocks(library: Library, samples: Arrays) -> Factor:
    columns = 1 + samples["x"].shape[1] + samples["y"].shape[1]
    rows = max(library.step // columns, 16 * (1 + samples["x"].shape[1]))
    found: Factor = routes.array_engine(library).fold(
        lambda block: triangular(library, of_samples(library, block)),
        functools.partial(merge, library),
        samples,
        min(rows, _MOST_ROWS // 2),
    )
    return found
