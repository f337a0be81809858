"""The remedies that errors name work, and what `help` and the tables say is true."""

import doctest
import importlib
import inspect
import re
import socket

import exact
import numpy as np
import pytest
from exact import assert_close

import sumsq

pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))

RNG = np.random.default_rng(0)
Y, PRED = RNG.integers(0, 50, (2, 4, 4, 3)).astype(float)  # batch, token, feature
LABELS = np.array([0, 1, 1, 0])


def message_of(call, *arguments, **options):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("axis", [(0, 1), (1, 0)])
@pytest.mark.parametrize("along", [0, 1])
def test_options_broadcast_over_the_sample_axes(xp, axis, along):
    labels = np.expand_dims(LABELS, 1 - axis.index(along))
    weights = np.expand_dims(LABELS + 1.0, (1 - along, 2))
    expected = exact.decompose(Y, PRED, axis=(0, 1), weights=weights)["fvu"]
    assert_close(xp.fvu(Y, PRED, axis=axis, weights=labels + 1.0), expected, xp.tolerance)
    parts = [[x.compress(k == LABELS, along) for x in (Y, PRED)] for k in (0, 1)]
    expected = np.array([exact.decompose(*part, axis=(0, 1))["fvu"] for part in parts])
    assert_close(xp.fvu(Y, PRED, axis=axis, groups=labels, num_groups=2), expected, xp.tolerance)
    assert_close(xp.fvu(Y, PRED, axis=axis, where=labels), expected[1], xp.tolerance)


@pytest.mark.parametrize("name", ["weights", "where", "groups", "clusters"])
def test_each_hint_on_a_shape_names_the_axis_that_it_gives(name):
    def call(**option):
        function = sumsq.fvu if name == "groups" else sumsq.interval
        found = function(Y, PRED, axis=(0, 1), **option)
        return np.array(found if name == "groups" else found[:4])

    values = np.array([0, 1, 1, 1] if name == "where" else [1, 2, 3, 2])
    hints = re.findall(r"axis (\d) of y_true, pass ([^;]+)", message_of(call, **{name: values}))
    assert [axis for axis, _ in hints] == ["0", "1"]
    for axis, remedy in hints:
        meant = np.broadcast_to(np.expand_dims(values, 1 - int(axis)), (4, 4))
        assert_close(call(**{name: eval(remedy, {name: values})}), call(**{name: meant}), 1e-12)


FRAME = pd.DataFrame(Y[0], list("abcd"), list("uvw"))
FIELD = xr.DataArray(FRAME, dims=("time", "site"))


@pytest.mark.parametrize(
    ("y_true", "y_pred"),
    [
        (FRAME, FRAME[::-1]),
        (FRAME, FRAME[list("wuv")]),
        (FRAME[:3], FRAME[1:]),
        (FRAME, FIELD[::-1]),
        (FRAME, FIELD[:, ::-1]),
        (FIELD, FRAME[::-1]),
        (FIELD, FRAME[list("wuv")]),
        (FIELD, FIELD[::-1]),
        (FIELD, FIELD.T),
        (FIELD[:3], FIELD[1:]),
        (FIELD[:3], FIELD),
        (FRAME, pl.DataFrame(Y[0], list("uvw"))[list("wuv")]),
        (pl.DataFrame(Y[0], list("uvw")), FRAME[list("wuv")]),
    ],
)
def test_each_way_to_align_gives_a_perfect_forecast_its_score(y_true, y_pred):
    message = message_of(sumsq.fvu, y_true, y_pred)
    remedy = re.search(r"position: (?:pass|keep .* with) (.*?)(, or pass|$)", message)[1]
    found = eval(remedy, {"y_true": y_true, "y_pred": y_pred, "xarray": xr})
    assert not np.any(sumsq.fvu(*(found if isinstance(found, tuple) else (y_true, found))))
    if y_true.shape == y_pred.shape:
        expected = exact.decompose(np.asarray(y_true), np.asarray(y_pred))["fvu"]
        assert_close(sumsq.fvu(y_true, y_pred.to_numpy()), expected, 1e-12)


def test_the_remedy_for_a_baseline_of_groups_beside_as_many_columns():
    y, pred, groups = Y[0, :, :2], PRED[0, :, :2], list("abab")
    baseline = pd.Series({"b": 7.0, "a": 5.0})
    remedy = message_of(sumsq.fvu, y, pred, groups=groups, baseline=baseline).split("pass ")[1]
    expected = [exact.decompose(y[k::2], pred[k::2], baseline=5 + 2 * k)["fvu"] for k in (0, 1)]
    assert_close(sumsq.fvu(y, pred, groups=groups, baseline=eval(remedy)), expected, 1e-12)


def test_the_remedy_for_a_factor():
    x, y = pd.DataFrame({"job": pd.Categorical([1, 1, 2, 2, 3, 3])}), [0, 0, 5, 5, 0, 0]
    predict = sumsq.ols([0, 0, 1, 1, 2, 2], y).predict
    remedy = re.search(r"pandas\S+ \S+", message_of(predict, x))[0]
    assert sumsq.ols(eval(remedy, {"pandas": pd, "x": x}), y).anova.r2 == pytest.approx(1)


STATE = sumsq.moments(Y[0], PRED[0], groups=LABELS, num_groups=2)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (sumsq.anova, {"y": 1.0, "groups": LABELS}),
        (sumsq.anova, {"y": Y[0], "groups": LABELS[:3]}),
        (sumsq.anova, {"y": Y[0], "groups": np.ones((4, 3), int)}),
        (sumsq.anova, {"y": Y[0], "groups": LABELS, "weights": np.ones(3)}),
        (sumsq.anova, {"y": Y[0], "groups": list("abab"), "num_groups": 2}),
        (sumsq.compare, {"y_true": Y[0], "pred_a": Y[0], "pred_b": Y}),
        (sumsq.interval, {"y_true": Y[0], "y_pred": Y[0], "clusters": Y[0]}),
        (sumsq.ols, {"x": FRAME, "y": FRAME[::-1]}),
        (STATE.decompose, {"baseline": np.ones(5)}),
        (STATE.decompose, {"pooled": (0,)}),
    ],
)
def test_no_message_names_an_argument_that_the_call_lacks(call, arguments):
    pattern = r"\b(y_true|y_pred|num_groups|num_clusters|groups|clusters|weights|axis(?==))\b"
    named = re.findall(pattern, message_of(call, **arguments))
    assert set(named) <= set(inspect.signature(call).parameters)


@pytest.mark.parametrize("y", [Y[0, :, 0], Y[0]])
def test_the_table_of_an_f_test_says_that_it_is_partial(y):
    larger, smaller = (sumsq.ols(PRED[0, :, :k], y) for k in (2, 1))
    assert "total and R2 are partial" in str(larger.f_test(smaller))
    assert "partial" not in str(larger)


def test_a_fit_prints_in_every_library(xp):
    fit = xp.call(sumsq.ols, np.arange(4.0), np.array([1.0, 3, 4, 8]))
    assert float(str(fit).splitlines()[2].split()[1]) == pytest.approx(2.2, 1e-5)


METHODS = {
    sumsq.Moments: ("empty_like", "merge", "reduce", "decompose", "to_dict", "from_dict"),
    sumsq.Fit: ("predict", "f_test", "shares", "conf_int", "by_term", "diagnose", "to_frame"),
    sumsq.Anova: ("to_frame",),
    sumsq.Diagnostics: ("to_frame",),
}


@pytest.mark.parametrize(
    "function",
    [getattr(sumsq, name) for name in sumsq.__all__ if name.islower()]
    + [getattr(owner, name) for owner, names in METHODS.items() for name in names],
)
def test_help_explains_every_argument(function):
    text = inspect.getdoc(function)
    explained = re.findall(r"^    \*?([a-z_]+): ", text.split("Returns:")[0], re.MULTILINE)
    assert explained == [name for name in inspect.signature(function).parameters if name != "self"]
    assert_example_runs(function)


@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=pytest.mark.backend(name)) for name in ("jax", "torch")]
)
def test_the_examples_of_all_reduce(library, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    assert_example_runs(importlib.import_module(f"sumsq.{library}").all_reduce)


def assert_example_runs(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0
