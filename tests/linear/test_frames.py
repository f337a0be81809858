"""Factors, missing values, terms, and designs that lack rank."""

import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
from backends import only
from exact import assert_close

import sumsq
from sumsq._linear import factor, shares

pd, sm = pytest.importorskip("pandas"), pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

PANEL = sm.datasets.grunfeld.load_pandas().data.astype({"year": int}).astype({"year": "category"})
PANEL["firm"] = PANEL["firm"].astype(str)
COLUMNS, Y = ["value", "firm", "capital", "year"], PANEL["invest"]


def peer_of(columns, data=PANEL):
    return smf.ols("invest ~ " + " + ".join(["1", *columns]), data)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_panel_with_factors(library):
    x = PANEL[COLUMNS]
    if library != "pandas":
        x = pytest.importorskip("pyarrow").table(x)
    if library == "polars":
        polars = pytest.importorskip("polars")
        x = polars.from_arrow(x).with_columns(polars.col("year").cast(str))
    fit, peer = pickle.loads(pickle.dumps(sumsq.ols(x, Y))), peer_of(COLUMNS).fit()
    frame = fit.to_frame().rename({"intercept": "Intercept"})
    for ours, theirs in (("coef", peer.params), ("p_value", peer.pvalues)):
        theirs = theirs.rename(lambda name: name.replace("[T.", "["))
        assert_close(frame[ours], theirs[frame.index], 1e-7)
    assert_close(fit.predict(x[100:130]), peer.fittedvalues[100:130], 1e-8)
    table, found = sm.stats.anova_lm(peer, typ=2).loc[COLUMNS], fit.by_term().to_frame()
    assert list(found.index) == COLUMNS
    assert_close(found[["ess", "df_model", "f", "p_value"]], table.to_numpy(), 1e-8)
    assert_close(fit.diagnose(x, Y).durbin_watson, sm.stats.durbin_watson(peer.resid), 1e-9)


def test_a_panel_clustered_by_firm():
    fit = sumsq.ols(PANEL[COLUMNS], Y, clusters=PANEL["firm"])
    groups = {"groups": PANEL["firm"].factorize()[0]}
    peer = peer_of(COLUMNS).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    names = ["value", "capital"]
    assert_close(fit.to_frame().loc[names, "p_value"], peer.pvalues[names], 1e-7)
    assert np.isnan(fit.by_term().f).tolist() == [False, True, False, True]


@only("numpy", "torch-autograd", "dask")
def test_shares_go_by_term(xp):
    r2 = {
        frozenset(own): peer_of(own).fit().rsquared
        for size in range(5)
        for own in itertools.combinations(COLUMNS, size)
    }

    def gains(order):
        steps = np.diff([r2[frozenset(order[:k])] for k in range(5)])
        return [steps[order.index(name)] for name in COLUMNS]

    expected = np.mean([gains(order) for order in itertools.permutations(COLUMNS)], 0)
    other = pd.Categorical(PANEL["firm"], sorted(set(PANEL["firm"]))[::-1])
    for x, elements in ((PANEL[COLUMNS], 2**25), (PANEL[COLUMNS].assign(firm=other), 1)):
        fit = xp.call(sumsq.ols, x, Y.to_numpy())
        with mock.patch.object(shares, "_ELEMENTS", elements):
            assert_close(xp.to_numpy(fit.shares()), expected, 1e-9)
        assert_close(xp.to_numpy(fit.shares("sequential")), gains(COLUMNS), 1e-9)
    assert_close(fit.to_frame().groupby("term")["share"].sum()[COLUMNS], expected, 1e-9)


def test_terms_by_name_and_position_and_nested_factors():
    data = PANEL.assign(initial=PANEL["firm"].str[0])
    fit = sumsq.ols(data[[*COLUMNS, "initial"]], Y, terms={"size": ["value", 2]})
    found, full = fit.by_term().to_frame(), peer_of(COLUMNS).fit()
    assert list(found.index) == ["size", "firm", "year", "initial"]
    assert found.loc["initial", "df_model"] == 0
    for term, rest in (("size", ["firm"]), ("firm", ["value", "capital", "initial"])):
        expected = full.compare_f_test(peer_of([*rest, "year"], data).fit())
        assert_close(found.loc[term, ["f", "p_value", "df_model"]], expected, 1e-8)


def test_dummies_that_add_up_to_a_constant_count_once_in_a_diagnosis():
    x = pd.get_dummies(PANEL[["value", "firm"]], dtype=float)
    found, peer = sumsq.ols(x, Y, intercept=False).diagnose(x, Y), peer_of(["value", "firm"]).fit()
    expected = sm.stats.het_breuschpagan(peer.resid, peer.model.exog)[:2]
    assert_close([found.breusch_pagan.statistic, found.breusch_pagan.p_value], expected, 1e-8)


def test_missing_values():
    data = PANEL.copy()
    data.loc[data["firm"] == "American Steel", "invest"] = np.nan  # the first level
    data.loc[3, "value"], data.loc[30, "firm"], data.loc[50, "year"] = np.nan, None, np.nan
    x, y = data[COLUMNS], data["invest"]
    fit, peer = sumsq.ols(x, y, nan_policy="omit"), peer_of(COLUMNS, data.dropna()).fit()
    assert_close(fit.to_frame().loc["firm[IBM]", "t"], peer.tvalues["firm[T.IBM]"], 1e-9)
    assert "197 samples (23 left out)" in str(fit)
    assert_close(fit.diagnose(x, y).durbin_watson, sm.stats.durbin_watson(peer.resid), 1e-9)
    assert np.isnan(fit.predict(x[:60])).nonzero()[0].tolist() == [3, 30, 50]
    with pytest.raises(ValueError, match=r"'firm' .*'American Steel'"):
        fit.predict(x)
    assert "values in value, invest:" in str(sumsq.ols(data[["capital", "value"]], y))
    fit = sumsq.ols(PANEL["value"], Y, clusters=data["firm"], nan_policy="omit")
    assert "219 samples (1 left out)" in str(fit)


@pytest.mark.parametrize(
    ("more", "terms", "message"),
    [
        ({"day": pd.date_range("2000", periods=220)}, None, "'day' .*dates"),
        ({"day": pd.date_range("2000", periods=220).date}, None, "'day' .*dates"),
        ({"id": [f"row {k}" for k in range(220)]}, None, "'id' .*220 levels"),
        ({}, ["value"], "a dict"),
        ({}, {"a": ["price"]}, "'price', which x lacks"),
        ({}, {"a": [4]}, "which x lacks"),
        ({}, {"a": "value", "b": [0, 1]}, "repeats"),
        ({}, {"a": []}, "no columns"),
        ({}, {"value": "firm"}, "rename"),
    ],
)
def test_bad_columns_and_terms(more, terms, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sumsq.ols(PANEL[COLUMNS].assign(**more), Y, terms=terms)


@pytest.mark.parametrize("columns", [slice(2), [2, 0], np.array([2, 0]), {0: "", 2: ""}.keys()])
def test_ols_and_partition_read_terms_alike(columns):
    """Names go before positions, but a slice is always of positions."""
    *x, y = np.random.default_rng(0).normal(size=(4, 30))
    frame, terms = pd.DataFrame(np.column_stack(x), columns=[2, 0, 1]), {"t": columns, "u": 1}
    plain = frame.to_numpy(), {"t": [0, 1], "u": [2]}
    for results in (
        lambda x, terms: sumsq.ols(x, y, terms=terms).by_term().f,
        lambda x, terms: list(sumsq.ridge(x, y, 1).partition(terms).values()),
    ):
        assert_close(results(frame, terms), results(*plain), 1e-12)


def test_users_text_stays_text():
    x = pd.DataFrame({"<b>": list("ab" * 5)})
    fit = sumsq.ols(x, pd.Series(np.arange(10.0) ** 2, name="<i>"))
    assert not any(tag in fit._repr_html_() + fit.by_term()._repr_html_() for tag in ("<b>", "<i>"))


def test_spanned_columns_among_many():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((300, 150)), rng.standard_normal(300)
    x[:, 70], x[:, 140], x[:, 101] = x[:, 3], x[:, 130] - x[:, 5], x[:, 100] + 1e-4 * x[:, 101]
    fit, spanned = sumsq.ols(x, y), [70, 140]
    assert np.isnan(fit.t).nonzero()[0].tolist() == spanned
    peer = sm.OLS(y, sm.add_constant(np.delete(x, spanned, 1))).fit()
    assert_close(np.delete(fit.t, spanned), peer.tvalues[1:], 1e-9, 1)


def test_few_rows_of_many_columns_need_no_qr():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((400, 80)) + 9, 1.0 + np.arange(400) % 3
    y = x.sum(1) + 1e-3 * rng.standard_normal(400)
    with mock.patch.object(factor, "by_blocks", side_effect=AssertionError):
        fit = sumsq.ols(x, y, weights=weights)
    assert_close(fit.t, sm.WLS(y, sm.add_constant(x), weights).fit().tvalues[1:], 1e-9)


def test_without_an_intercept_a_factor_keeps_its_first_level():
    x = pd.DataFrame({"s": list("ppqqrr")})
    fit = sumsq.ols(x, [10, 11, 20, 21, 30, 31], intercept=False)
    assert_close(fit.predict(x), np.repeat([10.5, 20.5, 30.5], 2), 1e-12)


def test_a_flag_whose_other_level_is_blank_does_not_vanish():
    x = pd.DataFrame({"a": np.arange(6.0), "flag": ["y", None] * 3})
    with pytest.raises(ValueError, match="flag"):
        sumsq.ols(x, [11, 2, 13, 4, 15, 6.5])


def test_an_integer_column_leaves_float32_columns_their_rounding():
    u, v, y = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
    x = pd.DataFrame({"u": u, "v": v, "both": u + v, "step": np.arange(200)})
    assert sumsq.ols(x, y).rank == 4


@pytest.mark.parametrize("columns", ["a", {"a"}, [0, 1]])
def test_a_term_takes_every_column_of_its_name(columns):
    *x, y = np.random.default_rng(0).normal(size=(4, 30))
    frame = pd.DataFrame(np.column_stack(x), columns=list("aab"))
    assert sumsq.ols(frame, y, terms={"t": columns}).by_term().df_model.tolist() == [2, 1]
