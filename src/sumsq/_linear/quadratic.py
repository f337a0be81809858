"""`vᵀ A⁻¹ v` for small symmetric matrices that may lack rank."""

import contextlib

import numpy as np

from .._backends import Library
from .._base.types import Array


def quadratic_form(library: Library, a: Array, v: Array, floor: Array) -> tuple[Array, Array]:
    """Its value for each column of `v`, and the rank, for stacks `(..., d, d)` and `(..., d, m)`.

    A row is skipped where the earlier ones leave no more of its diagonal than `floor`, `(..., d)`.
    """
    xp, size = library.xp, a.shape[-1]
    if library.values_are_concrete:
        with contextlib.suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(a)
            if library.known_all_true(np.linalg.diagonal(lower) ** 2 > floor):
                return (np.linalg.solve(lower, v) ** 2).sum(-2), np.full(a.shape[:-2], float(size))

    def sweep(state: tuple[Array, ...], item: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        (a, v, value), (unit,) = state, item
        row, own = unit @ a, unit @ v
        pivot = xp.sum(row * unit, axis=-1, keepdims=True)
        is_kept = ~(pivot <= xp.sum(floor * unit, axis=-1, keepdims=True))
        inverse = xp.where(is_kept, 1 / xp.where(is_kept, pivot, 1.0), 0.0)
        column = (row * inverse)[..., None]
        a, v = a - column * row[..., None, :], v - column * own[..., None, :]
        return (a, v, value + own * own * inverse), library.cast(is_kept[..., 0])

    units = xp.eye(size, dtype=library.dtype, device=library.device)
    (_, _, value), kept = library.scan(sweep, (a, v, xp.zeros_like(v[..., 0, :])), (units,))
    return value, xp.sum(kept, axis=0)
