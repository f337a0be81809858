"""The derivative that large tensors get without autograd, against finite differences."""

from unittest import mock

import numpy as np
import pytest
from backends import only

import sumsq

Y, PRED, WEIGHTS = np.random.default_rng(0).uniform(99, 101, (3, 20, 4))
MASK = np.arange(80).reshape(20, 4) % 3 != 0


@only("torch-own-gradient", "torch-cuda-own-gradient")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": WEIGHTS, "where": MASK, "pooled": True},
        {"baseline": PRED[::-1].copy(), "nan_policy": "omit"},
        {"axis": 1, "baseline": 100.0},
    ],
    ids=["plain", "weighted", "forecast", "across"],
)
def test_the_own_gradient_of_large_tensors_to_second_order(xp, options, monkeypatch):
    import torch

    from sumsq._dispatch import autograd

    monkeypatch.setattr("sumsq._backends.torch.Torch.chunk", 4)
    y, pred = Y, PRED.copy()
    pred[~options.get("where", np.ones(y.shape, bool))] = np.nan

    def scores(y, pred):
        found = sumsq.decompose(y, pred, **options)
        return found.fvu, found.cross, found.r2_corr, found.explained_variance, found.fvu_scale

    tensors = [xp.asarray(x) for x in (y, pred)]
    with mock.patch.object(autograd, "_slopes", wraps=autograd._slopes) as own:
        assert torch.autograd.gradcheck(scores, tensors, fast_mode=True)
        assert torch.autograd.gradgradcheck(scores, tensors, fast_mode=True)
    own.assert_called()


@only("torch-own-gradient", "torch-cuda-own-gradient")
@pytest.mark.parametrize(("scale", "weight"), [(1, 1e-320), (1e100, 1e150), (1e-100, 1e-150)])
def test_batched_gradients_beside_an_inference_target_with_extreme_weights(xp, scale, weight):
    import torch

    with torch.inference_mode():
        y = torch.tensor(Y * scale, device=xp.device)
    pred = xp.asarray(PRED * scale)
    fvu = sumsq.fvu(y, pred, weights=np.full(20, weight))
    (found,) = torch.autograd.grad(fvu, pred, torch.eye(4).to(fvu), is_grads_batched=True)
    expected = 2 * (PRED - Y) / (20 * Y.var(0)) * np.eye(4)[:, None]
    np.testing.assert_allclose(xp.to_numpy(found) * scale, expected, 1e-9)


@only("torch")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((70_001,), "C"), ((23_001, 3), "C"), ((1801, 37), "F"), ((5, 14_003), "C")],
)
def test_large_gradients_are_rounded_once_in_any_layout(xp, dtype, shape, order):
    import torch

    rng, dtype = np.random.default_rng(0), getattr(torch, dtype)
    y, pred = (
        torch.from_numpy(np.asarray(x, order=order)).to(dtype).requires_grad_()
        for x in rng.normal(9, 1, (2, *shape))
    )
    found = torch.autograd.grad(shape[0] * sumsq.fvu(y, pred).sum(), (y, pred))
    a, b = y.double(), pred.double()
    fvu = ((a - b) ** 2).mean(0) / a.var(0, correction=0)
    expected = torch.autograd.grad(shape[0] * fvu.sum(), (y, pred))
    for own, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(own, theirs, rtol=max(torch.finfo(dtype).eps, 1e-9), atol=1e-7)
        assert dtype == torch.float64 or (own == theirs).double().mean() > 0.999
