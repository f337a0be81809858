"""What the printed table of a `Fit` says about its samples and its errors."""

from typing import Any

import numpy as np

from .._base.types import Arrays


def kind_of_errors(about: dict[str, tuple[Any, ...]]) -> str:
    kind, *lags = about["errors"]
    if kind == "lags":
        return f"Newey-West, {lags[0]} lag{'s' * (lags[0] != 1)}"
    return "clustered" if kind == "clusters" else str(kind)


def notes_on(solution: Arrays, about: dict[str, tuple[Any, ...]]) -> list[str]:
    """For a solution on the host."""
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
