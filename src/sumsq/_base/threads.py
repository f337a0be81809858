"""Plain threads that are safe under concurrent callers, after a fork, and when interrupted.

An interrupt can land between any two steps of the main thread. So the threads share no lock that
outlives a call, and a job holds its arrays, whether or not anyone still waits for it.
"""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from .interrupts import imported, uninterrupted

_module = sys.modules.get("multiprocessing")
_is_child = _module and _module.parent_process() and _module.get_start_method(True) == "fork"
_ORIGINAL = None if _is_child else os.getpid()


def is_forked() -> bool:
    """Whether this is a fork, in which other libraries may wait for threads that are gone."""
    return os.getpid() != _ORIGINAL


def count() -> int:
    """`OMP_NUM_THREADS`, or else the cores that this process may use, within any current limit."""
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        cores = int(setting)
    else:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    pools = _native_pools() if "threadpoolctl" in sys.modules else ()
    return min(cores, max([pool.num_threads or cores for pool in pools], default=cores))


@functools.cache
def _native_pools() -> Any:
    """`threadpoolctl.threadpool_limits` sets the size of all of these."""
    return uninterrupted(imported("threadpoolctl").ThreadpoolController).lib_controllers


@functools.cache
def _pool(process: int) -> tuple[SimpleQueue[Callable[[], None]], list[threading.Thread]]:
    """One for each process: a forked child has its parent's objects, but not its threads."""
    return SimpleQueue(), []


def _serve(requests: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


def map_jobs(function: Callable[[Any], Any], jobs: Sequence[Any], threads: int) -> list[Any]:
    """`list(map(function, jobs))` on up to `threads` threads, the caller's among them.

    All work in the caller's context, which holds NumPy's floating-point settings.
    """
    results: list[Any] = [None] * len(jobs)
    waiting, errors = deque(range(len(jobs))), list[BaseException]()

    def work() -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            results[job] = function(jobs[job])

    def help_out(busy: threading.Lock) -> None:
        if busy.acquire(blocking=False):  # else the caller has finished
            try:
                work()
            except BaseException as error:
                errors.append(error)
            finally:
                busy.release()

    requests, pool = _pool(os.getpid())
    with contextlib.suppress(RuntimeError):  # no new threads at exit
        while len(pool) < min(threads, len(jobs)) - 1:
            thread = threading.Thread(target=_serve, args=(requests,), name="sumsq", daemon=True)
            thread.start()
            pool.append(thread)
    helpers = [threading.Lock() for _ in pool[: min(threads, len(jobs)) - 1]]
    try:
        for busy in helpers:
            requests.put(functools.partial(contextvars.copy_context().run, help_out, busy))
        work()
    finally:
        waiting.clear()
        for busy in helpers:
            busy.acquire()
    if errors:
        raise errors[0]
    return results
