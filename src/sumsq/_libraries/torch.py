"""PyTorch: plain tensors are read in place by an engine; others keep to PyTorch's operations."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from .._core.terms import LABELS
from .._types import Array, Arrays, Axes, Shape
from .._versions import require
from .base import Library, Result
from .gpu import Gpu
from .numpy import BFLOAT16, NUMPY

require("torch")  # here, since torch.compile would trace a call in `library_of`

OWN_GRADIENT_FROM = 2**16  # elements


class Torch(Library):
    @classmethod
    def on(cls, device: Any) -> "Torch":
        if (kind := device.type) == "cpu":
            return _CPU
        dtype = torch.float32 if kind == "mps" else torch.float64
        return cls(array_api_compat.torch, device, dtype)

    @property
    def block(self) -> float:
        return math.inf  # torch.sum adds in a tree along any axis

    @property
    def chunk(self) -> float:
        if torch.compiler.is_compiling():
            return math.inf
        return 2**18 if self.device.type == "cpu" else 2**25

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        return function(self, *arrays, **static)

    def by_outputs(
        self, function: Callable[..., Any], ndim: int, dropped: Axes, *arrays: Array, **static: Any
    ) -> Any:
        # On a few numbers, NumPy's operations take a third of the time.
        if (views := self.host_views({str(k): x for k, x in enumerate(arrays)})) is None:
            return function(self, *arrays, **static)
        found = NUMPY.run(function, *views.values(), **static)
        return self.from_views(found) if isinstance(found, dict) else self.from_host(found)

    def host_views(self, arrays: Arrays, elements: int = 0) -> Arrays | None:
        if self is not _CPU or _is_being_traced():
            return None
        views = dict(arrays)
        for name, x in arrays.items():
            if isinstance(x, torch.Tensor):
                if not _is_plain(x):
                    return None
                views[name] = _numpy_view(x)
        return views

    def gpu(self, arrays: Arrays) -> Gpu | None:
        if self.device.type != "cuda" or _is_being_traced() or torch.version.hip:
            return None
        is_plain = all(_is_plain(x) and not x.is_neg() for x in arrays.values())
        return TorchGpu(self.device) if is_plain and _has_cupy(self.device) else None

    def only_series_need_gradients(self, arrays: Arrays) -> bool:
        if _is_being_traced() or math.prod(arrays["y_true"].shape) < OWN_GRADIENT_FROM:
            return False
        tensors = {name: x for name, x in arrays.items() if isinstance(x, torch.Tensor)}
        needing = {name for name, x in tensors.items() if not _is_plain(x)}
        if not needing or needing - {"y_true", "y_pred", "baseline"}:
            return False
        with torch.no_grad():
            return bool(self.host_views(tensors) or self.gpu(tensors))

    def in_chunks(self, add_up: Callable[[Arrays], Arrays], operands: Arrays, axes: Axes) -> Arrays:
        y = operands["y_true"]
        if self.chunk == math.inf or y.numel() <= 2 * self.chunk:
            return add_up(operands)
        axis = max(axes, key=lambda a: y.shape[a])
        step = max(64, int(self.chunk) * y.shape[axis] // y.numel())
        # Unlike slices, the parts of a split share one gradient array.
        split = {k: x.split(step, axis) for k, x in operands.items() if x.shape[axis] > step}
        parts = [
            add_up(operands | {name: chunks[i] for name, chunks in split.items()})
            for i in range(math.ceil(y.shape[axis] / step))
        ]
        return {name: torch.stack([part[name] for part in parts]).sum(0) for name in parts[0]}

    def split(self, x: Array, rows: int) -> list[Array]:
        return list(x.split(rows))

    def unless_differentiated(
        self, plain: Callable[[Arrays], Result], smooth: Callable[[Arrays], Result], arrays: Arrays
    ) -> Result:
        is_plain = not _is_being_traced() and all(map(_is_plain, arrays.values()))
        return plain(arrays) if is_plain else smooth(arrays)

    def inverse_cholesky(self, x: Array) -> Array:
        identity = torch.eye(len(x), dtype=x.dtype, device=x.device)
        return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(x).L.T, identity, upper=True)

    def read_host(self, arguments: Arrays) -> Arrays:
        if not torch.compiler.is_compiling():
            return super().read_host(arguments)
        # The compiler cannot follow NumPy's dtypes.
        return {
            name: torch.as_tensor(data, dtype=None if name in LABELS else self.dtype).to(
                self.device
            )
            for name, data in arguments.items()
        }

    def from_host(self, x: Array) -> Array:
        if self is _CPU:
            return torch.from_numpy(np.asarray(x))
        if self.device.type == "cuda" and x.ndim:  # any other copy waits for the stream
            return torch.from_numpy(x).pin_memory().to(self.device, non_blocking=True)
        return super().from_host(x)

    def to_host(self, x: Array) -> Array | None:
        if x.is_meta or _is_being_traced():
            return None
        is_unknown_to_numpy = x.dtype == torch.bfloat16 or (
            x.is_floating_point() and x.itemsize == 1
        )
        return (x.float() if is_unknown_to_numpy else x).numpy(force=True)

    def is_real(self, x: Array) -> bool:
        return not (x.is_complex() or x.is_quantized or x.is_nested) and x.layout == torch.strided

    def surely(self, condition: Array) -> bool:
        is_free = self is _CPU and not _is_being_traced() and type(condition) is torch.Tensor
        return is_free and bool(condition.all())

    def constant(self, x: Array) -> Array:
        return x.detach()

    def take_rows(self, x: Array, index: Array) -> Array:
        return x.index_select(0, index)

    def sum_by_index(self, x: Array, index: Array, size: int) -> Array:
        return x.new_zeros((size, *x.shape[1:])).index_add(0, index, x)


_CPU = Torch(array_api_compat.torch, torch.device("cpu"), torch.float64)


@dataclass
class _Stream:
    """The CUDA stream protocol, which PyTorch's own streams have only from 2.10."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@dataclass
class TorchGpu:
    """PyTorch owns all the memory and the stream. CuPy only compiles and launches."""

    device: Any

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def strides(self, x: Array) -> Shape:
        return tuple([stride * x.itemsize for stride in x.stride()])

    def address(self, x: Array) -> int:
        return int(x.data_ptr())

    def empty(self, shape: Shape) -> Array:
        return torch.empty(shape, dtype=torch.float64, device=self.device)

    @contextlib.contextmanager
    def on_callers_stream(self) -> Iterator[None]:
        from cupy.cuda import Stream

        # CuPy follows the thread's current device; its own guard would start a context on GPU 0.
        stream = Stream.from_external(_Stream(torch.cuda.current_stream(self.device).cuda_stream))
        with torch.cuda.device(self.device), stream:
            yield

    def kernel(self, source: str, name: str, options: tuple[str, ...]) -> Any:
        from .cupy import raw_kernel

        return raw_kernel(source, name, options)


@functools.cache
def _has_cupy(device: Any) -> bool:
    """Whether there is a CuPy 14 that can compile. Tensors must not fail for want of one."""
    try:
        import cupy

        with torch.cuda.device(device):
            cupy.RawKernel('extern "C" __global__ void nothing() {}', "nothing").compile()
    except Exception:  # no CuPy, driver, NVRTC or headers: each has its own type
        return False
    return hasattr(cupy.cuda.Stream, "from_external")


def _is_being_traced() -> bool:
    """Whether something records PyTorch's operations, and would miss work done outside it."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def _is_plain(x: Array) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and torch._C._has_storage(x)  # which a batch of gradients lacks
        and not (x.requires_grad and torch.is_grad_enabled())
        and (forward_ad._current_level < 0 or forward_ad.unpack_dual(x).tangent is None)
    )


def _numpy_view(x: Array) -> Array:
    if x.dtype == torch.bfloat16:
        return x.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    if x.is_floating_point() and x.itemsize == 1:
        x = x.float()  # NumPy has no float8
    return x.numpy(force=True)


def from_numpy(x: Array) -> Array:
    if x.dtype == BFLOAT16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)
