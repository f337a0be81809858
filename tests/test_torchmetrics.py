"""The torchmetrics metrics in one process."""

import io
import pickle

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_close

pytestmark = only("torch", "torch-autograd", "torch-cuda")

Y, PRED, _ = problems.make(0, (40, 3), np.float32, "normal", "good", offset=1e4)
BATCHES = (slice(3), slice(3, 3), slice(3, 25), slice(25, 40))
FVU = exact.decompose(Y, PRED)["fvu"]


@pytest.fixture
def metrics():
    pytest.importorskip("torchmetrics")
    import sumsq.torchmetrics

    return sumsq.torchmetrics


def feed(xp, update, batches=BATCHES):
    return [update(xp.asarray(PRED[rows]), xp.asarray(Y[rows])) for rows in batches]


def test_in_a_collection(xp, metrics):
    import torchmetrics

    weights, mask = np.arange(40.0), np.arange(40) % 5 > 0
    collection = torchmetrics.MetricCollection(
        {
            "fvu": metrics.FVU(),
            "r2": metrics.R2(baseline=xp.asarray(np.full(3, 1e4)), pooled=True),
            "mae": torchmetrics.MeanAbsoluteError(),
        }
    ).to(xp.device)
    options = {"weights": (weights * mask)[:, None]}
    for call in (collection.update, collection):
        collection.reset()
        for rows in (slice(3), slice(3, 40)):
            xp.call(call, PRED[rows], Y[rows], mask=mask[rows], weights=weights[rows])
        found = {name: xp.to_numpy(x) for name, x in collection.compute().items()}
        assert_close(found["fvu"], exact.decompose(Y, PRED, **options)["fvu"], 1e-12)
        expected = exact.decompose(Y, PRED, baseline=1e4, pooled=True, **options)["r2"]
        assert_close(found["r2"], expected, 1e-12)


def test_forward_scores_the_batch_and_keeps_no_graph(xp, metrics):
    metric = metrics.FVU()
    for rows in BATCHES:
        (score,) = feed(xp, metric, [rows])
        assert_close(xp.to_numpy(score), exact.decompose(Y[rows], PRED[rows])["fvu"], 1e-12)
        assert score.requires_grad == xp.autograd
        assert not metric.moments.requires_grad
    feed(xp, metric.update)
    assert not metric.moments.requires_grad
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)


def test_the_state_survives_saving_and_casting(xp, metrics):
    import torch

    first, second = (torch.nn.ModuleDict({"metric": metrics.FVU()}) for _ in range(2))
    first.metric.persistent(True)
    feed(xp, first.metric.update, BATCHES[:3])
    torch.save(first.half().state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    metric = pickle.loads(pickle.dumps(second.to(xp.device, torch.bfloat16).metric.half()))
    feed(xp, metric.set_dtype(torch.half).update, BATCHES[3:])
    for _ in range(2):
        assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
        metric.to(torch.half)
    assert metric.to("meta").moments.is_meta


def test_merge_state(xp, metrics):
    total, *parts = (metrics.FVU() for _ in range(4))
    feed(xp, total.update, BATCHES[:1])
    feed(xp, parts[1].update, BATCHES[1:])
    for part in parts:
        total.merge_state(part)
    assert_close(xp.to_numpy(total.compute()), FVU, 1e-12)


def test_a_bad_batch_leaves_the_state_alone(xp, metrics):
    metric = metrics.FVU()
    feed(xp, metric)
    for call in (metric, metric.update):
        with pytest.raises(ValueError, match="same axis"):
            xp.call(call, PRED[:, :2], Y[:, :2])
        with pytest.raises(ValueError, match="y_pred"):
            xp.call(call, PRED[:5], Y)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
