"""Where a kernel finds its arrays.

No size is compiled in. Addresses, strides and lengths arrive as a list of integers, its *words*.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.memory import SHORT, Memory
from .._base.samples import Samples
from .._base.types import Array, Axes, Shape

GROUPS = (0,)  # the axes of a space with labels along which no sample lies
ITEMSIZES = {"bool": 1, "bfloat16": 2} | {
    f"{kind}{bits}": bits // 8
    for kind in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}


class Place(NamedTuple):
    """Where the elements of an array are, by the numbers of the words that say so."""

    dtype: str
    address: int
    unit: int  # bytes for each unit of a stride
    strides: tuple[int | None, ...]  # along each axis of the space; None where it broadcasts
    example: Shape  # those strides in bytes, in the call that was planned
    field: tuple[tuple[int, int], ...] = ()  # a stride and an index, for each further axis
    share: int | None = None  # the stride from one share's result to the next

    def step(self, run: Axes) -> int | None:
        """Elements from one to the next along a run, if that is the same for the kind of call."""
        step, rest = divmod(self.example[run[-1]] if run else 0, ITEMSIZES[self.dtype])
        return step if rest == 0 and 0 <= step < SHORT else None

    def stride(self, run: Axes) -> int | None:
        return self.strides[run[-1]] if run else None


class Space(NamedTuple):
    """What a kernel reads. An array with fields is an object array of places."""

    shape: Shape  # in the call that was planned
    axes: Axes  # of the samples
    arrays: dict[str, Place]
    given: dict[str, Any]
    words: int  # that the arrays take
    omit_nan: bool = False
    labels: Place | None = None  # of each sample's group


def space_of(memory: Memory, samples: Samples, arrays: Sequence[Array], shape: Shape) -> Space:
    places, word = [], 0
    for x, lined_up in zip(arrays, samples.together().values(), strict=True):
        places.append(place_of(memory, x, word, tuple(lined_up.shape), len(shape)))
        word += 1 + x.ndim
    given = dict(zip(samples.given, places[len(samples.arrays) :], strict=True))
    by_role = dict(zip(samples.arrays, places, strict=False))
    space = Space(shape, samples.axes, by_role, given, word, samples.omit_nan)
    return _by_group(space, samples) if samples.groups else space


def _by_group(space: Space, samples: Samples) -> Space:
    """With a first axis of groups, which given values have in place of the first sample axis."""
    count = len(space.shape)
    arrays = {name: along(x, (None, *range(count))) for name, x in space.arrays.items()}
    kept = [None if axis in space.axes else axis for axis in range(count)]
    given = {name: along(x, (space.axes[0], *kept)) for name, x in space.given.items()}
    labels, axes = arrays.pop(samples.label_role), tuple([axis + 1 for axis in space.axes])
    shape = (*samples.groups, *space.shape)
    return Space(shape, axes, arrays, given, space.words, space.omit_nan, labels)


def along(place: Any, axes: Sequence[int | None]) -> Any:
    """With these of its axes, and new ones for None. Likewise for each of some fields."""
    if isinstance(place, np.ndarray):
        return np.frompyfunc(lambda x: along(x, axes), 1, 1)(place)
    strides = tuple([None if axis is None else place.strides[axis] for axis in axes])
    example = tuple([0 if axis is None else place.example[axis] for axis in axes])
    return place._replace(strides=strides, example=example)


def place_of(memory: Memory, x: Array, word: int, shape: Shape, ndim: int) -> Any:
    """Of `x`, reshaped to `shape` by axes of length 1. Axes beyond `ndim` are fields."""
    dtype, own = memory.dtype(x), memory.words([x])
    unit = memory.unit(ITEMSIZES[dtype])
    longer = iter([axis + 1 for axis, n in enumerate(x.shape) if n > 1])
    at = [next(longer) if n > 1 else None for n in shape]
    strides = [word + k if k and own[k] else None for k in at]
    example = tuple([unit * own[k] if k else 0 for k in at[:ndim]])
    place = Place(dtype, word, unit, tuple(strides[:ndim]), example)
    return _fields(place, shape[ndim:], strides[ndim:])


def _fields(place: Place, shape: Shape, strides: Sequence[int | None]) -> Any:
    fields = np.empty(shape, object)
    for index in np.ndindex(shape):
        field = [(word, k) for word, k in zip(strides, index, strict=True) if word and k]
        fields[index] = place._replace(field=tuple(field))
    return fields if shape else fields[()]


def dense(
    memory: Memory, word: int, shape: Shape, axes: Axes, fields: Shape, share: int | None = None
) -> list[Place]:
    """The fields of a new array: its axes are those, any shares, and `axes` of the space."""
    first = word + 1 + len(fields) + (share is not None)
    strides: list[int | None] = [None] * len(shape)
    example = [0] * len(shape)
    for k, axis in enumerate(axes):
        strides[axis], example[axis] = first + k, 8 * math.prod(shape[a] for a in axes[k + 1 :])
    place = Place("float64", word, memory.unit(8), tuple(strides), tuple(example), share=share)
    found = _fields(place, fields, range(word + 1, first)[: len(fields)])
    return list(found.flat) if fields else [found]
