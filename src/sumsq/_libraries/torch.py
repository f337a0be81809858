"""PyTorch: plain CPU tensors are read as NumPy arrays; all others keep to PyTorch's operations."""

import math
from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import torch

from .._types import Array, Arrays
from .base import Library, Result
from .numpy import BFLOAT16


class Torch(Library):
    @classmethod
    def on(cls, device: Any) -> "Torch":
        dtype = torch.float32 if device.type == "mps" else torch.float64
        return cls(array_api_compat.torch, device, dtype)

    @property
    def block(self) -> float:
        return math.inf  # torch.sum adds in a tree along any axis

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        return function(self, *arrays, **static)

    def host_views(self, arrays: Arrays) -> Arrays | None:
        if self.device.type != "cpu" or _is_being_traced():
            return None
        tensors = {name: x for name, x in arrays.items() if isinstance(x, torch.Tensor)}
        if not all(map(_is_plain, tensors.values())):
            return None
        return arrays | {name: _numpy_view(x) for name, x in tensors.items()}

    def read_host(self, arguments: Arrays) -> Arrays:
        if not torch.compiler.is_compiling():
            return super().read_host(arguments)
        # The compiler cannot follow NumPy's dtypes.
        return {
            name: torch.as_tensor(data, dtype=self.dtype, device=self.device)
            for name, data in arguments.items()
        }

    def to_host(self, x: Array) -> Array | None:
        return None if x.is_meta or _is_being_traced() else x.numpy(force=True)

    def is_real(self, x: Array) -> bool:
        return not (x.is_complex() or x.is_quantized or x.is_nested) and x.layout == torch.strided

    def constant(self, x: Array) -> Array:
        return x.detach()


def _is_being_traced() -> bool:
    """Whether something records PyTorch's operations, and would miss work done in NumPy."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def _is_plain(x: Array) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and not (x.requires_grad and torch.is_grad_enabled())
        and torch.autograd.forward_ad.unpack_dual(x).tangent is None
    )


def _numpy_view(x: Array) -> Array:
    if x.dtype == torch.bfloat16:
        return x.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    if x.is_floating_point() and x.itemsize == 1:
        x = x.float()  # NumPy has no float8
    return x.numpy(force=True)
