"""The array libraries, and ways of calling them, that every test with an `xp` fixture runs on."""

import contextlib
import functools
import math

import numpy as np
import pytest
from availability import why_unavailable
from cuda_on_host import on_host

import sumsq
from sumsq._dispatch import routes

_STATIC = ("axis", "intercept", "level", "nan_policy", "num_groups", "pooled")
_STATIC += ("cov", "equal_var", "lags")


class Backend:
    """NumPy with read-only arrays, and the base of the others. Tests hand it NumPy data."""

    family = "numpy"
    working = np.float64
    checks_values = True

    def __init__(self, name):
        self.name = name

    @property
    def tolerance(self):
        return 1e-12 if self.working is np.float64 else 1e-5

    def context(self):
        return contextlib.nullcontext()

    def asarray(self, x):
        view = np.asarray(x).view()
        view.flags.writeable = False
        return view

    def to_numpy(self, x):
        assert isinstance(x, (np.ndarray, np.generic))
        return np.asarray(x)

    def call(self, function, *arguments, **options):
        """Call with every NumPy array moved to this back end."""

        def move(x):
            return self.asarray(x) if isinstance(x, np.ndarray) else x

        return self.invoke(
            function, *map(move, arguments), **{k: move(x) for k, x in options.items()}
        )

    def invoke(self, function, *arguments, **options):
        return function(*arguments, **options)

    def fvu(self, *arguments, **options):
        return self.to_numpy(self.call(sumsq.fvu, *arguments, **options))

    def moments(self, *arguments, **options):
        return self.call(sumsq.moments, *arguments, **options)

    def decompose(self, *arguments, **options):
        return self.attributes(self.call(sumsq.decompose, *arguments, **options))

    def attributes(self, decomposition):
        found = {name: self.to_numpy(x) for name, x in decomposition.to_dict().items()}
        assert {x.dtype for x in found.values()} == {np.dtype(self.working)}
        assert len({x.shape for x in found.values()}) == 1
        return found


class Tiled(Backend):
    """An engine for large arrays, made to serve small ones too, two outputs at a time."""

    def __init__(self, name, family):
        self.name, self.family = name, family

    def invoke(self, function, *arguments, **options):
        is_small = math.prod(np.shape(arguments[0])) < 500
        sizes = {"tile": 2, "block": 16} if is_small else {}
        with routes.using(None if self.family == "llvm" else "blocks", small=0, **sizes):
            return function(*arguments, **options)


class CudaOnHost(Backend):
    """The CUDA engine on NumPy arrays."""

    family = "cuda-on-host"
    checks_values = False

    def context(self):
        return routes.using(on_host())


def _standard(x):
    """In a dtype of the array API standard, in which the values are exact."""
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


class Strict(Backend):
    family = "strict"
    checks_values = False

    def __init__(self, name, device, working):
        self.name, self.device, self.working = name, device, working

    def asarray(self, x):
        import array_api_strict as xp

        x = _standard(np.asarray(x))
        x = x.astype(self.working) if x.dtype == np.float64 else x
        return xp.asarray(x, device=xp.Device(self.device))

    def to_numpy(self, x):
        import array_api_strict as xp

        assert x.device == xp.Device(self.device)
        return np.from_dlpack(x.to_device(xp.Device("CPU_DEVICE")))


class Dask(Backend):
    """Every axis in two unequal chunks, or, as "dask-whole", in one."""

    family = "dask"

    def context(self):
        import dask

        return dask.config.set(scheduler="synchronous")

    def asarray(self, x):
        import dask.array

        x = np.asarray(x)
        return dask.array.from_array(
            x, [(n // 3, n - n // 3) if n > 2 and self.name == "dask" else (n,) for n in x.shape]
        )

    def to_numpy(self, x):
        computed = np.asarray(x.compute())
        assert (computed.shape, computed.dtype) == (x.shape, x.dtype)
        return computed

    def attributes(self, decomposition):
        import dask

        return super().attributes(*dask.persist(decomposition))


class Jax(Backend):
    """Outside `jit`, the arrays of one CPU are read by a kernel, if there is a compiler."""

    family = "jax"

    @property
    def checks_values(self):
        import jax

        on_one_cpu = [device.platform for device in jax.devices()] == ["cpu"]
        return self.name in ("jax32", "jax64") and on_one_cpu and not why_unavailable("llvm")

    def __init__(self, name, working, jit):
        self.name, self.working, self.jit = name, working, jit

    def context(self):
        import jax

        return jax.enable_x64(self.working is np.float64)

    def asarray(self, x):
        import jax.numpy as jnp

        return jnp.asarray(x)

    def to_numpy(self, x):
        import jax

        assert isinstance(x, jax.Array)
        return np.asarray(x)

    def invoke(self, function, *arguments, **options):
        if self.jit:
            static = tuple(k for k in options if k in _STATIC)
            function = _jitted(function, static)
        return function(*arguments, **options)

    def gradients(self, loss, *arrays):
        import jax

        grad = jax.grad(loss, tuple(range(len(arrays))))
        return [
            np.asarray(g) for g in (jax.jit(grad) if self.jit else grad)(*map(self.asarray, arrays))
        ]


class JaxPlain(Jax):
    """The form that accelerators and several devices get, whatever this machine has."""

    @contextlib.contextmanager
    def context(self):
        with super().context(), routes.using("array_api"):
            yield


@functools.cache
def _jitted(function, static):
    import jax

    return jax.jit(function, static_argnames=static)


class Torch(Backend):
    """Plain tensors are read by an engine; with `autograd`, they stay in PyTorch."""

    def __init__(self, name, autograd, device="cpu"):
        self.name, self.autograd, self.device = name, autograd, device
        self.family = "torch" if device == "cpu" else "torch-cuda"
        self.checks_values = device == "cpu" and not autograd

    def context(self):
        return routes.using("array_api" if self.autograd else None)

    def asarray(self, x):
        import torch

        x = np.array(x)
        if x.dtype.name == "bfloat16":
            tensor = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(x)
        return tensor.to(self.device).requires_grad_(self.autograd and tensor.is_floating_point())

    def to_numpy(self, x):
        assert x.device.type == self.device
        return x.numpy(force=True)

    def gradients(self, loss, *arrays):
        import torch

        tensors = [self.asarray(x).requires_grad_() for x in arrays]
        return [self.to_numpy(g) for g in torch.autograd.grad(loss(*tensors), tensors)]


class TorchOwnGradient(Torch):
    """The usual way of tensors that need a gradient: an engine, and the `Gradient` statistic."""

    def context(self):
        self.checks_values = self.device == "cpu"
        return contextlib.nullcontext()

    def invoke(self, function, *arguments, **options):
        """Only the target and the predictions need a gradient."""
        constants = {k: x.detach() if hasattr(x, "detach") else x for k, x in options.items()}
        return function(*arguments, **constants)


class CuPy(Backend):
    family = "cupy"
    checks_values = False

    def asarray(self, x):
        import cupy

        x = np.asarray(x)
        return cupy.asarray(_standard(x) if x.dtype.name == "bfloat16" else x)

    def to_numpy(self, x):
        return x.get()


BACKENDS = [
    Backend("numpy"),
    Tiled("numpy-blocks", "numpy"),
    Tiled("llvm", "llvm"),
    Strict("strict64", "device1", np.float64),
    Strict("strict32", "no_float64", np.float32),
    Dask("dask"),
    Dask("dask-whole"),
    Jax("jax32", np.float32, jit=False),
    Jax("jax32-jit", np.float32, jit=True),
    Jax("jax64", np.float64, jit=False),
    Jax("jax64-jit", np.float64, jit=True),
    JaxPlain("jax32-plain", np.float32, jit=False),
    Torch("torch", autograd=False),
    Torch("torch-autograd", autograd=True),
    TorchOwnGradient("torch-own-gradient", autograd=True),
    CudaOnHost("cuda-on-host"),
    CuPy("cupy"),
    Torch("torch-cuda", autograd=False, device="cuda"),
    Torch("torch-cuda-autograd", autograd=True, device="cuda"),
    TorchOwnGradient("torch-cuda-own-gradient", autograd=True, device="cuda"),
]


# These take long, and are variants of others. XLA compiles for each case, so "jax32-jit" is among
# them where a test runs on every back end.
_VARIANTS = ("jax64", "jax64-jit", "jax32-plain", "dask-whole", "strict64", "cuda-on-host")
SLOW = (*_VARIANTS, "jax32-jit")


def parameters(backends, slow=_VARIANTS):
    return [
        pytest.param(
            b,
            id=b.name,
            marks=[pytest.mark.backend(b.family)] + [pytest.mark.slow] * (b.name in slow),
        )
        for b in backends
    ]


def only(*names):
    """Run a test's `xp` fixture on these back ends alone."""
    chosen = [next(b for b in BACKENDS if b.name == name) for name in names]
    return pytest.mark.parametrize("xp", parameters(chosen), indirect=True)
