"""The eigenvalues and eigenvectors of cross products, and which of them are more than rounding."""

import math

from .._backends import Library
from .._base.interrupts import imported
from .._base.types import Array
from .._stats.squares import root
from .products import epsilon

Eigen = tuple[Array, Array, Array]  # ascending values, vectors, and which directions are real


def decompose(library: Library, xx: Array, count: Array, roundoff: Array) -> Eigen:
    """Of the finite, centred products of `count` samples, with the relative error `roundoff`."""
    xp, variances = library.xp, library.xp.linalg.diagonal(xx)
    are_alike = range_of_units(library, xx) <= (1e4 if library.is_double else 30.0)
    # With the largest columns first, LAPACK keeps more digits of the others.
    order = xp.argsort(-variances)
    operands = xp.take(library.take_rows(xx, order), order, axis=1), count, roundoff
    if library.has_compiler:
        ways = [lambda *a: _by_eigh(library, *a), lambda *a: _by_svd(library, *a)]
        values, vectors, is_real = imported("jax").lax.cond(are_alike, *ways, *operands)
    else:  # outside a trace, eigh waits for its device anyway
        way = _by_eigh if library.to_host(are_alike) else _by_svd
        values, vectors, is_real = way(library, *operands)
    return values, library.take_rows(vectors, xp.argsort(order)), is_real


def range_of_units(library: Library, xx: Array) -> Array:
    """The largest standard deviation of a column over the smallest that is not 0."""
    xp, spreads = library.xp, root(library, library.xp.linalg.diagonal(xx))
    return xp.max(spreads) / xp.min(xp.where(spreads > 0, spreads, math.inf))


def _by_eigh(library: Library, xx: Array, count: Array, roundoff: Array) -> Eigen:
    """Rounding moves xxᵢⱼ by ε sᵢ sⱼ, where sᵢ² = xxᵢᵢ, and so vᵀ xx v by up to ε (|v|ᵀs)²."""
    xp = library.xp
    values, vectors = xp.linalg.eigh(xx)
    margin = xp.where(roundoff > 2.0**-52, 2 * roundoff, 16 * roundoff)
    floor = margin * (xp.sqrt(xp.linalg.diagonal(xx)) @ xp.abs(vectors)) ** 2
    measured = xp.sum(vectors * (xx @ vectors), axis=0)
    return values, vectors, (values > floor) & (measured > floor) & (_ranks(library, xx) < count)


def _by_svd(library: Library, xx: Array, count: Array, roundoff: Array) -> Eigen:
    """For columns in very different units, whose small eigenvalues eigh would lose.

    The correlations U Λ Uᵀ have no units, and give a root of xx, √Λ Uᵀ diag(s), of half the range.
    """
    xp, spreads = library.xp, root(library, library.xp.linalg.diagonal(xx))
    units = xp.where(spreads > 0, spreads, 1.0)
    values, vectors, is_real = _by_eigh(library, xx / units / units[:, None], count, roundoff)
    factor = root(library, xp.where(is_real, values, 0.0))[:, None] * vectors.T * spreads
    _, singular, rows = xp.linalg.svd(factor, full_matrices=False)
    singular, vectors = xp.flip(singular, axis=0), xp.flip(rows, axis=0).T
    is_real = _ranks(library, xx) <= xp.sum(library.cast(is_real))
    floor = 4 * epsilon(library) * (spreads @ xp.abs(vectors))
    return singular * singular, vectors, is_real & (singular > floor)


def _ranks(library: Library, xx: Array) -> Array:
    """Of ascending values: 1 for the largest."""
    return library.xp.arange(xx.shape[0], 0, -1, dtype=library.dtype, device=library.device)
