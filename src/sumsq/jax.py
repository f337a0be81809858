"""Moments across JAX devices."""

from collections.abc import Hashable

import jax

from ._base.versions import require
from ._moments import Moments

__all__ = ["all_reduce"]

require("jax")


def all_reduce(moments: Moments, axis_name: Hashable) -> Moments:
    """The moments of the samples on all devices along a mapped axis, the same on each.

    Call it inside `shard_map`, `pmap` or `vmap`. Only the moments travel between devices.

    Args:
        moments: This device's state.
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
    # Each device fills its own row of a table. Adding zeros is exact, and unlike all_gather, psum
    # is known to every transformation to give all devices the same value.
    rows = jax.numpy.arange(jax.lax.axis_size(axis_name)).reshape(-1, *[1] * moments.packed.ndim)
    table = jax.numpy.where(rows == jax.lax.axis_index(axis_name), moments.packed, 0)
    return moments._replace(packed=jax.lax.psum(table, axis_name)).reduce()
