"""A result for each group, as accurate as a call on that group alone."""

import math
import tracemalloc

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from integers import integers

import sumsq
from sumsq import Moments

Y, PRED, _ = problems.make(0, (24, 3), np.float32, "normal", "good", offset=1e4)
LABELS = np.random.default_rng(0).choice([0, 1, 3], 24)  # group 2 is empty
GROUPS = {"groups": LABELS, "num_groups": 4}

one_of_each = only(
    "numpy", "llvm", "strict32", "dask", "jax32-jit", "torch-autograd", "cupy", "torch-cuda"
)


def separately(y, pred, labels, count, where=True, baselines=None, **options):
    each = [
        exact.decompose(
            y,
            pred,
            where=where & (labels == group).reshape(labels.shape + (1,) * (y.ndim - labels.ndim)),
            **options | ({} if baselines is None else {"baseline": baselines[group]}),
        )
        for group in range(count)
    ]
    return {name: np.stack([found[name] for found in each]) for name in each[0]}


@settings(max_examples=20)
@given(data=st.data())
@pytest.mark.slow
def test_hard_inputs(xp, data):
    """Each group is a hard problem of its own, with its own offset."""
    seed = data.draw(st.integers(0, 99))
    parts = [data.draw(problems.problems(xp.working, [(70, 2)])) for _ in range(3)]
    order = np.random.default_rng(seed).permutation(210)

    def joined(arrays):
        return np.concatenate(arrays)[order]

    y, pred = (joined([part[k] for part in parts]) for k in (0, 1))
    where = joined([part[2].get("where", np.ones((70, 2), bool)) for part in parts])
    weights = joined([part[2].get("weights", np.ones((70, 1), xp.working)) for part in parts])
    labels = joined([np.full(70, group) for group in range(3)])
    found = xp.decompose(y, pred, weights=weights, where=where, groups=labels, num_groups=3)
    expected = separately(y, pred, labels, 3, where, weights=weights, working=xp.working)
    assert_accurate(found, expected, xp.tolerance)


def test_an_empty_group_is_nan_and_reduce_gives_the_total(xp):
    expected = separately(Y, PRED, LABELS, 4)
    assert np.isnan(expected["fvu"][2]).all()
    assert_close(xp.fvu(Y, PRED, **GROUPS), expected["fvu"], xp.tolerance)
    state = Moments.empty_like(xp.asarray(Y), num_groups=4)
    for half in (slice(12), slice(12, None)):
        state = state.merge(xp.moments(Y[half], PRED[half], groups=LABELS[half], num_groups=4))
    assert_accurate(xp.attributes(state.decompose()), expected, xp.tolerance)
    total = state.reduce()
    assert_accurate(xp.attributes(total.decompose()), exact.decompose(Y, PRED), xp.tolerance)
    assert total.decompose(pooled=True).fvu.shape == ()


@one_of_each
def test_the_group_axis_is_never_pooled(xp):
    expected = separately(Y, PRED, LABELS, 4, pooled=True)
    assert_accurate(xp.decompose(Y, PRED, pooled=True, **GROUPS), expected, xp.tolerance)
    assert_close(xp.fvu(Y, PRED, pooled=(1,), **GROUPS), expected["fvu"], xp.tolerance)
    state = Moments.from_dict(xp.moments(Y, PRED, **GROUPS).to_dict())
    assert_accurate(xp.attributes(state.decompose(pooled=True)), expected, xp.tolerance)
    assert state.reduce(1).decompose(pooled=True).fvu.shape == (4,)
    with pytest.raises(ValueError, match="never pooled"):
        state.decompose(pooled=(0,))
    with pytest.raises(ValueError, match="grouped"):
        state.merge(xp.moments(*[np.zeros((2, 4, 3))] * 2, axis=0))


@one_of_each
def test_baselines(xp):
    each = 1e4 + np.arange(12.0).reshape(4, 3)
    for baseline, options in [
        (each, {"baselines": each}),
        (each[0], {"baseline": each[0]}),
        (PRED[::-1], {"baseline": PRED[::-1]}),
    ]:
        found = xp.decompose(Y, PRED, baseline=baseline, **GROUPS)
        assert_accurate(found, separately(Y, PRED, LABELS, 4, **options), xp.tolerance)
    found = xp.fvu(Y.T, PRED.T, axis=1, baseline=each, **GROUPS)
    assert_close(found, separately(Y, PRED, LABELS, 4, baselines=each)["fvu"], xp.tolerance)


@one_of_each
def test_several_sample_axes(xp):
    y, pred = (np.moveaxis(x.reshape(4, 6, 3), 2, 1) for x in (Y, PRED))
    found = xp.fvu(y, pred, axis=(2, 0), groups=LABELS.reshape(4, 6).T, num_groups=4)
    assert_close(found, separately(Y, PRED, LABELS, 4)["fvu"], xp.tolerance)
    found = xp.fvu(y, pred, axis=(0, 2), groups=np.arange(4).reshape(4, 1, 1) % 2, num_groups=2)
    assert_close(found, separately(Y, PRED, np.arange(24) // 6 % 2, 2)["fvu"], xp.tolerance)


@one_of_each
@pytest.mark.parametrize("stray", [-1, 4, 127])
def test_a_label_out_of_range(xp, stray):
    labels = np.where(np.arange(24) == 5, stray, LABELS).astype(np.int8)
    where = np.arange(24) != 5
    found = xp.fvu(Y, PRED, groups=labels, num_groups=4, where=where)
    assert_close(found, separately(Y, PRED, labels, 4)["fvu"], xp.tolerance)
    if xp.family in ("numpy", "llvm", "dask"):
        with pytest.raises(ValueError, match="outside range"):
            xp.fvu(Y, PRED, groups=labels, num_groups=4)
    else:
        state = xp.moments(Y, PRED, groups=labels, num_groups=4).merge(
            xp.moments(Y, PRED, **GROUPS)
        )
        assert np.isnan(xp.attributes(state.decompose())["fvu"]).all()


@one_of_each
def test_no_samples(xp):
    found = xp.decompose(Y[:0], PRED[:0], groups=LABELS[:0], num_groups=2)
    assert found["n"].tolist() == [[0] * 3] * 2


@only("numpy", "llvm", "dask", "jax32", "jax64", "torch-autograd", "cupy", "torch-cuda")
@pytest.mark.parametrize("pattern", ["cycle", "one-dominant", "sorted"])
def test_long_sums_of_equal_terms(xp, pattern):
    """Added one by one, these drift: the rounding errors all have one sign."""
    size, count = 2_000_000, 50_000
    place = np.arange(size)
    labels = {
        "cycle": place // 2 % 10,
        "one-dominant": np.where(place < 2 * count, place // 2, 0),
        "sorted": place // 200_000,
    }[pattern]
    y = np.tile(np.array([0.1, 0.7], xp.working), size // 2)
    pred = y * xp.working(1.1)
    found = xp.decompose(y, pred, groups=labels, num_groups=count)
    pairs, one = np.bincount(labels, minlength=count) / 2, exact.decompose(y[:2], pred[:2])
    for name in ("n", "tss", "rss"):
        assert_close(found[name], pairs * one[name], xp.tolerance, name=name)


@only("numpy", "llvm")
@pytest.mark.parametrize("shape", [(70_001,), (30_011, 3), (2_053, 40), (9, 9_000)], ids=str)
@pytest.mark.parametrize("dtype", [np.uint8, ">i4", np.int64, bool])
def test_large_inputs_in_any_dtype(xp, shape, dtype):
    y, pred = integers(shape), np.asfortranarray(integers(shape, np.int16, seed=1))
    labels = integers(shape[0], dtype, seed=2)[::-1]
    found = xp.decompose(y, pred, groups=labels, num_groups=300)
    for group in (0, 1, 9, 299):
        chosen = labels.astype(int) == group
        assert_close(found["rss"][group], ((y - pred)[chosen].astype(int) ** 2).sum(0), 1e-12)
        assert np.all(found["n"][group] == chosen.sum())


def test_memory_grows_with_samples_plus_groups():
    y = np.arange(200_000.0)
    labels = np.arange(200_000) // 2
    sumsq.fvu(y, y + 1, groups=labels)
    tracemalloc.start()
    fvu = sumsq.fvu(y, y + 1, groups=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(fvu, np.full(100_000, 4), 1e-12)
    assert peak < 40e6  # a one-hot matrix has 2e10 elements


@only("jax64-jit", "torch-autograd", "torch-cuda-autograd")
def test_gradients(xp):
    y, pred = Y[:, 0].astype(float), PRED[:, 0].astype(float)
    where = np.arange(24) > 1
    y[0], pred[1] = np.nan, np.inf
    options = {"where": xp.asarray(where), "groups": xp.asarray(LABELS), "num_groups": 4}

    def loss(y, pred):
        fvu = sumsq.fvu(y, pred, **options)
        return fvu[0] + fvu[1] + fvu[3]

    tss = separately(y, pred, LABELS, 4, where)["tss"]
    by_y, by_pred = xp.gradients(loss, y, pred)
    assert_close(by_pred, np.where(where, 2 * (pred - y) / tss[LABELS], 0), 1e-12)
    assert np.isfinite(by_y).all()


@only("jax32")
def test_stacked_states_keep_their_group_axis(xp):
    import jax

    def state(y, pred, labels):
        return sumsq.moments(y, pred, groups=labels, num_groups=4)

    stacked = jax.vmap(state)(Y.reshape(2, 12, 3), PRED.reshape(2, 12, 3), LABELS.reshape(2, 12))
    assert stacked.decompose(pooled=True).fvu.shape == (4,)
    assert Moments.from_dict(stacked.to_dict()).grouping == stacked.grouping
    found = xp.attributes(stacked.reduce().decompose(pooled=True))
    assert_accurate(found, separately(Y, PRED, LABELS, 4, pooled=True), xp.tolerance)


@only("torch")
@pytest.mark.slow
def test_compiles_to_one_graph(xp):
    import torch

    y, pred, labels = map(xp.asarray, (Y, PRED, LABELS))
    score = torch.compile(sumsq.fvu, fullgraph=True, backend="eager")
    found = score(y, pred, groups=labels, num_groups=4)
    assert_close(found, separately(Y, PRED, LABELS, 4)["fvu"], 1e-12)


def containers():
    names = np.array(["b", "c", "unused", "a"])[LABELS]
    yield names, ("a", "b", "c")
    yield names.tolist(), ("a", "b", "c")
    yield names.astype(np.dtypes.StringDType()), ("a", "b", "c")
    yield np.array([5, 127, 0, -128], np.int8)[LABELS], (-128, 5, 127)
    yield np.array([5, 2**40, 0, 1])[LABELS], (1, 5, 2**40)
    yield np.array([0.5, 2, 0, -1])[LABELS], (-1.0, 0.5, 2.0)
    days = np.array([1, 2, 0, 0], "datetime64[D]")
    yield days[LABELS], tuple(days[[3, 0, 1]])
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    yield pd.Series(names), ("a", "b", "c")
    yield pd.Series(names, dtype="category"), ("a", "b", "c")
    sizes = np.array(["medium", "large", "", "small"])[LABELS]
    yield pd.Categorical(sizes, ["tiny", "small", "medium", "large"]), ("small", "medium", "large")
    yield pl.Series(names), ("a", "b", "c")
    yield pl.Series(names.tolist(), dtype=pl.Categorical), ("a", "b", "c")


@only("numpy", "jax32")
def test_labels_of_any_kind_on_the_host(xp):
    expected = separately(Y, PRED, LABELS, 4)["fvu"][[3, 0, 1]]
    for labels, in_order in containers():
        found = sumsq.decompose(xp.asarray(Y), PRED, groups=labels)
        assert found.labels == {"groups": in_order}
        assert_close(found.fvu, expected, xp.tolerance)
        assert str(found).splitlines()[1].startswith(f"{in_order[0]},0 ")


def test_a_missing_label_is_an_error_unless_its_sample_is_left_out():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    y, pred, text = [1, 2, 3, 5, 9], [1, 3, 3, 3, 0], ["a", "a", "b", "b"]
    for labels in (
        [*text, None],
        [*text, math.nan],
        [*text, pd.NA],
        [1, 1, 2, 2, math.nan],
        pd.Series([*text, None]),
        pd.Series([1, 1, 2, 2, None], dtype="Int64"),
        pl.Series([*text, None]),
        pl.Series([1, 1, 2, 2, None]),
    ):
        with pytest.raises(ValueError, match="missing"):
            sumsq.fvu(y, pred, groups=labels)
        assert sumsq.fvu(y, pred, groups=labels, where=[1, 1, 1, 1, 0]).tolist() == [2, 2]
    masked = np.ma.array([*text, "c"], mask=[0, 0, 0, 0, 1])
    assert sumsq.fvu(y, pred, groups=masked).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_groups": 2}, ValueError, "without groups"),
        ({"groups": LABELS, "num_groups": 0}, ValueError, "1 or more"),
        ({"groups": LABELS, "num_groups": 4.0}, TypeError, "must be an int"),
        ({"groups": LABELS * 0.5, "num_groups": 4}, TypeError, "must be integers"),
        ({"groups": ["a"] * 24, "num_groups": 4}, TypeError, "must be integers"),
        ({"groups": LABELS[1:]}, ValueError, "groups has shape"),
        ({"groups": np.zeros((24, 3), int)}, ValueError, "differ in their labels"),
        ({"groups": ["a", 1] * 12}, TypeError, "one sortable kind"),
        ({"groups": np.arange(24), "baseline": Y}, ValueError, "per sample or per group"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        sumsq.fvu(Y, PRED, **options)


@only("jax32")
def test_num_groups_is_needed_for_states_and_for_device_labels(xp):
    with pytest.raises(ValueError, match="needs num_groups"):
        sumsq.moments(Y, PRED, groups=LABELS)
    with pytest.raises(ValueError, match="pass num_groups"):
        xp.fvu(Y, PRED, groups=LABELS)


def test_large_integer_labels_stay_apart():
    pl = pytest.importorskip("polars")
    for labels in (pl.Series([2**60, 2**60 + 1, None]), [2**63, 2**63 + 1, -1]):
        found = sumsq.decompose([1, 2, 3], [1, 2, 4], groups=labels, where=[1, 1, 0])
        assert found.labels["groups"][-2:] == tuple(labels[:2])


def test_a_masked_baseline_for_each_group():
    baseline = np.ma.array([1, 2], mask=[0, 1])
    assert_close(
        sumsq.fvu([3, 4, 5], [2, 2, 2], groups=[0, 1, 1], baseline=baseline), [0.25, np.nan], 0
    )
