"""Results are named tuples, which JAX and PyTorch take for trees. This is their static part."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

# A small number kept in the pytree's structure, so that `jit` sees a constant.
StaticInt: TypeAlias = tuple[tuple[()], ...]
# The labels along some axes, if any, held as the one key of a dict.
Labels: TypeAlias = dict[tuple[Any, ...], tuple[()]]


def static_int(count: int) -> StaticInt:
    return ((),) * count


def static_labels(along: Mapping[str, Sequence[Any] | None]) -> Labels:
    key = tuple([(name, tuple(labels)) for name, labels in along.items() if labels])
    return {key: ()} if key else {}


def labels_in(labels: Labels) -> dict[str, tuple[Any, ...]]:
    return dict(next(iter(labels), ()))


def refuse_tuple_arithmetic(self: object, other: object) -> NoReturn:
    raise TypeError(
        f"{type(self).__name__} has no + or *: combine batches with Moments.merge, as in "
        "sumsq.moments(y1, pred1).merge(sumsq.moments(y2, pred2)).decompose()"
    )
