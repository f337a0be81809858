"""Wide operands in a float32 library: centre them, take the ordinary way, and undo the centring."""

import math
from typing import NamedTuple

from .._backends import Library
from .._base.samples import LABELS, Samples, is_weighting
from .._base.shapes import size_along
from .._base.types import Array, Arrays
from .._stats import reports, streaming, wide
from .._stats.means import Averages, Covariances
from .._stats.reports import Report
from .._stats.wide import Parts
from . import routes

_MISSING = "masked_missing"


class Counting(NamedTuple):
    """Which samples count, with what weight and in which group."""

    library: Library
    options: Samples  # with only the masks, weights and groups, and so perhaps without a shape
    power: Array = None  # of 2, by which the weights were divided

    @classmethod
    def of(cls, library: Library, samples: Samples) -> "Counting":
        arrays, power = samples.arrays, None
        labels = () if samples.num_groups is None else LABELS
        options = {name: x for name, x in arrays.items() if is_weighting(name) or name in labels}
        if wide.MANTISSA in arrays:
            extreme = {name: arrays[name] for name in (wide.MANTISSA, wide.EXPONENT)}
            options["weights"], power = wide.scaled_weights(library, options | extreme)
        return cls(library, Samples(options, {}, samples.axes, False, samples.num_groups), power)

    def centred(self, first: Parts, *others: Parts) -> tuple[Array, Parts]:
        """`Σ first - Σ others - Σ shift`, and that shift, which each output and group has its own.

        Two means bring it well within the spread, or within 2^-40 of the true mean. Float64 values
        that near to it differ from it by a float32.
        """
        library, size = self.library, size_along(first[0].shape, self.options.axes)
        total = self._sums(first[0], (), {})["weight"] if self.options.arrays else size
        # Shares, or the product of a weight and a value could leave the range.
        scale = {"weight_scale": 1.0 / total} if "weights" in self.options.arrays else {}
        values, shift = wide.difference(library, first, *others), []
        for _ in range(2):
            mean = self._sums(values, ("y",), scale)["y"] / (1 if scale else total)
            shift.append(library.where(library.xp.isfinite(mean), mean, 0.0))
            values = wide.difference(library, first, *others, list(map(self._by_sample, shift)))
        if self.power is not None:
            is_lost = self._by_sample(wide.is_too_light(total, size))
            values = library.where(is_lost, math.nan, values)
        return values, shift

    def _sums(self, x: Array, terms: tuple[str, ...], scale: Arrays) -> Arrays:
        library = self.library
        centre = scale | {"pivot_y": library.full((1,) * x.ndim, 0.0)}
        arrays, centre = (
            {name: library.constant(x) for name, x in own.items()}
            for own in ({"y_true": x} | self.options.arrays, centre)
        )
        samples = self.options.with_arrays(arrays, centre)
        return routes.array_engine(library).add_terms(Covariances(terms), samples)

    def _by_sample(self, x: Array) -> Array:
        if (last := self.options.num_groups) is None:
            return x
        xp, labels = self.library.xp, self.options.arrays[self.options.label_role]
        labels = xp.astype(xp.reshape(labels, (-1,)), self.library.index_dtype)
        return self.library.take_rows(x, xp.clip(labels, 0, last))


def for_report(library: Library, samples: Samples, report: Report) -> tuple[Samples, Report, Array]:
    """Ordinary samples, a report that undoes their centring, and the weights' `power`."""
    samples, baseline = _apart(library, samples)
    shifts: dict[str, Parts] = {}
    power = None
    if wide.is_wide(samples.arrays):  # and not the baseline alone
        samples, shifts, power = _centred(library, samples, report.terms)

    def derive(library: Library, averages: Averages, _: Array) -> Arrays:
        origin = baseline
        if report.terms == reports.TARGET_MOMENTS.terms:
            origin = _of_heaviest_group(library, shifts["y"], averages.weight)
        averages = wide.shifted(library, averages, shifts, origin)
        if power is not None and report.derive is streaming.pack:
            weight = wide.unscaled_weight(library, averages.weight, power)
            averages = averages._replace(weight=weight)
        return report.derive(library, averages, library.full((), 0.0) if baseline else None)

    return samples, report._replace(derive=derive), power


def with_same_fvu(library: Library, samples: Samples) -> Samples:
    """Ordinary samples that give the same FVU, and each the same influence on it."""
    samples, baseline = _apart(library, samples)
    samples, shifts, _ = _centred(library, samples, ("y",))
    given = {"baseline": wide.difference(library, baseline, shifts["y"])} if baseline else {}
    return samples.with_arrays(samples.arrays, given)


def _apart(library: Library, samples: Samples) -> tuple[Samples, Parts]:
    """What has a value per sample, and any constant baseline."""
    is_grouped = samples.num_groups is not None
    samples = samples.flattened(library.xp) if is_grouped else samples.along_samples(library.xp)
    baseline = wide.parts_of(samples.given, "baseline")
    if "forecast" in samples.arrays:  # the series are taken about it
        baseline = [library.full((), 0.0)]
    return samples.with_arrays(samples.arrays, {}), baseline


def _centred(
    library: Library, samples: Samples, terms: tuple[str, ...]
) -> tuple[Samples, dict[str, Parts], Array]:
    """Ordinary samples for these terms, the shift of each series, and the weights' `power`."""
    arrays = samples.arrays
    if samples.omit_nan:  # a flag, since a NaN in the centred target may come from the forecast
        arrays = arrays | {_MISSING: arrays["y_true"] != arrays["y_true"]}
    counting = Counting.of(library, samples.with_arrays(arrays, {}))
    shifts: dict[str, Parts] = {}
    found = {name: x for name, x in arrays.items() if "." not in name and name != "forecast"}
    found = found | counting.options.arrays | wide.differences(library, arrays)
    forecast = wide.parts_of(arrays, "forecast")
    for s, name in (("y", "y_true"), ("p", "y_pred")):
        if s in terms:
            found[name], shift = counting.centred(wide.parts_of(arrays, name), forecast)
            shifts[s] = shift if samples.num_groups is None else [x[:-1, ...] for x in shift]
    return counting.options.with_arrays(found, {}), shifts, counting.power


def _of_heaviest_group(library: Library, shift: Parts, weight: Array) -> Parts:
    """An analysis of variance needs only differences of means, which a state's 48 bits may lose."""
    xp = library.xp
    if weight.shape[0] == 0:
        return ()
    heaviest = xp.argmax(xp.broadcast_to(weight, shift[0].shape), axis=0, keepdims=True)
    return [xp.take_along_axis(x, heaviest, axis=0) for x in shift]
