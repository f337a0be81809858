"""What ridge should give, by explicit refits in scikit-learn."""

import numpy as np
import pytest

ALPHAS = [1e-2, 1.0, 30.0, 1e3]


def problem(n=60, k=5, m=3, seed=0):
    """Values that float32 holds, and targets from clean to noisy."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, k))
    y = x @ rng.normal(size=(k, m)) + rng.normal(size=(n, m)) * np.geomspace(0.5, 10, m)
    return np.round(x * 64) / 64, np.round(y * 64) / 64


def kfold(n, folds=5):
    labels = np.empty(n, int)
    splits = pytest.importorskip("sklearn.model_selection").KFold(folds).split(labels)
    for fold, (_, test) in enumerate(splits):
        labels[test] = fold
    return labels


def fit(x, y, alpha, w):
    return pytest.importorskip("sklearn.linear_model").Ridge(alpha, solver="svd").fit(x, y, w)


def out_of_fold(x, y, alphas, folds, w):
    found = np.empty((len(alphas), *y.shape))
    for fold in np.unique(folds):
        test = folds == fold
        # All alphas in one refit, each with a copy of the targets.
        each = np.repeat(alphas, y.shape[1])
        model = fit(x[~test], np.tile(y[~test], len(alphas)), each, w[~test])
        found[:, test] = model.predict(x[test]).reshape(-1, len(alphas), y.shape[1]).swapaxes(0, 1)
    return found


def best(x, y, alphas, folds, w):
    return np.array(alphas)[(w @ (y - out_of_fold(x, y, alphas, folds, w)) ** 2).argmin(0)]


def nested(x, y, alphas, folds, w):
    found = np.empty(y.shape)
    for fold in np.unique(folds):
        rest = folds != fold
        alpha = best(x[rest], y[rest], alphas, folds[rest], w[rest])
        found[~rest] = (
            fit(x[rest], y[rest], alpha, w[rest]).predict(x[~rest]).reshape(-1, y.shape[1])
        )
    return found


def sums(y, pred, w):
    mean = w @ y / w.sum()
    tss, ess, rss = (w @ d**2 for d in (y - mean, pred - mean, y - pred))
    return {"r2": 1 - rss / tss, "r2_ess": ess / tss, "tss": tss + 0 * rss}


def check(found, x, y, folds, w=None, alphas=ALPHAS, to_numpy=np.asarray, tolerance=1e-9):
    """The path, the nested scores and the fit of all samples."""
    w = np.ones(len(x)) if w is None else w

    def close(actual, expected):
        np.testing.assert_allclose(to_numpy(actual), expected, tolerance, tolerance)

    for decomposition, pred in (
        (found.path, out_of_fold(x, y, alphas, folds, w)),
        (found.held_out(), nested(x, y, alphas, folds, w)),
    ):
        for name, expected in sums(y, pred, w).items():
            close(getattr(decomposition, name), expected)
    alpha = best(x, y, alphas, folds, w)
    close(found.alpha, alpha)
    model = fit(x, y, alpha, w)
    close(found.coef, model.coef_.T)
    return model
