"""The back ends by name, and why one cannot run here. nox has a session for each."""

import functools
import importlib
import shutil

# The module that each needs.
MODULES = {
    "numpy": "numpy",
    "llvm": "llvmlite",
    "strict": "array_api_strict",
    "dask": "dask.array",
    "jax": "jax",
    "torch": "torch",
    "cuda-on-host": "numpy",
    "nvrtc": "cuda.bindings.nvrtc",
    "cupy": "cupy",
    "torch-cuda": "torch",
}


@functools.cache
def why_unavailable(backend):
    try:
        module = importlib.import_module(MODULES[backend])
    except ImportError:
        return f"{backend}: {MODULES[backend]} is not installed"
    if backend in ("cupy", "torch-cuda") and not module.cuda.is_available():
        return f"{backend}: there is no CUDA device"
    if backend == "cuda-on-host" and not shutil.which("c++"):
        return f"{backend}: there is no C++ compiler"
    if backend == "nvrtc":
        try:
            module.nvrtcVersion()
        except RuntimeError:
            return f"{backend}: nvidia-cuda-nvrtc is not installed"
    return None
