"""JAX: every call is one jitted computation, shaped for what XLA compiles well."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.terms import Factors, product
from .._engines import host, tiling
from .._inputs.narrowing import are_extreme
from .._shapes import without
from .._types import Array, Arrays, Axes, Shape
from .base import Library, Result
from .numpy import NUMPY

_WORTH_A_GUESS = 2**15  # elements
_CHUNK = 2**20  # elements


def current() -> "Jax":
    """JAX as it is now set up. It has no device: JAX itself puts results beside the operands."""
    on_one_cpu = jax.device_count() == 1 and jax.default_backend() == "cpu"
    return (_OneCpu if on_one_cpu else Jax)(jnp, None, jax.dtypes.canonicalize_dtype(np.float64))


class Jax(Library):
    """Plain sums, which XLA adds in a tree, fuses on accelerators and splits between devices."""

    @property
    def block(self) -> float:
        return math.inf

    @property
    def chunk(self) -> float:
        return math.inf

    @property
    def can_pick_samples(self) -> bool:
        return bool(jax.device_count() == 1)  # else it may have to travel between devices

    @property
    def qr_block(self) -> int:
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

    def fold_rows(
        self,
        function: Callable[[Arrays], Result],
        merge: Callable[[Result], Result],
        arrays: Arrays,
        rows: int,
    ) -> Result:
        whole = next(iter(arrays.values())).shape[0] // rows - 1  # and a last one, with the rest
        if whole < 1:
            return function(arrays)

        def block(start: Array) -> Result:
            cut = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=rows
            )
            return function(jax.tree.map(cut, arrays))

        parts = jax.lax.map(block, rows * jnp.arange(whole))
        last = function({name: x[rows * whole :] for name, x in arrays.items()})
        return merge(jax.tree.map(lambda a, b: jnp.concat([a, b[None]]), parts, last))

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


class _OneCpu(Jax):
    """On CPU, XLA stores whatever two reductions share, so all terms go through one."""

    @property
    def block(self) -> float:
        return 8  # XLA vectorises across such reductions only if each is short enough to unroll

    def host_views(self, arrays: Arrays, elements: int = 0) -> Arrays | None:
        """On large arrays that are not traced, the fused engine is faster than XLA."""
        if elements < max(1, 4 * host.FUSED_FROM):  # XLA has less to do in Python
            return None
        own = [x for x in arrays.values() if isinstance(x, jax.Array)]
        if any(isinstance(x, jax.core.Tracer) or hasattr(x.sharding, "mesh") for x in own):
            return None
        if not host.fused_engine():
            return None
        if not self.is_double and are_extreme(arrays.get("weights")):
            return None  # their total may be beyond float32, which the other way sees to
        return {name: np.asarray(x) for name, x in arrays.items()}

    def from_views(self, results: Arrays) -> Arrays:
        arrays, dtype = list(results.values()), self.host_dtype
        with np.errstate(all="ignore"), jax.transfer_guard_host_to_device("allow"):
            if max(x.size for x in arrays) >= tiling.ALIGNED_FROM:
                moved = jax.device_put([np.asarray(x, dtype) for x in arrays])
            else:  # each array that is put costs 13 µs, and each that a call returns, 1
                joined = np.concatenate(arrays, axis=None, dtype=dtype)
                moved = _taken_apart(joined, tuple([x.shape for x in arrays]))
        return dict(zip(results, moved, strict=True))

    def sum_at_once(self, arrays: Arrays, axes: Axes) -> Arrays | None:
        if any(math.prod(without(x.shape, axes)) > 1 for x in arrays.values()):
            return None  # into many outputs, XLA's own sum is slow
        return {name: jnp.sum(x, axes, keepdims=True) for name, x in arrays.items()}

    def sum_products(self, factors: Factors, axis: int) -> Arrays:
        products = {name: product(term) for name, term in factors}
        sums = _sum_together(list(jnp.broadcast_arrays(*products.values())), axis)
        return {name: jnp.expand_dims(x, axis) for name, x in zip(products, sums, strict=True)}

    def guess_first(
        self,
        guess: Callable[[Library, Arrays], tuple[Result, Array]],
        sure: Callable[[Arrays], Result],
        samples: Arrays,
    ) -> Result:
        if samples["y_true"].size < _WORTH_A_GUESS:
            return sure(samples)

        def either(samples: Arrays) -> Any:
            found, holds = guess(_Looping(self.xp, self.device, self.dtype), samples)
            return jax.lax.cond(jnp.all(holds), lambda: found, lambda: sure(samples))

        # Differentiating the branch would store arrays for both of its sides.
        result: Result = self.unless_differentiated(either, sure, samples)
        return result


class _Looping(_OneCpu):
    """Where no derivative is taken, a loop over chunks keeps the partial sums in cache."""

    def in_chunks(self, add_up: Callable[[Arrays], Arrays], operands: Arrays, axes: Axes) -> Arrays:
        y = operands["y_true"]
        axis = max(axes, key=y.shape.__getitem__)
        step = 64 * max(1, _CHUNK * y.shape[axis] // (64 * y.size))
        chunks, rest = divmod(y.shape[axis], step)
        # To slice bfloat16 in a loop, the XLA of JAX 0.10 widens the whole array.
        if chunks < 2 or any(x.dtype == jnp.bfloat16 for x in operands.values()):
            return add_up(operands)

        def part(start: Array, length: int) -> Arrays:
            def cut(x: Array) -> Array:
                is_whole = x.shape[axis] == 1
                return x if is_whole else jax.lax.dynamic_slice_in_dim(x, start, length, axis)

            return add_up(jax.tree.map(cut, operands))

        parts = jax.lax.map(lambda chunk: part(chunk * step, step), jnp.arange(chunks))
        sums = {name: jnp.sum(x, axis=0) for name, x in parts.items()}
        if rest:
            sums = jax.tree.map(jnp.add, sums, part(chunks * step, rest))
        return sums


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


def _reduce(terms: list[Array], axis: int) -> list[Array]:
    if len(terms) == 1:  # XLA hands a lone sum to a routine that is slow on short ones
        return list(jax.lax.optimization_barrier(_reduce([terms[0], abs(terms[0])], axis))[:1])
    zeros = [np.zeros((), term.dtype) for term in terms]
    return list(jax.lax.reduce(terms, zeros, lambda a, b: list(map(jnp.add, a, b)), (axis,)))


_sum_together = jax.custom_jvp(_reduce, nondiff_argnums=(1,))
_sum_together.defjvp(
    lambda axis, primals, tangents: (
        [jnp.sum(term, axis) for term in primals[0]],  # JAX may fail to differentiate _reduce
        [jnp.sum(tangent, axis) for tangent in tangents[0]],
    )
)
