"""A kernel as LLVM IR. A task takes one share of a tile of outputs through all its rounds.

The tile's centres and sums stay in a scratch buffer, in cache. A pass reads the samples block by
block, and each block in strips: down one output, or down a vector of outputs.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..._backends.memory import ITEMSIZES
from ..._base.types import Axes
from ..expression import Expression
from ..kernel import A_FEW, ALL, BAD_WEIGHT, LAST_ROUND, ONE_SAMPLE, Kernel
from ..places import LENGTHS, Place, length
from . import jit
from .builder import Function, Int, Variable
from .vectors import ZEROS, Vectors

SHARES, JOB, JOBS, SCRATCH, WIDEST = range(LENGTHS)  # words; the last is of outputs in a tile
_BLOCK = 4096  # elements, which stay in the first cache
_AHEAD = 4096  # bytes
_CACHED = 2**15  # elements, below which asking for them ahead only costs time


class Loops:
    """Each method writes code, and leaves to those that it calls where that code stands.

    Attributes:
        corner, columns, share: The task's first output, how many it has, and its share.
        table: The address of their `slots`.
        block_at, upcoming: For each place, the address of the block and of what to prefetch.
    """

    def __init__(self, kernel: Kernel, together: int = 16) -> None:
        self.kernel, self.function, self.counts = kernel, Function(), kernel.counts()
        self.formulas, self.invariants = kernel.formulas, kernel.invariants
        self.down, self.across = kernel.samples[-1], kernel.outputs[-1]
        self.together = together if self.across else 1  # outputs whose slots lie side by side
        slots = [("sum", name) for name in self.formulas.terms]
        slots += [("centre", name) for name in self.formulas.start]
        self.slots: dict[Any, int] = {slot: k for k, slot in enumerate(slots)}
        for x in self.invariants:
            self.slots[id(x)] = self.slots.get((x.operation, x.source), len(self.slots))
        self.depth, self.read = len(self.slots) or 1, kernel.read  # doubles for each output

    def widest(self, outputs: int, doubles: int) -> int:
        """The width of a tile for so many outputs, or for as many as fit in so many doubles."""
        fitting = doubles // (self.depth * self.together)
        return max(1, min(-(-outputs // self.together), fitting)) * self.together

    def text(self) -> str:
        f, kernel = self.function, self.kernel
        shares, job, jobs, self.table, widest = map(f.word, (SHARES, JOB, JOBS, SCRATCH, WIDEST))
        width, samples = self.length(self.across), self.length(*kernel.samples)
        tiles = width.parts_of(widest)
        self.tile = tile = width.parts_of(tiles).parts_of(self.together) * self.together
        tasks = self.length(*kernel.outputs[:-1]) * tiles * shares
        size = self.length(*kernel.samples, *kernel.outputs)
        self.is_large = f.int(_CACHED) < size
        self.faults = f.variable("i64", 0)
        with f.range(tasks * job // jobs, tasks * (job + 1) // jobs) as task:
            row, self.share = task // tiles // shares, task // tiles % shares
            first = task % tiles * tile
            self.columns = (width - first).at_most(tile)
            self.corner = self.unravel(row, kernel.outputs[:-1]) | {self.across: first}
            # Shares start at whole cache lines.
            start, stop = (samples * (self.share + k) // shares // 16 * 16 for k in (0, 1))
            self._task(start, stop.where(self.share + 1 < shares, samples))
        return f.text(self.faults.int())

    def _task(self, start: Int, stop: Int) -> None:
        f, formulas = self.function, self.formulas
        if formulas.is_settled is None:
            self._round(start, stop, f.int(ALL))
            self._finish()
            return
        with self._each_vector() as (vectors, column):
            for name, number in formulas.start.items():
                self._keep(vectors, ("centre", name), column, vectors.number(number))
        round_ = f.variable("i64", formulas.first_round)
        with f.repeat_while(lambda: round_.int() < LAST_ROUND + 1):
            now = round_.int()
            self._round(start, stop, now)
            round_.set(now + 1)
            with f.when(f.int(A_FEW) < now):
                round_.set((now + 1).where(self._finish(), LAST_ROUND + 1))
            with f.when(round_.int() < LAST_ROUND + 1), self._each_vector() as (vectors, column):
                moved = self._per_output(vectors, column, list(formulas.recentred.values()))
                for name, value in zip(formulas.recentred, moved, strict=True):
                    self._keep(vectors, ("centre", name), column, value)

    def _finish(self) -> str:
        """Store the results, and say whether any output needs another round."""
        f, kernel = self.function, self.kernel
        is_unsettled = f.variable("i64", 0)
        checks = [
            (is_unsettled, 1, self.formulas.is_settled),
            (self.faults, BAD_WEIGHT, self.formulas.is_valid),
        ]
        due = [(flag, bit, x) for flag, bit, x in checks if x is not None]
        roots = [x for _, _, x in due] + [x for _, x in kernel.stores]
        with self._each_vector() as (vectors, column):
            values = self._per_output(vectors, column, roots)
            for (flag, bit, _), value in zip(due, values, strict=False):
                flag.set(flag.int() | f.int(bit).where(vectors.fails(value), 0))
            for (place, _), value in zip(kernel.stores, values[len(due) :], strict=True):
                vectors.store(place, value, *self._of_output(place, column))
        return f.int(0) < is_unsettled.int()

    def _round(self, start: Int, stop: Int, now: Int) -> None:
        # The mean of k among n samples is within (n / k - 1) variances, so n / 15 cannot fail.
        f, size = self.function, stop - start
        few = size // 15 + (1 if self.formulas.first_round == ONE_SAMPLE else 4)
        few = f.int(1).where(now < A_FEW, few.at_most(64).at_most(size))
        self._clear(size := few.where(now < ALL, size))
        if self.kernel.per_sample:
            self._read(start, start + size)

    def _clear(self, size: Int) -> None:
        """Before a pass over so many samples."""
        self.size = self.function.value(f"uitofp i64 {size} to double")
        with self._each_vector() as (vectors, column):
            for name in self.formulas.terms:
                self._keep(vectors, ("sum", name), column, ZEROS)
            derived = [x for x in self.invariants if x.operation != "centre"]
            for x, value in zip(derived, self._per_output(vectors, column, derived), strict=True):
                value = vectors.do("where", value, vectors.number(1), ZEROS) if x.is_flag else value
                self._keep(vectors, id(x), column, value)

    def _read(self, start: Int, stop: Int) -> None:
        f, kernel = self.function, self.kernel
        if kernel.along_samples:  # interleaved outputs each pass over the whole block
            self.block = f.int(_BLOCK // max([x.step(self.down) or 1 for x in self.read] or [1]))
        else:  # few rows at a time are kinder to the prefetcher; more spare stores of the sums
            self.block = f.int(_BLOCK // 2) // self.columns
            is_double = any(x.dtype == "float64" for x in self.read)
            fewest = 16 if len(self.formulas.terms) > 4 else 4 if is_double else 8
            self.block = f.int(fewest).where(self.block < fewest, self.block)
        places = self.read + [place for place, _ in kernel.maps]
        corners = {x: self.address(x, self.corner) for x in places}
        self.strides = {x: (self.stride(x, self.down), self.stride(x, self.across)) for x in places}
        at = f.variable("i64", start)
        with f.repeat_while(lambda: at.int() < stop):
            indices = self.unravel(at.int(), kernel.samples)
            rows = (self.length(self.down) - indices[self.down]).at_most(stop - at.int())
            rows = rows.at_most(self._rows_at_once())
            self.block_at = {x: self.address(x, indices, corners[x]) for x in places}
            (self._strips_down if kernel.along_samples else self._strips_across)(rows)
            at.set(at.int() + rows)

    def _rows_at_once(self) -> Int:
        return self.block

    def _lanes(self, run: Axes) -> int:
        """With few sums, twice as many lanes hide the latency of an addition."""
        is_dense = all(x.step(run) in (0, 1) for x in self.read)
        most = 10 if run == self.across and jit.has_feature("avx512f") else 4  # by the registers
        return 16 if is_dense and len(self.formulas.terms) <= most else 8

    def _strips_down(self, rows: Int) -> None:
        """The lanes are samples."""
        f, names = self.function, list(self.formulas.terms)
        whole, one = Vectors(f, self._lanes(self.down)), Vectors(f, 1)
        with f.range(0, self.columns) as column:
            known = self._invariants(whole, column)
            totals = [f.variable(whole.doubles, ZEROS) for _ in names]
            for vectors, row in whole.over(rows):
                self._per_sample(vectors, row, column, known, totals)
            for name, total in zip(names, totals, strict=True):
                one.add_to(self._slot(("sum", name), column), whole.total(total.get()))

    def _strips_across(self, rows: Int) -> None:
        """The lanes are outputs. Rows that do not count are never read."""
        f = self.function
        if self.counts is None:
            return self._strips_of(rows, None, rows)
        picked, count = f.integers(_BLOCK), f.variable("i64", 0)
        for vectors, row in Vectors(f, 8).over(rows):
            self._pick(vectors, row, picked, count)
        self._strips_of(count.int(), picked, rows)

    def _pick(self, vectors: Vectors, row: Int, picked: Int, count: Variable) -> None:
        """List those of a vector of the block's rows that count, without a branch."""

        def load(x: Expression) -> str:
            stride = self.strides[x.source][0]
            address = self.block_at[x.source] + row * stride
            return vectors.load(x.source, address, x.source.step(self.down), stride)

        bits = self.function.int(1)
        if self.counts is not None:
            bits = vectors.bits(*vectors.evaluate([self.counts], {}, load))
        for lane in range(vectors.lanes):
            picked[count.int()] = row + lane
            count.set(count.int() + bits // 2**lane % 2)

    def _strips_of(self, rows: Int, picked: Int | None, span: Int | None) -> None:
        """Of so many rows: the first, or those picked, perhaps out of a `span` of neighbours."""
        f, names = self.function, list(self.formulas.terms)
        with f.when(f.int(0) < rows):
            lanes = min(self._lanes(self.across), self.together)
            following = picked[rows - 1] + 1 if picked and not span else span or rows
            for vectors, column in Vectors(f, lanes).over(self.columns, True):
                known = self._invariants(vectors, column)
                known[id(self.counts)] = vectors.constant("i1", [1] * vectors.lanes)
                totals = [f.variable(vectors.doubles, ZEROS) for _ in names]
                done = column * (span or rows)  # as far into the next rows, in the order of memory
                later, rest = following + done // self.columns, done % self.columns
                self.upcoming = {
                    x: self.block_at[x] + later * down + rest * across
                    for x, (down, across) in self.strides.items()
                }
                with f.range(0, rows) as k:
                    row = picked[k] if picked else k
                    self.progress = (row if span else k) * vectors.lanes
                    self._per_sample(vectors, row, column, known, totals)
                for name, total in zip(names, totals, strict=True):
                    vectors.add_to(self._slot(("sum", name), column), total.get())

    def _per_sample(
        self, vectors: Vectors, row: Int, column: Int, known: dict[int, str], totals: list[Any]
    ) -> None:
        along = self.kernel.along_samples

        def locate(place: Place) -> tuple[Int, int | None, Int]:
            down, across = self.strides[place]
            address = self.block_at[place] + column * across + row * down
            return (
                address,
                place.step(self.down if along else self.across),
                down if along else across,
            )

        def load(x: Expression) -> str:
            address, step, stride = locate(x.source)
            if step and vectors.count is None and len(x.source.origin) == 1:
                size = ITEMSIZES[x.source.dtype]
                ahead = (
                    address + _AHEAD * step
                    if along
                    else self.upcoming[x.source] + self.progress * stride
                )
                for line in range(0, vectors.lanes * size, 64):
                    vectors.prefetch(ahead.where(self.is_large, address) + line, 2 if along else 3)
            return vectors.load(x.source, address, step, stride)

        values = iter(vectors.evaluate(self.kernel.per_sample, known, load))
        for total, term in zip(totals, self.formulas.terms.values(), strict=True):
            total.set(vectors.plus(total.get(), [next(values) for _ in term]))
        for place, _ in self.kernel.maps:
            vectors.store(place, next(values), *locate(place))

    # Values for each output

    @contextlib.contextmanager
    def _each_vector(self) -> Iterator[tuple[Vectors, Int]]:
        lanes = min(8, self.together)
        with self.function.range(0, self.columns, lanes) as column:
            yield (
                Vectors(self.function, lanes, self.columns - column if lanes > 1 else None),
                column,
            )

    def _per_output(self, vectors: Vectors, column: Int, roots: list[Expression]) -> list[str]:
        def leaf(x: Expression) -> str:
            if x.operation == "load":
                return vectors.load(x.source, *self._of_output(x.source, column))
            if x.operation == "size":
                return vectors.splat("double", self.size)
            return vectors.read(vectors.doubles, self._slot((x.operation, x.source), column))

        return vectors.evaluate(roots, {}, leaf)

    def _of_output(self, place: Place, column: Int) -> tuple[Int, int | None, Int]:
        indices = self.corner | {self.across: self.corner[self.across] + column}
        address = self.address(place, indices | {self.kernel.space.axes[:1]: self.share})
        return address, place.step(self.across), self.stride(place, self.across)

    def _invariants(self, vectors: Vectors, column: Int) -> dict[int, str]:
        known = {}
        for x in self.invariants:
            value = self._kept(vectors, id(x), column)
            known[id(x)] = vectors.do("!=", value, ZEROS) if x.is_flag else value
        return known

    def _kept(self, vectors: Vectors, key: Any, column: Int) -> str:
        if self.kernel.along_samples:
            return vectors.splat("double", vectors.read("double", self._slot(key, column)))
        return vectors.read(vectors.doubles, self._slot(key, column))

    def _slot(self, key: Any, column: Int, table: Int | None = None) -> Int:
        group, lane = column // self.together, column % self.together
        index = group * (self.depth * self.together) + lane + self.together * self.slots[key]
        return (table or self.table) + index * 8

    def _keep(self, vectors: Vectors, key: Any, column: Int, value: str) -> None:
        vectors.write(vectors.doubles, value, self._slot(key, column))

    # Arithmetic on the words

    def length(self, *runs: Axes) -> Int:
        return self.function.product(*length(*runs))

    def stride(self, place: Place, run: Axes) -> Int:
        return self.function.product(*place.stride(run) or (0, ()))

    def address(self, place: Place, indices: dict[Axes, Int], start: Int | None = None) -> Int:
        parts = [start] if start else [self.function.product(*x) for x in place.origin]
        parts += [k * self.stride(place, run) for run, k in indices.items() if place.stride(run)]
        return sum(parts[1:], parts[0])

    def unravel(self, flat: Int, runs: list[Axes]) -> dict[Axes, Int]:
        indices = {}
        for run in runs[:0:-1]:
            indices[run], flat = flat % self.length(run), flat // self.length(run)
        return indices | dict.fromkeys(runs[:1], flat)
