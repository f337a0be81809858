"""Sums by group: each vector of terms is scattered into a table with a row for each group.

To keep the sums short, a sample drawn from each run has its group's row moved to a second table. So
a group's row is emptied in proportion to its size.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backends.numpy import NUMPY_MEMORY
from ..._base import threads
from ..._base.samples import Samples
from ..._base.types import Array, Arrays, Axes
from ..._stats.statistic import Statistic, product, summands
from .. import segments
from ..blocks import Blocks
from ..compiled import space_of
from ..expression import SYMBOLIC, Expression, as_expression
from ..kernel import ALL, Formulas, Kernel, Place, Space, load
from . import jit
from .builder import Int
from .loops import Addresses
from .vectors import ZEROS, Vectors, element_of

_RUN = 1024  # samples
_TASK = 2**18  # elements
_TABLES = 2**18  # doubles in the tables of all tasks

_kernels: dict[Any, tuple[list[str], Callable[..., bytes], Callable[[bytes], int]]] = {}


@dataclass(frozen=True)
class Scatter(Blocks):
    """For NumPy arrays. The work on each group's sums is NumPy's."""

    def add_terms(self, statistic: Statistic, samples: Samples) -> Arrays:
        if samples.num_groups is None:
            return super().add_terms(statistic, samples)
        (size, *outputs), bins = samples.shape, samples.num_groups + 1
        columns = math.prod(outputs)
        parts = [
            {
                k: np.broadcast_to(x, (len(x), *outputs)).reshape(len(x), columns)
                for k, x in own.items()
            }
            for own in (samples.arrays, segments.with_last_bin(self.library, samples))
        ]
        arrays = [x for part in parts for x in part.values()]
        key = (statistic, *map(tuple, parts), samples.omit_nan, NUMPY_MEMORY.kind_of(arrays))
        if key not in _kernels:
            flat = samples.with_arrays(*parts)
            space = space_of(NUMPY_MEMORY, flat, arrays, flat.shape)
            writer = _Writer(statistic, space, samples.label_role)
            _kernels[key] = (
                writer.names,
                writer.kernel.packer(),
                jit.compile_function(writer.text()),
            )
        (names, pack, function), words = _kernels[key], NUMPY_MEMORY.words(arrays)

        def run(task: int, held: Any = arrays) -> Array:
            count = 2 * (bins + 1) * columns * len(names)
            memory = np.zeros(count + 8)
            tables = memory[-memory.ctypes.data % 64 // 8 :][:count].reshape(2, bins + 1, -1)
            function(pack(*words, bins, task, tasks, tables.ctypes.data, size, columns))
            return np.add(tables[0, :bins], tables[1, :bins], tables[0, :bins])

        # A task must outweigh its table, and few tables may be in memory.
        worthwhile = size // max(4 * bins, _TASK // columns)
        affordable = 2 ** min(
            max(1, (_TABLES // (bins * columns * len(names))).bit_length() - 1), 4
        )
        tasks = max(1, min(worthwhile, affordable))
        tables = threads.map_jobs(run, range(tasks), threads.count() if tasks > 1 else 1)
        total = functools.reduce(operator.iadd, tables).reshape(bins, *outputs, -1)
        return {name: total[..., k] for k, name in enumerate(names) if name}


class _Writer(Addresses):
    """The words after the arrays are: bins, task, tasks, the tables, samples and columns."""

    def __init__(self, statistic: Statistic, space: Space, role: str) -> None:
        arrays = {name: load(x) for name, x in space.arrays.items() if name != role}
        given = {name: load(x) for name, x in space.given.items()}
        found = summands(SYMBOLIC, statistic, arrays, given, space.omit_nan)
        terms = {"weight": 1.0} | {name: product(factors) for name, *factors in found}
        blanks = -len(terms) % 4  # a row is whole vectors
        self.names = [*terms, *[""] * blanks]
        self.terms = [as_expression(SYMBOLIC.cast(x)) for x in (*terms.values(), *[0.0] * blanks)]
        self.has_columns = space.shape[1] > 1
        self.labels, self.by_group = space.arrays[role], set(space.given.values())
        formulas = Formulas({}, {}, ALL, None, {}, {}, {})
        super().__init__(Kernel(formulas, [(1,)], [(0,)], True, [], [], None, space.words, 2))

    def text(self) -> str:
        f, four = self.function, Vectors(self.function, 4)
        self.bins, task, tasks, self.table = (f.word(self.kernel.header + k) for k in range(4))
        self.columns = self.length((1,)) if self.has_columns else f.int(1)
        samples = self.length((0,))
        self.pitch = self.columns * (8 * len(self.names))
        stop = samples * (task + 1) // tasks
        with f.range(samples * task // tasks, stop, _RUN) as first:
            rows = (stop - first).at_most(_RUN)
            for vectors, row in Vectors(f, 8).over(rows):
                self._scatter(vectors, first + row)
            drawn = first + first * 0x2545F4914F6CDD1D // 2**40 % rows
            owner = self.table + self._bin(four, self._address(self.labels, drawn)) * self.pitch
            with f.range(owner, owner + self.pitch, 32) as address:
                four.add_to(
                    address + self.pitch * (self.bins + 1), four.read(four.doubles, address)
                )
                four.write(four.doubles, ZEROS, address)
        return f.text(f.int(0))

    def _scatter(self, vectors: Vectors, row: Int) -> None:
        f, four = self.function, Vectors(self.function, 4)
        labels = vectors.addresses(self._address(self.labels, row), self.stride(self.labels, (0,)))
        bins = targets = [self._bin(vectors, address) for address in labels]
        if vectors.count is not None:  # lanes that do not count go to a row after the last
            targets = [x.where(f.int(k) < vectors.count, self.bins) for k, x in enumerate(bins)]
        with f.range(0, self.columns) as column:

            def leaf(x: Expression) -> str:
                place = x.source
                if place in self.by_group and place.stride((0,)):
                    at = [self._address(place, own, column) for own in bins]
                    return vectors.widened(place, vectors.gather(element_of(place), at))
                address, step = self._address(place, row, column), place.step((0,))
                if step:
                    vectors.prefetch(address + 2048, 2)
                return vectors.load(place, address, step, self.stride(place, (0,)))

            values, table = (
                vectors.evaluate(self.terms, {}, leaf),
                self.table + column * (8 * len(self.names)),
            )
            for k in range(0, len(values), 4):  # transposed, so that a lane's terms lie together
                a, b = (
                    vectors.shuffle(vectors.doubles, values[j], values[j + 1], range(16))
                    for j in (k, k + 2)
                )
                for lane, target in enumerate(targets):
                    terms = vectors.shuffle("<16 x double>", a, b, range(lane, 32, 8))
                    four.add_to(table + target * self.pitch + 8 * k, terms)

    def _address(self, place: Place, row: Int, column: Int | None = None) -> Int:
        indices: dict[Axes, Int] = {(0,): row} if column is None else {(0,): row, (1,): column}
        return self.moved(place, self.origin(place), indices)

    def _bin(self, vectors: Vectors, address: Int) -> Int:
        """A label, or the last bin if it is out of range."""
        f, element = self.function, element_of(self.labels)
        label = vectors.read(element, address)
        if element != "i64":
            label = f.value(
                f"{'s' if self.labels.dtype[0] == 'i' else 'z'}ext {element} {label} to i64"
            )
        last = self.bins - 1
        return f.int(label).where(f.value(f"icmp ult i64 {label}, {last}"), last)
