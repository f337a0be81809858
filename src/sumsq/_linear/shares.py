"""Each term's share of R², from the small factor alone."""

import itertools
import math

import numpy as np

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats.squares import ratio
from .basis import basis_of, by_column
from .derived import anova_of
from .terms import Terms, picked

MAX_SHAPLEY = 20  # terms: time doubles with each
_AT_ONCE = 2**20  # subsets times targets
_ELEMENTS = 2**25  # of the subsets that are swept together


def shares_of(library: Library, fit: Arrays, *, terms: Terms, method: str) -> Array:
    xp, ones, own = library.xp, fit["columns"][:, :1], anova_of(library, fit)

    def centred(x: Array) -> Array:
        for _ in range(2):
            x = x - fit["has_constant"] * ones * (ones.T @ x)
        return x

    order = list(range(len(terms)))
    if method == "shapley":  # wide terms first, while there are few subsets
        order.sort(key=lambda k: -len(terms[k]))
    places, sizes = [j for k in order for j in terms[k]], [len(terms[k]) for k in order]
    columns = centred(picked(library, fit["columns"][:, -len(places) :], places))
    noise, targets = picked(library, fit["noise"][-len(places) :], places), centred(fit["effects"])
    if method == "sequential":
        basis = basis_of(library, columns, noise)
        explained = by_column(library, (basis.vectors.T @ targets) ** 2, basis.is_kept)
        if len(terms) < len(places):
            spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
            explained = xp.stack([xp.sum(explained[a:b, :], axis=0) for a, b in spans])
    else:
        parts = library.split(targets.T, max(1, _AT_ONCE >> len(terms)))
        found = [_shapley(library, columns, noise, y.T, sizes) for y in parts]
        back = [order.index(k) for k in range(len(terms))]
        explained = picked(library, xp.concat(found, axis=1).T, back).T
    total = own["explained"] + own["residual"]
    return ratio(library, explained, xp.broadcast_to(total, explained.shape))


def _shapley(
    library: Library, columns: Array, noise: Array, targets: Array, sizes: list[int]
) -> Array:
    """Averages each term's gains over the subsets of the others."""
    xp, count = library.xp, len(sizes)
    # Rows of noise ride along, so that they hold each remainder's coefficients times their noise.
    identity = xp.eye(noise.shape[0], dtype=library.dtype, device=library.device)
    columns, none = xp.concat([columns, identity * noise]), library.full(targets.shape[1:], 0.0)
    explained = _subsets(library, *(x[None, ...] for x in (columns, targets, none)), sizes=sizes)

    others = np.bitwise_count(np.arange(2 ** (count - 1)))
    by_size = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    weights = library.cast(library.from_host(by_size[others].astype(library.host_dtype)))
    gains = []
    for j in range(count):
        pairs = xp.reshape(explained, (-1, 2, 2**j, explained.shape[-1]))
        gain = xp.reshape(pairs[:, 1, ...] - pairs[:, 0, ...], (weights.shape[0], -1))
        gains.append(xp.sum(weights[:, None] * gain, axis=0))
    return xp.stack(gains)


def _subsets(library: Library, *state: Array, sizes: list[int]) -> Array:
    """Sweeps out each term or not. Bit j of a subset's place says whether it has term j."""
    xp, (columns, targets, explained) = library.xp, state
    if not sizes:
        return explained
    if columns.shape[0] > 1 and math.prod(columns.shape) > _ELEMENTS:
        halves = zip(*[library.split(x, columns.shape[0] // 2) for x in state], strict=True)
        found = [_subsets(library, *half, sizes=sizes) for half in halves]
        found = [xp.reshape(x, (2 ** len(sizes), -1, x.shape[-1])) for x in found]
        return xp.reshape(xp.concat(found, axis=1), (-1, explained.shape[-1]))
    height, without = targets.shape[1], (columns[..., sizes[0] :], targets, explained)
    for _ in range(sizes[0]):
        first, columns = columns[..., :1], columns[..., 1:]
        column = first[:, :height, :]
        row = xp.matrix_transpose(column)
        square = row @ column
        is_kept = ~(square <= xp.sum(abs(first[:, height:, :]), axis=1, keepdims=True) ** 2)
        dual = xp.where(is_kept, row / xp.where(is_kept, square, 1.0), 0.0)
        coef = dual @ targets
        explained = explained + (coef * coef * square)[:, 0, :]
        if columns.shape[-1]:
            columns = columns - first * (dual @ columns[:, :height, :])
            targets = targets - column * coef
    if not sizes[1:]:
        return xp.concat([without[2], explained])
    both = [xp.concat(pair) for pair in zip(without, (columns, targets, explained), strict=True)]
    return _subsets(library, *both, sizes=sizes[1:])
