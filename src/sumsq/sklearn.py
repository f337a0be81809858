"""scikit-learn's regression scores, with its arguments, return types and errors."""

import functools
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
import sklearn.metrics
from sklearn.metrics import explained_variance_score as _their_explained_variance
from sklearn.metrics import r2_score as _their_r2

from ._core import reports
from ._inputs.arguments import prepare
from ._libraries import NUMPY, library_of
from ._routes.summarize import summarize
from ._types import Array

__all__ = ["explained_variance_score", "r2_score"]

_AVERAGES = ("raw_values", "uniform_average", "variance_weighted")


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """As `sklearn.metrics.r2_score`."""
    return _score(_their_r2, y_true, y_pred, sample_weight, multioutput, force_finite)


def explained_variance_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """As `sklearn.metrics.explained_variance_score`."""
    return _score(
        _their_explained_variance, y_true, y_pred, sample_weight, multioutput, force_finite
    )


def _score(
    theirs: Callable[..., Any],
    y_true: Any,
    y_pred: Any,
    weights: Any,
    multioutput: Any,
    force_finite: bool,
) -> Any:
    """Whatever is in doubt goes to scikit-learn first, so that any error is its own."""
    options = {"multioutput": multioutput, "force_finite": force_finite}
    ask = functools.partial(theirs, y_true, y_pred, sample_weight=weights, **options)
    report, part, whole = (
        (reports.FVU_SQUARES, "residual", "total")
        if theirs is _their_r2
        else (reports.DECOMPOSITION, "var_e", "var_y")
    )
    # As in scikit-learn, the others follow y_pred.
    target, own = (
        x if library_of(x) in (NUMPY, library_of(y_pred)) else library_of(x).to_host(x)
        for x in (y_true, weights)
    )
    try:
        call = prepare({"y_true": target, "y_pred": y_pred}, "auto", own, None, "propagate")
        squares = call.library.all_to_host(summarize(call, report)) or {}
    except TypeError:  # text or times, of which scikit-learn takes some for numbers
        return ask()
    except ValueError:
        ask()
        raise
    if call.operands["y_true"].shape[0] < 2:
        return ask()
    unexplained, variance = np.atleast_1d(squares[part], squares[whole])
    is_usual = np.isfinite(unexplained + variance).all() and variance.size > 0
    if weights is not None:  # a weight of 0 would hide a NaN
        own = call.operands["weights"]
        is_usual = is_usual and own.shape == call.operands["y_true"].shape[:1]
        is_usual = is_usual and bool(library_of(own).xp.all(own != 0))
    if not is_usual:
        with np.errstate(all="ignore"):
            ask()
    if not (
        isinstance(multioutput, str) and multioutput in _AVERAGES and type(force_finite) is bool
    ):
        like = np.arange(2.0 * len(variance)).reshape(2, -1)
        if library_of(multioutput) is not NUMPY:
            multioutput = library_of(multioutput).to_host(multioutput)
        theirs(like, like, multioutput=multioutput, force_finite=force_finite)

    with np.errstate(all="ignore"):
        scores = 1 - unexplained / variance
        if force_finite:
            scores = np.where(unexplained == 0, 1.0, np.where(variance == 0, 0.0, scores))
        if not isinstance(multioutput, str):
            shares = multioutput
        elif multioutput == "raw_values":
            return _as_theirs(scores, y_pred, y_true, weights)
        else:
            shares = variance if multioutput == "variance_weighted" and variance.any() else None
        return float(
            scores.sum() / len(scores) if shares is None else np.average(scores, 0, shares)
        )


def _as_theirs(scores: Array, y_pred: Any, *others: Any) -> Array:
    """In the widest float among the arguments; in their library only if scikit-learn dispatches."""
    names = {str(getattr(x, "dtype", "")).lower().removeprefix("torch.") for x in (y_pred, *others)}
    dtype = max(names & {"float16", "float32", "float64"}, default="float64")
    if not (
        sklearn.get_config()["array_api_dispatch"] and array_api_compat.is_array_api_obj(y_pred)
    ):
        return scores.astype(dtype)
    return library_of(y_pred).from_host(scores.astype(dtype))
