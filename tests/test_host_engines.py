"""Large NumPy arrays and CPU tensors: storage, threads and memory."""

import math
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from backends import only
from exact import assert_close
from integers import assert_sums, integers
from processes import run_python

import sumsq
from sumsq._core import streaming
from sumsq._engines import blocks, host
from sumsq._libraries import NUMPY

engines = only("numpy-blocks", "numba")


@engines
def test_odd_storage(xp, tmp_path):
    y, pred = integers(100_001), integers(100_001, seed=1)
    records = np.zeros(y.shape, [("tag", "u1"), ("y", "f8")])
    records["y"] = y
    y.tofile(tmp_path / "y")
    mapped = np.memmap(tmp_path / "y", np.float32, "r")
    for stored in (y.astype(">f4"), y.astype(np.longdouble), records["y"], mapped):
        assert_sums(xp, stored, pred, 0)
    assert_sums(xp, y, np.broadcast_to(np.float32(3), y.shape), 0)


@engines
def test_inputs_of_many_pieces(xp, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 512)
    monkeypatch.setattr(host, "PIECE", 4096)
    for shape in ((100_003,), (3001, 13), (13, 9001), (2049, 2)):
        assert_sums(xp, integers(shape), integers(shape, seed=1), 0)


@only("numpy", "torch", "jax32")
@pytest.mark.parametrize("order", "CF")
def test_few_rows_of_many_outputs(xp, order):
    y, pred = (np.asarray(integers((9, 20_011), seed=seed), order=order) for seed in (0, 1))
    baseline, weights = pred[0] + 0.5, np.arange(9, dtype=np.float32)
    tss, rss = weights @ np.float64(y - baseline) ** 2, weights @ np.float64(y - pred) ** 2
    found = xp.decompose(y, pred, weights=weights, baseline=baseline)
    assert_close(found["tss"], tss, xp.tolerance)
    assert_close(found["rss"], rss, xp.tolerance)
    state = xp.moments(y, pred, weights=weights).decompose(baseline=baseline)
    assert_close(xp.to_numpy(state.fvu), rss / tss, xp.tolerance)


@only("numpy")
def test_one_bad_guess_among_many_outputs(xp):
    y, where = integers((200, 9001), float) + 2.0**30, np.ones((200, 9001), bool)
    where[3:, -2] = False  # hidden from the probe
    expected = np.var(y - 2**30, 0, where=where)
    assert_close(xp.decompose(y, y, where=where)["variance"], expected, 1e-12)


@only("jax32")
def test_large_jax_arrays_are_read_as_they_were_passed(xp):
    y = np.tile(np.int32([0, 1, 128, 129]), 20_000) + 2**30  # in float32: 0, 0, 128, 128
    found = xp.attributes(sumsq.decompose(xp.asarray(y), np.float64(y) + 1))
    assert (found["variance"], found["mse"]) == (64**2 + 0.25, 1)


def normals(shape):
    return np.random.default_rng(0).standard_normal((2, *shape))


@engines
@pytest.mark.parametrize("shape", [(3_000_000,), (3000, 1000), (30, 100_000)], ids=str)
def test_threads_change_no_bit(xp, shape, monkeypatch):
    y, pred = normals(shape)
    results = []
    for count in ("1", "2", "7"):
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        results.append(xp.decompose(y, pred))
    np.testing.assert_equal(results[1:], results[:-1])


@engines
def test_concurrent_callers(xp, monkeypatch):
    monkeypatch.setattr(host, "FUSED_FROM", 0 if xp.family == "numba" else math.inf)
    y, pred = normals((2_000_000,))

    def score(shift):
        return sumsq.decompose(y[shift:], pred[shift:]).to_dict()

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(score, range(18))) == list(map(score, range(18)))


@engines
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_after_a_fork_and_at_exit(xp):
    script = f"""
        import atexit, os, sys, threading, numpy as np, sumsq
        if {xp.family != "numba"}:
            sys.modules["numba"] = None
        y, pred = np.random.default_rng(0).standard_normal((2, 3_000_000))
        score = lambda: print(sumsq.fvu(y, pred).hex(), flush=True)
        score()
        if os.fork() == 0:
            score()
            os._exit(0 if threading.active_count() > 1 else 1)
        assert os.wait()[1] == 0
        atexit.register(score)
    """
    printed = run_python(script, OMP_NUM_THREADS="3").split()
    assert printed == printed[:1] * 3


@pytest.mark.backend("numba")
def test_the_kernel_runs_where_no_cache_can_be_written():
    script = """
        import numba.core.caching, numpy as np, sumsq
        def refuse(self): raise PermissionError
        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        y = np.tile([1.0, 2, 3, 4], 50_000)
        print(sumsq.fvu(y, y + 1))
    """
    assert_close(float(run_python(script)), 0.8, 1e-12)


@only("numpy", "torch", "jax32")
def test_large_inputs_take_the_fused_pass_by_default(xp):
    pytest.importorskip("numba")
    y, pred = xp.asarray(integers(1_000_000)), xp.asarray(integers(1_000_000, seed=1))
    from sumsq._engines.fused import plan, replay
    from sumsq._engines.fused.stages import Program

    replay.trace.cache_clear()
    with (
        mock.patch.object(plan, "add_pass", wraps=plan.add_pass) as add_pass,
        mock.patch.object(Program, "run", autospec=True, side_effect=Program.run) as run,
    ):
        sumsq.fvu(y, pred)
    probe, whole = (math.prod(call.args[2]["y_true"].shape) for call in add_pass.call_args_list)
    assert probe < 1000
    assert whole == 1_000_000
    ((_, arrays),) = (call.args for call in run.call_args_list)
    assert xp.to_numpy(y).ctypes.data in [x.ctypes.data for x in arrays]


@only("numba", "torch", "cuda-on-host", "cupy", "torch-cuda")
def test_a_compiled_merge_gives_the_bits_of_the_plain_one(xp):
    pytest.importorskip("numba")
    host.fused_engine()
    a, b = np.random.default_rng(0).lognormal(0, 9, (2, 3, 6001, 2, 11))
    a[0, :9], a[1, 0, 0, 2], b[1, 1, 0, 1], b[0, 5:20] = 0, np.nan, np.inf, 0
    merged = xp.call(lambda a, b: sumsq.Moments(a).merge(sumsq.Moments(b)).packed, a, b)
    np.testing.assert_array_equal(xp.to_numpy(merged), NUMPY.run(streaming.merge, a, b))


@only("numpy-blocks", "numba", "torch")
@pytest.mark.parametrize(
    "shape", [(30_000_000,), (30_000, 1000), (64, 500_000), (3, 3_000_000)], ids=str
)
def test_memory_is_bounded(xp, shape, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    y = integers(shape, np.float16)
    y, pred, weights, where = map(xp.asarray, (y, y[::-1].copy(), y.astype(np.uint8), y > 0))
    for call, options in (
        (sumsq.fvu, {"baseline": pred}),
        (sumsq.decompose, {"pooled": True}),
        (sumsq.moments, {}),
    ):
        options |= {"weights": weights, "where": where}
        xp.invoke(call, y, pred, **options)  # compiles
        tracemalloc.start()
        result = xp.invoke(call, y, pred, **options)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        assert held < 1e6 + 176 * math.prod(shape[1:])
        assert peak - held < 64e6, call.__name__


@only("numpy", "torch", "cuda-on-host", "cupy", "torch-cuda")
@pytest.mark.parametrize("column", [0, 1])
def test_pooling_hides_no_bad_guess_and_no_bad_weight(xp, column):
    y, pred = (integers((40_000, 2), float, seed) + 2.0**30 for seed in (0, 1))
    where = np.ones(y.shape, bool)
    where[50:, column] = False  # hidden from the probe
    tss = sum(np.var(y[kept, j] - 2**30) * kept.sum() for j, kept in enumerate(where.T))
    assert_close(xp.decompose(y, pred, where=where, pooled=True)["tss"], tss, 1e-12)
    if xp.checks_values:
        with pytest.raises(ValueError, match="negative"):
            xp.fvu(y, pred, weights=where - 0.5, pooled=True)


@only("numpy", "torch")
@pytest.mark.parametrize("shape", [(20_000,), (300_000,), (40, 9000)], ids=str)
def test_a_constant_whose_sum_overflows(xp, shape):
    y = np.full(shape, -1e308)
    assert not xp.decompose(y, y)["tss"].any()
