"""Cross-validated ridge beside its peers, with 5 folds and 10 alphas, in float64.

fit: the path and the final fit, and held_out. scikit-learn's RidgeCV leaves out one sample at a
    time, which is its quickest way. Each peer is timed once.
batch: adding a batch to a state, beside x.T @ x and x.T @ y.
accuracy: the largest error of R² on the path, against refits by SVD in scikit-learn.

SUMSQ_BENCH_SHRINK=10 divides every length by 10.
"""

import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from common import Row, print_chosen, seconds
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict

import sumsq

ALPHAS = np.logspace(-2, 7, 10)
SHRINK = int(os.environ.get("SUMSQ_BENCH_SHRINK", "1"))


def problem(*shape: int) -> tuple[Any, Any, Row]:
    n, k, m = (max(length // SHRINK, 2) for length in shape)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, k))
    y = x @ rng.standard_normal((k, m)) / k**0.5 + rng.standard_normal((n, m))
    return x, y, {"Samples, features, targets": f"{n:,}, {k:,}, {m:,}"}


def once(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    found = call(*arguments)
    return time.perf_counter() - start, found


def fit() -> Iterator[Row]:
    from himalaya.ridge import RidgeCV as HimalayaCV

    for shape in ((200_000, 128, 16), (50_000, 768, 256), (4_000, 1_000, 4_000)):
        x, y, row = problem(*shape)
        timed = [once(sumsq.ridge, x, y, ALPHAS) for _ in range(2)]
        own, nested = min(taken for taken, _ in timed), once(timed[0][1].held_out)[0]
        del timed
        row |= {"ridge": f"{own:.2f} s", "held_out": f"{nested:.2f} s ({nested / own:.1f}x)"}
        peer = once(RidgeCV(ALPHAS, alpha_per_target=True).fit, x, y)[0]
        row |= {"scikit-learn": f"{peer:.2f} s ({peer / own:.1f}x)", "himalaya": "not run"}
        if shape[0] <= 4_000:  # it needs minutes, or too much memory, for many samples
            model = HimalayaCV(ALPHAS, fit_intercept=True, cv=5, solver_params={"warn": False})
            peer = once(model.fit, x, y)[0]
            row["himalaya"] = f"{peer:.2f} s ({peer / own:.1f}x)"
        yield row


def batch() -> Iterator[Row]:
    def add(state: sumsq.Gram, x: Any, y: Any, **options: Any) -> sumsq.Gram:
        return state.merge(sumsq.gram(x, y, **options))

    for shape in ((65_536, 128, 16), (16_384, 768, 256), (8_192, 768, 768)):
        x, y, row = problem(*shape)
        bare = seconds(lambda x=x, y=y: (x.T @ x, x.T @ y))
        row["Two products"] = f"{bare * 1e3:.0f} ms"
        folds = {"groups": np.arange(len(x)) // 64 % 5, "num_groups": 5}
        for name, options in (("No folds", {}), ("5 folds", folds)):
            own = seconds(functools.partial(add, sumsq.gram(x, y, **options), x, y, **options))
            row[name] = f"{own * 1e3:.0f} ms ({own / bare:.2f}x)"
        yield row


def accuracy() -> Iterator[Row]:
    import jax

    rng, alphas = np.random.default_rng(0), [1e-12, 1e-6, 1.0]
    z, turn = rng.standard_normal((2000, 50)), np.linalg.qr(rng.standard_normal((50, 50)))[0]
    y = np.float32(z @ rng.standard_normal((50, 4)) / 50**0.5 + rng.standard_normal((2000, 4)))
    in_float32 = jax.jit(lambda x, y: sumsq.ridge(x, y, alphas).path.r2)
    cases = {f"condition 1e{p}": z * np.logspace(0, -p, 50) @ turn for p in (0, 1, 2, 3, 4, 6, 7)}
    cases |= {
        f"units 1e{p} apart": z * rng.permutation(np.logspace(0, p, 50)) for p in (3, 6, 9, 12)
    }
    for name, x in cases.items():
        x, wide = np.float32(x), np.float64(np.float32(x))
        refits = (cross_val_predict(Ridge(a, solver="svd"), wide, np.float64(y)) for a in alphas)
        exact = np.array([r2_score(np.float64(y), p, multioutput="raw_values") for p in refits])
        found = {"float64": sumsq.ridge(x, y, alphas).path.r2, "float32": in_float32(x, y)}
        yield {"x": name} | {
            k: f"{abs(np.asarray(r2) - exact).max():.0e}" for k, r2 in found.items()
        }


if __name__ == "__main__":
    print_chosen(__doc__, fit, batch, accuracy)
