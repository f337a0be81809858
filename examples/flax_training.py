"""Train a Flax model on scikit-learn's diabetes data, with a streamed validation FVU.

Needs the `examples` and `flax` extras.
"""

from collections.abc import Iterator

import jax
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_diabetes

import sumsq
import sumsq.flax

BATCH = 32
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]

features, target = load_diabetes(return_X_y=True)
rng = np.random.default_rng(0)
training, validation = np.split(rng.permutation(len(target)), [322])
features = (features - features[training].mean(0)) / features[training].std(0)
mean, variance = target[training].mean(), target[training].var()


def batches(rows: np.ndarray) -> Iterator[Batch]:
    """All of one shape, so that a step compiles once: the last is padded, and masked."""
    for start in range(0, len(rows), BATCH):
        places = np.arange(start, start + BATCH)
        padded = rows.take(places, mode="clip")
        yield features[padded], target[padded], places < len(rows)


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden, self.output = nnx.Linear(10, 16, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return mean + variance**0.5 * self.output(nnx.tanh(self.hidden(x)))[:, 0]


@nnx.jit
def train(model: Model, optimizer: nnx.Optimizer, batch: Batch) -> None:
    x, y, mask = batch

    def loss(model: Model) -> jax.Array:
        # Not the batch's own FVU: the last batch has two samples, and may have next to no variance.
        return sumsq.decompose(y, model(x), where=mask).mse / variance

    optimizer.update(model, nnx.grad(loss)(model))


@nnx.jit
def validate(model: Model, metrics: nnx.MultiMetric, batch: Batch) -> None:
    x, y, mask = batch
    metrics.update(y_true=y, y_pred=model(x), mask=mask)


model = Model(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adamw(3e-3), wrt=nnx.Param)
metrics = nnx.MultiMetric(fvu=sumsq.flax.FVU(), r2=sumsq.flax.R2(baseline=mean))

for epoch in range(1, 21):
    for batch in batches(rng.permutation(training)):
        train(model, optimizer, batch)
    metrics.reset()
    for batch in batches(validation):
        validate(model, metrics, batch)
    scores = metrics.compute()
    print(f"{epoch:2}  validation FVU {scores['fvu']:.4f}  out-of-sample R2 {scores['r2']:.4f}")

print(f"all at once: {sumsq.fvu(target[validation], model(features[validation])):.4f}")
