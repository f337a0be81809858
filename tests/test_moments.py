"""The streaming state."""

import json
import pickle

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close
from shared import ROOT

import sumsq
from sumsq import Moments

Y, PRED, _ = problems.make(0, (24, 3), np.float32, "normal", "good", offset=1e4)


def assert_same(xp, a, b):
    np.testing.assert_equal(xp.attributes(a.decompose()), xp.attributes(b.decompose()))


def test_the_empty_state_is_neutral(xp):
    empty, state = Moments.empty_like(xp.asarray(Y)), xp.moments(Y, PRED)
    assert np.isnan(xp.attributes(empty.merge(empty).decompose())["fvu"]).all()
    expected = exact.decompose(Y, PRED)
    for merged in (empty.merge(state), state.merge(empty), state.merge()):
        assert_accurate(xp.attributes(merged.decompose()), expected, xp.tolerance)


def test_an_empty_state_beside_a_mean_whose_square_overflows(xp):
    y = np.full(4, np.finfo(xp.working).max / 8, xp.working)
    merged = Moments.empty_like(xp.asarray(y)).merge(xp.moments(y, y))
    assert xp.attributes(merged.decompose())["tss"] == 0


def test_unequal_batches(xp):
    first, *others = (xp.moments(Y[a:b], PRED[a:b]) for a, b in ((0, 1), (1, 1), (1, 24)))
    found = xp.attributes(first.merge(*others).decompose())
    assert_accurate(found, exact.decompose(Y, PRED), xp.tolerance)


@pytest.mark.parametrize(("axis", "samples"), [(0, (0, 1)), (-1, (0, 2)), ((0, 1), None)])
def test_reduce(xp, axis, samples):
    y, pred, _ = problems.make(1, (8, 5, 3), np.float32, "normal", "good", offset=1e4)
    found = xp.attributes(xp.moments(y, pred, axis=0).reduce(axis).decompose())
    assert_accurate(found, exact.decompose(y, pred, axis=samples), xp.tolerance)


def test_reduce_along_an_empty_axis(xp):
    assert xp.attributes(xp.moments(Y[:, :0], PRED[:, :0]).reduce().decompose())["n"] == 0


@only("numpy", "jax32", "jax64")
@pytest.mark.parametrize("order", ["cycled", "sorted"])
@pytest.mark.slow
def test_100_000_merges_of_more_than_two_billion_samples(xp, order):
    """Four different batches of 24,000 samples, 25,000 times each."""
    y, pred, options = problems.make(2, (4, 24), np.float32, "normal", "biased", 1e4, 1, "uniform")
    y = y + np.arange(4, dtype=np.float32)[:, None]
    weights = np.broadcast_to(options["weights"], y.shape)
    tiled = [np.tile(x, 1000) for x in (y, pred, weights)]
    batches = xp.moments(*tiled[:2], axis=1, weights=tiled[2]).packed
    picks = np.arange(100_000) % 4
    picks = np.sort(picks) if order == "sorted" else picks
    state = Moments.empty_like(xp.asarray(y[0]))
    if xp.family == "jax":
        import jax

        state, _ = jax.lax.scan(lambda s, i: (s.merge(Moments(batches[i])), None), state, picks)
    else:
        state = state.merge(*(Moments(batches[i]) for i in picks))

    expected = exact.decompose(y, pred, axis=None, weights=weights)
    for name in ("n", "weight", "tss", "ess", "rss", "cross"):
        expected[name] = expected[name] * 25_000_000
    assert expected["n"] > 2**31
    assert_accurate(xp.attributes(state.decompose()), expected, xp.tolerance)
    assert xp.to_numpy(state.to_dict()["count"]).astype(float).sum() == expected["n"]


@only("jax32")
def test_single_samples_still_count_after_2_to_the_24(xp):
    one = xp.moments(Y[:1, 0], PRED[:1, 0])
    state = one
    for _ in range(30):
        state = state.merge(state)
    count = xp.to_numpy(state.merge(one, one, one).to_dict()["count"])
    assert count.astype(float).sum() == 2**30 + 3


def test_the_stored_form_resumes_to_the_same_bits(xp):
    state, more = xp.moments(Y[:12], PRED[:12]), xp.moments(Y[12:], PRED[12:])
    stored = {name: xp.to_numpy(x) for name, x in state.merge(more).to_dict().items()}
    restored = Moments.from_dict({name: xp.asarray(x) for name, x in stored.items()})
    assert_same(xp, restored.merge(more), state.merge(more, more))


def test_format_1_opens(xp):
    """The sample holds the exact moments of y = 1, 2, 3, 6 and pred = 2, 2, 4, 6."""
    stored = json.loads((ROOT / "tests" / "data" / "format_1.json").read_text())
    state = Moments.from_dict({name: xp.asarray(np.array(x)) for name, x in stored.items()})
    expected = exact.decompose(np.array([1, 2, 3, 6]), np.array([2, 2, 4, 6]), baseline=1)
    assert_accurate(xp.attributes(state.decompose(baseline=1)), expected, xp.tolerance)
    assert list(state.to_dict()) == list(stored)


def test_the_stored_form_shares_no_memory_with_the_state(tmp_path):
    state = sumsq.moments(Y, PRED)
    before, stored = state.decompose().fvu, state.to_dict()
    np.savez(tmp_path / "state.npz", **stored)
    restored = Moments.from_dict(stored)
    stored["mse"][...] = 0
    with np.load(tmp_path / "state.npz") as loaded:
        for kept in (state, restored, Moments.from_dict(loaded)):
            assert_close(kept.decompose().fvu, before, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d | {"format": 2}, "upgrade"),
        *[(lambda d, x=x: d | {"format": x}, "one whole number") for x in (0, 1.5, "1", [1, 1])],
        (lambda d: d | {"format": np.nan}, "one whole number"),
        *[
            (lambda d, name=name: d | {name: -d[name]}, f"{name} is negative")
            for name in ("count", "weight", "var_true", "var_pred", "var_error", "mse")
        ],
        (lambda d: d | {"count": d["count"] / 5}, "count is not a whole number"),
        (lambda d: d | {"cov_true_pred": 2 * d["cov_true_pred"]}, "correlation beyond 1"),
        (lambda d: d | {"mse": d["mse"] / 2}, "mse is less than"),
        (lambda d: {name: x for name, x in d.items() if name != "mse"}, "lacks.*mse"),
        (lambda d: d | {"mse": d["mse"][:1]}, "mse.*shape"),
        (lambda d: d | {"mse": d["mse"].astype(np.float16)}, "float16"),
    ],
)
def test_a_damaged_stored_form_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Moments.from_dict(change(sumsq.moments(Y, PRED).to_dict()))


def test_whatever_data_gave_is_restored(xp):
    """Constant, tiny, huge, infinite and missing values, in all pairs of target and prediction."""
    rng, info = np.random.default_rng(0), np.finfo(xp.working)
    wave = rng.standard_normal(24)
    scales = [0, 1, info.tiny, info.tiny**0.5 / 100, info.tiny**0.5, info.max**0.5, info.max / 8]
    columns = [scale * x for scale in scales for x in (wave, wave * 0 + 0.1, 1 + wave * info.eps)]
    columns += [np.where(wave > 1, bad, wave) for bad in (np.nan, np.inf, -np.inf, 1e30)]
    table = np.array(columns, xp.working).T
    y, pred = np.repeat(table, len(columns), 1), np.tile(table, len(columns))
    for weights in (None, rng.random(24), 10.0 ** rng.integers(-15, 15, 24), np.zeros(24)):
        state = xp.moments(y, pred, weights=weights)
        for one in (state, state.merge(xp.moments(pred[:1], y[:1]))):
            stored = {name: xp.to_numpy(x) for name, x in one.to_dict().items()}
            np.testing.assert_equal(Moments.from_dict(stored).to_dict(), stored)


def test_a_numpy_state_follows_the_other(xp):
    y, pred = Y.astype(float), PRED.astype(float)
    y[:12] += 1e-4  # which float32 cannot hold
    host, state = sumsq.moments(y[:12], pred[:12]), xp.moments(Y[12:], PRED[12:])
    for merged in (host.merge(state), state.merge(host)):
        assert type(merged.packed) is type(state.packed)
        assert_accurate(xp.attributes(merged.decompose()), exact.decompose(y, pred), xp.tolerance)


@only("numpy", "jax32", "torch", "cupy")
def test_pickling(xp):
    state = xp.moments(Y, PRED)
    assert_same(xp, pickle.loads(pickle.dumps(state)), state)
    result = pickle.loads(pickle.dumps(state.decompose(baseline=1)))
    np.testing.assert_equal(xp.attributes(result), xp.attributes(state.decompose(baseline=1)))


def test_results_are_immutable_and_refuse_tuple_arithmetic():
    for result in (sumsq.moments(Y, PRED), sumsq.decompose(Y, PRED)):
        for operation in (lambda x: x + x, lambda x: 2 * x, lambda x: sum([x, x])):
            with pytest.raises(TypeError, match="merge"):
                operation(result)
        with pytest.raises(AttributeError):
            result.n = 0


def test_states_that_do_not_match_are_refused(xp):
    state = xp.moments(Y, PRED)
    with pytest.raises(ValueError, match=r"\(3,\) and \(1,\)"):
        state.merge(xp.moments(Y[:, :1], PRED[:, :1]))
    with pytest.raises(TypeError, match="unpack"):
        state.merge([state])
    with pytest.raises(ValueError, match="out of range"):
        state.reduce(1)
    with pytest.raises(ValueError, match="baseline"):
        state.decompose(baseline=Y)
    if xp.family not in ("numpy", "llvm", "cuda-on-host", "strict"):
        strict = pytest.importorskip("array_api_strict")
        with pytest.raises(TypeError, match="one library"):
            state.merge(sumsq.moments(strict.asarray(Y), PRED))
