"""The common code for NumPy arrays, traced once per kind of call and replayed as Numba calls.

It serves outputs that lie along one axis, and guesses once. The rest is left to the common code
itself, which also raises the errors.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.axes import Layout
from .._libraries import Library
from .._shapes import collapsed, size_along, without
from .._terms import Terms, is_centre, is_flag
from .._types import Array, Arrays, Axes, Shape
from . import fused, interpreter, tiling
from .expression import Expression, Symbolic, View, common_shape, result_fields

# Takes the buffers' addresses and its own buffer's number, and returns that buffer, or None.
Step = Callable[[Array, int], Array]
Traceable = Callable[..., tuple[Arrays, Shape]]  # gives the results, and their outputs' shape


class _NotServed(Exception):
    pass


class Program(NamedTuple):
    steps: list[Step]
    results: list[tuple[str, int, int, Shape]]  # each one's span in the last buffer, and its shape


def run(function: Traceable, arrays: Arrays, dropped: Axes, *static: Any) -> Arrays | None:
    """`function(library, arrays, *static)` without the `dropped` axes, or None if not served."""
    signature = tuple([(name, x.dtype, x.shape, x.strides) for name, x in arrays.items()])
    if (program := trace(function, signature, dropped, *static)) is None:
        return None
    alive = list(arrays.values())
    buffers = np.array([x.ctypes.data for x in alive] + [0] * len(program.steps))
    for step in program.steps:
        if (buffer := step(buffers, len(alive))) is None:
            return None
        alive.append(buffer)
    return {name: buffer[a:b].reshape(shape)[()] for name, a, b, shape in program.results}


@functools.lru_cache(256)
def trace(
    function: Traceable, signature: tuple[Any, ...], dropped: Axes, *static: Any
) -> Program | None:
    inputs = {
        name: View(place, dtype, shape, strides, is_flag=is_flag(name))
        for place, (name, dtype, shape, strides) in enumerate(signature)
    }
    recorder = Recorder(first_buffer=len(inputs))
    try:
        results, shape = function(recorder, inputs, *static)
    except _NotServed:
        return None
    fields, outputs, spans, start = result_fields(results), math.prod(shape), [], 0
    for name, x in fields.items():
        spans.append(
            (name, start, start := start + outputs * x.size, without(shape, dropped) + x.shape)
        )
    recorder.evaluate(list(fields.values()), outputs)
    return Program(recorder.steps, spans)


@dataclass(frozen=True)
class Recorder(Symbolic):
    first_buffer: int = 0
    steps: list[Step] = field(default_factory=list)
    checks: list[Expression] = field(default_factory=list)

    @property
    def can_pick_samples(self) -> bool:
        return False  # only sums read the inputs

    def guess_first(self, guess: Callable[..., Any], sure: Any, samples: Arrays) -> Any:
        found, holds = guess(self, samples)
        self.checks.append(holds & (found.weight < math.inf))
        return found

    def sum_at_once(self, arrays: Arrays, axes: Axes) -> Arrays:
        """Over outputs, for pooling."""
        shape = common_shape(arrays.values())
        if size_along(shape, axes) == 1:
            return arrays
        self.evaluate(list(result_fields(arrays).values()), math.prod(shape), is_summed=True)
        return self.last_buffer(list(arrays), collapsed(shape, axes))

    def evaluate(self, groups: list[Array], outputs: int, is_summed: bool = False) -> None:
        """Record a step that stores groups of expressions, each by output and then by member.

        It takes the checks that are due, while there still is a value for each output.
        """
        buffer, stores, start = self.first_buffer + len(self.steps), [], 0
        for group in groups:
            for k, x in enumerate(group.flat):
                stores.append(
                    (x, View(buffer, float, (outputs,), (8 * group.size,), start + 8 * k))
                )
            start += 8 * outputs * group.size
        code = interpreter.assemble(stores, self.checks, outputs)
        self.checks.clear()

        def step(buffers: Array, own: int) -> Array:
            values = np.empty(outputs * len(stores))
            buffers[own] = values.ctypes.data
            if not code.run(buffers):
                return None
            if is_summed:
                with np.errstate(all="ignore"):
                    values[: len(stores)] = np.add.reduce(values.reshape(-1, outputs), 1)
            return values

        self.steps.append(step)

    def last_buffer(self, names: list[str], shape: Shape) -> Arrays:
        """The last step's buffer, as one array of this shape after another."""
        buffer, size = self.first_buffer + len(self.steps) - 1, 8 * math.prod(shape)
        strides = (8,) * len(shape)
        return {
            k: View(buffer, np.dtype(float), shape, strides, size * i) for i, k in enumerate(names)
        }


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    assert isinstance(library, Recorder)
    shape = collapsed(operands["y_true"].shape, axes)
    centre = {name: x for name, x in operands.items() if is_centre(name)}
    library.evaluate(list(result_fields(centre).values()), math.prod(shape))
    operands = operands | library.last_buffer(list(centre), shape)
    if not fused.serves(operands):
        raise _NotServed
    plan = fused.make_plan(terms, operands, axes)
    which, offsets = np.array([(x.buffer, x.offset) for x in operands.values()] + [(0, 0)]).T.copy()

    def step(buffers: Array, own: int) -> Array:
        sums = plan.run(buffers[which] + offsets)
        buffers[own] = sums.ctypes.data
        return sums

    library.steps.append(step)
    return library.last_buffer(plan.names, shape)


def in_memory_order(arrays: Arrays, layout: Layout) -> tuple[Arrays, Layout]:
    """As `tiling.in_memory_order`, where the results need no reordering."""
    shape = arrays["y_true"].shape
    runs, ordered = tiling.memory_runs(arrays, layout)
    outputs = [[a for a in run if shape[a] > 1] for run in runs if run[0] not in layout.axes]
    if any(axes != sorted(axes) for axes in outputs) or sum(map(bool, outputs)) > 1:
        raise _NotServed

    def joined(x: View) -> View:
        lengths = tuple([size_along(x.shape, tuple(run)) for run in runs])
        return replace(x, shape=lengths, strides=tuple([x.strides[run[-1]] for run in runs]))

    return {name: joined(x) for name, x in arrays.items()}, ordered
