"""Rejection rates of 5% tests in seeded simulations, which the manual quotes.

Each trial is a target. The predictors are drawn again for each batch of trials.
"""

import functools
import re

import numpy as np
import pytest
from shared import ROOT

import sumsq

pytest.importorskip("scipy")

SIZE, BATCHES, TRIALS = 400, 20, 200
FIRMS = np.arange(SIZE) // 10
ERRORS = {"classical": {}, "HC1": {"cov": "HC1"}, "HC3": {"cov": "HC3"}, "lags": {"lags": 12}}
ERRORS["clusters"] = {"clusters": FIRMS}
TESTS = ("breusch_godfrey", "breusch_pagan", "reset", "jarque_bera")


def autoregressive(noise):
    for t in range(1, len(noise)):
        noise[t] += 0.7 * noise[t - 1]
    return noise


def draw(fault, rng):
    """A predictor, and errors that do not depend on it in their mean, but for curvature."""
    x, e = rng.standard_normal(SIZE), rng.standard_normal((SIZE, TRIALS))
    if fault == "unequal variances":
        e *= np.exp(x / 2)[:, None]
    elif fault == "autocorrelation":
        x, e = autoregressive(x), autoregressive(e)
    elif fault == "a panel":
        x, e = x + rng.standard_normal(40)[FIRMS], e + rng.standard_normal((40, TRIALS))[FIRMS]
    elif fault == "curvature":
        e += 0.2 * x[:, None] ** 2
    elif fault == "heavy tails":
        e = rng.standard_t(5, e.shape)
    return x, e


def batches(fault):
    rng = np.random.RandomState(0)  # whose stream is frozen
    return (draw(fault, rng) for _ in range(BATCHES))


@functools.cache
def false_alarms(fault):
    found = [
        [sumsq.ols(x, e, **kind).p_values[0] for kind in ERRORS.values()] for x, e in batches(fault)
    ]
    return dict(zip(ERRORS, (np.array(found) < 0.05).mean((0, 2)), strict=True))


@functools.cache
def findings(fault):
    found = []
    for x, e in batches(fault):
        y = x[:, None] + e
        diagnostics = sumsq.ols(x, y).diagnose(x, y)
        found.append([getattr(diagnostics, name).p_value for name in TESTS])
    return dict(zip(TESTS, (np.array(found) < 0.05).mean((0, 2)), strict=True))


def test_each_diagnostic_holds_its_level():
    assert list(findings("none").values()) == pytest.approx([0.05] * 4, abs=0.015)


@pytest.mark.parametrize(
    ("test", "fault"),
    list(
        zip(
            TESTS, ["autocorrelation", "unequal variances", "curvature", "heavy tails"], strict=True
        )
    ),
)
def test_each_diagnostic_finds_its_fault(test, fault):
    assert findings(fault)[test] > 0.95


def test_all_errors_hold_their_level_without_a_fault():
    assert list(false_alarms("none").values()) == pytest.approx([0.05] * 5, abs=0.02)


@pytest.mark.parametrize(
    ("fault", "remedy", "most"),
    [
        ("unequal variances", "HC1", 0.07),
        ("unequal variances", "HC3", 0.07),
        ("autocorrelation", "lags", 0.10),
        ("a panel", "clusters", 0.08),
    ],
)
def test_each_remedy(fault, remedy, most):
    assert false_alarms(fault)["classical"] > 0.12
    assert 0.035 < false_alarms(fault)[remedy] < most


@functools.cache
def anova_rates():
    groups = np.repeat([0, 1, 2], [10, 20, 40])
    y = np.random.RandomState(0).standard_normal((70, 4000)) * np.array([4, 2, 1])[groups, None]
    return [
        (sumsq.anova(y, groups, equal_var=same).p_value < 0.05).mean() for same in (True, False)
    ]


def test_welch_holds_its_level():
    assert anova_rates()[0] > 0.12
    assert anova_rates()[1] == pytest.approx(0.05, abs=0.015)


def test_the_manual_has_these_rates():
    page = (ROOT / "docs" / "regression.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([a-z ]+) ((?:\| [\d.]+% )+)\|$", page, re.MULTILINE)
    assert len(rows) == 9
    for fault, cells in rows:
        quoted = [float(x) / 100 for x in re.findall(r"[\d.]+", cells)]
        rates = false_alarms(fault) if len(quoted) == len(ERRORS) else findings(fault)
        assert quoted == pytest.approx(list(rates.values()), abs=6e-4)
    assert all(f"{rate:.1%}" in page for rate in anova_rates())
