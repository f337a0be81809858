"""Fitted values at new rows, of `ols` and of ridge: `y_pivots + (x - x_pivots) coef + at_pivots`.

The pivots go first, so that nothing cancels far from zero.
"""

from .._backends import Library
from .._base.interrupts import imported
from .._base.types import Array, Arrays
from .._inputs.gathering import move_to
from .._stats import wide

_ORIGIN = ("x_pivots", "y_pivots", "at_pivots")
MODEL = ("coef", *_ORIGIN, "var_y", "x_rests")  # what it takes of a solution; the last two, if any


def model_in(solution: Arrays) -> Arrays:
    return {name: solution[name] for name in MODEL if name in solution}


def predict(library: Library, arrays: Arrays, *, is_single: bool, intercept: bool) -> Array:
    """`arrays` has the `MODEL`, and rows in "x"."""
    options = {"is_single": is_single, "intercept": intercept}
    if library.is_lazy:
        return imported("sumsq._linear.chunks").predict_chunks(arrays, options)
    return library.run(_fitted, move_to(library, arrays), **options)


def _fitted(library: Library, arrays: Arrays, *, is_single: bool, intercept: bool) -> Array:
    """A fit that vmap returned has leading axes, so its axes count from the last."""
    xp, width = library.xp, arrays["x_pivots"].shape[-1]
    parts = wide.parts_of(arrays, "x")
    rows = {str(k): x if x.ndim > 1 else x[:, None] for k, x in enumerate(parts)}
    x, slopes = rows["0"], arrays["coef"][..., -width:, :]
    x_pivots, y_pivots, at_pivots = (arrays[name][..., None, :] for name in _ORIGIN)
    rests = [part[..., None, :] for part in wide.parts_of(arrays, "x_pivots")[1:]]
    if (own := arrays.get("x_rests")) is not None:
        rests += [own[..., k : k + 1, :] for k in range(own.shape[-2])]
    if not intercept:  # only an intercept makes up for the pivots
        x_pivots, y_pivots, at_pivots = map(xp.zeros_like, (x_pivots, y_pivots, at_pivots))
        rows, rests = {"0": x}, []
    is_wide = len(rows) > 1 or bool(rests)

    def of_chunk(x: Array, *lower: Array) -> Array:
        if is_wide:
            centred = wide.difference(library, [x, *lower], [x_pivots, *rests])
        else:
            centred = library.opaque(library.cast(x) - x_pivots)
        return y_pivots + library.opaque(centred @ slopes + at_pivots)

    if (
        "var_y" in arrays
        and not is_wide
        and x.dtype == library.dtype
        and library.known_all_true(
            abs(x_pivots) @ abs(slopes)
            <= 16 * (abs(y_pivots) + arrays["var_y"][..., None, :] ** 0.5)
        )
    ):
        # Without the pivots, at most four bits are lost, and BLAS reads the rows as they lie.
        fitted = x @ slopes + ((y_pivots - x_pivots @ slopes) + at_pivots)
    else:
        chunks = library.chunks(rows, max(64, 4 * library.chunk / width))
        parts = [of_chunk(*chunk.values()) for chunk in chunks]
        fitted = xp.concat(parts, axis=-x.ndim) if parts[1:] else parts[0]
    return fitted[..., 0] if is_single else fitted
