"""A state keeps the labels of its outputs, wherever it goes."""

import json
import pickle

import exact
import numpy as np
import pytest
from exact import assert_close
from shared import ROOT

import sumsq
from sumsq import Moments

pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))

Y, PRED = np.random.default_rng(0).integers(0, 50, (2, 12, 2)).astype(float)
FVU = exact.decompose(Y, PRED)["fvu"]
FRAME = pd.DataFrame(Y, columns=["u", "v"])


def assert_is_named(state):
    assert state.decompose().labels == {"columns": ("u", "v")}
    with pytest.raises(ValueError, match="columns"):
        state.merge(sumsq.moments(FRAME[["v", "u"]], PRED))


@pytest.mark.parametrize("y", [FRAME, pl.DataFrame(Y, ["u", "v"])])
def test_names_outlast_merges(y):
    named, plain = sumsq.moments(y[:5], PRED[:5]), sumsq.moments(Y[5:], PRED[5:])
    for state in (named.merge(plain), plain.merge(named), pickle.loads(pickle.dumps(named))):
        assert_is_named(state)
    assert_is_named(Moments.empty_like(y))
    assert_is_named(sumsq.moments(y, PRED, groups=np.arange(12) % 2, num_groups=2).reduce())
    assert_close(plain.merge(named).decompose().fvu, FVU, 1e-12)
    assert named.reduce().decompose().labels is named.decompose(pooled=True).labels is None
    with pytest.raises(ValueError, match="columns"):
        plain.merge(named, sumsq.moments(FRAME.set_axis(["v", "w"], axis=1), PRED))


def test_coordinates():
    coords = {"lat": [0.1, 0.2], "day": pd.date_range("2020-01-01", periods=2)}
    y, pred = (xr.DataArray(x.reshape(6, 2, 2), coords, ("run", "lat", "day")) for x in (Y, PRED))
    means = y.mean(("run", "day"))
    expected = ((y - pred) ** 2).sum("run") / ((y - means) ** 2).sum("run")

    def state_of(y):
        return sumsq.moments(y, y, axis="run")

    fresh = sumsq.moments(y, pred, axis="run")
    for state in (fresh, Moments.from_dict(fresh.to_dict())):
        state.merge(state_of(y.assign_coords(lat=np.float32(y.lat))))
        for baseline in (means, means.broadcast_like(y[0]).T):
            assert_close(state.decompose(baseline=baseline).fvu, expected.values, 1e-12)
        with pytest.raises(ValueError, match="'lat' coordinate"):
            state.decompose(baseline=means[::-1])
        with pytest.raises(ValueError, match="'day' coordinates"):
            state.merge(state_of(y[..., ::-1]))
        with pytest.raises(ValueError, match="dimensions"):
            state.merge(state_of(y.T))
        assert state.reduce(1).decompose().labels == {"lat": (0.1, 0.2)}


@pytest.mark.parametrize(
    "columns",
    [
        ["größe", '"\n'],
        [3, 1],
        [0.1, np.nan],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
        pd.period_range("2020", periods=2, freq="M"),
    ],
)
def test_any_names_in_the_stored_form(columns, tmp_path):
    y = pd.DataFrame(Y, columns=columns)
    np.savez(tmp_path / "state.npz", **sumsq.moments(y, PRED).to_dict(), allow_pickle=False)
    with np.load(tmp_path / "state.npz") as stored:
        state = Moments.from_dict(stored)
    assert_close(state.merge(sumsq.moments(y, PRED)).decompose(baseline=y.mean()).fvu, FVU, 1e-12)
    with pytest.raises(ValueError, match="columns"):
        state.merge(sumsq.moments(y.iloc[:, ::-1], PRED))


def test_names_in_the_stored_form_of_every_library(xp):
    stored = sumsq.moments(FRAME, xp.asarray(PRED)).to_dict()
    assert_is_named(Moments.from_dict(stored))


def test_a_stored_sample_with_labels_opens():
    """Its column u holds y = 1, 2, 3, 6 and pred = 2, 2, 4, 6, and v twice those."""
    stored = json.loads((ROOT / "tests" / "data" / "format_1_labels.json").read_text())
    state = Moments.from_dict({name: np.array(x) for name, x in stored.items()})
    assert_is_named(state)
    assert state.decompose().rss.tolist() == [2, 8]
    assert {name: x.tolist() for name, x in state.to_dict().items()} == stored


@pytest.mark.parametrize("labels", [[1, 2], [-1], 5, list(b'[["columns", ["u"]]]'), list(b"[3]")])
def test_damaged_labels_are_refused(labels):
    with pytest.raises(ValueError, match="stored labels"):
        Moments.from_dict(sumsq.moments(FRAME, PRED).to_dict() | {"labels": np.array(labels)})


@pytest.mark.backend("jax")
def test_names_outlast_jax_transformations():
    import jax

    import sumsq.jax

    def step(state, batch):
        return state.merge(sumsq.moments(*batch)), None

    def spread(pred):
        return sumsq.jax.all_reduce(sumsq.moments(FRAME, pred), "d")

    pred = jax.numpy.asarray(PRED)
    batches = (jax.numpy.asarray(Y).reshape(3, 4, 2), pred.reshape(3, 4, 2))
    for state in (
        jax.jit(lambda pred: sumsq.moments(FRAME, pred))(pred),
        jax.lax.scan(step, Moments.empty_like(FRAME), batches)[0],
        jax.vmap(spread, axis_name="d")(jax.numpy.stack([pred, pred])).reduce(),
        Moments.from_dict(jax.jit(Moments.to_dict)(sumsq.moments(FRAME, pred))),
    ):
        assert_is_named(state)
        assert_close(state.decompose().fvu, FVU, 1e-5)


@pytest.mark.backend("jax")
def test_orbax(tmp_path):
    import jax.numpy as jnp

    orbax = pytest.importorskip("orbax.checkpoint")
    stored = sumsq.moments(FRAME, jnp.asarray(PRED)).to_dict()
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", stored)
        checkpointer.wait_until_finished()
        assert_is_named(Moments.from_dict(checkpointer.restore(tmp_path / "state", stored)))


@pytest.mark.backend("torch")
def test_torch_save(tmp_path):
    import torch

    torch.save(sumsq.moments(FRAME, torch.tensor(PRED)).to_dict(), tmp_path / "state")
    assert_is_named(Moments.from_dict(torch.load(tmp_path / "state", weights_only=True)))
