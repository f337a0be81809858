"""FVU and R² as Flax NNX metrics."""

import pickle
from typing import Any

import jax
import jax.numpy as jnp

from . import _metrics
from ._base.types import Array, Axis, Pooled, Shape
from ._base.versions import require

require("jax")
require("flax")

from flax import nnx  # noqa: E402 (which fails obscurely beside an old JAX)

__all__ = ["FVU", "R2"]


class FVU(nnx.Metric):  # type: ignore[misc]
    """The FVU of all the batches since the last `reset`.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`.
        outputs: The shape of a batch without its sample axes. An empty metric takes this from its
            first batch, which costs a second compilation; `nnx.scan` and restoring a checkpoint
            need it from the start.

    Raises:
        TypeError: `outputs` is not a shape.
        ValueError: `outputs` has a negative length.

    Examples:
        >>> import sumsq.flax
        >>> metric = sumsq.flax.FVU()
        >>> metric.update(y_true=[1, 2], y_pred=[1, 2])
        >>> metric.update(y_true=[3, 4], y_pred=[3, 5])
        >>> print(f"{metric.compute():.2f}")
        0.20
    """

    columns: _metrics.Columns = ()
    _host_baseline = b""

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
        self.columns = ()
        self.baseline = None if baseline is None else nnx.data(jnp.asarray(baseline, float))
        if not all(isinstance(x, jax.Array) for x in jax.tree.leaves(baseline)):
            self._host_baseline = pickle.dumps(baseline)  # keeps float64 and labels, and hashes
        shape = _metrics.state_shape(outputs or getattr(self.baseline, "shape", ()))
        self.moments = nnx.metrics.MetricState(jnp.zeros(shape))

    def reset(self) -> None:
        """Forget all batches.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.FVU()
            >>> metric.update(y_true=[1, 2], y_pred=[1, 3])
            >>> metric.reset()
            >>> print(metric.compute())
            nan
        """
        self.moments.set_value(jnp.zeros_like(self.moments[...]))
        self.columns = ()

    def update(
        self,
        *,
        y_true: Any,
        y_pred: Any,
        mask: Any = None,
        weights: Any = None,
        where: Any = None,
        **others: Any,
    ) -> None:
        """Add a batch. If that raises, the metric is as it was.

        Args:
            y_true: The target.
            y_pred: The predictions, of the same shape.
            mask: Which samples count: the `where` of `sumsq.decompose`.
            weights: As in `sumsq.decompose`.
            where: Another name for `mask`.
            **others: For the other metrics of an `nnx.MultiMetric`.

        Raises:
            TypeError: For both `mask` and `where`, or a keyword that is meant to change the score
                and would not, such as `groups` or `sample_weight`.
            ValueError: As `sumsq.decompose` does, or the outputs or columns are not those of the
                earlier batches. Under `jit`, other outputs make the score NaN.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.FVU()
            >>> metric.update(y_true=[1, 3, 0], y_pred=[1, 4, 99], mask=[True, True, False])
            >>> print(metric.compute())
            0.5
        """
        _metrics.check_keywords(others)
        mask, packed = _metrics.one_mask(mask, where), self.moments[...]
        series = {"y_true": y_true, "y_pred": y_pred}
        batch = _metrics.state_of(series, self.axis, mask, weights, packed)
        if packed.shape != batch.packed.shape:
            is_empty = jnp.all(packed == 0)
            if isinstance(is_empty, jax.core.Tracer) or is_empty:  # a trace cannot raise later
                packed = jnp.where(is_empty, jnp.zeros_like(batch.packed), jnp.nan)
        packed, self.columns = _metrics.merged(_metrics.State(packed, self.columns), batch)
        self.moments.set_value(jax.lax.stop_gradient(packed))

    def compute(self) -> Array:
        """The FVU of the batches so far.

        Returns:
            An array shaped like the outputs that are not pooled. No samples give NaN.

        Raises:
            ValueError: `baseline` or `pooled` does not fit the outputs.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.FVU()
            >>> metric.update(y_true=[[1, 1], [3, 3]], y_pred=[[1, 1], [4, 5]])
            >>> metric.compute().tolist()
            [0.5, 2.0]
        """
        state = _metrics.State(self.moments[...], self.columns)
        score = _metrics.fvu(state, self.baseline, self.pooled)
        if not self._host_baseline:
            return score
        given = pickle.loads(self._host_baseline)
        is_current = jnp.array_equal(self.baseline, jnp.asarray(given, float))  # not restored over
        return jnp.where(is_current, _metrics.fvu(state, given, self.pooled), score)


class R2(FVU):
    """The R² of all the batches since the last `reset`. The arguments are those of `FVU`.

    Examples:
        >>> import sumsq.flax
        >>> metric = sumsq.flax.R2()
        >>> metric.update(y_true=[1, 2, 3, 4], y_pred=[1, 2, 3, 5])
        >>> print(f"{metric.compute():.2f}")
        0.80
    """

    def compute(self) -> Array:
        """The R² of the batches so far.

        Returns:
            An array shaped like the outputs that are not pooled. No samples give NaN.

        Raises:
            ValueError: `baseline` or `pooled` does not fit the outputs.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.R2()
            >>> metric.update(y_true=[[1, 1], [3, 3]], y_pred=[[1, 1], [4, 5]])
            >>> metric.compute().tolist()
            [0.5, -1.0]
        """
        return 1 - super().compute()
