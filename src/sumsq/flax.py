"""FVU and R² as Flax NNX metrics."""

import pickle
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from . import _metrics
from ._base.types import Array, Axis, NanPolicy, Pooled, Shape
from ._base.versions import require
from ._decomposition import Decomposition
from ._moments import Moments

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
        nan_policy: "omit" leaves out the samples whose target is NaN.
        num_groups: Keep a score for each of so many groups; `update` then needs `groups`.
        outputs: The shape of a batch without its sample axes. An empty metric takes this from its
            first batch, which costs a second compilation; `nnx.scan` and restoring a checkpoint
            need it from the start.

    Raises:
        TypeError: `outputs` is not a shape, or `num_groups` is not an int.
        ValueError: `outputs` has a negative length, or another option a value that it cannot take.

    Examples:
        >>> import sumsq.flax
        >>> metric = sumsq.flax.FVU()
        >>> metric.update(y_true=[1, 2], y_pred=[1, 2])
        >>> metric.update(y_true=[3, 4], y_pred=[3, 5])
        >>> print(f"{metric.compute():.2f}")
        0.20
    """

    columns: _metrics.Columns = ()
    nan_policy: NanPolicy = "propagate"  # for a metric that release 0.3 pickled
    num_groups: int | None = None
    _host_baseline = b""

    def __init__(
        self,
        *,
        axis: Axis = "auto",
        baseline: Any = None,
        pooled: Pooled = False,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        outputs: Shape = (),
    ) -> None:
        # NNX hashes static attributes.
        self.axis, self.pooled = _metrics.hashable(axis), _metrics.hashable(pooled)
        self.nan_policy, self.num_groups = _metrics.checked(nan_policy, num_groups)
        self.columns = ()
        self.baseline = None if baseline is None else nnx.data(jnp.asarray(baseline, float))
        if not all(isinstance(x, jax.Array) for x in jax.tree.leaves(baseline)):
            self._host_baseline = pickle.dumps(baseline)  # keeps float64 and labels, and hashes
        guess = () if num_groups else getattr(self.baseline, "shape", ())
        shape = _metrics.state_shape(outputs or guess, self.num_groups)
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
        groups: Any = None,
        where: Any = None,
        **others: Any,
    ) -> None:
        """Add a batch. If that raises, the metric is as it was.

        Args:
            y_true: The target.
            y_pred: The predictions, of the same shape.
            mask: Which samples count: the `where` of `sumsq.decompose`.
            weights: As in `sumsq.decompose`.
            groups: For each sample, an integer in `range(num_groups)`.
            where: Another name for `mask`.
            **others: For the other metrics of an `nnx.MultiMetric`.

        Raises:
            TypeError: For both `mask` and `where`, or a keyword that is meant to change the score
                and would not, such as `sample_weight`, or `groups` without `num_groups`.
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
        mask, packed = _metrics.one_mask(mask, where), _metrics.upgraded(self.moments[...])
        series = {"y_true": y_true, "y_pred": y_pred}
        call = _metrics.call_of(self, series, mask, weights, groups, packed)
        batch = _metrics.state_of(call, series)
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
        moments = _metrics.moments_of(state, self.num_groups)
        return self._at_baseline(lambda baseline: _metrics.fvu(moments, baseline, self.pooled))

    def state(self) -> Moments:
        """The moments of the batches so far.

        Returns:
            A `sumsq.Moments`, which later batches leave alone.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.FVU(num_groups=2)
            >>> metric.update(y_true=[1, 3, 1, 3], y_pred=[1, 4, 1, 5], groups=[0, 0, 1, 1])
            >>> print(metric.state().reduce().decompose().fvu)
            1.25
        """
        state = _metrics.State(_metrics.upgraded(self.moments[...]), self.columns)
        return _metrics.moments_of(state, self.num_groups)

    def decompose(self) -> Decomposition:
        """Every score of the batches so far, with the metric's `baseline` and `pooled`.

        Returns:
            A `sumsq.Decomposition`.

        Raises:
            ValueError: As `compute` does.

        Examples:
            >>> import sumsq.flax
            >>> metric = sumsq.flax.FVU()
            >>> metric.update(y_true=[1, 3], y_pred=[2, 4])
            >>> print(metric.decompose().fvu_bias)
            1.0
        """
        moments = self.state()
        found: Decomposition = self._at_baseline(
            lambda baseline: moments.decompose(baseline=baseline, pooled=self.pooled)
        )
        return found

    def _at_baseline(self, function: Callable[[Any], Any]) -> Any:
        """Of the baseline as it was given, with all its digits, or of one that was restored."""
        found = function(self.baseline)
        if not self._host_baseline:
            return found
        given = pickle.loads(self._host_baseline)
        is_current = jnp.array_equal(self.baseline, jnp.asarray(given, float))  # not restored over
        return jax.tree.map(lambda a, b: jnp.where(is_current, a, b), function(given), found)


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
