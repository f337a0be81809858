"""The engine for CuPy arrays and CUDA tensors: generated kernels, which nothing waits for."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._base.shapes import picker
from ..._base.types import Shape
from ..compiled import Compiled, Launch, Stage
from ..kernel import Kernel
from . import source

_THREADS_PER_BLOCK = 256
_FEW_LAUNCHES = 2**20  # elements; a pass over fewer takes no longer than a launch


@dataclass(frozen=True)
class Cuda(Compiled):
    threads: int = 2**18  # about as many as a large GPU holds at once

    undivided: ClassVar[int] = 64  # samples, the fewest that are worth a thread

    def launches(self, shape: Shape) -> int:
        return 3 if math.prod(shape) <= _FEW_LAUNCHES else super().launches(shape)

    def shares(self, stage: Stage, samples: int, outputs: int, groups: int, launches: int) -> int:
        if stage.steps.pooled:  # which takes two of three if there are more outputs than samples
            launches -= 2 if launches == 3 and outputs > samples else 1
        each = max(self.undivided, math.ceil(samples ** (1 / max(launches, 1))))
        return max(1, min(self.threads // outputs, -(-samples // each)))

    def compile(self, kernel: Kernel) -> Launch:
        text, pack, launch = source.write(kernel), kernel.pack, self.memory.launch
        outputs_of = picker(sum(kernel.outputs, ()))
        record = np.dtype(f"V{8 * len(kernel.space.words)}")  # CuPy passes it by value

        def start(words: list[int], shares: int, shape: Shape, held: Any) -> None:
            # The caller's library allocates in stream order, so arrays may be freed once launched.
            threads = shares * math.prod(outputs_of(shape))
            packed = np.frombuffer(pack(shares, threads, 0, 0, 0, *shape, *words), record)
            grid = (-(-threads // _THREADS_PER_BLOCK),)
            launch(text, source.NAME, source.OPTIONS, grid, (_THREADS_PER_BLOCK,), (packed,))

        return start
