"""Scores of xarray Datasets, variable by variable."""

from collections.abc import Callable
from typing import Any

import xarray

_ARGUMENTS = (
    *("y_true", "y_pred", "axis", "weights", "where", "nan_policy"),
    *("groups", "num_groups", "baseline", "pooled"),
)


def by_variable(score: Callable[..., Any], *values: Any) -> Any:
    """A Dataset of the scores of the target's variables. Other Datasets are matched by name."""
    arguments = dict(zip(_ARGUMENTS, values, strict=True))
    names = list(arguments["y_true"].data_vars)
    datasets = {key: x for key, x in arguments.items() if isinstance(x, xarray.Dataset)}
    if "y_pred" not in datasets:
        raise TypeError(
            "y_true is a Dataset and y_pred is not: pass two Datasets, or one variable of y_true"
        )
    for key, dataset in datasets.items():
        if missing := [name for name in names if name not in dataset.data_vars]:
            raise ValueError(
                f"{key} lacks the variables {missing} of y_true: rename its own to match, or drop "
                f"them with y_true.drop_vars({missing})"
            )
    scores = {}
    for name in names:
        try:
            scores[name] = score(
                *[x[name] if key in datasets else x for key, x in arguments.items()]
            )
        except (TypeError, ValueError) as error:
            error.add_note(f"This concerns the variable {name!r}.")
            raise
    return xarray.Dataset(scores)
