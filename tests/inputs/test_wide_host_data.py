"""Float64 host data beside the arrays of a float32 library, against the arguments as passed."""

import functools

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close
from hypothesis import assume, given
from hypothesis import strategies as st

import sumsq

quickly = only("strict32")  # nothing to compile
traced_too = only("strict32", "jax32-jit")
every_way = only("strict32", "jax32", "jax32-jit", "jax32")

RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((5, 40))
KEEP = RNG.random(40) < 0.7
GROUPS = np.arange(40) % 3
TIMES = 1.7e9 + 1e-2 * NOISE[0]  # one value in float32
PRED = TIMES + 1e-4 * NOISE[1]
WEIGHTS = 0.1 + RNG.random(40)


def beside(xp, function, moved, *arguments, **options):
    """Call with only the `moved` options in the back end, and traced if it traces."""
    call = functools.partial(function, *arguments, **options)
    return xp.call(call, **moved)


def with_junk(x):
    return np.where(KEEP, x, np.resize(problems.JUNK, 40))


def check(xp, moved, **host):
    found = xp.attributes(beside(xp, sumsq.decompose, moved, **host))
    given = host | moved
    expected = exact.decompose(given.pop("y_true"), given.pop("y_pred"), **given)
    assert_accurate(found, expected, xp.tolerance)


@only("strict32", "jax32")
@given(data=st.data())
def test_hard_inputs(xp, data):
    y, pred, options = problems.make(
        data.draw(st.integers(0, 2**16)),
        (21, 2),
        np.float64,
        data.draw(st.sampled_from(problems.TARGETS)),
        data.draw(st.sampled_from(problems.MODELS)),
        data.draw(st.sampled_from([3.0, -1e4, 1.7e9, 1e13])),
        1e4,  # so that an ulp is within the promised range
        data.draw(st.sampled_from(problems.WEIGHTS[1:])),
        data.draw(st.sampled_from([1.0, 0.8, 0.1])),
    )
    expected = exact.decompose(y, pred, **options)
    sizes = np.append(expected["fvu"], expected["rss"])
    assume(not any(0 < x < 1e-30 or 1e37 < x < np.inf for x in sizes))  # float32 must hold them
    check(xp, {"where": options.pop("where")}, y_true=y, y_pred=pred, **options)


@every_way
def test_a_mask_in_32_bits(xp):
    check(xp, {"where": KEEP}, y_true=with_junk(TIMES), y_pred=with_junk(PRED))


@traced_too
def test_a_tiny_fvu_of_32_bit_predictions(xp):
    y = 100 * NOISE[0]
    check(xp, {"y_pred": y.astype(np.float32)}, y_true=y)


@quickly
@pytest.mark.parametrize("scale", [2.0**-60, 1.0, 2.0**60])
def test_weights_in_32_bits(xp, scale):
    weights = np.float32(WEIGHTS * KEEP * scale)
    check(xp, {"weights": weights}, y_true=with_junk(TIMES), y_pred=PRED)


@quickly
def test_wide_integers_and_lists(xp):
    y = 2**52 + RNG.integers(0, 50, 40)
    check(xp, {"where": KEEP}, y_true=y, y_pred=np.uint64(y + GROUPS))
    found = beside(xp, sumsq.r2, {"where": KEEP}, TIMES.tolist(), PRED.tolist())
    assert_close(xp.to_numpy(found), exact.decompose(TIMES, PRED, where=KEEP)["r2"], xp.tolerance)


@traced_too
@pytest.mark.parametrize(
    ("moved", "host"),
    [
        ({"where": KEEP}, {"baseline": 1.7e9 + 0.013}),
        ({"where": KEEP}, {"baseline": with_junk(TIMES + 1e-3 * NOISE[2])}),
        ({"baseline": np.array(1.7e9, np.float32)}, {}),
        ({"baseline": np.full(40, 1.7e9, np.float32)}, {}),
    ],
    ids=["constant", "forecast", "constant-in-32-bits", "forecast-in-32-bits"],
)
def test_baselines(xp, moved, host):
    check(xp, moved, y_true=TIMES, y_pred=PRED, **host)


@every_way
def test_only_the_baseline_is_wide(xp):
    y, pred = np.float32(1e4 + 1e-2 * NOISE[:2])
    check(xp, {"y_true": y, "y_pred": pred}, baseline=1e4 + 0.0004)
    found = xp.moments(y, pred).decompose(baseline=1e4 + 0.0004)
    expected = exact.decompose(y, pred, baseline=1e4 + 0.0004)
    assert_accurate(xp.attributes(found), expected, xp.tolerance)


@quickly
def test_several_axes_and_pooling(xp):
    y, pred = (np.stack([x, x - 3e9]).reshape(2, 8, 5) for x in (TIMES, PRED))
    moved, baseline = {"where": KEEP.reshape(1, 8, 5)}, y[:, :1, :] + 0.01
    for options in ({"pooled": True}, {"baseline": baseline, "pooled": (0,)}):
        check(xp, moved, y_true=y, y_pred=pred, axis=1, **options)


@quickly
def test_omitting_drops_only_a_missing_target(xp):
    y, moved = np.where(KEEP, TIMES, np.nan), {"weights": np.ones(40, np.float32)}
    fvu = functools.partial(beside, xp, sumsq.fvu, moved, nan_policy="omit")
    expected = exact.decompose(TIMES, PRED, where=KEEP)["fvu"]
    assert_close(xp.to_numpy(fvu(y, PRED)), expected, xp.tolerance)
    assert np.isnan(xp.to_numpy(fvu(TIMES, PRED, baseline=y)))
    assert not np.isfinite(xp.to_numpy(fvu(np.where(KEEP, TIMES, np.inf), PRED)))


@traced_too
def test_groups_whose_means_lie_far_apart(xp):
    means = np.array([0.1, 1.7e9, -3e12, 0.0])
    y = with_junk(means[GROUPS] + 0.1 * NOISE[0])
    pred, moved = y + 1e-2 * NOISE[1], {"groups": np.where(KEEP, GROUPS, -1), "where": KEEP}
    for baseline in (None, means + 0.01):
        found = beside(xp, sumsq.decompose, moved, y, pred, num_groups=4, baseline=baseline)
        found = xp.attributes(found)
        for g in range(4):
            own = None if baseline is None else baseline[g]
            expected = exact.decompose(y, pred, where=KEEP & (g == GROUPS), baseline=own)
            assert_accurate({k: x[g] for k, x in found.items()}, expected, xp.tolerance)


@only("strict32", "jax32", "jax32")
def test_merged_states(xp):
    def merged(y, pred):
        first, *others = (
            beside(xp, sumsq.moments, {"where": KEEP[part]}, y[part], pred[part])
            for part in (slice(at, at + 10) for at in range(0, 40, 10))
        )
        return first.merge(*others)

    y = 1.7e9 + NOISE[0]
    for baseline in (None, 1.7e9 + 0.3):
        found = xp.attributes(merged(y, PRED + NOISE[1]).decompose(baseline=baseline))
        expected = exact.decompose(y, PRED + NOISE[1], where=KEEP, baseline=baseline)
        assert_accurate(found, expected, xp.tolerance)
    for value in TIMES[:5]:
        constant = merged(np.full(40, value), PRED)
        assert xp.to_numpy(constant.decompose().tss) == 0
        assert xp.to_numpy(constant.decompose(baseline=value).tss) == 0


@only("strict32", "jax32", "jax32")
@pytest.mark.parametrize("scale", [1e-300, 1e-50, 1e-35, 1e33, 1e50, 1e300])
def test_host_weights_of_any_scale(xp, scale):
    weights = np.where(KEEP, WEIGHTS * scale, np.resize([1e30, np.nan, 1e305], 40))
    found = beside(xp, sumsq.decompose, {"where": KEEP}, TIMES, PRED, weights=weights)
    found, expected = (
        xp.attributes(found),
        exact.decompose(TIMES, PRED, weights=weights, where=KEEP),
    )
    for name in ("n", "fvu", "mse", "variance"):
        assert_close(found[name], expected[name], xp.tolerance, name=name)
    if 1e-37 < scale < 1e37:
        assert_close(found["weight"], expected["weight"], xp.tolerance)
    else:
        assert not np.isfinite(found["weight"])


@quickly
def test_a_weight_beyond_float32_is_not_lost_in_silence(xp):
    state = functools.partial(beside, xp, sumsq.moments, {"where": KEEP}, TIMES, PRED)
    light = state(weights=WEIGHTS * 1e-50)
    assert np.isnan(xp.to_numpy(light.merge(light).decompose().fvu))
    weights = np.array([1e-50, 1.0, 1e-200])[GROUPS]
    found = beside(xp, sumsq.fvu, {"groups": GROUPS}, TIMES, PRED, weights=weights, num_groups=3)
    expected = [exact.decompose(TIMES, PRED, where=g == GROUPS)["fvu"] for g in range(2)]
    assert_close(xp.to_numpy(found), [*expected, np.nan], xp.tolerance)


@every_way
def test_anova(xp):
    y = TIMES + 1e-2 * GROUPS
    found = beside(xp, sumsq.anova, {"groups": GROUPS}, y, num_groups=3)
    rss = sum(exact.decompose(y, y, where=g == GROUPS)["tss"] for g in range(3))
    assert_close(xp.to_numpy(found.rss), rss, xp.tolerance)
    assert_close(xp.to_numpy(found.tss), exact.decompose(y, y)["tss"], xp.tolerance)
    light = beside(xp, sumsq.anova, {"groups": GROUPS}, y, num_groups=3, weights=np.full(40, 1e-50))
    assert_close(xp.to_numpy(light.r2), 1 - rss / exact.decompose(y, y)["tss"], xp.tolerance)


@only("strict32", "jax32", "jax32")
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (sumsq.interval, {"baseline": 1.7e9 + 0.013, "weights": WEIGHTS * 1e-50}),
        (sumsq.compare, {"clusters": GROUPS}),
        (sumsq.compare, {"baseline": TIMES + 1e-2 * NOISE[3]}),
    ],
    ids=["interval", "clusters", "forecast"],
)
def test_intervals_are_those_of_the_same_data_near_zero(xp, function, options):
    series = [TIMES, PRED, PRED + 1e-5 * NOISE[2]][: 2 + (function is sumsq.compare)]
    found = beside(xp, function, {"where": KEEP}, *map(with_junk, series), **options)
    near_zero = options | {k: x - 1.7e9 for k, x in options.items() if k == "baseline"}
    expected = function(*[x - 1.7e9 for x in series], where=KEEP, **near_zero)
    for name in ("estimate", "low", "high"):
        scale = max(abs(expected.low), abs(expected.high))
        assert_close(xp.to_numpy(getattr(found, name)), getattr(expected, name), 1e-4, scale)


@only("jax32-jit")
def test_gradients(xp):
    y = 1e4 + 1e-2 * NOISE[0]
    pred, weights, baseline = np.float32(y), np.float32(WEIGHTS), np.float32(1e4)

    def loss(pred, weights, baseline):
        return sumsq.fvu(with_junk(y), pred, weights=weights, where=KEEP, baseline=baseline)

    sums = exact.decompose(y, pred, weights=weights, where=KEEP, baseline=baseline)
    e, d, fvu = y - pred, y - baseline, sums["fvu"]
    slopes = [-2 * weights * e * KEEP, (e * e - fvu * d * d) * KEEP, 2 * fvu * weights @ (d * KEEP)]
    for found, slope in zip(xp.gradients(loss, pred, weights, baseline), slopes, strict=True):
        assert_close(found, slope / sums["tss"], 1e-4, np.abs(slope).max() / sums["tss"])


# Least squares

X = np.column_stack([TIMES, NOISE[2]])
Y = 50 * (TIMES - 1.7e9) + NOISE[2] + 0.1 * NOISE[3]


def by_lstsq(y, weights):
    """The coefficients and fitted values. Subtracting 1.7e9 from the times is exact."""
    design, root = np.column_stack([np.ones(40), X - [1.7e9, 0]]), np.sqrt(weights)
    coef = np.linalg.lstsq(design * root[:, None], y * root)[0]
    return coef, design @ coef


@every_way
def test_ols_of_host_predictors(xp):
    y = np.float32(Y)
    fit = beside(xp, sumsq.ols, {"y": y, "where": KEEP}, np.where(KEEP[:, None], X, 1e30))
    coef, fitted = by_lstsq(y, 1.0 * KEEP)
    assert_close(xp.to_numpy(fit.coef), coef[1:], 1e-4)
    assert_close(xp.to_numpy(fit.intercept), coef[0] - 1.7e9 * coef[1], 1e-4)
    assert_close(xp.to_numpy(fit.predict(X)), fitted, 1e-5, np.abs(y).max())


@only("strict32", "jax32", "jax32")
def test_ols_of_a_host_target_and_light_weights(xp):
    y = 3e8 + Y
    fit = beside(xp, sumsq.ols, {"where": KEEP}, X, with_junk(y), weights=WEIGHTS * 1e-35)
    coef, fitted = by_lstsq(y - 3e8, WEIGHTS * KEEP)
    expected = exact.decompose(y - 3e8, fitted, weights=WEIGHTS * 1e-35, where=KEEP)
    assert_close(xp.to_numpy(fit.coef), coef[1:], 1e-4)
    for name in ("fvu", "tss", "weight"):
        assert_close(xp.to_numpy(getattr(fit.decomposition, name)), expected[name], 1e-4)


@quickly
def test_the_rank_of_host_predictors(xp):
    exact_in_float32 = 1.7e9 + 128 * GROUPS
    spanned = np.column_stack([X, TIMES / 3 + NOISE[2], np.full(40, 0.1)])
    for x, rank in ((exact_in_float32, 2), (spanned, 3)):
        assert xp.to_numpy(beside(xp, sumsq.ols, {"y": np.float32(Y)}, x).rank) == rank


@quickly
def test_a_host_fit_predicts_32_bit_rows(xp):
    x = np.float32(1e4 + 1e-2 * NOISE[0])
    fit = sumsq.ols(1e4 + 1e-2 * NOISE[1], NOISE[1])
    assert_close(xp.to_numpy(xp.call(fit.predict, x)), 100 * (np.float64(x) - 1e4), 1e-5, 1)


@only("jax32-jit")
def test_the_gradient_of_a_fit_to_host_predictors(xp):
    (found,) = xp.gradients(lambda y: sumsq.ols(X, y).coef[0], np.float32(Y))
    expected = [by_lstsq(unit, np.ones(40))[0][1] for unit in np.eye(40)]
    assert_close(found, expected, 1e-4, np.abs(expected).max())
