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
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.memory import SHORT
from .._base.samples import all_count_once, is_checked
from .._base.types import Axes
from .._stats.statistic import Finish, Statistic
from .expression import SYMBOLIC, Expression, Fields, as_expression, in_order, terms_of
from .places import GROUPS, Place, Space

BAD_WEIGHT, BAD_LABEL = 1, 2  # the bits of what a kernel on the CPU returns
ONE_SAMPLE, A_FEW, ALL, LAST_ROUND = 0, 1, 2, 7  # rounds; each takes a pivot 15 digits closer


def _load(place: Any) -> Any:
    if isinstance(place, np.ndarray):
        return np.frompyfunc(_load, 1, 1)(place).view(Fields)
    return Expression("load", source=place, is_flag=place.dtype == "bool")


class Formulas:
    """The leaves are "load" (a `Place`), "constant", "size", and "sum" and "centre" by name."""

    def __init__(self, statistic: Statistic, space: Space, finish: Finish) -> None:
        arrays = {name: _load(x) for name, x in space.arrays.items()}
        given = {name: SYMBOLIC.cast(_load(x)) for name, x in space.given.items()}
        self.start = statistic.start(SYMBOLIC, arrays)
        centre = {name: Expression("centre", source=name) for name in self.start}
        self.terms = {"weight": [as_expression(1.0)]} if space.labels else {}
        self.terms |= terms_of(statistic, arrays, given | centre, space.omit_nan)
        sums = dict.fromkeys(("size", "weight"), Expression("size"))
        sums |= {name: Expression("sum", source=name) for name in self.terms}
        self.summary = summary = statistic.summarize(SYMBOLIC, sums, centre)
        self.results = finish(SYMBOLIC, summary, given)
        self.is_valid = sums["weight"] < math.inf if is_checked(space.roles) else None
        self.is_settled = statistic.is_settled(SYMBOLIC, sums, summary, centre) if centre else None
        self.recentred = statistic.recentre(SYMBOLIC, sums, summary, centre) if centre else {}
        # Among weights, the first sample may be a fill value, or weigh next to nothing.
        is_plain = all_count_once(arrays, space.omit_nan) and not space.labels
        self.first_round = ALL if not statistic.pivots else ONE_SAMPLE if is_plain else A_FEW


class Kernel:
    """The loops over a space. Each takes a *run*: axes that every array walks as one.

    Attributes:
        stores, maps: The places and values to write for each output, and for each sample.
        outputs, samples: As few runs as the strides allow, from the outermost.
        along_samples: Whether neighbours in memory are samples, and not outputs.
        per_sample: The factors of all terms, and then the values to map.
        invariants: The largest parts of those that are the same for all samples.
        read: The places that the other parts read.
    """

    def __init__(
        self,
        formulas: Formulas,
        space: Space,
        stores: Sequence[tuple[Place, Any]],
        maps: Sequence[tuple[Place, Expression]] = (),
    ) -> None:
        self.formulas, self.space, self.maps = formulas, space, maps
        self.stores = [(place, as_expression(x)) for place, x in stores]
        self.pack = struct.Struct(f"{len(space.words)}q").pack
        self.per_sample = [x for term in formulas.terms.values() for x in term]
        self.per_sample += [x for _, x in maps]
        runs = self._runs()
        self.samples = [run for run in runs if run[0] in space.axes] or [()]
        self.outputs = [run for run in runs if run not in self.samples] or [()]
        self.along_samples = not self.outputs[0] or runs[-1] in self.samples
        self.invariants = self._invariants()
        self.read = _places(self.per_sample, self.invariants)

    def _runs(self) -> list[Axes]:
        space, shape = self.space, self.space.shape
        places = _places(self.per_sample + [x for _, x in self.stores]) + [x for x, _ in self.maps]
        places += [space.labels] if space.labels else []

        def stride(place: Place, axis: int) -> int:
            return space.value(place.strides.get(axis))

        def continues(outer: int, inner: int) -> bool:
            walked = places + [x for x, _ in self.stores if outer not in space.axes]
            return (outer in space.axes) == (inner in space.axes) and all(
                stride(x, outer) == stride(x, inner) * shape[inner] for x in walked
            )

        runs, lead = list[Axes](), next(iter(space.arrays.values()))
        for axis in sorted(range(len(shape)), key=lambda axis: -abs(stride(lead, axis))):
            if shape[axis] > 1 and not (space.labels and axis in GROUPS):
                is_joined = runs and continues(runs[-1][-1], axis)
                runs.append((*runs.pop(), axis) if is_joined else (axis,))
        # The innermost run that is long enough for a vector goes last.
        return sorted(runs, key=lambda run: min(math.prod(shape[axis] for axis in run), SHORT))

    def _invariants(self) -> list[Expression]:
        varying, found = set[int](), dict[int, Expression]()
        for x in in_order(self.per_sample):
            is_read = x.operation == "load" and any(map(x.source.stride, self.samples))
            if is_read or any(id(operand) in varying for operand in x.operands):
                varying.add(id(x))
                found |= {id(operand): operand for operand in x.operands}
        found |= {id(x): x for x in self.per_sample}
        return [x for key, x in found.items() if key not in varying and x.operation != "constant"]

    def counts(self) -> Expression | None:
        """Whether a sample counts, if that is the same for the outputs that lie beside it."""
        (weight,) = self.formulas.terms.get("weight", [None])
        if weight is None or not weight.operands or self.along_samples:
            return None
        found = _places(weight.operands[:1])
        is_alike = all(x in self.read and not x.stride(self.outputs[-1]) for x in found)
        return weight.operands[0] if is_alike else None


def _places(roots: Sequence[Expression], known: Sequence[Expression] = ()) -> list[Place]:
    found = in_order(roots, map(id, known))
    return list(dict.fromkeys([x.source for x in found if x.operation == "load"]))
