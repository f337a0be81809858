"""Every call on Dask arrays: under query planning, over chunks on a device, beside host arrays."""

import itertools
import tracemalloc

import exact
import numpy as np
import pytest
import simulation
from exact import assert_close
from processes import run_python

import sumsq

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
stats = pytest.importorskip("scipy.stats")
pytestmark = pytest.mark.backend("dask")

X, Y, PRED = np.random.default_rng(0).standard_normal((3, 40, 2))
WEIGHTS, LABELS, BASELINE = np.arange(1.0, 41), np.arange(40) % 2, np.array([1.0, 2.0])
DESIGN = np.column_stack([np.ones(40), X])
COEF = np.linalg.lstsq(DESIGN, Y)[0]
GROUP_BASELINE = np.array([[1.0, 2.0], [3.0, 4.0]])


def fvu_of(y=Y, pred=PRED, **options):
    return exact.decompose(y, pred, **options)["fvu"]


def by_group(baselines=(None, None)):
    return [fvu_of(Y[k::2], PRED[k::2], baseline=b) for k, b in enumerate(baselines)]


def grouped(y, pred):
    return sumsq.moments(y, pred, groups=LABELS, num_groups=2)


def restored(state):
    return sumsq.Moments.from_dict(state.to_dict())


def paired_upper_bound():
    return simulation.jackknife(Y, (PRED, X), np.ones(40), np.arange(40), 0.95)[2]


# Of y, pred and x, and the answer. All other arrays are on the host.
CALLS = {
    "r2": (lambda y, p, x: sumsq.r2(y, p), 1 - fvu_of()),
    "across": (lambda y, p, x: sumsq.fvu(y, p, axis=1), fvu_of(Y.T, PRED.T)),
    "pooled": (lambda y, p, x: sumsq.decompose(y, p, pooled=True).fvu, fvu_of(pooled=True)),
    "weights": (
        lambda y, p, x: sumsq.fvu(y, PRED, weights=WEIGHTS),
        fvu_of(weights=WEIGHTS[:, None]),
    ),
    "baseline": (lambda y, p, x: sumsq.fvu(y, p, baseline=BASELINE), fvu_of(baseline=BASELINE)),
    "number": (lambda y, p, x: sumsq.fvu(y, p, baseline=0), fvu_of(baseline=0.0)),
    "forecast": (lambda y, p, x: sumsq.fvu(y, p, baseline=X), fvu_of(baseline=X)),
    "groups": (lambda y, p, x: sumsq.fvu(y, p, groups=LABELS), by_group()),
    "baseline by group": (
        lambda y, p, x: sumsq.fvu(y, p, groups=LABELS, baseline=GROUP_BASELINE),
        by_group(GROUP_BASELINE),
    ),
    "lazy baseline": (
        lambda y, p, x: sumsq.moments(y, p).decompose(baseline=da.from_array(BASELINE)).fvu,
        fvu_of(baseline=BASELINE),
    ),
    "merge": (
        lambda y, p, x: (
            sumsq.Moments.empty_like(y).merge(sumsq.moments(y, p)).decompose(baseline=BASELINE).fvu
        ),
        fvu_of(baseline=BASELINE),
    ),
    "reduce": (lambda y, p, x: grouped(y, p).reduce().decompose().fvu, fvu_of()),
    "stored": (lambda y, p, x: restored(sumsq.moments(y, p)).decompose().fvu, fvu_of()),
    "anova": (
        lambda y, p, x: sumsq.anova(y, LABELS).p_value,
        stats.f_oneway(Y[::2], Y[1::2]).pvalue,
    ),
    "ols": (lambda y, p, x: sumsq.ols(x, Y).coef, COEF[1:]),
    "p-values": (
        lambda y, p, x: sumsq.ols(x[:, 0], Y[:, 0]).p_values,
        [stats.linregress(X[:, 0], Y[:, 0]).pvalue],
    ),
    "predict": (lambda y, p, x: sumsq.ols(x, y).predict(x), DESIGN @ COEF),
    "predict by a host fit": (lambda y, p, x: sumsq.ols(X, Y).predict(x), DESIGN @ COEF),
    "predict on the host": (lambda y, p, x: sumsq.ols(x, y).predict(X), DESIGN @ COEF),
    "interval": (lambda y, p, x: sumsq.interval(y, p, clusters=LABELS).estimate, fvu_of()),
    "compare": (lambda y, p, x: sumsq.compare(y, p, X).high, paired_upper_bound()),
}
every_call = pytest.mark.parametrize("name", CALLS)


@every_call
def test_a_call_is_lazy_and_reads_each_chunk_once(name):
    (call, answer), reads = CALLS[name], []

    def read(chunk, label, block_id=None):
        reads.append((label, block_id))
        return chunk

    # More chunks of y than one task merges, and each array cut in its own way.
    arrays = [da.from_array(Y, (2, 1)), da.from_array(PRED, (9, 2)), da.from_array(X, (15, 2))]
    lazy = call(*[x.map_blocks(read, f"{name} {k}", meta=Y[:0]) for k, x in enumerate(arrays)])
    assert not reads
    found = lazy.compute(scheduler="synchronous")
    assert (found.shape, found.dtype) == (lazy.shape, lazy.dtype)
    assert_close(found, answer, 1e-6 if name == "compare" else 1e-11)  # t is from a series
    assert len(reads) == len(set(reads)) > 0


@every_call
def test_host_arrays_follow_chunks_on_a_device(name):
    """Like CuPy's, these chunks refuse to mix with NumPy arrays."""
    strict = pytest.importorskip("array_api_strict")
    device, (call, answer) = strict.Device("device1"), CALLS[name]

    def to_host(chunk):
        assert chunk.device == device
        return np.from_dlpack(chunk.to_device(strict.Device("CPU_DEVICE")))

    # Dask cannot join chunks of this type, so all are cut alike and the outputs are left whole.
    arrays = [
        da.from_array(x, (2, 2)).map_blocks(strict.asarray, device=device, meta=np.empty((0, 0)))
        for x in (Y, PRED, X)
    ]
    found = call(*arrays).map_blocks(to_host, meta=np.empty(0)).compute(scheduler="synchronous")
    assert_close(found, answer, 1e-6 if name == "compare" else 1e-11)


def test_merges_are_in_a_fixed_order():
    y, pred = (da.from_array(x.ravel() * 1e3 + 1e6, 1) for x in (Y, PRED))
    found = []
    for scheduler, split_every in (("synchronous", 2), ("threads", 7)):
        with dask.config.set(scheduler=scheduler, split_every=split_every):
            found.append(dask.compute(sumsq.moments(y, pred).to_dict()))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize(
    "call",
    [sumsq.fvu, lambda y, x: sumsq.ols(x, y).coef, lambda y, x: sumsq.interval(y, x).low],
    ids=["fvu", "ols", "interval"],
)
def test_a_memory_map_beside_a_dask_array_stays_where_it_is(call, tmp_path):
    size = 8_000_000
    np.tile([1.0, 2, 3, 4], size // 2).tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", float, "r")[::2]  # with gaps, so that a hash would copy it
    y = da.from_array(np.tile(np.int8([1, 2, 3, 4]), size // 4), size // 64)
    call(y[:300_000], mapped[:300_000]).compute(scheduler="synchronous")  # imports and compiles
    tracemalloc.start()
    lazy = call(y, mapped)
    to_build = tracemalloc.get_traced_memory()[1]
    lazy.compute(scheduler="synchronous")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert to_build < mapped.nbytes / 30
    assert peak < mapped.nbytes / 2


@pytest.mark.parametrize("shape", [(4, 3, 0), (4, 0, 3), (0, 3, 2), (0, 0, 0)], ids=str)
@pytest.mark.parametrize("axis", [0, (0, 1)], ids=str)
def test_no_samples_or_no_outputs(shape, axis):
    """Each result is undefined, or has no elements."""
    y = da.from_array(np.zeros(shape), [(n // 2, n - n // 2) for n in shape])
    outputs = shape[np.size(axis) :]
    labels = np.zeros(shape[: np.size(axis)], int)
    for pooled, groups in itertools.product((False, True), ((), (2,))):
        options = {"groups": labels, "num_groups": 2} if groups else {}
        results = [
            sumsq.fvu(y, y, axis=axis, pooled=pooled, **options),
            sumsq.moments(y, y, axis=axis, **options).decompose(pooled=pooled).r2,
        ]
        if not groups:
            results.append(sumsq.interval(y, y, axis=axis, pooled=pooled).low)
        for lazy in results:
            found = lazy.compute(scheduler="synchronous")
            assert found.shape == lazy.shape == groups + (() if pooled else outputs)
            assert np.isnan(found).all()


@pytest.mark.slow
def test_all_this_under_query_planning():
    if dask.__version__ < "2025.2":
        pytest.skip("this Dask has no query planning for arrays")
    arguments = [__file__, "-q", "--tb=short", "-pno:cacheprovider", "-k", "not query_planning"]
    script = f"""
        import dask.array, pytest
        assert hasattr(dask.array.ones(1), "expr")
        raise SystemExit(pytest.main({arguments!r}))
    """
    run_python(script, DASK_ARRAY__QUERY_PLANNING="True")


def test_chunks_of_float32_jax_arrays():
    jnp, da = pytest.importorskip("jax.numpy"), pytest.importorskip("dask.array")
    y = np.random.default_rng(0).normal(size=4000).astype(np.float32)
    pred = y + np.float32(0.1)
    lazy = [da.from_array(x, 1000).map_blocks(jnp.asarray, meta=x[:0]) for x in (y, pred)]
    expected = np.mean(np.float64(y - pred) ** 2) / np.float64(y).var()
    np.testing.assert_allclose(sumsq.fvu(*lazy).compute(), expected, 1e-5)
