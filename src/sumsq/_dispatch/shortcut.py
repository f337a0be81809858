"""A plan for each kind of call on arrays that a kernel can read, which skips all other work.

The first call of a kind is checked and traced. A later one costs a look-up and the kernel, whatever
its sizes: the kind holds only which lengths are equal, which is all that the checks depend on.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._backends.memory import pattern_of
from .._base.interrupts import imported
from .._base.samples import Samples
from .._base.shapes import collapsed, picker, without
from .._base.types import Array, Arrays, Shape
from .._engines.interface import Steps
from .._inputs.arguments import prepare
from .._inputs.placing import samples_of
from .._stats import reports, streaming
from .._stats.means import Covariances
from .._stats.reports import Report
from .._stats.statistic import Total
from . import routes
from .summaries import steps_of

_kind_finders: dict[type, Callable[..., Any]] = {}


def planned(
    report: Report, y_true: Any, y_pred: Any, options: tuple[Any, ...], state: Array = None
) -> Arrays | None:
    """The report's results, or None if the call must take the usual way, which has the errors.

    With a `state`, they include it as "packed", with the samples added.
    """
    if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
        return None
    if (kind_of := _kind_finders.get(type(y_true)) or _kind_finder(y_true)) is _unplanned:
        return None
    axis, weights, where, nan_policy, groups, num_groups, baseline, pooled = options
    arrays = [y_true, y_pred]
    if type(baseline) in (float, int):
        baseline = library_of(y_true).from_host(np.array(baseline, float))
    for x in (weights, where, groups, baseline, state):
        if x is not None:
            arrays.append(x)
    if (kind := kind_of(arrays)) is None:
        return None
    given: Any = (weights is None, where is None, baseline is None)
    if groups is not None or num_groups is not None:
        if groups is None or type(num_groups) is not int:
            return None
        given = given, pattern_of((num_groups, *[n for x in arrays for n in x.shape]))
    key = (report, axis, type(axis), nan_policy, pooled, type(pooled), given, kind)
    try:
        plan = routes.plans[key]
    except TypeError:  # an option is a list
        return None
    except KeyError:
        options = (*options[:6], baseline, pooled)
        plan = routes.plans[key] = _plan(report, arrays, options, state) or _unplanned
    results: Arrays | None = plan(arrays) if groups is None else plan(arrays, num_groups)
    return results


def merge_states(library: Library, a: Array, b: Array) -> Array:
    """`streaming.merge`, as one kernel where there is a compiler. All ways give the same bits."""
    kind = (memory := library.memory) and memory.kind_of((a, b))
    if not (plan := kind and routes.plans.get(kind)):
        if not (kind and (engine := routes.merging_engine(library, a, b))):
            return routes.by_outputs(library, streaming.merge, a.ndim - 2, (), a, b)
        # No term reads a sample: one state's fields stand for them, to give the outputs' shape.
        given = {"state": a[..., None, None, :, :], "other": b[..., None, None, :, :]}
        samples = Samples({"y_true": a}, given, (a.ndim - 2, a.ndim - 1))
        plan = routes.plans[kind] = engine.plan_sum(samples, (a, a, b), Total(()), Steps(_merged))
    return plan((a, a, b))["packed"]


def _merged(library: Library, summary: Arrays, given: Arrays) -> Arrays:
    return {"packed": streaming.merge(library, given["state"], given["other"])}


def _unplanned(*arguments: Any) -> None:
    return None


def _kind_finder(x: Any) -> Callable[..., Any]:
    if not (library := library_of(x)).has_kernels:
        return _kind_finders.setdefault(type(x), _unplanned)
    if (memory := library.memory) is None:  # a trace hides it, and another device may have one
        return _unplanned

    def on_host(arrays: Sequence[Array]) -> Any:
        is_worth_it = type(arrays[0]) is np.ndarray and not routes.is_small(NUMPY, arrays[0].size)
        return memory.kind_of(arrays) if is_worth_it else None

    return _kind_finders.setdefault(type(x), on_host if library is NUMPY else memory.kind_of)


def _plan(report: Report, arrays: list[Array], options: tuple[Any, ...], state: Array) -> Any:
    try:
        library, operands, layout, *_ = prepare(
            {"y_true": arrays[0], "y_pred": arrays[1]}, *options
        )
    except (TypeError, ValueError):  # which the usual way raises, in the caller's own terms
        return None
    samples = samples_of(library, operands, layout)
    read = [operands[name] for name in (*samples.arrays, *samples.given)]
    if [*map(id, read)] != [id(x) for x in arrays if x is not state] or 0 in layout.shape:
        return None  # an argument had to be converted or moved, or there is nothing to read
    if samples.groups and "forecast" in samples.arrays:  # which `arrays` has after the groups
        return None
    if state is not None:
        is_fitting = state.shape == (*samples.groups, *samples.outputs, *streaming.SHAPE)
        if not is_fitting or library_of(state) != library or (samples.groups and samples.axes[0]):
            return None
        placed = (*samples.groups, *collapsed(samples.shape, samples.axes)[len(samples.groups) :])
        samples.given["state"] = state.reshape(*placed, *streaming.SHAPE)
    is_loss = routes.is_loss(library, samples, report)
    engine = routes.compiled_engine(library, samples.together(), is_loss)
    if engine is None or not routes.serves_groups(engine, samples):
        return None

    def plan_of(report: Report) -> Any:
        steps, terms = steps_of(report, samples, layout.pooled_results), report.terms
        if state is not None and report is not reports.UPDATE:
            steps, terms = steps._replace(each=reports.WithUpdate(steps.each)), reports.UPDATE.terms
        return engine.plan_sum(samples, arrays, Covariances(terms), steps)

    if is_loss:
        autograd = imported("sumsq._dispatch.autograd")
        plan = autograd.Loss(engine, samples, layout.merged, report, plan_of)
    else:
        plan = plan_of(report)
    if not layout.pooled or samples.groups:
        return plan
    outputs = without(tuple(range(len(layout.shape))), layout.axes)
    return functools.partial(_unless_many, plan, picker(outputs))


def _unless_many(plan: Any, outputs_of: Callable[[Shape], Shape], arrays: Sequence[Array]) -> Any:
    return None if routes.are_many(outputs_of((*arrays[0].shape,))) else plan(arrays)
