"""`R2Score` and `ExplainedVariance` beside torchmetrics' own."""

import itertools

import exact
import numpy as np
import problems
import pytest
from exact import assert_close

pytestmark = pytest.mark.backend("torch")
torch = pytest.importorskip("torch")
torchmetrics = pytest.importorskip("torchmetrics")

import sumsq.torchmetrics  # noqa: E402

NAMES = ("R2Score", "ExplainedVariance")
AVERAGES = ("raw_values", "uniform_average", "variance_weighted")


def both(name, *args, **kwargs):
    return [getattr(module, name)(*args, **kwargs) for module in (sumsq.torchmetrics, torchmetrics)]


def data(*shape):
    y, noise = torch.randn((2, *shape), generator=torch.manual_seed(0), dtype=torch.float64)
    return y + 0.5 * noise + 0.2, y


def assert_same(metrics, pred, y, **tolerance):
    for rows in (slice(8), slice(8, 14), slice(14, None)):
        torch.testing.assert_close(*[m(pred[rows], y[rows]) for m in metrics], **tolerance)
    torch.testing.assert_close(*[m.compute() for m in metrics], **tolerance)


@pytest.mark.parametrize("outputs", [(), (1,), (3,)], ids=str)
@pytest.mark.parametrize("multioutput", AVERAGES)
@pytest.mark.parametrize("name", NAMES)
def test_the_same_results(name, multioutput, outputs):
    assert_same(both(name, multioutput=multioutput), *data(24, *outputs), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize("name", NAMES)
def test_the_same_dtypes(name, dtype):
    for outputs, own in itertools.product([(), (3,)], [torch.float32, torch.float64]):
        pred, y = ((4 * x).to(getattr(torch, dtype)) for x in data(24, *outputs))
        metrics = [metric.to(own) for metric in both(name)]
        assert_same(metrics, pred, y, rtol=0, atol=0.05 if dtype == "bfloat16" else 1e-5)


@pytest.mark.parametrize("multioutput", AVERAGES)
@pytest.mark.parametrize("name", NAMES)
def test_constant_targets_and_nan(name, multioutput):
    pred, y = data(24, 3)
    y[:, 1:], pred[:, 2] = 2, 2
    assert_same(both(name, multioutput=multioutput), pred, y)
    pred[3, 0] = np.nan
    assert_same(both(name, multioutput=multioutput), pred, y, equal_nan=True)


def test_adjusted():
    pred, y = data(24, 3)
    assert_same(both("R2Score", 2, "variance_weighted"), pred, y)
    for adjusted, message in ((23, "Division by zero"), (24, "More independent")):
        scores = []
        for metric in both("R2Score", adjusted):
            with pytest.warns(UserWarning, match=message):
                scores.append(metric(pred, y))
        torch.testing.assert_close(*scores)


def test_more_dimensions_and_the_same_errors():
    assert_same(both("ExplainedVariance", "raw_values"), *data(24, 2, 3))
    for metric in both("R2Score"):
        for batch, message in ((data(1), "at least two"), (data(4, 2, 3), "1D or 2D")):
            with pytest.raises(ValueError, match=message):
                metric(*batch)
        for options in ({"adjusted": -1}, {"multioutput": "mean"}, {"num_outputs": 2}):
            with pytest.raises(ValueError, match=next(iter(options))):
                type(metric)(**options)


@pytest.mark.parametrize("name", NAMES)
def test_the_same_gradients(name):
    pred, y = (x.requires_grad_() for x in data(24, 3))
    metrics = both(name)
    torch.testing.assert_close(*[torch.autograd.grad(m(pred, y), (pred, y)) for m in metrics])
    assert not metrics[0].moments.requires_grad


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-4, 0)], ids=["far", "small"])
@pytest.mark.parametrize(("name", "score"), [(NAMES[0], "r2"), (NAMES[1], "explained_variance")])
def test_where_their_number_is_wrong(name, score, scale, offset):
    y, pred, _ = problems.make(0, (40, 3), np.float32, "normal", "good", offset=offset)
    y, pred, mask = y * np.float32(scale), pred * np.float32(scale), np.arange(40) % 5 > 0
    metric = getattr(sumsq.torchmetrics, name)()
    found = metric(torch.tensor(pred), torch.tensor(y), mask=torch.tensor(mask))
    expected = exact.decompose(y[mask], pred[mask])[score].mean()
    assert_close([found, metric.compute()], [expected] * 2, 1e-6)


@pytest.mark.parametrize("name", ["FVU", "R2", *NAMES])
def test_a_batch_takes_only_planned_kernels(name, monkeypatch):
    pytest.importorskip("llvmlite")
    metric, (pred, y) = getattr(sumsq.torchmetrics, name)(), data(24, 3)
    metric.update(pred, y)
    for module in ("sumsq._metrics", "sumsq.torchmetrics"):
        monkeypatch.setattr(f"{module}.prepare", None)
    for x in (pred, pred.clone().requires_grad_()):
        metric.update(x, y)
        assert metric(x, y).requires_grad == x.requires_grad


@pytest.mark.parametrize("name", ["FVU", "R2", *NAMES])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_forward_reads_a_batch_once(name, needs_gradient, monkeypatch):
    pytest.importorskip("llvmlite")
    from sumsq._engines.compiled import Stage

    metric, (pred, y) = getattr(sumsq.torchmetrics, name)(), data(24, 3)
    metric.update(pred[:10], y[:10])
    reads, plan = [], Stage.run
    monkeypatch.setattr(Stage, "run", lambda *given: reads.append(given[2]) or plan(*given))
    metric(pred[10:].requires_grad_(needs_gradient), y[10:])
    assert reads.count((14, 3)) == 1
    assert (metric.update_count, metric.moments.requires_grad) == (2, False)
    expected = exact.decompose(y.numpy(), pred.numpy())
    assert_close(metric.state().decompose().fvu_noise.numpy(), expected["fvu_noise"], 1e-12)


@pytest.mark.parametrize("pooled", [False, True])
def test_batches_with_groups_take_only_planned_kernels(pooled, monkeypatch):
    pytest.importorskip("llvmlite")
    metric, (pred, y) = sumsq.torchmetrics.FVU(num_groups=2, pooled=pooled), data(36, 3)
    groups = torch.arange(36) % 2

    def expected(rows):
        own = [[x[rows][k::2].numpy() for x in (y, pred)] for k in (0, 1)]
        return [exact.decompose(*x, pooled=pooled)["fvu"] for x in own]

    metric.update(pred[:12], y[:12], groups=groups[:12])
    monkeypatch.setattr("sumsq._metrics.prepare", None)
    metric.update(pred[12:24], y[12:24], groups=groups[12:24])
    found = metric(pred[24:], y[24:], groups=groups[24:])
    assert_close(found.numpy(), expected(slice(24, None)), 1e-12)
    with pytest.raises(ValueError, match="outside range"):
        metric(pred[24:], y[24:], groups=groups[24:] + 1)
    assert_close(metric.compute().numpy(), expected(slice(None)), 1e-12)


@pytest.mark.parametrize("name", ["FVU", "R2", *NAMES])
def test_inference_mode_on_predictions_that_need_a_gradient(name):
    y = torch.tensor([1.0, 3.0])
    pred = torch.tensor([0.0, 4.0], requires_grad=True)
    with torch.inference_mode():
        metric = getattr(sumsq.torchmetrics, name)()
        assert [metric(pred, y).item() for _ in range(2)] == [float(name == "FVU")] * 2
