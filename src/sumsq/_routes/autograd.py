"""Large tensors that need a gradient: averages from the fast engines, and their derivative.

Autograd alone would keep several float64 copies of the data, and walk each back.
"""

import math
from typing import Any

import torch

from .._centring import Averages
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import move_to
from .._inputs.placing import line_up
from .._libraries import Library
from .._reports import Report
from .._shapes import collapsed
from .._terms import SERIES, keep_and_weight, series
from .._types import Array, Arrays
from .summarize import summarize

_SIGNS = {"y_true": {"y": 1, "e": 1, "r": 1}, "y_pred": {"p": 1, "e": -1, "r": -1}}


def summarize_with_gradient(call: Call, report: Report) -> Arrays:
    library, operands, layout = call[:3]
    with torch.no_grad():
        samples = {name: x for name, x in operands.items() if name != "baseline"}
        unpooled = Call(library, samples, layout._replace(pooled=()))
        found = summarize(unpooled, Report(report.terms, _flatten))
    arrays = line_up(library, move_to(library, operands), layout)
    shape = collapsed(arrays["y_true"].shape, layout.axes)
    found = {name: x.reshape(shape) for name, x in found.items()}
    baseline = library.cast(arrays.pop("baseline")) if "baseline" in arrays else None

    names = [name for name in report.terms if name not in ("count", "weight")]
    inputs = arrays | {name: x for name, x in found.items() if name not in names}
    known = {name: found[name] for name in names}
    values = _Attach.apply(library, layout, list(inputs), known, *inputs.values())
    pivots = {s: found["pivot_" + s] for s in SERIES if s in names}
    averages = Averages(
        found["count"], found["weight"], pivots, dict(zip(names, values, strict=True))
    )
    baseline = library.full((), 0.0) if "forecast" in arrays else baseline
    results = report.of(library, averages, baseline, layout.pooled)
    return {name: library.drop_axes(x, layout.merged) for name, x in results.items()}


def _flatten(library: Library, averages: Averages, baseline: Array) -> Arrays:
    zeros = library.full(averages.values["yy"].shape, 0.0)
    found = {"count": averages.count + zeros, "weight": averages.weight + zeros}
    return found | averages.values | {"pivot_" + s: x for s, x in averages.pivots.items()}


class _Attach(torch.autograd.Function):  # type: ignore[misc]
    """Known averages, as functions of the samples. The backward pass can be differentiated too."""

    @staticmethod
    def forward(
        context: Any,
        library: Library,
        layout: Layout,
        roles: list[str],
        known: Arrays,
        *inputs: Array,
    ) -> tuple[Array, ...]:
        values = tuple([x.clone() for x in known.values()])
        context.static = (library, layout, roles, list(known))
        context.save_for_backward(*[x.clone() if x.is_inference() else x for x in inputs], *values)
        context.set_materialize_grads(False)
        return values

    @staticmethod
    def backward(context: Any, *slopes: Array) -> tuple[Array, ...]:
        library, layout, roles, names = context.static
        saved = dict(zip(roles + names, context.saved_tensors, strict=True))
        wanted = [r for r, needs in zip(roles, context.needs_input_grad[4:], strict=True) if needs]
        by_term = {name: x for name, x in zip(names, slopes, strict=True) if x is not None}

        y = saved["y_true"]
        axis = max(layout.axes, key=y.shape.__getitem__)
        step = max(8, int(library.chunk) // 2 * y.shape[axis] // y.numel())
        parts: dict[str, list[Array]] = {role: [] for role in wanted}
        for part in range(math.ceil(y.shape[axis] / step)):
            index = (*[slice(None)] * axis, slice(part * step, (part + 1) * step))
            chunk = {name: x[index] if x.shape[axis] > 1 else x for name, x in saved.items()}
            for role, x in _gradients(library, chunk, by_term, wanted, layout.omit_nan).items():
                parts[role].append(x.to(saved[role].dtype).expand(chunk[role].shape))
        gradients = {role: torch.cat(x, axis) if x[1:] else x[0] for role, x in parts.items()}
        return (None,) * 4 + tuple(map(gradients.get, roles))


def _gradients(
    library: Library, chunk: Arrays, by_term: Arrays, wanted: list[str], omit_nan: bool
) -> Arrays:
    """A mean moves by a sample's weight, and a mean product by that times its other factor."""
    sample = library.cast_operands(chunk)
    keep, weight = keep_and_weight(sample, library.where, omit_nan)
    total = library.where(sample["weight"] != 0, sample["weight"], 1.0)
    if keep is None:
        by_term = {name: slope / total for name, slope in by_term.items()}
    else:
        weight = weight / total
        for name in sample.keys() & {"y_true", "y_pred", "forecast"}:
            sample[name] = library.where(keep, sample[name], 0.0)

    def factor(s: str) -> Array:
        (value,) = series(sample, ["rr" if s == "r" else s]).values()
        return value if s == "r" else value - sample["pivot_" + s] - sample[s]

    gradients = {}
    for role in wanted:
        by_factor: Arrays = {}  # "" stands for 1
        for name, slope in by_term.items():
            for own, other in ((name[0], name[1:]), (name[1:], name[0])):
                if sign := _SIGNS[role].get(own):
                    by_factor[other] = by_factor.get(other, 0) + sign * slope
        terms = [slope * factor(s) if s else slope for s, slope in by_factor.items()]
        rate = sum(terms[1:], terms[0]) if terms else torch.zeros_like(total)
        gradients[role] = rate if keep is None else library.where(keep, weight * rate, 0.0)
    return gradients
