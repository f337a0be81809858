"""FVU and R² as torchmetrics metrics."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torchmetrics

from . import _metrics
from ._libraries import library_of
from ._libraries.torch import Torch
from ._moments import Moments
from ._types import Array, Arrays, Axis, Pooled

__all__ = ["FVU", "R2"]


class FVU(torchmetrics.Metric):  # type: ignore[misc]
    """The FVU of all the batches, on all ranks, since the last `reset`.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`.
        **kwargs: Those of `torchmetrics.Metric`.
    """

    is_differentiable = True
    higher_is_better = False
    full_state_update = False

    moments: Array  # of length 0 until a batch shows the shape of the outputs

    def __init__(
        self, *, axis: Axis = "auto", baseline: Any = None, pooled: Pooled = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(baseline, torch.Tensor):  # on the host, it follows the state to any device
            baseline = baseline.detach().cpu().double().numpy()
        self.axis, self.baseline, self.pooled = axis, baseline, pooled
        self.add_state("moments", torch.zeros(0), dist_reduce_fx=_merge_stacked)

    def update(self, preds: Array, target: Array, mask: Any = None, weights: Any = None) -> None:
        """Add a batch. `mask` is the `where` of `sumsq.decompose`."""
        batch = _metrics.state_of(target, preds, self.axis, mask, weights, self.moments)
        if not isinstance(batch, torch.Tensor):
            raise TypeError("preds and target must be tensors: convert them with torch.as_tensor")
        self.moments = _merged(self.moments, batch)

    def compute(self) -> Array:
        """The score of each output, or the pooled one."""
        if not len(self.moments):
            return library_of(self.moments).full((), math.nan)
        return _metrics.fvu(self.moments, self.baseline, self.pooled)

    def forward(self, *args: Any, **kwargs: Any) -> Array:
        """Add a batch, and return its own score, with a gradient."""
        before = dict(self.__dict__)
        try:
            return super().forward(*args, **kwargs)
        except Exception:  # the base class has reset the state to score the batch
            self.__dict__.update(before)
            raise

    # The base class takes states to be of one shape, and in the dtype of the model.

    def _reduce_states(self, incoming_state: Arrays) -> None:
        self.moments = _merged(incoming_state["moments"], self.moments).detach()

    def _sync_dist(
        self, dist_sync_fn: Callable[..., list[Array]], process_group: Any = None
    ) -> None:
        def gather(state: Array, group: Any) -> list[Array]:
            own = torch.tensor(state.shape, device=state.device)
            shapes = {tuple(shape.tolist()) for shape in dist_sync_fn(own, group=group)} - {(0,)}
            if len(shapes) > 1:
                raise ValueError(
                    f"the ranks have outputs of shapes {sorted(shape[:-2] for shape in shapes)}: "
                    "use the same axis and columns on all of them"
                )
            if not shapes:
                return [state]
            return dist_sync_fn(
                state if len(state) else library_of(state).full(shapes.pop(), 0.0), group=group
            )

        super()._sync_dist(gather, process_group)

    def _apply(self, fn: Callable[[Array], Array], exclude_state: Any = ()) -> Any:
        self._computed = None
        super()._apply(fn, exclude_state=("moments",))
        self.moments = self.moments.to(self.device, Torch.on(self.device).dtype)
        return self


class R2(FVU):
    """The R² of all the batches since the last `reset`. The arguments are those of `FVU`."""

    higher_is_better = True

    def compute(self) -> Array:
        """The score of each output, or the pooled one."""
        return 1 - super().compute()


def _merged(state: Array, other: Array) -> Array:
    if len(state) and len(other):
        return _metrics.merged(state, other)
    return state if len(state) else other


def _merge_stacked(states: Array) -> Array:
    return Moments(states).reduce().packed if states.numel() else states[0]
