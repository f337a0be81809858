"""Time sumsq beside its peers on data that is split: into batches, groups or chunks.

A peer's column is its time over ours.
"""

import functools
import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import dask.array
import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import torch
import torchmetrics
from common import Row, plain_formula, print_chosen, seconds

import sumsq
import sumsq.torchmetrics

rng = np.random.default_rng(0)


def pair(shape: Any, dtype: str) -> tuple[Any, Any]:
    y = 100 + rng.standard_normal(shape, dtype)
    return y, y + 0.5 * rng.standard_normal(shape, dtype)


def update() -> Iterator[Row]:
    shapes = [(256,), (32, 8), (10**5,), (12_500, 8), (10**6,), (1302, 768), (3 * 10**6,), (10**7,)]
    for shape in shapes:
        y, pred = map(torch.from_numpy, pair(shape, "float32"))
        ours, theirs = (
            seconds(functools.partial(metric.update, pred, y))
            for metric in (sumsq.torchmetrics.R2(), torchmetrics.R2Score())
        )
        name = " x ".join(map(str, shape))
        yield {"shape": name, "us": f"{ours * 1e6:.0f}", "torchmetrics": f"{theirs / ours:.2f}"}


def step(optimizer: Any, weights: Any, moments: Any, state: Any, x: Any, y: Any) -> Any:
    """One Adam step of an MLP, which also logs its predictions if there is a `state`."""

    def loss(weights: Any) -> Any:
        hidden = functools.reduce(lambda h, w: jax.nn.relu(h @ w), weights[:-1], x)
        pred = (hidden @ weights[-1])[:, 0]
        return ((y - pred) ** 2).mean(), pred

    gradients, pred = jax.grad(loss, has_aux=True)(weights)
    updates, moments = optimizer.update(gradients, moments)
    state = None if state is None else state.merge(sumsq.moments(y, pred))
    return optax.apply_updates(weights, updates), moments, state


def logging() -> Iterator[Row]:
    """Medians, over calls that alternate between the two steps."""
    optimizer = optax.adam(1e-3)
    jitted = jax.jit(functools.partial(step, optimizer))
    for batch, widths in (
        (64, (16, 64, 64, 1)),
        (256, (64, 256, 256, 1)),
        (1024, (64, 256, 256, 1)),
    ):
        weights = [jax.numpy.asarray(rng.normal(0, 0.1, s)) for s in itertools.pairwise(widths)]
        x, y = (jax.numpy.asarray(rng.normal(size=s)) for s in ((batch, widths[0]), batch))
        moments, times = optimizer.init(weights), ([], [])
        for _ in range(1500):
            for state, record in zip((None, sumsq.Moments.empty_like(y)), times, strict=True):
                jax.block_until_ready(state)
                start = time.perf_counter()
                jax.block_until_ready(jitted(weights, moments, state, x, y))
                record.append(time.perf_counter() - start)
        plain, logged = map(statistics.median, times)
        yield {
            "batch": str(batch),
            "layers": "-".join(map(str, widths)),
            "step, us": f"{plain * 1e6:.0f}",
            "added, us": f"{(logged - plain) * 1e6:.0f}",
            "added": f"{logged / plain - 1:.1%}",
        }


def with_pandas(frame: Any) -> Any:
    grouped = frame.assign(square=(frame.y - frame.pred) ** 2).groupby("group")
    return grouped.square.mean() / grouped.y.var(ddof=0)


def with_polars(frame: Any, engine: str) -> Any:
    squares = frame.lazy().with_columns(square=(pl.col("y") - pl.col("pred")) ** 2)
    means = squares.group_by("group").agg(pl.col("square").mean(), pl.col("y").var(ddof=0))
    return means.sort("group").select(pl.col("square") / pl.col("y")).collect(engine=engine)[:, 0]


def groups() -> Iterator[Row]:
    cases = [(10**7, count) for count in (10, 100, 1000, 10_000, 100_000)] + [(10**8, 10**6)]
    for size, count in cases:
        (y, pred), labels = pair(size, "float64"), rng.integers(count, size=size)
        columns = {"y": y, "pred": pred, "group": labels}
        peers = [functools.partial(with_pandas, pd.DataFrame(columns, copy=False))]
        peers += [
            functools.partial(with_polars, pl.DataFrame(columns), engine)
            for engine in ("in-memory", "streaming")
        ]
        fvu = functools.partial(sumsq.fvu, y, pred, groups=labels)
        for peer in peers:
            np.testing.assert_allclose(peer(), fvu(), 1e-9)
        on_pandas, *on_polars = map(seconds, peers)
        ours = seconds(functools.partial(fvu, num_groups=count))
        yield {
            "samples": str(size),
            "groups": str(count),
            "ms": f"{ours * 1e3:.1f}",
            "pandas": f"{on_pandas / ours:.1f}",
            "polars": f"{min(on_polars) / ours:.1f}",
            "the faster, without num_groups": f"{min(on_pandas, *on_polars) / seconds(fvu):.1f}",
        }


def chunks() -> Iterator[Row]:
    """On Dask's threads, from chunks in memory, with the time to build the graph."""
    cases = [((10**8,), 4 * 10**6), ((10**7, 8), 500_000), ((10**5, 768), 5000), ((10**7,), 10**5)]
    for (shape, rows), dtype in itertools.product(cases, ("float32", "float64")):
        y, pred = (
            dask.array.from_array(x, (rows, *shape[1:]), name=False) for x in pair(shape, dtype)
        )
        ours, theirs = (
            seconds(lambda f=f, y=y, pred=pred: f(y, pred).compute())
            for f in (sumsq.fvu, functools.partial(plain_formula, dask.array))
        )
        yield {
            "shape": " x ".join(map(str, shape)),
            "chunks": str(y.npartitions),
            "dtype": dtype,
            "ms": f"{ours * 1e3:.0f}",
            "formula": f"{theirs / ours:.1f}",
        }


if __name__ == "__main__":
    print_chosen(__doc__, update, logging, groups, chunks)
