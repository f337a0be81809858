"""PyTorch's transformations, modes and devices."""

import re

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close

import sumsq
from sumsq._dispatch import routes

pytestmark = [
    only("torch", "torch-cuda"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
]

Y, PRED, _ = problems.make(0, (16, 3), np.float32, "normal", "good", offset=1e4)
EXPECTED = exact.decompose(Y, PRED)


def test_vmap(xp):
    import torch

    found = torch.vmap(sumsq.decompose, in_dims=1)(xp.asarray(Y), xp.asarray(PRED))
    assert_accurate(xp.attributes(found), EXPECTED, xp.tolerance)


def test_forward_mode_keeps_the_tangent(xp):
    import torch
    from torch.autograd import forward_ad

    y, pred = xp.asarray(Y), xp.asarray(PRED)
    expected = 2 * (PRED - Y).sum(0, float) / EXPECTED["tss"]
    with forward_ad.dual_level():
        fvu = sumsq.fvu(y, forward_ad.make_dual(pred, torch.ones_like(pred)))
        assert_close(xp.to_numpy(forward_ad.unpack_dual(fvu).tangent), expected, 1e-9)
    _, tangent = torch.func.jvp(lambda p: sumsq.fvu(y, p), (pred,), (torch.ones_like(pred),))
    assert_close(xp.to_numpy(tangent), expected, 1e-9)


@pytest.mark.parametrize("mode", ["autocast", "no_grad", "inference_mode"])
def test_modes(xp, mode):
    import torch

    pred = torch.nn.Parameter(xp.asarray(PRED))
    with torch.autocast(xp.device) if mode == "autocast" else getattr(torch, mode)():
        found = sumsq.decompose(xp.asarray(Y), pred)
        assert found.fvu.requires_grad == (mode == "autocast")
        assert_accurate(xp.attributes(found), EXPECTED, xp.tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("ignore:.*(lru_cache|should not be instantiated)")
@pytest.mark.slow
def test_compile_makes_one_graph(xp, dynamic):
    import torch

    def step(state, y, pred, mask):
        state = state.merge(sumsq.moments(y, pred, where=mask))
        loss = sumsq.fvu(y, pred, weights=y, baseline=1e4, pooled=True)
        return state, loss, state.decompose().r2, sumsq.decompose(y, pred)

    y, pred, mask = xp.asarray(Y), xp.asarray(PRED).requires_grad_(), np.arange(16) > 2
    compiled = torch.compile(step, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    _, loss, r2, found = compiled(sumsq.Moments.empty_like(y), y, pred, xp.asarray(mask))
    expected = exact.decompose(Y, PRED, weights=Y, baseline=1e4, pooled=True)["fvu"]
    assert_close(xp.to_numpy(loss), expected, xp.tolerance)
    assert_close(xp.to_numpy(r2), exact.decompose(Y, PRED, where=mask[:, None])["r2"], xp.tolerance)
    assert_accurate(xp.attributes(found), EXPECTED, xp.tolerance)
    assert loss.requires_grad


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_inductor_fuses_the_passes_without_temporaries(xp):
    import torch
    from torch._inductor.utils import run_and_get_code

    y, pred = (xp.asarray(np.tile(x, (1001, 1))) for x in (Y, PRED))
    compiled = torch.compile(lambda y, pred: sumsq.fvu(y, pred), fullgraph=True)
    fvu, (code,) = run_and_get_code(compiled, y, pred)
    assert_close(xp.to_numpy(fvu), EXPECTED["fvu"], xp.tolerance)
    allocations = re.findall(r"empty_strided_\w+\(\((.*?)\)", code)
    assert allocations
    assert not any("16016" in shape for shape in allocations)


def test_large_inputs_that_need_a_gradient_go_in_chunks(xp, monkeypatch):
    import torch

    monkeypatch.setattr("sumsq._backends.torch.Torch.chunk", 600)
    y, pred = (xp.asarray(np.tile(x, (101, 1))) for x in (Y, PRED))
    sizes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                sizes.append(result.numel())
            return result

    with Watch(), routes.using("array_api"):
        fvu = sumsq.fvu(y, pred.requires_grad_(), where=y[:, 0] > 0)
    fvu.sum().backward()
    assert max(sizes) == 600
    assert_close(xp.to_numpy(fvu), EXPECTED["fvu"], xp.tolerance)
    expected = np.tile(2 * (PRED - Y) / EXPECTED["tss"] / 101, (101, 1))
    assert_close(xp.to_numpy(pred.grad), expected, 1e-6)


def test_a_tracer_records_the_computation(xp):
    from torch.fx.experimental.proxy_tensor import make_fx

    y, pred = xp.asarray(Y), xp.asarray(PRED)
    graph = make_fx(lambda y, pred: sumsq.fvu(y, pred))(y, y.clone())
    assert_close(xp.to_numpy(graph(y, pred)), EXPECTED["fvu"], xp.tolerance)


def test_no_call_reads_a_value(xp):
    import torch

    y = torch.empty(16, 3, device="meta", dtype=torch.bfloat16)
    state = sumsq.Moments.empty_like(y).merge(sumsq.moments(y, y, weights=y, where=y.long()))
    state = sumsq.Moments.from_dict(state.to_dict()).reduce()
    results = [*state.decompose(baseline=1).to_dict().values(), sumsq.r2(Y, y, nan_policy="omit")]
    assert all(x.is_meta and x.dtype == torch.float64 for x in results)
    assert str(state.decompose()).startswith("Decomposition(")


def test_tensors_that_cannot_be_scored(xp):
    y = xp.asarray(Y)
    with pytest.raises(ValueError, match=f"{xp.device}.*meta"):
        sumsq.fvu(y, y.to("meta"))
    for odd in (y.to_sparse(), y * 1j):
        with pytest.raises(TypeError, match="y_pred must be a dense"):
            sumsq.fvu(y, odd)
    with pytest.raises(TypeError, match="one library"):
        sumsq.fvu(y, pytest.importorskip("array_api_strict").asarray(Y))


def test_the_stored_form_passes_a_default_load(xp, tmp_path):
    import torch

    torch.save(xp.moments(Y, PRED).to_dict(), tmp_path / "state.pt")
    state = sumsq.Moments.from_dict(torch.load(tmp_path / "state.pt"))
    assert_accurate(xp.attributes(state.decompose()), EXPECTED, xp.tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("ignore:.*(lru_cache|should not be instantiated)")
@pytest.mark.slow
def test_inference_compiles_to_one_graph(xp, dynamic):
    import torch

    def infer(y, pred, level):
        fit = sumsq.ols(pred, y[:, 0])
        return sumsq.interval(y, pred, level=level).high, fit.t, fit.predict(pred)

    compiled = torch.compile(infer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    found = compiled(xp.asarray(Y), xp.asarray(PRED), 0.9)
    for own, expected in zip(found, infer(Y, PRED, 0.9), strict=True):
        assert_close(xp.to_numpy(own), expected, 1e-9)
