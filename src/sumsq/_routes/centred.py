"""Wide operands in a float32 library: centre them, take the ordinary way, and undo the centring."""

import math
from typing import NamedTuple

from .._core import reports, streaming, wide
from .._core.centring import Averages
from .._core.reports import Report
from .._core.terms import Terms, is_flag
from .._core.wide import Parts
from .._engines import segments, standard
from .._inputs.axes import Layout
from .._inputs.placing import line_up, samples_first
from .._libraries import Library
from .._shapes import collapsed, size_along
from .._types import Array, Arrays, Axes
from . import whole

_MISSING = "masked_missing"


class Samples(NamedTuple):
    """Which samples count, with what weight and in which group."""

    library: Library
    options: Arrays  # lined up: the masks, weights and groups
    axes: Axes
    bins: int = 0  # with groups, one more than their number
    power: Array = None  # of 2, by which the weights were divided

    @classmethod
    def of(cls, library: Library, arrays: Arrays, axes: Axes, bins: int = 0) -> "Samples":
        known = ("weights", "numeric_where", "groups")
        options = {name: x for name, x in arrays.items() if name in known or is_flag(name)}
        if wide.MANTISSA not in arrays:
            return cls(library, options, axes, bins)
        extreme = {name: arrays[name] for name in (wide.MANTISSA, wide.EXPONENT)}
        weights, power = wide.scaled_weights(library, options | extreme)
        return cls(library, options | {"weights": weights}, axes, bins, power)

    def centred(self, first: Parts, *others: Parts) -> tuple[Array, Parts]:
        """`Σ first - Σ others - Σ shift`, and that shift, which each output and group has its own.

        Two means bring it well within the spread, or within 2^-40 of the true mean. Float64 values
        that near to it differ from it by a float32.
        """
        library, size = self.library, size_along(first[0].shape, self.axes)
        total = self._sums(first[0], "weight", {}).get("weight", size)
        # Shares, or the product of a weight and a value could leave the range.
        scale = {"scale": 1.0 / total} if "weights" in self.options else {}
        values, shift = wide.difference(library, first, *others), []
        for _ in range(2):
            mean = self._sums(values, "y", scale)["y"] / (1 if scale else total)
            shift.append(library.where(library.xp.isfinite(mean), mean, 0.0))
            values = wide.difference(library, first, *others, list(map(self._by_sample, shift)))
        if self.power is not None:
            is_lost = self._by_sample(wide.is_too_light(total, size))
            values = library.where(is_lost, math.nan, values)
        return values, shift

    def _sums(self, x: Array, term: str, scale: Arrays) -> Arrays:
        library, terms = self.library, Terms((term,), False)
        if not (self.bins or terms.summed(self.options)):
            return {}
        shape = (self.bins, *x.shape[1:]) if self.bins else collapsed(x.shape, self.axes)
        operands = self.options | scale | {"y_true": x, "pivot_y": library.full(shape, 0.0)}
        operands = {name: library.constant(x) for name, x in operands.items()}
        add_up = segments.add_up if self.bins else standard.add_up
        return add_up(library, terms, operands, self.axes)

    def _by_sample(self, x: Array) -> Array:
        if not self.bins:
            return x
        xp = self.library.xp
        labels = xp.astype(xp.reshape(self.options["groups"], (-1,)), self.library.index_dtype)
        return self.library.take_rows(x, xp.clip(labels, 0, self.bins - 1))


def summarize(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    arrays, layout, baseline = _lined_up(library, operands, layout)
    shifts: dict[str, Parts] = {}
    power = None
    if wide.is_wide(arrays):  # and not the baseline alone
        arrays, shifts, power = _centred(library, arrays, layout, report.terms)

    def derive(library: Library, averages: Averages, _: Array) -> Arrays:
        origin = baseline
        if report.terms == reports.TARGET_MOMENTS.terms:
            origin = _of_heaviest_group(library, shifts["y"], averages.weight)
        averages = wide.shifted(library, averages, shifts, origin)
        if power is not None and report.derive is streaming.pack:
            weight = wide.unscaled_weight(library, averages.weight, power)
            averages = averages._replace(weight=weight)
        return report.derive(library, averages, library.full((), 0.0) if baseline else None)

    way = whole.at_once if layout.num_groups is None else whole.by_groups
    layout = _layout_of(arrays, layout)
    found = way(library, arrays, layout=layout, report=report._replace(derive=derive))
    return wide.with_true_weight(library, found, power)


def with_same_fvu(library: Library, operands: Arrays, layout: Layout) -> tuple[Arrays, Layout]:
    """Ordinary operands that give the same FVU, and each sample the same influence on it."""
    arrays, layout, baseline = _lined_up(library, operands, layout)
    arrays, shifts, _ = _centred(library, arrays, layout, ("y",))
    if baseline:
        arrays["baseline"] = wide.difference(library, baseline, shifts["y"])
    return arrays, _layout_of(arrays, layout)


def _lined_up(library: Library, operands: Arrays, layout: Layout) -> tuple[Arrays, Layout, Parts]:
    """The operands that have a value per sample, their layout, and any constant baseline."""
    placed, is_grouped = dict(layout.shapes), layout.num_groups is not None
    placed |= {name: placed[name.partition(".")[0]] for name in operands}

    def line(some: Arrays) -> Arrays:
        way = samples_first if is_grouped else line_up
        return way(library, some, layout._replace(shapes=tuple(placed.items())))

    baseline = [
        line({"y_true": operands["y_true"], "baseline": x})["baseline"]
        for x in wide.parts_of(operands, "baseline")
    ]
    if "forecast" in operands:  # the series are taken about it
        baseline = [library.full((), 0.0)]
    arrays = line({name: x for name, x in operands.items() if not name.startswith("baseline")})
    return arrays, layout.samples_first() if is_grouped else layout, baseline


def _centred(
    library: Library, arrays: Arrays, layout: Layout, terms: tuple[str, ...]
) -> tuple[Arrays, dict[str, Parts], Array]:
    """Ordinary operands for these terms, the shift of each series, and the weights' `power`."""
    if layout.omit_nan:  # a flag, since a NaN in the centred target may come from the forecast
        arrays = arrays | {_MISSING: arrays["y_true"] != arrays["y_true"]}
    bins = 0 if layout.num_groups is None else layout.num_groups + 1
    samples = Samples.of(library, arrays, layout.axes, bins)
    shifts: dict[str, Parts] = {}
    found = {name: x for name, x in arrays.items() if "." not in name and name != "forecast"}
    found = found | samples.options | wide.differences(library, arrays)
    forecast = wide.parts_of(arrays, "forecast")
    for s, name in (("y", "y_true"), ("p", "y_pred")):
        if s in terms:
            found[name], shift = samples.centred(wide.parts_of(arrays, name), forecast)
            shifts[s] = [x[:-1, ...] for x in shift] if bins else shift
    return found, shifts, samples.power


def _layout_of(arrays: Arrays, layout: Layout) -> Layout:
    shapes = {name: tuple(arrays[name].shape) for name in ("y_true", *arrays)}
    omit_nan = layout.omit_nan and _MISSING not in arrays
    return layout._replace(shapes=tuple(shapes.items()), omit_nan=omit_nan)


def _of_heaviest_group(library: Library, shift: Parts, weight: Array) -> Parts:
    """An analysis of variance needs only differences of means, which a state's 48 bits may lose."""
    xp = library.xp
    if weight.shape[0] == 0:
        return ()
    heaviest = xp.argmax(xp.broadcast_to(weight, shift[0].shape), axis=0, keepdims=True)
    return [xp.take_along_axis(x, heaviest, axis=0) for x in shift]
