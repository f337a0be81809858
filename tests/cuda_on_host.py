"""The CUDA engine without a GPU: its kernels, built by the C++ compiler as a loop over threads."""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_BEFORE = """
#define __global__
struct { long long x; } static thread_local blockIdx, blockDim, threadIdx;
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static double from_float(float x) { return x; }
static double from_half(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
"""
_AFTER = """
extern "C" void launch(long long blocks, long long threads, const Buffers* b, const Numbers* n) {
    blockDim.x = threads;
    for (blockIdx.x = blocks - 1; blockIdx.x >= 0; --blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) NAME(*b, *n);
}
"""
_BUILDS = Path(__file__).parent.parent / ".pytest_cache" / "kernels"


@functools.cache
def host_kernel(source, name, options):
    """Takes and does what `cupy.RawKernel` does."""
    code = _BEFORE + source + _AFTER.replace("NAME", name)
    built = _BUILDS / f"{hashlib.sha256(code.encode()).hexdigest()}.so"
    if not built.exists():
        _BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILDS) as folder:  # tests may run in parallel
            flags = ["-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++", "-", "-o"]
            subprocess.run(["c++", *flags, f"{folder}/k.so"], input=code.encode(), check=True)
            os.replace(f"{folder}/k.so", built)
    launch = ctypes.CDLL(str(built)).launch
    launch.argtypes = [ctypes.c_longlong] * 2 + [ctypes.c_void_p] * 2

    def call(grid, block, arguments):
        assert all(isinstance(x, np.ndarray) and x.size == 1 for x in arguments)
        launch(*grid, *block, *(x.ctypes.data for x in arguments))

    return call


class HostGpu:
    """NumPy arrays in place of a GPU's. New memory is spoiled, so that a stray read shows."""

    on_callers_stream = contextlib.nullcontext
    kernel = staticmethod(host_kernel)

    def dtype(self, x):
        return x.dtype.name if x.dtype.isnative else "swapped"

    def strides(self, x):
        return x.strides

    def address(self, x):
        return x.ctypes.data

    def empty(self, shape):
        return np.full(shape, -1.2345e77)
