"""Which array library holds an array. No library is imported that the user has not imported."""

import sys
from typing import cast

import array_api_compat
import numpy as np

from .._base.interrupts import imported
from .._base.types import Array
from .._base.versions import require
from .base import Library
from .numpy import NUMPY

__all__ = ["NUMPY", "Library", "library_of"]


def library_of(x: Array) -> Library:
    """The library of `x`. Host data of every kind belongs to NumPy."""
    if type(x) is np.ndarray:
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        if torch.compiler.is_compiling():  # which can follow only a plain import
            from .torch import Torch

            return Torch.on(x.device)
        return cast(Library, imported("sumsq._backends.torch").Torch.on(x.device))
    if (jax := sys.modules.get("jax")) and isinstance(x, jax.Array):
        require("jax")
        return cast(Library, imported("sumsq._backends.jax").current())
    if isinstance(x, (np.ndarray, np.generic, list, tuple, float, int)):
        return NUMPY
    if (cupy := sys.modules.get("cupy")) and isinstance(x, cupy.ndarray):
        return cast(Library, imported("sumsq._backends.cupy").CuPy.on(x.device))
    if (dask := sys.modules.get("dask.array")) and isinstance(x, dask.Array):
        require("dask")
        return cast(Library, imported("sumsq._backends.dask").DASK)
    if not array_api_compat.is_array_api_obj(x):
        return NUMPY
    xp, device = array_api_compat.array_namespace(x), array_api_compat.device(x)
    floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return Library(xp, device, floats.get("float64", xp.float32))
