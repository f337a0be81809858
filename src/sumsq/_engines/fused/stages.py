"""Compiled stages with one C signature, so that a whole program is a single call from Python."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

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


@dataclass
class Program:
    stages: list[Stage] = field(default_factory=list)
    scratch: int = 0  # bytes, which start as zeros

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

    def run(self, arrays: Iterable[Array]) -> Array | None:
        """The scratch, or None if a stage said to stop."""
        memory = np.zeros(self.scratch // 8 + 8)
        buffers = np.array([x.ctypes.data for x in (memory, *arrays)], np.int64)
        buffers[SCRATCH] += (skipped := -int(buffers[SCRATCH]) % 64)
        if self._is_small:
            holds = _compiled_runner()(self._calls, buffers)
        else:
            holds = all(map(functools.partial(_in_threads, buffers), self.stages, self._calls))
        return memory[skipped // 8 :] if holds else None


def _in_threads(buffers: Array, stage: Stage, call: Array) -> bool:
    workers = max(1, min(stage.workers, threads.count()))
    count = min(stage.tasks, 4 * workers) if workers > 1 else 1
    jobs = [
        np.array([[*call[:2], stage.tasks * k // count, stage.tasks * (k + 1) // count]])
        for k in range(count)
    ]
    run = _compiled_runner()
    return all(threads.map_jobs(lambda job: run(job, buffers), jobs, workers))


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
def doubles_at(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _call(context: Any, function: Any, table: Any, buffers: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.FunctionType(word, [word.as_pointer(), word.as_pointer(), word, word])
        pointers = [builder.inttoptr(x, word.as_pointer()) for x in arguments[1:3]]
        callee = builder.inttoptr(arguments[0], kind.as_pointer())
        return builder.call(callee, [*pointers, *arguments[3:]])

    return types.int64(*[types.int64] * 5), generate


def _run(calls: Array, buffers: Array) -> bool:
    done = 0
    for call in calls:
        if not _call(call[0], call[1], buffers.ctypes.data, call[2], call[3]):
            break
        done += 1
    return done == len(calls)


@functools.cache
def _compiled_runner() -> Any:
    return compile_function(_run, "b1(i8[:, ::1], i8[::1])")


def _add_rows(table: Any, buffers: Any, first: int, last: int) -> bool:
    for number in range(first, last):
        rows, width = table[1], table[2]
        start = buffers[SCRATCH] + 8 * (table[0] + number * rows * width)
        while rows > 1:
            half, rows = rows // 2, rows - rows // 2
            sums, parts = doubles_at(start), doubles_at(start + 8 * rows * width)
            for k in range(half * width):
                sums[k] += parts[k]
    return True
