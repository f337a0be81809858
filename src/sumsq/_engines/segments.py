"""Sums by group in any library: terms are added at indices, in a tree of short sums."""

import math
from collections.abc import Collection

from .._backends import Library
from .._base.samples import Samples, label_error
from .._base.types import Array, Arrays
from .._stats.statistic import Statistic, product, summands
from .tree import longest_run


def add_terms(library: Library, statistic: Statistic, samples: Samples) -> Arrays:
    """The sums have a row for each group, and a last one for labels that are out of range."""
    assert samples.num_groups is not None
    xp, bins = library.xp, samples.num_groups + 1
    given = {
        name: xp.concat([x, x[:1, ...]]) if x.shape[0] == samples.num_groups else x
        for name, x in samples.given.items()
    }
    totals: Arrays = {}
    rows = max(library.chunk / max(1, math.prod(samples.outputs)), 4 * bins)  # more than their sums
    for chunk in library.chunks(samples.arrays, rows):
        labels = _in_bins(library, chunk.pop(samples.label_role), bins)
        counts = library.sum_by_index(xp.ones_like(labels, dtype=xp.int32), labels, bins)
        levels = _levels(library, labels, xp.astype(counts, labels.dtype))
        own = {k: x if x.shape[0] == 1 else library.take_rows(x, labels) for k, x in given.items()}
        column = (-1,) + (1,) * len(samples.outputs)
        sums = {"weight": xp.reshape(library.cast(counts), column)}
        for name, *factors in summands(library, statistic, chunk, own, samples.omit_nan):
            sums[name] = product(factors)
            for index, length in levels:
                sums[name] = library.sum_by_index(sums[name], index, length)
        totals = {name: totals[name] + x for name, x in sums.items()} if totals else sums
    return totals


def without_strays(library: Library, summary: Arrays, roles: Collection[str]) -> Arrays:
    """The last bin holds the samples whose label is out of range. None of them may count."""
    is_clean = summary["weight"][-1:, ...] == 0
    if library.values_are_concrete and not library.known_all_true(is_clean):
        raise label_error(roles)
    return {k: library.where(is_clean, x[:-1, ...], math.nan) for k, x in summary.items()}


def _in_bins(library: Library, labels: Array, bins: int) -> Array:
    xp = library.xp
    labels = xp.astype(xp.reshape(labels, labels.shape[:1]), library.index_dtype, copy=False)
    in_range = (labels >= 0) & (labels < bins)
    return labels if library.known_all_true(in_range) else xp.where(in_range, labels, bins - 1)


def _levels(library: Library, labels: Array, counts: Array) -> list[tuple[Array, int]]:
    """For each level of the tree: where each row goes, and how many rows the next level has.

    Adding at an index goes term by term, so each group gets slots in proportion to its size.
    """
    xp, bins, run = library.xp, counts.shape[0], longest_run(library)
    levels, longest = [], labels.shape[0]
    while longest > run and not library.known_all_true(counts <= run):
        counts = (counts + (run - 1)) // run
        ends = xp.cumulative_sum(counts, dtype=counts.dtype)
        slots = library.take_rows(xp.where(counts > 0, counts, 1), labels)
        index = library.take_rows(ends, labels) - 1 - _scramble(library, labels) % slots
        length = labels.shape[0] // run + bins
        levels.append((xp.where(index > 0, index, 0), length))
        # Slots that no group needs stay 0, wherever they go.
        places = xp.arange(length, dtype=labels.dtype, device=library.device)
        labels = xp.astype(xp.searchsorted(ends[:-1], places, side="right"), labels.dtype)
        longest = -(-longest // run)
    return [*levels, (labels, bins)]


def _scramble(library: Library, labels: Array) -> Array:
    """A fixed number for each position, in no pattern that cyclic labels could share."""
    mixed = library.xp.arange(labels.shape[0], dtype=labels.dtype, device=library.device)
    mixed = mixed * 0x2C1B3C6D
    return ((mixed ^ (mixed >> 15)) * 0x297A2D39 >> 7) & 0xFFFFFF
