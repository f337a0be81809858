"""Where a kernel finds its arrays.

No size is compiled in. A kernel is handed a list of integers, its *words*: the number of shares,
four that are the engine's own, the length of each axis, and then addresses and strides.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backends.memory import ITEMSIZES, SHORT, Memory
from .._base.samples import Samples
from .._base.shapes import collapsed
from .._base.types import Array, Axes, Shape
from .._stats.statistic import as_samples

LENGTHS = 5  # the word with the length of the first axis
GROUPS = (0,)  # the axes of a space with labels along which no sample lies


class Product(NamedTuple):
    """Of a constant and some words. Each length, stride and offset is one."""

    factor: int
    words: tuple[int, ...] = ()


def length(*runs: Axes) -> Product:
    return Product(1, tuple([LENGTHS + axis for run in runs for axis in run]))


@dataclass(eq=False)
class Place:
    """Where the elements of an array are, in bytes."""

    dtype: str
    origin: list[Product]  # an address, and the offsets of a field
    strides: dict[int, Product]  # by axis, unless it broadcasts

    def stride(self, run: Axes) -> Product | None:
        return self.strides.get(run[-1]) if run else None

    def step(self, run: Axes) -> int | None:
        """Elements from one to the next along a run, if that is the same for the kind of call."""
        factor, words = self.stride(run) or (0, ())
        return None if words else factor // ITEMSIZES[self.dtype]


class Space:
    """`Samples` as places, with a first axis for any groups. Sizes are those of the planned call.

    `arrays` may lack axes of length 1 that `samples` has.
    """

    def __init__(self, memory: Memory, samples: Samples, arrays: Sequence[Array]) -> None:
        self.memory, self.omit_nan, self.roles = memory, samples.omit_nan, tuple(samples.arrays)
        self.shape = (*samples.groups, *samples.shape)
        self.words = (0,) * LENGTHS + self.shape
        own, rest = range(len(samples.groups), len(self.shape)), iter(arrays)
        self.axes = tuple([own[axis] for axis in samples.axes])
        by_group = [0 if samples.groups and axis == self.axes[0] else axis for axis in own]
        self.arrays, self.given = (
            {name: self.add(next(rest), tuple(x.shape), axes) for name, x in part.items()}
            for part, axes in ((samples.arrays, own), (samples.given, by_group))
        )
        self.labels: Place | None = self.arrays.pop(samples.label_role) if samples.groups else None

    def value(self, product: Product | None) -> int:
        return product.factor * math.prod(self.words[k] for k in product.words) if product else 0

    def add(self, x: Array, shape: Shape, axes: Sequence[int]) -> Any:
        """The place of `x`, whose `shape` lies along `axes`. Further axes make an array of them."""
        dtype, word = self.memory.dtype(x), len(self.words)
        self.words += tuple(self.memory.words([x]))
        unit = 1 if self.memory.counts_bytes else ITEMSIZES[dtype]
        longer = (Product(unit, (word + 1 + k,)) for k, n in enumerate(x.shape) if n > 1)
        strides = [next(longer) if n > 1 else Product(0) for n in shape]
        return self._places(dtype, word, strides, axes, shape[len(axes) :])[()]

    def add_table(self, rows: int, axes: Axes) -> list[Place]:
        """The rows of a new float64 array in C order, whose words are its address and any shares.

        The shares lie along the first sample axis, if that is among the `axes`.
        """
        word = len(self.words)
        self.words += (0, SHORT) if set(axes) & set(self.axes) else (0,)
        lengths = tuple([word + 1 if axis in self.axes else LENGTHS + axis for axis in axes])
        strides = [Product(8, lengths[k + 1 :]) for k in (*range(len(axes)), -1)]
        return list(self._places("float64", word, strides, axes, (rows,)))

    def _places(
        self, dtype: str, word: int, strides: list[Product], axes: Sequence[int], fields: Shape
    ) -> Any:
        short = range(0, SHORT * ITEMSIZES[dtype], ITEMSIZES[dtype])
        strides = [Product(n) if (n := self.value(x)) in short else x for x in strides]
        own = {axis: x for axis, x in zip(axes, strides, strict=False) if x.factor}
        places = np.empty(fields, object)
        for index in np.ndindex(fields):
            moves = zip(index, strides[len(axes) :], strict=True)
            offsets = [Product(k * x.factor, x.words) for k, x in moves if k]
            places[index] = Place(dtype, [Product(1, (word,)), *offsets], own)
        return places

    def over(self, table: dict[str, Place], pooled: Axes) -> "Space":
        """The space whose samples are a table's results: of outputs to pool, or else of shares."""
        space, shape = copy.copy(self), list(collapsed(self.shape, self.axes))
        if pooled:
            space.given, space.roles = {}, ()
        else:
            shape[self.axes[0]] = SHORT
        space.shape, space.axes = tuple(shape), pooled + self.axes
        space.arrays, space.labels, space.omit_nan = as_samples(table), None, False
        return space
