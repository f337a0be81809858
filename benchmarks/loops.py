"""Time the calls of a training loop beside their peers, from 32 to 1e7 elements.

    pip install torch==2.13.0 && pip install ".[bench]" && python benchmarks/loops.py [TABLE ...]

A ratio above 1 means that sumsq is faster, except under "over", where it is our time over theirs.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import torcheval.metrics
import torchmetrics
from common import Row, print_chosen

import sumsq
import sumsq.torchmetrics

VECTORS = [(32,), (256,), (4096,), (30_000,), (100_000,), (1_000_000,), (10_000_000,)]
MATRICES = [
    (8, 4),
    (32, 8),
    (64, 64),
    (32, 768),
    (33_333, 3),
    (130, 768),
    (1302, 768),
    (13_020, 768),
]
DTYPES = (torch.float32, torch.bfloat16)


def microseconds(*calls: Callable[[], Any], rounds: int = 7) -> list[float]:
    """Of each call: the best of some rounds of about 10 ms, in which the calls take turns."""

    def mean(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    counts = [math.ceil(0.01 / min(mean(call, 1) for _ in range(3))) for call in calls]
    times = [list(map(mean, calls, counts)) for _ in range(rounds)]
    return list(1e6 * np.min(times, axis=0))


def pair(shape: tuple[int, ...], dtype: Any = torch.float32) -> tuple[Any, Any]:
    y = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return y.to(dtype), (y + 0.5 * y.flip(0)).to(dtype)


def problems() -> Iterator[tuple[Row, Any, Any]]:
    for shape, dtype in itertools.product(VECTORS + MATRICES, DTYPES):
        yield {"shape": " x ".join(map(str, shape)), "dtype": str(dtype)[6:]}, *pair(shape, dtype)


def scores() -> Iterator[Row]:
    peers = (torchmetrics.functional.r2_score, torcheval.metrics.functional.r2_score)
    for row, y, pred in problems():
        r2, fvu, *theirs = microseconds(
            *[functools.partial(call, y, pred) for call in (sumsq.r2, sumsq.fvu)],
            *[functools.partial(call, pred, y, multioutput="raw_values") for call in peers],
        )
        ratios = {"r2": f"{min(theirs) / r2:.2f}", "fvu": f"{min(theirs) / fvu:.2f}"}
        yield row | {"r2, µs": f"{r2:.1f}"} | ratios


def metrics() -> Iterator[Row]:
    for row, y, pred in problems():
        ours = sumsq.torchmetrics.R2()
        theirs = torchmetrics.R2Score(multioutput="raw_values")
        other = torcheval.metrics.R2Score(multioutput="raw_values")
        calls = (ours.update, theirs.update, other.update, ours, theirs)
        times = microseconds(*[functools.partial(call, pred, y) for call in calls])
        yield row | {
            "update, µs": f"{times[0]:.1f}",
            "update": f"{times[1] / times[0]:.2f}",
            "update, torcheval": f"{times[2] / times[0]:.2f}",
            "forward": f"{times[4] / times[3]:.2f}",
        }


def ragged() -> Iterator[Row]:
    """One pass over batches of 300 lengths. "new over known" is the first pass over the best.

    The first pass is in three parts, each with its own lengths, so that it too has a best of three.
    """
    for (batch, features), dtype in itertools.product([(2, 8), (8, 64), (4, 768)], DTYPES):

        def batch_of(
            length: int, batch: int = batch, features: int = features, dtype: Any = dtype
        ) -> Any:
            lengths = torch.linspace(length // 2, length, batch)
            return *pair((batch, length, features), dtype), torch.arange(length) < lengths[:, None]

        ours, theirs = sumsq.torchmetrics.R2(axis=(0, 1)), torchmetrics.R2Score()

        def own(batches: list[Any], metric: Any = ours) -> None:
            for y, pred, mask in batches:
                metric.update(pred, y, mask)

        def peer(batches: list[Any], metric: Any = theirs) -> None:
            for y, pred, mask in batches:
                metric.update(pred[mask], y[mask])

        own([batch_of(19), batch_of(19), batch_of(330)])  # compiles, for one thread and for several
        batches = [batch_of(length) for length in range(20, 321) if length != features]
        first = math.inf
        for part in (batches[k::3] for k in range(3)):
            start = time.perf_counter()
            own(part)
            first = min(first, 1e6 * (time.perf_counter() - start) * len(batches) / len(part))
        known, other = microseconds(*[functools.partial(f, batches) for f in (own, peer)], rounds=3)
        yield {
            "shape": f"{batch} x 20..320 x {features}",
            "dtype": str(dtype)[6:],
            "update, µs": f"{first / len(batches):.1f}",
            "update": f"{other / first:.2f}",
            "new over known": f"{first / known:.2f}",
        }


def pooled_formula(y: Any, pred: Any) -> Any:
    return ((y - pred) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()


def loss() -> Iterator[Row]:
    def step(function: Callable[..., Any], y: Any, pred: Any) -> None:
        pred.grad = None
        function(y, pred).backward()

    functions = (functools.partial(sumsq.fvu, pooled=True), pooled_formula)
    for row, y, pred in problems():
        pred.requires_grad_()
        ours, theirs = microseconds(*[functools.partial(step, f, y, pred) for f in functions])
        yield row | {"µs": f"{ours:.1f}", "loss and backward": f"{theirs / ours:.2f}"}


def jit() -> Iterator[Row]:
    """The formula's state is the sums that a decomposition needs, about 0."""

    def plain_update(state: Any, y: Any, pred: Any) -> Any:
        e = y - pred
        terms = (y, pred, e, y * y, pred * pred, e * e, y * pred, pred * e)
        return (state[0] + len(y), *[s + x.sum(0) for s, x in zip(state[1:], terms, strict=True)])

    def update(state: Any, y: Any, pred: Any) -> Any:
        return state.merge(sumsq.moments(y, pred))

    def waited(function: Any, *arguments: Any) -> Callable[[], Any]:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(*arguments))

    losses = (functools.partial(sumsq.fvu, pooled=True), pooled_formula)
    for row, *tensors in problems():
        y, pred = (jax.numpy.asarray(x.float().numpy(), row["dtype"]) for x in tensors)
        sums = (jax.numpy.zeros(y.shape[1:]),) * 9
        times = microseconds(
            *[waited(jax.value_and_grad(f, argnums=1), y, pred) for f in losses],
            waited(update, sumsq.Moments.empty_like(y), y, pred),
            waited(plain_update, sums, y, pred),
        )
        yield row | {
            "value_and_grad, µs": f"{times[0]:.1f}",
            "value_and_grad, over": f"{times[0] / times[1]:.2f}",
            "update, µs": f"{times[2]:.1f}",
            "update, over": f"{times[2] / times[3]:.2f}",
        }


def ols() -> Iterator[Row]:
    """`lstsq` is given the column of ones, and gives no standard errors."""
    for size, columns in itertools.product((10**5, 10**6, 10**7), (1, 3, 11, 100)):
        x = torch.randn(size // columns, columns)
        y, design = x.sum(1) + torch.randn(len(x)), torch.cat([torch.ones(len(x), 1), x], 1)
        ours, theirs = microseconds(
            functools.partial(sumsq.ols, x, y),
            functools.partial(torch.linalg.lstsq, design, y[:, None]),
        )
        yield {"shape": f"{len(x)} x {columns}", "µs": f"{ours:.0f}", "ols": f"{theirs / ours:.2f}"}


if __name__ == "__main__":
    print_chosen(__doc__, scores, metrics, ragged, loss, jit, ols)
