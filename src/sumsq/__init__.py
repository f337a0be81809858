"""How much of a target's variance a model leaves unexplained, and why."""

from ._anova import Anova, anova
from ._api import decompose, fvu, moments, r2
from ._decomposition import Decomposition
from ._intervals.calls import Interval, compare, interval
from ._linear.diagnostics import Diagnostics
from ._linear.fit import Fit
from ._linear.ols import ols
from ._moments import Moments

__all__ = [
    "Anova",
    "Decomposition",
    "Diagnostics",
    "Fit",
    "Interval",
    "Moments",
    "anova",
    "compare",
    "decompose",
    "fvu",
    "interval",
    "moments",
    "ols",
    "r2",
]
