"""The engine of the `fast` extra: vectorised, threaded kernels over CPU arrays as they lie."""

import functools
import math
import operator
import threading
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._base import threads
from ..._base.types import Array, Shape
from ..compiled import Compiled, Launch, Stage
from ..kernel import Kernel
from . import jit, openmp
from .groups import GroupLoops
from .loops import Loops

_ALONE = 2**14  # elements, which one thread reads before a second could start
_LONGEST_JOB = 2**26  # elements, after which an interrupt is heard
_MOST_SUMMARIES = 2**17  # of shares, in memory at a time
_NARROW, _WIDE = 128, 2048  # outputs in a tile: for data in cache, and for long runs of memory
_SCRATCH = 2**17  # doubles, which stay in the second cache


def _aligned(doubles: int) -> tuple[Array, int]:
    memory = np.empty(doubles + 8)
    return memory, -(-memory.ctypes.data // 64) * 64


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.kept = _aligned(_SCRATCH // 2)

    def of(self, doubles: int) -> tuple[Array, int]:
        return self.kept if doubles <= _SCRATCH // 2 else _aligned(doubles)


_scratch = _Scratch()


@dataclass(frozen=True)
class Llvm(Compiled):
    """Shares and tiles depend on shapes and strides alone, so the threads cannot change a bit."""

    has_groups: ClassVar[bool] = True
    undivided: ClassVar[int] = 2**15

    task: int  # elements; waking a thread takes as long as a task does

    def reads(self, x: Array) -> bool:
        return super().reads(x) and (self.memory.dtype(x) != "float16" or jit.has_float16())

    def shares(self, stage: Stage, samples: int, outputs: int, groups: int, launches: int) -> int:
        kernel, size = stage.kernel, samples * outputs
        tasks = min(256, size // self.task) if size >= 4 * self.task else 1
        if not kernel.stores:  # a map, whose shares need no combining
            tasks = min(256, size // _ALONE)
        most = min(_MOST_SUMMARIES // outputs, samples // 256)
        # No sum may take more than a few thousand additions one after another.
        longest = 2**22 if kernel.along_samples and len(kernel.samples) == 1 else 2**15
        if kernel.labels:  # each share has a table for each group, and keeps its sums short
            is_narrow = outputs <= _NARROW and samples >= 8 * groups
            most, longest = max(min(most // groups, 16), 1 + is_narrow), max(2**22, 1024 * groups)
        for_threads = min(tasks // -(-outputs // _WIDE), most)
        return max(-(-samples // longest), 2 ** for_threads.bit_length() // 2)  # to split evenly

    def compile(self, kernel: Kernel) -> Launch:
        loops = GroupLoops(kernel) if (has_groups := bool(kernel.labels)) else Loops(kernel)
        function, pack = jit.compile_function(loops.text()), kernel.packer()
        address, large = jit.address_of(function), 4 * self.task
        narrow = loops.widest(_NARROW, _SCRATCH // 2)

        def launch(words: list[int], shares: int, shape: Shape, held: Any) -> int:
            if (size := math.prod(shape[has_groups:])) < _ALONE and not has_groups:
                return function(pack(*words, shares, 0, 1, _scratch.kept[1], narrow, *shape))
            tables = 2 * (shape[0] + 1) if has_groups else 1
            width = math.prod([shape[axis] for axis in loops.across])
            widest = loops.widest(
                min(width, _NARROW if size < large else _WIDE), 2 * _SCRATCH // tables
            )
            doubles = tables * widest * loops.depth

            is_divided = size >= large or (size >= _ALONE and (shares > 1 or width > widest))
            own = self.memory.openmp() if is_divided and size <= _LONGEST_JOB else None
            if own and (team := openmp.team(own[0])):
                _alive, scratch = _scratch.of(own[1] * doubles)
                packed = pack(*words, shares, 0, 0, scratch, widest, *shape)
                return team(address, kernel.header, packed, own[1], 8 * doubles)

            def run(job: int, jobs: int = 1, held: Any = held) -> int:
                _alive, scratch = _scratch.of(doubles)
                return function(pack(*words, shares, job, jobs, scratch, widest, *shape))

            if size < large:
                return run(0)
            workers = min(threads.count(), size // (2 * self.task))
            jobs = max(4 * workers, size // _LONGEST_JOB)
            found: list[int] = threads.map_jobs(
                functools.partial(run, jobs=jobs), range(jobs), workers
            )
            return functools.reduce(operator.or_, found)

        return launch
