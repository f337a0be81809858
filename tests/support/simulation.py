"""Predictions whose true FVU is known, and how often intervals hold it."""

import math

import exact
import numpy as np
import pytest

import sumsq

# Each has mean 0 and variance 1.
ERRORS = {
    "normal": lambda rng, x: rng.standard_normal(x.shape),
    "exponential": lambda rng, x: rng.exponential(size=x.shape) - 1,
    "heteroscedastic": lambda rng, x: rng.standard_normal(x.shape) * np.exp(x / 2 - 1 / 4),
    "Laplace": lambda rng, x: rng.laplace(size=x.shape) / math.sqrt(2),
    "Student's t, 5 degrees": lambda rng, x: rng.standard_t(5, x.shape) / math.sqrt(5 / 3),
    "Student's t, 3 degrees": lambda rng, x: rng.standard_t(3, x.shape) / math.sqrt(3),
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
    for z in (x, noise) if memory else ():
        for t in range(1, shape[0]):
            z[t] = memory * z[t - 1] + math.sqrt(1 - memory**2) * z[t]
    return series(x, noise, models)


def series(x, noise, models):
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


def forecasts(size, trials, steps=12, seed=0):
    """A target and two equally good forecasts, whose errors each add up so many shocks."""
    rng = np.random.default_rng(seed)
    shocks = rng.standard_normal((3, size + steps, trials)).cumsum(1)
    y, a, b = shocks[:, steps:] - shocks[:, :-steps]
    return 2 * y, 2 * y + a, 2 * y + b


def jackknife(y, models, weights, clusters, level, lags=0, **options):
    """An `Interval`'s arrays by definition: the exact score without each cluster in turn."""
    stats = pytest.importorskip("scipy.stats")

    def score(weights):
        fvu = [exact.decompose(y, x, weights=weights[:, None], **options)["fvu"] for x in models]
        return fvu[0] - fvu[1] if models[1:] else np.log(fvu[0])

    units = np.unique(clusters[weights > 0])
    u = np.array([score(weights * (clusters != unit)) for unit in units])
    u, n, estimate = u - u.mean(0), len(units), score(weights)
    kernel = np.maximum(0, 1 - abs(units[:, None] - units) / (lags + 1))
    second = (u * (kernel @ u)).sum(0)
    error = np.sqrt(second * (n - 1) ** 2 / (n * (n - lags - 1)))
    if lags:
        starts = range(units[0] - lags, units[-1] + 1)
        u = np.array([u[(k <= units) & (units <= k + lags)].sum(0) for k in starts])
    inverse = ((u**4).sum(0) / (lags + 1) ** 2 / second**2 - 1 / n) / 2
    overlap = sum((1 - abs(k) / (lags + 1)) ** 2 for k in range(-lags, lags + 1))
    t = stats.t(np.maximum(1, 1 / np.maximum(inverse, 1 / (n - 1)) / overlap))
    half = t.ppf((1 + level) / 2) * error
    found = [estimate, estimate - half, estimate + half]
    if models[1:]:
        return np.array([*found, error, 2 * t.sf(abs(estimate) / error)])
    return np.array([*np.exp(found), np.exp(estimate) * error])


def assert_same(xp, interval, expected, tolerance):
    found = [xp.to_numpy(x) for x in interval[:5] if x is not None]
    exact.assert_close(found[:3], expected[:3], tolerance, abs(expected[:3]).max(0))
    exact.assert_close(found[3:], expected[3:], 10 * tolerance)
