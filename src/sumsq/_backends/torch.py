"""PyTorch: plain tensors are read in place by an engine; others keep to PyTorch's operations."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from .._base import threads
from .._base.interrupts import imported
from .._base.types import Array, Arrays, Shape
from .._base.versions import require
from .base import Library, Result
from .memory import BFLOAT16, Memory, layout_of, pattern_of

require("torch")  # here, since torch.compile would trace a call in `library_of`

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Torch(Library):
    has_kernels = adds_in_a_tree = True

    @classmethod
    def on(cls, device: Any) -> "Torch":
        if (kind := device.type) == "cpu":
            return _CPU
        dtype = torch.float32 if kind == "mps" else torch.float64
        return cls(array_api_compat.torch, device, dtype)

    @property
    def chunk(self) -> float:
        if torch.compiler.is_compiling():
            return math.inf
        return 2**18 if self.device.type == "cpu" else 2**25

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        return function(self, *arrays, **static)

    @property
    def memory(self) -> Memory | None:
        if _is_being_traced():
            return None
        return CPU_MEMORY if self is _CPU else _gpu_memory(self.device)

    def split(self, x: Array, length: int, axis: int = 0) -> list[Array]:
        return list(x.split(length, axis))  # unlike slices, the parts share one gradient array

    def host_views(self, arrays: Arrays) -> Arrays | None:
        if self is not _CPU or _is_being_traced():
            return None
        views = dict(arrays)
        for name, x in arrays.items():
            if isinstance(x, torch.Tensor):
                if not is_plain(x):
                    return None
                views[name] = _numpy_view(x)
        return views

    def unless_differentiated(
        self, plain: Callable[[Arrays], Result], smooth: Callable[[Arrays], Result], arrays: Arrays
    ) -> Result:
        is_constant = not _is_being_traced() and all(map(is_plain, arrays.values()))
        return plain(arrays) if is_constant else smooth(arrays)

    def inverse_cholesky(self, x: Array) -> Array:
        identity = torch.eye(len(x), dtype=x.dtype, device=x.device)
        return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(x).L.T, identity, upper=True)

    def traced_from_host(self, data: Any, is_integral: bool) -> Array | None:
        if not torch.compiler.is_compiling():
            return None
        return torch.as_tensor(data, dtype=None if is_integral else self.dtype).to(self.device)

    def from_host(self, x: Array) -> Array:
        if self is _CPU:
            x = np.asarray(x)
            return torch.from_numpy(x if x.flags.writeable else x.copy())
        if self.device.type == "cuda" and x.ndim:  # any other copy waits for the stream
            return torch.from_numpy(x).pin_memory().to(self.device, non_blocking=True)
        return super().from_host(x)

    def to_host(self, x: Array) -> Array | None:
        if x.is_meta or _is_being_traced():
            return None
        return _numpy_view(x.float() if x.dtype == torch.bfloat16 else x)

    def is_real(self, x: Array) -> bool:
        return not (x.is_complex() or x.is_quantized or x.is_nested) and x.layout == torch.strided

    def known_all_true(self, condition: Array) -> bool:
        is_free = self is _CPU and not _is_being_traced() and type(condition) is torch.Tensor
        return is_free and bool(condition.all())

    def needs_gradient(self, x: Array) -> bool:
        return bool(x.requires_grad and records_gradients())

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


@dataclass(frozen=True, eq=False)
class TorchMemory(Memory):
    device: Any

    counts_bytes = False
    address = staticmethod(torch.Tensor.data_ptr)

    def kind_of(self, arrays: Sequence[Any]) -> Hashable | None:
        """It also says which tensors need a gradient."""
        if _is_recorded() or forward_ad._current_level >= 0:
            return None
        last = None
        kinds: list[Any] = []
        lengths: Shape = ()
        try:
            for x in arrays:
                if type(x) not in _PLAIN or x.is_neg() or not x.data_ptr():
                    return None
                if not (is_same := (shape := x.shape) == last):
                    last, lengths = shape, (*lengths, *shape)
                layout = x.is_contiguous() or layout_of(shape, x.stride(), 1)
                is_traced = x.requires_grad and records_gradients()
                # A shape that repeats the last is only noted; another gives its number of axes.
                kinds += (x.dtype, x.device, is_same or -len(shape), layout, is_traced)
        except RuntimeError:  # sparse, nested or batched, and so without an address or a shape
            return None
        return tuple(kinds), pattern_of(lengths)

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def words(self, arrays: Sequence[Array]) -> list[int]:
        words = []
        for x in arrays:
            words.append(x.data_ptr())
            words += x.stride()
        return words

    def empty(self, shape: Sequence[int]) -> Array:
        return torch.empty(shape, dtype=torch.float64, device=self.device)

    def maker(self, shape: Shape, order: Shape) -> Callable[[], Array]:
        if math.prod(shape) > 2**16:  # too large to keep a model of
            lengths, layout = [shape[k] for k in order], np.argsort(order).tolist()
            options = {"dtype": torch.float64, "device": self.device}
            return lambda: torch.empty_permuted(lengths, layout, **options)
        return functools.partial(torch.empty_like, self.empty(shape).permute(order))  # the quickest

    def empty_like(self, x: Array) -> Array:
        if x.is_contiguous():
            return torch.empty_like(x)
        # PyTorch would break a tie between strides by their lengths, which are not in the kind.
        layout = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
        return torch.empty_permuted(x.shape, layout, dtype=x.dtype, device=x.device)

    def openmp(self) -> tuple[str, int] | None:
        return None if threads.is_forked() else (torch._C.__file__, torch.get_num_threads())


CPU_MEMORY = TorchMemory(_CPU.device)


class TorchGpuMemory(TorchMemory):
    """PyTorch owns all the memory and the stream. CuPy only compiles and launches."""

    def launch(self, source: str, name: str, options: tuple[str, ...], *arguments: Any) -> None:
        # CuPy follows the thread's current device; its own guard would start a context on GPU 0.
        stream = _external(self.device, torch.cuda.current_stream(self.device).cuda_stream)
        with torch.cuda.device(self.device), stream:
            imported(__package__ + ".cupy").raw_kernel(source, name, options)(*arguments)


@functools.lru_cache(64)
def _external(device: Any, address: int) -> Any:
    with torch.cuda.device(device):
        return imported("cupy.cuda").Stream.from_external(_Stream(address))


@functools.cache
def _gpu_memory(device: Any) -> Memory | None:
    """If there is a CuPy 14 that can compile. Tensors must not fail for want of one."""
    if device.type != "cuda" or torch.version.hip:
        return None
    try:
        cupy = imported("cupy")
        with torch.cuda.device(device):
            cupy.RawKernel('extern "C" __global__ void nothing() {}', "nothing").compile()
    except Exception:  # no CuPy, driver, NVRTC or headers: each has its own type
        return None
    return TorchGpuMemory(device) if hasattr(cupy.cuda.Stream, "from_external") else None


def _is_being_traced() -> bool:
    """Whether something records PyTorch's operations, and would miss work done outside it."""
    return bool(torch.compiler.is_compiling() or _is_recorded())


def _is_recorded() -> bool:
    return bool(
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def records_gradients() -> bool:
    """Not in inference mode, even where `enable_grad` was entered, as a metric's `forward` does."""
    return bool(
        torch.is_grad_enabled()
        and (torch.compiler.is_compiling() or not torch.is_inference_mode_enabled())
    )


def is_plain(x: Array) -> bool:
    return (
        type(x) in _PLAIN
        and torch._C._has_storage(x)  # which a batch of gradients lacks
        and not (x.requires_grad and records_gradients())
        and (forward_ad._current_level < 0 or forward_ad.unpack_dual(x).tangent is None)
    )


def _numpy_view(x: Array) -> Array:
    if x.dtype == torch.bfloat16:
        return x.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    if x.is_floating_point() and x.itemsize == 1:
        x = x.float()  # NumPy has no float8
    return x.numpy(force=True)
