"""The engine of the array API standard: whole-array operations, summed in a tree of blocks."""

from collections.abc import Callable
from typing import TypeAlias

from .._core.terms import Factors, Summands
from .._libraries import Library
from .._types import Array, Arrays, Axes

Lengths: TypeAlias = dict[int, int]  # of the axes to sum over


def add_up(library: Library, terms: Summands, operands: Arrays, axes: Axes) -> Arrays:
    """The sum of each term over `axes`, which are kept."""

    def factors(part: Arrays) -> Factors:
        return terms.factors(
            library.cast_operands(part),
            library.where,
        )

    def whole(operands: Arrays) -> Arrays:
        lengths = {axis: operands["y_true"].shape[axis] for axis in axes}
        return _sum(library, factors, operands, lengths)

    return library.in_chunks(whole, operands, axes)


def sum_arrays(library: Library, arrays: Arrays, axes: Axes) -> Arrays:
    """The sum of each array over `axes`, which are kept and equally long in all."""
    if sums := library.sum_at_once(arrays, axes):
        return sums
    shape = next(iter(arrays.values())).shape
    lengths = {axis: shape[axis] for axis in axes}
    return _sum(library, _as_terms, arrays, lengths)


def _as_terms(arrays: Arrays) -> Factors:
    return [(name, (x,)) for name, x in arrays.items()]


def _sum(
    library: Library,
    factors: Callable[[Arrays], Factors],
    operands: Arrays,
    lengths: Lengths,
) -> Arrays:
    axis = next(iter(lengths))
    for other, length in lengths.items():
        axis = other if length > lengths[axis] else axis
    if lengths[axis] <= library.block:
        sums = library.sum_products(factors(operands), axis)
        others = tuple([other for other in lengths if other != axis])
        return sum_arrays(library, sums, others) if others else sums

    # The operands are cut, not the terms, which a compiler would store to share between the parts.
    blocks, rest = divmod(lengths[axis], int(library.block))
    whole = lengths[axis] - rest
    folded = {k: _fold(library, _cut(x, axis, 0, whole), axis, blocks) for k, x in operands.items()}
    sums = library.sum_products(factors(folded), axis + 1)
    sums = {name: library.xp.squeeze(x, axis=axis + 1) for name, x in sums.items()}
    sums = sum_arrays(library, sums, tuple(lengths))
    if not rest:
        return sums
    tail = {name: _cut(x, axis, whole, lengths[axis]) for name, x in operands.items()}
    tail = _sum(library, factors, tail, lengths | {axis: rest})
    return {name: x + tail[name] for name, x in sums.items()}


def _cut(x: Array, axis: int, start: int, stop: int) -> Array:
    return x if x.shape[axis] == 1 else x[(*(slice(None),) * axis, slice(start, stop), ...)]


def _fold(library: Library, x: Array, axis: int, blocks: int) -> Array:
    folded = (1, 1) if x.shape[axis] == 1 else (blocks, x.shape[axis] // blocks)
    return library.xp.reshape(x, (*x.shape[:axis], *folded, *x.shape[axis + 1 :]))
