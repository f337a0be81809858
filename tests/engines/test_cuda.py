"""The CUDA engine beyond the tests that every back end shares."""

import contextlib
import itertools
import math
import re
import types
from unittest import mock

import exact
import numpy as np
import problems
import pytest
from backends import only
from cuda_on_host import HostGpu, host_kernel
from cuda_on_host import on_host as host_engine
from exact import assert_accurate, assert_close
from integers import assert_sums, integers

import sumsq
from sumsq._backends import Library, library_of
from sumsq._backends.memory import ITEMSIZES
from sumsq._base.samples import Samples
from sumsq._dispatch import routes, shortcut
from sumsq._engines import compiled
from sumsq._engines.array_api import ArrayApi
from sumsq._engines.cuda import Cuda, source
from sumsq._linear import factor
from sumsq._stats.influences import ScoreGradient

on_host = only("cuda-on-host")
on_gpu = only("cupy", "torch-cuda")


class DryRun(HostGpu):
    """Records what would be launched and allocated. Inputs are broadcast, and pose as dense."""

    def __init__(self):
        self.sources, self.allocated = [], []

    def words(self, arrays):
        dense = [np.cumprod([x.itemsize, *x.shape[:0:-1]])[: x.ndim][::-1] for x in arrays]
        return [int(word) for strides in dense for word in (8, *strides)]

    def empty(self, shape):
        self.allocated.append(8 * math.prod(shape))
        return np.empty(shape)

    def kernel(self, source, name, options):
        return lambda *arguments: self.sources.append(source)


def dry_run(call, shape, dtype=np.float32, **options):
    """Options that are dtypes become arrays shaped like the data."""

    def array(dtype):
        return np.broadcast_to(np.zeros((), dtype), shape)

    gpu = DryRun()
    options = {k: array(x) if isinstance(x, type) else x for k, x in options.items()}
    with routes.using(host_engine(gpu)):
        call(array(dtype), array(dtype), **options)
    return gpu


def reads_samples(source):
    """Whether a kernel's loop loads float32 inputs, and not just partial sums."""
    return "from_float(*" in source.partition("for (int step")[2]


def variants():
    """Each dtype, each combination of options, and each pattern of axes."""
    ml_dtypes = pytest.importorskip("ml_dtypes")
    for dtype in ITEMSIZES:
        yield sumsq.fvu, (10**7,), {"dtype": getattr(ml_dtypes, dtype, dtype)}
    for weights, where, nan_policy in itertools.product(
        (None, np.float32), (None, bool, np.int64), ("propagate", "omit")
    ):
        options = {"weights": weights, "where": where, "nan_policy": nan_policy}
        yield sumsq.r2, (10**6, 8), options
        yield sumsq.moments, (10**7,), options
    for baseline, pooled in itertools.product((None, 0.0, np.float32), (False, True)):
        yield sumsq.decompose, (10**4, 768), {"baseline": baseline, "pooled": pooled}
    for dtype in (np.float16, np.float64, np.int32):
        yield sumsq.decompose, (10**5, 3), {"dtype": dtype, "where": bool}
        yield sumsq.interval, (10**5,), {"dtype": dtype}
    for shape in ((1, 1, 1), (5, 6, 7), (200, 300, 400)):
        for axis in (0, 1, 2, (0, 2), None):
            yield sumsq.fvu, shape, {"axis": axis, "where": np.ones((shape[0], 1, shape[2]), bool)}


def gradient_sources():
    gpu, given = DryRun(), {"scale": np.ones((1, 2)), "slope": np.ones(1)}
    for dtype in (np.float16, pytest.importorskip("ml_dtypes").bfloat16, np.float32, np.float64):
        arrays = dict.fromkeys(("y_true", "y_pred"), np.ones(1000, dtype))
        host_engine(gpu).map(ScoreGradient(1.0), Samples(arrays, given, (0,)), "y_pred")
    return gpu.sources


@pytest.mark.backend("nvrtc")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.slow
def test_every_variant_compiles(architecture):
    from cuda.bindings import nvrtc

    sources = {
        s for call, shape, options in variants() for s in dry_run(call, shape, **options).sources
    }
    sources |= set(gradient_sources())
    assert len(sources) > 100
    flags = [x.encode() for x in (*source.OPTIONS, "-ftz=true", f"-arch={architecture}")]
    for text in sources:
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        nvrtc.nvrtcDestroyProgram(program)
        assert re.search(rb"\bst(\.global)?\.[bfu](16|32|64)", ptx)
        assert not re.search(
            rb"\b(atom|red|bar|barrier)\.|\.(shared|local)\b|\.ftz\.|fma\.rn\.f64", ptx
        )


@pytest.mark.parametrize(
    "shape",
    [(10**10,), (10**9, 3), (10**6, 768), (10**4, 2**16), (10**4, 2**17), (64, 2**18)],
    ids=str,
)
@pytest.mark.parametrize("call", [sumsq.fvu, sumsq.decompose, sumsq.moments])
def test_scratch_is_bounded(call, shape):
    gpu = dry_run(call, shape, weights=np.float32)
    scratch, one_tile_s_result = gpu.allocated[0], 8 * 22 * 2**16
    assert scratch + one_tile_s_result < 64e6


def test_launches_are_few_and_only_one_reads_the_data():
    assert len(dry_run(sumsq.decompose, (1000,)).sources) == 2
    sources = dry_run(sumsq.decompose, (10**9,), weights=np.float32).sources
    assert len(list(filter(reads_samples, sources))) == 1
    assert len(sources) <= 4


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("columns", [1, 2, 100, 1024, 1025, 2**14, 2**16])
def test_up_to_a_million_elements_take_three_launches(columns, pooled):
    for size in (2**16, 10**5, 2**20):
        found = dry_run(sumsq.r2, (size // columns, columns), where=bool, pooled=pooled)
        assert 1 <= len(found.sources) <= 3


def test_a_kernel_serves_every_size():
    assert dry_run(sumsq.r2, (10**8,)).sources == dry_run(sumsq.r2, (10**9 + 7,)).sources


@on_host
@pytest.mark.parametrize(
    ("right", "wrong"),
    [(" - 1) / shares", ") / shares"), ("rest = share;", "rest = share / 2;"), (", ++i", ", i")],
    ids=["one-too-many", "first-sample", "carry"],
)
def test_a_planted_indexing_error_is_caught(xp, right, wrong, monkeypatch):
    # Views into a larger array, so that a stray read stays inside it.
    y, pred = (integers((400, 50), seed=seed)[:301, :37] for seed in (0, 1))
    assert_sums(xp, y, pred, None)

    def faulty(source, *rest):
        return host_kernel(source.replace(right, wrong) if reads_samples(source) else source, *rest)

    monkeypatch.setattr(HostGpu, "kernel", staticmethod(faulty))
    with pytest.raises(AssertionError):
        assert_sums(xp, y, pred, None)


@only("cuda-on-host", "cupy", "torch-cuda")
@pytest.mark.slow
def test_more_than_2_to_the_31_elements(xp):
    size = 2**31 + 13
    y = np.zeros(size + 1, np.uint8)
    y[-2] = 3
    y = xp.asarray(y)
    # On the host, one thread at a time reads quickest with few others between its samples.
    with routes.using(host_engine(threads=2) if xp.family == "cuda-on-host" else None):
        fvu = xp.to_numpy(xp.invoke(sumsq.fvu, y[:-1], y[1:]))
    assert_close(fvu, 2 * size / (size - 1), 1e-12)


@only("cuda-on-host", "cupy", "torch-cuda")
def test_a_guess_that_fails_for_some_outputs(xp):
    """Half the columns hide their few samples from the probe; the others' sums must survive."""
    y, pred, _ = problems.make(0, (40, 6), np.float64, "normal", "good", offset=1e9)
    spread = [np.zeros((800_000, 6)) for _ in range(2)]
    where = np.zeros((800_000, 6), bool)
    for x, values in zip((*spread, where), (y, pred, True), strict=True):
        x[:40, ::2] = values if values is True else values[:, ::2]
        x[:, 1::2] = values if values is True else np.tile(values[:, 1::2], (20_000, 1))
    assert_close(xp.fvu(*spread, where=where), exact.decompose(y, pred)["fvu"], 1e-12)


@on_host
def test_only_the_outputs_whose_guess_failed_are_read_again(xp, monkeypatch):
    steps = np.zeros(1, np.int64)

    def counting(source, *rest):
        if reads_samples(source):
            count = f"*(long long*){steps.ctypes.data} += run;"
            source = source.replace("#pragma unroll", count + "\n#pragma unroll")
        return host_kernel(source, *rest)

    monkeypatch.setattr(HostGpu, "kernel", staticmethod(counting))
    y, where = integers((100_000, 4)) + 1000, np.ones((100_000, 4), bool)
    with routes.using(host_engine(threads=64)):
        xp.fvu(y, y, where=where)
        assert 1 <= steps[0] / y.size < 1.01
        where[:1000, 0], steps[0] = False, 0  # hidden from the probe
        xp.fvu(y, y, where=where)
        assert 1.25 <= steps[0] / y.size < 1.26


@on_gpu
def test_views_with_gaps(xp):
    y, pred = integers((301, 50)), integers((50, 301), seed=1)
    found = sumsq.decompose(xp.asarray(y)[1::2, 3:40], xp.asarray(pred).T[1::2, 3:40])
    expected = exact.decompose(y[1::2, 3:40], pred.T[1::2, 3:40])
    assert_accurate(xp.attributes(found), expected, xp.tolerance)


@only("torch")
def test_tensors_do_without_a_cupy_that_cannot_compile(xp, monkeypatch):
    import torch

    from sumsq._backends import torch as backend

    cupy, device = mock.Mock(), torch.device("cuda")
    monkeypatch.setattr(backend, "imported", lambda name: cupy)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    assert backend._gpu_memory.__wrapped__(device)
    del cupy.cuda.Stream.from_external
    assert not backend._gpu_memory.__wrapped__(device)
    cupy.cuda.Stream.from_external = None
    cupy.RawKernel().compile.side_effect = RuntimeError("Failed to find CUDA headers")
    assert not backend._gpu_memory.__wrapped__(device)


@only("cuda-on-host", "cupy", "torch-cuda")
def test_subnormal_inputs_are_not_flushed(xp):
    for dtype in (np.float16, np.float32):
        y, pred = (
            integers(50, dtype, seed) * np.finfo(dtype).smallest_subnormal for seed in (0, 1)
        )
        exact.check(xp, y, pred)


@pytest.fixture
def events(monkeypatch):
    """CPU tensors take the CUDA engine. PyTorch's side is real; CuPy's records what it is asked."""
    import torch

    from sumsq._backends import torch as backend

    events = []

    @contextlib.contextmanager
    def entered(what):
        events.append(what)
        yield
        events.append("exit")

    def raw_kernel(*arguments):
        events.append("launch")
        return host_kernel(*arguments)

    def current_stream(device):
        return types.SimpleNamespace(cuda_stream=1234)  # all it has before 2.10

    monkeypatch.setattr(torch.cuda, "device", lambda device: entered(device.type))
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(backend, "_external", lambda device, address: entered(address))
    monkeypatch.setattr(backend, "imported", lambda _: types.SimpleNamespace(raw_kernel=raw_kernel))
    library = library_of(torch.zeros(1))
    with routes.using(Cuda(backend.TorchGpuMemory(library.device), ArrayApi(library))):
        yield events


@only("torch")
def test_the_pytorch_launcher_on_cpu_tensors(xp, events):
    import torch

    y, pred = integers((9, 70_003)), integers((70_003, 9), seed=1).T
    tensors = torch.from_numpy(y).bfloat16(), torch.from_numpy(pred).half()
    found = sumsq.decompose(*(x[1:, 3:50:2] for x in tensors), where=torch.arange(8) > 0)
    assert_accurate(xp.attributes(found), exact.decompose(y[2:, 3:50:2], pred[2:, 3:50:2]), 1e-12)
    assert events == ["cpu", 1234, "launch", "exit", "exit"]
    for pooled in (False, True):
        assert_sums(xp, y, pred, 0, pooled=pooled)


@only("torch")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_gradients_reach_the_kernel(xp, events, dtype):
    import torch

    y, pred = (
        torch.from_numpy(integers((300, 5), seed=k)).to(getattr(torch, dtype)) for k in (0, 1)
    )
    expected = 2 * (pred - y).double() / ((y.double() - y.double().mean(0)) ** 2).sum()
    for loss in (sumsq.fvu, lambda *x, **options: sumsq.decompose(*x, **options).fvu):
        value = loss(y, pred.requires_grad_(), pooled=True)
        events.clear()
        (found,) = torch.autograd.grad(value, pred)
        assert events.count("launch") == 1
        torch.testing.assert_close(found, expected.to(found.dtype))


@only("torch")
def test_a_metric_update_takes_three_launches(xp, events):
    import torch

    metrics = pytest.importorskip("sumsq.torchmetrics")
    y, pred = (integers(2**20, seed=seed) for seed in (0, 1))
    metric = metrics.FVU(outputs=())
    for _ in range(2):
        events.clear()
        metric.update(torch.from_numpy(pred), torch.from_numpy(y))
        assert events.count("launch") == 3
    assert_close(
        metric.compute().item(), np.mean(np.float64(y - pred) ** 2) / y.var(dtype=float), 1e-12
    )


@on_host
def test_influences_reach_the_kernel(xp):
    y, pred = integers(500), integers(500, seed=1)
    with mock.patch.object(Cuda, "sum", autospec=True, side_effect=Cuda.sum) as engine_sum:
        sumsq.interval(y, pred)
    assert [type(call.args[1]).__name__ for call in engine_sum.call_args_list] == [
        "Covariances",
        "Jackknife",
    ]


@only("torch")
def test_cupy_takes_the_stream_of_any_pytorch(xp, monkeypatch):
    """CuPy's own `from_external`, which needs no device until the stream is entered."""
    import torch

    from sumsq._backends.torch import _external

    pytest.importorskip("cupy")
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    assert _external.__wrapped__("cuda", 8).ptr == 8


def test_cupy_s_bfloat16_is_a_coarse_float():
    pytest.importorskip("cupy")
    from sumsq._backends.cupy import CuPy

    library, x = CuPy.on(None), np.zeros(1, pytest.importorskip("ml_dtypes").bfloat16)
    assert (library.is_real(x), library.is_integral(x), library.is_coarse(x)) == (True, False, True)
    assert library.is_integral(x.astype(np.uint8))


def test_cupy_fills_on_the_device_of_the_array(monkeypatch):
    pytest.importorskip("cupy")
    from sumsq._backends.cupy import CuPy

    x = mock.MagicMock()

    def full_like(array, value):
        return value, array.device.__enter__.call_count - array.device.__exit__.call_count

    monkeypatch.setattr("array_api_compat.cupy.full_like", full_like)
    assert CuPy.on(x.device).xp.full_like(x, 2.0) == (2.0, 1)


@pytest.mark.parametrize("size", [2**22 - 1, 2**22, 2**24 + 1, 10**9])
def test_no_qr_is_tall_enough_to_overflow_cusolver(size):
    heights, column = [], np.broadcast_to(0.0, (size, 1))
    library = Library(np, None, np.float64)  # whose sizes are those for a GPU

    def record(library, block):
        heights.append(len(block["x"]))
        return factor.Factor(*np.zeros(5))

    with mock.patch.multiple(
        factor,
        of_samples=record,
        triangular=lambda _, x: x,
        merge=lambda *_: factor.Factor(*[0] * 5),
    ):
        factor.by_blocks(library, {"x": column, "y": column})
    assert sum(heights) == size
    assert max(heights) < 2**22


@on_gpu
def test_equal_inputs_give_equal_bits(xp):
    y, pred = np.random.default_rng(0).standard_normal((2, 10_000_000), np.float32)
    np.testing.assert_equal(xp.decompose(y, pred), xp.decompose(y, pred))


@on_gpu
def test_the_kernels_run_on_the_caller_s_stream_and_never_wait(xp):
    """A stream that is being captured refuses any wait, and records only its own work."""
    import cupy

    y, pred = (xp.asarray(np.tile(np.float32([1, 2, 3, 4]) + shift, 2_000_000)) for shift in (0, 1))
    sumsq.fvu(y, pred, baseline=0.0)  # compiles
    cupy.cuda.Device().synchronize()
    if xp.family == "cupy":
        with cupy.cuda.Stream(non_blocking=True) as stream:
            sumsq.fvu(y, pred, baseline=0.0)  # fills this stream's memory pool
            stream.begin_capture()
            fvu = sumsq.fvu(y, pred, baseline=0.0)
            replay = stream.end_capture().launch
    else:
        import torch

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            fvu = sumsq.fvu(y, pred, baseline=0.0)
        replay = graph.replay
    pred += 1
    cupy.cuda.Device().synchronize()
    replay()
    cupy.cuda.Device().synchronize()
    assert_close(xp.to_numpy(fvu), 16 / 30, 1e-12)


@on_gpu
def test_gpu_arrays_take_the_kernels_by_default(xp):
    with mock.patch.object(
        compiled.Stage, "run", autospec=True, side_effect=compiled.Stage.run
    ) as run:
        xp.fvu(integers(1000), integers(1000, seed=1))
    assert isinstance(run.call_args.args[0].engine, Cuda)


@on_host
def test_empty_arrays_get_no_plan(xp, monkeypatch):
    """Unlike empty tensors, CuPy's have an address."""
    monkeypatch.setitem(shortcut._kind_finders, np.ndarray, HostGpu().kind_of)
    y = integers((9, 3))
    assert sumsq.decompose(y[:0], y[:0] + 1).n.tolist() == [0, 0, 0]
    assert np.isnan(sumsq.fvu(y[:, :0], y[:, :0], pooled=True))
    assert sumsq.decompose(y, y + 1).rss.tolist() == [9, 9, 9]
