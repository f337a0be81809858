"""A plan for each kind of call on plain tensors or CuPy arrays, which skips all other work.

The first call of a kind is checked and traced. A later one costs a look-up and the kernel, whatever
its sizes: the kind holds only which lengths are equal, which is all that the checks depend on.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends import library_of
from .._base.interrupts import imported
from .._base.shapes import collapsed, without
from .._base.types import Array, Arrays
from .._inputs.arguments import prepare
from .._inputs.placing import samples_of
from .._stats import reports, streaming
from .._stats.means import Covariances
from .._stats.reports import Report
from . import routes
from .summaries import steps_of

_kind_finders: dict[type, Callable[..., Any]] = {}


def planned(
    report: Report,
    y_true: Any,
    y_pred: Any,
    axis: Any,
    weights: Any,
    where: Any,
    nan_policy: Any,
    groups: Any = None,
    num_groups: Any = None,
    baseline: Any = None,
    pooled: Any = False,
    state: Array = None,
) -> Arrays | None:
    """The report's results, or None if the call must take the usual way, which has the errors."""
    if groups is not None or num_groups is not None:
        return None
    if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
        return None
    if (kind_of := _kind_finders.get(type(y_true)) or _kind_finder(y_true)) is _unplanned:
        return None
    arrays = [y_true, y_pred]
    if type(baseline) in (float, int):
        baseline = library_of(y_true).from_host(np.array(baseline, float))
    for x in (weights, where, baseline, state):
        if x is not None:
            arrays.append(x)
    if (kind := kind_of(arrays)) is None:
        return None
    given = (weights is None, where is None, baseline is None)
    key = (report, axis, type(axis), nan_policy, pooled, type(pooled), given, kind)
    try:
        plan = routes.plans[key]
    except TypeError:  # an option is a list
        return None
    except KeyError:
        options = (axis, weights, where, nan_policy, None, None, baseline, pooled)
        plan = routes.plans[key] = _plan(report, arrays, options, state) or _unplanned
    results: Arrays | None = plan(arrays)
    return results


def _unplanned(arrays: Sequence[Array]) -> None:
    return None


def _kind_finder(x: Any) -> Callable[..., Any]:
    """NumPy arrays have no plan here, since small ones take no kernel."""
    if not (library := library_of(x)).has_kernels:
        return _kind_finders.setdefault(type(x), _unplanned)
    memory = library.memory  # which a trace hides, and another device may have
    return _unplanned if memory is None else _kind_finders.setdefault(type(x), memory.kind_of)


def _plan(report: Report, arrays: list[Array], options: tuple[Any, ...], state: Array) -> Any:
    try:
        call = prepare({"y_true": arrays[0], "y_pred": arrays[1]}, *options)
    except (TypeError, ValueError):
        return None
    library, operands, layout = call[:3]
    is_reordered = any(a is not b for a, b in zip(operands.values(), arrays, strict=False))
    if is_reordered or 0 in layout.shape:
        return None
    samples = samples_of(library, operands, layout)
    if state is not None:
        if state.shape != (*samples.outputs, *streaming.SHAPE) or library_of(state) != library:
            return None
        placed = state.reshape(*collapsed(samples.shape, samples.axes), *streaming.SHAPE)
        samples.given["state"] = placed
    everything = samples.together()
    needing = [name for name, x in everything.items() if library.needs_gradient(x)]
    is_loss = needing == ["y_pred"] and report in (reports.FVU, reports.R2)
    if (engine := routes.compiled_engine(library, everything, is_loss)) is None:
        return None

    def plan_of(report: Report) -> Any:
        finish, pooling = steps_of(report, samples, layout.pooled_results)
        return engine.plan_sum(samples, arrays, Covariances(report.terms), finish, pooling)

    if is_loss:
        autograd = imported("sumsq._dispatch.autograd")
        plan = autograd.Loss(engine, samples, layout.merged, report, plan_of)
    else:
        plan = plan_of(report)
    if not layout.pooled:
        return plan
    return functools.partial(
        _unless_many, plan, without(tuple(range(len(layout.shape))), layout.axes)
    )


def _unless_many(plan: Any, outputs: tuple[int, ...], arrays: Sequence[Array]) -> Any:
    shape = arrays[0].shape
    return None if routes.are_many([shape[axis] for axis in outputs]) else plan(arrays)
