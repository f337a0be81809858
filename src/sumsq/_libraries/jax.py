"""JAX: every call is one jitted computation, shaped for what XLA compiles well."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._terms import Factors, product
from .._types import Array, Arrays
from .base import Library, Result


class Jax(Library):
    """`device` is None: JAX itself checks where operands lie, and puts results beside them."""

    @classmethod
    def current(cls) -> "Jax":
        return cls(jnp, None, jax.dtypes.canonicalize_dtype(np.float64))

    @property
    def block(self) -> float:
        return 16  # the longest sum that XLA unrolls and vectorises on CPU

    def beside(self, x: Array) -> Library:
        if isinstance(x, jax.core.Tracer) or not x.committed or len(x.devices()) > 1:
            return self
        return replace(self, device=x.device)

    def run(self, function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
        result: Result = _jitted(function, tuple(static))(self, *arrays, **static)
        return result

    def from_host(self, x: Array) -> Array:
        return jax.device_put(x)

    def to_host(self, x: Array) -> Array | None:
        return None if isinstance(x, jax.core.Tracer) else jax.device_get(x)

    def is_real(self, x: Array) -> bool:
        return any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool))

    def constant(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def opaque(self, x: Array) -> Array:
        return jax.lax.optimization_barrier(x)

    def divide(self, numerator: Array, denominator: Array) -> Array:
        return _divide(numerator, denominator)

    def sum_products(self, factors: Factors, axis: int) -> Arrays:
        products = {name: product(term) for name, term in factors}
        sums = _sum_together(jnp.broadcast_arrays(*products.values()), axis)
        return {name: jnp.expand_dims(x, axis) for name, x in zip(products, sums, strict=True)}


@functools.cache
def _jitted(function: Callable[..., Any], static: tuple[str, ...]) -> Any:
    return jax.jit(function, static_argnums=0, static_argnames=static)


_divide = jax.custom_jvp(lambda numerator, denominator: numerator / denominator)
_divide.defjvp(
    lambda primals, tangents: (
        _divide(*primals),
        (tangents[0] - _divide(*primals) * tangents[1]) / primals[1],
    )
)


def _reduce(terms: list[Array], axis: int) -> list[Array]:
    """One reduction for all terms: XLA would store whatever separate reductions have in common."""
    zeros = [np.zeros((), term.dtype) for term in terms]
    return list(jax.lax.reduce(terms, zeros, lambda a, b: list(map(jnp.add, a, b)), (axis,)))


_sum_together = jax.custom_jvp(_reduce, nondiff_argnums=(1,))
_sum_together.defjvp(
    lambda axis, primals, tangents: (
        _sum_together(primals[0], axis),
        [jnp.sum(tangent, axis) for tangent in tangents[0]],
    )
)
