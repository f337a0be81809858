"""What `axis`, `weights`, `where`, `nan_policy`, `baseline` and `pooled` mean."""

import exact
import numpy as np
import problems
import pytest
from exact import assert_accurate, assert_close, check

import sumsq

RNG = np.random.default_rng(0)
Y = (100 + RNG.standard_normal((9, 4, 10))).astype(np.float32)
PRED = (Y + RNG.standard_normal(Y.shape)).astype(np.float32)
WEIGHTS = RNG.random(Y.shape).astype(np.float32)
MASK = RNG.random(Y.shape) < 0.7


def assert_means(xp, found, y, pred, **options):
    assert_accurate(found, exact.decompose(y, pred, working=xp.working, **options), xp.tolerance)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 1), (2, 0), None])
def test_any_sample_axes(xp, axis):
    check(xp, Y, PRED, axis=axis, weights=WEIGHTS)


@pytest.mark.parametrize("index", [np.s_[:, :1, :1], np.s_[:1, :, :], np.s_[:1, :1, :]])
def test_weights_and_masks_broadcast(xp, index):
    check(xp, Y, PRED, axis=(0, 1), weights=WEIGHTS[index], where=MASK[:, :, :1])


def test_weights_shaped_like_the_sample_axes_follow_their_order(xp):
    weights = WEIGHTS[:, 0, :]
    found = xp.decompose(Y, PRED, axis=(2, 0), weights=weights.T, where=MASK[:, 0, :].T)
    assert_means(xp, found, Y, PRED, axis=(0, 2), weights=weights[:, None], where=MASK[:, :1])


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_a_mask_of_zeros_and_ones(xp, dtype):
    check(xp, Y, PRED, axis=0, where=MASK.astype(dtype))


def test_a_column_pairs_with_a_vector(xp):
    y, pred = Y[:, 0, 0], PRED[:, 0, 0]
    assert_means(xp, xp.decompose(y, pred[:, None]), y, pred)
    assert_means(xp, xp.decompose(y[:, None], pred), y[:, None], pred[:, None])


@pytest.mark.parametrize("how", ["where", "weights", "omit"])
def test_samples_that_are_left_out_change_no_bit(xp, how):
    options = {"where": {"where": MASK}, "weights": {"weights": WEIGHTS * MASK}}.get(
        how, {"nan_policy": "omit"}
    )
    results = []
    for junk in problems.JUNK:
        y = np.where(MASK, Y, np.float32(np.nan if how == "omit" else junk))
        pred, forecast = (np.where(MASK, x, np.float32(junk)) for x in (PRED, PRED[::-1]))
        results.append(xp.decompose(y, pred, axis=0, baseline=forecast, **options))
    np.testing.assert_equal(results[1:], results[:-1])
    weights = options.get("weights")
    assert_means(xp, results[0], Y, PRED, where=MASK, weights=weights, baseline=PRED[::-1])


def test_a_bad_weight_that_is_masked_does_not_count(xp):
    weights = np.where(MASK, WEIGHTS, RNG.choice([-1, np.nan, np.inf], Y.shape).astype(np.float32))
    check(xp, Y, PRED, axis=0, weights=weights, where=MASK)


@pytest.mark.parametrize(
    ("name", "value"), [("weights", -1e-9), ("weights", np.nan), ("weights", np.inf), ("where", 2)]
)
def test_a_bad_value_raises_or_gives_nan(xp, name, value):
    values = np.ones(9, np.float32)
    values[4] = value
    if xp.checks_values:
        with pytest.raises(ValueError, match=name):
            xp.fvu(Y, PRED, axis=0, **{name: values})
    else:
        assert np.isnan(xp.fvu(Y, PRED, axis=0, **{name: values})).all()


@pytest.mark.parametrize("pooled", [True, (0,), (-1,)])
def test_pooling(xp, pooled):
    mask = MASK.copy()
    mask[:, 0, 0] = False
    check(xp, Y, PRED, axis=0, where=mask, pooled=pooled)
    state = xp.moments(Y, PRED, axis=0, where=mask)
    assert_means(
        xp, xp.attributes(state.decompose(pooled=pooled)), Y, PRED, where=mask, pooled=pooled
    )


@pytest.mark.parametrize(
    "baseline",
    [0, 100.25, Y[0, 0], Y[0], Y[:1], Y[::-1] + 1],
    ids=["zero", "number", "broadcast", "per-output", "keepdims", "forecast"],
)
def test_baselines(xp, baseline):
    check(xp, Y, PRED, axis=0, baseline=baseline)
    check(xp, Y, PRED, axis=0, baseline=baseline, pooled=True)


def test_a_constant_baseline_of_a_state(xp):
    found = xp.moments(Y, PRED, axis=0).decompose(baseline=Y[0, 0])
    assert_means(xp, xp.attributes(found), Y, PRED, baseline=Y[0, 0])


@pytest.mark.parametrize("baseline", [None, 3.0])
def test_no_samples_give_nan(xp, baseline):
    for y, options in ((Y[:0], {}), (Y, {"where": np.zeros(9, bool)})):
        found = xp.decompose(y, y + 1, axis=0, baseline=baseline, **options)
        for name, x in found.items():
            is_sum = name in ("n", "weight", "tss", "ess", "rss", "cross")
            assert_close(x, np.full((4, 10), 0 if is_sum else np.nan), 0, name=name)


def test_no_outputs(xp):
    assert xp.fvu(Y[:, :0], PRED[:, :0], axis=0).shape == (0, 10)
    assert np.isnan(xp.fvu(Y[:, :0], PRED[:, :0], axis=0, pooled=True))


def test_adjusted_r2(xp):
    y, pred = Y[:, 0], PRED[:, 0]
    for baseline, penalty, most in ((None, 8 / 5, 7), (99, 9 / 6, 8)):
        found = xp.call(sumsq.decompose, y, pred, baseline=baseline)
        fvu = exact.decompose(y, pred, baseline=baseline)["fvu"]
        assert_close(xp.to_numpy(found.adjusted_r2(3)), 1 - fvu * penalty, xp.tolerance, 1 + fvu)
        assert np.isfinite(xp.to_numpy(found.adjusted_r2(most))).all()
        assert np.isnan(xp.to_numpy(found.adjusted_r2(most + 1))).all()
    with pytest.raises(ValueError, match="pooled"):
        xp.call(sumsq.decompose, y, pred, pooled=True).adjusted_r2(1)


def test_host_data_follows_the_other_arrays(xp):
    y, pred = Y[:, 0], PRED[:, 0]
    masked = np.ma.array(y[::-1].copy()[::-1], mask=~MASK[:, 0])
    weights = [2**40 + i for i in range(9)]
    found = xp.attributes(sumsq.decompose(masked, xp.asarray(pred), weights=weights))
    assert_means(xp, found, y, pred, where=MASK[:, 0], weights=np.array(weights)[:, None])
