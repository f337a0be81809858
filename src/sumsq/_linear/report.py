"""A `Fit` whose solution is on the host, as printed tables and as a frame."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _frames, _table
from .._base.static import labels_in
from .._base.types import Arrays
from .shares import MAX_SHAPLEY

if TYPE_CHECKING:
    from .fit import Fit


def tables_of(fit: "Fit") -> list[_table.Table]:
    solution = fit.solution
    names = fit._row_names()
    values = {name: solution[name] for name in ("coef", "stderr", "t")}
    values |= {"p": fit._p_values()} if _table.has_p_values() else {}
    corner, along = "target", [labels_in(fit.names).get("columns"), names]
    if fit.is_single:
        corner, along = "", along[1:]
    rows = {name: fit._by_target(x).T for name, x in values.items()}
    table = _table.grid(corner, rows, along, 60, "coefficients")
    table.notes.extend(_notes(solution, labels_in(fit.names)))
    *tables, last = fit.anova._tables() or []
    if not solution["has_constant"]:
        last.notes.append(
            "the model has no constant, so the sums and R2 are uncentred (baseline 0)"
        )
    return [table, *tables, last]


def frame_of(fit: "Fit") -> Any:
    first = len(fit.has_intercept)
    values = {name: fit.solution[name] for name in ("coef", "stderr", "t")}
    if _table.has_p_values():
        values["p_value"] = fit._p_values()
        values["low"], values["high"] = fit._interval(0.95)
    named = fit._terms()
    values["term"] = np.full(values["coef"].shape, "intercept", object)
    for name, places in named:
        for j in places:
            values["term"][first + j].fill(name)
    if len(named) <= MAX_SHAPLEY:
        values["share"] = np.full(values["coef"].shape, np.nan)
        rows = [first + min(places) for _, places in named]
        values["share"][rows] = fit.shares().reshape(len(rows), -1)
    along = {} if fit.is_single else {"target": fit._targets()}
    columns = {name: fit._by_target(x).T for name, x in values.items()}
    return _frames.frame_of(columns, along | {"column": fit._row_names()})


def kind_of_errors(about: dict[str, tuple[Any, ...]]) -> str:
    kind, *lags = about["errors"]
    if kind == "lags":
        return f"Newey-West, {lags[0]} lag{'s' * (lags[0] != 1)}"
    return "clustered" if kind == "clusters" else str(kind)


def _notes(solution: Arrays, about: dict[str, tuple[Any, ...]]) -> list[str]:
    samples = f"{solution['count']:.0f} samples"
    if "rows" in solution:
        samples += f" ({solution['rows'] - solution['count']:.0f} left out)"
    notes = [f"target {_listed(about['target'])}, {samples}" if "target" in about else samples]
    if "errors" not in about:
        notes.append("classical errors, which assume independent samples of equal variance")
    elif "clusters" in solution:
        notes.append(f"errors: clustered, {solution['clusters']:.0f} clusters")
    else:
        notes.append(f"errors: {kind_of_errors(about)}")
    is_sound = np.isfinite(solution["residual"]).all()
    if about.get("errors") == ("HC3",) and is_sound and np.isnan(solution["meat"]).all():
        notes.append("HC3 is undefined, since a sample has leverage 1: use cov='HC1'")
    if "spoiled" in about:
        notes.append(
            f"NaN or infinite values in {_listed(about['spoiled'])}: correct them, or leave out "
            "the rows with NaN by nan_policy='omit'"
        )
    return notes


def _listed(names: tuple[Any, ...]) -> str:
    shown = [str(x) if str(x).isprintable() else repr(str(x)) for x in names[:8]]
    return ", ".join(shown + ["..."] * (len(names) > 8))
