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
    """Shares and tiles depend on the arrays alone, so the threads cannot change a bit."""

    has_groups: ClassVar[bool] = True
    undivided: ClassVar[int] = 2**15

    task: int  # elements; waking a thread takes as long as a task does
    is_awake: bool  # whether the arrays' library keeps threads spinning, as a rule

    def reads(self, x: Array) -> bool:
        return super().reads(x) and (self.memory.dtype(x) != "float16" or jit.has_float16())

    def shares(self, stage: Stage, samples: int, outputs: int, groups: int, launches: int) -> int:
        kernel, size, labels = stage.kernel, samples * outputs, stage.space.labels
        # For accuracy: no sum may take more than a few thousand additions one after another.
        is_short = labels or (kernel.along_samples and len(kernel.samples) == 1)
        fewest = -(-samples // (max(2**22, 1024 * groups) if is_short else 2**15))
        # For memory: each share has a summary of each output and group.
        most = min(_MOST_SUMMARIES // outputs, samples // 256)
        if labels:
            is_worth_two = outputs <= NARROW and samples >= 8 * groups
            most = max(min(most // groups, 16), 2 if is_worth_two else 1)
        # For threads, unless the tiles give them enough tasks.
        if not kernel.stores:  # a map, whose shares need no combining
            tasks = size // ALONE
        elif size >= 4 * self.task:
            tasks = size // self.task
        else:
            tasks = size // (2 * ALONE) if self.is_awake and outputs <= NARROW and not labels else 0
        wanted = min(min(tasks, 256) // -(-outputs // WIDE), most)
        return max(fewest, 2 ** wanted.bit_length() // 2)  # a power of 2 splits evenly

    def compile(self, kernel: Kernel) -> Launch:
        return Launcher(kernel, self.memory, 4 * self.task).launch
