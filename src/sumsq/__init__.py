"""How much of a target's variance a model leaves unexplained, and why."""

from ._api import decompose, fvu, moments, r2
from ._decomposition import Decomposition
from ._moments import Moments

__all__ = ["Decomposition", "Moments", "decompose", "fvu", "moments", "r2"]
