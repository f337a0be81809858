"""What the LLVM and CUDA engines share: a plan for each kind of call, which then only launches.

A plan is a chain of stages. Where one kernel should not read all of an output's samples, they are
cut into shares, and the next stage combines the shares' summaries. A last one pools the outputs.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .._backends.memory import ITEMSIZES, Memory, pattern_of
from .._backends.numpy import NumPy
from .._base.samples import Samples, label_error, weight_error
from .._base.shapes import picker, without
from .._base.types import Array, Arrays, Shape
from .._stats.means import Means
from .._stats.statistic import Statistic, product
from .array_api import ArrayApi
from .interface import NO_STEPS, Engine, Steps
from .kernel import BAD_WEIGHT, Formulas, Kernel
from .places import Space

# Takes the arrays' words, the number of shares, the shape, and the arrays to keep alive meanwhile.
# Returns the faults that it knows of, as bits.
Launch: TypeAlias = Callable[[list[int], int, Shape, Any], Any]
# From the arrays of a call, given values last, and any number of groups, to its results.
Plan: TypeAlias = Callable[..., Arrays]

_TABLE = ""  # the name of the array whose rows are several results
_plans: dict[Any, Plan] = {}


@dataclass(frozen=True)
class Compiled(Engine):
    memory: Memory
    others: ArrayApi  # for what takes no plan

    has_groups: ClassVar[bool] = False
    undivided: ClassVar[int]  # elements, up to which there is never more than one share

    def compile(self, kernel: Kernel) -> Launch:
        raise NotImplementedError

    def shares(self, stage: "Stage", samples: int, outputs: int, groups: int, launches: int) -> int:
        """Into how many parts to cut each output's samples, with so many launches left."""
        raise NotImplementedError

    def launches(self, shape: Shape) -> int:
        """How many a call may take."""
        return 64

    def reads(self, x: Array) -> bool:
        return self.memory.dtype(x) in ITEMSIZES

    def sum(self, statistic: Statistic, samples: Samples, steps: Steps = NO_STEPS) -> Arrays:
        return self._run(self.plan_sum, samples, statistic, steps)

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        return self._run(self.plan_map, samples, statistic, like)

    def _run(self, make: Callable[..., Plan], samples: Samples, *options: Any) -> Arrays:
        arrays, groups = [*samples.arrays.values(), *samples.given.values()], samples.groups
        roles = (*samples.arrays, None, *samples.given, samples.axes, samples.omit_nan)
        key = (make.__name__, self, options, roles, pattern_of(groups), self.memory.kind_of(arrays))
        if (plan := _plans.get(key)) is None:
            plan = make(samples, arrays, *options)
            if key[-1] is not None:
                _plans[key] = plan
        return plan(arrays, *groups)

    def plan_sum(
        self, samples: Samples, arrays: Sequence[Array], statistic: Statistic, steps: Steps
    ) -> Plan:
        """`sum` for calls of this kind. `arrays` may lack axes of length 1 that `samples` has."""
        plan = Stage(self, Space(self.memory, samples, arrays), statistic, steps).plan
        if not isinstance(library := self.others.library, NumPy):  # only it has scalars
            return plan
        return lambda *given: {name: library.unwrap(x) for name, x in plan(*given).items()}

    def plan_map(
        self, samples: Samples, arrays: Sequence[Array], statistic: Statistic, like: str | None
    ) -> Plan:
        memory, model = self.memory, 0 if like is None else list(samples.arrays).index(like)
        empty = memory.empty_like if like else lambda x: memory.empty(x.shape)
        stage = Stage(self, Space(memory, samples, arrays), statistic, Steps(lambda *_: {}))
        space, formulas, example = stage.space, stage.formulas, empty(arrays[model])
        terms = {name: product(x) for name, x in formulas.terms.items() if name != "weight"}
        formulas.terms, formulas.is_valid = {}, None  # nothing is summed
        maps = [
            (space.add(example, space.shape, range(len(space.shape))), x) for x in terms.values()
        ]
        launch = self.compile(Kernel(formulas, space, (), maps))

        def plan(arrays: Sequence[Array]) -> Arrays:
            results = {name: empty(arrays[model]) for name in terms}
            shape, held = (*arrays[0].shape,), (*arrays, *results.values())
            launch(memory.words(held), stage.shares(shape, 64), shape, held)
            return results

        return plan


class Stage:
    """One statistic over one space. Kernels are compiled when a call first needs them.

    Each stage hands its words on to the next, with those of the table that it wrote.
    """

    def __init__(self, engine: Compiled, space: Space, statistic: Statistic, steps: Steps) -> None:
        self.engine, self.space, self.statistic, self.steps = engine, space, statistic, steps
        self.formulas = Formulas(statistic, space, steps.each)
        ndim, results = len(space.shape), dict(self.formulas.results)
        self.kept = without(tuple(range(ndim)), space.axes)
        self.rows = [name for name, x in results.items() if not np.ndim(x)]
        if steps.pooled or len(self.rows) > 3:  # as one piece, large enough for huge pages
            results = {_TABLE: [results.pop(name) for name in self.rows]} | results
        self.fields = {name: np.shape(x) for name, x in results.items()}
        self.kernel = self._writing([np.array(x, object).ravel() for x in results.values()], ())
        self._outputs_of = picker(self.kept)
        # From `(*shape, 1, shares)` to the shape of the next stage.
        following = dict.fromkeys(space.axes, ndim) | dict.fromkeys(space.axes[:1], ndim + 1)
        self._following = picker(tuple([following.get(axis, axis) for axis in range(ndim)]))
        self._makers = functools.lru_cache(16)(self._makers_for)
        self.shares = functools.lru_cache(64)(self._shares_for)

    def plan(self, arrays: Sequence[Array], *groups: int) -> Arrays:
        engine, shape = self.engine, (*groups, *arrays[0].shape)
        return self.run(engine.memory.words(arrays), shape, engine.launches(shape), arrays)

    def run(self, words: list[int], shape: Shape, launches: int, held: Any) -> Arrays:
        memory, outputs, results = self.engine.memory, self._outputs_of(shape), {}
        if (shares := self.shares(shape, launches)) > 1:
            launch, following = self._by_shares
            table = memory.empty((len(self.formulas.summary), shares, *outputs))
            words, held = [*words, memory.address(table), shares], (held, table)
        else:
            launch, following = self._at_once
            for name, make in self._makers(outputs):
                results[name] = x = make()
                words.append(memory.address(x))
            held = (held, *results.values())
        if faults := launch(words, shares, shape, held):
            raise (weight_error if faults & BAD_WEIGHT else label_error)(self.space.roles)
        table = results.pop(_TABLE, None)
        if following:
            shape = self._following((*shape, 1, shares))
            return following.run(words, shape, launches - 1, held) | results
        return results if table is None else dict(zip(self.rows, table, strict=True)) | results

    def _shares_for(self, shape: Shape, launches: int) -> int:
        if (size := math.prod(shape)) <= self.engine.undivided:
            return 1
        results, groups = math.prod(self._outputs_of(shape)), shape[0] if self.space.labels else 1
        return self.engine.shares(self, size // results, results // groups, groups, launches)

    def _makers_for(self, outputs: Shape) -> list[tuple[str, Callable[[], Array]]]:
        """A result has its fields last, but each field's outputs lie side by side."""
        makers = []
        for name, fields in self.fields.items():
            shape, moved = (*fields, *outputs), 0 if name == _TABLE else len(fields)
            order = (*range(moved, len(shape)), *range(moved))
            makers.append((name, self.engine.memory.maker(shape, order)))
        return makers

    @functools.cached_property
    def _at_once(self) -> tuple[Launch, "Stage | None"]:
        launch, pooled = self.engine.compile(self.kernel), self.steps.pooled
        if not pooled:
            return launch, None
        table = dict(zip(self.rows, [place for place, _ in self.kernel.stores], strict=False))
        space = self.kernel.space.over(table, tuple([self.kept[axis] for axis in pooled]))
        means = Means(tuple(space.arrays)[:-1])
        return launch, Stage(self.engine, space, means, Steps(self.steps.last))

    @functools.cached_property
    def _by_shares(self) -> tuple[Launch, "Stage | None"]:
        summary = self.formulas.summary
        kernel = self._writing([list(summary.values())], self.space.axes[:1])
        space = kernel.space.over(dict(zip(summary, dict(kernel.stores), strict=True)), ())
        combined = self.statistic.combined(tuple(space.arrays)[:-1])
        return self.engine.compile(kernel), Stage(self.engine, space, combined, self.steps)

    def _writing(self, tables: list[Any], shares: tuple[int, ...]) -> Kernel:
        space, stores = copy.copy(self.space), list[Any]()
        for values in tables:
            stores += zip(space.add_table(len(values), shares + self.kept), values, strict=True)
        return Kernel(self.formulas, space, stores)
