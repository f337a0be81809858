"""Tensors that need a gradient: results from an engine, and their derivative as a statistic.

Autograd alone would keep several float64 copies of the data, and walk each back.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._backends import Library
from .._base.samples import Samples
from .._base.shapes import collapsed
from .._base.types import Array, Arrays, Axes
from .._engines.compiled import Compiled, Plan
from .._inputs.arguments import Call
from .._inputs.gathering import move_to
from .._inputs.placing import samples_of
from .._stats import reports
from .._stats.influences import Gradient, ScoreGradient
from .._stats.means import SERIES, Averages
from .._stats.reports import Report
from .._stats.statistic import Finish
from . import routes
from .summaries import finished

_SIGNS = {  # of the derivative of each factor of a term, in each role
    "y_true": {"y": 1, "e": 1, "raw_error": 1},
    "y_pred": {"p": 1, "e": -1, "raw_error": -1},
}


def with_gradient(call: Call, report: Report, summarize: Callable[..., Arrays]) -> Arrays:
    """Autograd follows the report's own formulas, back to the means and covariances."""
    library, operands, layout = call[:3]
    constants = {
        name: x.detach() if isinstance(x, torch.Tensor) else x
        for name, x in operands.items()
        if name != "baseline"
    }
    unpooled = Call(library, constants, layout._replace(pooled=()))
    summary = summarize(unpooled, Report(report.terms, _as_summary))
    samples = samples_of(library, move_to(library, operands), layout)
    given = {k: library.drop_axes(library.cast(x), layout.axes) for k, x in samples.given.items()}
    means = {name: summary.pop(name) for name in report.terms if name not in ("count", "weight")}
    inputs = samples.arrays | summary
    attached = _Means.apply(library, samples, list(inputs), means, *inputs.values())
    summary |= dict(zip(means, attached, strict=True))
    report = report._replace(is_about_zero="forecast" in samples.arrays)
    return finished(library, summary, given, report, layout.pooled_results)


def _as_summary(library: Library, averages: Averages, baseline: Array) -> Arrays:
    return averages.summary()


def _save(context: Any, tensors: Sequence[Array]) -> None:
    context.save_for_backward(*[x.clone() if x.is_inference() else x for x in tensors])


class _Means(torch.autograd.Function):  # type: ignore[misc]
    """Known means, as functions of the samples. The backward pass can be differentiated too."""

    @staticmethod
    def forward(
        context: Any,
        library: Library,
        samples: Samples,
        names: list[str],
        means: Arrays,
        *inputs: Array,
    ) -> tuple[Array, ...]:
        roles = dict.fromkeys(samples.arrays)
        context.static = (library, samples.with_arrays(roles, {}), names, list(means))
        _save(context, [*inputs, *means.values()])
        context.set_materialize_grads(False)
        return tuple(means.values())

    @staticmethod
    def backward(context: Any, *slopes: Array) -> tuple[Array, ...]:
        library, form, names, terms = context.static
        saved = dict(zip(names + terms, context.saved_tensors, strict=True))
        arrays, gradients = {role: saved[role] for role in form.arrays}, {}
        shape = collapsed(tuple(saved["y_true"].shape), form.axes)
        by_term = {term: x for term, x in zip(terms, slopes, strict=True) if x is not None}
        for role in itertools.compress(names, context.needs_input_grad[4:]):
            given = _slopes(saved, by_term, role)
            samples = form.with_arrays(arrays, {k: x.reshape(shape) for k, x in given.items()})
            engine = routes.engine_for(library, samples)
            gradients[role] = engine.map(Gradient(), samples, role)["gradient"]
        return (None,) * 4 + tuple(map(gradients.get, names))


def _slopes(summary: Arrays, by_term: Arrays, role: str) -> Arrays:
    """What `Gradient` is given, by the product rule on each term's factors."""
    given = {"weight": summary["weight"], "slope_1": torch.zeros_like(summary["weight"])}
    for term, slope in by_term.items():
        factors = ("raw_error",) * 2 if term == "mse" else (*term, "1")[:2]
        for own, other in (factors, factors[::-1]):
            if sign := _SIGNS[role].get(own):
                given["slope_" + other] = given.get("slope_" + other, 0) + sign * slope
    for s in SERIES:
        if "slope_" + s in given:
            given |= {"pivot_" + s: summary["pivot_" + s], "mean_" + s: summary[s]}
    return given


@dataclass(frozen=True)
class _WithScale:
    """A score, and the mean square and weight that its gradient needs."""

    score: Finish

    def __call__(self, library: Library, squares: Arrays, given: Arrays) -> Arrays:
        scale = library.stack_last([squares["total"], squares["weight"]], (2,))
        return self.score(library, squares, given) | {"scale": scale}


class Loss:
    """The plan of an `fvu` or `r2` whose predictions alone need a gradient: a kernel each way."""

    def __init__(
        self,
        engine: Compiled,
        samples: Samples,
        merged: Axes,
        report: Report,
        plan_of: Callable[[Report], Plan],
    ) -> None:
        self.engine = engine
        # Pooled outputs share what they are given, so the backward pass takes them as samples.
        self.form = Samples(dict.fromkeys(samples.arrays), {}, merged, samples.omit_nan)
        self.long_axes = [[n > 1 for n in x.shape] for x in samples.arrays.values()]
        self.name, sign = ("fvu", 1.0) if report == reports.FVU else ("r2", -1.0)
        self.gradient = ScoreGradient(sign)
        self.forward = plan_of(report._replace(finish=_WithScale(report.finish)))
        self.backward: dict[Any, Plan] = {}

    def __call__(self, arrays: list[Array]) -> Arrays:
        results = self.forward(arrays)
        results[self.name] = _apply_loss(arrays[1], self, arrays, results)
        return results

    def gradient_of(self, arrays: Sequence[Array], slope: Array) -> Array:
        """`arrays` are the samples' own, and then the scale."""
        arrays = [*arrays, slope]  # saved tensors may come back in another layout
        if torch.is_grad_enabled() or (kind := self.engine.memory.kind_of(arrays)) is None:
            found = self.engine.others.map(self.gradient, self._samples(arrays), "y_pred")
            return found["gradient"].reshape(arrays[1].shape)
        if (plan := self.backward.get(kind)) is None:
            plan = self.engine.plan_map(self._samples(arrays), arrays, self.gradient, "y_pred")
            self.backward[kind] = plan
        return plan(arrays)["gradient"]

    def _samples(self, arrays: Sequence[Array]) -> Samples:
        shape = tuple(arrays[0].shape)
        placed = [
            [n if is_long else 1 for n, is_long in zip(shape, own, strict=True)]
            for own in self.long_axes
        ]
        own = dict(zip(self.form.arrays, map(torch.reshape, arrays, placed), strict=True))
        outputs = collapsed(shape, self.form.axes)
        given = {"scale": arrays[-2].reshape(*outputs, 2), "slope": arrays[-1].reshape(outputs)}
        return self.form.with_arrays(own, given)


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, y_pred: Array, loss: Loss, arrays: list[Array], known: Arrays
    ) -> Array:
        context.loss = loss
        _save(context, [*arrays[: len(loss.long_axes)], known["scale"]])
        return known[loss.name]

    @staticmethod
    def backward(context: Any, slope: Array) -> tuple[Array, None, None, None]:
        return context.loss.gradient_of(context.saved_tensors, slope), None, None, None


# `Function.apply` first looks for the transforms of torch.func, which a plan has ruled out.
_apply_loss = super(torch.autograd.Function, _Loss).apply
