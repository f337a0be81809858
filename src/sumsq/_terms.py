"""The per-sample arithmetic, written once for every engine.

It uses only operators and a `select` that it is given, so it runs on arrays of any library and on
the symbols from which a kernel is compiled.

A term is named by the series that it multiplies: `y` (target), `p` (prediction) and `e` (error),
each as a deviation from its pivot, and `r`, the error itself. So "yp" is `w (y - y0) (p - p0)`.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from ._types import Array, Arrays

Select: TypeAlias = Callable[[Any, Any, Any], Any]
Factors: TypeAlias = dict[str, tuple[Array, ...]]

SERIES = ("y", "p", "e")
COVARIANCES = ("yy", "pp", "ee", "yp", "pe")
ALL_TERMS = ("count", "weight", *SERIES, *COVARIANCES, "rr")
FVU_TERMS = ("weight", "y", "yy", "rr")


def is_flag(operand: str) -> bool:
    """Whether an operand is read as a boolean. All others are read in the working float."""
    return operand == "where" or operand.startswith("masked_")


def product(factors: tuple[Array, ...]) -> Array:
    return factors[0] * factors[1] if len(factors) == 2 else factors[0]


def series(sample: Arrays, letters: str) -> Arrays:
    """The named series of a sample, about its benchmark forecast if it has one."""
    found = {s: sample[name] for s, name in (("y", "y_true"), ("p", "y_pred")) if s in letters}
    if "forecast" in sample:
        found = {s: value - sample["forecast"] for s, value in found.items()}
    if "e" in letters or "r" in letters:
        found["e"] = found["r"] = sample["y_true"] - sample["y_pred"]
    return found


class Terms(NamedTuple):
    """A choice of weighted terms to add up over the samples."""

    names: tuple[str, ...]
    omit_nan: bool

    @property
    def letters(self) -> str:
        return "".join([name for name in self.names if name not in ("count", "weight")])

    def all_count_once(self, operands: Iterable[str]) -> bool:
        """Whether a call with these operands has neither weights nor samples to leave out."""
        return not self.omit_nan and not any(
            name in ("weights", "numeric_where") or is_flag(name) for name in operands
        )

    def summed(self, operands: Collection[str]) -> list[str]:
        """The names that take a sum: a count or weight that is known without one does not."""
        known = ["weight"] if self.all_count_once(operands) else []
        known += [] if "weights" in operands else ["count"]
        return [name for name in self.names if name not in known]

    def factors(self, sample: Arrays, select: Select) -> Factors:
        """Each term as one or two factors; engines have their own best ways to multiply and add.

        `sample` holds the inputs, a `pivot_<series>` for each series, and perhaps a `scale` for
        the weights.
        """
        factors: Factors = {}
        keep, weight = self._keep_and_weight(sample, select)
        letters = self.letters
        if keep is not None:
            factors["weight"] = (weight,)
            if "count" in self.summed(sample):
                factors["count"] = (select(keep, 1.0, 0.0),)
            if "scale" in sample:
                weight = weight * sample["scale"]
            # A weight of 0 alone would keep a NaN, in the sums and in their gradients.
            sample = sample | {
                name: select(keep, sample[name], 0.0)
                for name in ("y_true", "y_pred", "forecast")
                if name in sample
            }

        values = series(sample, letters)
        deviations = {
            s: values[s] if s == "r" else values[s] - sample["pivot_" + s]
            for s in values
            if s in letters
        }
        weighted = deviations if keep is None else {s: weight * d for s, d in deviations.items()}
        for name in self.names:
            if name not in ("count", "weight"):
                factors[name] = (weighted[name[0]], *[deviations[s] for s in name[1:]])
        return factors

    def _keep_and_weight(self, sample: Arrays, select: Select) -> tuple[Array, Array]:
        """Whether a sample counts, and its weight: 0 if it does not count, NaN if it is invalid."""
        conditions = [~flag for name, flag in sample.items() if name.startswith("masked_")]
        weight: Array = 1.0
        if "where" in sample:
            conditions.append(sample["where"])
        if "weights" in sample:
            conditions.append(sample["weights"] != 0.0)
            weight = select(sample["weights"] >= 0.0, sample["weights"], math.nan)
        if "numeric_where" in sample:
            mask = sample["numeric_where"]
            conditions.append(mask != 0.0)
            weight = select((mask == 0.0) | (mask == 1.0), weight, math.nan)
        if self.omit_nan:
            conditions.append(sample["y_true"] == sample["y_true"])
        if not conditions:
            return None, None
        keep = conditions[0]
        for condition in conditions[1:]:
            keep = keep & condition
        return keep, select(keep, weight, 0.0)
