"""Which columns of a factor add something to the earlier ones, and an orthonormal basis of them."""

import functools
from typing import NamedTuple

import numpy as np

from .._backends import Library
from .._base.types import Array

_PANEL = 32  # columns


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
        if library.known_all_true(abs(triangle.diagonal()) > noise):
            inverse = upper_inverse(triangle)
            if library.known_all_true(is_kept := noise @ abs(inverse) < 1):
                return Basis(vectors, inverse, is_kept)
    if library.values_are_concrete:
        return _by_panels(columns, noise)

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


def upper_inverse(upper: Array) -> Array:
    """By halves, since NumPy's `inv` does not know that a matrix is triangular."""
    if len(upper) <= _PANEL:
        return np.linalg.inv(upper)
    half, inverse = len(upper) // 2, np.zeros(upper.shape)
    inverse[:half, :half] = first = upper_inverse(upper[:half, :half])
    inverse[half:, half:] = last = upper_inverse(upper[half:, half:])
    inverse[:half, half:] = -(first @ upper[:half, half:]) @ last
    return inverse


def _by_panels(columns: Array, noise: Array) -> Basis:
    """The same steps for NumPy, with the earlier vectors taken from many columns at once."""
    (height, width), slots, rank = columns.shape, min(columns.shape), 0
    vectors, inverse = np.zeros((height, slots), order="F"), np.zeros((slots, slots), order="F")
    noises, is_kept, used = np.zeros(slots), np.zeros(width, bool), 0
    for start in range(0, width, 2 * _PANEL):
        panel, first = columns[:, start : start + 2 * _PANEL], rank
        used = np.flatnonzero(panel.any(1)).max(initial=used - 1) + 1  # few rows, in a triangle
        own = vectors[:used]
        rests, coefs = without_span(own[:, :first], inverse[:first, :first], panel[:used])
        for j, (column, earlier) in enumerate(zip(rests.T.copy(), coefs.T, strict=True), start):
            rest, coef = without_span(own[:, first:rank], inverse[:rank, first:rank], column)
            coef[:first] += earlier
            if first and 1e4 * (rest @ rest) < column @ column:  # so rounding in `column` matters
                rest, more = without_span(own[:, :rank], inverse[:rank, :rank], rest)
                coef += more
            length = np.sqrt(rest @ rest)
            if rank < slots and not length <= noise[j] + abs(coef) @ noises[:rank]:
                own[:, rank], inverse[:rank, rank] = rest / length, -coef / length
                inverse[rank, rank], noises[rank], is_kept[j] = 1 / length, noise[j], True
                rank += 1
    rows = np.zeros((width, slots))
    rows[is_kept] = inverse[:rank]
    return Basis(vectors, rows, is_kept)


@functools.lru_cache(8)
def _below_diagonal(size: int) -> Array:
    return np.tri(size, k=-1, dtype=bool)


def without_span(vectors: Array, inverse: Array, column: Array) -> tuple[Array, Array]:
    """What the basis leaves of a column or several, and the coefficients that explain the rest."""
    first = vectors.T @ column
    rest = column - vectors @ first
    second = vectors.T @ rest
    return rest - vectors @ second, inverse @ (first + second)


def by_column(library: Library, by_slot: Array, is_kept: Array) -> Array:
    """A row for each column, from one for each kept column. The others get zeros."""
    xp = library.xp
    slot = xp.cumulative_sum(xp.astype(is_kept, library.index_dtype)) - 1
    return xp.where(is_kept[:, None], library.take_rows(by_slot, xp.where(is_kept, slot, 0)), 0.0)
