"""Fitted values at new rows."""

from .._backends import Library
from .._base.interrupts import imported
from .._base.types import Array, Arrays
from .._inputs.gathering import move_to
from .._stats import wide

_ROWS = ("x_pivots", "y_pivots", "at_pivots", "var_y")
MODEL = ("coef", *_ROWS, "x_rests")  # what it takes of a solution


def predict(library: Library, arrays: Arrays, is_single: bool) -> Array:
    """`arrays` has the `MODEL`, and rows in "x"."""
    if library.is_lazy:
        return imported("sumsq._linear.chunks").predict_chunks(arrays, is_single)
    return library.run(_by_product, move_to(library, arrays), is_single=is_single)


def _rows_and_model(library: Library, arrays: Arrays) -> tuple[Array, Arrays]:
    x = arrays["x"] if arrays["x"].ndim == 2 else arrays["x"][:, None]
    model = {name: arrays[name] for name in _ROWS}
    if arrays["coef"].shape[-2] == x.shape[1]:  # only an intercept makes up for the pivots
        model = {name: library.xp.zeros_like(row) for name, row in model.items()}
    return x, model | {"slopes": arrays["coef"][..., -x.shape[1] :, :]}


def _by_product(library: Library, arrays: Arrays, *, is_single: bool) -> Array:
    x, model = _rows_and_model(library, arrays)
    # A fit that vmap returned has leading axes.
    x_pivots, y_pivots, at_pivots, var_y = (model[name][..., None, :] for name in _ROWS)
    xp, slopes = library.xp, model["slopes"]
    cancelled = abs(x_pivots) @ abs(slopes)
    rests = [arrays["x_rests"][..., k : k + 1, :] for k in range(arrays["x_rests"].shape[-2])]
    if arrays["coef"].shape[-2] > x.shape[1] and (rests or wide.is_wide(arrays)):
        rows = [xp.reshape(part, x.shape) for part in wide.parts_of(arrays, "x")]
        pivots = [part[..., None, :] for part in wide.parts_of(arrays, "x_pivots")]
        fitted = y_pivots + (wide.difference(library, rows, pivots + rests) @ slopes + at_pivots)
    elif x.dtype == library.dtype and library.known_all_true(
        cancelled <= 16 * (abs(y_pivots) + var_y**0.5)
    ):
        # Without the pivots, at most four bits are lost, and BLAS reads the rows as they lie.
        fitted = x @ slopes + ((y_pivots - x_pivots @ slopes) + at_pivots)
    else:
        parts = [
            y_pivots + ((library.cast(chunk["x"]) - x_pivots) @ slopes + at_pivots)
            for chunk in library.chunks({"x": x}, max(64, 4 * library.chunk / x.shape[1]))
        ]
        fitted = xp.concat(parts, axis=-2) if parts[1:] else parts[0]
    return fitted[..., 0] if is_single else fitted
