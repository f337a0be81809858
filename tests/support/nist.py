"""NIST's certified regressions and analyses of variance, and the digits that each must reach."""

import math
import re
from typing import NamedTuple

import numpy as np
from shared import DATA

# Of R², RSS and the worst coefficient. None stands for an RSS of 0.
REGRESSIONS = {
    "Norris": (14, 12.5, 12),
    "Pontius": (14, 12, 11.5),
    "NoInt1": (14, 13.5, 14),
    "NoInt2": (14, 13.5, 14),
    "Filip": (9.5, 7, 6.5),
    "Longley": (14, 13, 12),
    "Wampler1": (14, None, 8.5),
    "Wampler2": (14, None, 11.5),
    "Wampler3": (13, 12.5, 8.5),
    "Wampler4": (13, 12.5, 7.5),
    "Wampler5": (13, 12.5, 5.5),
}
# Of F.
ANOVAS = {"SiRstv": 12.5, "AtmWtAg": 10} | {
    f"SmLs0{k}": (13.5, 10, 4)[(k - 1) // 3] for k in range(1, 10)
}


class Regression(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    intercept: bool
    coef: np.ndarray  # the intercept first
    stderr: np.ndarray
    r2: float
    rss: float


def regression(name):
    text = (DATA / "nist" / "regression" / f"{name}.dat").read_text()
    coef, stderr = np.array(re.findall(r"^ +B\d+ +(\S+) +(\S+) *$", text, re.MULTILINE), float).T
    table = np.loadtxt(text.splitlines()[60:])
    x, intercept = table[:, 1:], not name.startswith("NoInt")
    if x.shape[1] == 1:
        x = x ** np.arange(1, len(coef) + 1 - intercept)
    r2 = float(re.search(r"R-Squared +(\S+)", text)[1])
    rss = float(re.search(r"^Residual +\d+ +(\S+)", text, re.MULTILINE)[1])
    return Regression(x, table[:, 0], intercept, coef, stderr, r2, rss)


def anova(name):
    """The samples, their groups from 0, and F."""
    text = (DATA / "nist" / "anova" / f"{name}.dat").read_text()
    groups, y = np.loadtxt(text.splitlines()[60:], unpack=True)
    f = float(re.search(r"^Between .* (\S+) *$", text, re.MULTILINE)[1])
    return y, groups.astype(int) - 1, f


def digits(found, certified):
    error = np.max(np.abs(np.asarray(found) / certified - 1))
    return max(0, -math.log10(max(error, 1e-15))) if np.isfinite(error) else 0
