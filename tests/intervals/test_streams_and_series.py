"""Intervals from states, with lags and with groups; their coverage and their cost."""

import functools
import tracemalloc

import exact
import numpy as np
import pytest
import simulation
from backends import only
from exact import assert_close

import sumsq

Y, A, B = (x.astype(np.float32) for x in simulation.draw("exponential", (36, 2), ["good", "rival"]))
EACH = np.arange(36)
WEIGHTS, CLUSTERS, GROUPS = np.float32(EACH % 5), EACH * EACH % 11, EACH // 3 % 2

one_of_each = only("numpy", "strict32", "dask", "jax32-jit", "torch", "cupy", "torch-cuda")
CASES = [((A,), {"baseline": 99.0}), ((A, B), {"pooled": True})]
both_calls = pytest.mark.parametrize(("models", "options"), CASES, ids=["interval", "compare"])


def state_of(pred, y=Y, groups=CLUSTERS):
    return sumsq.moments(y, pred, groups=groups, num_groups=11)


@one_of_each
@both_calls
def test_a_stream_gives_the_jackknife_of_its_groups(xp, models, options):
    def streamed(pred):
        first, second = (
            xp.moments(Y[k], pred[k], weights=WEIGHTS[k], groups=CLUSTERS[k], num_groups=11)
            for k in (slice(18, None), slice(18))
        )
        return first.merge(second)

    method = sumsq.Moments.compare if models[1:] else sumsq.Moments.interval
    found = xp.invoke(method, *map(streamed, models), level=0.9, **options)
    expected = simulation.jackknife(Y, models, WEIGHTS, CLUSTERS, 0.9, **options)
    simulation.assert_same(xp, found, expected, 3e-5)


@only("numpy", "jax32")
def test_states_of_other_targets_are_not_compared(xp):
    a, b = (xp.moments(y, A, groups=CLUSTERS, num_groups=11) for y in (Y, Y[::-1].copy()))
    if xp.family == "numpy":
        with pytest.raises(ValueError, match="different targets"):
            a.compare(b)
    else:
        assert np.isnan(a.compare(b)[:5]).all()


def test_bad_states():
    for state in (sumsq.moments(Y, A), state_of(A, groups=0 * EACH)):
        with pytest.raises(ValueError, match="one cluster"):
            state.interval()
    with pytest.raises(ValueError, match="for each group"):
        state_of(A).interval(baseline=np.zeros((11, 1)))
    with pytest.raises(ValueError, match="cannot compare"):
        state_of(A).compare(sumsq.moments(Y, B))
    with pytest.raises(TypeError, match="takes Moments"):
        state_of(A).compare(B)
    assert np.isnan(sumsq.Moments.empty_like(Y, num_groups=3).interval()[:4]).all()


def test_stacked_states_give_stacked_intervals():
    a, b = state_of(A), state_of(B)
    found = a._replace(packed=np.stack([a.packed, b.packed])).interval(pooled=(-1,))
    expected = [
        simulation.jackknife(Y, (x,), 1 + 0 * EACH, CLUSTERS, 0.95, pooled=True) for x in (A, B)
    ]
    assert_close(found[:4], np.transpose(expected), 1e-7)


@one_of_each
@both_calls
def test_lags_against_the_definition(xp, models, options):
    call = sumsq.compare if models[1:] else sumsq.interval
    found = xp.call(call, Y, *models, weights=WEIGHTS, lags=3, **options)
    expected = simulation.jackknife(Y, models, WEIGHTS, EACH, 0.95, 3, **options)
    simulation.assert_same(xp, found, expected, 3e-5)


def test_lags_keep_the_size_of_a_comparison_of_forecasts():
    series = simulation.forecasts(400, 2000)
    assert np.mean(sumsq.compare(*series).p_value < 0.05) > 0.4
    assert 0.03 < np.mean(sumsq.compare(*series, lags=24).p_value < 0.05) < 0.1


def test_agreement_with_diebold_and_mariano():
    sm = pytest.importorskip("statsmodels.api")
    y, a, b = (x[:, 0] for x in simulation.forecasts(4000, 1))
    loss = (y - a) ** 2 - (y - b) ** 2
    peer = sm.OLS(loss, np.ones(4000)).fit(cov_type="HAC", cov_kwds={"maxlags": 24})
    found = sumsq.compare(y, a, b, lags=24)
    assert_close(found.estimate / found.stderr, peer.tvalues[0], 0.02)
    assert_close(found.p_value, peer.pvalues[0], 0.02, 1)


@only("numpy", "dask", "jax32", "strict32")
@pytest.mark.parametrize("kind", ["samples", "clusters", "lags"])
def test_each_group_has_its_own_interval(xp, kind):
    options = {"clusters": {"clusters": CLUSTERS.tolist()}, "lags": {"lags": 2}}.get(kind, {})
    baseline = np.float32([[99], [101]])
    found = xp.call(
        sumsq.compare, Y, A, B, groups=GROUPS, num_groups=2, baseline=baseline, **options
    )
    units, lags = CLUSTERS if kind == "clusters" else EACH, options.get("lags", 0)
    expected = [
        simulation.jackknife(Y, (A, B), 1.0 * (k == GROUPS), units, 0.95, lags, baseline=float(b))
        for k, b in enumerate(baseline[:, 0])
    ]
    simulation.assert_same(xp, found, np.stack(expected, 1), 3e-5)


def test_frames_keep_the_labels():
    pd = pytest.importorskip("pandas")
    y, names = pd.DataFrame(Y, columns=["u", "v"]), np.array(["p", "q"])[GROUPS]
    found = sumsq.compare(y, A, B, groups=names, clusters=CLUSTERS)
    frame = found.to_frame()
    assert list(frame.columns) == ["estimate", "low", "high", "stderr", "p_value"]
    assert frame.loc[("q", "u"), "low"] == found.low.loc["q", "u"]
    assert list(sumsq.interval(Y, A, groups=names, pooled=True).to_frame().index) == ["p", "q"]
    assert list(state_of(A, y).interval().to_frame().index) == ["u", "v"]


@pytest.mark.parametrize(
    ("errors", "least"), [("normal", 0.958), ("exponential", 0.925), ("heteroscedastic", 0.95)]
)
def test_coverage_of_30_samples(errors, least):
    noise = 0.012  # three standard deviations of the difference between two such simulations
    assert least - noise <= simulation.coverage(errors, 30, "good", trials=6000) <= 0.97


@pytest.mark.parametrize(("size", "expected"), [(30, 0.918), (100, 0.897), (1000, 0.874)])
def test_coverage_without_a_fourth_moment(size, expected):
    """It rises with the FVU: these errors have a variance of 3, beside a signal of 4."""
    rng = np.random.default_rng(0)
    pred = 2 * rng.standard_normal((size, 6000))
    found = sumsq.interval(pred + rng.standard_t(3, pred.shape), pred)
    assert simulation.share_holding(found, 3 / 7) >= expected - 0.012


@only("llvm", "numpy-blocks")
def test_a_kernel_takes_the_logarithm_of_a_large_move(xp):
    y, pred = simulation.draw("normal", (1200, 1), ["good"])
    pred[7] += 1e4
    expected = sumsq.interval(y, pred, clusters=np.arange(1200))
    assert_close(xp.call(sumsq.interval, y, pred)[:4], expected[:4], 1e-7)


@only("numpy", "torch")
@pytest.mark.parametrize(("shape", "step"), [((2**22,), 1), ((2**22,), 10**9), ((2**6, 2**16), 1)])
def test_clusters_take_little_memory(xp, shape, step):
    y = np.arange(2**22, dtype=np.float32).reshape(shape)
    labels = (np.arange(shape[0]) % 50 * step).reshape(-1, *[1] * (len(shape) - 1))
    y, pred, labels = map(xp.asarray, (y, y + y % 3, labels))
    call = functools.partial(sumsq.interval, y, pred, axis=None, clusters=labels)
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23  # a quarter of the target and the predictions


@only("dask")
def test_a_dask_task_has_rows_only_for_its_own_clusters(xp, monkeypatch):
    import dask.array

    from sumsq._dispatch import routes

    rows, engine_for = [], routes.engine_for

    def noting(library, samples):
        rows.append(samples.num_groups or 0)
        return engine_for(library, samples)

    monkeypatch.setattr(routes, "engine_for", noting)
    found = sumsq.interval(dask.array.from_array(Y, (6, 2)), A, clusters=EACH // 4)
    simulation.assert_same(
        xp, found, simulation.jackknife(Y, (A,), 1 + 0 * EACH, EACH // 4, 0.95), 1e-7
    )
    assert max(rows) == 2


@one_of_each
def test_decay_multiplies_the_weights(xp):
    old, new = xp.moments(Y[:18], A[:18]), xp.moments(Y[18:], A[18:])
    found = xp.attributes(xp.invoke(sumsq.Moments.decay, old, 0.25).merge(new).decompose())
    exact.assert_accurate(
        found, exact.decompose(Y, A, weights=np.where(EACH < 18, 0.25, 1)[:, None]), xp.tolerance
    )
    assert not xp.to_numpy(old.decay(0).packed).any()


@pytest.mark.parametrize("factor", [-0.5, np.nan, np.inf, [0.5, 0.5]])
def test_a_bad_factor(factor):
    with pytest.raises(ValueError, match="one finite number"):
        state_of(A).decay(factor)


def test_a_state_prints_its_scores():
    state = sumsq.moments([1, 2, 3, 4], [1, 2, 3, 5])
    header, row, _ = map(str.split, repr(state).splitlines())
    assert header == ["output", "n", "weight", "variance", "mse", "fvu", "r2"]
    assert row == ["4", "4", "1.25", "0.25", "0.2", "0.8"]
    assert "grouped" in str(state_of(A))
    assert repr(state._replace(packed=None)) == "Moments(...)"


@only("jax32")
def test_wide_host_data_keeps_its_digits(xp):
    y, a = (1e9 + np.float64(x) for x in (Y, A))
    expected = simulation.jackknife(y, (a,), 1.0 * GROUPS, CLUSTERS, 0.95, baseline=1e9 + 99.1)
    options = {"where": xp.asarray(GROUPS > 0), "groups": CLUSTERS, "num_groups": 11}
    found = sumsq.moments(y, a, **options).interval(baseline=1e9 + 99.1)
    simulation.assert_same(xp, found, expected, 3e-5)
    options = {"groups": xp.asarray(GROUPS), "num_groups": 2, "clusters": CLUSTERS}
    found = sumsq.interval(y, a, baseline=1e9 + 99.1, **options)
    simulation.assert_same(xp, sumsq.Interval(*[x[1] for x in found[:4]]), expected, 3e-5)


@only("jax32")
@pytest.mark.slow
def test_a_comparison_across_devices_waits_for_none(xp):
    import jax

    import sumsq.jax

    def compare(y, a, b, groups):
        a, b = (sumsq.jax.all_reduce(state_of(x, y, groups), "shards") for x in (a, b))
        return a.compare(b)

    shards = [xp.asarray(x.reshape(4, 9, *x.shape[1:])) for x in (Y, A, B, CLUSTERS)]
    with jax.transfer_guard("disallow"):
        found = jax.jit(jax.vmap(compare, axis_name="shards"))(*shards)
    expected = simulation.jackknife(Y, (A, B), np.ones(36), CLUSTERS, 0.95)
    simulation.assert_same(xp, jax.tree.map(lambda x: x[0], found), expected, 3e-5)


@only("torch")
@pytest.mark.filterwarnings("ignore:.*(lru_cache|should not be instantiated)")
@pytest.mark.slow
def test_a_streamed_comparison_compiles_to_one_graph(xp):
    import torch

    def compare(y, a, b, groups):
        return state_of(a, y, groups).decay(0.5).compare(state_of(b, y, groups).decay(0.5))

    compiled = torch.compile(compare, fullgraph=True, backend="aot_eager")
    found = compiled(*map(xp.asarray, (Y, A, B, CLUSTERS)))
    expected = simulation.jackknife(Y, (A, B), np.ones(36), CLUSTERS, 0.95)
    simulation.assert_same(xp, found, expected, 1e-7)
