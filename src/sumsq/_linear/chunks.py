"""Least squares on Dask arrays: a factor for each chunk of rows, and a tree of merges above."""

import dask
import numpy as np

from .._inputs.gathering import gather, move_to
from .._libraries import library_of
from .._libraries.dask import from_delayed
from .._routes.chunks import as_dask, fold_chunks
from .._types import Arrays
from . import factor
from .factor import Factor
from .ols import factor_of, masked_rows
from .solve import Model, solve


def solve_chunks(samples: Arrays, model: Model) -> Arrays:
    found = fold_chunks(as_dask(samples), (0,), _factor_of_chunk, _merge)
    nothing = _factor_of_chunk({name: np.zeros((0, samples[name].shape[1])) for name in "xy"})
    solution: Arrays = from_delayed(dask.delayed(_solve)(found, model), _solve(nothing, model))
    return solution


def _factor_of_chunk(given: Arrays) -> Factor:
    """With a row for each column of [1 x], however few the samples."""
    if len({len(x) for x in given.values()}) > 1:
        raise ValueError("the arguments' chunks differ in length: filter all in the same way")
    library, samples = gather(given)
    for name, x in given.items():
        samples |= {f"{key}_chunk": mask for key, mask in masked_rows(name, x).items()}
    found = library.run(factor_of, move_to(library, samples))
    height, width = found.rows.shape
    zeros = library.full((1 + samples["x"].shape[1] - height, width), 0.0)
    return found._replace(rows=library.xp.concat([found.rows, zeros]))


def _merge(parts: list[Factor]) -> Factor:
    library = library_of(parts[0].rows)
    return library.run(factor.merge, library.stack_fields(parts))


def _solve(found: Factor, model: Model) -> Arrays:
    return library_of(found.rows).run(solve, found, model=model)
