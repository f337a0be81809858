"""Score a model of scikit-learn's diabetes data on each installed back end, then a large input."""

import importlib
import importlib.util
import time
from collections.abc import Iterator
from types import ModuleType

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import sumsq


def installed_back_ends() -> Iterator[ModuleType]:
    for name in ("numpy", "jax.numpy", "torch", "cupy", "array_api_strict"):
        if importlib.util.find_spec(name.partition(".")[0]):
            xp = importlib.import_module(name)
            if name != "cupy" or xp.cuda.is_available():
                yield xp


def score_a_model() -> None:
    x_train, x_test, y_train, y_test = train_test_split(
        *load_diabetes(return_X_y=True), random_state=0
    )
    pred = Ridge(alpha=1.0).fit(x_train, y_train).predict(x_test)
    print("Ridge regression of diabetes progression, on held-out patients")
    print(f"scikit-learn's r2_score: {r2_score(y_test, pred):.6f}")
    for xp in installed_back_ends():
        print(f"\n{xp.__name__}\n{sumsq.decompose(xp.asarray(y_test), xp.asarray(pred))}")


def score_a_large_input() -> None:
    rng = np.random.default_rng(0)
    y = 10_000 + rng.standard_normal(20_000_000, np.float32)
    pred = y + 0.5 * rng.standard_normal(y.size, np.float32)
    engine = "a compiled kernel" if importlib.util.find_spec("llvmlite") else "NumPy alone"
    print(f"\n{y.size:,} float32 samples near 10,000")
    for name, r2 in ((f"sumsq, {engine}", sumsq.r2), ("scikit-learn", r2_score)):
        times = []
        for _ in range(4):
            start = time.perf_counter()
            score = r2(y, pred)
            times.append(1e3 * (time.perf_counter() - start))
        print(f"{name}: R2 {score:.6f} in {min(times):.1f} ms (first call {times[0]:.0f} ms)")


if __name__ == "__main__":
    score_a_model()
    score_a_large_input()
