"""Look for the slowest corner: every public call, through every interface, beside its best peer.

Each size has a table of all rows, and one of the worst for each call and interface. "ratio" is the
fastest peer's time over ours, whether or not its number is right. Where the peers' memory or
patience would run out at 1e8 elements, they get 1e7.
"""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import corner_peers as peers
import dask.array
import dask.dataframe
import jax
import ml_dtypes
import numpy as np
import pandas as pd
import torch
from common import Row, print_chosen, print_table, seconds
from corner_peers import GROUPS, first_column

import sumsq
import sumsq.plot
import sumsq.sklearn
import sumsq.torchmetrics

FORMS = {  # columns (or minus the rows), the dtypes of target and prediction, and the layout
    "int16 and float32 vectors": (0, "int16", "float32", "C"),
    "5 float16 columns, Fortran order": (5, "float16", "float16", "F"),
    "37 bfloat16 columns": (37, "bfloat16", "bfloat16", "C"),
    "11 float64 columns, every other row": (11, "float64", "float64", "strided"),
    "20 rows of float32 and float64": (-20, "float32", "float64", "C"),
}
NARROW = [form for form, (columns, *_) in FORMS.items() if columns >= 0]
VECTORS = NARROW[:1]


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
our_metric = prepared(lambda y: sumsq.torchmetrics.R2(outputs=y.shape[1:]))


EVERY = list(INTERFACES)
CALLS = {  # ours, its peers, the interfaces, the forms, and the largest size
    "r2": (lambda y, p, q, g: sumsq.r2(y, p), peers.for_r2, EVERY, FORMS, 10**8),
    "decompose": (lambda y, p, q, g: sumsq.decompose(y, p).r2, peers.for_r2, EVERY, FORMS, 10**8),
    "moments and merge": (
        lambda y, p, q, g: earlier(y, p).merge(sumsq.moments(y, p)).packed,
        peers.for_r2,
        EVERY,
        NARROW,
        10**8,
    ),
    "metric update": (
        lambda y, p, q, g: our_metric(y).update(p, y),
        peers.for_update,
        ["PyTorch"],
        NARROW,
        10**8,
    ),
    "r2 and its gradient": (
        lambda y, p, q, g: peers.with_gradient(sumsq.r2, y, p),
        peers.for_gradient,
        ["PyTorch"],
        FORMS,
        10**8,
    ),
    "sklearn.r2_score": (
        lambda y, p, q, g: sumsq.sklearn.r2_score(y, p),
        peers.for_r2,
        ["NumPy", "pandas"],
        FORMS,
        10**8,
    ),
    "sklearn.explained_variance_score": (
        lambda y, p, q, g: sumsq.sklearn.explained_variance_score(y, p),
        peers.for_variance,
        ["NumPy", "pandas"],
        FORMS,
        10**8,
    ),
    "fvu by group": (
        lambda y, p, q, g: sumsq.fvu(y, p, groups=g, num_groups=GROUPS),
        peers.for_group,
        EVERY,
        VECTORS,
        10**7,
    ),
    "anova": (
        lambda y, p, q, g: sumsq.anova(y, g, num_groups=GROUPS).f,
        peers.for_anova,
        EVERY,
        VECTORS,
        10**7,
    ),
    "ols": (lambda y, p, q, g: sumsq.ols(p, target(y)).t, peers.for_ols, EVERY, NARROW, 10**7),
    "predict": (
        lambda y, p, q, g: fitted(y, p).predict(p),
        peers.for_predict,
        EVERY,
        NARROW,
        10**7,
    ),
    "ols and shares": (
        lambda y, p, q, g: sumsq.ols(p, target(y)).shares(),
        peers.for_shares,
        EVERY,
        NARROW[1:2],
        10**7,
    ),
    "interval": (
        lambda y, p, q, g: sumsq.interval(y, p).low,
        peers.for_bootstrap,
        EVERY,
        NARROW[:2],
        10**7,
    ),
    "compare": (
        lambda y, p, q, g: sumsq.compare(y, p, q).low,
        peers.for_bootstrap,
        EVERY,
        NARROW[:2],
        10**7,
    ),
    "plot.fit": (
        lambda y, p, q, g: peers.drawn(lambda ax: sumsq.plot.fit(y, p, ax=ax)),
        peers.for_plot,
        EVERY,
        VECTORS,
        10**7,
    ),
    "decompose and plot.parts": (
        lambda y, p, q, g: peers.drawn(lambda ax: sumsq.plot.parts(sumsq.decompose(y, p), ax=ax)),
        lambda *arrays: {},
        EVERY,
        list(FORMS)[-2:],
        10**7,
    ),
}


def measure(wanted: int, calls: Any = CALLS, interfaces: Any = INTERFACES) -> Iterator[Row]:
    for form, size, interface in itertools.product(
        FORMS, sorted({wanted, min(wanted, 10**7)}), interfaces
    ):
        chosen = {
            name: (ours, rivals)
            for name, (ours, rivals, served, forms, largest) in calls.items()
            if interface in served and form in forms and size == min(wanted, largest)
        }
        arrays = list(map(INTERFACES[interface], problem(size, form))) if chosen else []
        known: dict[Any, dict[str, float]] = {}
        for name, (ours, rivals) in chosen.items():
            if rivals not in known:
                known[rivals] = {}
                for peer, call in rivals(*arrays).items():
                    with contextlib.suppress(TypeError, ValueError, RuntimeError):  # not its dtype
                        known[rivals][peer] = seconds(lambda call=call: finish(call()), 0.05, 2)
            own = seconds(lambda ours=ours, arrays=arrays: finish(ours(*arrays)), 0.05, 2)
            best = min(known[rivals], key=known[rivals].__getitem__, default="")
            yield {
                "call": name,
                "interface": interface,
                "elements": f"{size:.0e}",
                "form": form,
                "ms": f"{own * 1e3:.3g}",
                "peer": best,
                "ratio": f"{known[rivals][best] / own:.2f}" if best else "",
            }


def with_worst(size: int) -> Iterator[Row]:
    worst: dict[str, dict[str, float]] = {name: {} for name in CALLS}
    for row in measure(size):
        yield row
        if row["ratio"]:
            own, interface = worst[row["call"]], row["interface"]
            own[interface] = min(float(row["ratio"]), own.get(interface, np.inf))
    cells = [
        {"Call": name} | {k: f"{float(f'{own[k]:.2g}'):g}" if k in own else "" for k in INTERFACES}
        for name, own in worst.items()
        if own
    ]
    print_table("the worst of each", cells)


def small() -> Iterator[Row]:
    return with_worst(10**2)


def medium() -> Iterator[Row]:
    return with_worst(10**5)


def large() -> Iterator[Row]:
    return with_worst(10**8)


def floors() -> Iterator[Row]:
    """What a library takes with nothing to compute."""
    lazy = as_dask(np.zeros(1))
    for name, call in {
        "Dask, one task": lazy.compute,
        "matplotlib, one pixel and its colour bar": lambda: peers.drawn(
            lambda ax: ax.figure.colorbar(ax.imshow([[1]]))
        ),
    }.items():
        yield {"floor": name, "ms": f"{seconds(call) * 1e3:.3g}"}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers', about overflow
    print_chosen(__doc__, small, medium, large, floors)
