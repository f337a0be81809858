"""Groups and masks inside the CPU kernels, whose loops depend on the layout and on the labels."""

import numpy as np
import pytest
from backends import only
from exact import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from integers import integers

import sumsq
from sumsq._dispatch import routes

pytestmark = only("llvm", "torch")

SHAPES = [(2, 2100, 1), (3, 700, 3), (40, 33, 9), (5, 300, 150), (1, 20, 700)]


def labels_of(pattern, shape, count, rng):
    size = shape[0] * shape[1]
    if pattern == "by document":
        return rng.integers(count, size=(shape[0], 1))
    found = {
        "random": rng.integers(count, size=size),
        "sorted": np.arange(size) * count // size,
        "runs": np.repeat(rng.integers(count, size=size), rng.integers(1, 60, size))[:size],
    }
    return found[pattern].reshape(shape[:2])


def exact_sums(y, pred, weights, labels, count):
    a, b = (x.astype(np.int64).reshape(-1, y.shape[-1]) for x in (y, pred))
    w = np.broadcast_to(weights, y.shape).astype(np.int64).reshape(a.shape)
    members = np.broadcast_to(labels, y.shape[:2]).ravel() == np.arange(count)[:, None]
    weight, first, second, rss = (members @ (w * x) for x in (1, a, a * a, (a - b) ** 2))
    tss = (weight * second - first * first) / np.maximum(weight, 1)
    return {"weight": weight, "tss": tss, "rss": rss}


@settings(max_examples=25)
@given(data=st.data())
def test_any_layout_labels_and_mask(xp, data):
    shape, count = data.draw(st.sampled_from(SHAPES)), data.draw(st.sampled_from([1, 5, 70]))
    rng, order = np.random.default_rng(count), data.draw(st.sampled_from("CF"))
    pattern = data.draw(st.sampled_from(["random", "sorted", "runs", "by document"]))
    labels = labels_of(pattern, shape, count, rng).astype(data.draw(st.sampled_from("Bq")))
    y, pred = (np.asarray(integers(shape, seed=seed), order=order) for seed in (0, 1))
    masked = data.draw(st.sampled_from([None, shape, (*shape[:2], 1), (shape[0], 1, 1), (1, 1, 1)]))
    name = data.draw(st.sampled_from(["where", "weights"]))
    weights = rng.integers(0, 3, masked).astype(bool if name == "where" else np.float32)
    options = {} if masked is None else {name: weights}
    expected = exact_sums(y, pred, options.get(name, 1), labels, count)
    is_left_out = np.broadcast_to(options.get(name, 1) == 0, shape)
    y, pred = y + 2**20, pred + 2**20
    y[is_left_out] = np.nan
    with routes.using(task=data.draw(st.sampled_from([512, 2**17]))):
        found = xp.decompose(y, pred, axis=(0, 1), groups=labels, num_groups=count, **options)
        whole = xp.decompose(y, pred, axis=(0, 1), **options)
    for key, x in expected.items():
        assert_close(found[key], x, 1e-12, name=key)
    assert_close(whole["rss"], expected["rss"].sum(0), 1e-12)


@pytest.mark.parametrize("shape", [(3000,), (600_000,), (3000, 300)], ids=str)
@pytest.mark.parametrize("stray", [-1, 4, 2**40])
def test_one_stray_label_raises_unless_it_is_left_out(xp, shape, stray):
    y, labels = integers(shape), np.arange(shape[0]) % 4
    labels[1500] = stray
    with pytest.raises(ValueError, match="outside range"):
        xp.fvu(y, y + 1, groups=labels, num_groups=4)
    found = xp.decompose(y, y + 1, groups=labels, num_groups=4, where=labels != stray)
    assert found["rss"].sum() == y[1:].size


@pytest.mark.parametrize("columns", [3, 40])
def test_a_stray_label_beside_weights_for_each_output(xp, columns):
    y, labels = integers((3000, columns)), np.arange(3000) % 4
    labels[1500] = 4
    for weight in (0.0, 2.0, 0.0, 3.0):  # no call may see what the last one left in the scratch
        options = {"groups": labels, "num_groups": 4, "weights": np.full((1, columns), weight)}
        if weight:
            with pytest.raises(ValueError, match="outside range"):
                xp.fvu(y, y + 1, **options)
        else:
            assert np.isnan(xp.fvu(y, y + 1, **options)).all()


def test_one_array_as_both_groups_and_forecast_spoils_no_plan(xp):
    y, labels, other = (xp.asarray(integers(9000, np.int64, seed) % 4) for seed in range(3))
    for forecast in (labels, other):
        found = sumsq.decompose(y, y, groups=labels, num_groups=4, baseline=forecast).tss
        expected = np.bincount(xp.to_numpy(labels), xp.to_numpy((y - forecast) ** 2))
        assert_close(xp.to_numpy(found), expected, 1e-12)


def test_groups_beside_outputs_that_come_first(xp):
    y, pred, labels = integers((3, 900)), integers((3, 900), seed=1), np.arange(900) % 9
    baseline = integers((9, 3), seed=2)
    found = xp.decompose(y, pred, axis=1, groups=labels, num_groups=9, baseline=baseline)
    tss = [((y[:, labels == k] - baseline[k, :, None]) ** 2).sum(1) for k in range(9)]
    assert_close(found["tss"], tss, 1e-12)


def test_a_new_number_of_groups_is_not_traced_again(xp, monkeypatch):
    pytest.importorskip("llvmlite")
    y = xp.asarray(integers(20_000))
    for count in (10, 11, 5000):
        labels = xp.asarray(np.arange(20_000) % count)
        found = sumsq.decompose(y, y, groups=labels, num_groups=count).n
        assert_close(xp.to_numpy(found), np.bincount(np.arange(20_000) % count), 0)
        monkeypatch.setattr("sumsq._engines.compiled.Formulas", None)
