"""The engine of the array API standard: whole-array operations, summed in a tree of blocks."""

from collections.abc import Callable

from .._libraries import Library
from .._terms import Factors, Terms
from .._types import Array, Arrays, Axes


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    """The sum of each term over `axes`, which are kept."""
    return _sum(library, lambda sample: terms.factors(sample, library.where), operands, axes)


def sum_arrays(library: Library, arrays: Arrays, axes: Axes) -> Arrays:
    """The sum of each array over `axes`, which are kept."""
    if not axes:
        return arrays
    return _sum(library, lambda part: [(name, (x,)) for name, x in part.items()], arrays, axes)


def _sum(
    library: Library, factors: Callable[[Arrays], Factors], operands: Arrays, axes: Axes
) -> Arrays:
    shape = next(iter(operands.values())).shape
    axis = axes[0]
    for other in axes[1:]:
        axis = other if shape[other] > shape[axis] else axis
    if shape[axis] > library.block:
        return _sum_in_blocks(library, factors, operands, axes, axis)
    sums = library.sum_products(factors(operands), axis)
    if len(axes) == 1:
        return sums
    return sum_arrays(library, sums, tuple([other for other in axes if other != axis]))


def _sum_in_blocks(
    library: Library, factors: Callable[[Arrays], Factors], operands: Arrays, axes: Axes, axis: int
) -> Arrays:
    # The operands are cut, not the terms, which a compiler would store to share between two sums.
    xp, block = library.xp, int(library.block)
    length = next(iter(operands.values())).shape[axis]
    whole = length - length % block

    def cut(x: Array, start: int, stop: int) -> Array:
        return x if x.shape[axis] == 1 else x[(*(slice(None),) * axis, slice(start, stop), ...)]

    def fold(x: Array) -> Array:
        blocks = (1, 1) if x.shape[axis] == 1 else (whole // block, block)
        return xp.reshape(cut(x, 0, whole), (*x.shape[:axis], *blocks, *x.shape[axis + 1 :]))

    folded = library.sum_products(factors({k: fold(x) for k, x in operands.items()}), axis + 1)
    sums = sum_arrays(library, {k: xp.squeeze(x, axis=axis + 1) for k, x in folded.items()}, axes)
    if whole < length:
        tail = _sum(library, factors, {k: cut(x, whole, length) for k, x in operands.items()}, axes)
        sums = {name: x + tail[name] for name, x in sums.items()}
    return sums
