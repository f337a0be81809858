"""Large tensors that need a gradient: averages from the fast engines, and their derivative.

Autograd alone would keep several float64 copies of the data, and walk each back.
"""

import itertools
from typing import Any

import numpy as np
import torch

from .._core.centring import Averages
from .._core.influences import Gradient, centre_for_shares
from .._core.reports import Report
from .._core.terms import SERIES
from .._engines import host, tiling
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import move_to
from .._inputs.placing import line_up
from .._libraries import NUMPY, Library
from .._libraries.torch import from_numpy
from .._shapes import collapsed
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
    baseline = library.full((), 0.0) if "forecast" in arrays else None
    if "baseline" in arrays:
        baseline = library.drop_axes(library.cast(arrays.pop("baseline")), layout.axes)

    known = {name: found.pop(name) for name in report.terms if name not in ("count", "weight")}
    inputs = arrays | found
    values = _Attach.apply(library, layout, list(inputs), known, *inputs.values())
    pivots = {s: found["pivot_" + s] for s in SERIES if s in known}
    averages = Averages(
        found["count"], found["weight"], pivots, dict(zip(known, values, strict=True))
    )
    pooled = tuple([axis - 1 for axis in layout.samples_first().pooled])
    results = report.of(library, averages, baseline, pooled)
    return {name: library.drop_axes(x, pooled) if pooled else x for name, x in results.items()}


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
        context.static = (library, layout, roles, list(known))
        inputs = tuple([x.clone() if x.is_inference() else x for x in inputs])
        context.save_for_backward(*inputs, *known.values())
        context.set_materialize_grads(False)
        return tuple(known.values())

    @staticmethod
    def backward(context: Any, *slopes: Array) -> tuple[Array, ...]:
        library, layout, roles, names = context.static
        saved = dict(zip(roles + names, context.saved_tensors, strict=True))
        saved |= {"by_" + name: x for name, x in zip(names, slopes, strict=True) if x is not None}
        gradients = {}
        for role in itertools.compress(roles, context.needs_input_grad[4:]):
            found = _fused(library, saved, role, layout)
            gradients[role] = _by_chunks(library, saved, role, layout) if found is None else found
        return (None,) * 4 + tuple(map(gradients.get, roles))


def _operands(library: Library, saved: Arrays, role: str, layout: Layout) -> Arrays:
    """The samples, and the centre that `Gradient` needs."""
    centre = centre_for_shares(library, saved["weight"])
    centre["output_slope_1"] = library.full(saved["weight"].shape, 0.0)
    for term in [name[3:] for name in saved if name.startswith("by_")]:
        for own, other in ((term[0], term[1:] or "1"), (term[1:], term[0])):
            if sign := _SIGNS[role].get(own):
                key, slope = "output_slope_" + other, sign * saved["by_" + term]
                centre[key] = centre[key] + slope if key in centre else slope
    for s in SERIES:
        if "output_slope_" + s in centre:
            centre |= {"pivot_" + s: saved["pivot_" + s], "output_mean_" + s: saved[s]}
    shape = collapsed(layout.shape, layout.axes)
    samples = {name: saved[name] for name, _ in layout.shapes if name in saved}
    return samples | {name: x.reshape(shape) for name, x in centre.items()}


@np.errstate(all="ignore")
def _fused(library: Library, saved: Arrays, role: str, layout: Layout) -> Array:
    """In one pass that nothing differentiates, where the fused engine serves."""
    views = library.host_views(saved)
    if views is None or saved[role].itemsize == 1 or not (fused := host.fused_engine()):
        return None
    gradient = np.empty_like(views[role])
    arrays = _operands(NUMPY, views, role, layout) | {"gradient": gradient}
    arrays, ordered, _ = tiling.in_memory_order(arrays, layout)
    if not fused.serves(arrays):
        return None
    fused.add_up(Gradient(layout.omit_nan), arrays, ordered.axes)
    return from_numpy(gradient)


def _by_chunks(library: Library, saved: Arrays, role: str, layout: Layout) -> Array:
    operands, like = _operands(library, saved, role, layout), saved[role]
    axis = max(layout.axes, key=like.shape.__getitem__)
    step, parts = max(8, int(library.chunk) // 2 * like.shape[axis] // like.numel()), []
    for start in range(0, like.shape[axis], step):
        index = (*[slice(None)] * axis, slice(start, start + step))
        chunk = {name: x[index] if x.shape[axis] > 1 else x for name, x in operands.items()}
        gradient = Gradient(layout.omit_nan).of(library.cast_operands(chunk), library.where)
        parts.append(gradient.to(like.dtype).expand(chunk[role].shape))
    return torch.cat(parts, axis) if parts[1:] else parts[0]
