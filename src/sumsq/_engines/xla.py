"""The array API engine for JAX, in the forms that XLA compiles well."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.samples import Samples
from .._base.shapes import size_along
from .._base.types import Array, Arrays
from .._stats.statistic import Statistic, Terms, product
from .array_api import ArrayApi
from .tree import Tree

_RUN = 64  # terms that float32 may add one after another
_CHUNK = 2**20  # elements


@dataclass(frozen=True)
class Xla(ArrayApi):
    """Plain sums, which XLA adds in a tree, fuses on accelerators and splits between devices."""

    def _starts_from_a_sample(self, samples: Samples) -> bool:
        """Nor if it may have to travel between devices."""
        return super()._starts_from_a_sample(samples) and jax.device_count() == 1

    def fold(
        self,
        function: Callable[[Arrays], Any],
        merge: Callable[[Any], Any],
        arrays: Arrays,
        rows: int,
    ) -> Any:
        whole = next(iter(arrays.values())).shape[0] // rows - 1  # and a last one, with the rest
        if whole < 1:
            return function(arrays)
        starts = rows * jnp.arange(whole)
        parts = jax.lax.map(lambda start: function(_sliced(arrays, start, rows, 0)), starts)
        last = function({name: x[rows * whole :] for name, x in arrays.items()})
        return merge(jax.tree.map(lambda a, b: jnp.concat([a, b[None]]), parts, last))


@dataclass(frozen=True)
class XlaCpu(Xla):
    """On one CPU, XLA stores whatever two reductions share, so all terms go through one.

    No derivative is taken of that, or of the search for a centre, but of plain sums about it.
    """

    guesses: bool = False
    is_tiny: bool = False  # so that the number of operations counts, and not their speed

    def summarize(self, statistic: Statistic, samples: Samples) -> Arrays:
        plain = Xla(self.library)
        if samples.num_groups is not None or not statistic.start(self.library, samples.arrays):
            return plain.summarize(statistic, samples)

        def smooth(centre: Arrays, arrays: Arrays) -> Arrays:
            return plain.about(centre, statistic, samples.with_arrays(arrays, {}))[1]

        constants = samples.with_arrays(jax.lax.stop_gradient(samples.arrays), {})
        centre, summary = self._centre_and_summary(statistic, constants)
        found: Arrays = _with_derivative_of(smooth, summary, centre, dict(samples.arrays))
        return {name: found[name] for name in summary}

    def _centre_and_summary(self, statistic: Statistic, samples: Samples) -> tuple[Arrays, Arrays]:
        def by_steps() -> tuple[Arrays, Arrays]:
            centre = self.centre_by_steps(statistic, samples)
            return centre, self.about(centre, statistic, samples)[1]

        if not (self.guesses and statistic.pivots):
            return by_steps()
        centre = self.guessed_centre(statistic, samples)
        sums, summary = self.about(centre, statistic, samples)
        holds = jnp.all(statistic.is_settled(self.library, sums, summary, centre))
        found: tuple[Arrays, Arrays] = jax.lax.cond(holds, lambda: (centre, summary), by_steps)
        return found

    def tree(self) -> Tree:
        # XLA vectorises across a joint reduction only if it is short enough to unroll.
        return _CpuTree(self.library, _RUN if self.is_tiny else 8, _sum_together)

    def add_terms(self, statistic: Statistic, samples: Samples) -> Arrays:
        """In a loop over chunks, which keeps the partial sums in cache."""
        shape, at_once = samples.shape, super().add_terms
        axis = max(samples.axes, key=shape.__getitem__)
        step = 64 * max(1, _CHUNK * shape[axis] // max(1, 64 * math.prod(shape)))
        chunks, rest = divmod(shape[axis], step)
        # To slice bfloat16 in a loop, the XLA of JAX 0.10 widens the whole array.
        if chunks < 2 or any(x.dtype == jnp.bfloat16 for x in samples.arrays.values()):
            return at_once(statistic, samples)

        def part(start: Array, length: int) -> Arrays:
            arrays = _sliced(samples.arrays, start, length, axis)
            return at_once(statistic, samples.with_arrays(arrays, samples.given))

        parts = jax.lax.map(lambda start: part(start, step), step * jnp.arange(chunks))
        sums = {name: jnp.sum(x, axis=0) for name, x in parts.items()}
        return jax.tree.map(jnp.add, sums, part(chunks * step, rest)) if rest else sums


class _CpuTree(Tree):
    def sum_arrays(self, arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
        shape = next(iter(arrays.values())).shape
        size = size_along(shape, axes)
        if any(x.size > size for x in arrays.values()):
            return super().sum_arrays(arrays, axes)  # into many outputs, XLA's own sum is slow
        if size <= _RUN:
            return Tree(self.library, _RUN, self.add).sum_arrays(arrays, axes)
        stacked = jnp.stack(jnp.broadcast_arrays(*arrays.values()))  # one operation for all
        return dict(zip(arrays, stacked.sum([a + 1 for a in axes], keepdims=True), strict=True))


def _sliced(arrays: Arrays, start: Array, length: int, axis: int) -> Arrays:
    return {k: jax.lax.dynamic_slice_in_dim(x, start, length, axis) for k, x in arrays.items()}


def _sum_together(terms: Terms, axis: int) -> Arrays:
    products = {name: product(factors) for name, *factors in terms}
    arrays = list(jnp.broadcast_arrays(*products.values()))
    if len(arrays) == 1:  # XLA hands a lone sum to a routine that is slow on short ones
        sums = jax.lax.optimization_barrier(_reduce([arrays[0], abs(arrays[0])], axis))
    else:
        sums = _reduce(arrays, axis)
    return {name: jnp.expand_dims(x, axis) for name, x in zip(products, sums, strict=False)}


def _reduce(arrays: list[Array], axis: int) -> list[Array]:
    zeros = [np.zeros((), x.dtype) for x in arrays]
    return list(jax.lax.reduce(arrays, zeros, lambda a, b: list(map(jnp.add, a, b)), (axis,)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative_of(
    smooth: Callable[[Arrays, Arrays], Arrays], summary: Arrays, centre: Arrays, arrays: Arrays
) -> Arrays:
    """`summary`, which equals `smooth(centre, arrays)`."""
    return summary


def _derivative(smooth: Callable[..., Arrays], primals: Any, tangents: Any) -> tuple[Any, Any]:
    (summary, centre, arrays), zero = primals, jax.custom_derivatives.SymbolicZero
    moving = {name: x for name, x in tangents[2].items() if not isinstance(x, zero)}
    start = {name: arrays[name] for name in moving}
    _, change = jax.jvp(lambda own: smooth(centre, arrays | own), (start,), (moving,))
    change = {name: jnp.broadcast_to(change[name], x.shape) for name, x in summary.items()}
    return _with_derivative_of(smooth, *primals), change


_with_derivative_of.defjvp(_derivative, symbolic_zeros=True)
