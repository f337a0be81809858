"""Sums over pairs of rows up to `h` apart, in blocks: each block keeps its first and last `h` rows.

Series have their rows along the first axis, and zeros after the `count` rows that count.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import Library
from .._base.types import Array


def checked_lags(lags: Any, least: int, size: int | None) -> int:
    if not isinstance(lags, (int, np.integer)) or isinstance(lags, bool):
        raise TypeError(f"lags must be an int (static under jit), not {lags!r}")
    if lags < least or (size is not None and lags >= max(size, 1)):
        most = "" if size is None else f", and less than the {size} rows"
        raise ValueError(f"lags must be {least} or more{most}, not {lags}")
    return int(lags)


def padded(library: Library, x: Array, before: int, after: int) -> Array:
    zeros = [library.full((rows, *x.shape[1:]), 0.0) for rows in (before, after)]
    return library.xp.concat([zeros[0], x, zeros[1]])


def head_of(library: Library, x: Array, h: int) -> Array:
    """The first `h` rows, followed by zeros if there are fewer."""
    rows = min(h, x.shape[0])
    return padded(library, x[:rows, ...], 0, h - rows)


def tail_of(library: Library, x: Array, count: Array, h: int) -> Array:
    """The last `h` rows that count, preceded by zeros if there are fewer."""
    xp, x = library.xp, x if x.shape[0] else padded(library, x, 0, 1)
    index = count + xp.arange(-h, 0, dtype=count.dtype, device=library.device)
    is_there = xp.reshape(index >= 0, (h,) + (1,) * (x.ndim - 1))
    return xp.where(is_there, library.take_rows(x, xp.where(index >= 0, index, 0)), 0.0)


def shifted(library: Library, x: Array, h: int) -> Array:
    """`out[t, j] = x[h + t - j]` for j from 0 to `h`."""
    return library.xp.stack([x[h - j : x.shape[0] - j, ...] for j in range(h + 1)], axis=1)


def moving_sums(library: Library, x: Array, h: int) -> Array:
    """`out[t] = x[t - h] + ... + x[t]`, wherever that has a term, in `2 log₂ h` additions."""
    size, x, span, done, total = x.shape[0] + h, padded(library, x, h, h), 1, 0, None
    while True:  # here x[t] is the sum of `span` rows from t on
        if (h + 1) & span:
            part = x[done : done + size, ...]
            total, done = part if total is None else total + part, done + span
        if done > h:
            return total
        x, span = x[:-span, ...] + x[span:, ...], 2 * span


def in_order(library: Library, parts: Any, across: Callable[[Array, Array], Array]) -> Any:
    """Merges stacked parts that have a `head`, `tail`, `count` and `lagged`. Other fields add up.

    `across(tail, head)` is what the pairs with a row on each side of a border add to `lagged`.
    """
    xp, h = library.xp, parts.head.shape[1]
    places = xp.arange(h, dtype=parts.count.dtype, device=library.device)

    def step(state: tuple[Array, ...], part: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        (head, tail, count), (own_head, own_tail, own_count) = state, part
        back, on = (xp.where(n < h, n, h) for n in (count, own_count))
        head = head + library.take_rows(padded(library, own_head, h, 0), places + h - back)
        own_tail = own_tail + library.take_rows(padded(library, tail, 0, h), places + on)
        return (head, own_tail, count + own_count), across(tail, own_head)

    items = (parts.head, parts.tail, parts.count)
    start = tuple([xp.zeros_like(x[0, ...]) for x in items])
    (head, tail, count), borders = library.scan(step, start, items)
    total = type(parts)(*[xp.sum(x, axis=0) for x in parts])
    lagged = total.lagged + xp.sum(borders, axis=0)
    return total._replace(head=head, tail=tail, count=count, lagged=lagged)
