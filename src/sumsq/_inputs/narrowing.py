"""Host data as float32 arrays that lose nothing. `_stats/wide.py` puts them together again."""

import numpy as np

from .._base.types import Array, Arrays
from .._stats.means import VALUES
from .._stats.wide import EXPONENT, MANTISSA, PARTS

_SPLIT = (*VALUES, "baseline", "x", "y", "x_pivots")
_MODERATE = 2.0**100  # a weight that float32 holds, with room for a sum


def remainders(name: str, x: Array, rounded: Array) -> Arrays:
    """The further operands that hold what `rounded` lacks of `x`. Mostly there are none."""
    if name == "weights" and are_extreme(x):
        mantissa, exponent = np.frexp(x)
        return {MANTISSA: _narrow(mantissa), EXPONENT: _narrow(exponent)}
    if name in _SPLIT and not np.can_cast(x.dtype, np.float32):
        return dict(zip([name + part for part in PARTS[1:]], low_parts(x, rounded), strict=False))
    return {}


@np.errstate(all="ignore")
def low_parts(x: Array, rounded: Array) -> list[Array]:
    """Two float32 arrays, with `x = rounded + a + b` exactly (3 * 24 > 53 bits), or none if 0."""
    rest = np.where(np.isfinite(rounded), np.subtract(x, rounded, dtype=np.float64), 0.0)
    if not rest.any():
        return []
    middle = _narrow(rest)
    return [middle, _narrow(rest - middle)]


def _narrow(x: Array) -> Array:
    return np.asarray(x, np.float32, order="C")


def are_extreme(weights: Array) -> bool:
    """Whether these are host weights that float32 would lose."""
    if not isinstance(weights, np.ndarray) or np.can_cast(weights.dtype, np.float32):
        return False
    sizes = np.abs(weights, dtype=np.float64)
    return bool(((sizes > _MODERATE) | ((sizes < 1 / _MODERATE) & (sizes > 0))).any())
