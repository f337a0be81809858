"""A kernel on PyTorch's own threads.

They spin for a while after each of its operations. So they start within microseconds, while other
threads would have to be woken, and would then compete with them for the cores.
"""

import ctypes
import functools
import struct
from collections.abc import Callable

from . import jit
from .builder import Function
from .loops import JOB, JOBS, SCRATCH

_TEAM = struct.Struct("6q")  # the words that come before the kernel's


def _member() -> str:
    """Each thread calls the kernel on a copy of the words, with a job and a scratch of its own."""
    f = Function()
    kernel, rank, size, count, part, faults = map(f.word, range(6))
    asked = [f.value(f"call i32 {x.pointer()}()") for x in (rank, size)]
    job, jobs = (f.int(f.value(f"zext i32 {x} to i64")) for x in asked)
    own = f.int(f.value(f"ptrtoint ptr {f.value(f'alloca i64, i64 {count}')} to i64"))
    with f.range(0, count) as k:
        own[k] = f.int(f.value("ptrtoint ptr %words to i64"))[k + 6]
    jobs = own[JOBS].at_most(jobs)  # a smaller team would make OpenMP end its other threads
    own[JOB], own[JOBS], own[SCRATCH] = job, jobs, own[SCRATCH] + part * job
    with f.when(job < jobs):
        found = f.value(f"call i64 {kernel.pointer()}(ptr {own.pointer()})")
        f.value(f"atomicrmw or ptr {faults.pointer()}, i64 {found} monotonic")
    return f.text(f.int(0))


@functools.cache
def team(file: str) -> Callable[[int, bytes, int, int], int] | None:
    """A way to run a kernel on the OpenMP that `file` links to, if it has GNU's interface."""
    library = ctypes.CDLL(file)
    if not hasattr(library, "GOMP_parallel"):
        return None
    parallel = library.GOMP_parallel
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint]
    functions = (library.omp_get_thread_num, library.omp_get_num_threads)
    member, rank, size = map(jit.address_of, (jit.compile_function(_member()), *functions))

    def run(kernel: int, words: bytes, threads: int, part: int) -> int:
        faults = ctypes.c_int64()
        first = (kernel, rank, size, len(words) // 8, part, ctypes.addressof(faults))
        parallel(member, _TEAM.pack(*first) + words, threads, 0)
        return faults.value

    return run
