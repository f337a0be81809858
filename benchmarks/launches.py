"""Without a GPU: the launches of a call on CUDA tensors, and the Python time around them.

CPU tensors take the CUDA engine, whose launches are counted and not made.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from common import Row, print_chosen, seconds

import sumsq
import sumsq.torchmetrics
from sumsq._backends import library_of
from sumsq._backends.torch import TorchMemory
from sumsq._dispatch import routes
from sumsq._engines.array_api import ArrayApi
from sumsq._engines.cuda import Cuda

made: list[str] = []


class Counting(TorchMemory):
    def launch(self, source: str, *others: Any) -> None:
        made.append(source)


def launches() -> Iterator[Row]:
    library = library_of(torch.zeros(1))
    with routes.using(Cuda(Counting(library.device), ArrayApi(library))):
        for shape in [(1000,), (2**20,), (1302, 768)]:
            y, mask = torch.zeros(shape), torch.ones(shape[0], dtype=torch.bool)
            for name, call in {
                "r2": sumsq.r2,
                "masked, pooled r2": functools.partial(sumsq.r2, where=mask, pooled=True),
                "metric update": sumsq.torchmetrics.R2(outputs=shape[1:]).update,
            }.items():
                made.clear()
                call(y, y)
                row = {"call": name, "shape": str(shape), "launches": str(len(made))}
                yield row | {"Python, µs": f"{1e6 * seconds(functools.partial(call, y, y)):.0f}"}


if __name__ == "__main__":
    print_chosen(__doc__, launches)
