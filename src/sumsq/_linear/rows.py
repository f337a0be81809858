"""A second pass over the samples, once the fit is known: blocks of rows with their residuals."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from .._backends import Library
from .._base.interrupts import imported
from .._base.samples import is_weighting
from .._base.types import Array, Arrays
from .._dispatch import routes
from .._stats import wide
from .._stats.squares import root
from . import factor
from .predict import MODEL


@dataclass(frozen=True)
class Pass:
    """Sums over blocks of rows, as named tuples of arrays that `merge` joins in order."""

    needs: ClassVar[tuple[str, ...]] = (*MODEL, "inverse", "scale", "weight", "count", "residual")

    def of_samples(self, library: Library, samples: Arrays, fit: Arrays) -> Any:
        """For all the samples in memory, through `fold`."""
        raise NotImplementedError

    def merge(self, library: Library, parts: Any) -> Any:
        """Of parts that are stacked along a first axis."""
        return type(parts)(*[library.xp.sum(x, axis=0) for x in parts])

    def join(self, library: Library, parts: list[Any]) -> Any:
        """Likewise of a list."""
        return self.merge(library, library.stack_fields(parts))

    def close(self, library: Library, total: Any) -> Arrays:
        return dict(total._asdict())

    def fold(self, library: Library, function: Any, samples: Arrays, width: int, least: int) -> Any:
        """`merge` of `function` on blocks of at `least` so many rows, of `width` temporaries."""
        rows = max(2 * library.step // width, least)
        return routes.array_engine(library).fold(
            function, lambda parts: self.merge(library, parts), samples, rows
        )

    def run(self, library: Library, samples: Arrays, solution: Arrays) -> Arrays:
        fit = {name: solution[name] for name in self.needs}
        if library.is_lazy:
            found: Arrays = imported("sumsq._linear.chunks").pass_over_chunks(self, samples, fit)
            return found
        return routes.run(library, _in_memory, samples | fit, sums=self)

    def of_operands(self, library: Library, arrays: Arrays) -> Any:
        """`arrays` has the samples, and what it `needs` of the fit."""
        fit = {k: library.cast(x) for k, x in arrays.items() if k.partition(".")[0] in self.needs}
        samples = as_tables({name: x for name, x in arrays.items() if name not in fit})
        return self.of_samples(library, samples, fit)


def _in_memory(library: Library, arrays: Arrays, *, sums: Pass) -> Arrays:
    return sums.close(library, sums.of_operands(library, arrays))


def as_tables(samples: Arrays) -> Arrays:
    return {name: x if x.ndim == 2 else x[:, None] for name, x in samples.items()}


def weighting(samples: Arrays) -> Arrays:
    """The weights and the masks."""
    return {name: x for name, x in samples.items() if is_weighting(name)}


def counted_first(library: Library, block: Arrays) -> Arrays:
    """With the rows that are left out moved to the end, so that the others are neighbours."""
    xp, keep = library.xp, factor.keep_and_weights(library, block)[0]
    if keep is None or library.known_all_true(keep):
        return block
    order = xp.argsort(xp.astype(~keep[:, 0], xp.int8), stable=True)
    return {name: library.take_rows(x, order) for name, x in block.items()}


class Block(NamedTuple):
    """Rows that are left out hold zeros."""

    table: Array  # [1 x], about the pivots if there is an intercept
    fitted: Array  # likewise
    residuals: Array  # over their weighted root mean square
    weights: Array  # a column with mean 1 over all samples, or None if all count once
    count: Array  # an integer

    def weighted(self, x: Array) -> Array:
        return x if self.weights is None else self.weights * x


class Rows:
    """Makes `Block`s. `q = table @ to_basis` has `Σ w q qᵀ = n I`, with 0 beyond the rank."""

    def __init__(self, library: Library, fit: Arrays, is_float32: bool) -> None:
        self.is_float32 = is_float32  # the fit, even if NumPy reads it
        xp, coef, predictors = library.xp, fit["coef"], fit["x_pivots"].shape[0]
        self.library, self.fit, self.has_intercept = library, fit, coef.shape[0] > predictors
        self.to_basis = fit["inverse"] / fit["scale"][:, None]
        if self.has_intercept:
            self.coef = xp.concat([fit["at_pivots"][None, :], coef[1:, :]])
            rests = [fit["x_rests"][k, :] for k in range(fit["x_rests"].shape[0])]
            self.pivots = {"x": [*wide.parts_of(fit, "x_pivots"), *rests], "y": [fit["y_pivots"]]}
        else:
            self.coef, self.to_basis = (
                xp.concat([xp.zeros_like(x[:1, :]), x]) for x in (coef, self.to_basis)
            )
            self.pivots = {"x": [], "y": []}
        self.sigma = xp.sqrt(library.where(fit["residual"] != 0, fit["residual"], 1.0))

    def of(self, block: Arrays) -> Block:
        library, xp, size = self.library, self.library.xp, block["x"].shape[0]
        keep, weights = factor.keep_and_weights(library, block)
        table = xp.concat([library.full((size, 1), 1.0), self._centred(block, "x")], axis=1)
        y = self._centred(block, "y")
        if keep is None:
            count = xp.full((), size, dtype=library.index_dtype, device=library.device)
        else:
            table, y = library.where(keep, table, 0.0), library.where(keep, y, 0.0)
            count = xp.sum(xp.astype(keep, library.index_dtype))
            weights = factor.fractions(library, weights, self.fit["weight"]) * self.fit["count"]
        fitted = table @ self.coef
        return Block(table, fitted, (y - fitted) / self.sigma, weights, count)

    def leverage(self, block: Block, q: Array) -> tuple[Array, Array]:
        """`h = w |q|² / n`, and `1 - h`, which is NaN where a sample decides its own fit."""
        library = self.library
        squares = library.sum_products([("qq", q, q)], 1)["qq"]
        leverage = block.weighted(squares) / self.fit["count"]
        least = 1e-5 if self.is_float32 else 1e-10
        return leverage, library.where(leverage < 1 - least, 1 - leverage, float("nan"))

    def roots(self, block: Block) -> Array:
        return None if block.weights is None else root(self.library, block.weights)

    def _centred(self, block: Arrays, name: str) -> Array:
        parts, pivots = wide.parts_of(block, name), self.pivots[name]
        if pivots and (parts[1:] or pivots[1:]):
            return wide.difference(self.library, parts, pivots)
        return self.library.cast(parts[0]) - pivots[0] if pivots else self.library.cast(parts[0])


class _Logs(NamedTuple):
    log_weights: Array


@dataclass(frozen=True)
class LogWeights(Pass):
    """`Σ log w` over the samples that count, for the likelihood."""

    needs: ClassVar[tuple[str, ...]] = ()

    def run(self, library: Library, samples: Arrays, solution: Arrays) -> Arrays:
        return super().run(library, weighting(samples), {})

    def of_samples(self, library: Library, samples: Arrays, fit: Arrays) -> Any:
        def of_block(block: Arrays) -> _Logs:
            keep, weights = factor.keep_and_weights(library, block)
            return _Logs(library.xp.sum(library.xp.log(library.where(keep, weights, 1.0))))

        return self.fold(library, of_block, samples, 1, 1)
