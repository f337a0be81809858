"""The stored form of a state: a flat dict of arrays, and the checks on one that comes back."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._backends import Library, library_of
from ._base.static import Labels, labels_in, static_labels
from ._base.types import Array, Arrays, Shape
from ._inputs.comparing import as_plain
from ._inputs.gathering import gather, move_to

_FORMAT = 1
_FIELDS = (  # of ALL_TERMS, in order
    *("count", "weight", "mean_true", "mean_pred", "mean_error"),
    *("var_true", "var_pred", "var_error", "cov_true_pred", "cov_pred_error", "mse"),
)
REMEDY = "pass what to_dict returned, unchanged"
_UNDERFLOW = 1e-30  # more than float32 loses of a mean square


def store(packed: Array, grouping: int, names: Labels) -> Arrays:
    library = library_of(packed)
    arrays = library.run(_take_apart, packed, grouping=grouping)
    stored = dict(zip(("format", *_FIELDS, "groups"), arrays, strict=False))
    return stored | store_labels(library, names)


def store_labels(library: Library, names: Labels) -> Arrays:
    """As integers, since few checkpointers take text."""
    if not names:
        return {}
    text = json.dumps([(key, as_plain(labels)) for key, labels in labels_in(names).items()])
    return {"labels": library.from_host(np.array(list(text.encode()), np.int32))}


def restore(stored: Mapping[str, Any]) -> tuple[Array, int, Labels]:
    """The arguments of `store`."""
    check_entries(stored, _FIELDS, _FORMAT)
    library, arrays = gather({name: stored[name] for name in _FIELDS})
    outputs = tuple(arrays["count"].shape[:-1])
    for name, x in arrays.items():
        check_floats(name, x, (*outputs, 2))
    groups = (
        tuple(gather({"groups": stored["groups"]})[1]["groups"].shape) if "groups" in stored else ()
    )
    if len(groups) > len(outputs) or (groups and groups[0] != outputs[-len(groups)]):
        raise ValueError(
            f"the stored groups has shape {groups}, which does not fit outputs of shape "
            f"{outputs}: {REMEDY}"
        )
    names = _output_labels(stored["labels"], outputs) if "labels" in stored else {}
    packed = library.run(_put_together, *move_to(library, arrays).values())
    refuse_faults(library, _faults, packed)
    return packed, len(groups), names


def check_entries(stored: Mapping[str, Any], fields: tuple[str, ...], newest: int) -> None:
    if not isinstance(stored, Mapping):
        raise TypeError(f"from_dict takes the dict of to_dict, not {type(stored).__name__}")
    if "format" in stored and not library_of(stored["format"]).is_lazy:  # or all data would be read
        _check_format(library_of(stored["format"]).to_host(stored["format"]), newest)
    if missing := [name for name in ("format", *fields) if name not in stored]:
        raise ValueError(f"the stored state lacks {missing}: pass all that to_dict returned")


def check_floats(name: str, x: Array, shape: Shape) -> None:
    xp = library_of(x).xp
    if tuple(x.shape) != shape or x.dtype not in (xp.float32, xp.float64):
        raise ValueError(
            f"the stored {name} is {x.dtype} of shape {tuple(x.shape)}, not float32 or "
            f"float64 of shape {shape}: {REMEDY}"
        )


def refuse_faults(library: Library, faults: Callable[..., Arrays], state: Any) -> None:
    if not library.is_lazy:
        for fault, is_found in (library.all_to_host(library.run(faults, state)) or {}).items():
            if is_found:
                raise ValueError(f"the stored {fault}, which no data could give: {REMEDY}")


def _check_format(found: Array | None, newest: int) -> None:
    if found is None:  # in a trace
        return
    if found.ndim or found.dtype.kind not in "iuf" or not float(found).is_integer() or found < 1:
        raise ValueError(
            f"the stored format is {found.tolist()!r}, and must be one whole number from 1 on: "
            + REMEDY
        )
    if found > newest:
        raise ValueError(
            f"the state has format {int(found)} and this release reads {newest}: upgrade sumsq"
        )


def read_labels(stored: Array) -> dict[str, tuple[Any, ...]]:
    if (codes := library_of(stored).to_host(stored)) is None:  # in a trace
        return {}
    try:
        text = bytes(map(int, codes.tolist()))
        return {key: as_plain(along) for key, along in json.loads(text)}
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the stored labels cannot be read: {REMEDY}") from error


def _output_labels(stored: Array, outputs: Shape) -> Labels:
    labels = read_labels(stored)
    if labels and (lengths := tuple(map(len, labels.values()))) != outputs[-len(labels) :]:
        raise ValueError(
            f"the stored labels have the lengths {lengths}, which do not fit outputs of shape "
            f"{outputs}: {REMEDY}"
        )
    return static_labels(labels)


def _take_apart(library: Library, packed: Array, *, grouping: int) -> list[Array]:
    xp, packed = library.xp, library.constant(packed)
    arrays = [xp.full((), _FORMAT, dtype=xp.int32, device=library.device)] + [
        xp.stack([packed[..., 0, field], packed[..., 1, field]], axis=-1)
        for field in range(len(_FIELDS))
    ]
    if grouping:  # told by a shape, which is known without reading a value
        labels = xp.arange(packed.shape[-2 - grouping], dtype=xp.int32, device=library.device)
        arrays.append(xp.reshape(labels, (-1,) + (1,) * (grouping - 1)))
    return arrays


def _put_together(library: Library, *fields: Array) -> Array:
    return library.xp.stack([library.cast(x) for x in fields], axis=-1)


def _faults(library: Library, packed: Array) -> Arrays:
    """Whether each impossibility occurs. Data can give NaN and inf, so those pass.

    The margins suit float32, in which any state may once have been. A metric's state holds 0 for
    the moments that it does not need, so the bounds are one-sided.
    """
    xp, whole = library.xp, packed[..., 0, :] + packed[..., 1, :]
    whole = xp.where(xp.isfinite(whole), whole, xp.nan)
    own = {name: whole[..., field] for field, name in enumerate(_FIELDS)}
    faults = {
        "count is negative": own["count"] < 0,
        "count is not a whole number": own["count"] > xp.floor(own["count"]),
        "weight is negative": own["weight"] < 0,
        "mse is negative": own["mse"] < -_UNDERFLOW,
    }
    spreads = {}
    for s in ("true", "pred", "error"):
        largest = own["var_" + s] + (1e-6 * own["mean_" + s]) ** 2 + _UNDERFLOW
        faults[f"var_{s} is negative"] = largest < 0
        spreads[s] = xp.sqrt(largest)
    for a, b in (("true", "pred"), ("pred", "error")):
        is_too_large = 0.99 * xp.abs(own[f"cov_{a}_{b}"]) > spreads[a] * spreads[b]
        faults[f"cov_{a}_{b} is a correlation beyond 1"] = is_too_large
    least = (0.99 * own["mean_error"]) ** 2 + 0.99 * own["var_error"] - _UNDERFLOW
    is_too_small = (own["mse"] < least) & (own["mse"] >= -_UNDERFLOW) & (own["weight"] > 0)
    faults["mse is less than var_error + mean_error²"] = is_too_small
    return {fault: xp.any(x) for fault, x in faults.items()}
