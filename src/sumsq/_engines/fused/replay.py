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

from ..._core.terms import Terms, is_centre
from ..._inputs.axes import Layout
from ..._libraries import Library
from ..._shapes import collapsed, size_along, without
from ..._types import Arrays, Axes, Shape
from .. import host, tiling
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
from .stages import FIRST_ARRAY, SCRATCH, Program, Tiles

TILE = 2048  # outputs
_FEW = 256  # samples, beside which the work on each output's sums counts

Traceable = Callable[..., tuple[Arrays, Shape]]  # gives the results, and their outputs' shape


class _NotServed(Exception):
    pass


def run(
    function: Traceable, arrays: Arrays, dropped: Axes, *static: Any, dtype: Any = np.float64
) -> Arrays | None:
    """`function(library, arrays, *static)` without the `dropped` axes, or None if not served."""
    if (traced := trace(function, signature_of(arrays), dropped, dtype, *static)) is None:
        return None
    program, names, shape = traced
    results = tiling.empty_table(len(names), shape, dtype)
    if program.run((results, *arrays.values())) is None:
        return None
    return dict(zip(names, results, strict=True))


@functools.lru_cache(256)
def trace(
    function: Traceable, signature: Signature, dropped: Axes, dtype: Any, *static: Any
) -> tuple[Program, list[str], Shape] | None:
    """Also the names of the results, and the shape of each."""
    recorder = Recorder()
    try:
        results, shape = function(recorder, views_of(signature, FIRST_ARRAY + 1), *static)
    except _NotServed:
        return None
    program, fields = recorder.program, np.stack(list(result_fields(results).values()))
    outputs, members = math.prod(shape), fields[0, ...].size
    each = without(shape, dropped) + fields.shape[1:]
    size = np.dtype(dtype).itemsize
    pitch = size * tiling.pitch_of(each)
    if tiles := program.tiles:  # which know the strides of the inputs alone
        program.tiles = tiles._replace(strides=[0, size * members, *tiles.strides])
        outputs = tiles.size
    targets = [
        View(FIRST_ARRAY, np.dtype(dtype), (outputs,), (size * members,), pitch * k + size * member)
        for k in range(len(fields))
        for member in range(members)
    ]
    recorder.evaluate(list(zip(fields.flat, targets, strict=True)), outputs)
    return program, list(results), each


@dataclass(frozen=True)
class Recorder(Symbolic):
    program: Program = field(default_factory=Program)
    checks: list[Expression] = field(default_factory=list)

    @property
    def can_pick_samples(self) -> bool:
        return False  # only sums read the inputs

    def guess_first(self, guess: Callable[..., Any], sure: Any, samples: Arrays) -> Any:
        found, holds = guess(self, samples)
        self.checks.extend([holds, found.weight < math.inf])
        # The probe's sum may overflow, where the common code would start from a sample.
        self.checks.extend([(x != math.inf) & (x != -math.inf) for x in found.pivots.values()])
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
        size = math.prod(shape)
        start, strides = self.program.allocate(size * len(arrays)), (8 * size, *[8] * len(shape))
        stacked = View(SCRATCH, np.dtype(float), (len(arrays), *shape), strides, start)
        views = dict(zip(arrays, stacked, strict=True))
        self.evaluate(list(zip(arrays.values(), views.values(), strict=True)), size)
        return views


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    assert isinstance(library, Recorder)
    centre = {name: x for name, x in operands.items() if is_centre(name)}
    operands = operands | library.store(centre, collapsed(operands["y_true"].shape, axes))
    if not plan.serves(operands):
        raise _NotServed
    sums = plan.add_pass(library.program, terms, operands, axes)
    return dict(zip(terms.summed(operands), sums, strict=True))


def arrange(library: Library, arrays: Arrays, layout: Layout) -> tuple[Arrays, Layout]:
    """As `tiling.in_memory_order`, where the results need no reordering; perhaps only a tile."""
    assert isinstance(library, Recorder)
    shape = arrays["y_true"].shape
    runs, ordered = tiling.memory_runs(arrays, layout)
    outputs = [[a for a in run if shape[a] > 1] for run in runs if run[0] not in layout.axes]
    if any(axes != sorted(axes) for axes in outputs) or sum(map(bool, outputs)) > 1:
        raise _NotServed

    def joined(x: View) -> View:
        lengths = tuple([size_along(x.shape, tuple(run)) for run in runs])
        return replace(x, shape=lengths, strides=tuple([x.strides[run[-1]] for run in runs]))

    views = {name: joined(x) for name, x in arrays.items()}
    samples, count = size_along(shape, layout.axes), math.prod(without(shape, layout.axes))
    if samples <= _FEW and count > 4 * TILE and not layout.pooled:
        axis = collapsed(views["y_true"].shape, ordered.axes).index(count)
        size = 8 * math.ceil(count / math.ceil(count / TILE) / 8)
        strides = [tiling.strides_of(x)[axis] for x in views.values()]
        workers = count * (samples + 32) // (2 * plan.TASK)
        library.program.tiles = Tiles(size, count, strides, workers)
        index = tuple([slice(size if a == axis else None) for a in range(len(runs))])
        return {name: x[index] for name, x in views.items()}, ordered
    if count > tiling.TILE or samples * count > host.PIECE:
        raise _NotServed  # in bounded memory
    return views, ordered
