"""From the arguments of `ols` or `diagnose` to operands by role, with a row for each sample."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.shapes import UNKNOWN, shape_of
from .._base.types import Array, Arrays
from .._inputs import containers, pairing
from .._inputs.gathering import gather
from .._inputs.labels import factorize
from .._inputs.placing import role_of
from . import factor, frames
from .rows import as_tables, weighting


class Operands(NamedTuple):
    library: Library
    samples: Arrays
    names: tuple[Any, ...]  # of the columns of x as it was passed, if it has any
    levels: frames.Levels = ()  # if it has factors
    known_clusters: int | None = None  # how many, if their labels were numbered here


def read(
    given: Arrays, omit: bool, fitted: frames.Levels | None = None, intercept: bool = True
) -> Operands:
    """`fitted` has the levels of an earlier fit."""
    given = {name: data for name, data in given.items() if data is not None or name in "xy"}
    pairing.check_first_dims(given)
    x, table, known = given["x"], None, None
    names = containers.column_labels(x) or containers.own_name(x)
    is_frame = frames.is_host_frame(x)
    if is_frame or "clusters" in given:
        pairing.check_rows(given)
    if fitted:
        table = frames.as_fitted(x, fitted, names)
    elif is_frame and fitted is None and (table := frames.coded(x, names)) is None:
        given["x"] = containers.read("x", x)
    if table is not None:
        given["x"] = table.values
    if "clusters" in given:
        given["clusters"], known = _numbered(containers.unwrapped(given["clusters"]))
    library, arrays = gather(given)
    samples = _by_role(given, arrays)
    if omit:
        samples |= _missing(samples, known)
    if table is None or not any(own is not None for own in table.levels):
        return Operands(library, samples, names, (), known)
    levels = fitted or frames.levels_in_use(table, _counted_on_host(samples), names)
    if not (fitted or intercept):
        # No constant stands for the first level, so the first factor keeps it.
        j = next(j for j, own in enumerate(levels) if own is not None)
        levels = (*levels[:j], (None, *(levels[j] or ())), *levels[j + 1 :])
    samples["x"] = frames.with_dummies(table, levels)
    return Operands(library, samples, names, levels, known)


def _numbered(clusters: Any) -> tuple[Array, int | None]:
    """Host labels as codes, with the last for those that are missing."""
    if (library := library_of(clusters)) is not NUMPY:
        if not library.is_integral(clusters):
            raise TypeError(
                f"in {library.name}, clusters must be integers, not {clusters.dtype}: convert "
                "them, or pass the labels as host data"
            )
        return clusters, None
    codes, labels = factorize("clusters", clusters)
    if len(labels) < 2:
        raise ValueError("clusters must hold a label for each sample, and at least two that differ")
    if (is_missing := np.asarray(codes) < 0).any():
        codes = codes.astype(np.intp)  # a copy, with any mask
        np.asarray(codes)[is_missing] = len(labels)
    return codes, len(labels)


def _by_role(given: Arrays, arrays: Arrays) -> Arrays:
    samples, size = {}, shape_of(arrays["x"])[:1]
    for name, x in arrays.items():
        shape, is_table = shape_of(x), name in ("x", "y")
        if len(shape) not in (1, 2) or 0 in shape[1:] or not (is_table or shape[1:] in ((), (1,))):
            wanted = "(n,) or (n, k), with k at least 1" if is_table else "(n,), for all targets"
            raise ValueError(f"{name} has shape {shape}: give it the shape {wanted}")
        if shape[:1] != size or UNKNOWN in shape[1:]:
            raise ValueError(
                f"x has shape {shape_of(arrays['x'])} and {name} {shape}: both need a row for each "
                "sample" + " (call compute_chunk_sizes())" * (UNKNOWN in shape + size)
            )
        samples[role_of(name, x)] = x
        if (mask := containers.mask_of(given[name])) is not None:
            samples["masked_" + name] = mask
    return by_whole_rows(samples)


def by_whole_rows(samples: Arrays) -> Arrays:
    """A masked value leaves out its sample."""
    masks = as_tables({name: x for name, x in samples.items() if name.startswith("masked_")})
    if any(name.endswith("_y") and (x != x[:, :1]).any() for name, x in masks.items()):
        raise ValueError("the targets in y are masked at different samples: fit each by itself")
    return samples | {name: x.any(1, keepdims=True) for name, x in masks.items()}


def _missing(samples: Arrays, known_clusters: int | None) -> Arrays:
    """Masks of the rows with a NaN, each in the library of its operand."""
    masks = {}
    for name, x in as_tables(
        {k: samples[k] for k in ("x", "y", "weights") if k in samples}
    ).items():
        library = library_of(x)
        xp, rows = library.xp, max(64, 4 * library.chunk / x.shape[1])
        blocks = [{name: x}] if library.is_lazy else library.chunks({name: x}, rows)
        parts = [xp.any(block[name] != block[name], axis=1) for block in blocks]
        masks[name] = xp.concat(parts) if parts[1:] else parts[0]
    if known_clusters is not None:
        masks["clusters"] = samples["clusters"] == known_clusters
    return {
        f"masked_{name}_missing": mask
        for name, mask in masks.items()
        if not library_of(mask).known_all_true(~mask)
    }


def _counted_on_host(samples: Arrays) -> Array:
    """Which rows count, as far as host data tell, or None for all."""
    own = {k: x for k, x in weighting(samples).items() if library_of(x) is NUMPY}
    keep = factor.keep_and_weights(NUMPY, as_tables(own))[0]
    return None if keep is None else keep[:, 0]


def spoiled_columns(samples: Arrays, name: str) -> list[int]:
    """The columns of a NumPy operand with a NaN or infinity in a row that counts."""
    found: Array = False
    for block in NUMPY.chunks(as_tables(samples), 4096):
        keep = _counted_on_host(block)
        found |= ~np.isfinite(block[name] if keep is None else block[name][keep]).all(0)
    return [int(j) for j in np.flatnonzero(found)]
