"""Sums in a tree of short blocks, for libraries that may add one term after another."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .._backends import Library
from .._base.types import Array, Arrays, Axes

Lengths: TypeAlias = dict[int, int]  # of the axes to sum over


class Tree(NamedTuple):
    """`add(terms, axis)` sums each term over one axis, which it keeps, of at most `block`."""

    library: Library
    block: float
    add: Callable[[Any, int], Arrays]

    def sum_arrays(self, arrays: Arrays, axes: Axes) -> Arrays:
        """The sum of each array over `axes`, which are kept and equally long in all."""
        shape = next(iter(arrays.values())).shape
        return self.sum_terms(
            lambda x: list(x.items()), arrays, {axis: shape[axis] for axis in axes}
        )

    def sum_terms(self, terms: Callable[[Arrays], Any], arrays: Arrays, lengths: Lengths) -> Arrays:
        """Likewise of `terms(arrays)`."""
        xp, axis = self.library.xp, next(iter(lengths))
        for other, length in lengths.items():
            axis = other if length > lengths[axis] else axis
        if lengths[axis] <= self.block:
            sums = self.add(terms(arrays), axis)
            others = tuple([other for other in lengths if other != axis])
            return self.sum_arrays(sums, others) if others else sums

        # The arrays are cut, not the terms, which a compiler would store to share among the parts.
        blocks, rest = divmod(lengths[axis], int(self.block))
        whole = lengths[axis] - rest
        folded = {k: _fold(xp, _cut(x, axis, 0, whole), axis, blocks) for k, x in arrays.items()}
        sums = {
            k: xp.squeeze(x, axis=axis + 1) for k, x in self.add(terms(folded), axis + 1).items()
        }
        sums = self.sum_arrays(sums, tuple(lengths))
        if not rest:
            return sums
        tail = {name: _cut(x, axis, whole, lengths[axis]) for name, x in arrays.items()}
        tail = self.sum_terms(terms, tail, lengths | {axis: rest})
        return {name: x + tail[name] for name, x in sums.items()}


def longest_run(library: Library) -> int:
    """How many terms may be added one after another."""
    return 4096 if library.is_double else 64


def tree_of(library: Library) -> Tree:
    block = math.inf if library.adds_in_a_tree else longest_run(library)
    return Tree(library, block, library.sum_products)


def _cut(x: Array, axis: int, start: int, stop: int) -> Array:
    return x if x.shape[axis] == 1 else x[(*(slice(None),) * axis, slice(start, stop), ...)]


def _fold(xp: Any, x: Array, axis: int, blocks: int) -> Array:
    folded = (1, 1) if x.shape[axis] == 1 else (blocks, x.shape[axis] // blocks)
    return xp.reshape(x, (*x.shape[:axis], *folded, *x.shape[axis + 1 :]))
