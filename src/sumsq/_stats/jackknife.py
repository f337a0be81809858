"""How far a score moves when one unit, a sample or a cluster, is left out.

A unit takes r TSS out of RSS, and t TSS out of TSS. Without it, the FVU is (FVU - r) / (1 - t).
For two models, RSS and FVU are the differences between theirs.
"""

from dataclasses import dataclass

from .._backends import Library
from .._base.types import Array, Arrays
from .influences import share_of
from .means import difference, series
from .statistic import Sample, Statistic, Terms

ROOTS = 5  # that `_log1p` needs for any argument


@dataclass(frozen=True)
class Removal(Statistic):
    """r as "residual", times a given "gain", and t as "total"."""

    moves_mean: bool  # as it does unless there is a baseline
    is_cluster: bool = False  # whose sums must then go through `with_moved_mean`

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        if "y_pred" in sample:
            square = difference(sample, "y_pred_error") ** 2
        else:
            errors = difference(sample, "pred_a_error") + difference(sample, "pred_b_error")
            square = difference(sample, "b_less_a") * errors
        deviation = sample.if_counted(series(sample, "y") - given["pivot"] - given["mean"])
        found = self.of(sample, given, square, deviation, deviation * deviation)
        yield from (found if self.is_cluster else with_moved_mean(library, found)).items()

    def of(self, sample: Sample, given: Arrays, mse: Array, gap: Array, spread: Array) -> Arrays:
        """From the means of e², d and d², where d is the target less its mean or baseline."""
        share = share_of(sample, given["root"]) * given["factor"]
        found = {
            "residual": mse * given["per_total"] * share * given["gain"],
            "total": spread * given["per_total"] * share,
        }
        if self.moves_mean:
            own = share_of(sample, given["own_root"]) * given["own_factor"]
            own = own if sample.weight is not None else own + 0.0 * gap  # one for each sample
            found |= {"share": own, "shift": gap * own, "pull": gap * given["per_total"] * share}
        return found


def with_moved_mean(library: Library, sums: Arrays) -> Arrays:
    """TSS loses a further (Σ w d)² / (W - Σ w), since the other samples have their own mean."""
    total = sums["total"]
    if "share" in sums:
        total = total + sums["shift"] * sums["pull"] / (1.0 - _below_one(library, sums["share"]))
    return {"residual": sums["residual"], "total": total}


@dataclass(frozen=True)
class Jackknife(Statistic):
    """The powers of each unit's move u, the number of "units", and the sum of their r."""

    is_log: bool  # whether u is the move of log FVU, for which the gain is 1 / FVU
    removal: Removal | None = None  # without it, the samples hold r and t
    roots: int = ROOTS

    def terms(self, library: Library, sample: Sample, given: Arrays) -> Terms:
        unit: Sample | Arrays = sample
        if self.removal is not None:
            unit = {name: x for name, x, *_ in self.removal.terms(library, sample, given)}
        u = sample.if_counted(self.move(library, unit["residual"], unit["total"], given["scaled"]))
        square = u * u
        yield from (("u1", u), ("u2", square), ("u3", square, u), ("u4", square, square))
        if not self.is_log:
            yield "residual", unit["residual"]
        if "weights" in sample:  # else it equals the weight
            yield "units", sample.if_counted(1.0)

    def move(self, library: Library, residual: Array, total: Array, scaled: Array) -> Array:
        """(FVU t - r) / (1 - t), where `scaled` is the FVU times the gain."""
        total = _below_one(library, total)
        fall = (residual - scaled * total) / (1.0 - total)
        return _log1p(library, -_below_one(library, fall), self.roots) if self.is_log else -fall


def _below_one(library: Library, share: Array) -> Array:
    """A unit that holds all of a sum then moves the score far, but not to infinity."""
    largest = 1.0 - (2.0**-40 if library.is_double else 2.0**-20)
    return library.where(~(share > largest), share, largest)


def _log1p(library: Library, x: Array, roots: int) -> Array:
    """A kernel has no logarithm: log q = 2ᵏ⁺¹ atanh((s - 1) / (s + 1)), s being q's 2ᵏ-th root."""
    if hasattr(library.xp, "log1p"):
        return library.xp.log1p(x)
    root, divisor = 1.0 + x, 1.0
    for _ in range(roots):  # s - 1 = x / divisor, without cancellation
        root = library.xp.sqrt(root)
        divisor = divisor * (root + 1.0)
    z = x / (divisor * (root + 1.0))
    square, total = z * z, 1 / 15
    for k in range(13, 0, -2):
        total = total * square + 1 / k
    return z * total * 2.0 ** (roots + 1)
