"""The engine of the `fast` extra: vectorised, threaded kernels over CPU arrays as they lie."""

import math
import threading
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._base import threads
from ..._base.types import Array, Shape
from ..compiled import Compiled, Launch, Stage
from ..kernel import Kernel
from . import jit
from .loops import SCRATCH, TILE, Loops

_LONGEST_JOB = 2**26  # elements, after which an interrupt is heard
_MOST_SUMMARIES = 2**17  # of shares, in memory at a time


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.memory = np.empty(SCRATCH + 8)
        self.address = -(-self.memory.ctypes.data // 64) * 64


_scratch = _Scratch()


@dataclass(frozen=True)
class Llvm(Compiled):
    """Shares and tiles depend on shapes and strides alone, so the threads cannot change a bit."""

    undivided: ClassVar[int] = 2**15

    task: int  # elements; waking a thread takes as long as a task does

    def reads(self, x: Array) -> bool:
        return super().reads(x) and (self.memory.dtype(x) != "float16" or jit.has_float16())

    def shares(self, stage: Stage, samples: int, outputs: int, launches: int) -> int:
        if samples <= 2**15 and samples * outputs < 4 * self.task:
            return 1
        # No sum may take more than a few thousand additions one after another.
        kernel = stage.kernel
        longest = 2**22 if kernel.along_samples and len(kernel.samples) == 1 else 2**15
        tasks = (
            min(256, samples * outputs // self.task) if samples * outputs >= 4 * self.task else 1
        )
        for_threads = min(tasks // -(-outputs // TILE), _MOST_SUMMARIES // outputs, samples // 256)
        return max(-(-samples // longest), 2 ** for_threads.bit_length() // 2)  # to split evenly

    def compile(self, kernel: Kernel) -> Launch:
        function, pack = jit.compile_function(Loops(kernel).text()), kernel.packer()
        smallest = 4 * self.task

        def launch(words: list[int], shares: int, shape: Shape, held: Any) -> Any:
            if (size := math.prod(shape)) < smallest:
                return function(pack(*words, shares, 0, 1, _scratch.address, *shape))
            workers = min(threads.count(), size // (2 * self.task))
            jobs = max(4 * workers, size // _LONGEST_JOB)

            def run(job: int, held: Any = held) -> int:
                return function(pack(*words, shares, job, jobs, _scratch.address, *shape))

            return any(threads.map_jobs(run, range(jobs), workers))

        return launch
