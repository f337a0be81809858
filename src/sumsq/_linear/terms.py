"""What columns add to all the others, from the small factor alone: F tests, and the VIF."""

import math
from typing import TypeAlias

import numpy as np

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats.squares import ratio
from .basis import Rounding, basis_of
from .derived import anova_of
from .quadratic import quadratic_form

Terms: TypeAlias = tuple[tuple[int, ...], ...]  # the places of each term's columns in x


def picked(library: Library, x: Array, places: list[int]) -> Array:
    """`x[..., places]`, as slices, which need no index on the device."""
    runs = np.split(np.array(places, int), np.flatnonzero(np.diff(places) != 1) + 1)
    parts = [x[..., int(run[0]) : int(run[-1]) + 1] for run in runs if len(run)]
    return library.xp.concat(parts or [x[..., :0]], axis=-1)


def with_robust_f(library: Library, fit: Arrays) -> Arrays:
    """The regression's analysis of variance, with Wald's test of all but a constant."""
    xp, count = library.xp, fit["x_pivots"].shape[0]
    columns = [fit["columns"][:, :1] * fit["has_constant"], fit["columns"][:, -count:]]
    noise = xp.concat([library.full((1,), 0.0), fit["noise"][-count:]])
    test = _last_columns(library, fit, xp.concat(columns, axis=1), noise, count)
    return anova_of(library, fit) | _robust_test(library, fit, test["wald"], test["df_model"])


def by_term(library: Library, fit: Arrays, *, terms: Terms) -> Arrays:
    xp, columns, noise = library.xp, fit["columns"][:, 1:], fit["noise"]
    width, first = noise.shape[0], noise.shape[0] - fit["x_pivots"].shape[0]
    # A row for each column, and then one for each wider term.
    parts, places = [_single_columns(library, fit, columns, noise)], []
    for term in terms:
        own = [first + j for j in term]
        places.append(width + len(parts) - 1 if own[1:] else own[0])
        if own[1:]:
            order = sorted(set(range(width)) - set(own)) + own
            sides = (picked(library, x, order) for x in (columns, noise))
            found = _last_columns(library, fit, next(sides), next(sides), len(own))
            parts.append({name: x[None, :] for name, x in found.items()})
    found = {k: picked(library, xp.concat([x[k] for x in parts]).T, places).T for k in parts[0]}
    if "meat" in fit:
        found |= _robust_test(library, fit, found.pop("wald"), found["df_model"])
    zeros = library.full(found["explained"].shape, 0.0)
    return {name: x + zeros for name, x in (anova_of(library, fit) | found).items()}


def vif(library: Library, fit: Arrays) -> Array:
    """`1 / (1 - R²)` of each column on a constant and the others."""
    xp, count, ones = library.xp, fit["x_pivots"].shape[0], fit["columns"][:, :1]
    # The part of a constant that the model's columns leave gets a row of its own.
    rest = xp.sqrt(xp.where(fit["has_constant"] != 0, 1.0, abs(1 - ones.T @ ones)))
    ones = xp.concat([ones, rest * (1 - fit["has_constant"])])
    x = xp.concat([fit["columns"][:, -count:], library.full((1, count), 0.0)])
    noise = xp.concat(
        [library.full((1,), Rounding.of(library).of_deviation), fit["noise"][-count:]]
    )
    _, inflation, is_alone = _directions(library, xp.concat([ones, x], axis=1), noise)
    squares = xp.sum((x - ones * (ones.T @ x)) ** 2, axis=0)
    found = xp.where(is_alone[1:], inflation[1:] * squares, math.inf)
    return xp.where(squares > noise[1:] ** 2, found, math.nan)


def _directions(library: Library, columns: Array, noise: Array) -> tuple[Array, Array, Array]:
    """For each column: the unit row that it adds to the others, `diag((XᵀX)⁻¹)`, and if it adds."""
    xp, (vectors, inverse, is_kept) = library.xp, basis_of(library, columns, noise)
    duals = inverse @ vectors.T
    squares = xp.where(is_kept, xp.sum(duals * duals, axis=1), 1.0)
    units = duals / xp.sqrt(squares)[:, None]
    if library.known_all_true(is_kept):
        return units, squares, is_kept
    # A column that was dropped can stand in for any that it has a part along.
    bound = noise + noise @ abs(duals @ columns)
    is_alone = is_kept & ~xp.any((abs(units @ columns) > bound) & ~is_kept, axis=1)
    return xp.where(is_alone[:, None], units, 0.0), squares, is_alone


def _single_columns(library: Library, fit: Arrays, columns: Array, noise: Array) -> Arrays:
    xp, (units, _, is_alone) = library.xp, _directions(library, columns, noise)
    explained = (units @ fit["effects"]) ** 2
    found = {"explained": explained}
    found["df_model"] = library.cast(is_alone)[:, None] + xp.zeros_like(explained)
    if "meat" in fit:
        variance = xp.sum((units @ fit["meat"]) * units, axis=2).T
        wald = ratio(library, explained, variance)
        found["wald"] = xp.where(variance > fit["meat_floor"], wald, math.nan)
    return found


def _last_columns(library: Library, fit: Arrays, columns: Array, noise: Array, own: int) -> Arrays:
    """What the last `own` columns add to those before them."""
    xp, (vectors, _, is_kept) = library.xp, basis_of(library, columns, noise)
    kept = xp.astype(is_kept, library.index_dtype)
    slots = xp.arange(own, dtype=library.index_dtype, device=library.device) + xp.sum(kept[:-own])
    is_added = slots < xp.sum(kept)
    units = library.take_rows(vectors.T, xp.where(is_added, slots, 0))
    units, added = xp.where(is_added[:, None], units, 0.0), library.cast(is_added)
    effects = units @ fit["effects"]
    explained = xp.sum(effects * effects, axis=0)
    found = {"explained": explained, "df_model": xp.sum(added) + xp.zeros_like(explained)}
    if "meat" in fit:
        unused = xp.eye(own, dtype=library.dtype, device=library.device) * (1 - added)
        floor = 10 * fit["meat_floor"][:, None]
        meat = units @ fit["meat"] @ units.T + unused * (2 * floor[..., None])
        wald, rank = quadratic_form(library, meat, effects.T[..., None], floor)
        found["wald"] = xp.where(rank == own, wald[:, 0], math.nan)
    return found


def _robust_test(library: Library, fit: Arrays, wald: Array, df_model: Array) -> Arrays:
    """`F = zᵀ meat⁻¹ z / (df s²)`, for effects `z`."""
    xp, freedom = library.xp, fit["test_freedom"]
    is_defined = (df_model > 0) & (fit["freedom"] > 0)
    if "clusters" in fit:
        is_defined = is_defined & (df_model <= freedom)
    f = ratio(library, wald, fit["residual"] + xp.zeros_like(wald)) * fit["freedom"]
    f = xp.where(is_defined, f / xp.where(is_defined, df_model, 1.0), math.nan)
    return {"f": f, "df_test": freedom + xp.zeros_like(df_model)}
