"""States across JAX devices."""

from collections.abc import Hashable
from typing import TypeVar

import jax

from ._base.types import Array
from ._base.versions import require
from ._moments import Moments
from ._ridge import products
from ._ridge.gram import Gram

__all__ = ["all_reduce"]

require("jax")

State = TypeVar("State", Moments, Gram)


def all_reduce(moments: State, axis_name: Hashable) -> State:
    """The moments of the samples on all devices along a mapped axis, the same on each.

    Call it inside `shard_map`, `pmap` or `vmap`. Only the moments travel between devices.

    Args:
        moments: This device's `Moments` or `Gram`.
        axis_name: The name of the mapped axis.

    Returns:
        The merged state, with the groups and labels of `moments`.

    Raises:
        NameError: From JAX, if no mapped axis has that name.

    Examples:
        >>> import jax, sumsq, sumsq.jax
        >>> def score(y, pred):
        ...     return sumsq.jax.all_reduce(sumsq.moments(y, pred), "shard").decompose().rss
        >>> y = jax.numpy.arange(4.0).reshape(2, 2)
        >>> print(jax.vmap(score, axis_name="shard")(y, y + 1))
        [4. 4.]
    """
    if isinstance(moments, Gram):
        sums = products.across(
            moments.sums, lambda x: _stacked(x, axis_name), lambda x: jax.lax.psum(x, axis_name)
        )
        return moments._replace(sums=sums)
    return moments._replace(packed=_stacked(moments.packed, axis_name)).reduce()


def _stacked(x: Array, axis_name: Hashable) -> Array:
    # Each device fills its own row of a table. Adding zeros is exact, and unlike all_gather, psum
    # is known to every transformation to give all devices the same value.
    rows = jax.numpy.arange(jax.lax.axis_size(axis_name)).reshape(-1, *[1] * x.ndim)
    return jax.lax.psum(jax.numpy.where(rows == jax.lax.axis_index(axis_name), x, 0), axis_name)
