"""Wide columns in a float32 library: they are factored about shifts, which join the pivots."""

from .._backends import Library
from .._base.samples import Samples
from .._base.types import Array, Arrays
from .._dispatch.centred import Counting
from .._inputs.narrowing import low_parts
from .._stats import wide
from .factor import Factor


def centred(library: Library, samples: Arrays) -> tuple[Arrays, Array]:
    """Ordinary samples with the "shift" of `[1 x y]` in two rows, and the weights' power of 2."""
    xp, counting = library.xp, Counting.of(library, Samples(samples, {}, (0,)))
    (x, x_shift), (y, y_shift) = (counting.centred(wide.parts_of(samples, name)) for name in "xy")
    shift = xp.concat([library.full((2, 1), 0.0), xp.concat(x_shift), xp.concat(y_shift)], axis=1)
    return counting.options.arrays | {"x": x, "y": y, "shift": shift}, counting.power


def unshifted(library: Library, factor: Factor, shift: Array) -> tuple[Factor, Array]:
    """With the shift added to the pivots, and in two rows what they then lost in rounding."""
    if shift is None:
        return factor, None
    pivots, *rests = wide.in_parts(library, 3, [shift[0, :], shift[1, :], factor.pivots])
    return factor._replace(pivots=pivots), library.xp.stack(rests)


def rests_in_float32(library: Library, pivots: Array) -> Array:
    """The same rows, for NumPy pivots that are yet to be rounded."""
    rests = low_parts(pivots, pivots.astype(library.xp.float32))
    return library.xp.stack(rests) if rests else None


def with_rests(library: Library, solution: Arrays, rests: Array) -> Arrays:
    if rests is None:
        return solution
    width = 1 + solution["x_pivots"].shape[0]
    of_y = {name: solution[name] + rests[0, width:] for name in ("at_pivots", "mean_y")}
    return solution | of_y | {"x_rests": rests[:, 1:width]}
