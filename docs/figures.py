"""Draw the manual's figures, into the folder that this file is in."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import sumsq
import sumsq.plot


def limit_cases() -> plt.Figure:
    y = np.random.default_rng(0).normal(10, 2, 60)
    figure, axes = plt.subplots(1, 2, figsize=(7.2, 3.9), layout="constrained")
    for ax, pred in zip(axes, (np.full(60, y.mean()), y), strict=True):
        sumsq.plot.fit(y, pred, ax=ax)
    return figure


def overview() -> plt.Figure:
    x, y = load_diabetes(return_X_y=True)
    pred = sumsq.ols(x, y).predict(x)
    models = {"least squares": pred, "shifted": pred + 40, "stretched": 2.2 * pred - 1.2 * y.mean()}
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(9.6, 3.7), width_ratios=(2, 3), layout="constrained"
    )
    sumsq.plot.fit(y, pred, ax=left)
    groups = np.repeat(list(models), len(y))
    stacked = sumsq.decompose(np.tile(y, 3), np.concatenate(list(models.values())), groups=groups)
    sumsq.plot.parts(stacked, ax=right)
    return figure


if __name__ == "__main__":
    for draw in (limit_cases, overview):
        draw().savefig(Path(__file__).parent / f"{draw.__name__}.png", dpi=100)
