"""Very many outputs, a tile of them at a time, so that memory stays bounded."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from .._base.samples import Samples
from .._base.shapes import without
from .._base.types import Arrays, Shape
from .._stats.statistic import Finish, Statistic, as_it_is
from .array_api import ArrayApi
from .interface import Engine, Pooling

Box: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Tiled(Engine):
    """The sums of another `engine`, for at most `size` outputs at a time."""

    engine: Engine
    joining: ArrayApi
    size: int

    def sum(
        self,
        statistic: Statistic,
        samples: Samples,
        finish: Finish = as_it_is,
        pooling: Pooling | None = None,
    ) -> Arrays:
        library, shape = self.joining.library, samples.shape
        outputs = without(tuple(range(len(shape))), samples.axes)
        pooled = tuple([outputs[axis] for axis in pooling.axes]) if pooling else ()
        kept = [axis for axis in outputs if axis not in pooled]
        tile = tile_shape(shape, [*kept, *pooled], self.size)

        def of_whole_pools(part: Samples) -> Arrays:
            if pooling is None or part.outputs == without(tile, samples.axes):
                return self.engine.sum(statistic, part, finish, pooling)
            found = [
                self.engine.sum(statistic, cut(part, box), finish, Pooling(pooling.axes))
                for box in boxes(part.shape, tile)
            ]
            stacked = {name: library.xp.stack([x[name] for x in found]) for name in found[0]}
            return self.joining.pool(stacked, Pooling((0,), pooling.finish))

        results: Arrays = {}
        for box in boxes(
            shape, tuple([n if a in pooled else tile[a] for a, n in enumerate(shape)])
        ):
            for name, x in of_whole_pools(cut(samples, box)).items():
                if name not in results:
                    whole = (*[shape[axis] for axis in kept], *x.shape[len(kept) :])
                    results[name] = library.xp.empty(whole, dtype=x.dtype, device=library.device)
                results[name][(*[box[axis] for axis in kept], ...)] = x
        return {name: library.unwrap(x) for name, x in results.items()}


def tile_shape(shape: Shape, axes: Iterable[int], size: int) -> Shape:
    """`shape` shortened along `axes`, the first one first, to at most `size` elements in them."""
    tile = list(shape)
    for axis in reversed(list(axes)):
        if shape[axis] > size:
            unit = 256 if size > 4096 else 1  # round lengths fold into rows
            units = math.ceil(shape[axis] / unit)
            tile[axis] = unit * math.ceil(units / math.ceil(units / (size // unit)))  # even parts
        size //= tile[axis]
    return tuple(tile)


def boxes(shape: Shape, tile: Shape) -> Iterator[Box]:
    pairs = zip(shape, tile, strict=True)
    return itertools.product(
        *[[slice(k, k + step) for k in range(0, n, step)] for n, step in pairs]
    )


def cut(samples: Samples, box: Box) -> Samples:
    return samples.with_arrays(within(samples.arrays, box), within(samples.given, box))


def within(arrays: Arrays, box: Box) -> Arrays:
    """The part of each array in a box. Axes of length 1 broadcast, so they stay whole."""
    return {
        name: x[tuple([slice(None) if n == 1 else s for n, s in zip(x.shape, box, strict=False)])]
        for name, x in arrays.items()
    }
