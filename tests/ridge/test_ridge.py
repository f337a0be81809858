"""Ridge against explicit refits."""

import numpy as np
import pytest
import refits
from backends import only
from refits import ALPHAS, check, kfold, problem

import sumsq

SOME = only("numpy", "strict32", "dask", "jax32", "torch-autograd")


def check_on(xp, found, *arguments, **options):
    tolerance = 1e-9 if xp.working is np.float64 else 1e-4
    return check(found, *arguments, to_numpy=xp.to_numpy, tolerance=tolerance, **options)


def test_every_back_end_with_weights_and_a_mask_far_from_zero(xp):
    x, y = problem()
    w, keep = 1 + np.arange(60) % 3 / 2, np.arange(60) % 7 != 0
    far, dirty = x + 2**16, np.where(keep[:, None], y - 2**15, np.nan)
    found = xp.call(sumsq.ridge, far, dirty, np.array(ALPHAS), weights=w, where=keep)
    model = check_on(xp, found, x[keep], y[keep], kfold(keep.sum()), w[keep])
    predicted = xp.to_numpy(found.predict(xp.asarray(far)))
    np.testing.assert_allclose(predicted, model.predict(x) - 2**15, xp.tolerance / 10)
    assert xp.to_numpy(found.path.n).tolist() == [[51] * 3] * 4


@SOME
def test_batches_with_unequal_and_empty_folds(xp):
    x, y = problem(300)
    x[:, 1], x[:, 2] = 0.1, x[:, 3]
    folds = np.random.default_rng(1).choice([0, 1, 3, 5], 300, p=[0.6, 0.3, 0.08, 0.02])
    state = sumsq.Gram.empty_like(xp.asarray(x), xp.asarray(y), num_groups=6)
    for cut in (slice(0, 1), slice(1, 1), slice(1, 120), slice(120, 300)):
        state = state.merge(xp.call(sumsq.gram, x[cut], y[cut], groups=folds[cut], num_groups=6))
    found = state.ridge(ALPHAS)
    model = check_on(xp, found, x, y, folds)
    np.testing.assert_allclose(xp.to_numpy(found.intercept), model.intercept_, 1e3 * xp.tolerance)


@SOME
def test_more_features_than_samples(xp):
    x, y = problem(20, 45)
    check_on(xp, xp.call(sumsq.ridge, x + 1024, y, ALPHAS), x, y, kfold(20))
    state = xp.call(sumsq.gram, x, y, groups=kfold(20), num_groups=5)
    check_on(xp, state.ridge(ALPHAS), x, y, kfold(20))


@SOME
def test_tokens_with_a_mask_and_a_fold_for_each_document(xp):
    x, y = problem()
    mask, folds = np.arange(6) < np.arange(10)[:, None] % 4 + 3, np.arange(10)[:, None] % 4
    options = {"axis": (0, 1), "where": mask.astype(np.int32), "folds": folds}
    found = xp.call(sumsq.ridge, x.reshape(10, 6, 5), y.reshape(10, 6, 3), ALPHAS, **options)
    keep = mask.ravel()
    model = check_on(xp, found, x[keep], y[keep], folds.repeat(6)[keep])
    predicted = xp.to_numpy(found.predict(xp.asarray(x.reshape(10, 6, 5))))
    np.testing.assert_allclose(
        predicted, model.predict(x).reshape(10, 6, 3), atol=50 * xp.tolerance
    )


@only("numpy", "strict64", "torch-autograd")
def test_many_blocks(xp):
    x, y = problem(30_000, 20, 2)
    folds = np.arange(30_000) % 3
    check_on(
        xp, xp.call(sumsq.ridge, x + 1e9, y, [1, 1e4], folds=folds), x, y, folds, alphas=[1, 1e4]
    )


@only("numpy", "strict32", "jax32-jit")
@pytest.mark.parametrize("sign", [-1, 1])
def test_tiny_and_huge_data(xp, sign):
    x, y = problem()
    unit, w = 2.0 ** (sign * (450 if xp.working is np.float64 else 38)), np.ones(60)
    found = xp.call(sumsq.ridge, x * unit, y * unit, np.array(ALPHAS) * unit**2)
    expected = refits.sums(y, refits.out_of_fold(x, y, ALPHAS, kfold(60), w), w)["r2"]
    np.testing.assert_allclose(xp.to_numpy(found.path.r2), expected, atol=xp.tolerance)


def test_equal_eigenvalues():
    x = np.tile(np.eye(6), (20, 1)) * (1 + np.array([0, 0, 1e-12, 1e-7, 1e-6, 5e-6]))
    y = x @ np.arange(18.0).reshape(6, 3) + problem(120)[1]
    check(sumsq.ridge(x, y, ALPHAS), x, y, kfold(120))


@SOME
@pytest.mark.parametrize("shape", [(200, 40), (30, 40)])
def test_many_features_in_units_that_eigh_alone_would_lose(xp, shape):
    x, y = problem(*shape)
    x[:, 3], x[:, 4] = 7, x[:, 5]
    x[:, ::4] *= 2.0 ** np.linspace(0, 30 if xp.working is np.float64 else 12, 10).round()
    found = xp.to_numpy(xp.call(sumsq.ridge, x, y, ALPHAS).path.r2)
    w = np.ones(len(x))
    expected = refits.sums(y, refits.out_of_fold(x, y, ALPHAS, kfold(len(x)), w), w)["r2"]
    np.testing.assert_allclose(found, expected, *[1e-6 if xp.working is np.float64 else 1e-3] * 2)


def test_features_in_very_different_units():
    x, y = problem(200, 8)
    x = (x + x[:, :1] / 2) * [1, 1e8, 0.1, 1e4, 1, 1e6, 1, 10]
    check(sumsq.ridge(x, y, ALPHAS), x, y, kfold(200), tolerance=1e-7)


@only("numpy", "strict32", "jax32")
def test_rounding_gives_no_negative_rss_and_favours_no_tiny_alpha(xp):
    x, y = problem(40, 6)
    alphas = [0, 1e-30, 1e-18, 1e-14]
    x = np.c_[x, x[:, 0] + x[:, 1], x[:, 2]]
    found = xp.call(sumsq.ridge, x, np.c_[x[:, :3] * 3, y], alphas)
    assert (xp.to_numpy(found.path.rss) >= 0).all()
    assert xp.to_numpy(found.path.fvu)[:, :3].max() < 10 * xp.tolerance
    np.testing.assert_allclose(xp.to_numpy(found.alpha)[:3], 1e-14, 1e-6)
    least_norm = np.linalg.lstsq(x - x.mean(0), y - y.mean(0), rcond=1e-10)[0]
    np.testing.assert_allclose(xp.to_numpy(found.coef)[:, 3:], least_norm, atol=100 * xp.tolerance)


def test_a_huge_alpha_keeps_the_digits_of_its_small_predictions():
    x, y = problem()
    alphas, w = [1, 1e3, 1e15], np.ones(60)
    expected = refits.sums(y, refits.out_of_fold(x, y, alphas, kfold(60), w), w)
    np.testing.assert_allclose(sumsq.ridge(x, y, alphas).path.r2_ess, expected["r2_ess"], 1e-9)


def test_pure_noise_is_not_flattered():
    rng = np.random.default_rng(0)
    found = sumsq.ridge(
        rng.normal(size=(100, 20)), rng.normal(size=(100, 500)), np.logspace(0, 4, 9)
    )
    assert found.held_out().r2.mean() < min(0, found.path.r2.max(0).mean() - 0.005)


def test_pooling_one_target_and_one_alpha():
    x, y = problem()
    w, folds = np.ones(60), kfold(60)
    errors = y - refits.nested(x, y, ALPHAS, folds, w)
    pooled = sumsq.ridge(x, y, ALPHAS).held_out(pooled=True)
    assert pooled.fvu == pytest.approx((errors**2).sum() / (60 * y.var(0).sum()), 1e-9)
    single = sumsq.ridge(x, y[:, 0], ALPHAS)
    shapes = [a.shape for a in (single.alpha, single.coef, single.path.r2, single.predict(x))]
    assert shapes == [(), (5,), (4,), (60,)]
    assert single.held_out().rss == pytest.approx((errors[:, 0] ** 2).sum(), 1e-9)
    plain = sumsq.gram(x, y).ridge(3.0)
    np.testing.assert_allclose(plain.coef, refits.fit(x, y, 3.0, w).coef_.T, 1e-9)
    two = sumsq.ridge(x, y, 3.0, folds=2).held_out().r2
    expected = refits.sums(y, refits.out_of_fold(x, y, [3.0], kfold(60, 2), w)[0], w)
    np.testing.assert_allclose(two, expected["r2"], 1e-9)


@only("numpy", "torch-autograd")
def test_undefined_targets_leave_the_others_alone(xp):
    x, y = problem()
    wider = np.c_[y, np.full(60, 0.1), np.r_[np.nan, np.ones(59)]]
    found = xp.call(sumsq.ridge, x, wider, ALPHAS)
    scores, w = xp.attributes(found.held_out()), np.ones(60)
    expected = refits.sums(y, refits.nested(x, y, ALPHAS, kfold(60), w), w)["r2"]
    np.testing.assert_allclose(scores["r2"], [*expected, np.nan, np.nan], 1e-9)
    assert scores["tss"][3] == 0
    assert np.isnan(xp.to_numpy(found.alpha)[4])
    x[3, 2] = np.inf
    assert np.isnan(xp.to_numpy(xp.call(sumsq.ridge, x, y, ALPHAS).coef)).all()
    nothing = xp.call(sumsq.ridge, x, y, ALPHAS, where=np.zeros(60, bool))
    assert np.isnan(xp.to_numpy(nothing.held_out().r2)).all()


@only("numpy", "strict64", "dask")
@pytest.mark.parametrize("shape", [(60, 6), (15, 30)])
def test_partition(xp, shape):
    x, y = problem(*shape)
    w, terms = np.ones(len(x)), {"a": [0, 1], "b": 2, "c": slice(3, None)}

    def r2(*names):
        columns = np.r_[*[np.arange(x.shape[1])[terms[name]] for name in names]]
        return refits.sums(y, refits.nested(x[:, columns], y, ALPHAS, kfold(len(x), 3), w), w)["r2"]

    parts = xp.call(sumsq.ridge, x, y, ALPHAS, folds=3).partition(terms)
    parts, whole = {key: xp.to_numpy(part) for key, part in parts.items()}, r2(*"abc")
    assert len(parts) == 7
    np.testing.assert_allclose(sum(parts.values()), whole, atol=1e-9)
    np.testing.assert_allclose(parts["a",], whole - r2(*"bc"), atol=1e-9)
    np.testing.assert_allclose(parts["a", "b"], r2(*"ac") + r2(*"bc") - r2("c") - whole, atol=1e-9)
