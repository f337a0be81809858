"""The CUDA engine without a GPU: its kernels, built by the C++ compiler as a loop over threads."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from sumsq._backends import NUMPY
from sumsq._backends.memory import Memory
from sumsq._backends.numpy import NumPy
from sumsq._engines.array_api import ArrayApi
from sumsq._engines.cuda import Cuda

_BEFORE = """
#define __global__
#define __device__
#define fabs __builtin_fabs
#define sqrt __builtin_sqrt
struct { long long x; } static thread_local blockIdx, blockDim, threadIdx;
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float to_float(double x) { return x; }
static unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
static double from_float(float x) { return x; }
static double from_half(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
"""
_AFTER = """
extern "C" void launch(long long blocks, long long threads, const Words* words) {
    blockDim.x = threads;
    for (blockIdx.x = blocks - 1; blockIdx.x >= 0; --blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) NAME(*words);
}
"""
_BUILDS = Path(__file__).parents[2] / ".pytest_cache" / "kernels"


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
    launch.argtypes = [ctypes.c_longlong] * 2 + [ctypes.c_void_p]

    def call(grid, block, arguments):
        assert all(isinstance(x, np.ndarray) and x.size == 1 for x in arguments)
        launch(*grid, *block, *(x.ctypes.data for x in arguments))

    return call


class HostGpu(Memory):
    """NumPy arrays in place of a GPU's. New memory is spoiled, so that a stray read shows."""

    kernel = staticmethod(host_kernel)

    def launch(self, source, name, options, *arguments):
        self.kernel(source, name, options)(*arguments)

    def empty(self, shape):
        return np.full(shape, -1.2345e77)


class _Device(NumPy):
    """NumPy, as if its values were too far away to look at."""

    values_are_concrete = False

    @property
    def memory(self):
        return _MEMORY


_MEMORY = HostGpu()


def on_host(memory=_MEMORY, **sizes):
    """The CUDA engine, for `routes.using`."""
    return Cuda(memory, ArrayApi(_Device(NUMPY.xp, None, NUMPY.dtype)), **sizes)
