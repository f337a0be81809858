"""How much of a target's variance a model leaves unexplained, and why."""

from ._anova import Anova, anova
from ._api import decompose, fvu, moments, r2
from ._decomposition import Decomposition
from ._intervals.result import Interval
from ._linear.diagnostics import Diagnostics
from ._linear.fit import Fit
from ._linear.ols import ols
from ._moments import Moments
from ._ridge.fit import RidgeFit
from ._ridge.gram import Gram, gram, ridge
from ._uncertainty import compare, interval

__all__ = [
    "Anova",
    "Decomposition",
    "Diagnostics",
    "Fit",
    "Gram",
    "Interval",
    "Moments",
    "RidgeFit",
    "anova",
    "compare",
    "decompose",
    "fvu",
    "gram",
    "interval",
    "moments",
    "ols",
    "r2",
    "ridge",
]
