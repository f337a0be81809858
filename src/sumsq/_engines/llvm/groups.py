"""A kernel by group. The scratch has a table for each, and a last one for labels out of range.

To keep the sums short, a sample drawn from each run has its group's sums moved to a second table.
So a group's table is emptied in proportion to its size.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..kernel import ALL, BAD_LABEL, Kernel
from ..places import GROUPS
from .builder import Int
from .loops import SCRATCH, Loops
from .vectors import ZEROS, Vectors, element_of

_RUN = 1024  # samples
_LISTED = 256  # rows
_ALIKE = 24  # neighbours of one group that are worth adding up first


class GroupLoops(Loops):
    def __init__(self, kernel: Kernel) -> None:
        assert kernel.space.labels
        super().__init__(kernel, 1 if kernel.along_samples else 8)
        self.labels, self.groups = kernel.space.labels, self.length(GROUPS)
        self.read, self.depth = [*self.read, self.labels], self.depth + (not kernel.along_samples)
        self.tables: list[Int] = []  # of each lane, where those differ
        self.scratch = self.function.word(SCRATCH)

    def _table(self, group: Int) -> Int:
        return self.scratch + group * self.tile * (8 * self.depth)

    @contextlib.contextmanager
    def _each_vector(self) -> Iterator[tuple[Vectors, Int]]:
        with self.function.range(0, self.groups) as group:
            self.table, self.corner[GROUPS] = self._table(group), group
            with super()._each_vector() as found:
                yield found

    def _round(self, start: Int, stop: Int, now: Int) -> None:
        f, size, tables = self.function, stop - start, self.groups + 1
        self._clear(size)
        with f.range(0, self.tile * self.depth) as k:  # a stray's weight needs invariants too
            self._table(self.groups)[k] = self.scratch[k]
        if not self.kernel.along_samples:
            with f.range(0, tables) as group:
                self._head(group)[0] = -1
        few = (self.groups * (16 * _RUN) // (size + 1) + 16).at_most(_RUN)  # 16 for each group
        for step in ("clear", "read", "return"):  # only the second tables that are drawn
            with f.range(start, stop, _RUN) as first:
                rows = (stop - first).at_most(few.where(now < ALL, _RUN))
                if step == "read":
                    self._read(first, first + rows)
                with f.when(first + _RUN < stop):
                    drawn = first + first * 0x2545F4914F6CDD1D // 2**40 % rows
                    indices = self.unravel(drawn, self.kernel.samples)
                    own = self._group(self.address(self.labels, indices))
                    moves = {"clear": (own + tables, None), "read": (own, own + tables)}
                    self._move(*moves.get(step, (own + tables, own)))
        with Loops._each_vector(self) as (vectors, column):
            address = self._slot(("sum", "weight"), column, self._table(self.groups))
            is_clean = vectors.do("==", vectors.read(vectors.doubles, address), ZEROS)
            self.faults.set(self.faults.int() | f.int(BAD_LABEL).where(vectors.fails(is_clean), 0))

    def _move(self, source: Int, target: Int | None) -> None:
        """Empty the sums of one table, and add them to those of another."""
        with Loops._each_vector(self) as (vectors, column):
            for name in self.formulas.terms:
                address = self._slot(("sum", name), column, self._table(source))
                if target:
                    other = self._slot(("sum", name), column, self._table(target))
                    vectors.add_to(other, vectors.read(vectors.doubles, address))
                vectors.write(vectors.doubles, ZEROS, address)

    def _strips_down(self, rows: Int) -> None:
        """Where labels are sorted, each sample would wait for the sums of the one before."""
        f, corner, stride = self.function, self.block_at, self.strides[self.labels][0]
        done = f.variable("i64", 0)
        with f.repeat_while(lambda: done.int() < rows):
            self.block_at = {x: at + done.int() * self.strides[x][0] for x, at in corner.items()}
            first, left, alike = self.block_at[self.labels], rows - done.int(), f.variable("i64", 1)
            group = self._group(first)

            def continues() -> str:
                following = self._group(first + alike.int().at_most(left - 1) * stride)
                return following.where(alike.int() < left, -1).equals(group)

            with f.repeat_while(continues):
                alike.set(alike.int() + 1)
            with f.when(f.int(_ALIKE - 1) < alike.int()):
                self.table, self.tables = self._table(group), []
                super()._strips_down(alike.int())
            with f.when(alike.int() < _ALIKE):
                alike.set(left.at_most(8 * _ALIKE))
                self._scatter(alike.int())
            done.set(done.int() + alike.int())

    def _scatter(self, rows: Int) -> None:
        """The lanes are samples, each with a table of its own."""
        f, names = self.function, list(self.formulas.terms)
        first, stride = self.block_at[self.labels], self.strides[self.labels][0]
        with f.range(0, self.columns) as column:
            for vectors, row in Vectors(f, 8).over(rows):
                labels = vectors.addresses(first + row * stride, stride)
                self.tables = [self._table(self._group(address)) for address in labels]
                totals = [f.variable(vectors.doubles, ZEROS) for _ in names]
                self._per_sample(vectors, row, column, self._invariants(vectors, column), totals)
                for k in range(0, len(names), 4):  # transposed, so that a lane's terms lie together
                    own = Vectors(f, min(4, len(names) - k))
                    a, b, c, d, *_ = [total.get() for total in totals[k : k + 4]] + [ZEROS] * 3
                    ab, cd = (
                        vectors.shuffle(vectors.doubles, *x, range(16)) for x in ((a, b), (c, d))
                    )
                    for lane, table in enumerate(self.tables):
                        terms = vectors.shuffle(
                            "<16 x double>", ab, cd, range(lane, 8 * own.lanes, 8)
                        )
                        own.add_to(self._slot(("sum", names[k]), column, table), terms)

    def _kept(self, vectors: Vectors, key: Any, column: Int) -> str:
        if not self.tables:
            return super()._kept(vectors, key, column)
        return vectors.gather("double", [self._slot(key, column, table) for table in self.tables])

    def _rows_at_once(self) -> Int:
        return (
            self.block if self.kernel.along_samples else (self.block * self.groups).at_most(_LISTED)
        )

    def _strips_across(self, rows: Int) -> None:
        """The lanes are outputs. A list links the rows of each group, which then go together."""
        f, labels, stride = self.function, self.block_at[self.labels], self.strides[self.labels][0]
        after, picked = f.integers(_LISTED), f.integers(_LISTED)
        with f.range(0, rows) as k:
            row = rows - k - 1
            head = self._head(self._group(labels + row * stride))
            after[row], head[0] = head[0], row
        with f.range(0, rows) as first:
            group = self._group(labels + first * stride)
            self.table, head = self._table(group), self._head(group)
            with f.repeat_while(lambda: f.int(-1) < head[0]):
                count = f.variable("i64", 0)
                with f.repeat_while(
                    lambda: f.int(-1) < head[0].where(count.int() < self.block, -1)
                ):
                    self._pick(Vectors(f, 1), head[0], picked, count)
                    head[0] = after[head[0]]
                self._strips_of(count.int(), picked, None)

    def _head(self, group: Int) -> Int:
        """Where a group's first row is, in the spare slot of its table; -1 for none."""
        return self._table(group) + 8 * self.together * len(self.slots)

    def _group(self, address: Int) -> Int:
        f, element = self.function, element_of(self.labels)
        label = f.value(f"load {element}, ptr {address.pointer()}, align 1")
        if element != "i64":
            label = f.value(
                f"{'s' if self.labels.dtype[0] == 'i' else 'z'}ext {element} {label} to i64"
            )
        return f.int(label).where(f.value(f"icmp ult i64 {label}, {self.groups}"), self.groups)
