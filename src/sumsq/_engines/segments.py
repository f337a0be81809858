"""The engine for groups in any library: terms are added at indices, in a tree of short sums."""

import math

from .._libraries import Library
from .._terms import Terms, is_centre, is_flag, product
from .._types import Array, Arrays, Axes


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    """The sum of each term over axis 0, by group.

    Pivots and sums have a row for each group, and a last one for labels that are out of range.
    """
    centre = {name: x for name, x in operands.items() if is_centre(name)}
    samples = {name: x for name, x in operands.items() if name not in centre}
    size, *outputs = operands["y_true"].shape
    # A chunk must outweigh its sums.
    rows = max(library.chunk / max(1, math.prod(outputs)), 4 * centre["pivot_y"].shape[0])
    if size <= rows:
        return _add_up_chunk(library, terms, samples, centre)
    totals: Arrays = {}
    for chunk in zip(*[library.split(x, int(rows)) for x in samples.values()], strict=True):
        sums = _add_up_chunk(library, terms, dict(zip(samples, chunk, strict=True)), centre)
        totals = {name: totals[name] + x for name, x in sums.items()} if totals else sums
    return totals


def _add_up_chunk(library: Library, terms: Terms, samples: Arrays, centre: Arrays) -> Arrays:
    xp, bins = library.xp, centre["pivot_y"].shape[0]
    size, *outputs = samples["y_true"].shape
    labels = xp.astype(xp.reshape(samples["groups"], (size,)), library.index_dtype, copy=False)
    in_range = (labels >= 0) & (labels < bins)
    labels = labels if library.surely(in_range) else xp.where(in_range, labels, bins - 1)
    counts = library.sum_by_index(xp.ones_like(labels, dtype=xp.int32), labels, bins)
    levels = _levels(library, labels, counts)

    sample = {k: x if is_flag(k) else library.cast(x) for k, x in samples.items() if k != "groups"}
    sample = sample | {name: library.take_rows(x, labels) for name, x in centre.items()}
    sums = {"weight": xp.reshape(library.cast(counts), (bins,) + (1,) * len(outputs))}
    for name, term in terms.factors(sample, library.where):
        partial = product(term)
        for index, length in levels:
            partial = library.sum_by_index(partial, index, length)
        sums[name] = partial
    return sums


def _levels(library: Library, labels: Array, counts: Array) -> list[tuple[Array, int]]:
    """For each level of the tree, where its rows go and how many rows the next one has.

    Adding at an index goes term by term, so each group gets slots in proportion to its size.
    """
    xp, bins, run = library.xp, counts.shape[0], 4096 if library.is_double else 64
    levels, longest = [], labels.shape[0]
    counts = xp.astype(counts, labels.dtype)
    while longest > run and not library.surely(counts <= run):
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
