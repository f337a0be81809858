"""Large NumPy arrays and CPU tensors: storage, threads and memory."""

import math
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from backends import only
from exact import assert_close
from integers import assert_sums, integers
from processes import run_python

import sumsq
from sumsq._backends import NUMPY
from sumsq._base import threads
from sumsq._dispatch import routes
from sumsq._engines import compiled
from sumsq._engines.llvm import jit
from sumsq._stats import streaming

engines = only("numpy-blocks", "llvm")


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
def test_inputs_of_many_pieces(xp):
    with routes.using(block=512, task=256):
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
def test_concurrent_callers(xp):
    y, pred = normals((2_000_000,))

    def score(shift):
        return sumsq.decompose(y[shift:], pred[shift:]).to_dict()

    with ThreadPoolExecutor(6) as callers, routes.using(None if xp.family == "llvm" else "blocks"):
        assert list(callers.map(score, range(18))) == list(map(score, range(18)))


@engines
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_after_a_fork_and_at_exit(xp):
    script = f"""
        import atexit, os, sys, threading, numpy as np, sumsq
        if {xp.family != "llvm"}:
            sys.modules["llvmlite"] = None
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


@pytest.mark.backend("llvm")
@pytest.mark.parametrize(
    "trouble",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",  # as a full disk
        "sys.path.insert(0, shutil.make_archive('z', 'zip', SOURCE, 'sumsq'))",
        "import llvmlite.binding; llvmlite.binding.check_jit_execution = lambda: open('/')",
        "import ctypes, numpy; ctypes.CDLL = lambda *_, **__: open('/')",
    ],
    ids=["full-disk", "zip", "no-executable-memory", "no-library"],
)
def test_a_troubled_installation_gives_the_right_answer(trouble, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = f"""
        import resource, shutil, sys
        SOURCE = {str(Path(sumsq.__file__).parent.parent)!r}
        {trouble}
        import numpy as np, sumsq
        y = np.tile([1.0, 2, 3, 4], 500_000)
        fvu, compiled = sumsq.fvu(y, y + 1), sumsq._engines.llvm.jit._compile.cache_info().currsize
        print(fvu, ".zip" in sumsq.__file__, compiled > 1)
    """
    fvu, is_zipped, is_compiled = run_python(script).split()
    assert_close(float(fvu), 0.8, 1e-12)
    assert (is_zipped, is_compiled) == (str("zip" in trouble), str("open" not in trouble))


@engines
def test_the_limits_of_threadpoolctl_hold(xp, monkeypatch):
    threadpoolctl, y = pytest.importorskip("threadpoolctl"), integers(3_000_000)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with mock.patch.object(threads, "map_jobs", wraps=threads.map_jobs) as map_jobs:
        for limit in (1, 2):
            with threadpoolctl.threadpool_limits(limit):
                xp.fvu(y, y)
            assert map_jobs.call_args.args[2] == limit


@only("numpy", "torch", "jax32")
def test_large_inputs_take_one_kernel_where_they_lie(xp):
    pytest.importorskip("llvmlite")
    y, pred = xp.asarray(integers(1_000_000)), xp.asarray(integers(1_000_000, seed=1))
    with mock.patch.object(
        compiled.Stage, "run", autospec=True, side_effect=compiled.Stage.run
    ) as run:
        sumsq.fvu(y, pred)
    _, words, shape, *_ = run.call_args_list[0].args
    assert shape == (1_000_000,)
    assert words[0] == xp.to_numpy(y).ctypes.data
    assert all(math.prod(call.args[2]) < 1000 for call in run.call_args_list[1:])


@only("llvm", "torch", "cuda-on-host", "cupy", "torch-cuda")
def test_a_compiled_merge_gives_the_bits_of_the_plain_one(xp):
    pytest.importorskip("llvmlite")
    assert jit.is_usable()
    a, b = np.random.default_rng(0).lognormal(0, 9, (2, 3, 6001, 2, 11))
    a[0, :9], a[1, 0, 0, 2], b[1, 1, 0, 1], b[0, 5:20] = 0, np.nan, np.inf, 0
    merged = xp.call(lambda a, b: sumsq.Moments(a).merge(sumsq.Moments(b)).packed, a, b)
    np.testing.assert_array_equal(xp.to_numpy(merged), NUMPY.run(streaming.merge, a, b))


@only("numpy-blocks", "llvm", "torch")
@pytest.mark.parametrize(
    "shape", [(30_000_000,), (30_000, 1000), (64, 500_000), (3, 3_000_000)], ids=str
)
@pytest.mark.slow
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


@only("numpy", "llvm", "torch", "dask", "cuda-on-host", "cupy", "torch-cuda")
@pytest.mark.parametrize("shape", [(20_000,), (300_000,), (600_000,), (40, 9000)], ids=str)
def test_a_constant_whose_sum_overflows(xp, shape):
    y = np.full(shape, -1e308)
    assert not xp.decompose(y, y)["tss"].any()


@only("numpy", "torch", "dask", "cuda-on-host", "cupy", "torch-cuda")
def test_a_tiny_mean_survives_the_combining_of_shares(xp):
    y = np.full(600_000, 1.2345678e-305)
    assert_close(xp.to_numpy(xp.call(sumsq.decompose, y, 0 * y).mean_error), y[0], 1e-12)
