"""From a kernel's words to its run: the width of a tile, the scratch, and the threads."""

import functools
import math
import operator
import threading
from typing import Any

import numpy as np

from ..._backends.memory import Memory
from ..._base import threads
from ..._base.shapes import picker
from ..._base.types import Array, Shape
from ..kernel import Kernel
from ..places import GROUPS
from . import jit, openmp
from .groups import GroupLoops
from .loops import Loops

ALONE = 2**14  # elements, which one thread reads before a second could start
NARROW, WIDE = 128, 2048  # outputs in a tile: for data in cache, and for long runs of memory
_LONGEST_JOB = 2**26  # elements, after which an interrupt is heard
_KEPT, _SCRATCH = 2**16, 2**18  # doubles: that a thread keeps, and that a tile should take


def _aligned(doubles: int) -> tuple[Array, int]:
    memory = np.empty(doubles + 8)
    return memory, -(-memory.ctypes.data // 64) * 64


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.kept = _aligned(_KEPT)

    def of(self, doubles: int) -> tuple[Array, int]:
        return self.kept if doubles <= _KEPT else _aligned(doubles)


_scratch = _Scratch()


class Launcher:
    """A compiled kernel. From `large` elements on, it is worth waking threads."""

    def __init__(self, kernel: Kernel, memory: Memory, large: int) -> None:
        self.memory, self.large, self.has_groups = memory, large, bool(kernel.space.labels)
        self.loops = GroupLoops(kernel) if self.has_groups else Loops(kernel)
        self.function, self.pack = jit.compile_function(self.loops.text()), kernel.pack
        self.address, self.narrow = jit.address_of(self.function), self.loops.widest(NARROW, _KEPT)
        self._outputs_of = picker(sum(kernel.outputs, GROUPS * self.has_groups))
        self._tiling = functools.lru_cache(16)(self._tiling_of)

    def _tiling_of(self, outputs: Shape, is_large: bool) -> tuple[int, int, int]:
        """The width of a tile, their number, and the doubles of scratch that one takes."""
        loops, tables = self.loops, 2 * (outputs[0] + 1) if self.has_groups else 1
        outer = len(outputs) - len(loops.across)
        rows, width = math.prod(outputs[self.has_groups : outer]), math.prod(outputs[outer:])
        # Shares cost much with groups, so tiles must give the threads their work.
        most = (3 * NARROW if self.has_groups else WIDE) if is_large else NARROW
        widest = loops.widest(min(width, most), _SCRATCH // tables)
        return widest, rows * -(-width // widest), tables * widest * loops.depth

    def launch(self, words: list[int], shares: int, shape: Shape, held: Any) -> int:
        if (size := math.prod(shape[self.has_groups :])) < ALONE and not self.has_groups:
            packed = self.pack(shares, 0, 1, _scratch.kept[1], self.narrow, *shape, *words)
            return self.function(packed)
        widest, tiles, doubles = self._tiling(self._outputs_of(shape), size >= self.large)
        is_shared = tiles * shares > 1 and ALONE <= size <= _LONGEST_JOB
        if is_shared and (own := self.memory.openmp()) and (team := openmp.team(own[0])):
            jobs = min(own[1], tiles * shares)
            _alive, scratch = _scratch.of(jobs * doubles)
            packed = self.pack(shares, 0, jobs, scratch, widest, *shape, *words)
            return team(self.address, packed, own[1], 8 * doubles)

        def run(jobs: int, job: int, held: Any = held) -> int:
            _alive, scratch = _scratch.of(doubles)
            return self.function(self.pack(shares, job, jobs, scratch, widest, *shape, *words))

        if size < self.large:
            return run(1, 0)
        workers = min(threads.count(), 2 * size // self.large)
        jobs = max(4 * workers, size // _LONGEST_JOB)
        faults: list[int] = threads.map_jobs(functools.partial(run, jobs), range(jobs), workers)
        return functools.reduce(operator.or_, faults)
