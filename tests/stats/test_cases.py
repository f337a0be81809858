"""Inputs with known answers: the cases in `data/`, and NIST's certified sums."""

import json
import re

import exact
import numpy as np
import pytest
from exact import assert_close
from shared import DATA, ROOT, needs

import sumsq

_FILE = ROOT / "tests" / "data" / "cases.json"
CASES = json.loads(_FILE.read_text(encoding="utf-8"))
LARGE = 70_000  # elements, enough for every engine that serves only large inputs


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def arrays_of(case, repeat):
    def tile(x, dtype=None):
        if dtype == "bfloat16":
            dtype = pytest.importorskip("ml_dtypes").bfloat16
        x = np.array(x).astype(dtype) if dtype else np.array(x)
        return np.tile(x, (repeat,) + (1,) * (x.ndim - 1))

    options = {
        name: (tuple(x) if name == "axis" else tile(x)) if isinstance(x, list) else x
        for name, x in case["options"].items()
    }
    return tile(case["y_true"], case["dtype"]), tile(case["y_pred"], case["pred_dtype"]), options


def expected_of(case, xp):
    """The case's answers; or exact ones for its values in float32, where they do not fit."""
    y, pred, options = arrays_of(case, 1)
    if all(np.array_equal(x, x.astype(xp.working), equal_nan=True) for x in (y, pred)):
        return case["expected"]
    if "weights" in options:
        options["weights"] = options["weights"][:, None]
    return exact.decompose(y, pred, working=xp.working, **options)


def assert_matches(found, expected, repeat, tolerance):
    assert_close(found["fvu"], expected["fvu"], tolerance)
    if "tss" in expected:
        tss, ess, rss = (repeat * np.array(expected[name]) for name in ("tss", "ess", "rss"))
        assert_close(found["tss"], tss, tolerance)
        assert_close(found["rss"], rss, tolerance)
        assert_close(found["ess"], ess, tolerance, tss + rss)
        assert_close(found["cross"], tss - ess - rss, tolerance, tss + rss)


@each([case for case in CASES if "raises" not in case])
class TestAnswers:
    @pytest.mark.parametrize("size", [1, LARGE])
    def test_one_call(self, xp, case, size):
        repeat = max(case["repeat"], size // np.size(case["y_true"]))
        y, pred, options = arrays_of(case, repeat)
        expected = expected_of(case, xp)
        assert_matches(xp.decompose(y, pred, **options), expected, repeat, xp.tolerance)
        assert_close(xp.fvu(y, pred, **options), expected["fvu"], xp.tolerance)

    def test_two_batches(self, xp, case):
        y, pred, options = arrays_of(case, case["repeat"])
        report = {name: options.pop(name) for name in ("baseline", "pooled") if name in options}
        first, second = (
            xp.moments(
                y[part],
                pred[part],
                **{k: x[part] if isinstance(x, np.ndarray) else x for k, x in options.items()},
            )
            for part in (slice(len(y) // 2), slice(len(y) // 2, None))
        )
        found = xp.attributes(first.merge(second).decompose(**report))
        assert_matches(found, expected_of(case, xp), case["repeat"], xp.tolerance)


@each([case for case in CASES if "expected" not in case])
@pytest.mark.parametrize("repeat", [1, LARGE // 8])
def test_errors(xp, case, repeat):
    y, pred, options = arrays_of(case, repeat)
    if "weights" in options and not xp.checks_values:
        assert np.isnan(xp.fvu(y, pred, **options))
    else:
        with pytest.raises({"ValueError": ValueError, "TypeError": TypeError}[case["raises"]]):
            xp.decompose(y, pred, **options)


MODELS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda x, b: b[0] * -np.expm1(-b[1] * x),
    "Eckerle4": lambda x, b: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Misra1a": lambda x, b: b[0] * -np.expm1(-b[1] * x),
    "Thurber": lambda x, b: np.polyval(b[3::-1], x) / np.polyval([*b[:3:-1], 1], x),
}


@needs("nist")
@pytest.mark.parametrize("name", MODELS)
def test_certified_rss(xp, name):
    text = (DATA / "nist" / "nonlinear" / f"{name}.dat").read_text()
    parameters = [float(x) for x in re.findall(r"^ +b\d = +\S+ +\S+ +(\S+)", text, re.MULTILINE)]
    certified = float(re.search(r"Residual Sum of Squares: +(\S+)", text)[1])
    y, x = np.loadtxt(text.splitlines()[60:], unpack=True)
    pred = MODELS[name](x, parameters)
    if xp.working is np.float32:  # which holds the residuals to seven digits, but not y
        y, pred = y - pred, np.zeros_like(y)
    rss = xp.to_numpy(xp.call(sumsq.decompose, y, pred).rss)
    assert_close(rss, certified, max(1e-9, xp.tolerance))


def test_the_manual_s_table_of_cases():
    page = (ROOT / "docs" / "migrating.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| (\S+) \|.*\|.*\|.*\|$", page, re.MULTILINE)
    assert len(rows) > 10
    for name, shown in rows:
        (case,) = (case for case in CASES if case["name"] == name)
        assert (shown == "error") == ("raises" in case)
        if shown != "error":
            assert_close(float(shown), 1 - np.ravel(case["expected"]["fvu"])[0], 5e-4, 1)
