"""Time sumsq beside its peers on this machine's CPU, and print ratios and peak memory.

    pip install torch==2.13.0 && pip install ".[bench]" && python benchmarks/cpu.py [TABLE ...]

A ratio above 1 means that sumsq is faster, except under "over", where it is our time over theirs.
"""

import functools
import itertools
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import cpu_peers as peers
import jax
import numpy as np
import torch
from common import Row, plain_formula, print_chosen, seconds

import sumsq
from sumsq._dispatch import routes

Shape = tuple[int, ...]

SHAPES: list[tuple[Shape, str]] = [
    ((20_000_000,), "C"),
    ((2_000_000, 8), "C"),
    ((20_000, 768), "C"),
    ((64, 200_000), "C"),
    ((5_000_003, 3), "C"),
    ((3001, 4099), "C"),
    ((1_000_003, 13), "F"),
]
DTYPES = ("float32", "float64")


def peak_megabytes(call: Callable[[], Any]) -> float:
    """The most that NumPy and Python held during a call, beyond its result."""
    tracemalloc.start()
    result = call()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return (peak - held) / 1e6


def problems(shapes: list[tuple[Shape, str]]) -> Iterator[tuple[Row, Any, Any, dict[str, Any]]]:
    rng = np.random.default_rng(0)
    for (shape, order), dtype in itertools.product(shapes, DTYPES):
        y = np.array(100 + rng.standard_normal(shape, dtype), order=order)
        pred = np.array(y + 0.5 * rng.standard_normal(shape, dtype), order=order)
        weights = rng.random(shape[0], dtype)
        name = " x ".join(map(str, shape)) + (", Fortran" if order == "F" else "")
        kinds = {"plain": {}, "weighted": {"weights": weights}, "masked": {"where": weights > 0.2}}
        for kind, options in kinds.items():
            yield {"shape": name, "dtype": dtype, "kind": kind}, y, pred, options


def fast(shapes: list[tuple[Shape, str]] = SHAPES) -> Iterator[Row]:
    for row, y, pred, options in problems(shapes):
        theirs = {name: seconds(call) for name, call in peers.libraries(y, pred, **options).items()}
        plain = seconds(functools.partial(plain_formula, np, y, pred, **options))
        tensors = {name: torch.from_numpy(x) for name, x in options.items()}
        tensors |= {"y_true": torch.from_numpy(y), "y_pred": torch.from_numpy(pred)}
        decompose = functools.partial(sumsq.decompose, y, pred, **options)
        ours = seconds(functools.partial(sumsq.r2, y, pred, **options))
        read = seconds(functools.partial(peers.bare_read, y, pred, *options.values()))
        fastest = min(theirs.values())
        yield row | {
            "r2, ms": f"{ours * 1e3:.1f}",
            **{
                name: f"{theirs[name] / ours:.1f}" if name in theirs else "" for name in peers.NAMES
            },
            "formula": f"{plain / ours:.1f}",
            "over read": f"{ours / read:.2f}",
            "tensors": f"{fastest / seconds(functools.partial(sumsq.r2, **tensors)):.1f}",
            "decompose": f"{fastest / seconds(decompose):.1f}",
            "MB": f"{peak_megabytes(decompose):.0f}",
        }


def large() -> Iterator[Row]:
    return fast([((200_000_000,), "C"), ((200_000, 768), "C")])


def beside_scikit_learn(shapes: list[tuple[Shape, str]]) -> Iterator[Row]:
    for row, y, pred, options in problems(shapes):
        peer = peers.libraries(y, pred, **options)["scikit-learn"]
        decompose = functools.partial(sumsq.decompose, y, pred, **options)
        theirs = seconds(peer)
        yield row | {
            "scikit-learn, ms": f"{theirs * 1e3:.3g}",
            "r2": f"{theirs / seconds(functools.partial(sumsq.r2, y, pred, **options)):.2f}",
            "decompose": f"{theirs / seconds(decompose, 0.4):.2f}",
            "MB": f"{peak_megabytes(decompose):.0f}",
            "its MB": f"{peak_megabytes(peer):.0f}",
        }


def numpy_alone() -> Iterator[Row]:
    with routes.using("blocks"):
        yield from beside_scikit_learn(SHAPES)


def small() -> Iterator[Row]:
    return beside_scikit_learn([((1000,), "C"), ((125, 8), "C")])


def jit() -> Iterator[Row]:
    formula = functools.partial(plain_formula, jax.numpy)
    shapes = [(shape, "C") for shape, _ in SHAPES] + [((100_000_001,), "C"), ((100_000,), "C")]
    for row, y, pred, options in problems(shapes):
        with jax.enable_x64(row["dtype"] == "float64"):
            arrays, keywords = jax.device_put(((y, pred), options))
            ours, theirs = (
                seconds(lambda f=jax.jit(f), a=arrays, k=keywords: f(*a, **k).block_until_ready())  # noqa: B008
                for f in (sumsq.fvu, formula)
            )
        yield row | {"fvu, ms": f"{ours * 1e3:.3g}", "over formula": f"{ours / theirs:.2f}"}


def start_up() -> Iterator[Row]:
    def process(script: str) -> float:
        return seconds(lambda: subprocess.run([sys.executable, "-c", script], check=True), 1)

    theirs = process("from sklearn.metrics import r2_score; r2_score([1, 2, 3], [1, 2, 4])")
    for name, script in {
        "a small call": "import sumsq; sumsq.r2([1, 2, 3], [1, 2, 4])",
        "a large call, which compiles": "import sumsq, numpy; sumsq.r2(*numpy.ones((2, 10**6)))",
    }.items():
        ours = process(script)
        yield {
            "new process": name,
            "ms": f"{ours * 1e3:.0f}",
            "over scikit-learn": f"{ours / theirs:.2f}",
        }


if __name__ == "__main__":
    print_chosen(__doc__, fast, large, numpy_alone, small, jit, start_up)
