"""One-way analysis of variance."""

import nist
import numpy as np
import pytest
from backends import only
from exact import assert_close
from shared import needs

import sumsq

LABELS = np.random.default_rng(0).choice([0, 1, 3], 40)
Y = np.float32(np.random.default_rng(1).standard_normal((40, 2)) + LABELS[:, None] / 4 + 1e4)


@needs("nist")
@only(
    "numpy",
    "llvm",
    "strict64",
    "dask",
    "jax64-jit",
    "torch",
    "torch-autograd",
    "cupy",
    "torch-cuda",
)
@pytest.mark.parametrize("name", nist.ANOVAS)
def test_certified_f(xp, name):
    y, groups, f = nist.anova(name)
    found = xp.call(sumsq.anova, y, groups, num_groups=9)
    assert nist.digits(xp.to_numpy(found.f), f) >= nist.ANOVAS[name]


def test_against_a_weighted_regression_on_dummies(xp):
    """Group 2 is empty."""
    sm = pytest.importorskip("statsmodels.api")
    weights, where = 1 + np.arange(40.0) % 3, np.arange(40) > 2
    y = np.where(where[:, None], Y, np.float32("nan"))
    found = xp.call(sumsq.anova, y, LABELS, num_groups=4, weights=weights, where=where)
    dummies = np.eye(4)[LABELS][3:, [0, 1, 3]]
    peers = [sm.WLS(np.float64(Y[3:, j]) - 1e4, dummies, weights[3:]).fit() for j in range(2)]
    theirs = {"f": "fvalue", "p_value": "f_pvalue", "r2": "rsquared", "rss": "ssr"}
    theirs |= {"adjusted_r2": "rsquared_adj", "tss": "centered_tss"}
    for name in ("ess", "df_model", "df_resid", *theirs):
        expected = [getattr(peer, theirs.get(name, name)) for peer in peers]
        assert_close(xp.to_numpy(getattr(found, name)), expected, 30 * xp.tolerance, name=name)


def test_text_labels_and_the_table():
    stats = pytest.importorskip("scipy.stats")
    y = np.float64(Y[:, 0]) - 1e4
    found = sumsq.anova(y.tolist(), np.array(list("abcd"))[LABELS])
    peer = stats.f_oneway(*(y[group == LABELS] for group in (0, 1, 3)))
    header, model, residual, total, _ = (line.split() for line in str(found).splitlines())
    assert header[:2] + header[-2:] == ["source", "df", "F", "p"]
    assert_close(np.array(model[-2:], float), peer, 1e-5)
    assert [row[:2] for row in (model, residual, total)] == [
        ["model", "2"],
        ["residual", "37"],
        ["total", "39"],
    ]


def test_limit_cases():
    assert sumsq.anova([0.1] * 7, [0, 0, 0, 1, 1, 2, 2]).tss == 0
    assert sumsq.anova([1, 1, 2, 2], [0, 0, 1, 1]).f == np.inf
    for y, groups in (([1, 2, 3], [0, 0, 0]), ([1, 2, 3], [0, 1, 2]), ([], [])):
        assert np.isnan(sumsq.anova(y, groups).f)


@only("jax64-jit", "torch-autograd")
def test_gradients(xp):
    y = np.float64(Y[:, 0]) - 1e4
    means = np.array([y[label == LABELS].mean() for label in LABELS])
    (gradient,) = xp.gradients(lambda y: sumsq.anova(y, LABELS, num_groups=4).ess, y)
    assert_close(gradient, 2 * (means - y.mean()), 1e-12, 1)


def test_bad_arguments():
    with pytest.raises(TypeError, match="groups"):
        sumsq.anova(Y, None)
    with pytest.raises(TypeError, match="y must be"):
        sumsq.anova(["a", "b"], [1.5, 2.5])
    with pytest.raises(ValueError, match="y has shape"):
        sumsq.anova(Y[..., None], LABELS)


@only("numpy", "strict32", "dask", "jax32-jit", "torch-autograd", "cupy", "torch-cuda")
def test_welch(xp):
    oneway = pytest.importorskip("statsmodels.stats.oneway")
    found = xp.call(sumsq.anova, Y, LABELS, num_groups=4, equal_var=False)
    peers = [oneway.anova_oneway(np.float64(y) - 1e4, LABELS) for y in Y.T]
    for ours, theirs in (("f", "statistic"), ("df_resid", "df_denom"), ("p_value", "pvalue")):
        expected = [getattr(peer, theirs) for peer in peers]
        assert_close(xp.to_numpy(getattr(found, ours)), expected, 100 * xp.tolerance)
    assert "Welch" in str(found)


def test_welch_needs_a_variance_in_each_group():
    assert np.isnan(sumsq.anova([1, 2, 3, 5, 9], list("aabbc"), equal_var=False).f)


def test_missing_values_and_labels_are_omitted():
    y, groups = [1, 2, 3, 5, 6, 7, np.nan, 99], [*"aaabbbb", None]
    found = sumsq.anova(y, groups, nan_policy="omit")
    assert found.f == pytest.approx(24)
    assert "2 of 8 rows left out" in str(found)
