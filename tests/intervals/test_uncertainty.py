"""`interval` and `compare`."""

import numpy as np
import pytest
import simulation
from backends import only
from exact import assert_close

import sumsq
from sumsq._backends import library_of
from sumsq._stats import student

Y, A, B = (x.astype(np.float32) for x in simulation.draw("exponential", (40, 3), ["good", "rival"]))
WEIGHTS, WHERE = np.float32(1 + np.arange(40) % 3), np.arange(40) % 7 > 0
CLUSTERS = 1000 - 7 * (np.arange(40) % 11)

one_of_each = only(
    "numpy", "strict64", "dask", "jax32-jit", "torch", "torch-autograd", "cupy", "torch-cuda"
)
usual = pytest.mark.parametrize("errors", ["normal", "exponential", "heteroscedastic"])


def by_definition(models, weights, clusters, baseline, pooled):
    return simulation.jackknife(Y, models, weights, clusters, 0.9, baseline=baseline, pooled=pooled)


CASES = {
    "plain": ((A,), {}),
    "weighted": ((A,), {"weights": WEIGHTS, "where": WHERE, "pooled": True, "baseline": 99.0}),
    "clusters": ((A,), {"clusters": CLUSTERS, "baseline": B}),
    "paired": ((A, B), {"clusters": CLUSTERS, "where": WHERE, "pooled": True}),
}
EXPECTED = {}


@one_of_each
@pytest.mark.parametrize("case", CASES)
def test_against_the_definition(xp, case):
    models, options = CASES[case]
    keep = options.get("where", np.ones(40, bool))
    if case not in EXPECTED:
        weights = keep * np.float64(options.get("weights", 1))
        units = options.get("clusters", np.arange(40))
        EXPECTED[case] = by_definition(
            models, weights, units, options.get("baseline"), options.get("pooled", False)
        )
    if xp.family == "dask" and "clusters" in options:
        options = options | {"clusters": CLUSTERS.tolist()}
    arrays = [np.where(keep[:, None], x, np.float32("nan")) for x in (Y, *models)]
    found = xp.call(sumsq.compare if models[1:] else sumsq.interval, *arrays, level=0.9, **options)
    simulation.assert_same(xp, found, EXPECTED[case], 3e-5)


@usual
@pytest.mark.parametrize("model", ["good", "bad"])
def test_coverage(errors, model):
    assert 0.93 <= simulation.coverage(errors, 1000, model) <= 0.97


@usual
@pytest.mark.parametrize("model", ["good", "bad"])
def test_coverage_when_pooled_over_dependent_outputs(errors, model):
    y, pred = simulation.draw(errors, (1000, 2000, 2), [model])
    y, pred = (x[..., [0, 0, 1]] * [1, 2, 3] for x in (y, pred))
    found = sumsq.interval(y, pred, axis=0, pooled=(-1,))
    assert 0.93 <= simulation.share_holding(found, simulation.true_fvu(model)) <= 0.97


@usual
@pytest.mark.parametrize("model", ["good", "bad"])
def test_coverage_of_a_comparison(errors, model):
    found = sumsq.compare(*simulation.draw(errors, (1000, 3000), [model, "rival"]))
    truth = simulation.true_fvu(model) - simulation.true_fvu("rival")
    assert 0.93 <= simulation.share_holding(found, truth) <= 0.97


@pytest.mark.parametrize("model", ["good", "bad"])
def test_clusters_make_up_for_autocorrelation(model):
    assert simulation.coverage("normal", 1000, model, memory=0.9) < 0.6
    assert simulation.coverage("normal", 1000, model, memory=0.9, cluster=100) >= 0.9


@usual
def test_agreement_with_a_paired_bootstrap(errors):
    y, a, b = simulation.draw(errors, (1000,), ["good", "rival"])
    for found, rival in ((sumsq.interval(y, a), None), (sumsq.compare(y, a, b), b)):
        peer = simulation.bootstrap(y, a, rival, folds=4000)
        assert_close([found.low, found.high], peer, 0.08, peer[1] - peer[0])


def test_chunks_and_sample_axes_change_nothing():
    y, a = simulation.draw("normal", (300, 400), ["good"])
    for clusters in (None, np.arange(300)[:, None]):
        flat = None if clusters is None else np.repeat(np.arange(300), 400).astype(str)
        found = sumsq.interval(y, a, axis=None, clusters=clusters)
        assert_close(
            found[:4],
            sumsq.interval(
                y.ravel()[::-1], a.ravel()[::-1], clusters=None if flat is None else flat[::-1]
            )[:4],
            1e-11,
        )


def test_a_mask_on_one_model_leaves_the_sample_out_of_both():
    masked = np.ma.array(B, mask=np.tile(~WHERE[:, None], 3))
    expected = sumsq.compare(Y[WHERE], A[WHERE], B[WHERE])
    assert_close(sumsq.compare(Y, A, masked)[:5], expected[:5], 1e-11)


@one_of_each
def test_limit_cases(xp):
    def found(*arrays, call=sumsq.interval):
        return [xp.to_numpy(x).item() for x in xp.call(call, *arrays)[:3]]

    y = Y[:, 0]
    assert found(y, y) == [0, 0, 0]
    estimate, low, high = found(y, A[:, 0], A[:, 0], call=sumsq.compare)
    assert abs(estimate) < 1e-14
    assert low <= 0 <= high < 1e-8
    assert np.isnan(found(y * 0, y)[1:]).all()
    assert np.isnan(found(y[:0], y[:0])).all()


@only("jax64")
def test_vmap_and_grad(xp):
    import jax

    y, a = Y.astype(float), A.astype(float)
    assert_close(jax.vmap(sumsq.interval, 1)(y, a)[:4], sumsq.interval(y, a)[:4], 1e-11)
    step = 1e-6 * (np.arange(40) == 3)
    ends = [sumsq.interval(y[:, 0], a[:, 0] + sign * step).high for sign in (1, -1)]
    slope = jax.grad(lambda a: sumsq.interval(y[:, 0], a).high)(a[:, 0])[3]
    assert_close(slope, (ends[0] - ends[1]) / 2e-6, 1e-6)


def test_printing():
    found = sumsq.Interval(*np.array([0.25, 0.2, 0.3]))
    assert str(found) == "0.25 (0.2 to 0.3)"
    header = str(sumsq.interval(Y, A)).splitlines()[0]
    assert header.split() == ["output", "estimate", "low", "high", "stderr"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"level": 95}, ValueError, "between 0 and 1"),
        ({"pred_b": B[:5]}, ValueError, "pred_b"),
        ({"clusters": CLUSTERS[1:]}, ValueError, "clusters has shape"),
        ({"clusters": [None, *CLUSTERS[1:]]}, ValueError, "missing label"),
        ({"clusters": ["a"] * 40}, ValueError, "one cluster"),
        ({"clusters": np.arange(40) // 20, "where": np.arange(40) < 9}, ValueError, "one cluster"),
        ({"clusters": CLUSTERS, "lags": 2}, ValueError, "only one"),
        ({"lags": -1}, ValueError, "0 or more"),
        ({"lags": 39}, ValueError, "fewer than the samples"),
        ({"lags": 1.5}, TypeError, "must be an int"),
        ({"lags": 1, "axis": None}, ValueError, "one sample axis"),
        ({"groups": np.arange(40) % 3, "num_groups": 2}, ValueError, "outside range"),
        ({"weights": -WEIGHTS}, ValueError, "negative"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        sumsq.compare(**{"y_true": Y, "pred_a": A, "pred_b": B} | options)


@only("torch")
def test_a_mask_that_leaves_one_cluster_of_tensors(xp):
    with pytest.raises(ValueError, match="one cluster"):
        xp.call(sumsq.interval, Y, A, clusters=CLUSTERS, where=CLUSTERS == 1000)


@only("jax32", "torch-autograd")
@pytest.mark.slow
def test_an_undefined_output_leaves_the_gradients_alone(xp):
    y = xp.asarray(np.column_stack([Y[:, 0], np.ones(40, np.float32)]))

    def loss(pred, outputs):
        pair = y[:, :outputs], pred[:, :outputs]
        return sumsq.interval(*pair).high[0] + sumsq.compare(*pair, 0.9 * pair[1]).low[0]

    both, alone = (xp.gradients(lambda p, k=k: loss(p, k), A[:, :2])[0] for k in (2, 1))
    assert_close(both, alone, 1e-4, abs(alone).max())


@pytest.mark.parametrize("count", [2, 3, 4, 8])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
def test_few_clusters_take_student_s_quantile(count, level):
    clusters = np.arange(40) % count
    expected = simulation.jackknife(Y, (A, B), np.ones(40), clusters, level)
    assert_close(sumsq.compare(Y, A, B, level=level, clusters=clusters)[:5], expected, 1e-6)


@only("numpy", "numpy-blocks", "dask", "dask-whole")
@pytest.mark.parametrize("paired", [False, True])
def test_the_engines_pass_agrees_with_a_cluster_for_each_sample(xp, paired):
    y, *models = simulation.draw("exponential", (2, 9001, 3), ["good", "rival"][: 1 + paired])
    options = {"axis": 1, "weights": np.arange(9001.0) % 3, "baseline": y[::-1].copy()}
    call = sumsq.compare if paired else sumsq.interval
    found = xp.call(call, y, *models, **options)
    expected = call(y, *models, clusters=np.arange(9001), **options)
    assert_close(np.array(list(map(xp.to_numpy, found[:4]))), np.array(expected[:4]), 1e-11)


@only("torch-autograd", "jax32")
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("call", [sumsq.interval, sumsq.compare])
@pytest.mark.slow
def test_units_scale_the_gradient_of_a_bound(xp, call, sign):
    def gradients(unit, weight):
        models = [xp.asarray(np.float64(x) * unit) for x in (A, B)[: 1 + (call is sumsq.compare)]]

        def bound(y, weights):
            return call(y, *models, weights=weights).high.sum()

        arrays = np.float64(Y) * unit, np.float64(WEIGHTS) * weight
        if xp.family == "jax":
            import jax

            by_y, by_weight = jax.jacfwd(bound, (0, 1))(*map(xp.asarray, arrays))
        else:
            by_y, by_weight = xp.gradients(bound, *arrays)
        return np.asarray(by_y, float) * unit, np.asarray(by_weight, float) * weight

    unit = 2.0 ** (sign * (400 if xp.working is np.float64 else 36))
    for found, expected in zip(gradients(unit, unit**2), gradients(1, 1), strict=True):
        assert_close(found, expected, 100 * xp.tolerance, abs(expected).max())


FREEDOM = np.array([1, 1.3, 2, 2.5, 3, 4.7, 10, 63, 1e3, 1e9])


@only("numpy", "strict32")
@pytest.mark.parametrize("level", [1e-3, 0.2, 0.5, 0.95, 0.9999, 1 - 2.0**-40])
def test_student_s_distribution(xp, level):
    expected = pytest.importorskip("scipy.stats").t.isf((1 - level) / 2, FREEDOM)
    t, freedom = xp.asarray(expected), xp.asarray(FREEDOM)
    library, is_usual = library_of(t), 0.1 < level <= 0.9999
    tolerance = max(1e-7 if is_usual else 1e-4, 30 * xp.tolerance)
    found = library.run(student.quantile, level, freedom)
    assert_close(xp.to_numpy(found), expected, tolerance)
    found = library.run(student.two_sided_tail, t, freedom)
    assert_close(xp.to_numpy(found), np.full(10, 1 - level), tolerance)
