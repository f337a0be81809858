"""The engine of the `fast` extra: vectorised, threaded passes over NumPy arrays as they lie."""

from . import replay
from .groups import add_up_by_group
from .plan import add_up, add_up_stacked, serves

__all__ = ["add_up", "add_up_by_group", "add_up_stacked", "replay", "serves"]
