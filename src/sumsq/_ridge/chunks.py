"""Dask arrays: a state for each chunk of rows, and a tree of merges above."""

import functools

import numpy as np

from .._backends import library_of
from .._backends.grid import Grid
from .._base.shapes import shape_of
from .._base.types import Array, Arrays, Shape
from .._engines.dask import read_chunks
from .._inputs.gathering import gather, move_to
from .._linear.operands import by_whole_rows
from .._linear.rows import weighting
from . import passes, products
from .arguments import Plan, as_rows


def state_of(operands: Arrays, plan: Plan) -> Arrays:
    rows = by_whole_rows(as_rows(operands, plan))
    if plan.cuts_folds:
        library, masks = gather(weighting(rows))
        masks = move_to(library, masks) | {"x": rows["x"]}
        rows["groups"] = passes.consecutive_folds(library, masks, plan.groups)
    task = functools.partial(_of_chunk, {k: shape_of(x) for k, x in rows.items()}, plan.groups)
    shapes = products.shapes(plan.groups, plan.width("x"), (plan.width("y"),))
    like = {name: np.broadcast_to(0.0, shape) for name, shape in shapes.items()}
    state: Arrays = Grid.map(task, list(rows.values()), (0,)).merged(_merge, (0,)).as_arrays(like)
    return state


def _of_chunk(shapes: dict[str, Shape], groups: int, *chunks: Array) -> Arrays:
    library, rows = read_chunks(dict(zip(shapes, chunks, strict=True)), shapes)
    return library.run(passes.of_rows, move_to(library, by_whole_rows(rows)), groups=groups)


def _merge(parts: list[Arrays]) -> Arrays:
    return library_of(parts[0]["xx"]).run(products.merge, parts)
