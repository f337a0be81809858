"""The common code for NumPy arrays, traced once per kind of call and replayed as Numba calls.

It serves outputs that lie along one axis, and guesses once. The rest is left to the common code
itself, which also raises the errors.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._inputs.axes import Layout
from ..._libraries import Library
from ..._shapes import collapsed, size_along, without
from ..._terms import Terms, is_centre
from ..._types import Arrays, Axes, Shape
from .. import tiling
from ..expression import (
    Expression,
    Signature,
    Symbolic,
    View,
    common_shape,
    result_fields,
    signature_of,
    views_of,
)
from . import interpreter, plan
from .stages import FIRST_ARRAY, SCRATCH, Program

Traceable = Callable[..., tuple[Arrays, Shape]]  # gives the results, and their outputs' shape


class _NotServed(Exception):
    pass


def run(function: Traceable, arrays: Arrays, dropped: Axes, *static: Any) -> Arrays | None:
    """`function(library, arrays, *static)` without the `dropped` axes, or None if not served."""
    if (traced := trace(function, signature_of(arrays), dropped, *static)) is None:
        return None
    program, names, shape = traced
    results = np.empty(shape)
    if program.run((results, *arrays.values())) is None:
        return None
    return dict(zip(names, results, strict=True))


@functools.lru_cache(256)
def trace(
    function: Traceable, signature: Signature, dropped: Axes, *static: Any
) -> tuple[Program, list[str], Shape] | None:
    """Also the names of the results, and their shape once stacked."""
    recorder = Recorder()
    try:
        results, shape = function(recorder, views_of(signature, FIRST_ARRAY + 1), *static)
    except _NotServed:
        return None
    fields = np.stack(list(result_fields(results).values()))
    outputs, trailing = math.prod(shape), fields[0, ...].size
    targets = [
        View(FIRST_ARRAY, float, (outputs,), (8 * trailing,), 8 * (trailing * outputs * k + member))
        for k in range(len(fields))
        for member in range(trailing)
    ]
    recorder.evaluate(list(zip(fields.flat, targets, strict=True)), outputs)
    return (
        recorder.program,
        list(results),
        (len(fields), *without(shape, dropped), *fields.shape[1:]),
    )


@dataclass(frozen=True)
class Recorder(Symbolic):
    program: Program = field(default_factory=Program)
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
        stored = self.store(arrays, shape)
        self.program.add_rows(next(iter(stored.values())).offset, len(stored), math.prod(shape), 1)
        return {name: replace(x, shape=collapsed(shape, axes)) for name, x in stored.items()}

    def evaluate(self, stores: list[tuple[Expression, View]], outputs: int) -> None:
        """It takes the checks that are due, while there still is a value for each output."""
        self.program.stages.append(interpreter.assemble(stores, self.checks, outputs))
        self.checks.clear()

    def store(self, arrays: Arrays, shape: Shape) -> Arrays:
        """The expressions as views of the scratch, one after another."""
        size, strides = math.prod(shape), (8,) * len(shape)
        start = self.program.allocate(size * len(arrays))
        views = {
            name: View(SCRATCH, np.dtype(float), shape, strides, start + 8 * size * k)
            for k, name in enumerate(arrays)
        }
        self.evaluate(list(zip(arrays.values(), views.values(), strict=True)), size)
        return views


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    assert isinstance(library, Recorder)
    centre = {name: x for name, x in operands.items() if is_centre(name)}
    operands = operands | library.store(centre, collapsed(operands["y_true"].shape, axes))
    if not plan.serves(operands):
        raise _NotServed
    return plan.add_pass(library.program, terms, operands, axes)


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
