"""Predictions whose true FVU is known, and how often intervals hold it."""

import math

import numpy as np

import sumsq

# Each has mean 0 and variance 1.
ERRORS = {
    "normal": lambda rng, x: rng.standard_normal(x.shape),
    "exponential": lambda rng, x: rng.exponential(size=x.shape) - 1,
    "heteroscedastic": lambda rng, x: rng.standard_normal(x.shape) * np.exp(x / 2 - 1 / 4),
    "heavy-tailed": lambda rng, x: rng.standard_t(3, x.shape) / math.sqrt(3),
}
# The target is 100 + 2 x + error, and a model predicts 100 + shift + slope x.
MODELS = {"good": (0, 2), "bad": (1, -0.5), "rival": (0.2, 1.7)}


def true_fvu(model):
    shift, slope = MODELS[model]
    return (1 + shift**2 + (2 - slope) ** 2) / 5


def draw(errors, shape, models, memory=0.0, seed=0):
    """The target and each model's predictions. With `memory`, x and the errors are AR(1)."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    noise = ERRORS[errors](rng, x)
    for series in (x, noise) if memory else ():
        for t in range(1, shape[0]):
            series[t] = memory * series[t - 1] + math.sqrt(1 - memory**2) * series[t]
    return 100 + 2 * x + noise, *(100 + MODELS[m][0] + MODELS[m][1] * x for m in models)


def share_holding(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


def coverage(errors, size, model, trials=3000, memory=0.0, cluster=None):
    """Each column is a trial. `cluster` is the length of a cluster."""
    clusters = None if cluster is None else np.arange(size) // cluster
    found = sumsq.interval(*draw(errors, (size, trials), [model], memory), clusters=clusters)
    return share_holding(found, true_fvu(model))


def bootstrap(y, pred, rival=None, folds=1000):
    """The percentile interval of the FVU, or of its excess over a rival's."""
    rng, found = np.random.default_rng(0), []
    squares = (y - pred) ** 2 - (0 if rival is None else (y - rival) ** 2)
    for _ in range(folds):
        picks = rng.integers(len(y), size=len(y))
        found.append(squares[picks].mean() / y[picks].var())
    return np.quantile(found, [0.025, 0.975])
