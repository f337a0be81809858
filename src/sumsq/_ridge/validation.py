"""Cross-validation from a state's folds: the path, the choice of alphas, and nesting.

Each function takes one dict, with the fields of a state and its "alphas".
"""

import itertools
import math
from typing import Any

from .._backends import Library
from .._base.types import Array, Arrays
from .._dispatch.summaries import finished
from .._stats.reports import DECOMPOSITION
from . import eigen, products, spectrum
from .spectrum import Scores

PATH = "path "  # begins the names of the path's squares in a solution


def solve(library: Library, arrays: Arrays, *, is_single: bool) -> Arrays:
    """The fit of all samples, and with folds their scores and the path."""
    xp, (state, alphas) = library.xp, _taken_apart(library, arrays)
    folds, found = _folds(library, state), {}
    alpha = xp.broadcast_to(alphas[:1], state["yy"].shape[1:])
    if folds.shape[0] > 1:
        found["scores"] = _fold_scores(library, state, alphas)
        scores = _unstacked(found["scores"])
        squares = _squares(library, state, scores, False)
        found |= {PATH + k: x[:, 0] if is_single else x for k, x in squares.items()}
        if alphas.shape[0] > 1:
            losses = xp.sum(_losses(library, scores, state["weight"][:, None, None]), axis=1)
            best, is_known = _best(library, losses[0, ...], losses[1, ...], alphas)
            alpha = xp.where(is_known, library.take_rows(alphas, best), math.nan)
    train, values, vectors, effects = spectrum.of_folds(library, state, folds >= 0)
    units = eigen.range_of_units(library, train["xx"])
    found["units_error"] = products.epsilon(library) * units
    coef, x_pivot = vectors @ (effects / (values[:, None] + alpha)), train["x_pivot"]
    at_pivot = train["y_offset"] - train["x_offset"] @ coef
    if "basis" in arrays:
        at_pivot = at_pivot - x_pivot @ coef
        coef, x_pivot = arrays["basis"] @ coef, arrays["origin"]
    intercept = (train["y_pivot"] - x_pivot @ coef) + at_pivot
    model = {"x_pivots": x_pivot, "y_pivots": train["y_pivot"], "at_pivots": at_pivot}
    return found | model | {"alphas": alphas, "alpha": alpha, "coef": coef, "intercept": intercept}


def held_out(library: Library, arrays: Arrays, *, is_single: bool, pooled: bool) -> Arrays:
    """The squares of each fold's "scores" at the alphas that the other folds choose."""
    xp, (state, alphas) = library.xp, _taken_apart(library, arrays)
    scores = arrays["scores"] if "scores" in arrays else _fold_scores(library, state, alphas)
    if alphas.shape[0] > 1:
        losses = _inner_losses(library, state, alphas)
        best, is_known = _best(library, losses[:, 0, ...], losses[:, 1, ...], alphas)
        index = xp.broadcast_to(best[:, None, None, :], (*scores.shape[:2], 1, scores.shape[3]))
        is_known = is_known | (state["weight"] == 0)[:, None]
        scores = xp.take_along_axis(scores, index, axis=2)
        scores = xp.where(is_known[:, None, None, :], scores, math.nan)
    squares = _squares(library, state, _unstacked(scores), pooled)
    first = (0, 0) if is_single and not pooled else (0, ...)
    return {name: library.unwrap(x[first]) for name, x in squares.items()}


def held_out_with(library: Library, arrays: Arrays, *, is_single: bool) -> Arrays:
    """`held_out`, with only those features whose positions are in "columns"."""
    xp, state = library.xp, {name: x for name, x in arrays.items() if name != "scores"}
    columns = xp.astype(arrays["columns"], library.index_dtype)
    # With basis[columns] = Q R, those features are z Rᵀ in another orthonormal basis.
    turn = (
        xp.linalg.qr(library.take_rows(arrays["basis"], columns))[1].T
        if "basis" in arrays
        else None
    )

    def select(x: Array) -> Array:
        return xp.take(x, columns, axis=x.ndim - 1) if turn is None else x @ turn

    state |= {name: select(arrays[name]) for name in ("x_pivot", "x_offset")}
    state |= {"xx": select(select(arrays["xx"]).mT), "xy": select(arrays["xy"].mT).mT}
    return held_out(library, state, is_single=is_single, pooled=False)


def _taken_apart(library: Library, arrays: Arrays) -> tuple[Arrays, Array]:
    state = {name: library.cast(arrays[name]) for name in products.SUMS + products.PLACES}
    alphas = library.cast(arrays["alphas"])
    return state, library.xp.where((alphas >= 0) & (alphas < math.inf), alphas, math.nan)


def _folds(library: Library, state: Arrays) -> Array:
    return library.xp.arange(
        state["weight"].shape[0], dtype=library.index_dtype, device=library.device
    )


def _fold(library: Library, state: Arrays, index: Array) -> Arrays:
    if library.values_are_concrete:  # a view
        return {name: x[int(index)] for name, x in state.items()}
    return {name: library.take_rows(x, index[None])[0, ...] for name, x in state.items()}


def _fold_scores(library: Library, state: Arrays, alphas: Array) -> Array:
    """Of shape (folds, the fields of `Scores`, alphas, targets)."""
    folds = _folds(library, state)

    def step(_: None, items: tuple[Array, ...]) -> tuple[None, Array]:
        others = spectrum.of_folds(library, state, folds != items[0])
        found = spectrum.scores(library, others, _fold(library, state, items[0]), alphas)
        return None, library.xp.stack(list(found))

    return library.scan(step, None, (folds,))[1]


def _unstacked(scores: Array) -> Scores:
    return Scores(*[scores[:, k, ...] for k in range(len(Scores._fields))])


def _inner_losses(library: Library, state: Arrays, alphas: Array) -> Array:
    """For each fold, the `_losses` of cross-validation among the others.

    The fit without folds i and j scores j for the sake of i, and i for the sake of j.
    """
    xp, folds = library.xp, _folds(library, state)
    pairs: Any = [list(pair) for pair in itertools.combinations(range(folds.shape[0]), 2)]
    pairs = xp.asarray(pairs, dtype=folds.dtype, device=library.device)

    def step(total: Array, items: tuple[Array, ...]) -> tuple[Array, Array]:
        others = spectrum.of_folds(library, state, (folds != items[0]) & (folds != items[1]))
        for outer, inner in (items, items[::-1]):
            fold = _fold(library, state, inner)
            losses = _losses(
                library, spectrum.scores(library, others, fold, alphas), fold["weight"]
            )
            total = total + xp.where((folds == outer)[:, None, None, None], losses, 0.0)
        return total, items[0]

    # Like the state, so that in a shard_map it varies between devices as that does.
    zeros = xp.zeros_like(state["yy"])[:, None, None, :] + library.full(
        (2, alphas.shape[0], 1), 0.0
    )
    return library.scan(step, zeros, (pairs[:, 0], pairs[:, 1]))[0]


def _losses(library: Library, scores: Scores, weight: Array) -> Array:
    """The RSS and its rounding error, along a new first axis."""
    return library.xp.stack([scores.ee + weight * scores.bias * scores.bias, scores.noise])


def _best(library: Library, rss: Array, noise: Array, alphas: Array) -> tuple[Array, Array]:
    """Along axis -2, the largest alpha that none beats beyond rounding, and if there is one."""
    xp = library.xp
    is_tied = rss <= xp.min(rss + noise, axis=-2, keepdims=True)
    return xp.argmax(xp.where(is_tied, alphas[:, None], -1.0), axis=-2), xp.any(is_tied, axis=-2)


def _squares(library: Library, state: Arrays, scores: Scores, pooled: bool) -> Arrays:
    """Those of a `Decomposition` of all folds together, by the law of total covariance."""
    xp, weight = library.xp, library.xp.sum(state["weight"])
    places = {name: state[name][None, ...] for name in products.PLACES}
    pivot, offset, y = products.means_of(library, places, "y")
    weights, total = state["weight"][:, None, None], xp.where(weight != 0, weight, 1.0)
    mean_e = xp.sum(weights / total * scores.bias, axis=0)
    y, e = y[0, :, None, :], scores.bias - mean_e
    p = y - e
    sums = {
        "yy": state["yy"][:, None, :] + weights * y * y,
        "pp": scores.pp + weights * p * p,
        "ee": scores.ee + weights * e * e,
        "yp": scores.yp + weights * y * p,
        "pe": (scores.yp - scores.pp) + weights * p * e,
    }
    summary = {name: xp.sum(x, axis=0) / total for name, x in sums.items()}
    summary |= {
        **{"count": xp.sum(state["count"]), "weight": weight, "mse": summary["ee"] + mean_e**2},
        **{"pivot_y": pivot, "pivot_p": pivot, "pivot_e": library.full((), 0.0)},
        **{"y": offset, "p": offset - mean_e, "e": mean_e},
    }
    summary = {name: xp.broadcast_to(x, mean_e.shape) for name, x in summary.items()}
    squares = finished(library, summary, {}, DECOMPOSITION, (1,) if pooled else ())
    return {name: x * library.full((), 1.0) for name, x in squares.items()}  # not views
