"""FVU and R² as torchmetrics metrics, and replacements for two of its own."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torchmetrics.utilities import rank_zero_warn

from . import _metrics
from ._backends.torch import records_gradients
from ._base.types import Array, Arrays, Axis, NanPolicy, Pooled, Shape
from ._dispatch.shortcut import planned
from ._dispatch.summaries import summarize
from ._inputs.arguments import Call, prepare
from ._moments import report_on
from ._stats import conventions, reports
from ._torch_metric import MomentsMetric, merge_stacked

__all__ = ["FVU", "R2", "ExplainedVariance", "R2Score"]

_merge_stacked = merge_stacked  # pickles of release 0.3 refer to this name


class FVU(MomentsMetric):
    """The FVU of all the batches, on all ranks, since the last `reset`.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`.
        nan_policy: "omit" leaves out the samples whose target is NaN.
        num_groups: Keep a score for each of so many groups; `update` then needs `groups`.
        outputs: The shape of a batch without its sample axes: `(m,)` for `(n, m)`, and `()` for
            `(n,)`. By default the first batch's. `torch.distributed.checkpoint` needs it.
        **kwargs: Those of `torchmetrics.Metric`.

    Raises:
        TypeError: `outputs` is not a shape, or `num_groups` is not an int.
        ValueError: `outputs` has a negative length, `baseline` is on the meta device, or another
            option has a value that it cannot take.

    Examples:
        >>> import torch, sumsq.torchmetrics
        >>> metric = sumsq.torchmetrics.FVU()
        >>> metric.update(torch.tensor([1, 2]), torch.tensor([1, 2]))
        >>> metric.update(torch.tensor([3, 5]), torch.tensor([3, 4]))
        >>> print(f"{metric.compute():.2f}")
        0.20
    """

    higher_is_better = False
    plot_lower_bound: float | None = 0.0
    plot_legend_name = "Output"

    def __init__(
        self,
        *,
        axis: Axis = "auto",
        baseline: Any = None,
        pooled: Pooled = False,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        outputs: Shape | None = None,
        **kwargs: Any,
    ) -> None:
        options = _metrics.checked(nan_policy, num_groups)
        super().__init__(outputs, options[1], **kwargs)
        self.nan_policy, self.num_groups = options
        if isinstance(baseline, torch.Tensor):  # on the host, it follows the state to any device
            if baseline.is_meta:
                raise ValueError(
                    "baseline is on the meta device, and has no values: pass a number, a NumPy "
                    'array or a tensor made with device="cpu"'
                )
            baseline = baseline.detach().cpu().double().numpy()
        self.axis, self.baseline, self.pooled = axis, copy.deepcopy(baseline), pooled
        if nan_policy == "omit":
            # A collection lets metrics share a state if theirs are equal after one batch, which
            # may have had no NaN. A state of another name keeps the two policies apart.
            self.add_state("omits_nan", [], dist_reduce_fx=None)

    def compute(self) -> Array:
        """The FVU of the batches so far, on all ranks.

        Returns:
            A tensor shaped like the outputs that are not pooled. No samples give NaN.

        Raises:
            ValueError: `baseline` or `pooled` does not fit the outputs, or the ranks differ in
                their outputs or columns.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.FVU()
            >>> metric.update(torch.tensor([[1, 1], [4, 5]]), torch.tensor([[1, 1], [3, 3]]))
            >>> metric.compute().tolist()
            [0.5, 2.0]
        """
        if not self._has_shape():
            return self.moments.new_full((), math.nan)
        return _metrics.fvu(self._moments(), self.baseline, self.pooled)

    def persistent(self, mode: bool = False) -> None:
        """Choose whether the state enters a `state_dict`.

        Args:
            mode: Whether it does.

        Examples:
            >>> import sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.FVU()
            >>> metric.persistent(True)
            >>> list(metric.state_dict())
            ['moments']
        """
        super().persistent(mode)
        if "omits_nan" in self._persistent:
            self._persistent["omits_nan"] = False

    def _score_and_state(
        self, preds: Array, target: Array, mask: Any, weights: Any, groups: Any
    ) -> tuple[Array, Array] | None:
        name, report = _SCORES.get(type(self).compute, ("", None))
        if report is None or not isinstance(self.baseline, (int, float, type(None))):
            return None
        options = (self.axis, weights, mask, self.nan_policy, groups, self.num_groups)
        found = planned(report, target, preds, (*options, self.baseline, self.pooled), self.moments)
        return None if found is None else (found[name], found["packed"])


class R2(FVU):
    """The R² of all the batches since the last `reset`. The arguments are those of `FVU`.

    Examples:
        >>> import torch, sumsq.torchmetrics
        >>> metric = sumsq.torchmetrics.R2()
        >>> metric.update(torch.tensor([1, 2, 3, 5]), torch.tensor([1, 2, 3, 4]))
        >>> print(f"{metric.compute():.2f}")
        0.80
    """

    higher_is_better = True
    plot_lower_bound = None  # a bound of 0 would hide a model that is worse than the mean
    plot_upper_bound = 1.0

    def compute(self) -> Array:
        """The R² of the batches so far, on all ranks.

        Returns:
            A tensor shaped like the outputs that are not pooled. No samples give NaN.

        Raises:
            ValueError: As `FVU.compute` does.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.R2()
            >>> metric.update(torch.tensor([[1, 1], [4, 5]]), torch.tensor([[1, 1], [3, 3]]))
            >>> metric.compute().tolist()
            [0.5, -1.0]
        """
        return 1 - super().compute()


class _DropIn(MomentsMetric):
    """1 - error / var(target) along axis 0, in torchmetrics' shapes and dtypes."""

    higher_is_better = True
    plot_upper_bound = 1.0
    adjusted = 0

    _error = ""  # the term of `conventions.report`
    _may_plan = False  # until a batch has shown its dtype
    _batch_dtype = torch.float32

    def __init__(self, multioutput: str = "uniform_average", **kwargs: Any) -> None:
        if multioutput not in conventions.MULTIOUTPUT:
            raise ValueError(
                "Invalid input to argument `multioutput`. Choose one of the following: "
                f"{conventions.MULTIOUTPUT}"
            )
        super().__init__(kwargs.pop("outputs", None), None, **kwargs)
        self.multioutput = multioutput

    def compute(self) -> Array:
        """The score of the batches so far, on all ranks.

        Returns:
            A scalar tensor, or with "raw_values" one for each output, in the dtype that
            torchmetrics would give.

        Raises:
            ValueError: The ranks differ in their outputs or columns, or `R2Score` has seen fewer
                than two samples on the CPU. Elsewhere that gives NaN.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.R2Score()
            >>> metric.update(torch.tensor([[1, 1], [4, 5]]), torch.tensor([[1, 1], [3, 3]]))
            >>> metric.compute()
            tensor(-0.2500)
        """
        moments = self._moments()
        # A device must not be waited for, and a trace has no values.
        if moments.packed.is_cpu and moments.packed.numel() and not torch.compiler.is_compiling():
            self._check_count(moments.packed[..., 0, 0].max().item())
        report = conventions.report(self._error, self.multioutput, self.adjusted)
        score = report_on(moments, None, self.multioutput != "raw_values", report)["score"]
        return self._as_theirs(score, self._batch_dtype, moments.packed.ndim > len(_metrics.FIELDS))

    def _check_count(self, count: float) -> None:
        pass

    def _call_of(self, series: Arrays, mask: Any, weights: Any, groups: Any) -> Call:
        if groups is not None:
            raise TypeError(f"{type(self).__name__} has no groups: use R2(num_groups=...)")
        call = super()._call_of(series, mask, weights, groups)
        if all(isinstance(x, torch.Tensor) for x in series.values()):
            self._batch_dtype = torch.promote_types(*[x.dtype for x in series.values()])
        self._may_plan = True
        return call

    def _as_theirs(self, score: Array, dtype: Any, has_outputs: bool) -> Array:
        """Their state starts as a scalar, whose dtype counts only beside a sum that is one too."""
        if not (has_outputs and dtype.is_floating_point):
            dtype = torch.promote_types(dtype, self.dtype)
        return (score.squeeze() if score.ndim and score.numel() == 1 else score).to(dtype)

    def _score_and_state(
        self, preds: Array, target: Array, mask: Any, weights: Any, groups: Any
    ) -> tuple[Array, Array] | None:
        is_plain = type(preds) is type(target) is torch.Tensor and target.ndim and groups is None
        if not is_plain or type(self).compute is not _DropIn.compute:
            return None
        if torch.compiler.is_compiling() or getattr(weights, "requires_grad", False):
            return None
        report = conventions.report(self._error, self.multioutput, self.adjusted)
        is_pooled = self.multioutput != "raw_values"
        options = (0, weights, mask, "propagate", None, None, None, is_pooled)
        is_traced = (preds.requires_grad or target.requires_grad) and records_gradients()
        series = (target.detach(), preds.detach()) if is_traced else (target, preds)
        if (found := planned(report, *series, options, self.moments)) is None:
            return None
        self._check_count(target.shape[0])
        score, dtype = found["score"], torch.promote_types(preds.dtype, target.dtype)
        if is_traced:
            score = _Deferred.apply(
                found, functools.partial(_score, report, options), preds, target
            )
        return self._as_theirs(score, dtype, target.ndim > 1), found["packed"]


class R2Score(_DropIn):
    """`torchmetrics.R2Score`, with its arguments, shapes and dtypes, and without its cancellation.

    Args:
        adjusted: The number of predictors, for an adjusted R².
        multioutput: "uniform_average", "variance_weighted" or "raw_values".
        **kwargs: Those of `torchmetrics.Metric`, and the `outputs` of `FVU`.

    Raises:
        ValueError: `adjusted` or `multioutput` has a value that it cannot take.

    Examples:
        >>> import torch, sumsq.torchmetrics
        >>> target = torch.tensor([1.0, 2, 3, 4]) + 10_000
        >>> sumsq.torchmetrics.R2Score()(target + torch.tensor([0, 0, 0, 1]), target)
        tensor(0.8000)
    """

    _error = "mse"

    def __init__(
        self, adjusted: int = 0, multioutput: str = "uniform_average", **kwargs: Any
    ) -> None:
        if not isinstance(adjusted, int) or adjusted < 0:
            raise ValueError("`adjusted` parameter should be an integer larger or equal to 0.")
        super().__init__(multioutput, **kwargs)
        self.adjusted = adjusted

    def _check_count(self, count: float) -> None:
        if count < 2:
            raise ValueError("Needs at least two samples to calculate r2 score.")
        if self.adjusted and self.adjusted >= count - 1:
            is_zero = self.adjusted == count - 1
            cause = (
                "Division by zero" if is_zero else "More independent regressions than data points"
            )
            rank_zero_warn(f"{cause} in adjusted r2 score. Falls back to standard r2 score.")

    def _call_of(self, series: Arrays, mask: Any, weights: Any, groups: Any) -> Call:
        if getattr(series["target"], "ndim", 0) > 2:
            raise ValueError(
                f"R2Score takes 1D or 2D tensors, and target has shape {series['target'].shape}: "
                "flatten the sample axes, or use R2(axis=...)"
            )
        return super()._call_of(series, mask, weights, groups)


class ExplainedVariance(_DropIn):
    """`torchmetrics.ExplainedVariance`, likewise: `1 - var(target - preds) / var(target)`.

    Args:
        multioutput: "uniform_average", "variance_weighted" or "raw_values".
        **kwargs: Those of `torchmetrics.Metric`, and the `outputs` of `FVU`.

    Raises:
        ValueError: `multioutput` is none of these.

    Examples:
        >>> import torch, sumsq.torchmetrics
        >>> target = torch.tensor([1.0, 2, 3, 4]) + 10_000
        >>> sumsq.torchmetrics.ExplainedVariance()(target + torch.tensor([0, 0, 0, 1]), target)
        tensor(0.8500)
    """

    plot_lower_bound = 0.0

    _error = "ee"


# A subclass that changes `compute` is not among these.
_SCORES = {FVU.compute: ("fvu", reports.FVU), R2.compute: ("r2", reports.R2)}


def _score(report: reports.Report, options: tuple[Any, ...], preds: Array, target: Array) -> Array:
    return summarize(prepare({"target": target, "preds": preds}, *options), report)["score"]


class _Deferred(torch.autograd.Function):  # type: ignore[misc]
    """A score that is traced only if its gradient is asked for, which that of a log seldom is."""

    @staticmethod
    def forward(context: Any, known: Arrays, score: Callable[..., Array], *series: Array) -> Array:
        context.score = score
        context.save_for_backward(*[x.clone() if x.is_inference() else x for x in series])
        return known["score"]

    @staticmethod
    def backward(context: Any, slope: Array) -> tuple[Array, ...]:
        is_nested = torch.is_grad_enabled()
        with torch.enable_grad():
            series = [x.view_as(x) for x in context.saved_tensors]  # two, even if they were one
            needing = [x for x in series if x.requires_grad]
            score = context.score(*series)
        slopes = iter(torch.autograd.grad(score, needing, slope, create_graph=is_nested))
        return None, None, *[next(slopes) if x.requires_grad else None for x in series]
