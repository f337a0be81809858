"""The choice of engine for large NumPy arrays, from the inputs alone."""

import functools
import importlib
import os
import sys
import threading
from typing import Any

from .._core.terms import Summands, Terms
from .._libraries import Library
from .._types import Arrays, Axes
from . import blocks, segments, standard, tiling

SMALL = 4096  # elements, up to which NumPy arrays are not worth cutting into blocks
FUSED_FROM = 2**14  # elements
PIECE = 2**26  # elements for one call of an engine, which bounds its partial sums

# Held while Numba is imported or compiles, so that no child is forked with its locks taken.
compiling = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


@functools.cache
def fused_engine() -> Any:
    """The package `fused`, or None without the `fast` extra."""
    with compiling:
        try:
            importlib.import_module("numba")
        except ImportError:
            return None
        return importlib.import_module(".fused", __package__)


def is_fused(elements: int, is_repeated: bool = False) -> bool:
    """Whether a pass over so many elements is worth the fused engine, and has it."""
    return (is_repeated or elements >= FUSED_FROM) and fused_engine() is not None


def is_numba_loaded() -> bool:
    return __package__ + ".fused" in sys.modules


def _fused_serves(operands: Arrays) -> bool:
    return is_fused(operands["y_true"].size) and fused_engine().serves(operands)


def add_up(library: Library, terms: Summands, operands: Arrays, axes: Axes) -> Arrays:
    """The sum of each term over `axes`, which are kept. The operands are in memory order."""
    if operands["y_true"].size <= SMALL:
        return standard.add_up(library, terms, operands, axes)

    def add_up_piece(piece: Arrays) -> Arrays:
        engine = fused_engine() if _fused_serves(piece) else blocks
        sums: Arrays = engine.add_up(terms, piece, axes)
        return sums

    shape = operands["y_true"].shape
    piece = tiling.tile_shape(shape, range(len(shape)), PIECE)
    return tiling.by_tiles(add_up_piece, operands, piece, axes)


def add_up_by_group(library: Library, terms: Terms, operands: Arrays, axes: Axes) -> Arrays:
    """As `segments.add_up`."""
    tiling.keep_temporaries_on_heap()
    if operands["y_true"].size and _fused_serves(operands):
        sums: Arrays = fused_engine().add_up_by_group(terms, operands)
        return sums
    return segments.add_up(library, terms, operands, axes)
