"""The state: stored, traced, spread over devices and labelled; and what is refused."""

import doctest
import json
import pickle
import socket
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import refits
from backends import only
from exact import assert_close
from processes import run_python
from refits import ALPHAS, check, kfold, problem
from shared import ROOT

import sumsq

X, Y = problem()
FOLDS = np.arange(60) % 3


def sample():
    stored = json.loads((ROOT / "tests" / "data" / "gram_format_1.json").read_text())
    return {name: np.array(x) for name, x in stored.items()}


def held_out_r2():
    w = np.ones(60)
    return refits.sums(Y, refits.nested(X, Y, ALPHAS, FOLDS, w), w)["r2"]


def test_the_stored_sample_is_read_and_written():
    pandas = pytest.importorskip("pandas")
    x, y = (
        pandas.DataFrame({"a": [0, 1, 2, 3], "b": [1, 0, 0, 2]}),
        pandas.DataFrame({"y": [1, 3, 4, 8]}),
    )
    written = sumsq.gram(x, y, groups=[0, 0, 1, 1], num_groups=2).to_dict()
    np.testing.assert_equal(written, sample())
    found = sumsq.Gram.from_dict(sample()).ridge(1)
    np.testing.assert_allclose(
        found.predict(x).ravel(), refits.fit(x, y, 1, None).predict(x).ravel()
    )
    assert found.held_out().labels == {"columns": ("y",)}


@only("numpy", "strict32", "dask", "jax32", "torch")
def test_a_stored_host_state_follows_another_library(xp):
    first = sumsq.gram(X[:25] + 4096.1, Y[:25, 0], groups=FOLDS[:25], num_groups=3)
    second = sumsq.gram(X[25:] + 4096.1, xp.asarray(Y[25:, 0]), groups=FOLDS[25:], num_groups=3)
    state = pickle.loads(pickle.dumps(first)).merge(sumsq.Gram.from_dict(second.to_dict()))
    found = xp.to_numpy(state.ridge(ALPHAS).held_out().r2)
    assert found.shape == ()
    assert found == pytest.approx(held_out_r2()[0], abs=xp.tolerance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": np.array(2)}, "upgrade sumsq"),
        ({"xx": np.zeros((2, 2))}, "stored xx is float64 of shape"),
        ({"xy": np.zeros(2)}, "stored xy has shape"),
        ({"xy": np.full((2, 2, 1), 9.0)}, "correlation beyond 1"),
        ({"weight": -np.ones(2)}, "weight is negative"),
        ({"labels": np.array(list(b'[["features", ["a"]]]'))}, "labels do not fit"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        sumsq.Gram.from_dict(sample() | change)


@pytest.mark.backend("jax")
def test_a_scan_carry_and_all_reduce_in_jax():
    import jax

    import sumsq.jax

    def score(xs, ys, folds):
        def step(state, batch):
            return state.merge(sumsq.gram(*batch[:2], groups=batch[2], num_groups=3)), None

        empty = sumsq.Gram.empty_like(xs[0], ys[0], num_groups=3)
        state = sumsq.jax.all_reduce(jax.lax.scan(step, empty, (xs, ys, folds))[0], "d")
        return state.ridge(ALPHAS).held_out().r2

    batches = [a.reshape(2, 3, 10, *a.shape[1:]) for a in (X + 4096, Y, FOLDS)]
    found = jax.jit(jax.vmap(score, axis_name="d"))(*batches)
    np.testing.assert_allclose(found, [held_out_r2()] * 2, atol=1e-4)


@pytest.mark.backend("jax")
@pytest.mark.parametrize("drift", [0, 2.0**-14])
@pytest.mark.slow
def test_a_long_float32_stream_keeps_its_digits(drift):
    """100,000 batches of 6 rows, whose means may move all the while."""
    import jax

    steps = np.arange(100_000)
    x = (X[:, :2].reshape(10, 6, 2)[steps % 10] + 8 + drift * steps[:, None, None]).astype("f")
    y, folds = Y[:, :2].reshape(10, 6, 2)[steps % 10].astype("f"), FOLDS[:6]
    w = np.float32([0.1, 0.7, 0.3, 1.1, 0.9, 0.2])

    def step(state, batch):
        return state.merge(sumsq.gram(*batch, weights=w, groups=folds, num_groups=3)), None

    with jax.enable_x64(False):
        state = jax.lax.scan(step, sumsq.Gram.empty_like(x[0], y[0], num_groups=3), (x, y))[0]
        found = state.ridge([1.0])
        x, y = (a.reshape(-1, 2).astype(float) for a in (x, y))
        folds, w = np.tile(folds, len(steps)), np.tile(w, len(steps)).astype(float)
        check(found, x, y, folds, w, alphas=[1.0], tolerance=5e-6)


@only("strict32", "jax32", "jax32-jit")
def test_a_float32_state_takes_in_batches_below_its_rounding(xp):
    """Each adds less than half an ulp to the weight, the sums and the means."""
    x = np.array([[0.0], [2.0]])
    state = xp.call(sumsq.gram, x, x, weights=np.full(2, 2.0**26))
    light = xp.call(sumsq.gram, x + 1, x + 1)
    for k in range(256):
        state = state.merge(light) if k % 2 else light.merge(state)
    found = {name: xp.to_numpy(a).item() for name, a in state.to_dict().items()}
    assert set(found) == set(sample()) - {"labels"}
    assert found["weight"] == 2**27 + 512
    for name in ("xx", "xy", "yy"):
        assert found[name] == 2**27 + 1024  # less 0.002
    assert found["x_pivot"] + found["x_offset"] == pytest.approx(1 + 2**-18, abs=2**-23)


@pytest.mark.backend("jax")
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_all_states_have_one_structure_and_float64_holds_no_more(x64):
    import jax

    import sumsq.jax

    with jax.enable_x64(x64):
        states = []
        for x in (X, jax.numpy.asarray(X)):
            own = sumsq.gram(x, Y)
            restored = sumsq.Gram.from_dict(own.to_dict())
            states += [own, own.merge(own), sumsq.Gram.empty_like(x, Y), restored]
        states += [states[0].merge(own), jax.jit(sumsq.Gram.merge)(own, own)]
        reduced = jax.vmap(lambda x: sumsq.jax.all_reduce(sumsq.gram(x, Y), "d"), axis_name="d")
        states.append(reduced(X[None]))
    assert len(set(map(jax.tree.structure, states))) == 1
    held = sum(a.size for a in jax.tree.leaves(states[1]) if any(a.strides))
    assert held == sum(a.size for a in states[1].to_dict().values()) - 1
    assert (len(jax.tree.leaves(own)) == 10) == x64


@pytest.mark.backend("jax")
def test_stacked_fits_each_predict_every_row():
    import jax

    xs, ys = X.reshape(3, 20, 5), Y.reshape(3, 20, 3)
    fits = jax.vmap(lambda x, y: sumsq.gram(x, y).ridge(1))(xs, ys)
    expected = [refits.fit(x, y, 1, None).predict(X[:3]) for x, y in zip(xs, ys, strict=True)]
    np.testing.assert_allclose(fits.predict(X[:3]), expected, atol=1e-4)
    with pytest.raises(ValueError, match="is a stack"):
        fits.predict(xs)


@only("strict32", "jax32", "dask")
def test_a_host_fit_far_from_zero_predicts_in_another_library(xp):
    x = X + 2**16
    fit, expected = sumsq.gram(x + 1e-3, Y).ridge(1), refits.fit(X + 1e-3, Y, 1, None).predict(X)
    np.testing.assert_allclose(xp.to_numpy(fit.predict(xp.asarray(x))), expected, atol=1e-5)


@pytest.mark.backend("jax")
@pytest.mark.slow
def test_sharded_jax_arrays():
    script = f"""
        import jax, numpy as np, sumsq, sumsq.jax
        from jax import P
        arrays = np.array({X.tolist()}), np.array({Y.tolist()}), np.arange(60) % 3
        mesh = jax.make_mesh((4,), ("d",))
        arrays = jax.device_put(arrays, jax.NamedSharding(mesh, P("d")))
        own = lambda x, y, folds: sumsq.gram(x, y, groups=folds, num_groups=3)
        score = lambda state: state.ridge({ALPHAS}).held_out().r2
        mapped = lambda *shard: score(sumsq.jax.all_reduce(own(*shard), "d"))
        mapped = jax.shard_map(mapped, mesh=mesh, in_specs=P("d"), out_specs=P())
        print([jax.jit(mapped)(*arrays).tolist(), score(own(*arrays)).tolist()])
    """
    found = json.loads(run_python(script, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu"))
    np.testing.assert_allclose(found, [held_out_r2()] * 2, atol=1e-4)


@only("jax32-jit")
@pytest.mark.slow
def test_many_blocks_in_a_trace(xp):
    x, y = problem(600_000, 2, 2)
    folds = np.arange(600_000) % 3
    found = xp.call(sumsq.gram, x + 100, y, groups=folds, num_groups=3).ridge([1, 1e5])
    check(found, x, y, folds, alphas=[1, 1e5], tolerance=1e-4)


@pytest.mark.backend("torch")
@pytest.mark.slow
def test_two_pytorch_processes(tmp_path):
    def run(rank):
        script = f"""
            import datetime, sumsq, sumsq.torch, torch
            store, timeout = {(tmp_path / "store").as_uri()!r}, datetime.timedelta(seconds=100)
            torch.distributed.init_process_group("gloo", store, timeout, 2, {rank})
            cut = slice(7, None) if {rank} else slice(7)
            x, y, folds = (torch.tensor(a)[cut] for a in {[X.tolist(), Y.tolist(), FOLDS.tolist()]})
            state = sumsq.torch.all_reduce(sumsq.gram(x, y, groups=folds, num_groups=3))
            print(state.ridge({ALPHAS}).held_out().r2.tolist())
            __import__("time").sleep(0.5)  # old gloo deadlocks if it is still freeing tensors
            torch.distributed.destroy_process_group()
        """
        return json.loads(run_python(script, GLOO_SOCKET_IFNAME=socket.if_indextoname(1)))

    with ThreadPoolExecutor(2) as ranks:
        np.testing.assert_allclose(list(ranks.map(run, range(2))), [held_out_r2()] * 2, atol=1e-9)


@pytest.mark.backend("torch")
def test_bfloat16_and_no_value_is_read_on_a_device():
    import torch

    x, y = (torch.tensor(a).bfloat16().reshape(10, 6, -1) for a in (X, Y))
    exact = [a.double().numpy().reshape(60, -1) for a in (x, y)]
    check(sumsq.ridge(x, y, ALPHAS, axis=(0, 1)), *exact, kfold(60))
    # A meta tensor has no values, so a call that waited for one would raise.
    x, y = x.to("meta"), y.to("meta")
    found = sumsq.ridge(x, y, ALPHAS, axis=(0, 1), where=x[..., 0] > 0)
    assert found.held_out().r2.shape == (3,)
    assert repr(found) == "RidgeFit(...)"


@pytest.mark.backend("torch")
@pytest.mark.slow
def test_a_compiled_update():
    import torch

    def update(state, x, y, folds):
        return state.merge(sumsq.gram(x, y, groups=folds, num_groups=3))

    x, y, folds = map(torch.tensor, (X, Y, FOLDS))
    empty = sumsq.Gram.empty_like(x, y, num_groups=3)
    state = torch.compile(update, fullgraph=True, backend="eager")(empty, x, y, folds)
    check(state.ridge(ALPHAS), X, Y, FOLDS)

    def score(x, y, keep):
        return sumsq.ridge(x, y, ALPHAS, folds=3, where=keep).held_out().r2

    order = np.argsort(FOLDS, kind="stable")
    found = torch.compile(score, fullgraph=True, backend="eager")(x[order], y[order], folds >= 0)
    np.testing.assert_allclose(found, held_out_r2(), atol=1e-9)


@pytest.mark.backend("torch")
def test_gradients_match_finite_differences():
    import torch

    def loss(x, w):
        return sumsq.ridge(x, Y[:12], ALPHAS, folds=3, weights=w).path.fvu.sum()

    x, w = torch.tensor(X[:12, :2], requires_grad=True), torch.ones(12).double().requires_grad_()
    assert torch.autograd.gradcheck(loss, (x, w), fast_mode=True)


@only("strict64")
@pytest.mark.parametrize("bad", [{"groups": FOLDS + 1}, {"weights": FOLDS - 0.5}])
def test_a_bad_value_on_a_device_gives_nan(xp, bad):
    state = xp.call(sumsq.gram, X, Y, **{"groups": FOLDS, "num_groups": 3} | bad)
    assert np.isnan(xp.to_numpy(state.ridge(1).held_out().r2)).all()


def test_masked_arrays_leave_out_their_rows():
    keep = np.arange(60) != 9
    x = np.ma.masked_invalid(np.where(keep[:, None] | (np.arange(5) > 0), X, np.nan))
    check(sumsq.ridge(x, Y, ALPHAS), X[keep], Y[keep], kfold(59))


def test_memory_does_not_grow_with_the_samples():
    def peak(n):
        x = np.broadcast_to(np.ones(16, np.float32), (n, 16))
        tracemalloc.start()
        sumsq.gram(x, x[:, 0])
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(2_400_000) < 1.2 * peak(600_000)


def test_frames_keep_their_names_and_are_checked():
    pandas = pytest.importorskip("pandas")
    x = pandas.DataFrame(X, np.arange(60) + 100, list("abcde"))
    y = pandas.DataFrame(Y, x.index, ["<b>", "v", "w"])
    found = sumsq.ridge(x, y, ALPHAS, folds=pandas.Series(np.array(list("pqr"))[FOLDS], x.index))
    model = check(found, X, Y, FOLDS)
    assert found.path.labels == {"alphas": tuple(ALPHAS), "columns": ("<b>", "v", "w")}
    assert found.to_frame().loc[("v", "c"), "coef"] == pytest.approx(model.coef_[1, 2])
    assert "<b>" not in found._repr_html_()
    assert len(found.partition({"one": "a", "rest": x.columns[1:]})) == 3
    state, other = sumsq.gram(x, y), x[list("bacde")]
    for call, message in (
        (lambda: sumsq.gram(x, y[::-1]), "same index in another order"),
        (lambda: sumsq.gram(X, y, weights=x["a"][::-1] ** 2), "another order"),
        (lambda: sumsq.ridge(x, Y, 1, folds=x["a"][::-1] > 0), "another order"),
        (lambda: sumsq.gram(X, Y).merge(state, sumsq.gram(other, y)), "features have the columns"),
        (lambda: state.merge(sumsq.gram(x, y[["v", "w", "<b>"]])), "targets have the columns"),
        (lambda: found.predict(other), "x has the columns"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="categorical"):
        sumsq.gram(x.astype({"a": "category"}), y)


def test_named_dimensions():
    xarray = pytest.importorskip("xarray")
    x = xarray.DataArray(X.reshape(6, 10, 5), {"doc": np.arange(6) + 1}, ("doc", "token", "f"))
    y = xarray.DataArray(
        Y.reshape(6, 10, 3), {"doc": x.doc, "t": list("uvw")}, ("doc", "token", "t")
    )
    found = sumsq.ridge(x, y, ALPHAS, axis=("doc", "token"), folds=x.doc % 3)
    check(found, X, Y, np.arange(60) // 10 % 3)
    assert found.held_out().labels == {"columns": tuple("uvw")}
    with pytest.raises(ValueError, match="another order"):
        sumsq.gram(x, y[::-1], axis=(0, 1))


def test_a_printed_fit_says_when_the_best_alpha_is_at_an_end():
    assert "smallest in the list for 1 of 1" in str(sumsq.ridge(X, Y[:, 0], [100, 1000]))
    assert "largest in the list for 1 of 1" in str(sumsq.ridge(X, Y[:, 2], [1e-3, 1e-2]))
    assert "in the list" not in str(sumsq.ridge(X, Y[:, 1], [1e-3, 1, 1e6]))
    assert "path_r2" not in str(sumsq.gram(X, Y).ridge(1))


def test_a_printed_fit_says_when_units_are_too_far_apart():
    assert "rescale them" in str(sumsq.ridge(X * [1e16, 1, 1, 1, 1], Y, ALPHAS))
    assert "rescale them" not in str(sumsq.ridge(X * [1e9, 1, 1, 1, 0], Y, ALPHAS))


WIDE = np.broadcast_to(0.0, (10, 10**6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sumsq.gram(WIDE, WIDE[:, 0]), r"take 7,450\.6 GiB"),
        (lambda: sumsq.Gram.empty_like(WIDE, WIDE[:, 0]), "GiB"),
        (lambda: sumsq.gram(X, Y[1:]), "y needs the same samples"),
        (lambda: sumsq.gram(X[:, :0], Y), "one column or more"),
        (lambda: sumsq.gram(X[None], Y[None]), r"pass axis=\(0, 1\)"),
        (lambda: sumsq.gram(X, Y, axis=1), "last axis must hold the features"),
        (lambda: sumsq.gram(X, Y, weights=X * X), "one value for each sample"),
        (lambda: sumsq.gram(X, Y, weights=X[:, 0]), "must not be negative"),
        (lambda: sumsq.gram(X, Y, groups=FOLDS), "needs num_groups"),
        (lambda: sumsq.gram(X, Y, groups=FOLDS, num_groups=2), r"not in range\(2\)"),
        (lambda: sumsq.gram(X, Y).merge(sumsq.gram(Y, Y)), "cannot merge"),
        (lambda: sumsq.gram(X, Y).merge([]), "merge takes a Gram"),
        (lambda: sumsq.gram(X, Y) + sumsq.gram(X, Y), "Gram.merge"),
        (lambda: sumsq.gram(X, Y).ridge(ALPHAS), "pass one alpha"),
        (lambda: sumsq.gram(X, Y).ridge(1).path, "no folds"),
        (lambda: sumsq.Gram.from_dict(sumsq.moments(Y, Y).to_dict()), "lacks"),
        (lambda: sumsq.ridge(X, Y, []), "alphas has shape"),
        (lambda: sumsq.ridge(X, Y, [1, -1]), "not negative"),
        (lambda: sumsq.ridge(X, Y, 1, folds=1), "from 2 folds"),
        (lambda: sumsq.ridge(X, Y, 1, folds=61), "61 folds of 60"),
        (lambda: sumsq.ridge(X, Y, 1, folds=2.0), "folds must be an int"),
        (lambda: sumsq.ridge(X, Y, ALPHAS, folds=2).held_out(), "3 folds or more"),
        (lambda: sumsq.ridge(X, Y, 1).predict(Y), r"\(samples, 5\)"),
        (lambda: sumsq.ridge(X, Y, 1).partition({"a": [0]}), "in no term"),
        (lambda: sumsq.ridge(X, Y, 1).partition({"a": [5]}), "which x lacks"),
        (lambda: sumsq.ridge(X, Y, 1).partition({k: k for k in range(5)}), "1 to 4 terms"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("kind", [sumsq.Gram, sumsq.RidgeFit])
def test_docstring_examples(kind):
    pytest.importorskip("pandas")
    outcome = doctest.testmod(sys.modules[kind.__module__])
    assert (outcome.attempted > 0, outcome.failed) == (True, 0)


@pytest.mark.parametrize("features", [2, 40])
def test_heavy_samples_far_from_the_others_cost_no_digits(features):
    """They are not among the rows from which the pivots are guessed."""
    x = np.random.default_rng(0).integers(0, 9, (5000, features)) + 0.0
    x[1::2] += 2.0**30
    weights = np.where(np.arange(5000) % 2, 1.0, 2.0**-200)
    picked = np.arange(5000) % 79 != 0
    weights[~picked], x[~picked] = 2.0**-200, 0
    heavy = x[weights == 1] - 2**30
    found = sumsq.gram(x, x[:, :1], weights=weights).to_dict()
    assert_close(np.diagonal(found["xx"][0]), len(heavy) * heavy.var(0), 1e-12)


@pytest.mark.parametrize(("unit", "weight"), [(-560, 660), (540, -660)])
def test_weights_that_bring_squares_back_into_range(unit, weight):
    x, y = np.ldexp(X, unit), np.ldexp(Y, unit)
    found = sumsq.gram(x, y, weights=np.full(60, 2.0**weight)).to_dict()
    products = np.ldexp(np.c_[found["xx"][0], found["xy"][0]], -2 * unit - weight)
    np.testing.assert_allclose(products, 59 * np.cov(X.T, Y.T)[:5], atol=1e-11)


def test_light_samples_at_a_huge_distance_do_not_overflow():
    x, weights = np.full(5000, 2.0**600), np.full(5000, 2.0**-1000)
    x[1:3], weights[1:3] = [1, 3], 1
    found = sumsq.gram(x, x, weights=weights).to_dict()
    assert_close(found["xx"].item(), 4998 * 2.0**200, 1e-12)


@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ">f8"])
def test_any_dtype_and_order_with_groups_of_one_and_two(dtype, order, features):
    table = np.random.default_rng(0).integers(0, 3, (300, features + 1)).astype(dtype, order)
    groups = np.r_[1, 2, 0, 2, np.zeros(296, int)]
    found = sumsq.gram(table[:, 1:], table[:, :1], groups=groups, num_groups=3).to_dict()
    for group in range(3):
        own = table[groups == group].astype(int)
        exact = (len(own) * own.T @ own - np.outer(own.sum(0), own.sum(0))) / len(own)
        products = np.c_[found["xy"][group], found["xx"][group]]
        np.testing.assert_allclose(products, exact[1:], atol=1e-11)
