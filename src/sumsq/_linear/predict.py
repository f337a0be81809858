"""Fitted values at new rows."""

import math

from .._libraries import NUMPY, Library
from .._routes.summarize import run_on
from .._types import Array, Arrays
from . import narrow

MODEL = ("coef", "x_pivots", "y_pivots", "at_pivots")  # what it takes of a solution


def predict(library: Library, arrays: Arrays, is_single: bool) -> Array:
    """`arrays` has the `MODEL`, and rows in "x"."""
    if library.is_lazy:
        from .chunks import predict_chunks

        return predict_chunks(arrays, is_single)
    elements = math.prod(arrays["x"].shape) // 16  # XLA, too, makes short work of a product
    return run_on(library, _predict, arrays, elements, is_single=is_single)["fitted"]


def _predict(library: Library, arrays: Arrays, *, is_single: bool) -> Arrays:
    x = arrays["x"] if arrays["x"].ndim == 2 else arrays["x"][:, None]
    model = {name: arrays[name] for name in MODEL[1:]}
    if arrays["coef"].shape[-2] == x.shape[1]:  # only an intercept makes up for the pivots
        model = {name: library.xp.zeros_like(row) for name, row in model.items()}
    slopes = model["slopes"] = arrays["coef"][..., -x.shape[1] :, :]
    if library is NUMPY and slopes.ndim == 2 and narrow.serves(x, slopes.shape[1]):
        fitted = narrow.predictions(x, model)
    else:
        # A fit that vmap returned has leading axes.
        x_pivots, y_pivots, at_pivots = (model[name][..., None, :] for name in MODEL[1:])
        parts = [
            y_pivots + ((library.cast(chunk["x"]) - x_pivots) @ slopes + at_pivots)
            for chunk in library.chunks({"x": x}, max(64, 4 * library.chunk / x.shape[1]))
        ]
        fitted = library.xp.concat(parts, axis=-2) if parts[1:] else parts[0]
    return {"fitted": fitted[..., 0] if is_single else fitted}
