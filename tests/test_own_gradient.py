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

    from sumsq._routes import autograd

    monkeypatch.setattr("sumsq._libraries.torch.Torch.chunk", 4)
    y, pred = Y, PRED.copy()
    pred[~options.get("where", np.ones(y.shape, bool))] = np.nan

    def scores(y, pred):
        found = sumsq.decompose(y, pred, **options)
        return found.fvu, found.cross, found.r2_corr, found.explained_variance, found.fvu_scale

    tensors = [xp.asarray(x) for x in (y, pred)]
    with mock.patch.object(autograd, "_gradients", wraps=autograd._gradients) as own:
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
