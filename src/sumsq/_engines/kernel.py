"""A statistic traced into the one form that both compilers lower.

For each output, and each *share* of its samples, a kernel does this:

    centre = start
    for taken in (one sample, a few, all, all, ...):
        sums = Σ terms(sample, centre)
        if taken is all and is_settled: break
        centre = recentre(sums, centre)
    store the results
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends.memory import SHORT
from .._base.samples import all_count_once
from .._base.types import Arrays, Axes
from .._stats.statistic import Finish, Statistic, summands
from .expression import SYMBOLIC, Expression, Fields, as_expression, in_order
from .places import GROUPS, Place, Space

BAD_WEIGHT, BAD_LABEL = 1, 2  # the bits of what a kernel on the CPU returns
ONE_SAMPLE, A_FEW, ALL, LAST_ROUND = 0, 1, 2, 7  # rounds; each takes a pivot 15 digits closer


class Formulas(NamedTuple):
    """The leaves are "load" (a `Place`), "constant", "size", and "sum" and "centre" by name."""

    terms: dict[str, list[Expression]]  # one or two factors each
    start: dict[str, float]
    first_round: int
    is_settled: Expression | None
    recentred: Arrays
    summary: Arrays
    results: Arrays


class Kernel(NamedTuple):
    """Each *run* is axes that every array walks as one. Runs are listed from the outermost."""

    formulas: Formulas
    outputs: list[Axes]
    samples: list[Axes]
    along_samples: bool  # whether neighbours in memory are samples, and not outputs
    stores: list[tuple[Place, Expression]]  # for each output
    maps: list[tuple[Place, Expression]]  # for each sample
    is_valid: Expression | None
    labels: Place | None
    header: int  # the first of the last words: shares, four for the engine, and each axis's length
    words: int

    def packer(self) -> Callable[..., bytes]:
        return struct.Struct(f"{self.words}q").pack

    def length_words(self, run: Axes) -> list[int]:
        return [self.header + 5 + axis for axis in run]

    def per_sample(self) -> list[Expression]:
        return [x for term in self.formulas.terms.values() for x in term] + [
            x for _, x in self.maps
        ]

    def counts(self) -> Expression | None:
        """Whether a sample counts, if that is the same for the outputs that lie beside it."""
        (weight,) = self.formulas.terms.get("weight", [None])
        if weight is None or not weight.operands or self.along_samples:
            return None
        found = [x.source for x in in_order(weight.operands[:1]) if x.operation == "load"]
        read = self.places()
        is_alike = all(x in read and not x.stride(self.outputs[-1]) for x in found)
        return weight.operands[0] if is_alike else None

    def places(self) -> list[Place]:
        """Those that a pass reads."""
        found = in_order(self.per_sample(), map(id, self.invariants()))
        return list(dict.fromkeys([x.source for x in found if x.operation == "load"]))

    def invariants(self) -> list[Expression]:
        """The largest parts of the work on a sample that are the same for all samples."""
        roots, varying, found = self.per_sample(), set[int](), dict[int, Expression]()
        for x in in_order(roots):
            is_read = x.operation == "load" and any(x.source.stride(r) for r in self.samples)
            if is_read or any(id(operand) in varying for operand in x.operands):
                varying.add(id(x))
                found |= {id(operand): operand for operand in x.operands}
        found |= {id(x): x for x in roots}
        return [x for key, x in found.items() if key not in varying and x.operation != "constant"]


def load(place: Any) -> Any:
    if isinstance(place, np.ndarray):
        return np.frompyfunc(load, 1, 1)(place).view(Fields)
    return Expression("load", source=place, is_flag=place.dtype == "bool")


def trace(statistic: Statistic | None, space: Space, finish: Finish) -> Formulas:
    """Call the statistic on expressions. Without one, only the given values are finished."""
    arrays, given = ({k: load(x) for k, x in part.items()} for part in (space.arrays, space.given))
    given = {name: SYMBOLIC.cast(x) for name, x in given.items()}
    if statistic is None:
        return Formulas({}, {}, ALL, None, {}, {}, finish(SYMBOLIC, {}, given))
    start = statistic.start(SYMBOLIC, arrays)
    centre = {name: Expression("centre", source=name) for name in start}
    found = summands(SYMBOLIC, statistic, arrays, given | centre, space.omit_nan)
    terms = {name: [as_expression(SYMBOLIC.cast(x)) for x in factors] for name, *factors in found}
    if space.labels:
        terms = {"weight": [as_expression(1.0)]} | terms
    sums = dict.fromkeys(("size", "weight"), Expression("size"))
    sums |= {name: Expression("sum", source=name) for name in terms}
    summary = statistic.summarize(SYMBOLIC, sums, centre)
    results = finish(SYMBOLIC, summary, given)
    if not start:
        return Formulas(terms, start, ALL, None, {}, summary, results)
    # Among weights, the first sample may be a fill value, or weigh next to nothing.
    first = ONE_SAMPLE if all_count_once(arrays, space.omit_nan) and not space.labels else A_FEW
    is_settled = statistic.is_settled(SYMBOLIC, sums, summary, centre)
    moved = statistic.recentre(SYMBOLIC, sums, summary, centre)
    first = first if statistic.pivots else ALL
    return Formulas(terms, start, first, is_settled, moved, summary, results)


def arrange(
    formulas: Formulas,
    space: Space,
    header: int,
    stores: list[tuple[Place, Any]],
    maps: list[tuple[Place, Any]],
    is_valid: Expression | None = None,
) -> Kernel:
    """The loops over a space: as few as the strides allow, in the order of the first array."""
    stores, maps = ([(place, as_expression(x)) for place, x in part] for part in (stores, maps))
    roots = [x for term in formulas.terms.values() for x in term] + [x for _, x in stores + maps]
    places = [x.source for x in in_order(roots) if x.operation == "load"]
    places += [place for place, _ in stores + maps] + [space.labels] * bool(space.labels)
    shape, lead = space.shape, next(iter(space.arrays.values()), places[0])

    def continues(outer: int, inner: int) -> bool:
        return (outer in space.axes) == (inner in space.axes) and all(
            x.example[outer] == x.example[inner] * shape[inner] for x in places
        )

    runs: list[Axes] = []
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(lead.example[axis])):
        if shape[axis] > 1 and not (space.labels and axis in GROUPS):
            is_joined = runs and continues(runs[-1][-1], axis)
            runs.append((*runs.pop(), axis) if is_joined else (axis,))
    # The innermost run that is long enough for a vector goes last.
    runs.sort(key=lambda run: min(math.prod(shape[axis] for axis in run), SHORT))
    samples = [run for run in runs if run[0] in space.axes]
    outputs = [run for run in runs if run not in samples]
    along = not outputs or runs[-1] in samples
    loops, words = (outputs or [()], samples or [()], along), header + 5 + len(shape)
    return Kernel(formulas, *loops, stores, maps, is_valid, space.labels, header, words)


def lower(
    roots: list[Expression], known: dict[int, Any], value_of: Callable[..., Any]
) -> list[Any]:
    """The roots' values, from `value_of(expression, *operands)`, with equal parts made once."""
    values, equal = dict(known), dict[Any, Any]()
    for x in in_order(roots, known):
        operands = [values[id(operand)] for operand in x.operands]
        key = (x.operation, repr(x.source) if x.operation == "constant" else x.source, *operands)
        if key not in equal:
            equal[key] = value_of(x, *operands)
        values[id(x)] = equal[key]
    return [values[id(x)] for x in roots]
