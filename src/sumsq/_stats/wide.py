"""Float64 data in a float32 library: from exact parts to float32 series that keep their digits.

A wide operand `x` is the sum of the float32 operands "x", "x.1" and "x.2". Its shift, a value near
its mean, is subtracted before it is rounded, and added to the mean afterwards. That is done on the
device, since which samples count may be known only there.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

from .._backends import Library
from .._base.types import Array, Arrays
from .means import DIFFERENCES, Averages
from .statistic import Sample
from .streaming import rounding_error, weight_in_float32

Parts: TypeAlias = Sequence[Array]  # of a sum, the largest first

PARTS = ("", ".1", ".2")
MANTISSA, EXPONENT = "weights.mantissa", "weights.exponent"
_HEAVIEST, _LIGHTEST = 90.0, -124.0  # the exponents that scaled weights may have
_BELOW_FLOAT64 = -1100.0  # the exponent where no sample counts


def is_wide(operands: Arrays) -> bool:
    return any("." in name for name in operands)


def parts_of(operands: Arrays, name: str) -> Parts:
    return [operands[name + part] for part in PARTS if name + part in operands]


def difference(library: Library, first: Parts, *others: Parts) -> Array:
    """`Σ first - Σ others`, rounded once. The largest parts go first, since they cancel exactly."""
    signed = [[library.cast(x) for x in first]]
    signed += [[-library.cast(x) for x in parts] for parts in others]
    levels = itertools.chain(*itertools.zip_longest(*signed))
    total, *terms = [library.opaque(x) for x in levels if x is not None]
    lost = library.full((), 0.0)
    for term in terms:
        before, total = total, total + term
        lost = lost + library.constant(rounding_error(before, term, total))
    return total + library.where(library.xp.isfinite(lost), lost, 0.0)


def in_parts(library: Library, count: int, first: Parts, *others: Parts) -> Parts:
    """The same difference in `count` parts, of which the last has the gradient."""
    parts: list[Array] = []
    for _ in range(count):
        parts = [library.constant(x) for x in parts]
        parts.append(difference(library, first, *others, parts))
    return parts


def differences(library: Library, operands: Arrays) -> Arrays:
    """The errors as operands of their own, since they may be far smaller than the deviations."""
    return {
        name: difference(library, parts_of(operands, a), parts_of(operands, b))
        for name, (a, b) in DIFFERENCES.items()
        if a in operands and b in operands
    }


def shifted(
    library: Library, averages: Averages, shifts: dict[str, Parts], origin: Parts
) -> Averages:
    """With `shift - origin` added to the means of target and prediction."""
    pivots, values = dict(averages.pivots), dict(averages.values)
    for s in "yp":
        if s in pivots:
            mean = [*shifts.get(s, ()), pivots[s], values[s]]
            if s == "y" and origin:  # the Kling-Gupta efficiency needs it about 0
                values["mean_y"] = difference(library, mean)
            pivots[s], values[s] = in_parts(library, 2, mean, origin)
    return averages._replace(pivots=pivots, values=values)


def scaled_weights(library: Library, options: Arrays) -> tuple[Array, Array]:
    """`w / 2^k` and `k`, which the heaviest sample that counts decides. No weight becomes 0."""
    xp, mantissa, exponent = library.xp, options[MANTISSA], options[EXPONENT]
    keep = Sample(library, options | {"weights": mantissa}).counts
    counting = xp.reshape(library.where(keep, exponent, -math.inf), (-1,))
    power = xp.max(xp.concat([counting, library.full((1,), _BELOW_FLOAT64)])) - _HEAVIEST
    return mantissa * 2.0 ** xp.clip(exponent - power, _LIGHTEST, _HEAVIEST), power


def is_too_light(total: Array, size: int) -> Array:
    """Whether the scaled weights that were raised to the lightest could matter in this total."""
    return (total > 0) & (total < size * 2.0 ** (_LIGHTEST + 24))


def unscaled_weight(library: Library, total: Array, power: Array) -> Array:
    """`total 2^power`, in steps that float32 holds."""
    found = total
    for _ in range(3):
        step = library.xp.clip(power, -126.0, 126.0)
        found, power = found * 2.0**step, power - step
    return weight_in_float32(library.xp, found, total > 0)


def with_true_weight(library: Library, results: Arrays, power: Array) -> Arrays:
    if power is None or "weight" not in results:
        return results
    return results | {"weight": unscaled_weight(library, results["weight"], power)}
