"""What the LLVM and CUDA engines share: a plan for each kind of call, which then only launches.

A plan is a chain of stages. Where one kernel should not read all of an output's samples, they are
cut into shares, and the next stage combines the shares' summaries. A last one pools the outputs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from .._backends.memory import SHORT, Memory, pattern_of
from .._base.samples import Samples, label_error, weight_error
from .._base.shapes import picker, without
from .._base.types import Array, Arrays, Shape
from .._stats.means import Means
from .._stats.statistic import Finish, Statistic, as_it_is, as_samples, product
from .array_api import ArrayApi
from .interface import Engine, Pooling
from .kernel import BAD_WEIGHT, Kernel, arrange, trace
from .places import ITEMSIZES, Place, Space, along, dense, place_of, space_of

# Takes the words, the number of shares, the shape, and the arrays to keep alive meanwhile.
# Returns the faults that it knows of, as bits.
Launch: TypeAlias = Callable[[list[int], int, Shape, Any], Any]
# From the arrays of a call, those with a value for each output last, and any number of groups, to
# its results.
Plan: TypeAlias = Callable[..., Arrays]

_TABLE = ""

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

    def sum(
        self,
        statistic: Statistic,
        samples: Samples,
        finish: Finish = as_it_is,
        pooling: Pooling | None = None,
    ) -> Arrays:
        results = self._run(self.plan_sum, samples, statistic, finish, pooling)
        return {name: self.others.library.unwrap(x) for name, x in results.items()}

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        return self._run(self.plan_map, samples, statistic, like)

    def apply(self, finish: Finish, given: Arrays, ndim: int) -> Arrays:
        """`finish` of values for each output alone. The first has all `ndim` axes of outputs."""
        return self._run(self._plan_apply, Samples({}, given, ()), finish, ndim)

    def _run(self, make: Callable[..., Plan], samples: Samples, *options: Any) -> Arrays:
        arrays, groups = list(samples.together().values()), samples.groups
        roles = (*samples.arrays, None, *samples.given, samples.axes, samples.omit_nan)
        key = (make.__name__, self, options, roles, pattern_of(groups), self.memory.kind_of(arrays))
        if (plan := _plans.get(key)) is None:
            plan = make(samples, arrays, *options)
            if key[-1] is not None:
                _plans[key] = plan
        return plan(arrays, *groups)

    def plan_sum(
        self,
        samples: Samples,
        arrays: Sequence[Array],
        statistic: Statistic,
        finish: Finish,
        pooling: Pooling | None,
    ) -> Plan:
        """`sum` for calls of this kind. `arrays` may lack axes of length 1 that `samples` has."""
        space = space_of(self.memory, samples, arrays, samples.shape)
        return Stage(self, space, statistic, finish, pooling, tuple(samples.arrays)).plan

    def _plan_apply(
        self, samples: Samples, arrays: Sequence[Array], finish: Finish, ndim: int
    ) -> Plan:
        space = space_of(self.memory, samples, arrays, tuple(arrays[0].shape[:ndim]))
        run = Stage(self, space, None, finish, None, ()).run
        return lambda arrays: run(self.memory.words(arrays), (*arrays[0].shape,)[:ndim], 1, arrays)

    def plan_map(
        self, samples: Samples, arrays: Sequence[Array], statistic: Statistic, like: str | None
    ) -> Plan:
        memory, model = self.memory, 0 if like is None else list(samples.arrays).index(like)
        empty = memory.empty_like if like else lambda x: memory.empty(x.shape)
        space = space_of(self.memory, samples, arrays, samples.shape)
        stage = Stage(self, space, statistic, _nothing, None, ())
        terms = {k: product(x) for k, x in stage.formulas.terms.items() if k != "weight"}
        example = empty(arrays[model])
        starts = [space.words + k * (1 + example.ndim) for k in range(len(terms) + 1)]
        places = [
            place_of(memory, example, word, samples.shape, len(space.shape)) for word in starts
        ]
        maps = list(zip(places, terms.values(), strict=False))
        launch = self.compile(
            arrange(stage.formulas._replace(terms={}), space, starts[-1], [], maps)
        )

        def plan(arrays: Sequence[Array]) -> Arrays:
            results = {}
            for name in terms:
                results[name] = empty(arrays[model])
            shape, held = (*arrays[0].shape,), (*arrays, *results.values())
            launch(memory.words(held), stage.shares(shape, 64), shape, held)
            return results

        return plan


def _nothing(*arguments: Any) -> Arrays:
    return {}


class Allocation(NamedTuple):
    """A new array of shape `(*fields, *outputs)`, so that each field's outputs lie side by side."""

    name: str  # of a result, which has its fields last; or `_TABLE`, whose rows are results
    fields: Shape
    values: list[Any]


class Stage:
    """One statistic over one space. Kernels are compiled when a call first needs them.

    `roles` are those whose weights are checked.
    """

    def __init__(
        self,
        engine: Compiled,
        space: Space,
        statistic: Statistic | None,
        finish: Finish,
        pooling: Pooling | None,
        roles: tuple[str, ...],
    ) -> None:
        self.engine, self.space, self.statistic, self.finish = engine, space, statistic, finish
        self.pooling, self.roles = pooling, roles
        self.formulas = trace(statistic, space, finish)
        self.kept = without(tuple(range(len(space.shape))), space.axes)
        results = self.formulas.results
        self.rows = [name for name, x in results.items() if not np.ndim(x)]
        if not pooling and len(self.rows) <= 3:  # more are one piece, large enough for huge pages
            self.rows = []
        table = Allocation(_TABLE, (len(self.rows),), [results[name] for name in self.rows])
        self.allocations = [table] * bool(self.rows) + [
            Allocation(name, np.shape(x), list(np.array(x, object).flat))
            for name, x in results.items()
            if name not in self.rows
        ]
        self.kernel = self._arranged(self.allocations, None)
        self._outputs_of = picker(self.kept)
        self._makers = functools.lru_cache(16)(self._makers_for)

    def plan(self, arrays: Sequence[Array], *groups: int) -> Arrays:
        engine, shape = self.engine, (*groups, *arrays[0].shape)
        return self.run(engine.memory.words(arrays), shape, engine.launches(shape), arrays)

    def run(self, words: list[int], shape: Shape, launches: int, held: Any) -> Arrays:
        memory, outputs = self.engine.memory, self._outputs_of(shape)
        if (shares := self.shares(shape, launches)) > 1:
            table = memory.empty((len(self.formulas.summary), shares, *outputs))
            words, held = words + memory.words((table,)), (held, table)
            if faults := self._summarize_shares(words, shares, shape, held):
                raise self._error(faults)
            return self._combine.run(words, (shares, *outputs), launches - 1, held)

        results: Arrays = {}
        own: list[int] = []
        for name, make, strides in self._makers(outputs):
            results[name] = x = make()
            own += (memory.address(x), *strides)
        if faults := self._finish_all(words + own, 1, shape, (held, results)):
            raise self._error(faults)
        if not self.rows:
            return results
        table = results.pop(_TABLE)
        if self.pooling:
            return self._pool.run(own[: 2 + len(outputs)], outputs, launches - 1, table) | results
        return dict(zip(self.rows, table, strict=True)) | results

    def _error(self, faults: int) -> ValueError:
        return weight_error(self.roles) if faults & BAD_WEIGHT else label_error(self.roles)

    def shares(self, shape: Shape, launches: int) -> int:
        if (size := math.prod(shape)) <= self.engine.undivided or self.statistic is None:
            return 1
        results, groups = math.prod(self._outputs_of(shape)), shape[0] if self.space.labels else 1
        return self.engine.shares(self, size // results, results // groups, groups, launches)

    def _makers_for(self, outputs: Shape) -> list[tuple[str, Callable[[], Array], list[int]]]:
        """For each allocation: its name, how to make it, and the words of its strides."""
        makers, unit = [], self.engine.memory.unit(8)
        for name, fields, _ in self.allocations:
            shape = (*fields, *outputs)
            strides = [8 // unit * math.prod(shape[k + 1 :]) for k in range(len(shape))]
            moved = 0 if name == _TABLE else len(fields)
            order = (*range(moved, len(shape)), *range(moved))
            makers.append((name, self.engine.memory.maker(shape, order), strides))
        return makers

    @functools.cached_property
    def _finish_all(self) -> Launch:
        return self.engine.compile(self.kernel)

    @functools.cached_property
    def _summarize_shares(self) -> Launch:
        summary = self.formulas.summary
        table = Allocation(_TABLE, (len(summary),), list(summary.values()))
        return self.engine.compile(self._arranged([table], self.space.words + 2))

    @functools.cached_property
    def _combine(self) -> "Stage":
        assert self.statistic is not None
        space, names = self.space, list(self.formulas.summary)
        shape = (SHORT, *[space.shape[axis] for axis in self.kept])
        table = dense(
            self.engine.memory, space.words, shape, tuple(range(len(shape))), (len(names),)
        )
        arrays = as_samples(dict(zip(names, table, strict=True)))
        given = {name: along(x, (None, *self.kept)) for name, x in space.given.items()}
        space = Space(shape, (0,), arrays, given, space.words + 2 + len(shape))
        statistic = self.statistic.combined(tuple(arrays)[:-1])
        return Stage(self.engine, space, statistic, self.finish, self.pooling, self.roles)

    @functools.cached_property
    def _pool(self) -> "Stage":
        assert self.pooling is not None
        names, shape = self.rows, without(self.space.shape, self.space.axes)
        table = dense(self.engine.memory, 0, shape, tuple(range(len(shape))), (len(names),))
        arrays = as_samples(dict(zip(names, table, strict=True)))
        space = Space(shape, self.pooling.axes, arrays, {}, 2 + len(shape))
        return Stage(self.engine, space, Means(tuple(arrays)[:-1]), self.pooling.finish, None, ())

    def _arranged(self, allocations: list[Allocation], share: int | None) -> Kernel:
        stores, word = list[tuple[Place, Any]](), self.space.words
        for _, fields, values in allocations:
            places = dense(self.engine.memory, word, self.space.shape, self.kept, fields, share)
            stores += zip(places, values, strict=True)
            word += 1 + len(fields) + (share is not None) + len(self.kept)
        is_checked = share is None and {"weights", "numeric_where"} & set(self.roles)
        is_valid = self.formulas.summary["weight"] < math.inf if is_checked else None
        return arrange(self.formulas, self.space, word, stores, [], is_valid)
