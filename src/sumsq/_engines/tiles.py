"""Very many outputs, a tile of them at a time, so that memory stays bounded."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from .._base.samples import Samples
from .._base.shapes import without
from .._base.types import Arrays, Shape
from .._stats.statistic import Statistic
from .array_api import ArrayApi
from .interface import NO_STEPS, Engine, Steps

Box: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Tiled(Engine):
    """The sums of another `engine`, for at most `size` outputs at a time."""

    engine: Engine
    joining: ArrayApi
    size: int

    def sum(self, statistic: Statistic, samples: Samples, steps: Steps = NO_STEPS) -> Arrays:
        library, shape = self.joining.library, samples.shape
        outputs = without(tuple(range(len(shape))), samples.axes)
        pooled = [outputs[axis] for axis in steps.pooled]
        kept = [axis for axis in outputs if axis not in pooled]
        tile = tile_shape(shape, [*kept, *pooled], self.size)

        def of_whole_pools(part: Samples) -> Arrays:
            if not pooled or part.outputs == without(tile, samples.axes):
                return self.engine.sum(statistic, part, steps)
            first = Steps(steps.each, steps.pooled)
            found = [
                self.engine.sum(statistic, cut(part, x), first) for x in boxes(part.shape, tile)
            ]
            stacked = {name: library.xp.stack([x[name] for x in found]) for name in found[0]}
            return self.joining.pool(stacked, steps._replace(pooled=(0,)))

        results, pools = {}, tuple([n if a in pooled else tile[a] for a, n in enumerate(shape)])
        for box in boxes(shape, pools):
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
