"""Clusters of many samples, which are read a block at a time."""

import functools
import tracemalloc

import numpy as np
import pytest
import simulation
from backends import only
from exact import assert_close

import sumsq
from sumsq._dispatch import routes
from sumsq._intervals import clusters, labels

Y, A, B = (x.astype(np.float32) for x in simulation.draw("exponential", (48, 2), ["good", "rival"]))
EACH = np.arange(48)
WEIGHTS = np.float32(EACH % 5)
# One cluster spans many blocks, and several have one sample.
LABELS = np.where(EACH % 2, 7, 500 - EACH * EACH % 37 * 20)

in_blocks = only("strict32", "jax32-jit", "cupy", "torch-cuda")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(clusters, "_AT_A_TIME", 7)
    monkeypatch.setattr(labels, "MANY", 5)
    with routes.using(labelled=14):
        yield


@in_blocks
@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("models", "options"), [((A,), {"baseline": 99.0}), ((A, B), {"pooled": True})]
)
def test_blocks_against_the_definition(xp, models, options):
    call = sumsq.compare if models[1:] else sumsq.interval
    found = xp.call(call, Y, *models, weights=WEIGHTS, clusters=LABELS, **options)
    expected = simulation.jackknife(Y, models, WEIGHTS, LABELS, 0.95, **options)
    simulation.assert_same(xp, found, expected, 3e-5)


@in_blocks
@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(12, 1), (1, 4), (12, 4)])
@pytest.mark.slow
def test_blocks_along_two_sample_axes(xp, shape):
    own, weights = LABELS[: np.prod(shape)].reshape(shape), WEIGHTS[:12, None]
    y, a = (np.moveaxis(x.reshape(12, 4, 2), 2, 1) for x in (Y, A))
    found = xp.call(sumsq.interval, y, a, axis=(0, 2), weights=weights, clusters=own)
    each = [np.broadcast_to(x, (12, 4)).ravel() for x in (weights, own)]
    simulation.assert_same(xp, found, simulation.jackknife(Y, (A,), *each, 0.95), 3e-5)


@only("torch")
@pytest.mark.usefixtures("small_blocks")
def test_blocks_in_pytorch_s_own_operations(xp):
    with routes.using("array_api"):
        found = xp.call(sumsq.compare, Y, A, B, weights=WEIGHTS, clusters=LABELS)
    simulation.assert_same(xp, found, simulation.jackknife(Y, (A, B), WEIGHTS, LABELS, 0.95), 1e-7)


@only("numpy", "jax32-jit")
@pytest.mark.usefixtures("small_blocks")
def test_blocks_within_groups(xp):
    groups = EACH // 3 % 2
    found = xp.call(sumsq.interval, Y, A, clusters=LABELS, groups=groups, num_groups=2)
    expected = [simulation.jackknife(Y, (A,), 1.0 * (groups == k), LABELS, 0.95) for k in (0, 1)]
    simulation.assert_same(xp, found, np.stack(expected, 1), 3e-5)


@only("jax32")
@pytest.mark.usefixtures("small_blocks")
def test_blocks_with_labels_on_the_host(xp):
    import jax

    names = [None, *np.array(list("pqr"))[EACH[1:] % 3]]
    call = jax.jit(lambda y, a, where: sumsq.interval(y, a, clusters=names, where=where))
    expected = simulation.jackknife(Y, (A,), 1.0 * (EACH > 0), EACH % 3, 0.95)
    simulation.assert_same(xp, call(Y, A, EACH > 0), expected, 3e-5)
    assert np.isnan(call(Y, A, EACH >= 0).low).all()


@only("jax64")
@pytest.mark.usefixtures("small_blocks")
def test_blocks_under_vmap_and_grad(xp):
    import jax

    def high(y, a, own):
        return sumsq.interval(y, a, clusters=own).high

    y, a, own = Y.astype(float), A.astype(float), np.stack([LABELS, EACH % 5], 1)
    expected = [simulation.jackknife(Y, (A,), np.ones(48), own[:, k], 0.95)[2, k] for k in (0, 1)]
    assert_close(jax.vmap(high, 1)(y, a, own), expected, 1e-7)
    ends = [high(y[:, 0], a[:, 0] + step * (EACH == 3), LABELS) for step in (1e-6, -1e-6)]
    slope = jax.jit(jax.grad(high, 1))(y[:, 0], a[:, 0], LABELS)[3]
    assert_close(slope, (ends[0] - ends[1]) / 2e-6, 1e-6)


@only("numpy", "torch", "jax32", "dask")
@pytest.mark.parametrize(
    "coded",
    [
        lambda k: k,
        lambda k: np.int8(25 * k - 128),
        lambda k: k - 3,
        lambda k: k << 40,
        lambda k: np.uint64(k) + np.uint64(2**64 - 11),
    ],
    ids=["own", "gaps", "shifted", "far apart", "unsigned"],
)
def test_many_integers_on_the_host(xp, coded):
    """Each sample comes 6,000 times, which changes no cluster's share."""
    y, a = (xp.asarray(np.tile(x, (6000, 1))) for x in (Y, A))
    found = sumsq.interval(y, a, clusters=coded(np.tile(EACH % 11, 6000)))
    expected = simulation.jackknife(Y, (A,), np.ones(48), EACH % 11, 0.95)
    simulation.assert_same(xp, found, expected, 3e-5)


@pytest.mark.usefixtures("small_blocks")
def test_a_group_without_samples():
    found = sumsq.interval(Y, A, clusters=LABELS, groups=0 * EACH, num_groups=2)
    expected = simulation.jackknife(Y, (A,), np.ones(48), LABELS, 0.95)
    assert_close(found.low[0], expected[1], 1e-7)
    assert np.isnan(found.low[1]).all()


def test_many_bad_labels():
    y = np.arange(2.0**18)
    with pytest.raises(ValueError, match="one cluster"):
        sumsq.interval(y, y, clusters=np.full(2**18, 3))
    with pytest.raises(ValueError, match="clusters has shape"):
        sumsq.interval(y, y, clusters=np.arange(2**18 + 1))


@only("numpy", "torch")
@pytest.mark.parametrize("step", [1, 10**4, 10**12])
def test_integers_on_the_host_take_no_memory_for_each_sample(xp, step):
    y = np.arange(2**23, dtype=np.float32)
    y, pred, own = map(xp.asarray, (y, y + y % 3, (1 + np.arange(2**23) % 300) * step))
    call = functools.partial(sumsq.interval, y, pred, clusters=own)
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23  # a byte for each


@only("jax32")
@pytest.mark.slow
@pytest.mark.parametrize(("rest", "shared"), [((), ()), ((64,), ()), ((128, 64), (1,))])
def test_under_jit_only_the_sort_takes_memory_for_each_label(xp, rest, shared):
    import jax

    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        pytest.skip("the figures are those of one CPU")
    count, axis = 2**24 // int(np.prod(rest)), (0, 1) if shared else 0
    y = jax.ShapeDtypeStruct((count, *rest), "float32")
    own = jax.ShapeDtypeStruct((count, *shared), "int32")
    call = jax.jit(lambda y, a, own: sumsq.interval(y, a, axis=axis, clusters=own))
    assert call.lower(y, y, own).compile().memory_analysis().temp_size_in_bytes < 8 * count + 2**23
