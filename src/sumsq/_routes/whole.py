"""From lined-up operands to results, with any engine: average, derive, pool, finish."""

import functools
import math

from .._core.centring import AddUp, Averager, Averages
from .._core.reports import Report
from .._core.terms import Terms
from .._engines import host, segments, standard
from .._inputs.axes import Layout
from .._inputs.placing import line_up, samples_first
from .._libraries import NUMPY, Library
from .._types import Array, Arrays


def compute(
    library: Library, arrays: Arrays, add_up: AddUp, layout: Layout, report: Report
) -> Arrays:
    """The results, with length 1 along the sample and pooled axes."""
    samples = {name: x for name, x in arrays.items() if name != "baseline"}
    baseline = library.cast(arrays["baseline"]) if "baseline" in arrays else None
    if "forecast" in arrays:  # the series are taken about it
        baseline = library.full((), 0.0)
    terms = Terms(report.terms, layout.omit_nan)
    bins = 0 if layout.num_groups is None else layout.num_groups + 1
    averages = Averager(library, add_up, terms, layout.axes, bins).average(samples)
    if bins:
        averages = _without_strays(library, averages)
    return report.of(library, averages, baseline, layout.pooled)


def _without_strays(library: Library, averages: Averages) -> Averages:
    """The last bin holds the samples whose label is out of range. None of them may count."""
    is_clean = averages.weight[-1:, ...] == 0
    if library.can_look and not library.surely(is_clean):
        raise ValueError(
            "groups has a label that is missing, or outside range(num_groups): correct it, or "
            "leave its samples out with where="
        )

    def kept(x: Array) -> Array:
        return library.where(is_clean, x[:-1, ...], math.nan)

    count, weight, pivots, values = averages
    pivots, values = ({name: kept(x) for name, x in part.items()} for part in (pivots, values))
    return Averages(kept(count), kept(weight), pivots, values)


def by_groups(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """The results have the groups where the operands have the samples."""
    # Where nothing is cut into chunks there is a compiler, which shares the trees itself.
    add_up: AddUp = functools.partial(
        segments.add_up, trees=[] if library.chunk < math.inf else None
    )
    add_up = host.add_up_by_group if library is NUMPY else add_up
    arrays, layout = samples_first(library, operands, layout), layout.samples_first()
    results = compute(library, arrays, add_up, layout, report)
    return {name: library.drop_axes(x, layout.pooled) for name, x in results.items()}


def at_once(library: Library, operands: Arrays, *, layout: Layout, report: Report) -> Arrays:
    """Whole-array operations of the array API: complete by itself, for every library."""
    results = compute(library, line_up(library, operands, layout), standard.add_up, layout, report)
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}
