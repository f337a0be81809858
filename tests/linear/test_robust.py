"""Robust errors, tests by term and diagnostics, against statsmodels on its own data sets."""

import functools
import tracemalloc
import warnings
from unittest import mock

import numpy as np
import pytest
from backends import BACKENDS, only, parameters
from exact import assert_close

import sumsq
from sumsq._linear.rows import Pass

sm = pytest.importorskip("statsmodels.api")
influence = pytest.importorskip("statsmodels.stats.outliers_influence")

SLOW = ("jax32-jit", "jax64-jit")
OTHERS = ("strict64", "strict32", "dask", "jax32", "torch", "torch-autograd")
everywhere = pytest.mark.parametrize(
    "xp",
    parameters(
        [b for b in BACKENDS if b.name in ("numpy", *OTHERS, *SLOW, "cupy", "torch-cuda")], SLOW
    ),
    indirect=True,
)

MACRO = sm.datasets.macrodata.load_pandas().data
X = np.float64(MACRO[["unemp", "tbilrate", "realinv"]].to_numpy(np.float32))
Y = np.float64(MACRO[["infl", "m1"]].to_numpy(np.float32))
YEARS, WEIGHTS = MACRO["year"].to_numpy(np.int32), 1.0 + np.arange(203) % 3
KEEP = (np.arange(203) % 7 > 0) & ((YEARS < 1970) | (YEARS > 1979))
KINDS = {"HC1": {"cov": "HC1"}, "HC3": {"cov": "HC3"}, "lags": {"lags": 5}}
KINDS["clusters"] = {"clusters": YEARS}


def tolerance(xp):
    return 1e-8 if xp.working is np.float64 else 2e-3


def robust(model, kind, labels=None):
    if kind == "lags":
        return model.fit(
            cov_type="HAC", cov_kwds={"maxlags": 5, "use_correction": True}, use_t=True
        )
    if kind == "clusters":
        return model.fit(cov_type="cluster", cov_kwds={"groups": labels}, use_t=True)
    return model.fit(cov_type=kind, use_t=True)


def whitened(x, y, weights, intercept=True):
    x = sm.add_constant(x) if intercept else x
    return sm.OLS(y * weights**0.5, x * weights[:, None] ** 0.5, hasconst=intercept)


def with_junk(x):
    return np.where(KEEP[:, None], x, np.nan)


@pytest.fixture
def short_blocks():
    fold = Pass.fold
    with mock.patch.object(Pass, "fold", lambda *given: fold(*given[:4], 2**40, 4)):
        yield


def grouped(*arguments, **options):
    return sumsq.ols(*arguments, terms={"rates": [0, 1]}, **options)


@everywhere
@pytest.mark.parametrize("kind", KINDS)
def test_robust_errors_with_weights_masks_and_targets(xp, kind):
    fit = xp.call(grouped, with_junk(X), with_junk(Y), weights=WEIGHTS, where=KEEP, **KINDS[kind])
    terms, anova = fit.by_term(), fit.anova
    ours = [fit.stderr, fit.intercept_stderr, *fit.conf_int(0.9), terms.f, anova.f, fit.t]
    ours = [xp.to_numpy(x) for x in (*ours, fit.p_values, terms.p_value)]
    for j in range(2):
        peer = robust(whitened(X[KEEP], Y[KEEP, j], WEIGHTS[KEEP]), kind, YEARS[KEEP])
        tests = [peer.f_test(np.eye(4)[rows]) for rows in ([1, 2], [3], [1, 2, 3])]
        theirs = [peer.bse[1:], peer.bse[0], *peer.conf_int(0.1)[1:].T]
        theirs += [[test.fvalue for test in tests[:2]], tests[2].fvalue, peer.tvalues[1:]]
        if xp.working is np.float64:
            theirs += [peer.pvalues[1:], [test.pvalue for test in tests[:2]]]
        for found, expected in zip(ours, theirs, strict=False):
            assert_close(found[..., j], expected, tolerance(xp))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("intercept", [True, False])
def test_robust_errors_beside_a_repeated_column(kind, intercept):
    fit = sumsq.ols(X[:, [0, 1, 0, 2]], Y[:, 0], intercept=intercept, **KINDS[kind])
    peer = robust(whitened(X, Y[:, 0], np.ones(203), intercept), kind, YEARS)
    assert_close(fit.stderr[[0, 1, 3]], peer.bse[-3:], 1e-9)
    assert np.isnan(fit.stderr[2])
    assert_close([fit.anova.f, fit.anova.p_value], [peer.fvalue, peer.f_pvalue], 1e-8)
    assert fit.by_term().df_model.tolist() == [0, 1, 0, 1]
    assert_close(fit.by_term().f[[1, 3]], peer.tvalues[-2:] ** 2, 1e-9)


def test_robust_errors_of_nearly_collinear_columns():
    data = sm.datasets.longley.load_pandas()
    peer = sm.OLS(data.endog, sm.add_constant((data.exog - data.exog.mean()) / data.exog.std()))
    assert_close(
        sumsq.ols(data.exog, data.endog, cov="HC1").t, robust(peer, "HC1").tvalues[1:], 1e-9
    )


def expected_diagnostics(x, y, weights, intercept):
    model = whitened(x, y, weights, intercept)
    peer, roots = model.fit(), weights**0.5
    fitted = peer.fittedvalues / roots
    fitted = fitted / fitted.std()
    larger = np.column_stack([model.exog, roots * fitted**2, roots * fitted**3])
    e, hat = peer.resid, peer.get_influence().hat_matrix_diag
    if (weights == 1).all():
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its tuple
            godfrey = sm.stats.acorr_breusch_godfrey(peer, 4)[:2]
    else:
        earlier = [np.r_[np.zeros(j), e[:-j]] for j in range(1, 5)]
        rss = sm.OLS(e, np.column_stack([model.exog, *earlier])).fit().ssr
        godfrey = [len(e) * (1 - rss / peer.ssr)]
    tss = weights @ (y - intercept * np.average(y, weights=weights)) ** 2
    return {
        "durbin_watson": [sm.stats.durbin_watson(e)],
        "breusch_godfrey": godfrey,
        "breusch_pagan": sm.stats.het_breuschpagan(e, sm.add_constant(x))[:2],
        "reset": sm.OLS(model.endog, larger).fit().compare_f_test(peer)[:2],
        "jarque_bera": sm.stats.jarque_bera(e)[:2],
        "loo_r2": [1 - ((e / (1 - hat)) ** 2).sum() / tss],
        "max_leverage": [hat.max()],
    }


def diagnosed(x, y, intercept=True, **options):
    return sumsq.ols(x, y, intercept=intercept, **options).diagnose(x, y, **options)


def assert_diagnosed(xp, found, keep, weights, intercept=True):
    frame = found.to_frame()
    for j in range(2):
        for name, values in expected_diagnostics(X[keep], Y[keep, j], weights, intercept).items():
            count = len(values) if xp.working is np.float64 else 1
            assert_close(frame.loc[(j, name)].to_numpy()[:count], values[:count], tolerance(xp))


@everywhere
def test_diagnostics_with_weights_masks_and_targets(xp):
    found = xp.call(diagnosed, with_junk(X), with_junk(Y), weights=WEIGHTS, where=KEEP)
    assert_diagnosed(xp, found, KEEP, WEIGHTS[KEEP])
    assert xp.to_numpy(found.reset.p_value).shape == (2,)


@only("numpy", "torch-autograd")
@pytest.mark.parametrize("intercept", [True, False])
def test_diagnostics(xp, intercept):
    assert_diagnosed(xp, xp.call(diagnosed, X, Y, intercept), ..., np.ones(203), intercept)


@only("numpy", "jax64-jit")
def test_lags_reach_across_blocks_and_gaps(xp, short_blocks):
    assert_diagnosed(xp, xp.call(diagnosed, X, Y, where=KEEP), KEEP, np.ones(KEEP.sum()))
    fit = xp.call(sumsq.ols, X, Y[:, 0], where=KEEP, lags=5)
    peer = robust(sm.OLS(Y[KEEP, 0], sm.add_constant(X[KEEP])), "lags")
    assert_close(xp.to_numpy(fit.stderr), peer.bse[1:], 1e-9)


@only("dask")
def test_lags_and_clusters_reach_across_short_chunks(xp):
    import dask.array

    x = dask.array.from_array(with_junk(X), ((0, 2, *[1] * 18, 3, 80, 100), 3))
    for kind in ("lags", "clusters"):
        fit = sumsq.ols(x, Y[:, 0], nan_policy="omit", **KINDS[kind])
        peer = robust(sm.OLS(Y[KEEP, 0], sm.add_constant(X[KEEP])), kind, YEARS[KEEP])
        assert_close(xp.to_numpy(fit.stderr), peer.bse[1:], 1e-9)
    assert f"({203 - KEEP.sum()} left out)" in str(fit)
    found = sumsq.ols(x, Y, nan_policy="omit").diagnose(x, Y)
    assert_diagnosed(xp, found, KEEP, np.ones(KEEP.sum()))


@only("numpy", "strict64", "dask", "jax32", "torch-autograd")
@pytest.mark.parametrize("intercept", [True, False])
def test_criteria_and_vif(xp, intercept):
    fit = xp.call(sumsq.ols, X, Y[:, 0], intercept=intercept, weights=WEIGHTS, where=KEEP)
    x, weights = X[KEEP], WEIGHTS[KEEP]
    peer = sm.WLS(Y[KEEP, 0], sm.add_constant(x) if intercept else x, weights).fit()
    found = [xp.to_numpy(x) for x in (fit.n, fit.r2, fit.adjusted_r2, fit.aic, fit.bic)]
    assert_close(found, [peer.nobs, peer.rsquared, peer.rsquared_adj, peer.aic, peer.bic], 1e-5)
    fits = [sm.WLS(x[:, j], sm.add_constant(np.delete(x, j, 1)), weights).fit() for j in range(3)]
    assert_close(xp.to_numpy(fit.vif), [1 / (1 - own.rsquared) for own in fits], tolerance(xp))


@only("dask")
def test_rows_that_dask_has_yet_to_count(xp):
    keep = xp.asarray(KEEP)
    fit = sumsq.ols(xp.asarray(X[:, 0])[keep], xp.asarray(Y[:, 0])[keep], nan_policy="omit", lags=5)
    peer = robust(sm.OLS(Y[KEEP, 0], sm.add_constant(X[KEEP, 0])), "lags")
    assert_close(xp.to_numpy(fit.stderr), peer.bse[1:], 1e-9)
    assert "(0 left out)" in str(fit)


@only("numpy", "dask")
@pytest.mark.parametrize("kind", ["lags", "diagnose"])
def test_the_second_pass_is_in_bounded_memory(xp, kind):
    rng = np.random.default_rng(0)
    if xp.family == "dask":
        import dask.array

        rng = dask.array.random.default_rng(0)
    options = {"chunks": 8000} if xp.family == "dask" else {}
    x, y = rng.random((400_000, 8), **options), rng.random(400_000, **options)
    xp.to_numpy(sumsq.ols(x, y).t)  # which may load a compiler
    tracemalloc.start()
    found = sumsq.ols(x, y, lags=3).t if kind == "lags" else diagnosed(x, y).loo_r2
    assert np.isfinite(xp.to_numpy(found)).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_vif_of_spanned_columns():
    vif = sumsq.ols(np.column_stack([X, X[:, 0], np.ones(203)]), Y).vif
    expected = [influence.variance_inflation_factor(sm.add_constant(X), j) for j in (2, 3)]
    assert_close(vif[1:3], expected, 1e-9)
    np.testing.assert_array_equal(vif[[0, 3, 4]], [np.inf, np.inf, np.nan])


@only("torch-autograd")
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_robust_errors(xp, kind):
    def loss(x):
        return sumsq.ols(x[:, [0, 1, 0, 2]], Y[:, 0], where=KEEP, **KINDS[kind]).t[1]

    x, step = with_junk(X), 1e-6 * np.random.default_rng(0).standard_normal(X.shape)
    (gradient,) = xp.gradients(loss, x)
    assert_close((gradient * step).sum(), (loss(x + step) - loss(x - step)) / 2, 1e-5)


@only("torch")
def test_no_value_is_read(xp):
    x, labels = xp.asarray(X).to("meta"), xp.asarray(YEARS).to("meta")
    for options in ({"cov": "HC3"}, {"lags": 2}, {"clusters": labels}):
        fit = grouped(x, x[:, 0], nan_policy="omit", **options)
        assert all(x.is_meta for x in (fit.t, fit.by_term().f, fit.anova.f, fit.vif, fit.aic))
    assert fit.diagnose(x, x[:, 0]).reset.statistic.is_meta


@only("jax32")
def test_host_columns_keep_their_digits_beside_float32(xp):
    import jax

    x, y = X + 2.0**30, xp.asarray(Y[:, 0])
    peer = robust(sm.OLS(Y[:, 0], sm.add_constant(x - 2.0**30)), "HC3")
    call = functools.partial(sumsq.ols, x, cov="HC3")
    for fit in (call(y), jax.jit(call)(y)):
        assert_close(xp.to_numpy(fit.t), peer.tvalues[1:], 1e-3)
        assert_close(fit.diagnose(x, y).durbin_watson, sm.stats.durbin_watson(peer.resid), 1e-3)


def test_what_is_undefined_is_nan():
    alone = np.column_stack([X, np.arange(203) == 5])
    assert "leverage 1" in str(sumsq.ols(alone, Y[:, 0], cov="HC3"))
    assert np.isnan(diagnosed(alone, Y[:, 0]).loo_r2)
    assert np.isnan(diagnosed(YEARS > 1980, Y[:, 0]).reset.statistic)
    assert np.isnan(sumsq.ols(X, Y[:, 0], clusters=YEARS % 3).anova.f)
    assert np.isnan(diagnosed(X, X @ [1 / 3, 0.1, 7]).jarque_bera.statistic)
    one_each = sumsq.ols(YEARS > 1980, Y[:, 0], clusters=YEARS > 1980)
    assert np.isnan([one_each.t[0], one_each.anova.f, one_each.by_term().f[0]]).all()


def test_the_tables_say_what_was_done():
    fit = sumsq.ols(X, MACRO["infl"])
    assert "target infl, 203 samples\nclassical errors, which assume" in str(fit)
    assert "autocorrelation: pass lags=" in str(fit.diagnose(X, MACRO["infl"]))
    assert "errors: clustered, 51 clusters" in str(sumsq.ols(X, Y, clusters=YEARS))
    assert "(Newey-West, 5 lags), on 3 and 199 df" in str(sumsq.ols(X, Y[:, 0], lags=5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sumsq.ols(X, Y, cov="HC2"), "cov must be"),
        (lambda: sumsq.ols(X, Y, cov="HC1", lags=0), "at most one"),
        (lambda: sumsq.ols(X, Y, lags=-1), "0 or more"),
        (lambda: sumsq.ols(X, Y, lags=203), "203 rows"),
        (lambda: sumsq.ols(X, Y, lags=2.0), "an int"),
        (lambda: sumsq.ols(X, Y, nan_policy="drop"), "nan_policy"),
        (lambda: sumsq.ols(X, Y, clusters=YEARS[1:]), "a row for each"),
        (lambda: sumsq.ols(X, Y, clusters=YEARS * 0), "at least two"),
        (lambda: sumsq.ols(X, Y, clusters=np.where(KEEP, YEARS, np.nan)), "missing label"),
        (lambda: sumsq.ols(X, Y, clusters=[None, *YEARS[1:]]), "missing label"),
        (lambda: sumsq.ols(X, Y, lags=1).f_test(sumsq.ols(X[:, 0], Y)), "by_term"),
        (lambda: sumsq.ols(X, Y).conf_int(95), "between 0 and 1"),
        (lambda: sumsq.ols(X, Y).diagnose(X, Y[::-1]), "not the samples"),
        (lambda: sumsq.ols(X, Y, where=KEEP).diagnose(X, Y), "not the samples"),
        (lambda: sumsq.ols(X, Y).diagnose(X, Y[:, 0]), "2 columns"),
        (lambda: sumsq.ols(X, Y).diagnose(X, Y, lags=0), "1 or more"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
