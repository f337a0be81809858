"""JAX training loops: one compilation, donation, checkpoints, and the Flax metrics."""

import json
from pathlib import Path

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_close

import sumsq

pytestmark = only("jax32")

Y, PRED, _ = problems.make(0, (40, 3), np.float32, "normal", "good", offset=1e4)


def padded_batches(y=Y, pred=PRED):
    """Three batches of 16, the last filled up with NaN."""
    for start in range(0, 40, 16):
        rows = np.arange(start, start + 16)
        filled = [np.concatenate([x, x * np.nan])[rows] for x in (y, pred)]
        yield *filled, rows < 40


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx")


def test_a_donated_state_compiles_once(xp):
    import jax

    @jax.jit(donate_argnums=0)
    def step(state, y, pred, mask):
        traces.append(None)
        return state.merge(jax.checkpoint(sumsq.moments)(y, pred, where=mask))

    traces, state = [], sumsq.Moments.empty_like(xp.asarray(Y))
    for batch in padded_batches():
        before, state = state, step(state, *batch)
        assert before.packed.is_deleted()
    assert len(traces) == step._cache_size() == 1
    assert_close(state.decompose().fvu, exact.decompose(Y, PRED)["fvu"], 1e-5)


def test_orbax_resumes_to_the_same_bits(xp, tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")
    state = xp.moments(Y, PRED, groups=np.arange(40) % 2, num_groups=2)
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", {"stored": state.to_dict(), "whole": state})
        checkpointer.wait_until_finished()
        empty = sumsq.Moments.empty_like(xp.asarray(Y), num_groups=2)
        loaded = checkpointer.restore(
            tmp_path / "state", {"stored": empty.to_dict(), "whole": empty}
        )
    for restored in (sumsq.Moments.from_dict(loaded["stored"]), loaded["whole"]):
        np.testing.assert_equal(
            *(xp.attributes(s.merge(state).decompose(pooled=True)) for s in (restored, state))
        )


@pytest.mark.parametrize(
    ("columns", "outputs", "compilations"), [(0, (), 1), (..., (3,), 1), (..., (), 2)]
)
def test_in_a_multi_metric_under_jit(xp, nnx, columns, outputs, compilations):
    from sumsq.flax import FVU, R2

    y, pred = Y[:, columns], PRED[:, columns]
    metrics = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        fvu=FVU(outputs=outputs),
        r2=R2(baseline=np.full(y.shape[1:], 1e4), pooled=True, outputs=outputs),
    )

    @nnx.jit
    def step(metrics, y, pred, mask):
        traces.append(None)
        metrics.update(y_true=y, y_pred=pred, mask=mask, loss=mask * 2.0)

    traces = []
    for _ in range(2):
        metrics.reset()
        assert np.isnan(metrics.compute()["fvu"]).all()
        for batch in padded_batches(y, pred):
            step(metrics, *batch)
        found = metrics.compute()
        assert found["loss"] == 2
        assert_close(found["fvu"], exact.decompose(y, pred)["fvu"], 1e-5)
        assert_close(found["r2"], exact.decompose(y, pred, baseline=1e4, pooled=True)["r2"], 1e-5)
    assert len(traces) == compilations


def test_weights_and_sample_axes(xp, nnx):
    from sumsq.flax import FVU

    metric, weights = FVU(axis=[0, 1]), np.arange(40.0)
    metric.update(
        y_true=Y.reshape(4, 10, 3), y_pred=PRED.reshape(4, 10, 3), weights=weights.reshape(4, 10)
    )
    expected = exact.decompose(Y, PRED, weights=weights[:, None])["fvu"]
    assert_close(nnx.jit(FVU.compute)(metric), expected, 1e-5)


def test_a_batch_with_other_outputs_is_never_taken_silently(xp, nnx):
    from sumsq.flax import FVU

    metric = FVU()
    metric.update(y_true=Y, y_pred=PRED)
    with pytest.raises(ValueError, match="same axis"):
        metric.update(y_true=Y[:, :2], y_pred=PRED[:, :2])
    assert_close(metric.compute(), exact.decompose(Y, PRED)["fvu"], 1e-5)
    nnx.jit(FVU.update)(metric, y_true=Y[:, :2], y_pred=PRED[:, :2])
    assert np.isnan(metric.compute()).all()


def test_numpy_batches_far_from_zero(xp, nnx):
    from sumsq.flax import FVU

    metric, (y, pred, _) = FVU(), problems.make(0, (20, 16), np.float32, "normal", "good", 1e6)
    for a, b in zip(y, pred, strict=True):
        metric.update(y_true=a, y_pred=b)
    assert_close(metric.compute(), exact.decompose(y, pred, axis=None)["fvu"], 1e-5)


def test_where_is_another_name_for_mask(xp, nnx):
    from sumsq.flax import FVU

    metrics = nnx.MultiMetric(fvu=FVU(), loss=nnx.metrics.Average("loss"))
    for y, pred, mask in padded_batches():
        metrics.update(y_true=y, y_pred=pred, where=mask, loss=1.0, groups=None)
    assert_close(metrics.compute()["fvu"], exact.decompose(Y, PRED)["fvu"], 1e-5)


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
def test_no_keyword_that_changes_a_score_is_dropped(xp, nnx, keywords):
    from sumsq.flax import FVU

    metrics = nnx.MultiMetric(fvu=FVU())
    metrics.update(y_true=Y, y_pred=PRED)
    with pytest.raises(TypeError, match=next(iter(keywords))):
        metrics.update(y_true=Y, y_pred=Y, **keywords)
    assert_close(metrics.compute()["fvu"], exact.decompose(Y, PRED)["fvu"], 1e-5)


def test_frames_keep_their_columns_in_one_order(xp, nnx):
    from sumsq.flax import FVU

    pd = pytest.importorskip("pandas")
    y, pred = (pd.DataFrame(x, columns=list("abc")) for x in (Y, PRED))
    swapped = {"y_true": y[list("bac")], "y_pred": pred[list("bac")]}
    metric = FVU()
    metric.update(y_true=y[:20], y_pred=pred[:20])
    nnx.jit(FVU.update)(metric, y_true=Y[20:], y_pred=PRED[20:])
    with pytest.raises(ValueError, match="columns"):
        metric.update(**swapped)
    assert_close(metric.compute(), exact.decompose(Y, PRED)["fvu"], 1e-5)
    metric.reset()
    metric.update(**swapped)
    metric = FVU(baseline=y.mean())
    metric.update(**swapped)
    with pytest.raises(ValueError, match="baseline"):
        metric.compute()


def test_a_float64_baseline_keeps_its_digits(xp, nnx):
    from sumsq.flax import FVU

    y, baseline = 1.7e9 + np.arange(0.0, 60, 6), 1.7e9 + 50
    metric = FVU(baseline=baseline)
    metric.update(y_true=y, y_pred=y + 20)
    expected = exact.decompose(y, y + 20, baseline=baseline)["fvu"]
    assert_close(nnx.jit(FVU.compute)(metric), expected, 1e-5)


def test_a_checkpoint_of_release_0_3_goes_on(xp, nnx, tmp_path):
    """It holds the baseline too, which replaces the one that the metric was built with."""
    from sumsq.flax import FVU

    orbax = pytest.importorskip("orbax.checkpoint")
    stored = json.loads((Path(__file__).parents[1] / "data" / "metrics_0_3.json").read_text())
    metric, arrays = FVU(baseline=np.zeros(2)), stored["flax"]
    state = nnx.state(metric)
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(
            tmp_path / "old", {k: xp.asarray(np.float32(x)) for k, x in arrays.items()}
        )
        checkpointer.wait_until_finished()
        loaded = checkpointer.restore(tmp_path / "old", nnx.to_pure_dict(state))
    nnx.replace_by_pure_dict(state, loaded)
    nnx.update(metric, state)
    metric.update(y_true=Y[:, :2], y_pred=PRED[:, :2])
    y, pred = (np.r_[stored[name], x[:, :2]] for name, x in (("y_true", Y), ("y_pred", PRED)))
    expected = exact.decompose(y, pred, baseline=np.array(arrays["baseline"]))
    assert_close(metric.compute(), expected["fvu"], 1e-5)
    exact.assert_only_fvu(xp.attributes(metric.decompose()), expected, 1e-5)


def test_groups_missing_targets_and_the_decomposition(xp, nnx):
    from sumsq.flax import R2

    y, groups = np.where(np.arange(120).reshape(40, 3) % 7, Y, np.nan), np.arange(40) % 2
    metric, update = R2(num_groups=2, nan_policy="omit", outputs=(3,)), nnx.jit(R2.update)
    for rows in (slice(20), slice(20, 40)):
        update(metric, y_true=y[rows], y_pred=PRED[rows], groups=groups[rows])
    expected = [exact.decompose(y[g::2], PRED[g::2], where=~np.isnan(y[g::2])) for g in range(2)]
    expected = {name: np.stack([x[name] for x in expected]) for name in expected[0]}
    assert_close(metric.compute(), expected["r2"], 1e-5)
    exact.assert_accurate(xp.attributes(metric.decompose()), expected, 1e-5)
    assert metric.state().decompose(pooled=True).fvu.shape == (2,)
