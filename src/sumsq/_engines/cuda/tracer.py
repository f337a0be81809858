"""Running the common code on expressions, to record kernel launches.

Only a sum and the final results launch a kernel. All arithmetic in between is folded into the next.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core.terms import Terms, product
from ..._libraries import Library
from ..._libraries.base import Result
from ..._shapes import collapsed, size_along
from ..._types import Array, Arrays, Axes
from ..expression import Expression, Symbolic, View, common_shape, in_order
from ..tiling import strides_of
from . import kernel

THREADS = 2**18  # about as many as a large GPU holds at once
SHARE = 64  # samples, the fewest that are worth a thread
WORTH_A_GUESS = 2**20  # elements; a pass over fewer takes no longer than a launch

# Buffers: sums; the widest partial sums, which each pass overwrites; then inputs and results.
SUMS, PARTIALS, FIRST_INPUT = range(3)


@dataclass
class Recording:
    launches: list[kernel.Launch] = field(default_factory=list)
    scratch: list[int] = field(default_factory=lambda: [0, 0])  # doubles in SUMS and in PARTIALS
    skip: Expression | None = None


@dataclass(frozen=True)
class Tracer(Symbolic):
    recording: Recording = field(default_factory=Recording)

    def guess_first(
        self,
        guess: Callable[[Library, Arrays], tuple[Result, Array]],
        sure: Callable[[Arrays], Result],
        samples: Arrays,
    ) -> Result:
        """Both are launched, but a thread of `sure` returns at once if its output's guess held."""
        if math.prod(samples["y_true"].shape) < WORTH_A_GUESS:
            return sure(samples)
        guessed, holds = guess(self, samples)
        self.recording.skip = holds
        repeated = sure(samples)
        self.recording.skip = None

        # A skipped output's sums were never written: they are loaded, and not chosen.
        def choose(a: Any, b: Any) -> Any:
            if isinstance(a, dict):
                return {name: choose(a[name], b[name]) for name in a}
            return type(a)(*map(choose, a, b)) if isinstance(a, tuple) else self.where(holds, a, b)

        chosen: Result = choose(guessed, repeated)
        return chosen

    def sum_at_once(self, arrays: Arrays, axes: Axes) -> Arrays:
        return dict(zip(arrays, self._sum(list(arrays.values()), axes, PARTIALS), strict=True))

    def _sum(self, terms: list[Any], axes: Axes, partials: int) -> list[View]:
        """One launch for the threads' partial sums, which are then summed in the same way."""
        shape = common_shape(terms)
        order = _memory_order(terms, len(shape))
        stored = list(collapsed(shape, axes))
        outputs = math.prod(stored)
        shares = max(1, min(THREADS // outputs, math.ceil(size_along(shape, axes) / SHARE)))
        innermost = max(axes, key=lambda axis: (shape[axis] > 1, order.index(axis)))
        stored[innermost] = shares

        buffer, size = partials if shares > 1 else SUMS, outputs * shares
        scratch = self.recording.scratch
        start = scratch[SUMS] if buffer == SUMS else 0
        scratch[buffer] = max(scratch[buffer], start + len(terms) * size)
        offsets = [8 * (start + k * size) for k in range(len(terms))]
        self.launch(
            kernel.Space(shape, axes, order, shares),
            terms,
            [View(buffer, "float64", (size,), (8,), offset) for offset in offsets],
        )
        strides = tuple(
            8 * size_along(tuple(stored), order[order.index(axis) + 1 :])
            for axis in range(len(shape))
        )
        sums = [View(buffer, "float64", tuple(stored), strides, offset) for offset in offsets]
        return sums if shares == 1 else self._sum(sums, (innermost,), SUMS)

    def launch(self, space: kernel.Space, terms: list[Expression], targets: list[View]) -> None:
        self.recording.launches.append(kernel.write(space, terms, targets, self.recording.skip))


def add_up(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    """The sum of each term over `axes`, which are kept."""
    assert isinstance(library, Tracer)
    factors = terms.factors(operands, library.where)
    return library.sum_at_once({name: product(term) for name, term in factors}, axes)


def _memory_order(terms: list[Expression], ndim: int) -> Axes:
    """The axes from the outermost to the innermost, in the view that has the most bytes."""
    views = [x for x in in_order(terms) if isinstance(x, View)]
    spans = [[abs(stride) for stride in strides_of(x)] for x in views]
    widest = max(spans, key=lambda span: (np.count_nonzero(span), sum(span)), default=[0] * ndim)
    return tuple(sorted(range(ndim), key=lambda axis: -widest[axis]))
