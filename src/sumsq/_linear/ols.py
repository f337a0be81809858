"""`ols`: checks its arguments, and picks the way to the factor."""

from typing import Any

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.shapes import UNKNOWN, shape_of
from .._base.static import static_int, static_labels
from .._base.types import Arrays
from .._dispatch import routes
from .._inputs import containers, pairing
from .._inputs.gathering import gather
from .._inputs.placing import role_of
from .._stats import wide
from . import factor, gram, shifts
from .basis import Rounding
from .factor import Factor
from .fit import Fit
from .solve import Model, solve, solve_smoothly


def ols(x: Any, y: Any, *, intercept: bool = True, weights: Any = None, where: Any = None) -> Fit:
    """The least-squares fit of `y` on the columns of `x`.

    Args:
        x: The predictors, of shape `(n,)` or `(n, k)`.
        y: The target, of shape `(n,)`, or several, of shape `(n, m)`.
        intercept: Whether to fit a constant too.
        weights: One for each sample, not negative: one over its error's variance, up to scale.
        where: Which samples count: booleans, or 0 and 1.

    >>> import sumsq
    >>> fit = sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8])
    >>> print(f"{fit.intercept:.1f} + {fit.coef[0]:.1f} x, R2 {fit.anova.r2:.4f}")
    0.7 + 2.2 x, R2 0.9308
    """
    if not isinstance(intercept, (bool, np.bool_)):
        raise TypeError(f"intercept must be True or False (static under jit), not {intercept!r}")
    given = {"x": x, "y": y, "weights": weights, "where": where}
    given = {name: data for name, data in given.items() if data is not None or name in "xy"}
    pairing.check_first_dims(given)
    library, arrays = gather(given)
    samples = _by_role(given, arrays)
    is_coarse = library_of(arrays["x"]).is_coarse(arrays["x"])
    rounding = Rounding.of(library, is_coarse)
    if intercept and not is_coarse and library_of(arrays["x"]) is NUMPY:
        # Host columns keep their own digits. Without an intercept, the pivots are added back.
        rounding = rounding._replace(of_value=Rounding.of(NUMPY).of_value)
    model = Model(bool(intercept), rounding, not library.is_double)
    if library.is_lazy:
        solution = imported("sumsq._linear.chunks").solve_chunks(samples, model)
    else:
        solution = routes.run(library, _solve, samples, model=model)
    predictors = containers.column_labels(x) or containers.own_name(x)
    labels = static_labels({"predictors": predictors, "columns": containers.column_labels(y)})
    return Fit(solution, static_int(model.intercept), static_int(arrays["y"].ndim == 1), labels)


def _by_role(given: Arrays, arrays: Arrays) -> Arrays:
    """The operands by role, each with a row for each sample."""
    samples, size = {}, shape_of(arrays["x"])[:1]
    for name, x in arrays.items():
        shape, is_table = shape_of(x), name in ("x", "y")
        if len(shape) not in (1, 2) or 0 in shape[1:] or not (is_table or shape[1:] in ((), (1,))):
            wanted = "(n,) or (n, k), with k at least 1" if is_table else "(n,), for all targets"
            raise ValueError(f"{name} has shape {shape}: give it the shape {wanted}")
        if shape[:1] != size or UNKNOWN in shape[1:]:
            raise ValueError(
                f"x has shape {shape_of(arrays['x'])} and {name} {shape}: both need a row for each "
                "sample" + " (call compute_chunk_sizes())" * (UNKNOWN in shape + size)
            )
        samples[role_of(name, x)] = x
        if (mask := containers.mask_of(given[name])) is not None:
            samples["masked_" + name] = mask
    return by_whole_rows(samples)


def as_tables(samples: Arrays) -> Arrays:
    return {name: x if x.ndim == 2 else x[:, None] for name, x in samples.items()}


def by_whole_rows(samples: Arrays) -> Arrays:
    """A masked value leaves out its sample."""
    masks = as_tables({name: x for name, x in samples.items() if name.startswith("masked_")})
    if any(name.endswith("_y") and (x != x[:, :1]).any() for name, x in masks.items()):
        raise ValueError("the targets in y are masked at different samples: fit each by itself")
    return samples | {name: x.any(1, keepdims=True) for name, x in masks.items()}


def factor_of(library: Library, samples: Arrays) -> Factor:
    quick = gram.tall_factor(samples) if library is NUMPY else None
    return quick or factor.by_blocks(library, samples)


def _solve(library: Library, samples: Arrays, *, model: Model) -> Arrays:
    def plain(arrays: Arrays) -> Arrays:
        return solve(library, factor_of(library, _rows(arrays)), arrays.get("shift"), model=model)

    def smooth(arrays: Arrays) -> Arrays:
        return solve_smoothly(library, _rows(arrays), arrays.get("shift"), model=model)

    samples, power = as_tables(samples), None
    if wide.is_wide(samples):
        samples, power = shifts.centred(library, samples)
    solution = library.unless_differentiated(plain, smooth, samples)
    return wide.with_true_weight(library, solution, power)


def _rows(arrays: Arrays) -> Arrays:
    return {name: x for name, x in arrays.items() if name != "shift"}
