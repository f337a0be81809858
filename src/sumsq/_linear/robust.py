"""Sandwich covariances, from the scores `s = w q e / rms(e)` in the fit's orthonormal basis.

The "meat" of each target is the covariance of its effects over the classical `s² / n`: about the
identity where the classical errors are right.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Library
from .._base.types import Array, Arrays
from .._inputs.labels import factorize
from .._stats.squares import root
from . import lags
from .rows import Pass, Rows, counted_first
from .solve import inverse_at_zero, quotient

_MAX_INFLATION = 1e3  # of a column's variance, up to which products of columns keep their digits


class _Meat(NamedTuple):
    lagged: Array


class _LaggedMeat(NamedTuple):
    lagged: Array
    head: Array
    tail: Array
    count: Array


class _ByCluster(NamedTuple):
    sums: Array  # for each cluster, the number of samples, and the scores of each target
    labels: Array = None


def _products(library: Library, a: Array, b: Array) -> Array:
    """`Σ a bᵀ` for each target, from arrays of (rows, targets, columns)."""
    xp = library.xp
    return xp.permute_dims(a, (1, 2, 0)) @ xp.permute_dims(b, (1, 0, 2))


@dataclass(frozen=True)
class Sandwich(Pass):
    """`Σ u uᵀ / (h + 1)`, where `u` is a moving sum of `h + 1` scores: Bartlett's kernel."""

    is_float32: bool
    h: int = 0
    is_hc3: bool = False

    def of_samples(self, library: Library, samples: Arrays, fit: Arrays) -> Any:
        rows, h, scale = Rows(library, fit, self.is_float32), self.h, fit["scale"]
        # Where it is safe, the sums go to the basis and not the rows: a third of the work.
        is_late = (
            library.values_are_concrete
            and not self.is_hc3
            and library.known_all_true(
                (np.vecdot(fit["inverse"], fit["inverse"]) < _MAX_INFLATION)
                & (1e-100 < scale)  # noqa: SIM300
                & (scale < 1e100)
            )
        )

        def of_block(samples: Arrays) -> Any:
            block = rows.of(counted_first(library, samples) if h else samples)
            q = block.table if is_late else block.table @ rows.to_basis
            errors = block.weighted(block.residuals)
            if self.is_hc3:
                errors = errors / rows.leverage(block, q)[1]
            scores = q[:, None, :] * errors[:, :, None]
            if not h:
                return _Meat(_products(library, scores, scores))
            sums = lags.moving_sums(library, scores, h)
            edges = lags.head_of(library, scores, h), lags.tail_of(library, scores, block.count, h)
            return _LaggedMeat(_products(library, sums, sums), *edges, block.count)

        width, targets = rows.coef.shape
        total = self.fold(library, of_block, samples, width * targets, 4 * max(width, h))
        if not is_late:
            return total
        basis = rows.to_basis
        edges = {"head": total.head @ basis, "tail": total.tail @ basis} if h else {}
        return total._replace(lagged=basis.T @ total.lagged @ basis, **edges)

    def merge(self, library: Library, parts: Any) -> Any:
        xp = library.xp

        def across(tail: Array, head: Array) -> Array:
            before = xp.flip(xp.cumulative_sum(xp.flip(tail, axis=0), axis=0), axis=0)
            half = _products(library, before, xp.cumulative_sum(head, axis=0))
            return half + xp.matrix_transpose(half)

        return lags.in_order(library, parts, across) if self.h else super().merge(library, parts)

    def close(self, library: Library, total: Any) -> Arrays:
        return {"meat": total.lagged / (self.h + 1)}


@dataclass(frozen=True)
class Clustered(Pass):
    """`Σ u uᵀ`, where `u` is the sum of a cluster's scores."""

    is_float32: bool
    known: int | None = None  # if the labels are in range(known), or equal it where missing
    is_lazy: bool = False  # so that each chunk holds only its own clusters

    def of_samples(self, library: Library, samples: Arrays, fit: Arrays) -> Any:
        xp, rows = library.xp, Rows(library, fit, self.is_float32)
        (width, targets), codes = rows.coef.shape, samples["clusters"][:, 0]
        if self.known is None or self.is_lazy:
            codes, labels = _numbered(library, codes)
        else:
            labels = xp.arange(self.known + 1, device=library.device)
        size = labels.shape[0]

        def of_block(samples: Arrays) -> _Meat:
            block = rows.of(samples)
            scores = block.table[:, None, :] * block.weighted(block.residuals)[:, :, None]
            index = xp.astype(samples["clusters"][:, 0], library.index_dtype)
            scores = xp.reshape(scores, (scores.shape[0], targets * width))
            sums = [library.sum_by_index(x, index, size) for x in (block.table[:, :1], scores)]
            return _Meat(xp.concat(sums, axis=1))

        samples = samples | {"clusters": codes[:, None]}
        sums = self.fold(library, of_block, samples, width * targets, max(1, 2 * size)).lagged
        scores = xp.reshape(sums[:, 1:], (size * targets, width)) @ rows.to_basis
        scores = xp.reshape(scores, (size, targets, scores.shape[1]))
        counts = xp.broadcast_to(sums[:, :1, None], (size, targets, 1))
        return _ByCluster(xp.concat([counts, scores], axis=2), labels)

    def join(self, library: Library, parts: list[Any]) -> Any:
        sums, labels = (library.xp.concat(list(x)) for x in zip(*parts, strict=True))
        codes, labels = _numbered(library, labels)
        index = library.xp.astype(codes, library.index_dtype)
        return _ByCluster(library.sum_by_index(sums, index, labels.shape[0]), labels)

    def close(self, library: Library, total: Any) -> Arrays:
        xp, is_there, scores = library.xp, total.sums[:, 0, 0] > 0, total.sums[:, :, 1:]
        count = xp.sum(library.cast(is_there))
        if self.known is not None:
            is_labelled = ~xp.any(is_there & (total.labels == self.known))
            if library.values_are_concrete and not is_labelled:
                raise ValueError(
                    "clusters has a missing label: correct it, or leave its samples out with "
                    "nan_policy='omit'"
                )
            count = xp.where(is_labelled, count, math.nan)
        return {"meat": _products(library, scores, scores), "clusters": count}


def _numbered(library: Library, labels: Array) -> tuple[Array, Array]:
    """Codes, and what they stand for. Where values cannot be read, there is room for one a row."""
    if library is NUMPY:
        codes, found = factorize("clusters", labels)
        return codes, np.array(found, labels.dtype)
    ordered = library.xp.sort(labels)
    return library.xp.searchsorted(ordered, labels), ordered


def with_robust_errors(library: Library, solution: Arrays, samples: Arrays, sums: Pass) -> Arrays:
    names = ("inverse", "scale", "x_pivots", "stderr", "t", "count", "freedom")
    found = sums.run(library, samples, solution) | {name: solution[name] for name in names}
    is_hc3 = isinstance(sums, Sandwich) and sums.is_hc3
    return solution | library.run(_errors, found, is_hc3=is_hc3)


def _errors(library: Library, fit: Arrays, *, is_hc3: bool) -> Arrays:
    """The classical variance has the factor `n / (n - rank)` already."""
    xp, inverse, count, freedom = library.xp, fit["inverse"], fit["count"], fit["freedom"]
    meat = fit["meat"] / count * (freedom / count if is_hc3 else 1.0)
    if "clusters" in fit:  # G / (G - 1) (n - 1) / (n - rank)
        freedom = fit["clusters"] - 1
        correction = (freedom + 1) / xp.where(freedom > 0, freedom, math.nan) * (count - 1) / count
        meat = meat * correction
    if inverse.shape[0] > fit["x_pivots"].shape[0]:
        inverse = inverse_at_zero(library, inverse, fit["scale"], fit["x_pivots"])
    lengths = xp.sum(inverse * inverse, axis=1)
    ratio = (xp.sum((inverse @ meat) * inverse, axis=2) / xp.where(lengths != 0, lengths, 1.0)).T
    size = xp.max(xp.linalg.diagonal(meat), axis=1)
    floor = xp.where(size < 1, 1.0, size) * (1e-13 if library.is_double else 1e-6)  # its rounding
    is_known = ~xp.isnan(fit["stderr"])
    if "clusters" in fit:  # the scores of a cluster's own dummy add up to 0, whatever its variance
        is_known = is_known & (ratio > floor)
    ratio = root(library, xp.where(ratio < 0, 0.0, ratio))
    # NaN goes in by selection alone, or it would spread to the gradients of the other columns.
    stderr, t = (xp.where(is_known, fit[name], 0.0) for name in ("stderr", "t"))
    return {
        "stderr": xp.where(is_known, stderr * ratio, math.nan),
        "t": xp.where(is_known, quotient(library, t, ratio), math.nan),
        "meat": meat,
        "meat_floor": floor,
        "test_freedom": freedom,
    } | {name: fit[name] for name in ("clusters",) if name in fit}
