"""Every condition that picks an engine, and the one switch that overrides them.

A result's bits depend on the arguments and on what is installed, and never on earlier calls.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .._backends import NUMPY, Library, library_of
from .._base.interrupts import imported
from .._base.samples import Samples
from .._base.shapes import size_along
from .._base.types import Array, Arrays, Axes
from .._engines.array_api import ArrayApi
from .._engines.blocks import Blocks
from .._engines.compiled import Compiled
from .._engines.cuda import Cuda
from .._engines.interface import Engine
from .._engines.llvm import Llvm, jit
from .._engines.tiles import Tiled
from .._inputs.gathering import move_to
from .._inputs.narrowing import are_extreme
from .._stats.reports import FVU, R2, Report


@dataclass(frozen=True)
class Settings:
    """Sizes are in elements."""

    # None, "array_api" (a library's own operations, and its own derivatives), "blocks" (no
    # compiler), or an engine for NumPy arrays.
    engine: str | Compiled | None = None
    small: int = 4096  # up to which NumPy arrays are not worth a compiler, or blocks
    tile: int = 2**16  # outputs whose summaries are in memory at a time
    block: int = 125_000  # for NumPy alone: buffers of 1 MB
    task: int = 2**17  # for a thread of a kernel
    worth_a_guess: int = 2**15  # in XLA, where it takes a branch
    tiny: int = 1024  # in XLA, where each operation then takes longer to start than to run
    narrow: int = 24  # the most predictors whose products beat BLAS in a kernel
    labelled: int = 2**22  # the most whose clusters are summed at a time, on a device


settings = Settings()
plans: dict[Any, Any] = {}  # by kind of call, for `shortcut`


@contextlib.contextmanager
def using(engine: str | Compiled | None = None, **sizes: int) -> Iterator[None]:
    """For tests and benchmarks: other `Settings`, in all threads."""
    global settings
    before, settings = settings, replace(settings, engine=engine, **sizes)
    plans.clear()
    try:
        yield
    finally:
        settings = before
        plans.clear()


def run(library: Library, function: Callable[..., Arrays], arrays: Arrays, **static: Any) -> Arrays:
    """`function(library, arrays, **static)`, on NumPy views if those serve best."""
    if (views := host_views(library, arrays)) is not None:
        return library.from_views(NUMPY.run(function, views, **static))
    if library is NUMPY and isinstance(settings.engine, Compiled):
        return settings.engine.others.library.run(function, arrays, **static)
    return library.run(function, move_to(library, arrays), **static)


def by_outputs(
    library: Library, function: Any, ndim: int, dropped: Axes, *arrays: Any, **static: Any
) -> Any:
    """`Library.by_outputs`. On a few numbers, NumPy's operations take a third of PyTorch's time."""
    is_own = library is NUMPY or library.has_compiler or any(isinstance(x, dict) for x in arrays)
    if is_own or not (views := host_views(library, {str(k): x for k, x in enumerate(arrays)})):
        return library.by_outputs(function, ndim, dropped, *arrays, **static)
    found = NUMPY.run(function, *views.values(), **static)
    return library.from_views(found) if isinstance(found, dict) else library.from_host(found)


def elementwise(function: Callable[..., Array], *arrays: Array, **static: Any) -> Array:
    """`function(library, *arrays, **static)`, for arrays of one library and shape."""
    return by_outputs(library_of(arrays[0]), function, arrays[0].ndim, (), *arrays, **static)


def host_views(library: Library, arrays: Arrays) -> Arrays | None:
    """CPU tensors that nothing traces or differentiates; such JAX arrays too, with a compiler."""
    if isinstance(settings.engine, Compiled):
        return None
    if library is NUMPY:
        return arrays
    if settings.engine == "array_api" or (views := library.host_views(arrays)) is None:
        return None
    if not library.is_double and are_extreme(arrays.get("weights")):
        return None  # their total may be beyond float32, which `centred` sees to
    return views if not library.has_compiler or _has_llvm() else None


def engine_for(library: Library, samples: Samples, is_in_loop: bool = False) -> Engine:
    """A call that `is_in_loop`, as one on another library's arrays is, always pays for a kernel."""
    if library.is_lazy:
        engine: Engine = imported("sumsq._engines.dask").Chunks(engine_for)
        return engine
    size, arrays = math.prod(samples.shape), samples.together()
    if is_small(library, size) and not is_in_loop:
        return ArrayApi(library)
    if size and (compiled := compiled_engine(library, arrays)):
        return compiled if serves_groups(compiled, samples) else compiled.others
    if library is NUMPY and size and settings.engine != "array_api":
        return Blocks(library, settings.block, 4 * settings.small)
    return array_engine(library, size, is_vector=len(samples.shape) == 1)


def is_small(library: Library, size: int) -> bool:
    return library is NUMPY and size <= settings.small


def serves_groups(engine: Compiled, samples: Samples) -> bool:
    return samples.num_groups is None or (engine.has_groups and samples.num_groups > 0)


def in_bounded_memory(engine: Engine, samples: Samples, is_pooled: bool) -> Engine:
    """Kernels keep nothing for each output, unless they are to pool them."""
    is_compiled = isinstance(engine, Compiled)
    if samples.num_groups is not None or not (
        isinstance(engine, Blocks) or (is_compiled and is_pooled)
    ):
        return engine
    joining = engine.others if isinstance(engine, Compiled) else ArrayApi(NUMPY)
    return Tiled(engine, joining, settings.tile) if are_many(samples.outputs) else engine


def are_many(outputs: Any) -> bool:
    return bool(math.prod(outputs) > settings.tile)


def array_engine(library: Library, size: int = 0, is_vector: bool = False) -> ArrayApi:
    """The library's own operations. XLA's plain sums are the quicker on short vectors."""
    if not library.has_compiler:
        return ArrayApi(library)
    xla, is_large = imported("sumsq._engines.xla"), size >= settings.worth_a_guess
    is_one_cpu = isinstance(library, imported("sumsq._backends.jax").OneCpu)
    engine: ArrayApi = xla.Xla(library)
    if is_one_cpu and settings.engine != "array_api" and (is_large or not is_vector):
        engine = xla.XlaCpu(library, is_large, size <= settings.tiny)
    return engine


def compiled_engine(
    library: Library, arrays: Arrays, needs_gradient: bool = False
) -> Compiled | None:
    """The engine with a kernel for these arrays, which are all of the library, if there is one."""
    if isinstance(settings.engine, str) or (memory := library.memory) is None:
        return None
    engine = settings.engine
    if engine is None and memory.launch:
        engine = Cuda(memory, ArrayApi(library))
    elif engine is None and _has_llvm():
        engine = Llvm(memory, ArrayApi(library), settings.task, library is not NUMPY)
    if engine is None or engine.memory.kind_of(list(arrays.values())) is None:
        return None
    is_served = needs_gradient or not any(map(library.needs_gradient, arrays.values()))
    return engine if is_served and all(map(engine.reads, arrays.values())) else None


def merging_engine(library: Library, a: Array, b: Array) -> Compiled | None:
    """A kernel gives the same bits here, so NumPy states may use a compiler that is loaded."""
    if 0 in a.shape or (library is NUMPY and settings.engine is None and not jit.is_loaded()):
        return None
    return compiled_engine(library, {"a": a, "b": b})


def has_own_gradient(library: Library, operands: Arrays, num_groups: int | None) -> bool:
    """Whether an engine would read these tensors, but for a gradient in their values."""
    needing = {name for name, x in operands.items() if library_of(x).needs_gradient(x)}
    if not needing or needing - {"y_true", "y_pred", "baseline"} or num_groups is not None:
        return False
    if settings.engine == "array_api" or library.memory is None:
        return False
    tensors = [x for x in operands.values() if library_of(x) is not NUMPY]
    return library.memory.kind_of(tensors) is not None


def is_loss(library: Library, samples: Samples, report: Report) -> bool:
    """Whether its gradient has a plan too: that of an `fvu` or `r2` in the predictions alone."""
    needing = [name for name, x in samples.together().items() if library.needs_gradient(x)]
    return needing == ["y_pred"] and report in (FVU, R2) and not samples.groups


def products_engine(library: Library, tables: Arrays) -> Compiled | None:
    """For least squares with one target and few predictors, of which each number has a kernel."""
    rows, predictors = tables["x"].shape
    is_narrow = predictors <= settings.narrow and tables["y"].shape[1] == 1
    return compiled_engine(library, tables) if is_narrow and rows >= 8 * settings.small else None


def rows_to_probe(library: Library, rows: int, predictors: int) -> int:
    """For least squares by products of columns; 0 where a QR is quicker, or values are not read."""
    if library is not NUMPY:
        return 0
    if rows >= 4 * (probed := 4 * predictors + 256):
        return probed
    return rows if 12 <= predictors <= rows // 4 else 0


def cluster_block(library: Library, samples: Samples, count: int | None) -> int | None:
    """How many labels on a device to take at a time, or None for all. `count` is of their codes."""
    labels, size = math.prod(samples.arrays["clusters"].shape), math.prod(samples.shape)
    if not size or (count is not None and not library.has_compiler):  # the engine takes chunks
        return None
    rows = max(1, min(library.step // 2, settings.labelled) * labels // size, 4 * (count or 0))
    return rows if rows < labels else None


def copies_to_group(samples: Samples) -> bool:
    """All engines for NumPy but the kernels copy the samples, to line them up along one axis."""
    is_lined_up = samples.axes == (0,) and len(samples.shape) <= 2
    return not is_lined_up and not isinstance(engine_for(NUMPY, samples), Compiled)


def expects_small_moves(library: Library, samples: Samples) -> bool:
    """Whether a jackknife should guess that no sample moves a score far, and then check that."""
    return library.values_are_concrete and size_along(samples.shape, samples.axes) > 1000


def _has_llvm() -> bool:
    return settings.engine != "blocks" and jit.is_usable()
