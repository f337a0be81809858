"""The way from two states to one. Picks the engine."""

from .._core import streaming
from .._engines import host
from .._engines.expression import Fields
from .._libraries import NUMPY, Gpu, Library
from .._types import Array, Arrays, Shape


def merge_states(library: Library, a: Array, b: Array) -> Array:
    """`streaming.merge`, as one kernel where there is a compiler. All ways give the same bits."""
    pair = {"a": a, "b": b}
    views = library.host_views(pair)
    if views is not None:
        if views["a"].size and host.is_numba_loaded() and (fused := host.fused_engine()):
            rows = {
                name: x.astype(float, copy=False).reshape(-1, *streaming.SHAPE)
                for name, x in views.items()
            }
            merged = fused.replay.run(_merge_rows, rows, ())["packed"].reshape(a.shape)
        else:
            merged = NUMPY.run(streaming.merge, *views.values())
        return library.from_host(merged)
    if (gpu := library.gpu(pair)) and 0 not in a.shape:
        return library.run(_merge_on_gpu, pair, gpu=gpu)
    return library.by_outputs(streaming.merge, a.ndim - 2, (), a, b)


def _merge_fields(library: Library, pair: Arrays) -> Arrays:
    return {"packed": streaming.merge(library, *[Fields.of(x, 2) for x in pair.values()])}


def _merge_rows(library: Library, pair: Arrays) -> tuple[Arrays, Shape]:
    return _merge_fields(library, pair), pair["a"].shape[:1]


def _merge_on_gpu(library: Library, pair: Arrays, *, gpu: Gpu) -> Array:
    from .._engines.cuda import launcher

    return launcher.run(gpu, _merge_fields, pair, ())["packed"]
