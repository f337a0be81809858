"""FVU and R² as Flax NNX metrics."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from . import _metrics
from ._core import streaming
from ._types import Array, Axis, Pooled, Shape

__all__ = ["FVU", "R2"]


class FVU(nnx.Metric):  # type: ignore[misc]
    """The FVU of all the batches since the last `reset`.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`.
        outputs: The shape of a batch without its sample axes. An empty metric takes this from its
            first batch, which costs a second compilation; `nnx.scan` needs it from the start.
    """

    def __init__(
        self,
        *,
        axis: Axis = "auto",
        baseline: Any = None,
        pooled: Pooled = False,
        outputs: Shape = (),
    ) -> None:
        # NNX hashes static attributes.
        self.axis = tuple(axis) if isinstance(axis, list) else axis
        self.pooled = tuple(pooled) if isinstance(pooled, list) else pooled
        self.baseline = None if baseline is None else nnx.data(jnp.asarray(baseline, float))
        shape = outputs or (() if self.baseline is None else self.baseline.shape)
        self.moments = nnx.metrics.MetricState(jnp.zeros((*shape, *streaming.SHAPE)))

    def reset(self) -> None:
        """Forget all batches."""
        self.moments.set_value(jnp.zeros_like(self.moments[...]))

    def update(
        self, *, y_true: Any, y_pred: Any, mask: Any = None, weights: Any = None, **_: Any
    ) -> None:
        """Add a batch. `mask` is the `where` of `sumsq.decompose`; other keywords are ignored."""
        state = self.moments[...]
        batch = _metrics.state_of(y_true, y_pred, self.axis, mask, weights, state)
        if state.shape != batch.shape:
            is_empty = jnp.all(state == 0)
            if isinstance(is_empty, jax.core.Tracer) or is_empty:  # a trace cannot raise later
                state = jnp.where(is_empty, jnp.zeros_like(batch), jnp.nan)
        self.moments.set_value(jax.lax.stop_gradient(_metrics.merged(state, batch)))

    def compute(self) -> Array:
        """The score of each output, or the pooled one."""
        return _metrics.fvu(self.moments[...], self.baseline, self.pooled)


class R2(FVU):
    """The R² of all the batches since the last `reset`. The arguments are those of `FVU`."""

    def compute(self) -> Array:
        """The score of each output, or the pooled one."""
        return 1 - super().compute()
