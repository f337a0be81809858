"""What the textbooks say."""

import numpy as np
import pytest
from exact import assert_close

import sumsq

RNG = np.random.default_rng(0)
X = np.c_[np.ones(64), RNG.standard_normal((64, 3))]
Y = np.round(X @ [5, 1, -2, 0.5] + RNG.standard_normal(64), 0)  # its mean is exact in float32
PRED = Y + RNG.standard_normal(64) + 0.5
WEIGHTS = RNG.random(64)


def test_the_mean_as_predictor(xp):
    found = xp.decompose(Y, np.full(64, Y.mean()))
    assert_close(found["fvu"], 1, xp.tolerance)
    assert_close(found["ess"], 0, xp.tolerance**2, found["tss"])
    assert found["r2_corr"] == found["fvu_scale"] == 0


def test_a_perfect_predictor(xp):
    found = xp.decompose(PRED, PRED)
    assert found["fvu"] == found["rss"] == found["cross"] == 0
    assert_close(found["ess"], found["tss"], xp.tolerance)
    assert 1 - xp.tolerance <= found["r2_corr"] <= 1


@pytest.mark.parametrize("weights", [np.ones(64), WEIGHTS], ids=["ordinary", "weighted"])
def test_least_squares_with_an_intercept(xp, weights):
    root = np.sqrt(weights)
    fitted = X @ np.linalg.lstsq(X * root[:, None], Y * root)[0]
    found = xp.decompose(Y, fitted, weights=weights)
    assert_close(found["ess"] + found["rss"], found["tss"], xp.tolerance)
    for name in ("r2_ess", "r2_corr", "explained_variance"):
        assert_close(found[name], found["r2"], xp.tolerance)


def test_the_sums_and_parts_add_up_for_any_model(xp):
    found = xp.decompose(Y, PRED, weights=WEIGHTS)
    assert_close(found["mse"] / found["variance"], found["fvu"], xp.tolerance)
    assert_close(found["ess"] + found["rss"] + found["cross"], found["tss"], xp.tolerance)
    parts = found["fvu_bias"] + found["fvu_scale"] + found["fvu_noise"]
    assert_close(parts, found["fvu"], xp.tolerance)


def test_each_part_is_what_its_correction_removes(xp):
    found = xp.decompose(Y, PRED)
    shifted = PRED + np.mean(Y - PRED)
    rescaled = np.polyval(np.polyfit(PRED, Y, 1), PRED)
    assert_close(xp.fvu(Y, shifted), found["fvu"] - found["fvu_bias"], xp.tolerance)
    assert_close(xp.fvu(Y, rescaled), found["fvu_noise"], xp.tolerance)


@pytest.mark.parametrize("spread", [2.0**-10, 1, 2.0**20])
def test_uncorrelated_predictions(xp, spread):
    y, pred = np.tile([1.0, 1, -1, -1], 16), np.tile([spread, -spread], 32) + 3
    found = xp.decompose(y, pred)
    assert_close(found["fvu_noise"], 1, xp.tolerance)
    assert found["fvu"] >= 1


def test_the_calls_agree(xp):
    found = xp.decompose(Y, PRED)
    assert_close(xp.fvu(Y, PRED), found["fvu"], xp.tolerance)
    assert_close(xp.to_numpy(xp.call(sumsq.r2, Y, PRED)), found["r2"], xp.tolerance)


def test_scikit_learn_agrees():
    metrics = pytest.importorskip("sklearn.metrics")
    y, pred = np.c_[Y, X[:, 1]], np.c_[PRED, X[:, 2]]
    for pooled, multioutput in ((False, "raw_values"), (True, "variance_weighted")):
        found = sumsq.decompose(y, pred, weights=WEIGHTS, pooled=pooled)
        for ours, peer in (
            (found.r2, metrics.r2_score),
            (found.explained_variance, metrics.explained_variance_score),
        ):
            assert_close(ours, peer(y, pred, sample_weight=WEIGHTS, multioutput=multioutput), 1e-12)
