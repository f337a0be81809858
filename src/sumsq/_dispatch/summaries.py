"""The report on a call's samples, or on a state's."""

from typing import Any

from .._backends import NUMPY, Library
from .._base.interrupts import imported
from .._base.samples import Samples
from .._base.types import Array, Arrays, Axes
from .._engines.interface import Pooling
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.placing import samples_of
from .._stats import streaming, wide
from .._stats.means import Covariances
from .._stats.reports import InFloat32, Report, merged_with_state
from .._stats.statistic import Finish, as_it_is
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
    finish, pooling = steps_of(report, samples, layout.pooled_results)
    if is_narrowed := library.is_double and not owner.is_double:
        finish = InFloat32(finish)
        pooling = pooling and Pooling(pooling.axes, InFloat32(pooling.finish))
    engine = routes.in_bounded_memory(engine, samples, pooling is not None)
    if report.joins_groups:
        results = finish(library, engine.sum(Covariances(report.terms), samples), {})
    else:
        results = engine.sum(Covariances(report.terms), samples, finish, pooling)
    if is_narrowed and "packed" in results:
        return {"packed": streaming.in_float32(results["packed"])}
    return wide.with_true_weight(library, results, power) if is_wide else results


def steps_of(
    report: Report, samples: Samples | None, pooled: Axes
) -> tuple[Finish, Pooling | None]:
    """What an engine does for each output, and then with those that are pooled."""
    is_about_zero = report.is_about_zero or (samples is not None and "forecast" in samples.arrays)
    finish = as_it_is if pooled else report.finish
    each: Any = Report(report.terms, report.derive, finish, is_about_zero)
    return each, Pooling(pooled, report.finish) if pooled else None


def finished(
    library: Library, summary: Arrays, given: Arrays, report: Report, pooled: Axes
) -> Arrays:
    """The report on a summary that is at hand, in the library's own operations."""
    finish, pooling = steps_of(report, None, pooled)
    results = finish(library, summary, given)
    return routes.array_engine(library).pool(results, pooling) if pooling else results


def from_state(
    library: Library, packed: Array, *baseline: Array, pooled: Axes, report: Report
) -> Arrays:
    """The report on a state's samples. A baseline, or each part, has the outputs' axes."""
    return library.by_outputs(
        _from_state, packed.ndim - 2, pooled, packed, *baseline, pooled=pooled, report=report
    )


def _from_state(
    library: Library, packed: Array, *baseline: Array, pooled: Axes, report: Report
) -> Arrays:
    averages = streaming.unpack(library, packed)
    given = {"baseline": library.cast(baseline[0])} if baseline else {}
    if baseline[1:]:  # rounded to two parts as the means are, so that equal ones differ by 0
        averages = wide.shifted(library, averages, {}, baseline[:2])
        given = {"baseline": library.full((), 0.0)}
    results = finished(library, averages.summary(), given, report, pooled)
    return {name: library.unwrap(x) for name, x in results.items()}


def merge_states(library: Library, a: Array, b: Array) -> Array:
    """`streaming.merge`, as one kernel where there is a compiler. All ways give the same bits."""
    if (engine := routes.merging_engine(library, a, b)) is None:
        return library.by_outputs(streaming.merge, a.ndim - 2, (), a, b)
    return library.run(
        lambda _: engine.apply(merged_with_state, {"state": a, "other": b}, a.ndim - 2)["packed"]
    )
