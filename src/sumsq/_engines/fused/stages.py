"""Compiled stages with one C signature, so that a whole program is a single call from Python."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, register_jitable

from ..._shapes import even_parts
from ..._types import Array
from .. import threads
from ..host import compiling

SCRATCH, FIRST_ARRAY = range(2)  # buffers


class Stage(NamedTuple):
    """`function(table, buffers, first, last)` does some tasks, and says whether to go on."""

    function: Any
    table: Array
    tasks: int
    workers: int  # the most threads that are worth waking


class Tiles(NamedTuple):
    """Parts of the outputs, each of which goes through all stages while its sums are in cache."""

    size: int
    outputs: int
    strides: list[int]  # of each buffer, from one output to the next
    workers: int


@dataclass
class Program:
    stages: list[Stage] = field(default_factory=list)
    scratch: int = 0  # bytes, which start as zeros
    tiles: Tiles | None = None

    def allocate(self, doubles: int) -> int:
        """An offset in the scratch buffer, at a cache line."""
        start, self.scratch = self.scratch, self.scratch + -(-doubles // 8) * 64
        return start

    def add_rows(self, offset: int, tables: int, rows: int, width: int) -> None:
        """A stage that adds the rows of each table in the scratch, in a tree, into its first."""
        if rows > 1:
            table = np.array([offset // 8, rows, width])
            self.stages.append(Stage(compile_stage(_add_rows), table, tables, 1))

    @functools.cached_property
    def _calls(self) -> Array:
        calls = [(s.function.address, s.table.ctypes.data, 0, s.tasks) for s in self.stages]
        return np.array(calls, np.int64)

    @functools.cached_property
    def _is_small(self) -> bool:
        return all(stage.workers < 2 for stage in self.stages)

    def run(self, arrays: Sequence[Array]) -> Array | None:
        """The scratch, or None if a stage said to stop."""
        addresses = [x.ctypes.data for x in arrays]
        if self.tiles is not None:
            return self._by_tiles(self.tiles, addresses)
        scratch, buffers = self._buffers(addresses)
        if self._is_small:
            return scratch if _runner()(self._calls, buffers) else None

        def run_tasks(call: Array, first: int, last: int) -> Any:
            return _runner()(np.array([[*call[:2], first, last]]), buffers)

        for stage, call in zip(self.stages, self._calls, strict=True):
            if not _in_threads(functools.partial(run_tasks, call), stage.tasks, stage.workers):
                return None
        return scratch

    def _buffers(self, addresses: list[int]) -> tuple[Array, Array]:
        memory = np.zeros(self.scratch // 8 + 8)
        skipped = -(start := memory.ctypes.data) % 64
        return memory[skipped // 8 :], np.array([start + skipped, *addresses], np.int64)

    def _by_tiles(self, tiles: Tiles, addresses: list[int]) -> Array | None:
        size, outputs, strides, workers = tiles

        def run_tiles(first: int, last: int) -> Any:
            # A last, partial tile overlaps the one before it.
            starts = np.minimum(size * np.arange(first, last), outputs - size)
            scratch, buffers = self._buffers(addresses)
            return _repeater()(self._calls, buffers + np.outer(starts, strides), scratch)

        return np.zeros(0) if _in_threads(run_tiles, -(-outputs // size), workers) else None


def _in_threads(run: Callable[[int, int], bool], tasks: int, workers: int) -> bool:
    if workers < 2:
        return run(0, tasks)
    workers = min(workers, threads.count())
    jobs = even_parts(slice(0, tasks), min(tasks, 4 * workers))
    return all(threads.map_jobs(lambda job: run(job.start, job.stop), jobs, workers))


def _compile(decorator: Any, function: Callable[..., Any], signature: str, key: str) -> Any:
    # Numba's cache knows a function by its name and its file alone, so the name holds the rest.
    function.__qualname__ = f"{function.__name__}_{key}"
    with compiling:
        try:
            return decorator(signature, cache=True, error_model="numpy")(function)
        except RuntimeError:  # no folder is writable: compile in each process
            return decorator(signature, error_model="numpy")(function)


def compile_function(function: Callable[..., Any], signature: str, key: str = "") -> Any:
    return _compile(functools.partial(numba.njit, nogil=True), function, signature, key)


@functools.cache
def compile_stage(function: Callable[..., bool], key: str = "") -> Any:
    return _compile(numba.cfunc, function, "i8(CPointer(i8), CPointer(i8), i8, i8)", key)


@intrinsic  # type: ignore[untyped-decorator]
def floats_at(context: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.dtype)(types.int64, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def _call(context: Any, function: Any, table: Any, buffers: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.FunctionType(word, [word.as_pointer(), word.as_pointer(), word, word])
        pointers = [builder.inttoptr(x, word.as_pointer()) for x in arguments[1:3]]
        callee = builder.inttoptr(arguments[0], kind.as_pointer())
        return builder.call(callee, [*pointers, *arguments[3:]])

    return types.int64(*[types.int64] * 5), generate


@register_jitable  # type: ignore[untyped-decorator]
def _run(calls: Array, buffers: Array) -> bool:
    done = 0
    for call in calls:
        if not _call(call[0], call[1], buffers.ctypes.data, call[2], call[3]):
            break
        done += 1
    return done == len(calls)


def _repeat(calls: Array, by_tile: Array, scratch: Array) -> bool:
    for tile in range(len(by_tile)):
        if not _run(calls, by_tile[tile]):
            return False
        scratch[:] = 0
    return True


@functools.cache
def _runner() -> Any:
    return compile_function(_run, "b1(i8[:, ::1], i8[::1])")


@functools.cache
def _repeater() -> Any:
    return compile_function(_repeat, "b1(i8[:, ::1], i8[:, ::1], f8[::1])")


def _add_rows(table: Any, buffers: Any, first: int, last: int) -> bool:
    for number in range(first, last):
        rows, width = table[1], table[2]
        start = buffers[SCRATCH] + 8 * (table[0] + number * rows * width)
        while rows > 1:
            half, rows = rows // 2, rows - rows // 2
            sums = floats_at(start, np.float64)
            for k in range(half * width):
                sums[k] += sums[rows * width + k]
    return True
