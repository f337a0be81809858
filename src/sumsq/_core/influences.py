"""How much each sample moves a score: per-sample arithmetic, as that of `terms`."""

from collections.abc import Collection
from typing import NamedTuple

from .._libraries import Library
from .._types import Array, Arrays
from .terms import Factors, Select, all_count_once, counted, difference, series


def centre_for_shares(library: Library, weight: Array) -> Arrays:
    """Twice this factor turns a weight into its share. One reciprocal could overflow."""
    return {"output_root": 1.0 / library.xp.sqrt(library.where(weight != 0, weight, 1.0))}


def _share(sample: Arrays, weight: Array) -> Array:
    root = sample["output_root"]
    return (root if weight is None else weight * root) * root


class Influences(NamedTuple):
    """Of each sample's weight, on the logarithm of an FVU or on the difference of two."""

    omit_nan: bool

    def of(self, sample: Arrays, select: Select) -> tuple[Array, Array]:
        """Whether the sample counts, or None if all do, and its influence."""
        keep, weight, sample = counted(sample, select, self.omit_nan)
        if "y_pred" in sample:
            error = difference(sample, "y_pred_error")
            square = error * error
        else:
            errors = difference(sample, "pred_a_error") + difference(sample, "pred_b_error")
            square = difference(sample, "b_less_a") * errors
        deviation = series(sample, "y")["y"] - sample["pivot_y"] - sample["output_mean"]
        excess = square - sample["output_estimate"] * (deviation * deviation)
        influence = excess * sample["output_per_total"] * _share(sample, weight)
        influence = influence * sample["output_factor"]
        return keep, influence if keep is None else select(keep, influence, 0.0)

    def summed(self, operands: Collection[str]) -> list[str]:
        return ["squares", "total"] + ["units"] * (not all_count_once(operands, self.omit_nan))

    def factors(self, sample: Arrays, select: Select) -> Factors:
        keep, influence = self.of(sample, select)
        yield "squares", (influence, influence)
        yield "total", (influence,)
        if keep is not None:
            yield "units", (select(keep, 1.0, 0.0),)


class Gradient(NamedTuple):
    """Of a loss in each sample's value. It is not summed, but stored in the operand "gradient".

    A mean moves by a sample's share, and a mean product by that times its other factor. The centre
    has the loss's slope for each such factor `s` in "output_slope_s": a series of `terms`, or "1".
    A series but "r" also has its "pivot_s", and its mean about that in "output_mean_s".
    """

    omit_nan: bool

    def of(self, sample: Arrays, select: Select) -> Array:
        keep, weight, sample = counted(sample, select, self.omit_nan)
        rate = sample["output_slope_1"]
        for s in "yper":
            if "output_slope_" + s in sample:
                (factor,) = series(sample, ["rr" if s == "r" else s]).values()
                if s != "r":
                    factor = factor - sample["pivot_" + s] - sample["output_mean_" + s]
                rate = rate + sample["output_slope_" + s] * factor
        gradient = rate * _share(sample, weight)
        return gradient if keep is None else select(keep, gradient, 0.0)

    def summed(self, operands: Collection[str]) -> list[str]:
        return []

    def factors(self, sample: Arrays, select: Select) -> Factors:
        yield "gradient", (self.of(sample, select),)
