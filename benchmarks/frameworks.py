"""Time each metric beside the framework's own.

    pip install torch==2.13.0 && pip install ".[bench]" && python benchmarks/frameworks.py [TABLE]

A ratio above 1 means that sumsq is faster. KERAS_BACKEND chooses "jax", the default, or "torch".
"""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import torch
import torchmetrics as theirs
from common import Row, print_chosen
from loops import microseconds, pair

import sumsq.torchmetrics as ours

SHAPES = [(32,), (4096,), (1_000_000,), (32, 8), (130, 768), (1302, 768)]


def problems(shapes: list[tuple[int, ...]] = SHAPES) -> Iterator[tuple[Row, Any, Any]]:
    for shape in shapes:
        yield {"shape": " x ".join(map(str, shape))}, *pair(shape)


def beside(name: str, own: Callable[[], Any], peer: Callable[[], Any]) -> Row:
    time, other = microseconds(own, peer, rounds=3)
    return {f"{name}, µs": f"{time:.1f}", name: f"{other / time:.2f}"}


def torchmetrics() -> Iterator[Row]:
    """`FVU` and `R2` do the same work. "training" is `forward` of predictions with a gradient."""
    for row, y, pred in problems():
        tracked = pred.clone().requires_grad_()
        for own, peer in (
            (ours.R2Score(), theirs.R2Score()),
            (ours.ExplainedVariance(), theirs.ExplainedVariance()),
            (ours.R2(), theirs.R2Score(multioutput="raw_values")),
        ):
            found = row | {"metric": type(own).__name__}
            for name, calls, x in (
                ("update", (own.update, peer.update), pred),
                ("forward", (own, peer), pred),
                ("training", (own, peer), tracked),
            ):
                found |= beside(name, *[functools.partial(call, x, y) for call in calls])
            yield found


def options() -> Iterator[Row]:
    """`R2.update` beside a plain update of torchmetrics, and beside one for each of 8 groups."""
    for row, y, pred in problems():
        groups, peers = torch.arange(len(y)) % 8, [theirs.R2Score() for _ in range(8)]

        def by_group(
            y: Any = y, pred: Any = pred, groups: Any = groups, peers: Any = peers
        ) -> None:
            for group, peer in enumerate(peers):
                chosen = groups == group
                peer.update(pred[chosen], y[chosen])

        omitting = functools.partial(ours.R2(nan_policy="omit").update, pred, y)
        grouped = functools.partial(ours.R2(num_groups=8).update, pred, y, groups=groups)
        plain = functools.partial(theirs.R2Score().update, pred, y)
        yield row | beside("omit", omitting, plain) | beside("groups", grouped, by_group)


def keras() -> Iterator[Row]:
    """An update and its result, as in a step of `fit`: compiled on JAX, and eager on PyTorch."""
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    import sumsq.keras

    def step_of(metric: Any, y: Any, pred: Any) -> Callable[[], Any]:
        metric.update_state(y, pred)
        if keras.backend.backend() == "torch":
            return functools.partial(metric, y, pred)

        @jax.jit
        def step(state: Any, y: Any, pred: Any) -> Any:
            state = metric.stateless_update_state(state, y, pred)
            return state, metric.stateless_result(state)

        state = [variable.value for variable in metric.variables]
        return lambda: jax.block_until_ready(step(state, y, pred))

    for row, *tensors in problems([(32, 1), (4096, 1), *SHAPES[3:]]):
        y, pred = (keras.ops.convert_to_tensor(x.numpy()) for x in tensors)
        metrics = (sumsq.keras.R2(), keras.metrics.R2Score("variance_weighted_average"))
        steps = [step_of(metric, y, pred) for metric in metrics]
        yield row | {"back end": keras.backend.backend()} | beside("step", *steps)


def flax() -> Iterator[Row]:
    """Under `nnx.jit`. Flax has no R², so the peer is its `Welford` of the errors."""
    from flax import nnx

    import sumsq.flax

    @nnx.jit
    def update(metric: Any, y: Any, pred: Any) -> None:
        metric.update(y_true=y, y_pred=pred, values=y - pred)

    def waited(metric: Any, y: Any, pred: Any) -> None:
        update(metric, y, pred)
        jax.block_until_ready(nnx.state(metric))

    for row, *tensors in problems():
        y, pred = (jax.numpy.asarray(x.numpy()) for x in tensors)
        metrics = (sumsq.flax.R2(outputs=y.shape[1:]), nnx.metrics.Welford())
        yield row | beside("update", *[functools.partial(waited, m, y, pred) for m in metrics])


if __name__ == "__main__":
    print_chosen(__doc__, torchmetrics, options, keras, flax)
