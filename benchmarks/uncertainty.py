"""How often intervals hold the truth, and what a streamed comparison and clusters cost.

Each column of the data is a trial, so a simulation is one call.
"""

import functools
import sys
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from common import Row, print_chosen, seconds

import sumsq

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
import simulation

TRIALS = 6000


def coverage() -> Iterator[Row]:
    """Of 95% intervals: for a good model, a bad one, and the good one less a close rival."""
    for errors in simulation.ERRORS:
        row = {"errors": errors}
        for size in (30, 100, 1000):
            series = simulation.draw(errors, (size, TRIALS), ["good", "bad", "rival"])
            row[f"{size} samples"] = shares_holding(*series)
        yield row


def clusters() -> Iterator[Row]:
    """Likewise for 400 samples, of which those in a cluster share half their variance."""
    for count in (4, 10, 40, 100):
        labels, rng = np.arange(400) % count, np.random.default_rng(0)
        shared, own = (rng.standard_normal((2, n, TRIALS)) for n in (count, 400))
        x, noise = (shared[:, labels] + own) / np.sqrt(2)
        series = simulation.series(x, noise, ["good", "bad", "rival"])
        yield {
            "clusters": str(count),
            "with `clusters`": shares_holding(*series, clusters=labels),
            "without": shares_holding(*series),
        }


def shares_holding(y: Any, good: Any, bad: Any, rival: Any, **options: Any) -> str:
    fvu = simulation.true_fvu
    cases = [
        (sumsq.interval(y, good, **options), fvu("good")),
        (sumsq.interval(y, bad, **options), fvu("bad")),
        (sumsq.compare(y, good, rival, **options), fvu("good") - fvu("rival")),
    ]
    return ", ".join(f"{100 * simulation.share_holding(*case):.1f}" for case in cases)


def lags() -> Iterator[Row]:
    """How often p < 0.05 for equally good forecasts 12 steps ahead, at 400 samples."""
    series = simulation.forecasts(400, TRIALS)
    for count in (0, 6, 11, 24, 48):
        rejected = np.mean(sumsq.compare(*series, lags=count).p_value < 0.05)
        yield {"lags": str(count), "rejected": f"{rejected:.1%}"}


def streamed() -> Iterator[Row]:
    """A batch of two models' updates with 64 groups, beside two without; and the last step."""

    def update(states: list[Any], y: Any, models: Any, **options: Any) -> list[Any]:
        return [
            s.merge(sumsq.moments(y, x, **options)) for s, x in zip(states, models, strict=True)
        ]

    for shape in ((256, 1), (10**5, 1), (4096, 64), (4096, 768)):
        y, *models = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
        groups = np.arange(len(y)) * 64 // len(y)
        plain = functools.partial(update, [sumsq.Moments.empty_like(y)] * 2, y, models)
        empty = [sumsq.Moments.empty_like(y, num_groups=64)] * 2
        grouped = functools.partial(update, empty, y, models, groups=groups, num_groups=64)
        last = functools.partial(sumsq.Moments.compare, *grouped(), pooled=True)
        times = [seconds(call) for call in (plain, grouped, last)]
        yield {
            "batch": " x ".join(map(str, shape)),
            "two plain updates, ms": f"{times[0] * 1e3:.3g}",
            "with groups, ms": f"{times[1] * 1e3:.3g}",
            "ratio": f"{times[1] / times[0]:.2f}",
            "`compare`, ms": f"{times[2] * 1e3:.3g}",
        }


def scaling() -> Iterator[Row]:
    """Of `interval` on float32 data, with a cluster for every 100 samples."""
    for size in (10**6, 4 * 10**6, 16 * 10**6):
        y, pred = np.random.default_rng(0).standard_normal((2, size), np.float32)
        call = functools.partial(sumsq.interval, y_pred=pred, clusters=np.arange(size) // 100)
        lazy = call(dask.array.from_array(y, 10**5)).low
        in_memory, on_dask = seconds(functools.partial(call, y)), seconds(lazy.compute, calls=1)
        tracemalloc.start()
        call(y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {
            "samples": f"{size:,}",
            "NumPy, ns a sample": f"{in_memory / size * 1e9:.3g}",
            "Dask, ns a sample": f"{on_dask / size * 1e9:.3g}",
            "peak bytes a cluster": f"{peak / size * 100:.0f}",
        }


if __name__ == "__main__":
    print_chosen(__doc__, coverage, clusters, lags, streamed, scaling)
