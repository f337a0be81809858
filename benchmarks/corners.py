"""Look for the slowest corner: every public call, through every interface, beside its best peer.

Each table is one size. "ratio" is the fastest peer's time over ours, whether or not its number is
right. Where the peers' memory or patience would run out at 1e8 elements, they get 1e7.
"""

import contextlib
import functools
import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dask.array
import dask.dataframe
import jax
import matplotlib.figure
import ml_dtypes
import numpy as np
import pandas as pd
import scipy.stats
import sklearn.linear_model
import sklearn.metrics
import torch
import torcheval.metrics.functional
import torchmetrics.functional
from common import Row, plain_formula, print_chosen, seconds

import sumsq
import sumsq.plot
import sumsq.sklearn
import sumsq.torchmetrics

GROUPS = 23
FORMS = {  # columns (or minus the rows), the dtypes of target and prediction, and the layout
    "int16 and float32 vectors": (0, "int16", "float32", "C"),
    "5 float16 columns, Fortran order": (5, "float16", "float16", "F"),
    "37 bfloat16 columns": (37, "bfloat16", "bfloat16", "C"),
    "11 float64 columns, every other row": (11, "float64", "float64", "strided"),
    "20 rows of float32 and float64": (-20, "float32", "float64", "C"),
}
NARROW = [form for form, (columns, *_) in FORMS.items() if columns >= 0]
VECTORS = NARROW[:1]

Calls = dict[str, Callable[[], Any]]


def as_tensor(x: Any) -> Any:
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def as_pandas(x: Any) -> Any:
    if x.dtype == ml_dtypes.bfloat16:  # which pandas lacks: take a nullable dtype
        return pd.DataFrame(x.astype(np.float32)).astype("Float32")
    return pd.Series(x, copy=False) if x.ndim == 1 else pd.DataFrame(x, copy=False)


def as_dask(x: Any) -> Any:
    chunks = [max(1, n // 8) if n == max(x.shape) else n for n in x.shape]
    return dask.array.from_array(x, chunks if x.size > 10**6 else -1, name=False)


INTERFACES = {
    "NumPy": np.asarray,
    "JAX": jax.numpy.asarray,
    "PyTorch": as_tensor,
    "pandas": as_pandas,
    "Dask": as_dask,
}


def finish(result: Any) -> Any:
    if isinstance(result, dask.array.Array | dask.dataframe.Series | dask.dataframe.DataFrame):
        return result.compute()
    return result.block_until_ready() if isinstance(result, jax.Array) else result


@functools.lru_cache(1)
def problem(size: int, form: str) -> list[Any]:
    """A target, two predictions, and labels."""
    columns, *dtypes, layout = FORMS[form]
    shape = (size,) if not columns else (size // columns, columns)
    shape = (-columns, size // -columns) if columns < 0 else shape
    rng = np.random.default_rng(0)
    signal, arrays = 20 * rng.standard_normal(shape, np.float32), []
    for dtype in (*dtypes, dtypes[1]):
        x = (signal + 8 * rng.standard_normal(shape, np.float32)).astype(dtype)
        arrays.append(
            np.repeat(x, 2, 0)[::2] if layout == "strided" else np.asarray(x, order=layout)
        )
    return [*arrays, rng.integers(GROUPS, size=shape[0])]


def r2_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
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


def group_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def group_by() -> Any:
        if isinstance(y, dask.array.Array):
            table = dask.array.stack([y, (y - pred) ** 2, labels], 1)
            frame = dask.dataframe.from_dask_array(table, ["y", "square", "label"])
        else:
            a, b, c = map(np.asarray, (y, pred, labels))
            frame = pd.DataFrame({"y": a, "square": (a - b) ** 2, "label": c}, copy=False)
        return frame.groupby("label").agg({"square": "mean", "y": "var"})

    return {"group-by": group_by}


def anova_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def f_oneway() -> Any:
        values, codes = np.asarray(y), np.asarray(labels)
        return scipy.stats.f_oneway(*[values[codes == group] for group in range(GROUPS)])

    return {"SciPy": f_oneway} | group_peers(y, y, rival, labels)


def first_column(x: Any) -> Any:
    return x if x.ndim == 1 else x.iloc[:, 0] if isinstance(x, pd.DataFrame) else x[:, 0]


def ols_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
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


def prepared(make: Callable[..., Any]) -> Callable[..., Any]:
    """`make(*arrays)`, computed only in the call that warms up."""
    known: list[Any] = [None, None]

    def cached(*arrays: Any) -> Any:
        if known[0] is not arrays[0]:
            known[:] = arrays[0], make(*arrays)
        return known[1]

    return cached


target = prepared(first_column)
fitted = prepared(lambda y, pred: dask.persist(sumsq.ols(pred, first_column(y)))[0])
earlier = prepared(lambda y, pred: dask.persist(sumsq.moments(y, pred))[0])
our_metric = prepared(lambda y: sumsq.torchmetrics.R2())


def predict_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    x = as_table(pred)
    model = sklearn.linear_model.LinearRegression().fit(*2 * [np.eye(x.shape[1] + 1, x.shape[1])])
    model.coef_, model.intercept_ = model.coef_[0], 1.0
    coef = INTERFACES[interface_of(y)](model.coef_)
    peers = {"formula": lambda: (x.double() if isinstance(x, torch.Tensor) else x) @ coef + 1.0}
    return peers | {"scikit-learn": lambda: model.predict(x)}


def interface_of(x: Any) -> str:
    kinds = {"JAX": jax.Array, "PyTorch": torch.Tensor, "Dask": dask.array.Array}
    return next((name for name, kind in kinds.items() if isinstance(x, kind)), "NumPy")


def shares_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def refit() -> list[float]:
        x, z = np.asarray(as_table(pred), float), np.asarray(first_column(y), float)
        model = sklearn.linear_model.LinearRegression()
        return [model.fit(x[:, :k], z).score(x[:, :k], z) for k in range(1, x.shape[1] + 1)]

    return {"a fit for each column": refit}


def variance_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    return {"scikit-learn": lambda: sklearn.metrics.explained_variance_score(y, pred)}


def update_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    metrics = {"torchmetrics": torchmetrics.R2Score(), "torcheval": torcheval.metrics.R2Score()}
    return {name: functools.partial(metric.update, pred, y) for name, metric in metrics.items()}


def bootstrap_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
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


def plot_peers(y: Any, pred: Any, rival: Any, labels: Any) -> Calls:
    def hist2d(ax: Any) -> None:
        ax.figure.colorbar(ax.hist2d(np.asarray(pred), np.asarray(y), 160, norm="log")[-1])

    return {"hist2d": lambda: drawn(hist2d)}


def with_gradient(score: Callable[[Any, Any], Any], y: Any, pred: Any) -> Any:
    pred = pred.detach().requires_grad_()
    return torch.autograd.grad(score(y, pred).sum(), pred)


def gradient_peers(*arrays: Any) -> Calls:
    def score(y: Any, pred: Any) -> Any:
        return torchmetrics.functional.r2_score(pred, y, multioutput="raw_values")

    return {"torchmetrics": functools.partial(with_gradient, score, *arrays[:2])}


EVERY = list(INTERFACES)
CALLS = {  # ours, its peers, the interfaces, the forms, and the largest size
    "r2": (lambda y, p, q, g: sumsq.r2(y, p), r2_peers, EVERY, FORMS, 10**8),
    "decompose": (lambda y, p, q, g: sumsq.decompose(y, p).r2, r2_peers, EVERY, FORMS, 10**8),
    "moments and merge": (
        lambda y, p, q, g: earlier(y, p).merge(sumsq.moments(y, p)).packed,
        r2_peers,
        EVERY,
        NARROW,
        10**8,
    ),
    "metric update": (
        lambda y, p, q, g: our_metric(y).update(p, y),
        update_peers,
        ["PyTorch"],
        NARROW,
        10**8,
    ),
    "r2 and its gradient": (
        lambda y, p, q, g: with_gradient(sumsq.r2, y, p),
        gradient_peers,
        ["PyTorch"],
        FORMS,
        10**8,
    ),
    "sklearn.r2_score": (
        lambda y, p, q, g: sumsq.sklearn.r2_score(y, p),
        r2_peers,
        ["NumPy", "pandas"],
        FORMS,
        10**8,
    ),
    "sklearn.explained_variance_score": (
        lambda y, p, q, g: sumsq.sklearn.explained_variance_score(y, p),
        variance_peers,
        ["NumPy", "pandas"],
        FORMS,
        10**8,
    ),
    "fvu by group": (
        lambda y, p, q, g: sumsq.fvu(y, p, groups=g, num_groups=GROUPS),
        group_peers,
        EVERY,
        VECTORS,
        10**7,
    ),
    "anova": (
        lambda y, p, q, g: sumsq.anova(y, g, num_groups=GROUPS).f,
        anova_peers,
        EVERY,
        VECTORS,
        10**7,
    ),
    "ols": (lambda y, p, q, g: sumsq.ols(p, target(y)).t, ols_peers, EVERY, NARROW, 10**7),
    "predict": (lambda y, p, q, g: fitted(y, p).predict(p), predict_peers, EVERY, NARROW, 10**7),
    "ols and shares": (
        lambda y, p, q, g: sumsq.ols(p, target(y)).shares(),
        shares_peers,
        EVERY,
        NARROW[1:2],
        10**7,
    ),
    "interval": (
        lambda y, p, q, g: sumsq.interval(y, p).low,
        bootstrap_peers,
        EVERY,
        NARROW[:2],
        10**7,
    ),
    "compare": (
        lambda y, p, q, g: sumsq.compare(y, p, q).low,
        bootstrap_peers,
        EVERY,
        NARROW[:2],
        10**7,
    ),
    "plot.fit": (
        lambda y, p, q, g: drawn(lambda ax: sumsq.plot.fit(y, p, ax=ax)),
        plot_peers,
        EVERY,
        VECTORS,
        10**7,
    ),
}


def measure(wanted: int, calls: Any = CALLS, interfaces: Any = INTERFACES) -> Iterator[Row]:
    for form, size, interface in itertools.product(
        FORMS, sorted({wanted, min(wanted, 10**7)}), interfaces
    ):
        chosen = {
            name: (ours, peers)
            for name, (ours, peers, served, forms, largest) in calls.items()
            if interface in served and form in forms and size == min(wanted, largest)
        }
        arrays = list(map(INTERFACES[interface], problem(size, form))) if chosen else []
        known: dict[Any, dict[str, float]] = {}
        for name, (ours, peers) in chosen.items():
            if peers not in known:
                known[peers] = {}
                for peer, call in peers(*arrays).items():
                    with contextlib.suppress(TypeError, ValueError, RuntimeError):  # not its dtype
                        known[peers][peer] = seconds(lambda call=call: finish(call()), 0.05, 2)
            time = seconds(lambda ours=ours, arrays=arrays: finish(ours(*arrays)), 0.05, 2)
            best = min(known[peers], key=known[peers].__getitem__, default="")
            yield {
                "call": name,
                "interface": interface,
                "elements": f"{size:.0e}",
                "form": form,
                "ms": f"{time * 1e3:.3g}",
                "peer": best,
                "ratio": f"{known[peers][best] / time:.2f}" if best else "",
            }


def small() -> Iterator[Row]:
    return measure(10**2)


def medium() -> Iterator[Row]:
    return measure(10**5)


def large() -> Iterator[Row]:
    return measure(10**8)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers', about overflow
    print_chosen(__doc__, small, medium, large)
