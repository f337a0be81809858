"""Derivatives in JAX and PyTorch, against finite differences of exact arithmetic."""

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_close

import sumsq

pytestmark = only(
    "jax32",
    "jax32-jit",
    "jax32-plain",
    "jax64",
    "jax64-jit",
    "torch-autograd",
    "torch-own-gradient",
    "torch-cuda-own-gradient",
    "torch-cuda-autograd",
)

Y, PRED, OPTIONS = problems.make(0, (9, 2), np.float32, "normal", "good", 100, weights="uniform")
Y, PRED, WEIGHTS = (x.astype(float) for x in (Y, PRED, OPTIONS["weights"]))
MASK = np.arange(18).reshape(9, 2) % 4 != 0
MIX = {name: 1 + i / 7 for i, name in enumerate(exact.decompose(Y, PRED))}


def mix(attributes):
    return sum(factor * attributes[name].sum() for name, factor in MIX.items())


def assert_gradients(xp, loss, reference, *arrays, step=2.0**-17):
    for place, gradient in enumerate(xp.gradients(loss, *arrays)):
        expected = np.empty_like(arrays[place])
        for index in np.ndindex(expected.shape):
            ends = []
            for shift in (step, -step):
                moved = [x.copy() for x in arrays]
                moved[place][index] += shift
                ends.append(reference(*moved))
            expected[index] = (ends[0] - ends[1]) / (2 * step)
        assert_close(gradient, expected, max(1e-7, xp.tolerance), np.abs(expected).max())


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.slow
def test_every_attribute(xp, pooled):
    assert_gradients(
        xp,
        lambda y, p, w: mix(sumsq.decompose(y, p, weights=w, where=MASK, pooled=pooled).to_dict()),
        lambda y, p, w: mix(exact.decompose(y, p, weights=w, where=MASK, pooled=pooled)),
        *(Y, PRED, WEIGHTS),
    )


@pytest.mark.parametrize("baseline", [Y[0], Y[::-1] + 1], ids=["constant", "forecast"])
def test_fvu_with_a_baseline(xp, baseline):
    assert_gradients(
        xp,
        lambda y, p, b: sumsq.fvu(y, p, baseline=b).sum(),
        lambda y, p, b: exact.decompose(y, p, baseline=b)["fvu"].sum(),
        *(Y, PRED, baseline.copy()),
    )


@pytest.mark.slow
def test_through_merges(xp):
    def loss(y, p, w):
        batches = [sumsq.moments(y[s], p[s], weights=w[s]) for s in (np.s_[:3], np.s_[3:])]
        return mix(sumsq.Moments.empty_like(y).merge(*batches).decompose().to_dict())

    assert_gradients(
        xp, loss, lambda y, p, w: mix(exact.decompose(y, p, weights=w)), Y, PRED, WEIGHTS
    )


@pytest.mark.parametrize("how", ["where", "weights", "omit"])
@pytest.mark.slow
def test_samples_that_are_left_out_have_no_gradient_and_change_none(xp, how):
    def loss(y, p, w):
        options = {"where": {"where": MASK}, "omit": {"nan_policy": "omit"}}.get(how, {})
        return mix(sumsq.decompose(y, p, weights=w, **options).to_dict())

    weights = WEIGHTS * (MASK if how == "weights" else np.ones(Y.shape))
    found = []
    for junk in (np.nan, np.inf, 1e30, 0.0):
        y = np.where(MASK, Y, np.nan if how == "omit" else junk)
        found.append(np.array(xp.gradients(loss, y, np.where(MASK, PRED, junk), weights)))
    assert np.all(found[0][:, ~MASK] == 0)
    assert np.all(np.isfinite(found[0][:, MASK]) & (found[0][:, MASK] != 0))
    np.testing.assert_equal(found[1:], found[:-1])


@pytest.mark.parametrize("why", ["constant", "constant-and-perfect", "empty"])
@pytest.mark.slow
def test_an_undefined_output_has_gradient_zero(xp, why):
    y, pred, where = Y.copy(), PRED.copy(), np.array([[why != "empty", True]])
    y[:, 0] = 0.1
    pred[:, 0] = 0.1 if why == "constant-and-perfect" else pred[:, 0]

    def scores(y, p, w, where):
        found = sumsq.decompose(y, p, weights=w, where=where)
        others = found.r2_corr + found.fvu_scale + found.explained_variance + found.adjusted_r2(1)
        return (sumsq.fvu(y, p, weights=w, where=where) + others).sum()

    weights = WEIGHTS * np.ones(Y.shape)
    both = xp.gradients(lambda *x: scores(*x, where), y, pred, weights)
    alone = xp.gradients(lambda *x: scores(*x, None), y[:, 1], pred[:, 1], weights[:, 1])
    for gradient, expected in zip(both, alone, strict=True):
        assert np.all(gradient[:, 0] == 0)
        assert_close(gradient[:, 1], expected, xp.tolerance, np.abs(expected).max())


@pytest.mark.parametrize("repeat", [1, 5000])
@pytest.mark.parametrize("sign", [-1, 1])
def test_at_the_ends_of_the_promised_range(xp, sign, repeat):
    scale = 2.0 ** (sign * (460 if xp.working is np.float64 else 39))
    y, pred = np.tile(Y[:, 0], repeat), np.tile(PRED[:, 0], repeat)
    tss, fvu = np.sum((y - y.mean()) ** 2), np.mean((y - pred) ** 2) / y.var()
    expected = np.array([(y - pred) - fvu * (y - y.mean()), pred - y]) * 2 / tss / scale
    found = xp.gradients(sumsq.fvu, y * scale, pred * scale)
    assert_close(found, expected, xp.tolerance, np.abs(expected).max())


@pytest.mark.parametrize("level", [0.0, 0.3, 7.7])
def test_the_noise_of_a_constant_prediction_has_the_gradient_of_the_error_s_variance(xp, level):
    y = np.random.default_rng(0).normal(size=(50, 9))
    (found,) = xp.gradients(
        lambda pred: sumsq.decompose(xp.asarray(y), pred).fvu_noise.sum(), np.full(y.shape, level)
    )
    assert_close(found, -2 * (y - y.mean(0)) / (50 * y.var(0)), 100 * xp.tolerance, 0.1)
