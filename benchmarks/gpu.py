"""Time sumsq beside its peers on a CUDA GPU, with PyTorch, CuPy, JAX and torchmetrics installed.

A peer's column is its time over ours. Every time includes the wait for the device. The bandwidth of
a copy counts the bytes that it reads and writes.
"""

import argparse
import functools
import importlib
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

os.environ["SCIPY_ARRAY_API"] = "1"  # for scikit-learn's array API mode
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import sklearn.metrics
import torch
import torchmetrics.functional
from common import Row, plain_formula, print_table, seconds

import sumsq
import sumsq.torchmetrics

PEERS = ("torchmetrics", "scikit-learn", "PyTorch formula", "CuPy formula")


def problems(largest: int, device: str) -> Iterator[tuple[Row, list[Any]]]:
    """The tensors are y, pred, weights and where; the last two may be None."""
    sizes = [10**power for power in (3, 5, 7, 8, 9) if 10**power <= largest]
    cases = [(size, (), "float32", "plain") for size in sizes]
    for size, outputs in itertools.product(sizes[-2:], ((), (8,), (768,))):
        cases += [(size, outputs, "float32", kind) for kind in ("weighted", "masked")]
        cases += [(size, outputs, dtype, "plain") for dtype in ("float32", "bfloat16", "float64")]
    cases.append((sizes[-2], (sizes[-2] // 64,), "float32", "plain"))

    for size, outputs, dtype, kind in dict.fromkeys(cases):
        shape = (size // math.prod(outputs), *outputs)
        y = torch.randn(shape, device=device, dtype=getattr(torch, dtype)).add_(100)
        weights = torch.rand(shape[0], device=device)
        options = (
            weights if kind == "weighted" else None,
            weights > 0.2 if kind == "masked" else None,
        )
        row = {"shape": " x ".join(map(str, shape)), "dtype": dtype, "kind": kind}
        yield row, [y, torch.randn_like(y).add_(y), *options]


def fvu(y: Any, pred: Any, weights: Any, where: Any) -> Any:
    return sumsq.fvu(y, pred, weights=weights, where=where)


def scikit_learn(y: Any, pred: Any, weights: Any, where: Any) -> Any:
    with sklearn.config_context(array_api_dispatch=True):
        sample_weight = weights if where is None else where.to(y.dtype)
        return sklearn.metrics.r2_score(
            y, pred, sample_weight=sample_weight, multioutput="raw_values"
        )


def torch_metrics(y: Any, pred: Any, weights: None, where: Any) -> Any:
    pair = (pred, y) if where is None else (pred[where], y[where])
    return torchmetrics.functional.r2_score(*pair, multioutput="raw_values")


def measure(largest: int, device: str) -> Iterator[Row]:
    cupy = importlib.import_module("cupy") if device == "cuda" else None

    def time(call: Callable[..., Any], arrays: list[Any]) -> float:
        def wait() -> None:
            result = call(*arrays)
            if isinstance(result, jax.Array):
                result.block_until_ready()
            elif cupy:
                torch.cuda.synchronize()

        best = seconds(wait, budget=0.03)
        if cupy:  # each library keeps a pool of its own
            torch.cuda.empty_cache()
            cupy.get_default_memory_pool().free_all_blocks()
        return best

    for row, tensors in problems(largest, device):
        y, pred, weights, _ = tensors
        ours = time(fvu, tensors)
        copy = time(torch.Tensor.copy_, [torch.empty_like(y), pred])
        theirs = {"PyTorch formula": time(functools.partial(plain_formula, torch), tensors)}
        if weights is None:
            theirs["torchmetrics"] = time(torch_metrics, tensors)
        on_cupy = ""
        if y.dtype != torch.bfloat16:
            theirs["scikit-learn"] = time(scikit_learn, tensors)
            if cupy:
                arrays = [x if x is None else cupy.from_dlpack(x) for x in tensors]
                theirs["CuPy formula"] = time(functools.partial(plain_formula, cupy), arrays)
                on_cupy = f"{time(fvu, arrays) * 1e3:.3g}"
                del arrays
        with jax.enable_x64(y.dtype == torch.float64):
            arrays = [x if x is None else jax.numpy.from_dlpack(x) for x in tensors]
            formula = jax.jit(functools.partial(plain_formula, jax.numpy))
            under_jit = time(jax.jit(fvu), arrays) / time(formula, arrays)
            del arrays

        bandwidth = sum(x.nbytes for x in tensors if x is not None) / ours
        yield row | {
            "tensors, ms": f"{ours * 1e3:.3g}",
            "CuPy arrays, ms": on_cupy,
            "GB/s": f"{bandwidth / 1e9:.0f}",
            "of a copy's": f"{bandwidth / (2 * y.nbytes / copy):.0%}",
            **{name: f"{theirs[name] / ours:.1f}" if name in theirs else "" for name in PEERS},
            "jit, over the formula": f"{under_jit:.2f}",
        }


def with_gradient(score: Callable[..., Any], y: Any, pred: Any) -> Any:
    pred = pred.detach().requires_grad_()
    return torch.autograd.grad(score(y, pred, None, None).sum(), pred)


def by_index(y: Any, pred: Any, labels: Any) -> Any:
    def total(x: Any) -> Any:
        return x.new_zeros(1000).index_add(0, labels, x)

    means = total(y) / total(torch.ones_like(y))
    return total((y - pred) ** 2) / total((y - means[labels]) ** 2)


def other_calls(
    size: int, device: str
) -> dict[str, tuple[str, Callable[[], Any], Callable[[], Any]]]:
    """The peer's name, our call, and the peer's."""
    y, pred = torch.randn((2, size), device=device)
    labels, x = torch.randint(1000, (size,), device=device), pred.view(-1, 20)
    metrics = sumsq.torchmetrics.R2().to(device), torchmetrics.R2Score().to(device)
    return {
        "a metric's update": (
            "torchmetrics",
            *[functools.partial(m.update, pred, y) for m in metrics],
        ),
        "fvu and its gradient": (
            "torchmetrics",
            *[functools.partial(with_gradient, score, y, pred) for score in (fvu, torch_metrics)],
        ),
        "fvu in 1000 groups": (
            "a float32 formula",
            lambda: sumsq.fvu(y, pred, groups=labels, num_groups=1000),
            lambda: by_index(y, pred, labels),
        ),
        "ols on 20 columns": (
            "lstsq in float64",
            lambda: sumsq.ols(x, y[: len(x)]).t,
            lambda: torch.linalg.lstsq(x.double(), y[: len(x), None].double()),
        ),
    }


def measure_others(largest: int, device: str) -> Iterator[Row]:
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    for size in (10**3, 10**5, min(largest, 10**8)):
        for name, (peer, *calls) in other_calls(size, device).items():
            ours, theirs = (seconds(lambda call=call: (call(), wait()), 0.03) for call in calls)
            row = {"call": name, "elements": str(size), "ms": f"{ours * 1e3:.3g}"}
            yield row | {"peer": peer, "ratio": f"{theirs / ours:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=float, default=1e9, help="elements, from 1e7")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu is a dry run"
    )
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    title = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print_table(f"{title}, other calls", measure_others(int(options.largest), options.device))
    print_table(title, measure(int(options.largest), options.device))


if __name__ == "__main__":
    main()
