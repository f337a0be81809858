"""A ridge fit's values at new rows."""

from .._backends import Library
from .._base.types import Array, Arrays
from .._stats import wide

MODEL = ("coef", "x_pivot", "y_pivot", "at_pivot")  # what it takes of a solution


def predict(library: Library, arrays: Arrays, *, is_single: bool) -> Array:
    """`arrays` has the `MODEL`, and rows in "x". Pivots go first, so that nothing cancels."""
    pivot, rests = library.cast(arrays["x_pivot"]), wide.parts_of(arrays, "x")[1:]
    rows = {"x": arrays["x"]} | {str(k): x for k, x in enumerate(rests)}
    parts = []
    for chunk in library.chunks(rows, max(64, 4 * library.chunk / pivot.shape[0])):
        x, *rests = [library.cast(x if x.ndim > 1 else x[:, None]) for x in chunk.values()]
        fitted = sum(rests, library.opaque(x - pivot)) @ arrays["coef"]
        parts.append(arrays["y_pivot"] + library.opaque(fitted + arrays["at_pivot"]))
    fitted = library.xp.concat(parts) if parts[1:] else parts[0]
    return fitted[..., 0] if is_single else fitted
