"""FVU and R² as Keras metrics, on its JAX and PyTorch back ends."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common.masking import get_keras_mask  # which has no public name

from . import _metrics
from ._backends import library_of
from ._base.types import Array, Axis, NanPolicy, Pooled, Shape
from ._decomposition import Decomposition
from ._moments import Moments

__all__ = ["FVU", "R2"]

_OPTIONS = ("axis", "baseline", "pooled", "nan_policy", "num_groups", "outputs")


@keras.saving.register_keras_serializable("sumsq")
class FVU(keras.Metric):  # type: ignore[misc]
    """The FVU of all the batches since the last `reset_state`, pooled over the outputs.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`. Keras logs one number, so leave it True for `fit`.
        nan_policy: "omit" leaves out the samples whose target is NaN.
        num_groups: Keep a score for each of so many groups; `update_state` then needs `groups`,
            which `fit` cannot pass.
        outputs: The shape of a batch without its sample axes. By default the first batch's.
        name: The key in the logs; by default "fvu", or "r2" for `R2`.
        dtype: As for any Keras metric. The state and the score are in the device's widest float.

    Raises:
        TypeError: `outputs` is not a shape, or `num_groups` is not an int.
        ValueError: An option has a value that it cannot take, or Keras has another back end.

    Examples:
        >>> import sumsq.keras
        >>> metric = sumsq.keras.FVU()
        >>> metric.update_state([1, 2], [1, 2])
        >>> metric.update_state([3, 4], [3, 5])
        >>> print(f"{metric.result():.2f}")
        0.20
    """

    _default_name = "fvu"
    _direction = "down"  # which EarlyStopping and ModelCheckpoint read for mode="auto"

    def __init__(
        self,
        *,
        axis: Axis = "auto",
        baseline: Any = None,
        pooled: Pooled = True,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        outputs: Shape | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        if (backend := keras.backend.backend()) not in ("jax", "torch"):
            raise ValueError(
                f'sumsq.keras does not run on the {backend} back end: set KERAS_BACKEND to "jax" '
                'or "torch" before importing keras'
            )
        super().__init__(name=name or self._default_name, dtype=dtype)
        self.axis, self.pooled, self.outputs = map(_metrics.hashable, (axis, pooled, outputs))
        self.nan_policy, self.num_groups = _metrics.checked(nan_policy, num_groups)
        if baseline is not None:  # on the host, it keeps its digits and can be saved
            baseline = np.array(keras.ops.convert_to_numpy(baseline), float)
        self.baseline = baseline
        self.columns: _metrics.Columns = ()
        self.moments: Any = None
        if outputs is not None:
            self._build(_metrics.state_shape(outputs, self.num_groups))

    def update_state(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, groups: Any = None
    ) -> None:
        """Add a batch. If that raises, the metric is as it was.

        Args:
            y_true: The target.
            y_pred: The predictions, of the same shape. What a Keras mask hides does not count.
            sample_weight: The `weights` of `sumsq.decompose`.
            groups: For each sample, an integer in `range(num_groups)`.

        Raises:
            TypeError: For `groups` without `num_groups`, or arrays of another back end.
            ValueError: As `sumsq.decompose` does, or the outputs or columns are not those of the
                earlier batches.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.FVU()
            >>> metric.update_state([1, 3, 0], [1, 4, 99], sample_weight=[1, 1, 0])
            >>> print(f"{metric.result():.2f}")
            0.50
        """
        ndim = np.ndim(y_true)
        mask, weights = (_with_axes(x, ndim) for x in (get_keras_mask(y_pred), sample_weight))
        if mask is not None and mask.ndim < ndim:  # it lacks the last axis, whatever `axis` is
            mask = mask[..., None]
        y_true, y_pred, weights = map(_constant, (y_true, y_pred, weights))
        before = self._state()
        packed = _metrics.updated(self, before.packed, y_true, y_pred, mask, weights, groups)
        if packed is None or self.moments is None:
            series = {"y_true": y_true, "y_pred": y_pred}
            call = _metrics.call_of(self, series, mask, weights, groups, before.packed)
            batch = _metrics.state_of(call, series)
            if not keras.ops.is_tensor(batch.packed):
                raise TypeError(
                    "y_true and y_pred are not arrays of Keras's back end: convert them with "
                    "keras.ops.convert_to_tensor"
                )
            if self.moments is None:
                self._build(tuple(batch.packed.shape))
            packed, self.columns = _metrics.merged(self._state(), batch)
        self.moments.assign(packed)

    def result(self) -> Array:
        """The score of the batches so far.

        Returns:
            A tensor shaped like the groups and the outputs that are not pooled: by default a
            scalar. No samples give NaN.

        Raises:
            ValueError: `baseline` or `pooled` does not fit the outputs.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.FVU()
            >>> metric.update_state([[1, 1], [3, 3]], [[1, 1], [4, 5]])
            >>> print(f"{metric.result():.2f}")
            1.25
        """
        moments = _metrics.moments_of(self._state(), self.num_groups)
        if self.moments is None:
            return _metrics.fvu(moments, None, False)
        return _metrics.fvu(moments, self.baseline, self.pooled)

    def reset_state(self) -> None:
        """Forget all batches, but not their shape.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.FVU()
            >>> metric.update_state([1, 2], [1, 3])
            >>> metric.reset_state()
            >>> print(float(metric.result()))
            nan
        """
        super().reset_state()
        self.columns = ()

    def state(self) -> Moments:
        """The moments of the batches so far.

        Returns:
            A `sumsq.Moments`, which later batches leave alone.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.FVU()
            >>> metric.update_state([[1, 1], [3, 3]], [[1, 1], [4, 5]])
            >>> metric.state().decompose().fvu.tolist()
            [0.5, 2.0]
        """
        packed, columns = self._state()  # which Keras overwrites, or donates
        return _metrics.moments_of(_metrics.State(keras.ops.copy(packed), columns), self.num_groups)

    def decompose(self) -> Decomposition:
        """Every score of the batches so far, with the metric's `baseline` and `pooled`.

        Returns:
            A `sumsq.Decomposition`.

        Raises:
            ValueError: As `result` does.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.FVU()
            >>> metric.update_state([1, 3], [2, 4])
            >>> print(float(metric.decompose().fvu_bias))
            1.0
        """
        return self.state().decompose(baseline=self.baseline, pooled=self.pooled)

    def get_config(self) -> dict[str, Any]:
        """The arguments, which Keras saves with a model.

        Returns:
            Plain values by name.

        Examples:
            >>> import sumsq.keras
            >>> sumsq.keras.FVU(baseline=0).get_config()["baseline"]
            0.0
        """
        config = {name: getattr(self, name) for name in _OPTIONS}
        if self.baseline is not None:
            config["baseline"] = self.baseline.tolist()
        return dict(super().get_config(), **config)

    def _build(self, shape: Shape) -> None:
        dtype = np.dtype(library_of(keras.ops.zeros(())).host_dtype).name
        self.moments = self.add_variable(shape, "zeros", dtype, name="moments")

    def _state(self) -> _metrics.State:
        if self.moments is None:
            return _metrics.State(keras.ops.zeros(_metrics.state_shape((), self.num_groups)))
        return _metrics.State(_constant(self.moments.value), self.columns)


@keras.saving.register_keras_serializable("sumsq")
class R2(FVU):
    """The R² of all the batches, pooled over the outputs. The arguments are those of `FVU`.

    Examples:
        >>> import sumsq.keras
        >>> print(f"{sumsq.keras.R2()([1, 2, 3, 4], [1, 2, 3, 5]):.2f}")
        0.80
    """

    _default_name = "r2"
    _direction = "up"

    def result(self) -> Array:
        """The R² of the batches so far.

        Returns:
            A tensor shaped as for `FVU.result`.

        Raises:
            ValueError: `baseline` or `pooled` does not fit the outputs.

        Examples:
            >>> import sumsq.keras
            >>> metric = sumsq.keras.R2()
            >>> metric.update_state([[1, 1], [3, 3]], [[1, 1], [4, 5]])
            >>> print(f"{metric.result():.2f}")
            -0.25
        """
        return 1 - super().result()


def _constant(x: Any) -> Any:
    return library_of(x).constant(x)


def _with_axes(x: Any, ndim: int) -> Any:
    """Keras pairs a target of shape `(n,)` with columns, whose weights may be a column too."""
    return x[..., 0] if getattr(x, "ndim", 0) == ndim + 1 and x.shape[-1] == 1 else x
