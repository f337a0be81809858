"""Dask arrays: the state of each chunk from the usual engines, and a tree of merges above."""

import functools
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np

from .. import _state
from .._inputs import containers
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import gather
from .._libraries import Library, library_of
from .._libraries.dask import as_delayed
from .._reports import Report, from_state
from .._shapes import UNKNOWN, shape_of, without
from .._types import Array, Arrays, Axes, Shape
from .summarize import summarize

_FAN_IN = 16  # states that one task merges


def summarize_chunks(call: Call, report: Report) -> Arrays:
    library, operands, layout = call[:3]
    arrays = lined_up(operands, layout)
    if layout.num_groups is None and all(
        x.numblocks[a] == 1 for x in arrays.values() for a in layout.merged
    ):
        # Nothing is left to merge, so no state is needed.
        options = {"names": tuple(arrays), "layout": layout, "report": report}
        ndim = arrays["y_true"].ndim
        found = library.by_outputs(
            _report_on_chunk, ndim, layout.merged, *arrays.values(), **options
        )
        return found if isinstance(found, dict) else {"packed": found}

    baseline = arrays.pop("baseline", None)
    outputs = without(tuple(range(arrays["y_true"].ndim)), layout.axes)
    groups = {} if layout.num_groups is None else {"groups": layout.num_groups}
    fields = dict(zip(("part", "term"), _state.SHAPE, strict=True))
    index = (*map(str, layout.axes), *groups, *map(str, outputs), *fields)
    meta = dask.array.utils.meta_from_array(arrays["y_true"], len(index), float)
    states = dask.array.blockwise(
        functools.partial(
            _state_of_chunk, tuple(arrays), layout, Report(report.terms, _state.pack)
        ),
        index,
        *[item for x in arrays.values() for item in (x, tuple(map(str, range(x.ndim))))],
        new_axes=groups | fields,
        adjust_chunks=dict.fromkeys(map(str, layout.axes), 1),
        token="sumsq-moments",
        meta=meta,
    )
    samples = tuple(range(len(layout.axes)))
    packed = dask.array.reduction(
        states, _merge, _merge, samples, dtype=float, split_every=_FAN_IN, name="sumsq", meta=meta
    )
    if report.derive is _state.pack:
        return {"packed": packed}

    if "forecast" in arrays:  # the series were taken about it
        baseline = dask.array.zeros((1,) * arrays["y_true"].ndim)
    constant = []
    if baseline is not None:
        kept = len(layout.axes) - len(groups)  # its groups lie along the first sample axis
        ordered = baseline.transpose(
            layout.axes[len(groups) :] + layout.axes[: len(groups)] + outputs
        )
        constant.append(ordered[(0,) * kept])
    pooled = tuple([len(groups) + outputs.index(axis) for axis in layout.pooled])
    return from_state(library, packed, *constant, pooled=pooled, report=report)


def lined_up(operands: Arrays, layout: Layout) -> Arrays:
    """Dask arrays with the axes of y_true."""
    shapes = dict(layout.shapes)
    return as_dask({name: _placed(x, shapes[name]) for name, x in operands.items()})


def fold_chunks(
    arrays: Arrays, axes: Axes, of_chunk: Callable[..., Any], merge: Callable[..., Any], *small: Any
) -> Any:
    """`of_chunk(chunks, *small)` of chunks with all their outputs, merged in a delayed tree."""
    indexed = []
    for name, x in arrays.items():
        others = without(tuple(range(x.ndim)), axes)
        if any(x.numblocks[axis] > 1 for axis in others):
            known = [axis for axis in axes if shape_of(x)[axis] != UNKNOWN]
            x = x.rechunk(dict.fromkeys(known, "auto") | dict.fromkeys(others, -1))
        indexed += [x, [f"{axis}" if axis in axes else f"{name} {axis}" for axis in range(x.ndim)]]
    _, aligned = dask.array.core.unify_chunks(*indexed, warn=False)
    blocks = np.broadcast_arrays(*[x.to_delayed(optimize_graph=False) for x in aligned])
    task, shared = dask.delayed(of_chunk), as_delayed(small)
    parts = [
        task(dict(zip(arrays, chunks, strict=True)), *shared)
        for chunks in zip(*[x.flat for x in blocks], strict=True)
    ]
    while len(parts) > 1:
        parts = [dask.delayed(merge)(parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
    return parts[0]


def _placed(x: Array, shape: Shape) -> Array:
    """`x` with other axes of length 1. Indexing, unlike a reshape, copes with unknown lengths."""
    if shape_of(x) == shape:
        return x
    x = x[(*[0 if n == 1 else slice(None) for n in shape_of(x)], ...)]
    return x[tuple([None if n == 1 else slice(None) for n in shape])]


def as_dask(arrays: Arrays) -> Arrays:
    """Host arrays are cut like the Dask arrays beside them."""
    chunks = {
        (axis, n): x.chunks[axis]
        for x in reversed(arrays.values())
        if isinstance(x, dask.array.Array)
        for axis, n in enumerate(x.shape)
    }
    return {
        name: x
        if isinstance(x, dask.array.Array)
        else dask.array.from_array(
            x, tuple(chunks.get(key, -1) for key in enumerate(x.shape)), name=False
        )
        for name, x in arrays.items()
    }


def _report_on_chunk(
    library: Library, *chunks: Array, names: tuple[str, ...], layout: Layout, report: Report
) -> Any:
    results = summarize(call_on(dict(zip(names, chunks, strict=True)), layout), report)
    return results.get("packed", results)


def _state_of_chunk(
    names: tuple[str, ...], layout: Layout, report: Report, *chunks: Array
) -> Array:
    call = call_on(dict(zip(names, chunks, strict=True)), layout._replace(pooled=()))
    return summarize(call, report)["packed"][(None,) * len(layout.axes)]


def call_on(chunks: Arrays, layout: Layout) -> Call:
    given = dict(chunks)
    shape, expected = given["y_true"].shape, dict(layout.shapes)
    for name, x in chunks.items():
        if any(
            n == UNKNOWN and a != b for n, a, b in zip(expected[name], x.shape, shape, strict=True)
        ):
            raise ValueError(
                f"a chunk of y_true has shape {shape} and that of {name} {x.shape}: filter both in "
                "the same way, or call compute_chunk_sizes() on them"
            )
        if (mask := containers.mask_of(x)) is not None:
            given["masked_chunk_of_" + name] = mask
    library, operands = gather(given)
    shapes = tuple([(name, tuple(x.shape)) for name, x in operands.items()])
    return Call(library, operands, layout._replace(shapes=shapes))


def _merge(states: Array, axis: Axes, keepdims: bool, **_: Any) -> Array:
    merged = library_of(states).run(_state.reduce, states, axes=axis)
    return merged[(None,) * len(axis)] if keepdims else merged
