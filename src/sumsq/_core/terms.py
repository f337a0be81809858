"""The per-sample arithmetic, written once for every engine.

It uses only operators and a `select` that it is given, so it runs on arrays of any library and on
the symbols from which a kernel is compiled.

A term is named by the series that it multiplies: `y` (target), `p` (prediction) and `e` (error),
each as a deviation from its pivot, and `r`, the error itself. So "yp" is `w (y - y0) (p - p0)`.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._types import Array, Arrays

Select: TypeAlias = Callable[[Any, Any, Any], Any]
Factors: TypeAlias = Iterable[tuple[str, tuple[Array, ...]]]

SERIES = ("y", "p", "e")
COVARIANCES = ("yy", "pp", "ee", "yp", "pe")
ALL_TERMS = ("count", "weight", *SERIES, *COVARIANCES, "rr")
FVU_TERMS = ("weight", "y", "yy", "rr")
LABELS = ("groups", "clusters")  # the operands that are read as integers
DIFFERENCES = {
    "y_pred_error": ("y_true", "y_pred"),
    "pred_a_error": ("y_true", "pred_a"),
    "pred_b_error": ("y_true", "pred_b"),
    "b_less_a": ("pred_b", "pred_a"),
}
SERIES_OPERANDS = ("y_true", "y_pred", "forecast", "pred_a", "pred_b")
_VALUES = (*SERIES_OPERANDS, *DIFFERENCES)
_STARTING_WITH = {s: [name for name in ALL_TERMS if name[0] == s] for s in "yper"}


def is_flag(operand: str) -> bool:
    """Whether an operand is read as a boolean. All others are read in the working float."""
    return operand == "where" or operand.startswith("masked_")


def is_centre(operand: str) -> bool:
    """Whether an operand has a value for each output, and not for each sample."""
    return operand == "scale" or operand.startswith(("pivot_", "output_"))


def product(factors: tuple[Array, ...]) -> Array:
    return factors[0] * factors[1] if len(factors) == 2 else factors[0]


def difference(sample: Arrays, name: str) -> Array:
    """One of the `DIFFERENCES`. It is an operand of its own where the series were centred first."""
    a, b = DIFFERENCES[name]
    return sample[name] if name in sample else sample[a] - sample[b]


def series(sample: Arrays, names: Collection[str]) -> Arrays:
    """The series of a sample that these terms need, about its benchmark forecast if it has one."""
    found = {}
    for s, operand in (("y", "y_true"), ("p", "y_pred")):
        if s in names:
            value = sample[operand]
            found[s] = value - sample["forecast"] if "forecast" in sample else value
    if "e" in names or "rr" in names:
        error = difference(sample, "y_pred_error")
        found = found | {name[0]: error for name in ("e", "rr") if name in names}
    return found


def keep_and_weight(sample: Arrays, select: Select, omit_nan: bool = False) -> tuple[Array, Array]:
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
    if omit_nan:
        conditions.append(sample["y_true"] == sample["y_true"])
    if not conditions:
        return None, None
    keep = conditions[0]
    for condition in conditions[1:]:
        keep = keep & condition
    return keep, select(keep, weight, 0.0)


def counted(sample: Arrays, select: Select, omit_nan: bool) -> tuple[Array, Array, Arrays]:
    """`keep_and_weight`, and the sample with zeros for the values that do not count.

    A weight of 0 alone would keep a NaN, in the sums and in their gradients.
    """
    keep, weight = keep_and_weight(sample, select, omit_nan)
    if keep is not None:
        sample = {k: select(keep, x, 0.0) if k in _VALUES else x for k, x in sample.items()}
    return keep, weight, sample


def all_count_once(operands: Iterable[str], omit_nan: bool) -> bool:
    """Whether a call with these operands has neither weights nor samples to leave out."""
    return not omit_nan and not any(
        name in ("weights", "numeric_where") or is_flag(name) for name in operands
    )


class Summands(Hashable, Protocol):
    """What an engine adds up over the samples."""

    def summed(self, operands: Collection[str]) -> list[str]:
        """The names of the terms, given those of the operands."""

    def factors(self, sample: Arrays, select: Select) -> Factors:
        """Each term as one or two factors; engines have their own best ways to multiply and add."""


class Terms(NamedTuple):
    """A choice of the weighted terms behind means and covariances."""

    names: tuple[str, ...]
    omit_nan: bool

    def summed(self, operands: Collection[str]) -> list[str]:
        """The names that take a sum: a count or weight that is known without one does not."""
        known = ["weight"] if all_count_once(operands, self.omit_nan) else []
        known += [] if "weights" in operands else ["count"]
        return [name for name in self.names if name not in known]

    def factors(self, sample: Arrays, select: Select) -> Factors:
        """`sample` has the inputs, a pivot for each series, and perhaps a `scale` for the weights.

        Terms are made one at a time, so that few temporaries are alive at once.
        """
        keep, weight, sample = counted(sample, select, self.omit_nan)
        if keep is not None:
            yield "weight", (weight,)
            if "count" in self.summed(sample):
                yield "count", (select(keep, 1.0, 0.0),)
            if "scale" in sample:
                weight = weight * sample["scale"]

        values = series(sample, self.names)
        for s in values:
            if s != "r":
                values[s] = values[s] - sample["pivot_" + s]
        del sample
        for s, value in values.items():
            weighted = value if keep is None else weight * value
            for name in _STARTING_WITH[s]:
                if name in self.names:
                    yield name, (weighted, values[name[1]]) if name[1:] else (weighted,)
