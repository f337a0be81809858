"""Student's t in any library, for degrees of freedom from 1 on that need not be whole."""

import functools
import math

from .._backends import NUMPY, Library
from .._base.types import Array

_NODES, _STEP = 101, 0.065  # of the quadrature
_DEGREE = 24  # of the interpolation


def two_sided_tail(library: Library, t: Array, freedom: Array) -> Array:
    """P(|T| > |t|), for arrays of one shape."""
    xp, flat = library.xp, {"t": t, "freedom": freedom}
    flat = {name: xp.reshape(x, (math.prod(t.shape), 1)) for name, x in flat.items()}
    parts = library.chunks(flat, library.chunk / _NODES)
    tails = xp.concat([_tail(library, x["t"], x["freedom"])[0] for x in parts])
    return xp.reshape(library.where(~(tails > 1.0), tails, 1.0), t.shape)


def quantile(library: Library, level: float, freedom: Array) -> Array:
    """The t with P(|T| < t) = level. Its logarithm is a Chebyshev series in 1 / freedom."""
    series = (_host_series if library is NUMPY else _series)(library, level)
    x = 4.0 / freedom - 2.0
    last = before = x * 0.0
    for k in range(_DEGREE - 1, 0, -1):  # Clenshaw's recurrence
        last, before = x * last - before + series[k], last
    return library.xp.exp((x * last + series[0]) / 2.0 - before)


def _tail(library: Library, t: Array, freedom: Array) -> tuple[Array, Array]:
    """P(|T| > t) and -dP / d log t, for columns. By Craig's formula, which needs no Γ.

    P = (1/π) ∫ sech(s) (1 + t² (1 + e²ˢ) / freedom)^(-freedom / 2) ds, in even steps of asinh(s/2).
    """
    xp = library.xp
    v = _STEP * (_count(library, _NODES) - _NODES // 2)
    s = 2.0 * xp.sinh(v)
    weights = xp.cosh(v) / xp.cosh(s)
    x = (t * t / freedom) * (1.0 + xp.exp(2.0 * s))
    terms = (weights / xp.sum(weights)) * xp.exp(-0.5 * freedom * xp.log1p(x))
    slopes = terms * freedom * (1.0 - 1.0 / (1.0 + x))
    return xp.sum(terms, axis=1, keepdims=True), xp.sum(slopes, axis=1, keepdims=True)


def _series(library: Library, level: float) -> Array:
    xp, log_tail = library.xp, math.log(1 - level)
    orders = _count(library, _DEGREE)
    angles = xp.reshape((orders + 0.5) * (math.pi / _DEGREE), (_DEGREE, 1))
    freedom = 1.0 / xp.cos(angles / 2.0) ** 2
    t = xp.sqrt(freedom * xp.expm1(-2.0 * log_tail / freedom))  # an upper bound
    for _ in range(5):  # Newton's steps on log(-log P), which is nearly linear in log t
        tail, slope = _tail(library, t, freedom)
        found = xp.log(tail)
        t = library.opaque(t * xp.exp(xp.log(found / log_tail) * found * tail / slope))
    return xp.sum(xp.log(t) * xp.cos(angles * orders), axis=0) * (2.0 / _DEGREE)


_host_series = functools.lru_cache(64)(_series)


def _count(library: Library, size: int) -> Array:
    return library.xp.arange(size, dtype=library.dtype, device=library.device)
