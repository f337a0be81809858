"""Work that must not stop halfway, such as an import or a compilation."""

import _thread
import atexit
import functools
import importlib
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

# Neither a fork nor the exit may come in the middle of such work.
_working = threading.RLock()


@atexit.register
def _wait() -> None:
    with _working:
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_working.acquire, after_in_parent=_working.release, after_in_child=_working.release
    )


def uninterrupted(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, on another thread if this is the one that signals interrupt.

    Ctrl-C then ends only the wait, and the work goes on to its end.
    """
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        with _working:
            try:
                outcome.put((function(*arguments), None))
            except BaseException as error:
                outcome.put((None, error))

    main = threading.main_thread()
    if threading.get_ident() == main.ident and main.is_alive():  # no new threads at exit
        _thread.start_new_thread(work, ())
    else:
        work()
    result, error = outcome.get()
    if error is not None:
        raise error
    return result


@functools.cache
def imported(name: str) -> Any:
    """`importlib.import_module(name)`. Interrupted, an import can spoil every later one."""
    return uninterrupted(importlib.import_module, name)
