"""Which columns of a factor add something to the earlier ones, and an orthonormal basis of them."""

import functools
from typing import NamedTuple

import numpy as np

from .._backends import Library
from .._base.types import Array


class Basis(NamedTuple):
    """`vectors = columns @ inverse`. Those beyond the rank are 0."""

    vectors: Array
    inverse: Array
    is_kept: Array  # for each column


class Rounding(NamedTuple):
    """Storing a value costs an ulp of it; the factorisation, some more of its deviation."""

    of_value: float
    of_deviation: float

    @classmethod
    def of(cls, library: Library, is_coarse: bool = False) -> "Rounding":
        """`is_coarse` says that the columns were stored in 32 bits or fewer."""
        if not library.is_double:
            return cls(2.0**-22, 2.0**-19)
        return cls(2.0**-23, 2.0**-23) if is_coarse else cls(2.0**-51, 2.0**-44)

    def noise(self, library: Library, varying: Array, level: Array) -> Array:
        """How far it may have moved columns, given their deviations and the size of their means."""
        spread = library.xp.sqrt(library.xp.sum(varying * varying, axis=0))
        return self.of_deviation * spread + self.of_value * abs(level)


def basis_of(library: Library, columns: Array, noise: Array) -> Basis:
    """A column is dropped if what it adds could be noise in it, and in those that explain the rest.

    So neither the units of a column matter, nor how nearly collinear it is, short of rounding.
    """
    xp, (height, width) = library.xp, columns.shape
    if library.values_are_concrete and height >= width:
        is_triangular = height == width and not columns[_below_diagonal(width)].any()
        vectors, triangle = (np.eye(width), columns) if is_triangular else np.linalg.qr(columns)
        if triangle.diagonal().all():
            inverse = np.linalg.inv(triangle)
            if library.known_all_true(is_kept := noise @ abs(inverse) < 1):
                return Basis(vectors, inverse, is_kept)

    slots = min(height, width)
    places = xp.arange(slots, dtype=library.dtype, device=library.device)

    def add(state: tuple[Array, ...], item: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        """One step of Gram and Schmidt, orthogonalised twice. Kept columns fill the slots."""
        (vectors, inverse, noises, rank), (column, own_noise) = state, item
        rest, coef = without_span(vectors, inverse, column)
        length = xp.sqrt(rest @ rest)
        is_kept = ~(length <= own_noise + abs(coef) @ noises) & (rank < slots)
        slot = library.cast((places == rank) & is_kept)
        unit = slot / xp.where(is_kept, length, 1.0)
        vectors, inverse = vectors + rest[:, None] * unit, inverse + (slot - coef)[:, None] * unit
        return (vectors, inverse, noises + own_noise * slot, rank + library.cast(is_kept)), is_kept

    start = [library.full(shape, 0.0) for shape in ((height, slots), (slots, slots), (slots,), ())]
    (vectors, inverse, _, _), is_kept = library.scan(add, tuple(start), (columns.T, noise))
    return Basis(vectors, by_column(library, inverse, is_kept), is_kept)


@functools.lru_cache(8)
def _below_diagonal(size: int) -> Array:
    return np.tri(size, k=-1, dtype=bool)


def without_span(vectors: Array, inverse: Array, column: Array) -> tuple[Array, Array]:
    """What the basis leaves of a column, and the coefficients that explain the rest."""
    first = column @ vectors
    rest = column - vectors @ first
    second = rest @ vectors
    return rest - vectors @ second, inverse @ (first + second)


def by_column(library: Library, by_slot: Array, is_kept: Array) -> Array:
    """A row for each column, from one for each kept column. The others get zeros."""
    xp = library.xp
    slot = xp.cumulative_sum(xp.astype(is_kept, library.index_dtype)) - 1
    return xp.where(is_kept[:, None], library.take_rows(by_slot, xp.where(is_kept, slot, 0)), 0.0)
