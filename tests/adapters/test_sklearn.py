"""The drop-in scores, against scikit-learn's own, and under its own tests."""

import inspect
import re

import numpy as np
import pytest
from processes import run_python

theirs = pytest.importorskip("sklearn.metrics")

import sumsq.sklearn as ours  # noqa: E402

each_score = pytest.mark.parametrize("name", ours.__all__)
RNG = np.random.default_rng(0)
Y, PRED, WEIGHTS = RNG.standard_normal((12, 3)), RNG.standard_normal((12, 3)), RNG.random(12)
CONSTANT = np.column_stack([Y[:, 0], np.ones(12), np.ones(12)])


@pytest.mark.slow
def test_scikit_learn_s_own_tests(tmp_path):
    script = f"""
        import pytest, sklearn.metrics, sumsq.sklearn
        calls = []
        score = sumsq.sklearn._score
        sumsq.sklearn._score = lambda *arguments: calls.append(1) or score(*arguments)
        for name in sumsq.sklearn.__all__:
            setattr(sklearn.metrics, name, getattr(sumsq.sklearn, name))
        package = "sklearn.metrics.tests"
        code = pytest.main([
            "-q", "-pno:cacheprovider", "--noconftest", "-psklearn.conftest",
            "--rootdir={tmp_path}", "-c/dev/null",
            "--pyargs", package + ".test_regression", package + ".test_common",
            "-k", "(test_regression.py or r2_score or explained_variance) and not cupy",
        ])
        print("calls", len(calls))
        raise SystemExit(code)
    """
    printed = run_python(script, SCIPY_ARRAY_API="1", PYTEST_ADDOPTS="")
    assert int(re.search(r"(\d+) passed", printed)[1]) > 50
    assert int(re.search(r"calls (\d+)", printed)[1]) > 200


@each_score
def test_the_signature(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert described(ours) == described(theirs)


@each_score
@pytest.mark.parametrize(
    "multioutput", ["raw_values", "uniform_average", "variance_weighted", [1, 2, 3]], ids=str
)
@pytest.mark.parametrize("force_finite", [True, False])
def test_results_and_types(name, multioutput, force_finite):
    matched = np.column_stack([PRED[:, :2], np.ones(12)])
    for y, pred, weights in [
        (Y, PRED, None),
        (Y.tolist(), PRED.tolist(), list(WEIGHTS * (np.arange(12) > 2))),
        (np.float32(Y), np.float32(PRED), None),
        (np.int32(Y * 9), np.float32(PRED), np.arange(12)),
        (CONSTANT, matched, None),
        (np.ones((12, 3)), matched, None),
    ]:
        options = {
            "sample_weight": weights,
            "multioutput": multioutput,
            "force_finite": force_finite,
        }
        with np.errstate(all="ignore"):
            expected = getattr(theirs, name)(y, pred, **options)
        found = getattr(ours, name)(y, pred, **options)
        assert (type(found), np.result_type(found)) == (type(expected), np.result_type(expected))
        np.testing.assert_allclose(
            found, expected, 1e-5 if np.asarray(pred).itemsize == 4 else 1e-12, 1e-6
        )


@each_score
@pytest.mark.parametrize(
    "change",
    [
        {"y_pred": PRED[1:]},
        {"y_pred": PRED[:, 1:]},
        {"y_pred": PRED + np.nan},
        {"y_true": np.where(Y > 1, np.inf, Y)},
        {"y_true": np.r_[Y[:1] * np.nan, Y[1:]], "sample_weight": np.arange(12)},
        {"y_true": Y[:0], "y_pred": Y[:0]},
        {"y_true": Y[:, :0], "y_pred": Y[:, :0]},
        {"y_true": Y[..., None], "y_pred": Y[..., None]},
        {"y_true": Y * 1j},
        {"y_true": [["a"] * 3] * 12},
        {"y_true": None},
        {"sample_weight": WEIGHTS[1:]},
        {"sample_weight": WEIGHTS * 0},
        {"multioutput": "mean"},
        {"multioutput": [1, 2]},
        {"force_finite": "yes"},
    ],
    ids=lambda change: "-".join(change),
)
def test_the_same_errors(name, change):
    arguments = {"y_true": Y, "y_pred": PRED} | change
    with pytest.raises((ValueError, TypeError, ZeroDivisionError)) as expected:
        getattr(theirs, name)(**arguments)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        getattr(ours, name)(**arguments)


@each_score
@pytest.mark.parametrize("weights", [abs(Y), WEIGHTS * np.nan], ids=["2-D", "NaN"])
def test_weights_that_only_later_releases_refuse(name, weights):
    def score(module):
        return getattr(module, name)(Y, PRED, sample_weight=weights)

    try:
        expected = score(theirs)
    except ValueError as error:
        expected = re.escape(str(error))
    if isinstance(expected, float) and np.isfinite(weights).all():
        np.testing.assert_allclose(score(ours), expected, 1e-12)
    else:
        with pytest.raises(
            ValueError, match=expected if type(expected) is str else "sample_weight"
        ):
            score(ours)


@each_score
def test_a_negative_weight_is_refused_under_its_own_name(name):
    with pytest.raises(ValueError, match="sample_weight"):
        getattr(ours, name)(Y, PRED, sample_weight=np.r_[-0.1, WEIGHTS[1:]])


@each_score
def test_labels_pair_by_position_unless_they_are_the_same_in_another_order(name):
    pd = pytest.importorskip("pandas")
    y = pd.DataFrame(Y, range(100, 112), list("abc"))
    pred, weights = (
        pd.DataFrame(PRED, range(105, 117), list("bcd")),
        pd.Series(WEIGHTS, y.index * 2),
    )
    found = [getattr(m, name)(y, pred, sample_weight=weights) for m in (ours, theirs)]
    np.testing.assert_allclose(*found, 1e-12)
    for change in (
        {"y_pred": y[::-1]},
        {"y_pred": y[list("cab")]},
        {"sample_weight": pd.Series(WEIGHTS, y.index[::-1])},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(change))}.*order"):
            getattr(ours, name)(**{"y_true": y, "y_pred": PRED} | change)


@each_score
def test_other_containers_pair_by_position(name):
    xr, pl = pytest.importorskip("xarray"), pytest.importorskip("polars")
    for y, pred in [
        (xr.DataArray(Y[:, 0], {"t": range(12)}), xr.DataArray(PRED[:, 0], {"t": range(3, 15)})),
        (pl.DataFrame(Y, list("abc")), pl.DataFrame(PRED, list("bcd"))),
    ]:
        np.testing.assert_allclose(*(getattr(m, name)(y, pred) for m in (ours, theirs)), 1e-12)


@each_score
@pytest.mark.parametrize("shape", [(9000, 3), (70_000, 3), (3, 70_000)], ids=str)
def test_large_inputs(name, shape):
    y, pred = np.random.default_rng(0).standard_normal((2, *shape))
    found = [getattr(m, name)(y, pred, multioutput="raw_values") for m in (ours, theirs)]
    np.testing.assert_allclose(*found, 1e-9, 1e-12)


@each_score
@pytest.mark.parametrize("y", [[1], [[1]], np.array(["1"], object)], ids=str)
@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average"])
def test_one_sample_warns(name, y, multioutput):
    from sklearn.exceptions import UndefinedMetricWarning

    with pytest.warns(UndefinedMetricWarning, match="two samples"):
        assert np.isnan(getattr(ours, name)(y, [2], multioutput=multioutput))


@each_score
def test_one_sample_with_a_weight_is_perfect_only_if_it_is_right(name):
    arguments = ([[1, 1], [5, 7]], [[1, 2], [0, 0]])
    options = {"sample_weight": [1, 0], "multioutput": "raw_values"}
    expected = theirs.r2_score(*arguments, **options).tolist()
    assert getattr(ours, name)(*arguments, **options).tolist() == expected == [1, 0]


@each_score
def test_in_model_selection(name):
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, cross_val_score

    x, y = load_diabetes(return_X_y=True)
    scorers = [theirs.make_scorer(getattr(module, name)) for module in (ours, theirs)]
    np.testing.assert_allclose(*(cross_val_score(Ridge(), x, y, scoring=s) for s in scorers), 1e-12)
    searches = [GridSearchCV(Ridge(), {"alpha": [0.01, 1]}, scoring=s) for s in scorers]
    weights = 1 + np.arange(len(y)) % 3
    scores = [s.fit(x, y, sample_weight=weights).cv_results_["mean_test_score"] for s in searches]
    np.testing.assert_allclose(*scores, 1e-12)
