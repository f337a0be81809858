"""How much each sample moves a score through its values."""

from dataclasses import dataclass

from .._backends import Library
from .._base.types import Array, Arrays
from .means import series
from .squares import in_range
from .statistic import Sample, Statistic, Terms


def inverse_root(library: Library, weight: Array) -> Array:
    """1 / √W. Twice this factor turns a weight into its share, where 1 / W could overflow."""
    return 1.0 / library.xp.sqrt(library.where(weight != 0, weight, 1.0))


def share_of(sample: Sample, root: Array) -> Array:
    return sample.weighted(root) * root


@dataclass(frozen=True)
class Gradient(Statistic):
    """Of a loss in each sample's value: (wᵢ / W) Σₛ slopeₛ sᵢ.

    A mean moves by a sample's share, and a mean product by that times its other factor `s`: "1",
    "raw_error", or one of `SERIES` less its "pivot_s" and "mean_s". Each has a given "slope_s".
    """

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        rates = [given["slope_1"]] if "slope_1" in given else []
        for s in "ype":
            if "slope_" + s in given:
                centred = series(sample, s) - given["pivot_" + s] - given["mean_" + s]
                rates.append(given["slope_" + s] * centred)
        if "slope_raw_error" in given:
            rates.append(given["slope_raw_error"] * series(sample, "e"))
        rate = sum(rates[1:], rates[0])
        yield (
            "gradient",
            sample.if_counted(rate * share_of(sample, inverse_root(library, given["weight"]))),
        )


@dataclass(frozen=True)
class ScoreGradient(Gradient):
    """Of `slope * sign * FVU` in the predictions: -2 (wᵢ / W) eᵢ / variance; 0 if undefined.

    The fields of the given "scale" are that variance and W.
    """

    sign: float

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        total, weight = given["scale"][..., 0][()], given["scale"][..., 1][()]
        is_defined = in_range(library, total)
        slope = -2 * self.sign * given["slope"] / library.where(is_defined, total, 1.0)
        own = {"slope_raw_error": library.where(is_defined, slope, 0.0), "weight": weight}
        return super().terms(library, sample, own)
