"""The report on a call's samples, or on a state's."""

from typing import Any

from .._backends import NUMPY, Library
from .._base.interrupts import imported
from .._base.samples import Samples
from .._base.types import Array, Arrays, Axes
from .._engines.interface import Steps
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.placing import samples_of
from .._stats import streaming, wide
from .._stats.means import Covariances
from .._stats.reports import InFloat32, Report
from .._stats.statistic import as_it_is
from . import centred, routes


def summarize(call: Call, report: Report) -> Arrays:
    """The report's results, in the call's library."""
    library, operands, layout = call[:3]
    if library.is_lazy:
        return _report(library, operands, layout=layout, report=report, owner=library)
    if routes.has_own_gradient(library, operands, layout.num_groups):
        found: Arrays = imported("sumsq._dispatch.autograd").with_gradient(call, report, summarize)
        return found
    return routes.run(library, _report, operands, layout=layout, report=report, owner=library)


def _report(
    library: Library, operands: Arrays, *, layout: Layout, report: Report, owner: Library
) -> Arrays:
    """`owner` is the library whose arrays these are, or are views of."""
    samples = samples_of(library, operands, layout)
    engine = routes.engine_for(library, samples, is_in_loop=owner is not NUMPY)
    if is_wide := wide.is_wide(operands):
        samples, report, power = centred.for_report(library, samples, report)
    steps, statistic = steps_of(report, samples, layout.pooled_results), Covariances(report.terms)
    if is_narrowed := library.is_double and not owner.is_double:
        steps = Steps(InFloat32(steps.each), steps.pooled, InFloat32(steps.last))
    engine = routes.in_bounded_memory(engine, samples, bool(steps.pooled))
    if report.joins_groups:
        results = steps.each(library, engine.sum(statistic, samples), {})
    else:
        results = engine.sum(statistic, samples, steps)
    if is_narrowed and "packed" in results:
        return {"packed": streaming.in_float32(results["packed"])}
    return wide.with_true_weight(library, results, power) if is_wide else results


def steps_of(report: Report, samples: Samples | None, pooled: Axes) -> Steps:
    is_about_zero = report.is_about_zero or (samples is not None and "forecast" in samples.arrays)
    finish = as_it_is if pooled else report.finish
    each: Any = Report(report.terms, report.derive, finish, is_about_zero)
    return Steps(each, pooled, report.finish)


def finished(
    library: Library, summary: Arrays, given: Arrays, report: Report, pooled: Axes
) -> Arrays:
    """The report on a summary that is at hand, in the library's own operations."""
    steps = steps_of(report, None, pooled)
    return routes.array_engine(library).pool(steps.each(library, summary, given), steps)


def from_state(
    library: Library, packed: Array, *baseline: Array, pooled: Axes, report: Report
) -> Arrays:
    """The report on a state's samples. A baseline, or each part, has the outputs' axes."""
    averages = streaming.unpack(library, packed)
    given = {"baseline": library.cast(baseline[0])} if baseline else {}
    if baseline[1:]:  # rounded to two parts as the means are, so that equal ones differ by 0
        averages = wide.shifted(library, averages, {}, baseline[:2])
        given = {"baseline": library.full((), 0.0)}
    results = finished(library, averages.summary(), given, report, pooled)
    return {name: library.unwrap(x) for name, x in results.items()}
