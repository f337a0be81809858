"""A torchmetrics metric whose state is a `Moments`. Subclasses say how it is scored."""

import copy
import zlib
from collections.abc import Callable
from typing import Any, cast

import torch
import torchmetrics

from . import _metrics
from ._backends.torch import Torch
from ._base.types import Array, Arrays, Axis, Pooled, Shape
from ._decomposition import Decomposition
from ._inputs.arguments import Call
from ._moments import Moments

_NO_SHAPE = (0,)  # of a state, until `outputs` or a batch gives it one
_SET_BY_EACH_BATCH = {"moments", "_computed", "_update_count", "_forward_cache"}


class MomentsMetric(torchmetrics.Metric):  # type: ignore[misc]
    is_differentiable = True
    full_state_update = False

    moments: torch.Tensor
    # TorchScript could not read these as annotations. They serve pickles that lack them, too.
    columns = cast(_metrics.Columns, ())
    axis = cast(Axis, 0)
    baseline = cast(Any, None)
    pooled = cast(Pooled, False)
    nan_policy = cast(Any, "propagate")
    num_groups = cast("int | None", None)
    _may_plan = True  # False while a subclass has to see a batch in `_call_of`

    def __init__(self, outputs: Shape | None, num_groups: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shape = _NO_SHAPE if outputs is None else _metrics.state_shape(outputs, num_groups)
        # `reset` copies this to the state's device, which it could not do from the meta device.
        default = torch.zeros(shape, dtype=torch.float32, device="cpu")
        self.add_state("moments", default, dist_reduce_fx=merge_stacked)
        self._place(self.device)

    def update(
        self,
        preds: Array,
        target: Array,
        mask: Any = None,
        weights: Any = None,
        groups: Any = None,
        where: Any = None,
    ) -> None:
        """Add a batch. If that raises, the state is as it was.

        Args:
            preds: The predictions.
            target: The target, of the same shape.
            mask: Which samples count: the `where` of `sumsq.decompose`.
            weights: As in `sumsq.decompose`.
            groups: For each sample, an integer in `range(num_groups)`.
            where: Another name for `mask`.

        Raises:
            TypeError: For both `mask` and `where`, `groups` without `num_groups`, or arrays of
                another library. In a `MetricCollection`, also for a keyword that is meant to change
                the score and would not, such as `sample_weight`.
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
        packed = _metrics.updated(self, self.moments, target, preds, mask, weights, groups)
        if packed is not None and self._may_plan:
            self.moments = packed
            return
        series = {"target": target, "preds": preds}
        batch = _metrics.state_of(self._call_of(series, mask, weights, groups), series)
        if not isinstance(batch.packed, torch.Tensor):
            raise TypeError("preds and target must be tensors: convert them with torch.as_tensor")
        self.moments, self.columns = _merged(self._state(), batch)

    def state(self) -> Moments:
        """The moments of the batches so far. Like `compute`, it joins all ranks: call it on each.

        Returns:
            A `sumsq.Moments`, which later batches leave alone.

        Raises:
            ValueError: The ranks differ in their outputs or columns.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric, target = sumsq.torchmetrics.FVU(num_groups=2), torch.tensor([1, 3, 1, 3])
            >>> metric.update(torch.tensor([1, 4, 1, 5]), target, groups=torch.tensor([0, 0, 1, 1]))
            >>> metric.state().reduce().decompose().fvu.item()
            1.25
        """
        if self._is_synced:
            return self._moments()
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._moments()

    def decompose(self) -> Decomposition:
        """Every score of the `state`, with the metric's `baseline` and `pooled` if it has them.

        Returns:
            A `sumsq.Decomposition`.

        Raises:
            ValueError: As `state` does, or `baseline` or `pooled` does not fit the outputs.

        Examples:
            >>> import torch, sumsq.torchmetrics
            >>> metric = sumsq.torchmetrics.R2Score()
            >>> metric.update(torch.tensor([2, 4]), torch.tensor([1, 3]))
            >>> metric.decompose().fvu_bias.item()
            1.0
        """
        return self.state().decompose(baseline=self.baseline, pooled=self.pooled)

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
            if (found := self._in_one_pass(*args, **kwargs)) is None:
                return super().forward(*args, **kwargs)
            score, self.moments = found
            score = score.squeeze() if score.ndim and score.numel() == 1 else score
            self._forward_cache, self._computed = score, None
            self._update_count += 1
            return score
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
            incoming_state: A metric of this class, its `metric_state`, or a `sumsq.Moments`.

        Raises:
            ValueError: It is none of these, or has other outputs or columns.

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
        elif isinstance(incoming_state, Moments):
            packed, columns = _metrics.as_state(incoming_state)
            packed = torch.as_tensor(packed)
            if packed.is_cpu and not packed.any():  # from a metric that had no shape yet, perhaps
                return
            incoming_state = {"moments": packed.to(self.moments), "columns": columns}
        elif isinstance(incoming_state, dict) and "moments" in incoming_state:
            incoming_state = incoming_state | {"moments": _upgraded(incoming_state["moments"])}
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.moments = _upgraded(self.moments)

    def _in_one_pass(
        self,
        preds: Array = None,
        target: Array = None,
        mask: Any = None,
        weights: Any = None,
        groups: Any = None,
        where: Any = None,
        *others: Any,
        **named: Any,
    ) -> tuple[Array, Array] | None:
        """A batch's score and the new state, or None to have the base class find them."""
        if self.dist_sync_on_step or self._is_synced or others or named or not self._may_plan:
            return None
        if type(self).update is not MomentsMetric.update:
            return None
        return self._score_and_state(preds, target, _metrics.one_mask(mask, where), weights, groups)

    def _score_and_state(
        self, preds: Array, target: Array, mask: Any, weights: Any, groups: Any
    ) -> tuple[Array, Array] | None:
        raise NotImplementedError

    def _call_of(self, series: Arrays, mask: Any, weights: Any, groups: Any) -> Call:
        return _metrics.call_of(self, series, mask, weights, groups, self.moments)

    def _has_shape(self) -> bool:
        return bool(self.moments.shape != _NO_SHAPE)

    def _moments(self) -> Moments:
        state = self._state()
        if not self._has_shape():
            state = _metrics.State(
                self.moments.new_zeros(_metrics.state_shape((), self.num_groups))
            )
        return _metrics.moments_of(state, self.num_groups)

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
        if len(self._defaults) > 1:  # a subclass's own states follow their own rules
            others = copy.copy(self)
            others.__dict__["_defaults"] = {
                k: x for k, x in self._defaults.items() if k != "moments"
            }
            torchmetrics.Metric._reduce_states(others, incoming_state)
            self.__dict__.update({name: getattr(others, name) for name in others._defaults})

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

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """As `torch.nn.Module.state_dict`. The state is contiguous there, as safetensors needs."""
        stored = super().state_dict(destination, prefix, keep_vars)
        if prefix + "moments" in stored:
            stored[prefix + "moments"] = stored[prefix + "moments"].contiguous()
        return stored

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        key, default = prefix + "moments", self._defaults["moments"]
        if key in state_dict:
            shape, stored = tuple(state_dict[key].shape), state_dict.pop(key)
            is_state = shape[-2:] == _metrics.FIELDS and default.shape in (shape, _NO_SHAPE)
            if is_state or shape == _NO_SHAPE:
                self.moments = _metrics.upgraded(stored) if is_state else default.clone()
                self.columns, self._computed = (), None
                self._place(stored.device if self.device.type == "meta" else self.device)
            else:
                others[-1].append(  # the messages that load_state_dict raises
                    f"{key} has shape {shape}, which is not the state of this metric: load it "
                    "into a sumsq metric with the outputs= of the one that was saved"
                )
        super()._load_from_state_dict(state_dict, prefix, *others)


def _merged(state: _metrics.State, other: _metrics.State) -> _metrics.State:
    if state.packed.shape == _NO_SHAPE:
        return other
    return state if other.packed.shape == _NO_SHAPE else _metrics.merged(state, other)


def merge_stacked(states: Array) -> Array:
    return states[0] if states.shape[1:] == _NO_SHAPE else _metrics.reduced(states)


def _flat(scores: Any) -> Any:
    """torchmetrics draws at most one axis of outputs."""
    if isinstance(scores, (list, tuple)):
        return list(map(_flat, scores))
    return scores.flatten() if isinstance(scores, torch.Tensor) and scores.ndim > 1 else scores


def _upgraded(packed: Array) -> Array:
    return packed if packed.shape == _NO_SHAPE else _metrics.upgraded(packed)
