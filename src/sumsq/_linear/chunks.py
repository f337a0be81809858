"""Least squares on Dask arrays: a factor for each chunk of rows, and a tree of merges above."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.graph_manipulation import bind

from .._backends import library_of
from .._backends.grid import Grid
from .._base.shapes import shape_of
from .._base.types import Array, Arrays, Shape
from .._engines.dask import read_chunks
from .._inputs import containers
from .._inputs.gathering import gather, move_to
from . import factor
from .factor import Factor
from .ols import factor_of
from .operands import by_whole_rows
from .predict import model_in, predict
from .rows import Pass, as_tables
from .solve import Model, solve


def solve_chunks(samples: Arrays, model: Model) -> Arrays:
    """The solution, lazily."""
    shapes = {name: shape_of(x) for name, x in samples.items()}
    task = functools.partial(_factor_of_chunk, shapes)
    found = Grid.map(task, list(samples.values()), (0,)).merged(_merge, (0,))
    like = _solution_like(shapes["x"][1:], shapes["y"][1:], model)
    solution: Arrays = found.then(functools.partial(_solve, model)).as_arrays(like)
    return solution


@functools.lru_cache(16)
def _solution_like(predictors: Shape, targets: Shape, model: Model) -> Arrays:
    shapes: dict[str, Shape] = {"x": (0, *predictors), "y": (0, *targets)}
    return _solve(model, _factor_of_chunk(shapes, *map(np.zeros, shapes.values())))


def _factor_of_chunk(shapes: dict[str, Shape], *chunks: Array) -> Factor:
    """With a row for each column of [1 x], however few the samples."""
    library, samples = read_chunks(dict(zip(shapes, chunks, strict=True)), shapes)
    samples = as_tables(move_to(library, by_whole_rows(samples)))
    found = library.run(factor_of, samples)
    height, width = found.rows.shape
    zeros = library.full((1 + samples["x"].shape[1] - height, width), 0.0)
    return found._replace(rows=library.xp.concat([found.rows, zeros]))


def _merge(parts: list[Factor]) -> Factor:
    library = library_of(parts[0].rows)
    return library.run(factor.merge, library.stack_fields(parts))


def _solve(model: Model, found: Factor) -> Arrays:
    return library_of(found.rows).run(solve, found, model=model)


def pass_over_chunks(sums: Pass, samples: Arrays, fit: Arrays) -> Arrays:
    """What `sums` closes with, lazily."""
    shapes = {name: shape_of(x) for name, x in samples.items()}
    task = functools.partial(_sums_of_chunk, sums, shapes)
    grid = Grid.map(task, _read_again(list(samples.values()), fit), (0,), list(fit.values()))
    grid = grid.merged(functools.partial(_on_parts, sums.join), (0,))
    close = functools.partial(_on_total, sums.close)
    empty = [np.zeros((0, *x.shape[1:]), x.dtype) for x in samples.values()]
    like = close(task(*empty, *[np.zeros(x.shape) for x in fit.values()]))
    found: Arrays = grid.then(close).as_arrays(like)
    return found


def _read_again(arrays: list[Array], fit: Arrays) -> list[Array]:
    """Copies of their graphs that wait for the fit, or Dask would hold every chunk until then.

    `bind` cannot copy some steps, such as slices, and refers to the originals. So it takes only
    arrays that are in the fit's own graph, and none under query planning, which has no layers.
    """
    layers = getattr(getattr(fit.get("count"), "dask", None), "layers", ())
    lazy = {k: x for k, x in enumerate(arrays) if getattr(x, "name", None) in layers}
    again = bind(lazy, fit) if lazy else {}
    return [again.get(k, x) for k, x in enumerate(arrays)]


def _sums_of_chunk(sums: Pass, shapes: dict[str, Shape], *chunks: Array) -> Any:
    library, samples = read_chunks(dict(zip(shapes, chunks, strict=False)), shapes)
    fit = dict(zip(sums.needs, chunks[len(shapes) :], strict=True))
    return library.run(sums.of_operands, move_to(library, by_whole_rows(samples) | fit))


def _on_parts(function: Callable[..., Any], parts: list[Any]) -> Any:
    return library_of(parts[0][0]).run(function, parts)


def _on_total(function: Callable[..., Any], total: Any) -> Any:
    return library_of(total[0]).run(function, total)


def predict_chunks(arrays: Arrays, options: dict[str, bool]) -> Array:
    """`predict`, lazily."""
    x, model = arrays["x"], model_in(arrays)
    task = functools.partial(_predict_chunk, tuple(model), options)
    targets = () if options["is_single"] else model["coef"].shape[1:]
    like = np.broadcast_to(0.0, (1, *x.shape[1:-1], *targets))
    return Grid.map(task, [x], (0,), list(model.values())).as_arrays(like)


def _predict_chunk(
    names: tuple[str, ...], options: dict[str, bool], x: Array, *model: Array
) -> Array:
    library, arrays = gather(dict(zip(names, model, strict=True)) | {"x": x})
    arrays["x"] = containers.filled(arrays["x"], x)
    return predict(library, arrays, **options)
