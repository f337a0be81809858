"""What each call of `corners.py` is timed against, given a target, two predictions and labels."""

import functools
import io
from collections.abc import Callable
from typing import Any

import dask.array
import dask.dataframe
import jax
import matplotlib.figure
import numpy as np
import pandas as pd
import scipy.stats
import sklearn.linear_model
import sklearn.metrics
import torch
import torcheval.metrics.functional
import torchmetrics.functional
from common import plain_formula

GROUPS = 23

Calls = dict[str, Callable[[], Any]]


def for_r2(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    if isinstance(y, dask.array.Array):
        return {"formula": lambda: plain_formula(dask.array, y, pred)}
    peers = {"scikit-learn": lambda: sklearn.metrics.r2_score(y, pred, multioutput="raw_values")}
    if isinstance(y, jax.Array):
        peers["eager formula"] = lambda: plain_formula(jax.numpy, y, pred)
    if isinstance(y, torch.Tensor):
        for name, module in (("torchmetrics", torchmetrics), ("torcheval", torcheval.metrics)):
            peers[name] = functools.partial(
                module.functional.r2_score, pred, y, multioutput="raw_values"
            )
    return peers


def for_group(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def group_by() -> Any:
        if isinstance(y, dask.array.Array):
            table = dask.array.stack([y, (y - pred) ** 2, labels], 1)
            frame = dask.dataframe.from_dask_array(table, ["y", "square", "label"])
        else:
            a, b, c = map(np.asarray, (y, pred, labels))
            frame = pd.DataFrame({"y": a, "square": (a - b) ** 2, "label": c}, copy=False)
        return frame.groupby("label").agg({"square": "mean", "y": "var"})

    return {"group-by": group_by}


def for_anova(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def f_oneway() -> Any:
        values, codes = np.asarray(y), np.asarray(labels)
        return scipy.stats.f_oneway(*[values[codes == group] for group in range(GROUPS)])

    return {"SciPy": f_oneway} | for_group(y, y, rival, labels)


def first_column(x: Any) -> Any:
    return x if x.ndim == 1 else x.iloc[:, 0] if isinstance(x, pd.DataFrame) else x[:, 0]


def for_ols(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    """They give only coefficients, and `lstsq` no intercept."""
    x, y = as_table(pred), first_column(y)
    if isinstance(y, dask.array.Array):
        return {"lstsq": lambda: dask.array.linalg.lstsq(x.astype(float), y.astype(float))[0]}
    peers = {"scikit-learn": lambda: sklearn.linear_model.LinearRegression().fit(x, y)}
    if isinstance(y, jax.Array):
        peers["lstsq"] = lambda: jax.numpy.linalg.lstsq(x.astype(float), y.astype(float))[0]
    if isinstance(y, torch.Tensor):
        peers["lstsq"] = lambda: torch.linalg.lstsq(x.double(), y.double()[:, None])
    return peers


def as_table(x: Any) -> Any:
    return x if x.ndim == 2 else x.to_frame() if hasattr(x, "iloc") else x[:, None]


def for_predict(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    x = as_table(pred)
    model = sklearn.linear_model.LinearRegression().fit(*2 * [np.eye(x.shape[1] + 1, x.shape[1])])
    model.coef_, model.intercept_ = model.coef_[0], 1.0
    peers, coef = {"scikit-learn": lambda: model.predict(x)}, model.coef_
    if isinstance(x, torch.Tensor):
        return peers | {"formula": lambda: x.double() @ torch.from_numpy(coef) + 1.0}
    own = jax.numpy.asarray(coef) if isinstance(x, jax.Array) else coef
    return peers | {"formula": lambda: x @ own + 1.0}


def for_shares(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def refit() -> list[float]:
        x, z = np.asarray(as_table(pred), float), np.asarray(first_column(y), float)
        model = sklearn.linear_model.LinearRegression()
        return [model.fit(x[:, :k], z).score(x[:, :k], z) for k in range(1, x.shape[1] + 1)]

    return {"a fit for each column": refit}


def for_variance(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    return {"scikit-learn": lambda: sklearn.metrics.explained_variance_score(y, pred)}


def for_update(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    metrics = {"torchmetrics": torchmetrics.R2Score(), "torcheval": torcheval.metrics.R2Score()}
    return {name: functools.partial(metric.update, pred, y) for name, metric in metrics.items()}


def for_bootstrap(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    """A hundredth of the usual thousand folds."""

    def bootstrap() -> None:
        a, b, rng = (
            np.asarray(y, np.float32),
            np.asarray(pred, np.float32),
            np.random.default_rng(0),
        )
        for _ in range(10):
            picks = rng.integers(len(a), size=len(a))
            plain_formula(np, a[picks], b[picks])

    return {"10 bootstrap folds": bootstrap}


def drawn(draw: Callable[[Any], Any]) -> None:
    figure = matplotlib.figure.Figure()
    draw(figure.subplots())
    figure.savefig(io.BytesIO(), format="raw")


def for_plot(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def hist2d(ax: Any) -> None:
        ax.figure.colorbar(ax.hist2d(np.asarray(pred), np.asarray(y), 160, norm="log")[-1])

    return {"hist2d": lambda: drawn(hist2d)}


def with_gradient(score: Callable[[Any, Any], Any], y: Any, pred: Any) -> Any:
    pred = pred.detach().requires_grad_()
    return torch.autograd.grad(score(y, pred).sum(), pred)


def for_gradient(*arrays: Any) -> Calls:
    def score(y: Any, pred: Any) -> Any:
        return torchmetrics.functional.r2_score(pred, y, multioutput="raw_values")

    return {"torchmetrics": functools.partial(with_gradient, score, *arrays[:2])}
