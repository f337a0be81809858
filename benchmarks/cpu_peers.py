"""What sumsq is timed against. Each peer gives one score per output."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import sklearn.metrics
import torch
import torcheval.metrics.functional
import torchmetrics.functional

from sumsq._base import threads

NAMES = ("scikit-learn", "torchmetrics", "torcheval")


def libraries(
    y: Any, pred: Any, weights: Any = None, where: Any = None
) -> dict[str, Callable[[], Any]]:
    """The R² of each library that can do the job. Only scikit-learn takes weights."""
    calls: dict[str, Callable[[], Any]] = {
        "scikit-learn": functools.partial(
            sklearn.metrics.r2_score,
            y,
            pred,
            sample_weight=where if weights is None else weights,
            multioutput="raw_values",
        )
    }

    def on_tensors(r2_score: Callable[..., Any]) -> Any:
        pair = [torch.from_numpy(x) for x in (pred, y)]
        if where is not None:
            pair = [x[torch.from_numpy(where)] for x in pair]
        return r2_score(*pair, multioutput="raw_values")

    if weights is None:
        calls["torchmetrics"] = functools.partial(on_tensors, torchmetrics.functional.r2_score)
        calls["torcheval"] = functools.partial(on_tensors, torcheval.metrics.functional.r2_score)
    return calls


_pool = ThreadPoolExecutor()


def bare_read(*arrays: Any) -> None:
    """Read every byte once, on as many threads as sumsq uses."""
    count = threads.count()
    raw = [x.ravel("K").view(np.uint8) for x in arrays]
    parts = [x[: x.size - x.size % (8 * count)].view(np.uint64).reshape(count, -1) for x in raw]

    def read(thread: int) -> None:
        for x in parts:
            x[thread].max()

    others = [_pool.submit(read, thread) for thread in range(1, count)]
    read(0)
    for other in others:
        other.result()
