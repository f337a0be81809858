"""Numbers for integer cluster labels on the host, a part at a time: all at once they would grow."""

from collections.abc import Callable

import numpy as np

from .._base.types import Array
from .._engines import tiles
from .._inputs.labels import by_table

MANY = 2**17  # labels; fewer are numbered at once
_SPAN = 2**20  # of labels that a table may list


def numbering(labels: Array) -> tuple[int, Callable[[Array], Array] | None]:
    """How many labels differ, and the way from some to their codes, unless they are their own."""
    tile = tiles.tile_shape(labels.shape, range(labels.ndim), MANY)
    parts = [labels[box] for box in tiles.boxes(labels.shape, tile)]
    low, high = int(labels.min()), int(labels.max())
    if high - low >= _SPAN or high >= 2**63:
        found = _distinct(parts)
        if found[0] == 0 and high == len(found) - 1:
            return len(found), None
        return len(found), found.searchsorted
    is_present, coded = by_table(parts, low, high - low + 1)
    return int(np.count_nonzero(is_present)), coded


def _distinct(parts: list[Array]) -> Array:
    """Parts wait until they outnumber what is known, so that the sorts take n log n in all."""
    waiting = [_sorted_once(parts[0])]
    for part in parts[1:]:
        waiting.append(_sorted_once(part))
        if sum(map(len, waiting)) > 2 * len(waiting[0]):
            waiting = [_sorted_once(np.concatenate(waiting))]
    return _sorted_once(np.concatenate(waiting))


def _sorted_once(x: Array) -> Array:
    x = np.sort(x, axis=None)
    return x[np.concatenate([[True], x[1:] != x[:-1]])]
