"""From a kernel's words to its run: the width of a tile, the scratch, and the threads."""

import functools
import math
import operator
import threading
from typing import Any

import numpy as np

from ..._backends.memory import Memory
from ..._base import threads
from ..._base.types import Array, Shape
from ..kernel import Kernel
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
        self.memory, self.large, self.has_groups = memory, large, bool(kernel.labels)
        self.loops = GroupLoops(kernel) if self.has_groups else Loops(kernel)
        self.function, self.pack = jit.compile_function(self.loops.text()), kernel.packer()
        self.address, self.narrow = jit.address_of(self.function), self.loops.widest(NARROW, _KEPT)

    def launch(self, words: list[int], shares: int, shape: Shape, held: Any) -> int:
        if not self.has_groups and math.prod(shape) < ALONE:
            return self.function(
                self.pack(*words, shares, 0, 1, _scratch.kept[1], self.narrow, *shape)
            )
        loops, size = self.loops, math.prod(shape[self.has_groups :])
        tables, is_large = 2 * (shape[0] + 1) if self.has_groups else 1, size >= self.large
        width = math.prod([shape[axis] for axis in loops.across])
        widest = loops.widest(min(width, WIDE if is_large else NARROW), _SCRATCH // tables)
        doubles = tables * widest * loops.depth

        is_divided = is_large or (size >= ALONE and (shares > 1 or width > widest))
        own = self.memory.openmp() if is_divided and size <= _LONGEST_JOB else None
        if own and (team := openmp.team(own[0])):
            rows = math.prod([shape[axis] for run in loops.kernel.outputs[:-1] for axis in run])
            jobs = min(own[1], rows * shares * -(-width // widest))
            _alive, scratch = _scratch.of(jobs * doubles)
            packed = self.pack(*words, shares, 0, jobs, scratch, widest, *shape)
            return team(self.address, loops.kernel.header, packed, own[1], 8 * doubles)

        def run(jobs: int, job: int, held: Any = held) -> int:
            _alive, scratch = _scratch.of(doubles)
            return self.function(self.pack(*words, shares, job, jobs, scratch, widest, *shape))

        if not is_large:
            return run(1, 0)
        workers = min(threads.count(), 2 * size // self.large)
        jobs = max(4 * workers, size // _LONGEST_JOB)
        faults: list[int] = threads.map_jobs(functools.partial(run, jobs), range(jobs), workers)
        return functools.reduce(operator.or_, faults)
