"""JAX: every call is one jitted computation, shaped for what XLA compiles well."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.types import Array, Arrays, Shape
from .base import Library, Result
from .numpy import NUMPY

_PUT_APART = 2**14  # elements


def current() -> "Jax":
    """JAX as it is now set up. It has no device: JAX itself puts results beside the operands."""
    on_one_cpu = jax.device_count() == 1 and jax.default_backend() == "cpu"
    return (OneCpu if on_one_cpu else Jax)(jnp, None, jax.dtypes.canonicalize_dtype(np.float64))


class Jax(Library):
    has_compiler = adds_in_a_tree = True
    chunk = math.inf

    @property
    def step(self) -> int:
        return 2**17 if jax.default_backend() == "cpu" else 2**24

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        result: Result = _jitted(function, tuple(static))(self, *arrays, **static)
        return result

    def from_host(self, x: Array) -> Array:
        return jax.device_put(x)

    def to_host(self, x: Array) -> Array | None:
        return None if isinstance(x, jax.core.Tracer) else jax.device_get(x)

    def put_beside(self, new: Array, x: Array) -> Array:
        if isinstance(x, jax.core.Tracer):  # in a shard_map, it must vary between devices as x does
            return new + jnp.zeros_like(x, new.dtype, ())
        if not x.committed or len(x.devices()) > 1:
            return new
        return jax.device_put(new, x.device)

    def is_real(self, x: Array) -> bool:
        return any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool))

    def scan(self, step: Callable[..., Any], state: Any, items: tuple[Array, ...]) -> Any:
        # In a shard_map, the state must vary between devices as the items do.
        state = jax.tree.map(lambda x: x + jnp.zeros_like(items[0], x.dtype, ()), state)
        return jax.lax.scan(step, state, items)

    def unless_differentiated(
        self, plain: Callable[[Arrays], Result], smooth: Callable[[Arrays], Result], arrays: Arrays
    ) -> Result:
        either = jax.custom_jvp(plain)
        either.defjvp(_as_in_numpy(functools.partial(jax.jvp, smooth)))
        result: Result = either(arrays)
        return result

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        if not any(isinstance(x, jax.core.Tracer) for x in arrays):
            return super().on_host(function, *arrays)
        return jax.pure_callback(
            lambda *values: NUMPY.on_host(function, *values).astype(self.host_dtype),
            jax.ShapeDtypeStruct(arrays[0].shape, self.dtype),
            *jnp.broadcast_arrays(*map(self.constant, arrays)),
            vmap_method="broadcast_all",
        )

    def constant(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def opaque(self, x: Array) -> Array:
        return jax.lax.optimization_barrier(x)

    def divide(self, numerator: Array, denominator: Array) -> Array:
        return _divide(numerator, denominator)

    def take_rows(self, x: Array, index: Array) -> Array:
        return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def sum_by_index(self, x: Array, index: Array, size: int) -> Array:
        return jax.ops.segment_sum(x, index, size, mode="promise_in_bounds")


class OneCpu(Jax):
    """With a single CPU device, whose arrays NumPy can read where they lie."""

    def host_views(self, arrays: Arrays) -> Arrays | None:
        own = [x for x in arrays.values() if isinstance(x, jax.Array)]
        if any(isinstance(x, jax.core.Tracer) or hasattr(x.sharding, "mesh") for x in own):
            return None
        return {name: np.asarray(x) for name, x in arrays.items()}

    def from_views(self, results: Arrays) -> Arrays:
        arrays, dtype = list(results.values()), self.host_dtype
        with np.errstate(all="ignore"), jax.transfer_guard_host_to_device("allow"):
            if max(x.size for x in arrays) >= _PUT_APART:
                moved = jax.device_put([np.asarray(x, dtype) for x in arrays])
            else:  # each array that is put costs 13 µs, and each that a call returns, 1
                joined = np.concatenate(arrays, axis=None, dtype=dtype)
                moved = _taken_apart(joined, tuple([x.shape for x in arrays]))
        return dict(zip(results, moved, strict=True))


def _as_in_numpy(function: Callable[..., Result]) -> Callable[..., Result]:
    """With the standard's broadcasting, and products whose factors no accelerator rounds."""

    def precise(*arguments: Any) -> Result:
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return function(*arguments)

    return precise


@functools.cache
def _jitted(function: Callable[..., Any], static: tuple[str, ...]) -> Any:
    @functools.wraps(function)
    def traced(library: Library, *arrays: Any, **options: Any) -> Any:
        bound = _as_in_numpy(functools.partial(function, library, **options))
        for x in jax.tree.leaves(arrays):
            if (mesh := jax.typeof(x).sharding.mesh).explicit_axes:
                # XLA places the steps in between; the results are small, and go to every device.
                everywhere = jax.NamedSharding(mesh, jax.P())
                return jax.sharding.auto_axes(bound, out_sharding=everywhere)(*arrays)
        return bound(*arrays)

    return jax.jit(traced, static_argnums=0, static_argnames=static)


@functools.partial(jax.jit, static_argnums=1)
def _taken_apart(joined: Array, shapes: tuple[Shape, ...]) -> list[Array]:
    parts = jax.lax.split(joined, list(map(math.prod, shapes)))
    return list(map(jnp.reshape, parts, shapes))


_divide = jax.custom_jvp(lambda numerator, denominator: numerator / denominator)


def _divide_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _divide(*primals), (tangents[0] - _divide(*primals) * tangents[1]) / primals[1]


_divide.defjvp(_as_in_numpy(_divide_jvp))
