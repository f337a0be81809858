"""The engine of the `fast` extra: vectorised, threaded kernels over CPU arrays as they lie."""

from dataclasses import dataclass
from typing import ClassVar

from ..._base.types import Array
from ..compiled import Compiled, Launch, Stage
from ..kernel import Kernel
from . import jit
from .launch import ALONE, NARROW, WIDE, Launcher

_MOST_SUMMARIES = 2**17  # of shares, in memory at a time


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
            tasks = min(256, size // ALONE)
        most = min(_MOST_SUMMARIES // outputs, samples // 256)
        # No sum may take more than a few thousand additions one after another.
        longest = 2**22 if kernel.along_samples and len(kernel.samples) == 1 else 2**15
        if kernel.labels:  # each share has a table for each group, and keeps its sums short
            is_narrow = outputs <= NARROW and samples >= 8 * groups
            most, longest = max(min(most // groups, 16), 1 + is_narrow), max(2**22, 1024 * groups)
        for_threads = min(tasks // -(-outputs // WIDE), most)
        return max(-(-samples // longest), 2 ** for_threads.bit_length() // 2)  # to split evenly

    def compile(self, kernel: Kernel) -> Launch:
        return Launcher(kernel, self.memory, 4 * self.task).launch
