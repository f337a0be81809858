"""Least squares, against certified values, statsmodels and refits."""

import itertools
import math
import pickle
import tracemalloc
from unittest import mock

import exact
import nist
import numpy as np
import pytest
from backends import only
from exact import assert_accurate, assert_close
from hypothesis import given
from hypothesis import strategies as st
from shared import needs

import sumsq
from sumsq._linear import factor

DOUBLES = ("numpy", "strict64", "dask", "jax64-jit", "torch", "torch-autograd")
DOUBLES += ("cupy", "torch-cuda", "torch-cuda-autograd")
in_float64, one_of_each = only(*DOUBLES), only(*DOUBLES, "jax32")

RNG = np.random.default_rng(0)
X = (RNG.standard_normal((30, 4)) @ np.triu(np.ones((4, 4))) + 3).astype(np.float32).astype(float)
Y = (
    (X @ RNG.standard_normal((4, 2)) + RNG.standard_normal((30, 2)))
    .astype(np.float32)
    .astype(float)
)
DUMMIES = np.eye(3)[np.arange(30) % 3]


@pytest.fixture(scope="module")
def sm():
    return pytest.importorskip("statsmodels.api")


def tolerance(xp):
    return 1e-9 if xp.working is np.float64 else 1e-3


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def fitted_by_lstsq(x, y):
    return x @ np.linalg.lstsq(x, y, rcond=1e-10)[0]


def assert_like_statsmodels(xp, fit, peer, has_intercept, target=...):
    def close(x, expected):
        x = xp.to_numpy(x)
        assert_close(x if target is ... else x[..., target], np.asarray(expected), tolerance(xp))

    first, anova = int(has_intercept), fit.anova
    close(fit.coef, np.asarray(peer.params)[first:])
    close(fit.stderr, np.asarray(peer.bse)[first:])
    close(fit.t, np.asarray(peer.tvalues)[first:])
    if has_intercept:
        close(fit.intercept, np.asarray(peer.params)[0])
        close(fit.intercept_stderr, np.asarray(peer.bse)[0])
    if xp.working is np.float64:
        close(fit.p_values, np.asarray(peer.pvalues)[first:])
        close(anova.p_value, peer.f_pvalue)
    theirs = {"f": "fvalue", "r2": "rsquared", "adjusted_r2": "rsquared_adj", "rss": "ssr"}
    for name in ("ess", "df_model", "df_resid", *theirs):
        close(getattr(anova, name), getattr(peer, theirs.get(name, name)))
    close(anova.tss, peer.ess + peer.ssr)
    close(fit.decomposition.adjusted_r2(int(peer.df_model)), peer.rsquared_adj)


@needs("nist")
@only(*DOUBLES, "jax64")
@pytest.mark.parametrize("name", nist.REGRESSIONS)
def test_certified_regressions(xp, name):
    x, y, intercept, coef, stderr, r2, rss = nist.regression(name)
    fit, musts = xp.call(sumsq.ols, x, y, intercept=intercept), nist.REGRESSIONS[name]
    found = xp.attributes(fit.decomposition)
    assert nist.digits(found["r2"], r2) >= musts[0]
    assert nist.digits(found["rss"], rss) >= musts[1] if rss else found["fvu"] < 1e-28
    ours = np.append(xp.to_numpy(fit.intercept), xp.to_numpy(fit.coef))
    assert nist.digits(ours[-len(coef) :], coef) >= musts[2]
    if rss:
        assert nist.digits(xp.to_numpy(fit.stderr), stderr[intercept:]) >= 6


@in_float64
@pytest.mark.parametrize("name", ["stackloss", "ccard", "randhie"])
@pytest.mark.parametrize("constant", ["intercept", "own", "none"])
def test_real_data_sets(xp, sm, name, constant):
    data = getattr(sm.datasets, name).load_pandas()
    x, y = data.exog.to_numpy(float), data.endog.to_numpy(float)
    x = np.column_stack([x, np.full(len(x), 5.0)]) if constant == "own" else x
    weights = 1.0 + np.arange(len(y)) % 4
    fit = xp.call(sumsq.ols, x, y, intercept=constant == "intercept", weights=weights)
    peer = sm.WLS(y, with_ones(x) if constant == "intercept" else x, weights).fit()
    assert_like_statsmodels(xp, fit, peer, constant == "intercept")
    assert ("uncentred" in str(fit)) == (constant == "none")


@one_of_each
@pytest.mark.parametrize("intercept", [True, False])
def test_several_targets_with_junk_left_out(xp, sm, intercept):
    where, weights = np.arange(30) % 5 > 0, np.arange(30.0) % 7
    keep = where & (weights > 0)
    x, y = np.where(keep[:, None], X, np.nan), np.where(keep[:, None], Y, np.inf)
    fit = xp.call(sumsq.ols, x, y, intercept=intercept, weights=weights, where=where.astype(int))
    design = with_ones(X) if intercept else X
    peers = [sm.WLS(Y[keep, j], design[keep], weights[keep]).fit() for j in range(2)]
    for target, peer in enumerate(peers):
        assert_like_statsmodels(xp, fit, peer, intercept, target)
    pred = np.column_stack([peer.predict(design) for peer in peers])
    assert_close(xp.to_numpy(fit.predict(xp.asarray(X))), pred, tolerance(xp), abs(pred).max())
    options = {"weights": (weights * keep)[:, None], "baseline": None if intercept else 0}
    assert_accurate(
        xp.attributes(fit.decomposition), exact.decompose(Y, pred, **options), tolerance(xp)
    )


DESIGNS = {  # the columns, and which of them the intercept and the earlier ones span
    "duplicate": (X[:, [0, 1, 0, 2]] * [1, 1, 0.1, 1], [2]),
    "constant": (np.column_stack([np.full(30, 0.1), X[:, :2], np.zeros(30)]), [0, 3]),
    "dummy-trap": (np.column_stack([DUMMIES, X[:, 0]]), [2]),
    "difference": (np.column_stack([X[:, :2] + 1e3, X[:, 1] - X[:, 0], X[:, 3]]), [2]),
}


@one_of_each
@pytest.mark.parametrize("name", DESIGNS)
def test_columns_that_add_nothing(xp, sm, name):
    x, spanned = DESIGNS[name]
    fit, rest = xp.call(sumsq.ols, x, Y[:, 0]), np.delete(x, spanned, 1)
    peer = sm.OLS(Y[:, 0], with_ones(rest)).fit()
    coef, stderr = xp.to_numpy(fit.coef), xp.to_numpy(fit.stderr)
    assert (coef[spanned] == 0).all()
    assert np.isnan(stderr[spanned]).all()
    assert_close(np.delete(stderr, spanned), peer.bse[1:], tolerance(xp))
    assert_close(xp.to_numpy(fit.predict(x)), peer.fittedvalues, tolerance(xp), abs(Y).max())
    assert (xp.to_numpy(fit.rank), xp.to_numpy(fit.anova.df_resid)) == (
        1 + rest.shape[1],
        peer.df_resid,
    )


@one_of_each
def test_dummies_that_add_up_to_a_constant_count_as_one(xp, sm):
    x = DESIGNS["dummy-trap"][0]
    fit = xp.call(sumsq.ols, x, Y[:, 0], intercept=False)
    assert_like_statsmodels(xp, fit, sm.OLS(Y[:, 0], x).fit(), False)


@one_of_each
@pytest.mark.parametrize("intercept", [True, False])
def test_more_columns_than_rows(xp, intercept):
    x, y = np.random.default_rng(1).standard_normal((5, 12)), Y[:5, 0]
    fit = xp.call(sumsq.ols, x, y, intercept=intercept)
    assert (xp.to_numpy(fit.rank), xp.to_numpy(fit.anova.df_resid)) == (5, 0)
    assert np.count_nonzero(xp.to_numpy(fit.coef)) == 5 - intercept
    assert_close(xp.to_numpy(fit.predict(x)), y, tolerance(xp), abs(y).max())
    assert np.isnan([*xp.to_numpy(fit.stderr), xp.to_numpy(fit.anova.f)]).all()


@one_of_each
def test_units_and_offsets_do_not_matter(xp, sm):
    reach = 200 if xp.working is np.float64 else 20
    units = 10.0 ** np.array([-reach, 0, reach, 0])
    x = np.round(X * 8) + np.array([0, 0, 0, 2.0 ** (40 if reach == 200 else 16)])
    fit = xp.call(sumsq.ols, x * units, Y[:, 0], weights=np.full(30, 10.0**-reach))
    peer = sm.OLS(Y[:, 0], with_ones(np.round(X * 8))).fit()
    assert_close(xp.to_numpy(fit.coef) * units, peer.params[1:], tolerance(xp))
    assert_close(xp.to_numpy(fit.t), peer.tvalues[1:], tolerance(xp))


@one_of_each
def test_limit_cases(xp):
    y = np.column_stack([np.full(30, 0.1), np.where(np.arange(30) == 3, np.nan, 1), Y[:, 0]])
    found = xp.attributes(xp.call(sumsq.ols, X, y).decomposition)
    assert found["tss"][0] == 0
    assert np.isnan(found["fvu"]).tolist() == [True, True, False]
    assert np.isnan(xp.to_numpy(xp.call(sumsq.ols, X[:0], Y[:0]).coef)).all()
    spoiled = np.where(np.arange(30)[:, None] == 3, [0, 0, np.inf, 0], X)
    assert np.isnan(xp.to_numpy(xp.call(sumsq.ols, spoiled, Y).coef)).all()


def tall_problem(seed, size, kind):
    """Small integers times powers of two, so that the normal equations can be solved exactly."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-8, 9, (size, 4)).astype(float)
    if kind == "collinear":
        x[:, 1] = x[:, 0] + x[:, 1] * 2.0**-16
    elif kind == "rare":
        x[:, 1] = np.arange(size) == size // 3
    elif kind == "outlier":
        x[rng.integers(size, size=2), 0] = 2**20
    elif kind == "trend":
        x[:, 0] = 2**30 + np.arange(size)
    return x, x @ [1, 2, 3, 4] + rng.integers(-8, 9, size) * 2.0 ** -rng.choice([0, 12])


@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(["plain", "collinear", "rare", "outlier", "trend"]),
    extra=st.sampled_from([None, "copy", "constant", "zeros"]),
    masked=st.booleans(),
)
@only("numpy", "llvm")
def test_tall_inputs_against_exact_normal_equations(xp, seed, kind, extra, masked):
    x, y = tall_problem(seed, 3000, kind)
    where = np.arange(3000) % 3 == 1 if masked else np.ones(3000, bool)
    table = (np.column_stack([with_ones(x), y])[where] * 2**16).astype(np.int64).astype(object)
    swept = np.vectorize(exact.Fraction, [object])(table.T @ table)
    for j in range(5):
        swept[j] /= swept[j, j]
        swept -= np.outer(swept[:, j] * (np.arange(6) != j), swept[j])
    more = {
        "copy": x[:, :1] * 0.1 + x[:, 2:3],
        "constant": x[:, :1] * 0 + 0.1,
        "zeros": x[:, :1] * 0,
    }
    x = np.hstack([x, more[extra]]) if extra else x
    fit = xp.call(sumsq.ols, x, y, where=where if masked else None)
    assert fit.rank == 5
    assert_close(fit.coef[:4], swept[1:5, 5].astype(float), 1e-5, fit.stderr[:4])
    assert_close(fit.anova.rss, float(swept[5, 5] / 2**32), 1e-7)


@pytest.mark.parametrize("kind", ["plain", "collinear", "trend"])
@pytest.mark.parametrize("seed", range(3))
def test_tall_inputs_take_the_quick_way_in_bounded_memory(kind, seed):
    x, y = tall_problem(seed, 1_000_000, kind)
    x = np.column_stack([x, x[:, 2]])
    with mock.patch.object(factor, "by_blocks", side_effect=AssertionError):
        tracemalloc.start()
        fit = sumsq.ols(x, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert fit.rank == 5
    assert peak < x.nbytes / 10


@only("numpy", "dask", "jax32", "jax64", "torch-autograd", "cupy", "torch-cuda")
def test_many_blocks(xp, sm):
    """Sorted, so that most blocks lack two of the dummies; and one block has no sample."""
    copies = 30_001
    x, y = (np.repeat(a, copies, 0) for a in (DESIGNS["dummy-trap"][0], Y[:, 0]))
    with mock.patch("sumsq._linear.gram.tall_factor", return_value=None):
        fit = xp.call(sumsq.ols, x, y, where=np.arange(len(y)) >= 3 * copies)
        peer = sm.OLS(Y[3:, 0], with_ones(DESIGNS["dummy-trap"][0][3:, [0, 1, 3]])).fit()
        assert xp.to_numpy(fit.rank) == 4
        assert_close(xp.to_numpy(fit.coef)[[0, 1, 3]], peer.params[1:], tolerance(xp))
        assert_close(xp.to_numpy(fit.anova.rss), peer.ssr * copies, tolerance(xp) / 10)


@only("dask")
def test_dask_reads_each_chunk_once(xp, sm):
    import dask.array

    reads = []
    x = dask.array.from_array(X, ((0, 2, *[1] * 20, 8), (3, 1)))
    x = x.map_blocks(lambda block: reads.append(block.size) or block, meta=X[:0])
    fit = sumsq.ols(x, Y[:, 0])
    assert "..." in repr(fit)
    assert not reads
    t, f = dask.compute(fit.t, fit.anova.f)
    assert sum(reads) == X.size
    peer = sm.OLS(Y[:, 0], with_ones(X)).fit()
    assert_close([*t, f], [*peer.tvalues[1:], peer.fvalue], 1e-9)


@one_of_each
def test_nested_f_test(xp, sm):
    larger, smaller = (xp.call(sumsq.ols, x, Y[:, 1]) for x in (X, X[:, :2]))
    peers = [sm.OLS(Y[:, 1], with_ones(x)).fit() for x in (X, X[:, :2])]
    test = larger.f_test(smaller)
    found = [xp.to_numpy(x) for x in (test.f, test.p_value, test.df_model)]
    assert_close(found, peers[0].compare_f_test(peers[1]), 10 * tolerance(xp))
    other = xp.call(sumsq.ols, X[:, :2], Y[:, 0])
    for first, second, message in ((smaller, larger, "not nested"), (larger, other, "samples")):
        if xp.family in ("numpy", "dask"):
            with pytest.raises(ValueError, match=message):
                xp.to_numpy(first.f_test(second).f)
        else:
            assert np.isnan(xp.to_numpy(first.f_test(second).f))


@only("numpy", "jax64-jit")
def test_far_tails(xp, sm):
    y = X[:, 0] + 1e-6 * Y[:, 0]
    fit, peer = xp.call(sumsq.ols, X[:, 0], y), sm.OLS(y, with_ones(X[:, 0])).fit()
    assert peer.f_pvalue < 1e-140
    assert_close([fit.p_values[0], fit.anova.p_value], [peer.f_pvalue] * 2, 1e-7)


def shares_by_refits(x, y, centred):
    def r2(columns):
        design = (
            with_ones(x[:, columns]) if centred else np.column_stack([0 * y[:, 0], x[:, columns]])
        )
        return 1 - ((y - fitted_by_lstsq(design, y)) ** 2).sum(0) / (
            (y - centred * y.mean(0)) ** 2
        ).sum(0)

    def gains(order):
        steps = np.diff([r2(list(order[:k])) for k in range(len(order) + 1)], axis=0)
        return steps[np.argsort(order)]

    orders = list(itertools.permutations(range(x.shape[1])))
    return gains(orders[0]), np.mean([gains(order) for order in orders], 0)


@only("numpy", "strict64", "dask", "jax32", "torch-autograd", "cupy", "torch-cuda")
@pytest.mark.parametrize(
    ("name", "intercept", "centred"),
    [
        ("duplicate", True, True),
        ("difference", False, False),
        ("constant", False, True),
        ("dummy-trap", False, True),
    ],
)
def test_shares_against_refits(xp, name, intercept, centred):
    x = DESIGNS[name][0]
    fit = xp.call(sumsq.ols, x, Y, intercept=intercept)
    for method, expected in zip(
        ("sequential", "shapley"), shares_by_refits(x, Y, centred), strict=True
    ):
        assert_close(xp.to_numpy(fit.shares(method)), expected, tolerance(xp), 1)


def test_shapley_shares_of_15_predictors():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 15)) @ rng.standard_normal((15, 15))
    y = x.sum(1) + 5 * rng.standard_normal(60)
    fit, covariance = sumsq.ols(x, y), np.cov(x.T, y)
    worth = {(): 0.0}
    for size in range(1, 16):
        for subset in itertools.combinations(range(15), size):
            crossed = covariance[subset, 15]
            worth[subset] = crossed @ np.linalg.solve(covariance[np.ix_(subset, subset)], crossed)
    first = sum(
        (worth[(0, *subset)] - value) / (15 * math.comb(14, len(subset)))
        for subset, value in worth.items()
        if 0 not in subset
    )
    assert_close(fit.shares()[0], first / covariance[15, 15], 1e-9)
    assert_close(fit.shares().sum(), fit.anova.r2, 1e-12)


def test_shapley_refuses_too_many_predictors():
    fit = sumsq.ols(np.random.default_rng(0).standard_normal((30, 21)), Y[:, 0])
    with pytest.raises(ValueError, match="sequential"):
        fit.shares()
    assert_close(fit.shares("sequential").sum(), fit.anova.r2, 1e-12)


@only("jax64-jit", "torch-autograd", "torch-cuda-autograd")
@pytest.mark.parametrize("intercept", [True, False])
def test_gradients(xp, intercept):
    """With a duplicate column, a sample left out, and a target that is fitted exactly."""
    where = np.arange(30) > 0

    def loss(x, y, weights):
        fit = sumsq.ols(x[:, [0, 1, 0, 2]], y, intercept=intercept, weights=weights, where=where)
        parts = (fit.coef[1, 1], fit.intercept[0], fit.stderr[3, 0], fit.anova.f[0] / 100)
        return sum(parts) + fit.decomposition.fvu.sum() + fit.shares()[1, 0]

    arrays = [X[:, :3].copy(), np.column_stack([Y[:, 0], X[:, 1]]), 1 + np.arange(30.0) % 3]
    arrays[0][0] = np.nan
    gradients = xp.gradients(loss, *arrays)
    for place, gradient in enumerate(gradients):
        step = 1e-6 * np.random.default_rng(place).standard_normal(gradient.shape)
        ends = [
            loss(*[x + s * (k == place) if k == place else x for k, x in enumerate(arrays)])
            for s in (step, -step)
        ]
        assert_close((gradient * step).sum(), (ends[0] - ends[1]) / 2, 1e-5)
        assert not gradient[0].any()


@only("jax64")
def test_jit_vmap_and_second_derivatives(xp, sm):
    import jax

    xs = np.stack([X, DESIGNS["duplicate"][0]])
    fits = jax.jit(jax.vmap(sumsq.ols, (0, None)))(xs, Y[:, 0])
    assert fits.rank.tolist() == [5, 4]
    peer = sm.OLS(Y[:, 0], with_ones(X)).fit()
    assert_close(fits.t[0], peer.tvalues[1:], 1e-9)
    assert_close(fits.decomposition.r2[0], peer.rsquared, 1e-9)
    p_values = jax.jit(jax.vmap(lambda x: sumsq.ols(x, Y[:, 0]).p_values))(xs)
    assert_close(p_values[0], peer.pvalues[1:], 1e-9)
    hessian = jax.hessian(lambda y: sumsq.ols(X, y).anova.rss)(Y[:, 0])
    assert_close(hessian, 2 * (np.eye(30) - fitted_by_lstsq(with_ones(X), np.eye(30))), 1e-10, 1)


@only("torch")
def test_no_value_is_read(xp):
    x = xp.asarray(X).to("meta").requires_grad_()
    fit = sumsq.ols(x, x[:, 0])
    assert fit.t.is_meta
    assert fit.shares().is_meta


def test_data_frames_and_printing(sm):
    data = sm.datasets.stackloss.load_pandas()
    fit = pickle.loads(pickle.dumps(sumsq.ols(data.exog, data.endog)))
    rows = {line.split()[0]: line.split()[1:] for line in str(fit).splitlines() if line}
    peer = sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
    for ours, theirs in (("intercept", "const"), ("ACIDCONC", "ACIDCONC")):
        expected = [x[theirs] for x in (peer.params, peer.bse, peer.tvalues, peer.pvalues)]
        assert_close(np.array(rows[ours], float), expected, 1e-5)
    expected = [3, peer.ess, peer.mse_model, peer.fvalue, peer.f_pvalue]
    assert_close(np.array(rows["model"], float), expected, 1e-5)
    with pytest.raises(ValueError, match="in that order"):
        fit.predict(data.exog.iloc[:, ::-1])
    with pytest.raises(ValueError, match="another order"):
        sumsq.ols(data.exog, data.endog[::-1])


def test_masked_arrays():
    x = np.ma.masked_greater(X, 6)
    keep = ~x.mask.any(1)
    assert_close(sumsq.ols(x, Y).coef, sumsq.ols(X[keep], Y[keep]).coef, 1e-12)
    with pytest.raises(ValueError, match="fit each"):
        sumsq.ols(X, np.ma.masked_greater(Y, Y.mean()))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": X[1:]}, ValueError, "a row for each sample"),
        ({"x": X[:, :0]}, ValueError, "at least 1"),
        ({"y": Y[..., None]}, ValueError, "y has shape"),
        ({"y": None}, TypeError, "y must be"),
        ({"where": Y > 0}, ValueError, "for all targets"),
        ({"weights": np.arange(30) - 1}, ValueError, "negative"),
        ({"intercept": "no"}, TypeError, "True or False"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        sumsq.ols(**{"x": X, "y": Y} | options)


def test_one_bad_weight_among_many_raises():
    x, y = tall_problem(0, 50_000, "plain")
    with pytest.raises(ValueError, match="negative"):
        sumsq.ols(x, y, weights=np.where(np.arange(50_000) == 777, -1, 1))


@one_of_each
def test_a_constant_target_beside_a_constant_column(xp):
    fit = xp.call(sumsq.ols, np.column_stack([X, DUMMIES]), np.full(30, 0.1), intercept=False)
    for x in (fit.anova.f, fit.anova.r2, fit.t, fit.decomposition.fvu, fit.shares()):
        assert np.isnan(xp.to_numpy(x)).all()


@only("numpy", "dask", "jax32", "jax64", "torch", "torch-autograd")
def test_float32_proportions_add_up_to_a_constant(xp):
    x = np.random.default_rng(0).dirichlet([1, 1, 1], 3000).astype(np.float32)
    assert xp.to_numpy(xp.call(sumsq.ols, x, np.arange(3000.0)).rank) == 3


@only("numpy", "jax32")
def test_a_variance_out_of_range_gives_no_t(xp):
    reach = 170 if xp.working is np.float64 else 20
    fit = xp.call(sumsq.ols, X, Y * [10.0**-reach, 10.0**reach])
    assert np.isnan(fit.t).all()


@only("jax32")
def test_a_gain_lost_in_rounding_is_nan(xp):
    noise, *x = np.random.default_rng(0).standard_normal((3, 1_000_000), np.float32)
    x = np.column_stack(x)
    y = x @ np.float32([[1, 1, 0], [0, 0.1, 0]]) + noise[:, None]
    found = xp.call(sumsq.ols, x, y).f_test(xp.call(sumsq.ols, x[:, 0], y)).f
    assert np.isnan(found[0])
    assert_close(found[1:], sumsq.ols(x, y).t[1, 1:] ** 2, 1e-3)


def test_names_show_what_is_not_nested_or_not_the_predictor():
    x = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    smaller = sumsq.ols(x["b"], Y)
    with pytest.raises(ValueError, match="lacks"):
        sumsq.ols(x[["a", "c"]], Y).f_test(smaller)
    with pytest.raises(ValueError, match="columns"):
        smaller.predict(x["a"])


@only("numpy", "llvm", "torch", "jax32", "dask")
@pytest.mark.parametrize(
    ("columns", "dtype", "order", "weighted"),
    [(1, np.int16, "C", False), (3, np.float16, "F", True), (9, np.float32, "C", False)],
)
def test_narrow_fits_of_many_rows_against_statsmodels(xp, sm, columns, dtype, order, weighted):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(300, 9, (140_003, columns)), dtype, order)
    y = np.float32(x @ np.arange(1.0, 1 + columns) + rng.normal(0, 9, len(x)))
    weights = np.float32(rng.integers(3, size=len(x)) * 2.0**-70 if weighted else np.ones(len(x)))
    kept = weights > 0
    expected = sm.WLS(y[kept], with_ones(x[kept]), np.float64(weights[kept])).fit()
    y[~kept] = np.nan
    fit = xp.call(sumsq.ols, x, y, weights=weights if weighted else None)
    assert_close(xp.to_numpy(fit.coef), expected.params[1:], 100 * xp.tolerance)
    assert_close(xp.to_numpy(fit.stderr), expected.bse[1:], 100 * xp.tolerance)
    assert_close(xp.to_numpy(fit.anova.rss), expected.ssr, 100 * xp.tolerance)
    rows = np.tile(x, (8, 1))
    found = xp.to_numpy(xp.call(fit.predict, rows))
    assert_close(found, with_ones(rows) @ expected.params, 100 * xp.tolerance)


@only("jax32")
def test_a_large_jax_fit_judges_rank_as_a_traced_one(xp):
    import jax

    a, b, y = np.random.default_rng(0).normal(size=(3, 70_000)).astype(np.float32)
    x = xp.asarray(np.column_stack([a, b, np.float32(0.3) * a + b + np.float32(1e-6) * y]))
    for fit in (sumsq.ols(x, y), jax.jit(sumsq.ols)(x, y)):
        assert (fit.rank, fit.coef[2], fit.shares("sequential")[2]) == (3, 0, 0)


@only("jax64", "torch-autograd")
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_a_spoiled_target_leaves_the_others_gradients_alone(xp, spoiler):
    both = Y.copy()
    both[3, 1] = spoiler
    assert np.isnan(xp.to_numpy(xp.call(sumsq.ols, X, both).coef)[:, 1]).all()
    (found,) = xp.gradients(lambda x: sumsq.ols(x, xp.asarray(both)).anova.rss[0], X)
    coef = np.linalg.lstsq(with_ones(X), Y[:, 0])[0]
    assert_close(found, -2 * np.outer(Y[:, 0] - with_ones(X) @ coef, coef[1:]), 1e-9)


@only("numpy")
def test_a_few_rows_of_each_width_compile_nothing(xp):
    x = np.random.default_rng(0).normal(size=(20_000, 12))
    with mock.patch("sumsq._engines.llvm.Llvm.sum", side_effect=AssertionError):
        for columns in range(1, 12):
            assert sumsq.ols(x[:, :columns], x[:, -1]).predict(x[:, :columns]).shape == (20_000,)


@only("numpy", "torch", "jax64", "dask")
@pytest.mark.parametrize("offset", [0, 2**40])
def test_predictions_keep_their_digits_far_from_zero(xp, offset):
    steps = np.random.default_rng(0).integers(-99, 99, (50, 2)).astype(float)
    y = steps @ [1 / 3, 1 / 7]
    fit = xp.call(sumsq.ols, steps + offset, y)
    assert_close(xp.to_numpy(xp.call(fit.predict, steps + offset)), y, 1e-13, 99)
