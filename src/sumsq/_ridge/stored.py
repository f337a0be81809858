"""The stored form of a `Gram`, and the checks on one that comes back."""

from collections.abc import Mapping
from typing import Any

from .. import _stored
from .._backends import Library, library_of
from .._base.shapes import shape_of
from .._base.static import Labels, static_labels
from .._base.types import Arrays
from .._inputs.gathering import gather, move_to
from . import products

_FORMAT = 1
_FIELDS = tuple(products.shapes(0, 0, ()))
_BY_TARGET = ("y_pivot", "y_offset", "xy", "yy")


def store(state: Arrays, is_single: bool, names: Labels) -> Arrays:
    library = library_of(state["xx"])
    arrays = library.run(_take_apart, state, is_single=is_single)
    return arrays | _stored.store_labels(library, names)


def restore(stored: Mapping[str, Any]) -> tuple[Arrays, bool, Labels]:
    """The arguments of `store`."""
    _stored.check_entries(stored, _FIELDS, _FORMAT)
    library, arrays = gather({name: stored[name] for name in _FIELDS})
    if len(shape := shape_of(arrays["xy"])) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"the stored xy has shape {shape}, not (groups, features, targets): {_stored.REMEDY}"
        )
    for name, expected in products.shapes(shape[0], shape[1], shape[2:]).items():
        _stored.check_floats(name, arrays[name], expected)
    labels = _stored.read_labels(stored["labels"]) if "labels" in stored else {}
    lengths = dict(zip(("features", "columns"), shape[1:], strict=False))
    if any(len(along) != lengths.get(key) for key, along in labels.items()):
        raise ValueError(f"the stored labels do not fit xy, of shape {shape}: {_stored.REMEDY}")
    if not library.is_double and any(library_of(x) != library for x in arrays.values()):
        raise TypeError(f"the stored arrays are in several libraries: {_stored.REMEDY}")
    is_single = len(shape) == 2
    is_coarse = any(library_of(x).is_coarse(x) for x in arrays.values())
    state = library.run(
        _put_together, move_to(library, arrays), is_single=is_single, is_coarse=is_coarse
    )
    _stored.refuse_faults(library, _faults, state)
    return products.with_low_parts(library, state), is_single, static_labels(labels)


def _take_apart(library: Library, state: Arrays, *, is_single: bool) -> Arrays:
    xp, one = library.xp, library.full((), 1.0)
    arrays = {k: state[k][..., 0] if is_single and k in _BY_TARGET else state[k] for k in _FIELDS}
    copies = {name: library.constant(x) * one for name, x in arrays.items()}
    return {"format": xp.full((), _FORMAT, dtype=xp.int32, device=library.device)} | copies


def _put_together(library: Library, arrays: Arrays, *, is_single: bool, is_coarse: bool) -> Arrays:
    state = {name: library.cast(x) * library.full((), 1.0) for name, x in arrays.items()}
    if is_coarse:  # as when a checkpointer rounds to float32
        state["roundoff"] = library.xp.maximum(state["roundoff"], library.full((), 2.0**-23))
    return {k: x[..., None] if is_single and k in _BY_TARGET else x for k, x in state.items()}


def _faults(library: Library, state: Arrays) -> Arrays:
    """Whether each impossibility occurs. Data can give NaN and inf, so those pass."""
    xp, variances = library.xp, library.xp.linalg.diagonal(state["xx"])
    faults = {f"{k} is negative": state[k] < 0 for k in ("count", "weight", "roundoff", "yy")}
    faults["xx has a negative diagonal"] = variances < 0
    spread = xp.sqrt(variances + 1e-30)[..., None]  # more than float32 loses to underflow
    for name, others in (("xx", spread.mT), ("xy", xp.sqrt(state["yy"] + 1e-30)[:, None, :])):
        faults[f"{name} has a correlation beyond 1"] = 0.99 * xp.abs(state[name]) > spread * others
    return {fault: xp.any(x) for fault, x in faults.items()}
