"""Confidence intervals by the delta method: one more pass adds up each sample's influence."""

import functools
import math
import numbers
import statistics
from typing import Any, NamedTuple

import numpy as np

from . import _statistics, _table
from ._centring import Averages
from ._inputs import containers
from ._inputs.arguments import Call, prepare
from ._inputs.axes import Layout
from ._inputs.gathering import move_to
from ._inputs.labelled import labelled
from ._inputs.placing import samples_first
from ._libraries import NUMPY, Library, library_of
from ._reports import Report
from ._routes.summarize import summarize
from ._static import refuse_tuple_arithmetic
from ._terms import FVU_TERMS, keep_and_weight
from ._types import Array, Arrays, Axes, Axis, NanPolicy, Pooled


class Interval(NamedTuple):
    """An estimate for each output, with the bounds of its confidence interval.

    Each is labelled as the result of `fvu` is.
    """

    estimate: Array
    low: Array
    high: Array

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_tuple_arithmetic  # type: ignore[misc]

    def __str__(self) -> str:
        if np.ndim(self.low) or (tables := self._tables()) is None:
            return _table.as_text(self)
        return "{} ({} to {})".format(*tables[0].rows[0][1:])

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, containers.unwrapped(self.low))

    def _tables(self) -> list[_table.Table] | None:
        arrays = {name: containers.unwrapped(x) for name, x in self._asdict().items()}
        if (values := _table.on_host(arrays)) is None:
            return None
        along = [x if x is None else list(x) for x in containers.axis_labels(self.low)]
        return [_table.grid("output", {k: np.asarray(x) for k, x in values.items()}, along)]


def interval(
    y_true: Any,
    y_pred: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A large-sample confidence interval for the FVU of held-out predictions.

    Args:
        y_true: The target.
        y_pred: The predictions.
        level: The share of such intervals that should hold the true value.
        clusters: A label for each sample, such as its year or document, where samples with one
            label depend on each other. Labels on a device must be integers.

    The other arguments are those of `decompose`.
    """
    given = {"y_true": y_true, "y_pred": y_pred}
    options = (axis, weights, where, nan_policy, None, None, baseline, pooled)
    return _interval(given, ("y_pred",), level, clusters, options)


def compare(
    y_true: Any,
    pred_a: Any,
    pred_b: Any,
    *,
    level: float = 0.95,
    clusters: Any = None,
    axis: Axis = "auto",
    weights: Any = None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    baseline: Any = None,
    pooled: Pooled = False,
) -> Interval:
    """A paired interval for `FVU(pred_a) - FVU(pred_b)`: below 0, model A is the better.

    The other arguments are those of `interval`.
    """
    given = {"y_true": y_true, "pred_a": pred_a, "pred_b": pred_b}
    options = (axis, weights, where, nan_policy, None, None, baseline, pooled)
    return _interval(given, ("pred_a", "pred_b"), level, clusters, options)


class Plan(NamedTuple):
    models: tuple[str, ...]  # the operands that hold predictions
    layout: Layout
    level: float
    bins: int | None  # for clusters that are numbered already: a last one is for missing labels

    @property
    def pooled(self) -> Axes:
        return self.layout.samples_first().pooled


def _interval(
    given: Arrays, models: tuple[str, ...], level: float, clusters: Any, options: tuple[Any, ...]
) -> Interval:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
    given = given if clusters is None else given | {"clusters": clusters}
    library, operands, layout, labels, _ = call = prepare(given, *options)
    bins = None if labels is None else len(labels) + 1
    if clusters is not None and library_of(operands["clusters"]).is_lazy:
        raise TypeError("clusters must not be lazy: pass clusters.compute()")

    def first_pass(model: str) -> Arrays:
        roles = {k: k for k in operands if k not in (*models, "clusters")} | {"y_pred": model}
        shapes = tuple([(role, dict(layout.shapes)[name]) for role, name in roles.items()])
        own = {role: operands[name] for role, name in roles.items()}
        return summarize(Call(library, own, layout._replace(shapes=shapes, pooled=())), _CENTRES)

    known, plan = [first_pass(model) for model in models], Plan(models, layout, float(level), bins)
    operands = {name: x for name, x in operands.items() if name != "baseline"}
    if library.is_lazy:
        found = _second_pass_by_chunks(library, operands, known, plan)
    elif (views := library.host_views(operands)) is not None:
        found = NUMPY.run(_second_pass, views, list(map(library.host_views, known)), plan=plan)
        found = {name: library.from_host(x) for name, x in found.items()}
    else:
        found = library.run(_second_pass, move_to(library, operands), known, plan=plan)
    series = (given["y_true"], given[models[0]], None)
    return Interval(**{name: labelled(x, name, call, *series) for name, x in found.items()})


def _with_centre(library: Library, averages: Averages, baseline: Array | None) -> Arrays:
    squares = _statistics.fvu_squares(library, averages, baseline)
    zeros = library.full(squares["total"].shape, 0.0)
    centre = (averages.pivots["y"], averages.values["y"]) if baseline is None else (baseline, 0.0)
    squares = squares | {"pivot": centre[0], "offset": centre[1]}
    return {name: x + zeros for name, x in squares.items()}


_CENTRES = Report(FVU_TERMS, _with_centre)


def _scores(library: Library, *known: Arrays, pooled: Axes) -> Arrays:
    """What the first passes found, with an axis for the samples, and pooled."""
    squares = {k: known[0][k][None, ...] for k in ("weight", "total")}
    squares = squares | {f"residual{k}": own["residual"][None, ...] for k, own in enumerate(known)}
    squares = _statistics.pool(library, squares, pooled)
    residual = squares["residual0"] - squares["residual1"] if known[1:] else squares["residual0"]
    return {
        "estimate": _statistics.ratio(library, residual, squares["total"]),
        "total": squares["total"],
        "weight": squares["weight"],
    } | {k: known[0][k][None, ...] for k in ("pivot", "offset")}


def _influences(library: Library, samples: Arrays, found: Arrays, plan: Plan) -> Array:
    """For each sample, or each cluster: how it moves the estimate, and whether it counts."""
    xp = library.xp
    labels = samples.get("clusters")
    samples = library.cast_operands({k: x for k, x in samples.items() if k != "clusters"})
    keep, weight = keep_and_weight(samples, library.where, plan.layout.omit_nan)

    def kept(name: str) -> Array:
        return samples[name] if keep is None else library.where(keep, samples[name], 0.0)

    y, *models = map(kept, ("y_true", *plan.models))
    deviation = y - kept("forecast") if "forecast" in samples else y
    deviation = deviation - found["pivot"] - found["offset"]
    errors = [y - pred for pred in models]
    square = (models[1] - models[0]) * (errors[0] + errors[1]) if models[1:] else errors[0] ** 2
    # An undefined output goes on with harmless numbers, so that its gradient is 0.
    estimate, total, total_weight = (
        library.where(_statistics.in_range(library, found["total"]), found[name], 1.0)
        for name in ("estimate", "total", "weight")
    )
    influence = library.divide(square - estimate * deviation**2, total)
    influence = influence * library.divide(1.0 if keep is None else weight, total_weight)
    if not models[1:]:  # on its logarithm
        influence = influence / library.where(estimate != 0, estimate, 1.0)
    counts = xp.ones_like(y) if keep is None else xp.broadcast_to(library.cast(keep), y.shape)
    both = xp.stack(
        [influence if keep is None else library.where(keep, influence, 0.0), counts], axis=-1
    )
    both = xp.sum(both, axis=plan.pooled, keepdims=True) if plan.pooled else both
    if labels is None:
        return both
    assert plan.bins is not None
    labels = xp.astype(xp.reshape(labels, (-1,)), library.index_dtype)
    return library.sum_by_index(both, xp.where(labels < 0, plan.bins - 1, labels), plan.bins)


def _squared(library: Library, units: Array) -> Array:
    """Over independent units, the sums of: the squared influences, 1, and the influences."""
    xp, influence = library.xp, units[..., 0]
    terms = (influence * influence, library.cast(units[..., 1] > 0), influence)
    return xp.stack([xp.sum(x, axis=0, keepdims=True) for x in terms], axis=-1)


def _second_pass(library: Library, operands: Arrays, known: list[Arrays], *, plan: Plan) -> Arrays:
    found = _scores(library, *known, pooled=plan.pooled)
    return _bounds(library, _sums(library, operands, found, plan), found, plan=plan)


def _second_pass_by_chunks(
    library: Library, operands: Arrays, known: list[Arrays], plan: Plan
) -> Arrays:
    from ._libraries.dask import from_delayed
    from ._routes import chunks

    found = library.run(_scores, *known, pooled=plan.pooled)

    def sums_of_chunk(chunk: Arrays, found: Arrays) -> Array:
        own, operands, layout = chunks.call_on(chunk, plan.layout)[:3]
        operands = move_to(own, operands)
        return own.run(_sums, operands, found, plan._replace(layout=layout))

    arrays = chunks.lined_up(operands, plan.layout)
    sums = chunks.fold_chunks(arrays, plan.layout.axes, sums_of_chunk, sum, found)
    like = np.zeros((plan.bins or 1, *found["estimate"].shape[1:], 2 if plan.bins else 3))
    return library.run(_bounds, from_delayed(sums, like), found, plan=plan)


def _sums(library: Library, operands: Arrays, found: Arrays, plan: Plan) -> Array:
    """The `_squared` influences; for numbered clusters, their `_influences`, which can be added."""
    xp, samples = library.xp, samples_first(library, operands, plan.layout)
    size, *outputs = samples["y_true"].shape
    if "clusters" in samples and plan.bins is None:  # number them without reading them
        labels = xp.astype(xp.reshape(samples["clusters"], (-1,)), library.index_dtype)
        samples["clusters"] = xp.searchsorted(xp.sort(labels), labels)
        return _squared(library, _influences(library, samples, found, plan._replace(bins=size + 1)))
    rows = max(library.chunk / max(1, math.prod(outputs)), 4 * (plan.bins or 1))
    parts = (_influences(library, chunk, found, plan) for chunk in library.chunks(samples, rows))
    if plan.bins is None:
        parts = (_squared(library, part) for part in parts)
    return functools.reduce(xp.add, parts)


def _bounds(library: Library, sums: Array, found: Arrays, *, plan: Plan) -> Arrays:
    xp, estimate = library.xp, found["estimate"]
    if plan.bins is not None:
        is_labelled = sums[-1:, ..., 1:] == 0
        if library.can_look and not library.surely(is_labelled):
            raise ValueError(
                "clusters has a missing label: correct it, or leave it out with where="
            )
        sums = library.where(is_labelled, _squared(library, sums), math.nan)
    squares, units, total = (sums[..., k] for k in range(3))
    is_defined = xp.isfinite(estimate) & (units > 1)
    squares, units, centre = (library.where(is_defined, x, 2.0) for x in (squares, units, estimate))
    error = _statistics.root(library, squares * (units / (units - 1)))
    half = _t_quantile(library, plan.level, units - 1) * error
    if len(plan.models) == 1:
        low, high = centre * xp.exp(-half), centre * xp.exp(half)
    else:
        # The influences add up to what rounding took from the difference of two like scores.
        low, high = centre + total - half, centre + total + half
        estimate = library.where(is_defined, centre + total, estimate)
    low, high = (library.where(is_defined, x, math.nan) for x in (low, high))
    results = {"estimate": estimate, "low": low, "high": high}
    return {name: library.drop_axes(x, (0, *plan.pooled)) for name, x in results.items()}


def _t_quantile(library: Library, level: float, freedom: Array) -> Array:
    """Exact below three degrees of freedom; then Fisher's series, within 0.2% at level 0.95."""
    z = statistics.NormalDist().inv_cdf((1 + level) / 2)
    terms = (
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (z**3 + z) / 4,
        z,
    )
    series = functools.reduce(lambda total, term: total / freedom + term, terms)
    series = library.where(freedom != 2, series, level * math.sqrt(2 / (1 - level**2)))
    return library.where(freedom != 1, series, math.tan(math.pi * level / 2))
