"""The tests of `Fit.diagnose`: one pass of sums, and small regressions on those.

Below, `e = √w (y - fitted) / rms`, so that `Σe² = n`, and `z = √w [q 1]`, with `q` as in `Rows`.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats.squares import ratio
from . import lags
from .derived import anova_of
from .quadratic import quadratic_form
from .rows import Pass, Rows, counted_first


class _Sums(NamedTuple):
    """Targets lie along the last axis."""

    lagged: Array  # Σ [z e](t) e(t - j), by column and j
    head: Array  # of [z e]
    tail: Array  # of e
    count: Array
    powers: Array  # Σ z p, with p = √w [f² f³], for standardised fitted values f
    squares: Array  # Σ [q 1] e²
    gram: Array  # Σ [q 1]ᵀ [q 1], unless that is known
    sums: Array  # of e, e³, e⁴, (e / (1 - h))², p₂², p₂ p₃, p₃², p₂ e and p₃ e
    leverage: Array  # the largest


@dataclass(frozen=True)
class ResidualSums(Pass):
    is_float32: bool
    h: int

    needs: ClassVar[tuple[str, ...]] = (*Pass.needs, "has_constant", "mean_y", "var_p")

    def of_samples(self, library: Library, samples: Arrays, fit: Arrays) -> Any:
        xp, h, rows = library.xp, self.h, Rows(library, fit, self.is_float32)
        width, targets = rows.coef.shape
        constant = xp.eye(width, 1, dtype=library.dtype, device=library.device)
        to_basis = xp.concat([rows.to_basis, constant], axis=1)
        # Only with a constant do the powers of the centred fitted values span the same.
        mean = fit["mean_y"] + (0.0 if rows.has_intercept else fit["y_pivots"])
        centre = mean * fit["has_constant"]
        spread = fit["var_p"] + (mean - centre) ** 2
        spread = xp.sqrt(xp.where(spread != 0, spread, 1.0))
        needs_gram = "weights" in samples or not rows.has_intercept

        def of_block(samples: Arrays) -> _Sums:
            block = rows.of(counted_first(library, samples))
            q, roots = block.table @ to_basis, rows.roots(block)
            leverage, rest = rows.leverage(block, q[:, :-1])
            f = (block.fitted - centre) / spread
            z, e, p2 = (x if roots is None else roots * x for x in (q, block.residuals, f * f))
            p3, e2, left_out = p2 * f, e * e, e / rest
            pairs = [(e,), (e2, e), (e2, e2), (left_out, left_out), (p2, p2), (p2, p3), (p3, p3)]
            terms = [(str(k), *x) for k, x in enumerate([*pairs, (p2, e), (p3, e)])]
            sums = library.sum_products(terms, 0)
            head = xp.concat([lags.head_of(library, x, h) for x in (z, e)], axis=1)
            return _Sums(
                _lagged(library, z, e, lags.shifted(library, lags.padded(library, e, h, 0), h)),
                head,
                lags.tail_of(library, e, block.count, h),
                block.count,
                xp.stack([z.T @ p2, z.T @ p3], axis=1),
                q.T @ e2,
                q.T @ q if needs_gram else library.full((0, 0), 0.0),
                xp.concat(list(sums.values())),
                xp.max(lags.padded(library, leverage, 0, 1)),
            )

        return self.fold(library, of_block, samples, width + h * targets, 4 * max(width, h))

    def merge(self, library: Library, parts: Any) -> Any:
        def across(tail: Array, head: Array) -> Array:
            z, e = head[:, : -tail.shape[1]], head[:, -tail.shape[1] :]
            return _lagged(library, z, e, _beyond(library, tail))

        total = lags.in_order(library, parts, across)
        return total._replace(leverage=library.xp.max(parts.leverage))

    def close(self, library: Library, total: Any) -> Arrays:
        return dict(total._replace(count=library.cast(total.count))._asdict())


def _lagged(library: Library, z: Array, e: Array, earlier: Array) -> Array:
    xp, (size, count, targets) = library.xp, earlier.shape
    crossed = xp.reshape(z.T @ xp.reshape(earlier, (size, count * targets)), (-1, count, targets))
    own = xp.permute_dims(earlier, (2, 1, 0)) @ e.T[:, :, None]
    return xp.concat([crossed, xp.permute_dims(own, (2, 1, 0))])


def _beyond(library: Library, tail: Array) -> Array:
    """The lags of the rows that would follow."""
    return lags.shifted(library, lags.padded(library, tail, 0, tail.shape[0]), tail.shape[0])


def tests_of(library: Library, found: Arrays, fit: Arrays, *, is_float32: bool) -> Arrays:
    """Each statistic and its degrees of freedom, for each target."""
    xp, sums, n = library.xp, _Sums(**found), fit["count"]
    floor, targets = 1e-4 if is_float32 else 1e-11, sums.tail.shape[1]
    rss, own = sums.lagged[-1, 0, :], anova_of(library, fit)
    total = own["explained"] + own["residual"]

    slack, noise = (1e-2, 1e-9) if is_float32 else (1e-4, 1e-20)
    differs = abs(rss / n - 1) * fit["residual"] > slack * fit["residual"] + noise * total
    differs = differs | (abs(sums.count - n) > (1e-6 * n if is_float32 else 0.0))
    differs = differs | (xp.isnan(rss) & (fit["residual"] > 0))
    if library.values_are_concrete and xp.any(differs):
        raise ValueError(
            "these are not the samples of the fit: pass diagnose the x, y, weights and where that "
            "ols was given, and leave out by where= any rows that it omitted for a missing cluster"
        )

    ends = sums.head[0, -targets:] ** 2 + sums.tail[-1, :] ** 2
    mean, third, fourth, press = (sums.sums[k, :] / n for k in range(4))
    m2 = rss / n - mean**2
    m3 = third - 3 * mean * m2 - mean**3
    m4 = fourth - 4 * mean * m3 - 6 * mean**2 * m2 - mean**4
    tests = {
        "durbin_watson": 2 - (2 * sums.lagged[-1, 1, :] + ends) / rss,
        "jarque_bera": n / 6 * (m3**2 / m2**3 + (m4 / m2**2 - 3) ** 2 / 4),
        "jarque_bera_df": library.full((), 2.0),
    }
    tests |= _breusch_godfrey(library, sums, fit, floor)
    tests |= _breusch_pagan(library, sums, fit, floor) | _reset(library, sums, fit, floor)
    is_exact = fit["residual"] <= (1e-12 if is_float32 else 1e-28) * total  # but for rounding
    results = {name: xp.where(is_exact, math.nan, x) for name, x in tests.items()} | {
        "loo_r2": 1 - ratio(library, press * fit["residual"], total),
        "max_leverage": sums.leverage,
        "mean_leverage": fit["rank"] / n,
        "r2": ratio(library, own["explained"], total),
    }
    zeros = xp.where(differs, math.nan, library.full((targets,), 0.0))
    return {name: x + zeros for name, x in results.items()}


def _added(
    library: Library, gram: Array, along: Array, crossed: Array, floor: float
) -> tuple[Array, Array]:
    """What further columns explain of `e`, and their rank. `along` is their part in the basis."""
    xp = library.xp
    rest = gram - xp.matrix_transpose(along) @ along
    gain, rank = quadratic_form(library, rest, crossed[..., None], floor * xp.linalg.diagonal(gram))
    return gain[:, 0], rank


def _breusch_godfrey(library: Library, sums: _Sums, fit: Arrays, floor: float) -> Arrays:
    """`n R²` of `e` on the columns, a constant, and its own lags, which are 0 before the start."""
    xp, n, h = library.xp, fit["count"], sums.tail.shape[0]
    lagged = xp.permute_dims(sums.lagged, (2, 0, 1))
    along, means, auto = lagged[:, :-2, 1:] / xp.sqrt(n), lagged[:, -2, :], lagged[:, -1, :]
    # Σ e(t - i) e(t - j) is the autocovariance at |i - j|, less the terms beyond the last row.
    mirrored = xp.concat([xp.flip(auto[:, 1:], axis=1), auto], axis=1)
    toeplitz = xp.stack([mirrored[:, h - i : 2 * h - i] for i in range(h)], axis=1)
    beyond = xp.permute_dims(_beyond(library, sums.tail), (2, 0, 1))[:, :, 1:]
    gram, crossed = toeplitz - xp.matrix_transpose(beyond) @ beyond, auto[:, 1:]
    # Where the columns do not span a constant, what they leave of it joins the basis.
    ones = fit["columns"][:, 0]
    length = n * abs(1 - ones @ ones)
    is_new = (fit["has_constant"] == 0) & (length > floor * n)
    unit = xp.where(is_new, 1 / xp.sqrt(xp.where(is_new, length, 1.0)), 0.0)
    own, of_lags = means[:, :1] * unit, (means[:, 1:] - xp.sqrt(n) * (ones @ along)) * unit
    along = xp.concat([along, of_lags[:, None, :]], axis=1)
    gain, rank = _added(library, gram, along, crossed - own * of_lags, floor)
    level = means[:, 0] ** 2 / n
    r2 = (gain + own[:, 0] ** 2 - level) / (auto[:, 0] - level)
    is_defined = (fit["freedom"] > h) & (rank > 0)
    return {"breusch_godfrey": xp.where(is_defined, n * r2, math.nan), "breusch_godfrey_df": rank}


def _breusch_pagan(library: Library, sums: _Sums, fit: Arrays, floor: float) -> Arrays:
    """`n R²` of `e²` on the columns and a constant, without weights: Koenker's form."""
    xp, n, gram = library.xp, fit["count"], sums.gram
    mean = sums.squares[-1, :] / n
    totals = gram[:-1, -1:] if gram.shape[0] else n * fit["columns"][:, :1]
    crossed = sums.squares[:-1, :] - totals * mean
    if gram.shape[0]:
        least = floor * xp.linalg.diagonal(gram)[:-1]
        # Centring removes any constant among the columns. Put back, it adds only to the rank.
        ones = fit["columns"][:, :1] * fit["has_constant"]
        centred = gram[:-1, :-1] - totals * totals.T / n + n * ones * ones.T
        gain, rank = quadratic_form(library, centred, crossed, least)
        rank = rank - fit["has_constant"]
    else:
        gain, rank = xp.sum(crossed * crossed, axis=0) / n, fit["rank"] - 1
    total = sums.sums[2, :] - n * mean * mean
    is_defined = (rank > 0) & (total > floor * n)
    statistic = xp.where(is_defined, n * gain / xp.where(is_defined, total, 1.0), math.nan)
    return {"breusch_pagan": statistic, "breusch_pagan_df": rank}


def _reset(library: Library, sums: _Sums, fit: Arrays, floor: float) -> Arrays:
    """The F test of the squares and cubes of the fitted values."""
    xp, own = library.xp, sums.sums.T
    gram = xp.stack([own[:, 4:6], own[:, 5:7]], axis=1)
    along = xp.permute_dims(sums.powers[:-1, ...], (2, 0, 1)) / xp.sqrt(fit["count"])
    gain, rank = _added(library, gram, along, own[:, 7:], floor)
    freedom, rest = fit["freedom"] - rank, sums.lagged[-1, 0, :] - gain
    is_defined = (rank > 0) & (freedom > 0)
    f = gain / xp.where(rest < 0, 0.0, rest) * freedom / xp.where(is_defined, rank, 1.0)
    return {"reset": xp.where(is_defined, f, math.nan), "reset_df": rank, "reset_df_resid": freedom}
