"""The result of `ridge`."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import _table
from .._backends import NUMPY, library_of
from .._base.shapes import shape_of
from .._base.static import Labels, StaticInt, labels_in, static_int, static_labels
from .._base.types import Array, Arrays
from .._decomposition import Decomposition
from .._dispatch import routes
from .._frames import frame_of
from .._inputs import containers
from .._inputs.axes import pooled_axes
from .._inputs.comparing import as_plain
from .._inputs.gathering import gather
from .._linear.predict import MODEL, model_in, predict
from .._stats.squares import copy_of
from . import arguments, products, validation
from .validation import PATH


def refuse_arithmetic(self: object, other: object) -> NoReturn:
    raise TypeError(
        f"{type(self).__name__} has no + or *: combine batches with Gram.merge, as in "
        "sumsq.gram(x1, y1).merge(sumsq.gram(x2, y2))"
    )


class RidgeFit(NamedTuple):
    """A ridge fit of all samples, with the cross-validation that chose its alphas.

    `sumsq.ridge` and `Gram.ridge` return it. Where `y` had no axis of targets, no result has one.
    The tuple's own fields are internal: read the properties.

    Examples:
        >>> import sumsq
        >>> fit = sumsq.ridge([0, 1, 2, 3, 4, 5], [1, 3, 4, 8, 9, 11], [0.1, 100], folds=3)
        >>> print(f"{fit.intercept:.2f} + {fit.coef[0]:.2f} x")
        0.89 + 2.05 x
    """

    sums: Arrays
    solution: Arrays
    is_single: StaticInt
    names: Labels

    __add__ = __radd__ = __mul__ = __rmul__ = refuse_arithmetic  # type: ignore[misc]

    @property
    def alpha(self) -> Array:
        """Each target's best alpha on the `path`: the largest, if several tie within rounding."""
        return self._by_target("alpha")

    @property
    def coef(self) -> Array:
        """The coefficients of the fit of all samples, of shape `(features, targets)`."""
        return self._by_target("coef")

    @property
    def intercept(self) -> Array:
        """Each target's intercept, which has no penalty."""
        return self._by_target("intercept")

    @property
    def path(self) -> Decomposition:
        """Of the out-of-fold predictions, with a leading axis of alphas. Its best flatters."""
        self._check_folds(2)
        squares = {k.removeprefix(PATH): x for k, x in self.solution.items() if k.startswith(PATH)}
        labels = labels_in(self.names)
        along = {"alphas": labels.get("alphas"), "columns": labels.get("columns")}
        if along["alphas"] and not self.is_single:  # labels are those of the last axes
            along["columns"] = along["columns"] or tuple(range(self.sums["yy"].shape[-1]))
        return Decomposition(squares, (), (), static_labels(along))

    def held_out(self, *, pooled: bool = False) -> Decomposition:
        """The scores to report: each fold is predicted with alphas that were chosen without it.

        This nested cross-validation reads no data. It takes a fit for each pair of folds.

        Args:
            pooled: Whether to add the sums over the targets before any ratio is taken.

        Returns:
            The `Decomposition` of those predictions, about the mean of all samples.

        Raises:
            ValueError: If there are no folds, or several alphas and fewer than 3 folds.

        Examples:
            >>> import sumsq
            >>> fit = sumsq.ridge([0, 1, 2, 3, 4, 5], [1, 3, 4, 8, 9, 11], [0.1, 100], folds=3)
            >>> print(f"{fit.held_out().fvu:.2f}")
            0.04
        """
        pooled = bool(pooled_axes(pooled, 0 if self.is_single else 1, None)) or pooled is True
        squares = self._nested(validation.held_out, {}, pooled=pooled)
        columns = None if pooled else labels_in(self.names).get("columns")
        return Decomposition(squares, (), static_int(pooled), static_labels({"columns": columns}))

    def partition(self, terms: Mapping[Any, Any]) -> dict[tuple[Any, ...], Array]:
        """The held-out R² that is unique to each term, and that each set of terms shares.

        Every set of terms gets a `held_out` of its own, with its own alphas.

        Args:
            terms: Up to four, as `{"name": columns}`, with columns by name or position, or a
                slice. Together they must have every column of `x`.

        Returns:
            Each target's R² under `("a",)`, `("b",)`, `("a", "b")` and so on. The parts add up to
            `held_out().r2`, and may be negative.

        Raises:
            ValueError: As `held_out` does; and for too many terms, or an unknown or unused column.

        Examples:
            >>> import sumsq
            >>> x = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1], [5, 0]]
            >>> fit = sumsq.ridge(x, [1, 3, 4, 8, 9, 11], [0.1, 100], folds=3)
            >>> print(list(fit.partition({"time": [0], "flag": [1]})))
            [('time',), ('flag',), ('time', 'flag')]
        """
        features = labels_in(self.names).get("features", ())
        columns = arguments.partition_terms(terms, self.solution["coef"].shape[-2], features)
        sets = [s for n in range(len(columns)) for s in itertools.combinations(columns, n + 1)]
        r2 = {}
        for chosen in sets:
            index = np.array(sorted(set().union(*[columns[term] for term in chosen])))
            squares = self._nested(validation.held_out_with, {"columns": index})
            r2[chosen] = Decomposition(squares, (), (), {}).r2
        # part(T) = Σ (-1)^(|S ∩ T| + 1) R²(S), over the sets S that have every term outside T.
        return {
            part: sum(
                r2[s] if len(set(s) & set(part)) % 2 else -r2[s]
                for s in sets
                if len({*s, *part}) == len(columns)
            )
            for part in sets
        }

    def predict(self, x: Any) -> Array:
        """`x @ coef + intercept`, without the digits that this loses far from zero.

        Args:
            x: New samples, with the fit's features along the last axis.

        Returns:
            An array with the sample axes of `x`, and the targets along the last.

        Raises:
            ValueError: If `x` has other columns than the fit.

        Examples:
            >>> import sumsq
            >>> print(sumsq.gram([0, 1, 2, 3], [1, 3, 4, 8]).ridge(0.5).predict([4]).round(1))
            [9.]
        """
        if containers.has_labels(x) or hasattr(type(x), "column_names"):
            found = arguments.column_names(x, max(len(x.shape) - 1, 1)) or containers.own_name(x)
            expected = labels_in(self.names).get("features")
            if expected and found and as_plain(found) != as_plain(expected):
                raise ValueError(
                    f"x has the columns {list(found)}, and the fit {list(expected)}: select those, "
                    "in that order, or pass a plain array if position is what you mean"
                )
        library, arrays = gather(model_in(self.solution) | {"x": x})
        arrays["x"], features = containers.filled(arrays["x"], x), arrays["coef"].shape[-2]
        shape = shape_of(arrays["x"])
        if not shape or (shape[-1] if shape[1:] else 1) != features:
            raise ValueError(f"x has shape {shape}: give it the shape (samples, {features})")
        if shape[2:]:  # else the samples would pair with the fits of a stack
            _check_not_stacked(self.sums)
        return predict(library, arrays, is_single=bool(self.is_single), intercept=True)

    def to_frame(self) -> Any:
        """The fit as a pandas frame.

        Returns:
            A row for each target and feature, with the `coef`, and the target's `intercept` and
            `alpha`. For scores, call `to_frame` on `held_out()` or `path`.

        Raises:
            ValueError: Under `jit` or `vmap`, where there are no values.

        Examples:
            >>> import sumsq
            >>> print(list(sumsq.gram([0, 1, 2, 3], [1, 3, 4, 8]).ridge(0.5).to_frame()))
            ['coef', 'intercept', 'alpha']
        """
        xp, labels = library_of(self.solution["coef"]).xp, labels_in(self.names)
        coef = self.coef if self.is_single else self.coef.T
        columns = {"coef": coef} | {
            name: xp.broadcast_to(getattr(self, name)[..., None], coef.shape)
            for name in ("intercept", "alpha")
        }
        along = {} if self.is_single else {"columns": labels.get("columns")}
        return frame_of(columns, along | {"features": labels.get("features")})

    def __repr__(self) -> str:
        return _table.represent(self, self.solution["coef"])

    def __str__(self) -> str:
        return _table.as_text(self)

    def _repr_html_(self) -> str | None:
        return _table.as_html(self, self.solution["coef"])

    def _tables(self) -> list[_table.Table] | None:
        shown = {k: x for k, x in self.solution.items() if k not in (*MODEL, "scores")}
        found = _table.on_host(shown | {"weights": self.sums["weight"]})
        if found is None or found["alpha"].ndim != 1:
            return None
        alpha, alphas, notes = found["alpha"], found["alphas"], []
        values = {"alpha": alpha, "intercept": found["intercept"]}
        if len(found["weights"]) > 1:
            r2 = self._replace(solution=found).path.r2.reshape(len(alphas), -1)
            values["path_r2"] = r2[np.argmax(alphas[:, None] == alpha, axis=0), range(len(alpha))]
            notes.append(
                "path_r2: out of fold, at the best alpha, so it flatters: report held_out()"
            )
            if np.count_nonzero(found["weights"]) < 2:
                notes.append("Fewer than 2 folds have samples, so none can be held out.")
        if found["units_error"] > 1e-2:
            notes.append(
                "The features' scales differ by more than this float resolves: rescale them."
            )
        for end, word, way in (
            (alphas.min(), "smallest", "smaller"),
            (alphas.max(), "largest", "larger"),
        ):
            if alphas.min() < alphas.max() and end > 0 and (count := np.sum(alpha == end)):
                notes.append(
                    f"The best alpha is the {word} in the list for {count} of {len(alpha)} "
                    f"targets: try {way} ones."
                )
        table = _table.grid(
            "target", values, [labels_in(self.names).get("columns")], noun="targets"
        )
        return [table._replace(notes=notes)]

    def _by_target(self, name: str) -> Array:
        x = self.solution[name]
        return routes.elementwise(copy_of, x[..., 0] if self.is_single else x)

    def _check_folds(self, least: int) -> None:
        if (folds := self.sums["weight"].shape[-1]) == 1:
            raise ValueError(
                "this fit has no folds, and so no scores: pass groups and num_groups to sumsq.gram"
            )
        if folds < least:
            raise ValueError(
                "choosing among alphas without the held-out fold takes 3 folds or more, and this "
                f"fit has {folds}: use more folds, or one alpha"
            )

    def _nested(self, function: Callable[..., Arrays], more: Arrays, **static: Any) -> Arrays:
        self._check_folds(3 if self.solution["alphas"].shape[-1] > 1 else 2)
        _check_not_stacked(self.sums)
        arrays = self.sums | {name: self.solution[name] for name in ("alphas", "scores")}
        library, arrays = gather(arrays | more)
        return routes.run(library, function, arrays, is_single=bool(self.is_single), **static)


def fit_of(state: Arrays, alphas: Array, is_single: StaticInt, names: Labels) -> RidgeFit:
    _check_not_stacked(state)
    state = products.without_low_parts(state)
    if state["weight"].shape[0] == 1 and alphas.shape[0] > 1:
        raise ValueError(
            "without groups, nothing can choose among alphas: pass one alpha, or pass groups and "
            "num_groups to sumsq.gram"
        )
    if library_of(alphas) is NUMPY:
        names = static_labels(labels_in(names) | {"alphas": alphas.tolist()})
    elif library_of(state["xx"]) is NUMPY:  # the fit stays where its data is
        if (alphas := library_of(alphas).to_host(alphas)) is None:
            raise ValueError("alphas is traced and the data is on the host: move the data too")
        return fit_of(state, arguments.read_alphas(NUMPY, alphas), is_single, names)
    library, arrays = gather(state | {"alphas": alphas})
    solution = routes.run(library, validation.solve, arrays, is_single=bool(is_single))
    return RidgeFit(state, solution, is_single, names)


def _check_not_stacked(state: Arrays) -> None:
    if state["xx"].ndim != 3:
        raise ValueError(
            "this result is a stack, as vmap and pmap return: make this call inside the mapped "
            "function, or pick one with jax.tree.map(lambda x: x[0], result)"
        )
