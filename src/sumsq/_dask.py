"""Dask arrays: the state of each chunk from the usual engines, and a tree of merges above."""

import functools
from typing import Any

import dask.array

from . import _containers, _inputs, _state
from ._inputs import Call, Layout
from ._libraries import library_of
from ._reports import Report, from_state
from ._shapes import UNKNOWN, shape_of, without
from ._summarize import summarize
from ._types import Array, Arrays, Axes, Shape

_FAN_IN = 16  # states that one task merges


def summarize_chunks(call: Call, report: Report) -> Arrays:
    library, operands, layout, _ = call
    arrays = _as_dask({name: _placed(operands[name], shape) for name, shape in layout.shapes})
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
        lined_up = baseline.transpose(
            layout.axes[len(groups) :] + layout.axes[: len(groups)] + outputs
        )
        constant.append(lined_up[(0,) * kept])
    pooled = tuple([len(groups) + outputs.index(axis) for axis in layout.pooled])
    return from_state(library, packed, *constant, pooled=pooled, report=report)


def _placed(x: Array, shape: Shape) -> Array:
    """`x` with other axes of length 1. Indexing, unlike a reshape, copes with unknown lengths."""
    if shape_of(x) == shape:
        return x
    x = x[(*[0 if n == 1 else slice(None) for n in shape_of(x)], ...)]
    return x[tuple([None if n == 1 else slice(None) for n in shape])]


def _as_dask(arrays: Arrays) -> Arrays:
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


def _state_of_chunk(
    names: tuple[str, ...], layout: Layout, report: Report, *chunks: Array
) -> Array:
    given = dict(zip(names, chunks, strict=True))
    shape, expected = given["y_true"].shape, dict(layout.shapes)
    for name, x in list(given.items()):
        if any(
            n == UNKNOWN and a != b for n, a, b in zip(expected[name], x.shape, shape, strict=True)
        ):
            raise ValueError(
                f"a chunk of y_true has shape {shape} and that of {name} {x.shape}: filter both in "
                "the same way, or call compute_chunk_sizes() on them"
            )
        if (mask := _containers.mask_of(x)) is not None:
            given["masked_chunk_of_" + name] = mask
    library, operands = _inputs.gather(given)
    shapes = tuple([(name, tuple(x.shape)) for name, x in operands.items()])
    call = Call(library, operands, layout._replace(shapes=shapes, pooled=()), None)
    return summarize(call, report)["packed"][(None,) * len(layout.axes)]


def _merge(states: Array, axis: Axes, keepdims: bool, **_: Any) -> Array:
    merged = library_of(states).run(_state.reduce, states, axes=axis)
    return merged[(None,) * len(axis)] if keepdims else merged
