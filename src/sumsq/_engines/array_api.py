"""The engine of the array API standard: whole-array operations. It is complete by itself.

There are two ways to a centre. Where values may steer Python, a few samples give a guess, and the
sums show whether to read the data again. Elsewhere, fixed steps make each pivot the float nearest
the mean: no sample is then nearer to the mean than the pivot, so at most one bit is lost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._backends import Library
from .._base.samples import LABELS, Samples, is_checked, weight_error
from .._base.shapes import collapsed, size_along
from .._base.types import Array, Arrays
from .._stats.means import Means, max_cancellation
from .._stats.statistic import Finish, Sample, Statistic, as_samples, product, summands
from . import segments
from .interface import NO_STEPS, Engine, Steps
from .tree import Tree, tree_of

_MAX_PASSES = 6  # each takes a pivot some 15 digits closer; more than one is rare
_PROBE = 512  # elements


@dataclass(frozen=True)
class ArrayApi(Engine):
    library: Library

    def sum(self, statistic: Statistic, samples: Samples, steps: Steps = NO_STEPS) -> Arrays:
        library, is_grouped = self.library, samples.num_groups is not None
        samples = samples.flattened(library.xp) if is_grouped else samples.along_samples(library.xp)
        summary = self.summarize(statistic, samples)
        can_check = library.values_are_concrete and is_checked(samples.arrays)
        if can_check and not library.known_all_true(summary["weight"] < math.inf):
            raise weight_error(samples.arrays)
        results = self._finish(summary, samples, steps.each)
        return self.pool(results, steps, "weights" in samples.arrays)

    def pool(self, results: Arrays, steps: Steps, is_scaled: bool = True) -> Arrays:
        """The steps that follow `each`."""
        if not steps.pooled:
            return results
        arrays = as_samples(results)
        samples = Samples(arrays, {}, steps.pooled).along_samples(self.library.xp)
        summary = self.summarize(Means(tuple(arrays)[:-1], is_scaled), samples)
        return self._finish(summary, samples, steps.last)

    def map(self, statistic: Statistic, samples: Samples, like: str | None = None) -> Arrays:
        library, xp, parts = self.library, self.library.xp, []
        dtype = library.dtype if like is None else samples.arrays[like].dtype
        axis, chunks = self._in_chunks(samples)
        for chunk in chunks:
            sample = Sample(library, chunk.arrays, samples.omit_nan)
            terms = statistic.terms(library, sample, self._cast(chunk.given))
            found = {name: xp.astype(product(x), dtype, copy=False) for name, *x in terms}
            shape = chunk.shape
            parts.append(
                {k: x if x.shape == shape else xp.broadcast_to(x, shape) for k, x in found.items()}
            )
        if not parts[1:]:
            return parts[0]
        return {name: xp.concat([part[name] for part in parts], axis=axis) for name in parts[0]}

    def fold(
        self,
        function: Callable[[Arrays], Any],
        merge: Callable[[Any], Any],
        arrays: Arrays,
        rows: int,
    ) -> Any:
        """`merge` of the stacked results of `function`, on blocks of 1 to 2 times so many rows."""
        size = next(iter(arrays.values())).shape[0]
        blocks, parts = max(1, size // rows), []
        for k in range(blocks):
            cut = slice(size * k // blocks, size * (k + 1) // blocks)
            block = {name: x[cut, ...] for name, x in arrays.items()} if blocks > 1 else arrays
            parts.append(function(block))
            if len(parts) == 64 or 0 < k == blocks - 1:
                parts = [merge(self.library.stack_fields(parts))]
        return parts[0]

    # One pass

    def add_terms(self, statistic: Statistic, samples: Samples) -> Arrays:
        """The sum of each of the `summands` over the sample axes, which are kept."""
        if samples.num_groups is not None:
            return segments.add_terms(self.library, statistic, samples)
        parts = [self._add_at_once(statistic, chunk) for chunk in self._in_chunks(samples)[1]]
        if not parts[1:]:
            return parts[0]
        xp = self.library.xp
        return {name: xp.sum(xp.stack([x[name] for x in parts]), axis=0) for name in parts[0]}

    def tree(self) -> Tree:
        return tree_of(self.library)

    def _add_at_once(self, statistic: Statistic, samples: Samples) -> Arrays:
        def terms(arrays: Arrays) -> Any:
            own = samples.apart(arrays)
            return summands(self.library, statistic, own.arrays, own.given, samples.omit_nan)

        shape = samples.shape
        lengths = {axis: shape[axis] for axis in samples.axes}
        return self.tree().sum_terms(terms, samples.together(), lengths)

    def _in_chunks(self, samples: Samples) -> tuple[int, list[Samples]]:
        """The longest sample axis, and parts along it whose temporaries are small."""
        library, shape = self.library, samples.shape
        if library.chunk == math.inf or math.prod(shape) <= 2 * library.chunk:
            return 0, [samples]
        axis = max(samples.axes, key=lambda a: shape[a])
        step = max(64, int(library.chunk) * shape[axis] // math.prod(shape))
        return axis, list(map(samples.apart, library.chunks(samples.together(), step, axis)))

    # The search for a centre

    def summarize(self, statistic: Statistic, samples: Samples) -> Arrays:
        library = self.library
        if not statistic.start(library, samples.arrays):
            return self.about(self._cast(samples.given), statistic, samples)[1]
        if not library.values_are_concrete:
            return self.about(self.centre_by_steps(statistic, samples), statistic, samples)[1]
        centre = self.guessed_centre(statistic, samples)
        for _ in range(_MAX_PASSES):
            sums, summary = self.about(centre, statistic, samples)
            if library.known_all_true(statistic.is_settled(library, sums, summary, centre)):
                break
            centre = statistic.recentre(library, sums, summary, centre)
        return summary

    def about(
        self, centre: Arrays, statistic: Statistic, samples: Samples
    ) -> tuple[Arrays, Arrays]:
        """The sums of one pass, and their summary."""
        shape = samples.shape
        size = self.library.full((1,) * len(shape), size_along(shape, samples.axes))
        sums = self.add_terms(statistic, samples.with_arrays(samples.arrays, centre))
        sums = {"size": size, "weight": size} | sums
        return sums, statistic.summarize(self.library, sums, centre)

    def centre_by_steps(self, statistic: Statistic, samples: Samples) -> Arrays:
        centre = self._step(self._first_centre(statistic, samples), statistic, samples)
        if statistic.pivots and not self._starts_from_a_sample(samples):
            # From 0, one step lands within a few ulps; deviations from there are exact.
            centre = self._step(centre, statistic, samples)
        return centre

    def guessed_centre(self, statistic: Statistic, samples: Samples) -> Arrays:
        """From a few evenly spread samples, which are nearly always enough."""
        library, shape, axes, groups = self.library, samples.shape, samples.axes, samples.num_groups
        # One sample is mostly near enough too, and a second try on so few costs little.
        is_cheap = (size := math.prod(shape)) <= 2**17 and library.values_are_concrete
        if not statistic.pivots or (is_cheap and self._starts_from_a_sample(samples)):
            return self._first_centre(statistic, samples)
        if size > 8 * _PROBE:
            fewest = 16 * (groups + 1) if groups else 8 if library.is_double else 16
            wanted = max(fewest, _PROBE * size_along(shape, axes) // size)
            if samples.all_count_once and not groups:
                # The mean of k among n samples is within (n / k - 1) variances: it cannot fail.
                wanted = min(wanted, math.ceil(size_along(shape, axes) / max_cancellation(library)))
            index = [slice(None)] * len(shape)
            for place, axis in enumerate(sorted(axes, key=shape.__getitem__)):
                taken = min(shape[axis], math.ceil(wanted ** (1 / (len(axes) - place))))
                step = shape[axis] // taken
                while step > 1 and groups and math.gcd(step, 210 * groups) > 1:
                    step -= 1  # labels often repeat in a cycle
                index[axis] = slice(step // 2, None, step)
                wanted = math.ceil(wanted / taken)
            samples = samples.with_arrays(
                {k: x[tuple(index)] for k, x in samples.arrays.items()}, {}
            )
        return self._step(self._first_centre(statistic, samples), statistic, samples)

    def _starts_from_a_sample(self, samples: Samples) -> bool:
        """Not if the first may be a fill value or weigh next to nothing."""
        return samples.all_count_once and samples.num_groups is None and 0 not in samples.shape

    def _first_centre(self, statistic: Statistic, samples: Samples) -> Arrays:
        library, ndim = self.library, len(samples.shape)
        start = statistic.start(library, samples.arrays)
        centre = {name: library.full((1,) * ndim, value) for name, value in start.items()}
        if not self._starts_from_a_sample(samples):
            return centre
        index = tuple([slice(1 if axis in samples.axes else None) for axis in range(ndim)])
        first = Sample(library, {k: library.constant(x[index]) for k, x in samples.arrays.items()})
        means = {k: product(x) for k, *x in statistic.for_centre().terms(library, first, centre)}
        return statistic.recentre(library, means, means, centre)

    def _step(self, centre: Arrays, statistic: Statistic, samples: Samples) -> Arrays:
        library = self.library
        # Results do not depend on the centre, so neither do their derivatives.
        arrays = {name: library.constant(x) for name, x in samples.arrays.items()}
        if statistic.pivots:
            # No compiler may store what two passes have in common, except the tree of the labels.
            arrays = {k: x if k in LABELS else library.opaque(x) for k, x in arrays.items()}
            centre = library.opaque(centre)
        sums, summary = self.about(centre, statistic.for_centre(), samples.with_arrays(arrays, {}))
        return statistic.recentre(library, sums, summary, centre)

    # Before and after

    def _finish(self, summary: Arrays, samples: Samples, finish: Finish) -> Arrays:
        library, shape, dropped = self.library, collapsed(samples.shape, samples.axes), samples.axes
        if samples.num_groups is not None:
            summary = segments.without_strays(library, summary, samples.arrays)
            shape, dropped = (samples.num_groups, *shape[1:]), ()

        def of_each_output(x: Array) -> Array:
            if x.shape[: len(shape)] != shape:
                x = x + library.full(shape, 0.0)
            return library.drop_axes(x, dropped) if dropped else x

        results = finish(library, summary, self._cast(samples.given))
        return {name: of_each_output(x) for name, x in results.items()}

    def _cast(self, arrays: Arrays) -> Arrays:
        return {name: self.library.cast(x) for name, x in arrays.items()}
