"""The engine for groups in any library: terms are added at indices, in a tree of short sums."""

import math
from typing import NamedTuple

from .._core.terms import Terms, is_centre, product
from .._libraries import Library
from .._types import Array, Arrays, Axes


class Tree(NamedTuple):
    """The way from some samples to the sums of their groups."""

    labels: Array  # all in range
    counts: Array
    levels: list[tuple[Array, int]]  # where each row goes, and how many rows the next level has


def add_up(
    library: Library, terms: Terms, operands: Arrays, axes: Axes, trees: list[Tree] | None = None
) -> Arrays:
    """The sum of each term over axis 0, by group.

    Pivots and sums have a row for each group, and a last one for labels that are out of range.
    Passes over the same samples may share a list for `trees`.
    """
    centre = {name: x for name, x in operands.items() if is_centre(name)}
    samples = {name: x for name, x in operands.items() if name not in centre}
    outputs, bins = operands["y_true"].shape[1:], centre["pivot_y"].shape[0]
    rows = max(library.chunk / max(1, math.prod(outputs)), 4 * bins)  # more than their sums
    totals: Arrays = {}
    for number, chunk in enumerate(library.chunks(samples, rows)):
        labels = chunk.pop("groups")
        if trees is not None and number == len(trees):
            trees.append(_tree(library, labels, bins))
        tree = trees[number] if trees else _tree(library, labels, bins)
        sums = _add_up_chunk(library, terms, chunk, centre, tree)
        totals = {name: totals[name] + x for name, x in sums.items()} if totals else sums
    return totals


def _add_up_chunk(
    library: Library, terms: Terms, samples: Arrays, centre: Arrays, tree: Tree
) -> Arrays:
    (labels, counts, levels), outputs = tree, samples["y_true"].ndim - 1
    sample = library.cast_operands(samples)
    sample = sample | {name: library.take_rows(x, labels) for name, x in centre.items()}
    sums = {"weight": library.xp.reshape(library.cast(counts), (-1,) + (1,) * outputs)}
    for name, term in terms.factors(sample, library.where):
        partial = product(term)
        for index, length in levels:
            partial = library.sum_by_index(partial, index, length)
        sums[name] = partial
    return sums


def _tree(library: Library, labels: Array, bins: int) -> Tree:
    xp = library.xp
    labels = xp.astype(xp.reshape(labels, labels.shape[:1]), library.index_dtype, copy=False)
    in_range = (labels >= 0) & (labels < bins)
    labels = labels if library.surely(in_range) else xp.where(in_range, labels, bins - 1)
    counts = library.sum_by_index(xp.ones_like(labels, dtype=xp.int32), labels, bins)
    return Tree(labels, counts, _levels(library, labels, xp.astype(counts, labels.dtype)))


def _levels(library: Library, labels: Array, counts: Array) -> list[tuple[Array, int]]:
    """Adding at an index goes term by term, so each group gets slots in proportion to its size."""
    xp, bins, run = library.xp, counts.shape[0], 4096 if library.is_double else 64
    levels, longest = [], labels.shape[0]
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
