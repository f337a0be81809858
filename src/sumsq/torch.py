"""States across PyTorch processes."""

from typing import Any, TypeVar

import torch

from ._moments import Moments
from ._ridge import products
from ._ridge.gram import Gram

__all__ = ["all_reduce"]

State = TypeVar("State", Moments, Gram)


def all_reduce(moments: State, group: Any = None) -> State:
    """The moments of the samples of all ranks in a process group, the same on each.

    Every rank must call it, with the same outputs in the same order: only numbers travel, so column
    names are not compared. A rank without samples passes a state from `empty_like`.

    Args:
        moments: This rank's `Moments` or `Gram`, of tensors.
        group: The process group; by default that of all ranks.

    Returns:
        The merged state, with the groups and labels of `moments`, and without a gradient.

    Raises:
        TypeError: If the state is not one of tensors.

    Examples:
        >>> import sumsq, sumsq.torch, torch, torch.distributed as dist
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> y = torch.arange(4.0)
        >>> print(sumsq.torch.all_reduce(sumsq.moments(y, y + 1)).decompose().rss.item())
        4.0
        >>> dist.destroy_process_group()
    """

    def stacked(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            raise TypeError(
                "all_reduce takes the moments of tensors: pass tensors to sumsq.moments or "
                "sumsq.gram"
            )
        table = x.new_empty((torch.distributed.get_world_size(group), *x.shape))
        torch.distributed.all_gather(list(table), x.detach().contiguous(), group)
        return table

    def summed(x: Any) -> Any:
        total = x.detach().clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total, group=group)
        return total

    if isinstance(moments, Gram):
        return moments._replace(sums=products.across(moments.sums, stacked, summed))
    return moments._replace(packed=stacked(moments.packed)).reduce()
