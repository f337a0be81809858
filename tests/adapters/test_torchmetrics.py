"""The torchmetrics metrics in one process."""

import io
import json
import pickle
from pathlib import Path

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
    resumed = metrics.FVU()
    for state in (metrics.FVU().state(), total.state()):
        resumed.merge_state(state)
    feed(xp, resumed.to(xp.device).update, BATCHES[1:2])
    assert_close(xp.to_numpy(resumed.compute()), FVU, 1e-12)


def test_a_bad_batch_leaves_the_state_alone(xp, metrics):
    metric = metrics.FVU()
    feed(xp, metric)
    for call in (metric, metric.update):
        with pytest.raises(ValueError, match="same axis"):
            xp.call(call, PRED[:, :2], Y[:, :2])
        with pytest.raises(ValueError, match=r"target .* preds"):
            xp.call(call, PRED[:5], Y)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)


@pytest.mark.parametrize("name", ["mask", "where"])
def test_a_collection_passes_on_the_mask(xp, metrics, name):
    import torchmetrics

    collection = torchmetrics.MetricCollection([metrics.FVU(), metrics.R2()]).to(xp.device)
    for call in (collection.update, collection.update, collection):
        xp.call(call, PRED, Y, **{name: np.arange(40) < 30}, for_another_metric=1)
    expected = exact.decompose(Y[:30], PRED[:30])["fvu"]
    assert_close(xp.to_numpy(collection.compute()["FVU"]), expected, 1e-12)


@pytest.mark.parametrize(
    "keywords",
    [
        {"mask": np.ones(40, bool), "where": np.ones(40, bool)},
        {"sample_weight": np.ones(40)},
        {"groups": np.zeros(40, int)},
        {"nan_policy": "omit"},
        {"baseline": 0},
        {"pooled": True},
        {"axis": 1},
    ],
    ids="-".join,
)
def test_no_keyword_that_changes_a_score_is_dropped(xp, metrics, keywords):
    import torchmetrics

    metric = metrics.FVU()
    collection = torchmetrics.MetricCollection([metric])
    feed(xp, collection.update)
    for call in (metric, metric.update, collection, collection.update, (2 * metric).update):
        with pytest.raises(TypeError, match=next(iter(keywords))):
            xp.call(call, Y, Y, **keywords)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)


@pytest.mark.parametrize("options", [{}, {"outputs": (3,)}, {"dist_sync_on_step": True}], ids=str)
def test_frames_keep_their_columns_in_one_order(xp, metrics, options):
    pd = pytest.importorskip("pandas")
    y, pred = (pd.DataFrame(x, columns=list("abc")) for x in (Y, PRED))
    swapped = pred[list("bac")], y[list("bac")]
    metric = metrics.FVU(**options).to(xp.device)
    metric(pred[:20], y[:20])
    metric(PRED[20:], Y[20:])
    for call in (metric, metric.update, metric.clone()):
        with pytest.raises(ValueError, match="columns"):
            call(*swapped)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
    other = metrics.FVU(baseline=y.mean())
    other.update(*swapped)
    with pytest.raises(ValueError, match="columns"):
        other.merge_state(metric)
    with pytest.raises(ValueError, match="baseline"):
        other.compute()
    metric.reset()
    assert_close(xp.to_numpy(metric(*swapped)), FVU[[1, 0, 2]], 1e-12)


def test_declared_outputs(xp, metrics):
    metric = metrics.FVU(outputs=(3,)).to(xp.device)
    with pytest.raises(ValueError, match="outputs="):
        xp.call(metric, PRED[:, 0], Y[:, 0])
    scores = feed(xp, metric)
    assert scores[0].requires_grad == xp.autograd
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
    for outputs, error in (("3", TypeError), ((1.5,), TypeError), ((-1,), ValueError)):
        with pytest.raises(error, match="outputs"):
            metrics.FVU(outputs=outputs)


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
@pytest.mark.filterwarnings("ignore:This property will be removed")  # as for the built-in metrics
@pytest.mark.parametrize("options", [{}, {"outputs": (3,), "baseline": np.ones(3)}], ids=len)
def test_a_model_that_holds_a_metric_can_be_scripted(xp, metrics, options):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fvu, self.r2 = metrics.FVU(**options), metrics.R2(**options)
            self.drop_in, self.omitting = metrics.R2Score(), metrics.FVU(nan_policy="omit")

        def forward(self, x):
            return 2 * x

    model = Model().to(xp.device)
    feed(xp, model.fvu.update)
    feed(xp, model.drop_in.update)
    assert torch.jit.script(model)(torch.ones(1)).item() == 2


@pytest.mark.parametrize("outputs", [None, (3,)])
def test_a_model_built_on_the_meta_device(xp, metrics, outputs):
    import torch

    with torch.device("meta"):
        model = torch.nn.Sequential(torch.nn.Linear(2, 1), metrics.FVU(outputs=outputs))
        with pytest.raises(ValueError, match="meta"):
            metrics.FVU(baseline=torch.ones(3))
    metric = model.to_empty(device=xp.device)[1]
    for call in (metric.update, metric):
        feed(xp, call)
        assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
        metric.reset()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize(("column", "outputs"), [(..., (3,)), (0, ())])
def test_a_distributed_checkpoint(xp, metrics, tmp_path, column, outputs):
    import torch.distributed.checkpoint as dcp

    first, second = (metrics.FVU(outputs=outputs).to(xp.device) for _ in range(2))
    for metric in (first, second):
        metric.persistent(True)
    y, pred = Y[:, column], PRED[:, column]
    xp.call(first.update, pred[:25], y[:25])
    second.reset()
    dcp.save({"metric": first}, checkpoint_id=tmp_path)
    dcp.load({"metric": second}, checkpoint_id=tmp_path)
    xp.call(second.update, pred[25:], y[25:])
    assert_close(xp.to_numpy(second.compute()), FVU[column], 1e-12)


@pytest.mark.parametrize("outputs", [None, (2,)])
def test_a_checkpoint_of_release_0_3_goes_on(xp, metrics, outputs):
    import torch

    stored = json.loads((Path(__file__).parents[1] / "data" / "metrics_0_3.json").read_text())
    y, pred = (np.r_[stored[name], x[:, :2]] for name, x in (("y_true", Y), ("y_pred", PRED)))
    metric = metrics.FVU(outputs=outputs).to(xp.device)
    for state, start in ((stored["torchmetrics"]["moments"], 0), ([], 3)):
        metric.load_state_dict({"moments": torch.tensor(state, dtype=torch.float64)})
        xp.call(metric.update, pred[3:], y[3:])
        expected = exact.decompose(y[start:], pred[start:])["fvu"]
        assert_close(xp.to_numpy(metric.compute()), expected, 1e-12)


@pytest.mark.parametrize("way", ["state_dict", "merge_state", "pickle"])
def test_the_moments_that_release_0_3_lacked_are_nan(xp, metrics, way):
    import torch

    stored = json.loads((Path(__file__).parents[1] / "data" / "metrics_0_3.json").read_text())
    old = {"moments": torch.tensor(stored["torchmetrics"]["moments"], dtype=torch.float64)}
    metric = metrics.FVU()
    if way == "pickle":
        metric.moments = old["moments"]
        del metric.nan_policy, metric.num_groups
        metric = pickle.loads(pickle.dumps(metric))
    else:
        (metric.load_state_dict if way == "state_dict" else metric.merge_state)(old)
    xp.call(metric.to(xp.device).update, PRED[:, :2], Y[:, :2])
    y, pred = (np.r_[stored[name], x[:, :2]] for name, x in (("y_true", Y), ("y_pred", PRED)))
    exact.assert_only_fvu(xp.attributes(metric.decompose()), exact.decompose(y, pred), 1e-12)


@pytest.mark.parametrize("pred", [PRED, Y, 0 * Y], ids=["good", "perfect", "zero"])
@pytest.mark.parametrize("name", ["FVU", "R2", "R2Score", "ExplainedVariance"])
def test_a_restored_metric_has_the_whole_decomposition(xp, metrics, name, pred):
    first, second = (getattr(metrics, name)().to(xp.device) for _ in range(2))
    first.persistent(True)
    xp.call(first, pred[:25], Y[:25])
    second.load_state_dict(first.state_dict())
    earlier = second.state()
    xp.call(second.update, pred[25:], Y[25:])
    exact.assert_accurate(xp.attributes(second.decompose()), exact.decompose(Y, pred), 1e-12)
    assert earlier.decompose().n.tolist() == [25] * 3


def test_groups_and_missing_targets(xp, metrics):
    groups, y = np.arange(40) % 2, np.where(np.arange(120).reshape(40, 3) % 7, Y, np.nan)
    metric = metrics.R2(num_groups=2, nan_policy="omit", pooled=True, outputs=(3,)).to(xp.device)
    xp.call(metric.update, PRED[:25], y[:25], groups=groups[:25])
    assert xp.call(metric, PRED[25:], y[25:], groups=groups[25:]).shape == (2,)
    counts = [(groups == g)[:, None] & ~np.isnan(y) for g in range(2)]
    expected = [exact.decompose(y, PRED, where=x, pooled=True)["r2"] for x in counts]
    with pytest.raises(ValueError, match="without groups"):
        xp.call(metric.update, PRED, y)
    for found in (metric.compute(), metric.decompose().r2):
        assert_close(xp.to_numpy(found), expected, 1e-12)
    for options in ({"num_groups": 0}, {"nan_policy": "raise"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            metrics.FVU(**options)


def test_a_collection_keeps_two_nan_policies_apart(xp, metrics):
    import torchmetrics

    both = {policy: metrics.FVU(nan_policy=policy) for policy in ("omit", "propagate")}
    collection = torchmetrics.MetricCollection(both).to(xp.device)
    collection.persistent(True)
    for y in (Y, Y * np.nan):
        xp.call(collection.update, PRED, y)
    found = collection.compute()
    assert_close(xp.to_numpy(found["omit"]), FVU, 1e-12)
    assert found["propagate"].isnan().all()
    assert list(collection.state_dict()) == ["omit.moments", "propagate.moments"]


def test_no_score_outlives_its_state(xp, metrics):
    metric, other = metrics.FVU(outputs=(3,)).to(xp.device), metrics.FVU()
    feed(xp, metric.update, BATCHES[:1])
    feed(xp, other.update, BATCHES[1:])
    metric.compute()
    metric.merge_state(other)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
    for wrong in (other.moments[:2], other.moments[..., 0]):
        with pytest.raises(RuntimeError, match="not the state"):
            metric.load_state_dict({"moments": wrong})
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
    metric.load_state_dict(other.metric_state)
    assert_close(xp.to_numpy(metric.compute()), exact.decompose(Y[3:], PRED[3:])["fvu"], 1e-12)


@pytest.mark.parametrize("shape", [(120,), (40, 3), (20, 2, 3)], ids=str)
def test_plot_shows_a_model_that_is_worse_than_the_mean(xp, metrics, shape):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    y, pred = Y.reshape(shape), PRED[::-1].reshape(shape).copy()
    for metric, name in ((metrics.R2(axis=0), "r2"), (metrics.FVU(axis=0), "fvu")):
        expected = exact.decompose(y, pred)[name].ravel()
        score = xp.call(metric, pred, y)
        for val in (None, [score, score]):
            ax = metric.plot(val, Figure().subplots())[1]
            drawn = np.ravel([np.ravel(line.get_ydata())[0] for line in ax.lines])
            assert_close(drawn, expected, 1e-6)
            assert ax.get_ylim()[0] < expected.min() <= expected.max() < ax.get_ylim()[1]


def test_forward_gives_one_output_the_shape_of_compute(xp, metrics):
    metric = metrics.R2()
    assert xp.call(metric, PRED[:, :1], Y[:, :1]).shape == metric.compute().shape == ()


def test_a_state_dict_is_contiguous(xp, metrics):
    metric = metrics.FVU()
    metric.persistent(True)
    feed(xp, metric.update)
    assert metric.state_dict()["moments"].is_contiguous()


def test_forward_keeps_the_states_of_a_subclass(xp, metrics):
    import torch

    class Counting(metrics.FVU):
        def __init__(self):
            super().__init__()
            self.add_state("batches", torch.tensor(0.0), "sum")

        def update(self, preds, target):
            super().update(preds, target)
            self.batches += 1

    metric = Counting()
    feed(xp, metric)
    assert metric.batches == len(BATCHES)
    assert_close(xp.to_numpy(metric.compute()), FVU, 1e-12)
