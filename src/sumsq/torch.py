"""Moments across PyTorch processes."""

from typing import Any

import torch

from ._moments import Moments

__all__ = ["all_reduce"]


def all_reduce(moments: Moments, group: Any = None) -> Moments:
    """The moments of the samples of all ranks in a process group, the same on each.

    Every rank must call it, with outputs of one shape: a rank without samples passes
    `Moments.empty_like(y)`. The result has no gradient.
    """
    if not isinstance(moments.packed, torch.Tensor):
        raise TypeError("all_reduce takes the moments of tensors: pass tensors to sumsq.moments")
    own = moments.packed.detach().contiguous()
    table = own.new_empty((torch.distributed.get_world_size(group), *own.shape))
    torch.distributed.all_gather(list(table), own, group)
    return moments._replace(packed=table).reduce()
