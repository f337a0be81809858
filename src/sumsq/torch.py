"""Moments across PyTorch processes."""

from typing import Any

import torch

from ._moments import Moments

__all__ = ["all_reduce"]


def all_reduce(moments: Moments, group: Any = None) -> Moments:
    """The moments of the samples of all ranks in a process group, the same on each.

    Every rank must call it, with the same outputs in the same order: only numbers travel, so column
    names are not compared. A rank without samples passes `Moments.empty_like(y)`.

    Args:
        moments: This rank's state, of tensors.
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
    if not isinstance(moments.packed, torch.Tensor):
        raise TypeError("all_reduce takes the moments of tensors: pass tensors to sumsq.moments")
    own = moments.packed.detach().contiguous()
    table = own.new_empty((torch.distributed.get_world_size(group), *own.shape))
    torch.distributed.all_gather(list(table), own, group)
    return moments._replace(packed=table).reduce()
