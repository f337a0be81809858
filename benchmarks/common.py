"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Iterable
from typing import Any

Row = dict[str, str]


def seconds(call: Callable[[], Any], budget: float = 0.15, calls: int = 3) -> float:
    """The best of at least so many calls, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < calls or sum(times) - max(times) < budget:  # the second may compile too
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(title: str, rows: Iterable[Row]) -> None:
    """In Markdown, each row as soon as it is measured."""
    print(f"\n## {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(row.values()) + " |", flush=True)


def print_chosen(description: str, *tables: Callable[[], Iterable[Row]]) -> None:
    """The tables that the command line names, or all."""
    named = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of: {', '.join(named)}")
    chosen = parser.parse_args().tables or list(named)
    if unknown := set(chosen) - set(named):
        parser.error(f"there is no table {unknown.pop()}")
    for name in chosen:
        print_table(name, named[name]())


def plain_formula(xp: Any, y: Any, pred: Any, weights: Any = None, where: Any = None) -> Any:
    """FVU as one would write it, in the dtype of the data."""
    column = (-1,) + (1,) * (y.ndim - 1)

    def total(x: Any) -> Any:
        if weights is not None:
            x = weights.reshape(column) * x
        if where is not None:
            x = xp.where(where.reshape(column), x, 0)
        return x.sum(0)

    given = where if weights is None else weights
    mean = total(y) / (len(y) if given is None else given.sum())
    return total((y - pred) ** 2) / total((y - mean) ** 2)
