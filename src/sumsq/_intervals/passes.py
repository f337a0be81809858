"""A first pass finds the estimate, and a second how far leaving out each unit moves it."""

import functools
import math

from .._backends import NUMPY, Library
from .._base.samples import Samples
from .._base.shapes import collapsed
from .._base.types import Arrays, Axes
from .._dispatch import centred, routes
from .._dispatch.summaries import steps_of
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.labels import factorize
from .._inputs.placing import samples_of
from .._stats import wide
from .._stats.jackknife import Removal
from .._stats.means import DIFFERENCES, FVU_TERMS, Covariances
from .._stats.reports import Report
from . import clusters, estimates, groups, labels, units
from .estimates import Plan

_CENTRES = Report(FVU_TERMS, estimates.with_centre)


def from_samples(call: Call, plan: Plan) -> Arrays:
    """The fields of an `Interval`, and the number of "units"."""
    library, operands, layout = call[:3]
    if library.is_lazy:
        return _from_operands(library, operands, layout=layout, plan=plan)
    return routes.run(library, _from_operands, operands, layout=layout, plan=plan)


def _from_operands(library: Library, operands: Arrays, *, layout: Layout, plan: Plan) -> Arrays:
    samples = samples_of(library, operands, layout)
    if "clusters" in operands and plan.clusters is None:
        samples, plan = _numbered(library, samples, plan)
    if layout.num_groups is None:
        return _two_passes(library, plan, samples, layout.pooled)
    each = functools.partial(_two_passes, library, plan)
    return groups.for_each(library, each, samples, layout, keep_places=plan.lags > 0)


def _numbered(library: Library, samples: Samples, plan: Plan) -> tuple[Samples, Plan]:
    """A few labels on the host get their codes here. Others stay as they are."""
    found = samples.arrays["clusters"]
    if library is not NUMPY:
        estimates.check_clusters(math.prod(found.shape))
    elif found.size > labels.MANY:
        estimates.check_clusters(1 if found.min() == found.max() else None)
    else:
        codes, distinct = factorize("clusters", found)
        estimates.check_clusters(len(distinct))
        samples = samples.with_arrays(samples.arrays | {"clusters": codes}, samples.given)
        plan = plan._replace(clusters=len(distinct))
    return samples, plan


def _two_passes(library: Library, plan: Plan, samples: Samples, pooled: Axes) -> Arrays:
    moves_mean = "baseline" not in samples.given and "forecast" not in samples.arrays
    if wide.is_wide(samples.together()):
        samples = centred.with_same_fvu(library, samples)
    ndim, within = len(samples.outputs), units.among(pooled, samples.axes)
    known = _first_passes(library, samples, plan)
    own = routes.by_outputs(library, estimates.of_each_output, ndim, (), known[0])
    found = routes.by_outputs(library, estimates.scores, ndim, within, *known, pooled=within)
    score = found.pop("score")
    given = {
        name: library.xp.reshape(x, collapsed(samples.shape, merged))
        for values, merged in ((own, samples.axes), (found, samples.axes + pooled))
        for name, x in values.items()
    }
    removal = Removal(moves_mean, is_cluster="clusters" in samples.arrays)
    add = units.over_windows if plan.lags else units.over_samples
    add = clusters.over_clusters if removal.is_cluster else add
    sums = add(library, samples.with_arrays(samples.arrays, given), removal, plan, pooled)
    results: Arrays = routes.by_outputs(
        library, estimates.bounds, ndim - len(pooled), (), sums, score, found["gain"], plan=plan
    )
    return results


def _first_passes(library: Library, samples: Samples, plan: Plan) -> list[Arrays]:
    known, arrays = [], samples.arrays
    for model in plan.models:
        own = {k: x for k, x in arrays.items() if k not in (*plan.models, *DIFFERENCES, "clusters")}
        own |= {
            "y_pred" + end: arrays[model + end] for end in ("", "_error") if model + end in arrays
        }
        one = samples.with_arrays(own, samples.given)
        steps = steps_of(_CENTRES, one, ())
        known.append(routes.engine_for(library, one).sum(Covariances(FVU_TERMS), one, steps))
    return known
