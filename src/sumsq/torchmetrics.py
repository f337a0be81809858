"""FVU and R² as torchmetrics metrics."""

import copy
import math
import zlib
from collections.abc import Callable
from typing import Any, cast

import torch
import torchmetrics

from . import _metrics
from ._backends.torch import Torch
from ._base.types import Array, Axis, Pooled, Shape
from ._dispatch.shortcut import planned
from ._stats import reports

__all__ = ["FVU", "R2"]

_NO_SHAPE = (0,)  # of a state, until `outputs` or a batch gives it one
_SET_BY_EACH_BATCH = {"moments", "_computed", "_update_count", "_forward_cache"}


class FVU(torchmetrics.Metric):  # type: ignore[misc]
    """The FVU of all the batches, on all ranks, since the last `reset`.

    Args:
        axis: The sample axes of a batch, as in `sumsq.decompose`.
        baseline: A constant that broadcasts to the outputs; by default the mean of all targets.
        pooled: As in `sumsq.decompose`.
        outputs: The shape of a batch without its sample axes: `(m,)` for `(n, m)`, and `()` for
            `(n,)`. By default the first batch's. `torch.distributed.checkpoint` needs it.
        **kwargs: Those of `torchmetrics.Metric`.

    Raises:
        TypeError: `outputs` is not a shape.
        ValueError: `outputs` has a negative length, or `baseline` is on the meta device.

    Examples:
        >>> import torch, sumsq.torchmetrics
        >>> metric = sumsq.torchmetrics.FVU()
        >>> metric.update(torch.tensor([1, 2]), torch.tensor([1, 2]))
        >>> metric.update(torch.tensor([3, 5]), torch.tensor([3, 4]))
        >>> print(f"{metric.compute():.2f}")
        0.20
    """

    is_differentiable = True
    higher_is_better = False
    full_state_update = False
    plot_lower_bound: float | None = 0.0
    plot_legend_name = "Output"

    moments: torch.Tensor
    columns = cast(_metrics.Columns, ())  # TorchScript could not read it as an annotation

    def __init__(
        self,
        *,
        axis: Axis = "auto",
        baseline: Any = None,
        pooled: Pooled = False,
        outputs: Shape | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(baseline, torch.Tensor):  # on the host, it follows the state to any device
            if baseline.is_meta:
                raise ValueError(
                    "baseline is on the meta device, and has no values: pass a number, a NumPy "
                    'array or a tensor made with device="cpu"'
                )
            baseline = baseline.detach().cpu().double().numpy()
        self.axis, self.baseline, self.pooled = axis, copy.deepcopy(baseline), pooled
        shape = _NO_SHAPE if outputs is None else _metrics.state_shape(outputs)
        # `reset` copies this to the state's device, which it could not do from the meta device.
        default = torch.zeros(shape, dtype=torch.float32, device="cpu")
        self.add_state("moments", default, dist_reduce_fx=_merge_stacked)
        self._place(self.device)

    def update(
        self, preds: Array, target: Array, mask: Any = None, weights: Any = None, where: Any = None
    ) -> None:
        """Add a batch. If that raises, the state is as it was.

        Args:
            preds: The predictions.
            target: The target, of the same shape.
            mask: Which samples count: the `where` of `sumsq.decompose`.
            weights: As in `sumsq.decompose`.
            where: Another name for `mask`.

        Raises:
            TypeError: For both `mask` and `where`, or arrays of another library. In a
                `MetricCollection`, also for a keyword that is meant to change the score and would
                not, such as `groups` or `sample_weight`.
            ValueError: As `sumsq.decompose` does, or the outputs or columns are not those of the
                earlier batches.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric, target = sumsq.torchmetrics.FVU(), torch.tensor([1, 3, 0])
            >>> metric.update(torch.tensor([1, 4, 99]), target, mask=target > 0)
            >>> metric.compute().item()
            0.5
        """
        mask = _metrics.one_mask(mask, where)
        packed = _metrics.updated(self.moments, target, preds, self.axis, mask, weights)
        if packed is not None:
            self.moments = packed
            return
        series = {"target": target, "preds": preds}
        batch = _metrics.state_of(series, self.axis, mask, weights, self.moments)
        if not isinstance(batch.packed, torch.Tensor):
            raise TypeError("preds and target must be tensors: convert them with torch.as_tensor")
        self.moments, self.columns = _merged(self._state(), batch)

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
        if self.moments.shape == _NO_SHAPE:
            return self.moments.new_full((), math.nan)
        return _metrics.fvu(self._state(), self.baseline, self.pooled)

    @torch.jit.unused  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch, and score it alone.

        Args:
            *args: Those of `update`.
            **kwargs: Those of `update`.

        Returns:
            The score of this batch, with a gradient.

        Raises:
            TypeError: As `update` does.
            ValueError: As `update` and `compute` do.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> sumsq.torchmetrics.FVU()(torch.tensor([1, 4]), torch.tensor([1, 3])).item()
            0.5
        """
        before = dict(self.__dict__)
        try:
            if (score := self._score_alone(*args, **kwargs)) is not None:
                self.update(*args, **kwargs)
                self._forward_cache = score
                return score
            return super().forward(*args, **kwargs)
        except BaseException:  # the base class has reset the state to score the batch
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def reset(self) -> None:
        """Forget all batches.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.FVU()
            >>> metric.update(torch.tensor([0, 0]), torch.tensor([1, 3]))
            >>> metric.reset()
            >>> metric.update(torch.tensor([1, 3]), torch.tensor([1, 3]))
            >>> metric.compute().item()
            0.0
        """
        super().reset()
        self.columns = ()
        self._place(self.moments.device)

    def merge_state(self, incoming_state: Any) -> None:
        """Add the batches that another metric has seen.

        Args:
            incoming_state: A metric of this class, or its `metric_state`.

        Raises:
            ValueError: It is neither, or has other outputs or columns.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> total, part = sumsq.torchmetrics.FVU(), sumsq.torchmetrics.FVU()
            >>> total.update(torch.tensor([1]), torch.tensor([1]))
            >>> part.update(torch.tensor([4]), torch.tensor([3]))
            >>> total.merge_state(part)
            >>> total.compute().item()
            0.5
        """
        if isinstance(incoming_state, type(self)):
            incoming_state = incoming_state._copy_state_dict()
        super().merge_state(incoming_state)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw scores, as torchmetrics' own metrics do.

        Args:
            val: A result of `compute` or `forward`, or a list of them. By default, `compute()`.
            ax: The matplotlib `Axes` to draw in. By default, that of a new figure.

        Returns:
            The new figure, or None if `ax` is given, and the `Axes`.

        Raises:
            ModuleNotFoundError: matplotlib is not installed.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> figure, ax = sumsq.torchmetrics.FVU().plot(torch.tensor(0.2))
            >>> ax.get_ylabel()
            'FVU'
        """
        val = self.compute() if val is None else val
        return self._plot(_flat(val), ax)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SET_BY_EACH_BATCH:  # where the base classes take as long as a small batch does
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _score_alone(
        self,
        preds: Array = None,
        target: Array = None,
        mask: Any = None,
        weights: Any = None,
        where: Any = None,
        *others: Any,
        **named: Any,
    ) -> Array:
        """A batch's score, if it needs no state: the base class would reset, update and compute."""
        score = _SCORES.get((type(self).update, type(self).compute))
        is_local = not (self.dist_sync_on_step or self._is_synced or others or named)
        if not (score and is_local and isinstance(self.baseline, (int, float, type(None)))):
            return None
        options = (self.axis, weights, _metrics.one_mask(mask, where), "propagate")
        found = planned(score, target, preds, *options, baseline=self.baseline, pooled=self.pooled)
        return found and found.popitem()[1]

    def _state(self) -> _metrics.State:
        return _metrics.State(self.moments, self.columns)

    def _place(self, device: Any) -> None:
        """Move the state there, in the widest float. One on the meta device arrives empty."""
        move = torch.zeros_like if self.moments.is_meta else torch.Tensor.to
        self.moments = move(self.moments, device=device, dtype=Torch.on(device).dtype)

    # The base class takes states to be of one shape, without labels, and in the dtype of the model.

    def _filter_kwargs(self, **kwargs: Any) -> Any:
        _metrics.check_keywords(kwargs)
        return super()._filter_kwargs(**kwargs)

    def _copy_state_dict(self) -> Any:
        return super()._copy_state_dict() | {"columns": self.columns}

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        earlier = _metrics.State(incoming_state["moments"], incoming_state.get("columns", ()))
        packed, self.columns = _merged(earlier, self._state())
        self.moments, self._computed = packed.detach(), None

    def _sync_dist(
        self, dist_sync_fn: Callable[..., list[Array]], process_group: Any = None
    ) -> None:
        def gather(state: Array, group: Any) -> list[Array]:
            checksum = zlib.crc32(repr(self.columns).encode()) if self.columns else 0
            own = torch.tensor([checksum, *state.shape], device=state.device)
            ranks = [x.tolist() for x in dist_sync_fn(own, group=group)]
            shapes = {tuple(x[1:]) for x in ranks} - {_NO_SHAPE}
            if len(shapes) > 1:
                raise ValueError(
                    f"the ranks have outputs of shapes {sorted(shape[:-2] for shape in shapes)}: "
                    "use the same axis and columns on all of them"
                )
            if len({x[0] for x in ranks} - {0}) > 1:
                raise ValueError("the ranks differ in their columns: use one order on all of them")
            if not shapes:
                return [state]
            is_empty = state.shape == _NO_SHAPE
            return dist_sync_fn(state.new_zeros(shapes.pop()) if is_empty else state, group=group)

        super()._sync_dist(gather, process_group)

    def _apply(self, fn: Callable[[Array], Array], exclude_state: Any = ()) -> Any:
        self._computed = None
        super()._apply(fn, exclude_state=("moments",))
        self._place(self.device)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        key, default = prefix + "moments", self._defaults["moments"]
        if key in state_dict:
            shape, stored = tuple(state_dict[key].shape), state_dict.pop(key)
            is_state = shape[-2:] == _metrics.FIELDS and default.shape in (shape, _NO_SHAPE)
            if is_state or shape == _NO_SHAPE:
                self.moments = stored.clone() if is_state else default.clone()
                self.columns, self._computed = (), None
                self._place(stored.device if self.device.type == "meta" else self.device)
            else:
                others[-1].append(  # the messages that load_state_dict raises
                    f"{key} has shape {shape}, which is not the state of this metric: load it "
                    "into a sumsq metric with the outputs= of the one that was saved"
                )
        super()._load_from_state_dict(state_dict, prefix, *others)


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


# A subclass that changes either method is not among these.
_SCORES = {(FVU.update, FVU.compute): reports.FVU, (FVU.update, R2.compute): reports.R2}


def _merged(state: _metrics.State, other: _metrics.State) -> _metrics.State:
    if state.packed.shape == _NO_SHAPE:
        return other
    return state if other.packed.shape == _NO_SHAPE else _metrics.merged(state, other)


def _merge_stacked(states: Array) -> Array:  # pickled metrics refer to this name
    return states[0] if states.shape[1:] == _NO_SHAPE else _metrics.reduced(states)


def _flat(scores: Any) -> Any:
    """torchmetrics draws at most one axis of outputs."""
    if isinstance(scores, (list, tuple)):
        return list(map(_flat, scores))
    return scores.flatten() if isinstance(scores, torch.Tensor) and scores.ndim > 1 else scores
