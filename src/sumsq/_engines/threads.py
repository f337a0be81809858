"""A pool of plain threads that is safe under concurrent callers and after a fork."""

import contextlib
import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def count() -> int:
    """`OMP_NUM_THREADS` where that is set, else the cores that this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child has its parent's objects, but not its threads."""
    return ThreadPoolExecutor(max(1, workers - 1), thread_name_prefix="sumsq")


def map_jobs(function: Callable[[Any], Any], jobs: Sequence[Any], threads: int) -> list[Any]:
    """`list(map(function, jobs))` on up to `threads` threads, the caller's among them.

    All work in the caller's context, which holds NumPy's floating-point settings.
    """
    results: list[Any] = [None] * len(jobs)
    waiting = deque(range(len(jobs)))

    def work() -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            results[job] = function(jobs[job])

    helpers = []
    with contextlib.suppress(RuntimeError):  # no new threads at exit: the caller works alone
        for _ in range(min(threads, len(jobs)) - 1):
            helpers.append(_pool(os.getpid(), count()).submit(contextvars.copy_context().run, work))
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:  # even after an interrupt: they may hold bare addresses
            if not helper.cancel():
                helper.result()
    return results
