"""Each predictor's share of R², from the small factor alone."""

import math

import numpy as np

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats.squares import ratio
from .basis import basis_of, by_column

MAX_SHAPLEY = 20  # predictors: time and memory double with each
_AT_ONCE = 2**20  # subsets times targets


def shares_of(
    library: Library, fit: Arrays, total: Array, *, predictors: int, method: str
) -> Array:
    xp, ones = library.xp, fit["columns"][:, :1]

    def centred(x: Array) -> Array:
        for _ in range(2):
            x = x - fit["has_constant"] * ones * (ones.T @ x)
        return x

    columns, targets = centred(fit["columns"][:, -predictors:]), centred(fit["effects"])
    noise = fit["noise"][-predictors:]
    if method == "sequential":
        basis = basis_of(library, columns, noise)
        explained = by_column(library, (basis.vectors.T @ targets) ** 2, basis.is_kept)
    else:
        parts = library.split(targets.T, max(1, _AT_ONCE >> predictors))
        explained = xp.concat([_shapley(library, columns, noise, y.T) for y in parts], axis=1)
    return ratio(library, explained, xp.broadcast_to(total, explained.shape))


def _shapley(library: Library, columns: Array, noise: Array, targets: Array) -> Array:
    """Sweeps out each column or not, to fit every subset, and averages each column's gains."""
    xp, (height, count) = library.xp, columns.shape
    # Rows of noise ride along, so that they hold each remainder's coefficients times their noise.
    identity = xp.eye(count, dtype=library.dtype, device=library.device)
    columns, targets = xp.concat([columns, identity * noise])[None, ...], targets[None, ...]
    explained = library.full((1, targets.shape[-1]), 0.0)
    for left in reversed(range(count)):
        first, columns = columns[..., :1], columns[..., 1:]
        column = first[:, :height, :]
        row = xp.matrix_transpose(column)
        square = row @ column
        is_kept = ~(square <= xp.sum(abs(first[:, height:, :]), axis=1, keepdims=True) ** 2)
        dual = xp.where(is_kept, row / xp.where(is_kept, square, 1.0), 0.0)
        coef = dual @ targets
        explained = xp.concat([explained, explained + (coef * coef * square)[:, 0, :]])
        if left:
            columns = xp.concat([columns, columns - first * (dual @ columns[:, :height, :])])
            targets = xp.concat([targets, targets - column * coef])

    # Bit j of a subset's place says whether it has column j.
    others = np.bitwise_count(np.arange(2 ** (count - 1)))
    by_size = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    weights = library.cast(library.from_host(by_size[others].astype(library.host_dtype)))
    gains = []
    for j in range(count):
        pairs = xp.reshape(explained, (-1, 2, 2**j, explained.shape[-1]))
        gain = xp.reshape(pairs[:, 1, ...] - pairs[:, 0, ...], (weights.shape[0], -1))
        gains.append(xp.sum(weights[:, None] * gain, axis=0))
    return xp.stack(gains)
