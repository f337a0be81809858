"""Dask arrays: the state of each chunk from the usual engines, and a tree of merges above."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._core import streaming
from .._core.reports import Report, from_state
from .._inputs import containers
from .._inputs.arguments import Call
from .._inputs.axes import Layout
from .._inputs.gathering import gather
from .._libraries import Library, library_of
from .._libraries.dask import reshape
from .._libraries.grid import Grid, is_cut
from .._shapes import UNKNOWN, without
from .._types import Array, Arrays, Axes, Shape
from .summarize import summarize

Summarize = Callable[[Call, Report], Arrays]


def summarize_chunks(call: Call, report: Report, summarize: Summarize = summarize) -> Arrays:
    """The report's results, lazily. `summarize` serves each chunk, in memory."""
    library, operands, layout = call[:3]
    arrays = lined_up(operands, layout)
    if found := without_merging(summarize, report, arrays, layout):
        return found

    baseline = arrays.pop("baseline", None)
    every = tuple(range(len(layout.shape)))
    outputs = without(every, layout.axes)
    groups = () if layout.num_groups is None else (layout.num_groups,)
    state_of = functools.partial(_state_of, summarize)
    states = for_chunks(state_of, report.terms, arrays, layout._replace(pooled=()), every)
    like = np.zeros((*groups, *[1] * len(outputs), *streaming.SHAPE))
    packed = states.merged(_merge, layout.axes).as_arrays(like, len(groups))
    if report.derive is streaming.pack:
        return {"packed": packed}

    if "forecast" in arrays:  # the series were taken about it
        baseline = np.zeros((1,) * arrays["y_true"].ndim)
    constant = []
    if baseline is not None:
        kept = len(layout.axes) - len(groups)  # its groups lie along the first sample axis
        ordered = baseline.transpose(
            layout.axes[len(groups) :] + layout.axes[: len(groups)] + outputs
        )
        constant.append(ordered[(0,) * kept])
    pooled = tuple([len(groups) + outputs.index(axis) for axis in layout.pooled])
    return from_state(library, packed, *constant, pooled=pooled, report=report)


def _state_of(summarize: Summarize, call: Call, terms: tuple[str, ...]) -> Array:
    return summarize(call, Report(terms, streaming.pack))["packed"]


def _merge(states: list[Array]) -> Array:
    library = library_of(states[0])
    return library.run(streaming.reduce, library.xp.stack(states), axes=(0,))


def without_merging(
    function: Callable[[Call, Any], Arrays], option: Hashable, arrays: Arrays, layout: Layout
) -> Arrays | None:
    """`function(call, option)` of each chunk, if each has all the samples of its results."""
    if any(is_cut(x, axis) for x in arrays.values() for axis in layout.merged):
        return None
    kept = without(tuple(range(len(layout.shape))), layout.merged)
    like = _result_like(function, option, layout, **{name: x.dtype for name, x in arrays.items()})
    tasks = for_chunks(function, option, arrays, layout, kept)
    found: Arrays = tasks.as_arrays(like, leading=int(layout.num_groups is not None))
    return found


@functools.lru_cache(16)
def _result_like(
    function: Callable[..., Any], option: Hashable, layout: Layout, **dtypes: Any
) -> Any:
    one = [np.zeros((1,) * len(layout.shape), dtype) for dtype in dtypes.values()]
    return _call_on_chunk(function, option, tuple(dtypes), layout, *one)


def for_chunks(
    function: Callable[..., Any],
    option: Any,
    arrays: Arrays,
    layout: Layout,
    axes: Axes,
    *shared: Array,
) -> Grid:
    """`function(call, option, *shared)` for chunks that are cut along `axes`."""
    task = functools.partial(_call_on_chunk, function, option, tuple(arrays), layout)
    return Grid.map(task, list(arrays.values()), axes, shared)


def _call_on_chunk(
    function: Callable[..., Any],
    option: Any,
    names: tuple[str, ...],
    layout: Layout,
    *arrays: Array,
) -> Any:
    library, operands = read_chunks(dict(zip(names, arrays, strict=False)), dict(layout.shapes))
    shapes = tuple([(name, tuple(x.shape)) for name, x in operands.items()])
    call = Call(library, operands, layout._replace(shapes=shapes))
    return function(call, option, *arrays[len(names) :])


def read_chunks(chunks: Arrays, shapes: dict[str, Shape]) -> tuple[Library, Arrays]:
    """Inside a task: the operands, masks among them. `shapes` are those of the whole arrays."""
    masks, (first, lead) = {}, next(iter(chunks.items()))
    for name, x in chunks.items():
        lengths = zip(shapes[name], x.shape, lead.shape, strict=False)
        if any(whole == UNKNOWN and own != other for whole, own, other in lengths):
            raise ValueError(
                f"a chunk of {first} has shape {lead.shape} and that of {name} {x.shape}: filter "
                "both in the same way, or call compute_chunk_sizes() on them"
            )
        if (mask := containers.mask_of(x)) is not None:
            masks["masked_chunk_of_" + name] = mask
    return gather(chunks | masks)


def lined_up(operands: Arrays, layout: Layout) -> Arrays:
    """The operands with the axes of y_true."""
    shapes = dict(layout.shapes)
    return {name: reshape(x, shapes[name]) for name, x in operands.items()}
