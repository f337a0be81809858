"""scikit-learn's regression scores, with its arguments, return types and errors."""

import functools
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
import sklearn.metrics
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import explained_variance_score as _their_explained_variance
from sklearn.metrics import r2_score as _their_r2

from ._backends import NUMPY, library_of
from ._base.types import Array
from ._dispatch.summaries import summarize
from ._inputs import containers, pairing
from ._inputs.arguments import prepare
from ._stats import reports

__all__ = ["explained_variance_score", "r2_score"]

_AVERAGES = ("raw_values", "uniform_average", "variance_weighted")
_NUMBER = re.compile(r"u?int(8|16|32|64)|float(16|32|64)")


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """`1 - rss / tss`, as `sklearn.metrics.r2_score`.

    Args:
        y_true: The target, of shape `(n,)` or `(n, outputs)`.
        y_pred: The predictions, paired with the target by position.
        sample_weight: Not negative, of shape `(n,)`.
        multioutput: "raw_values" for each output's score; else how to average them:
            "uniform_average", "variance_weighted", or a weight for each.
        force_finite: Score a constant target 1 or 0, in place of NaN or -inf.

    Returns:
        A float, or an array for "raw_values". For a single sample, NaN, with a warning.

    Raises:
        ValueError: Where scikit-learn does, for a negative weight, and for arguments that have the
            same labels in another order.
        TypeError: Where scikit-learn does.

    Examples:
        >>> import sumsq.sklearn
        >>> print(sumsq.sklearn.r2_score([1, 2, 3, 4], [1, 2, 3, 5]))
        0.8
    """
    return _score(_their_r2, y_true, y_pred, sample_weight, multioutput, force_finite)


def explained_variance_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """`1 - var(y_true - y_pred) / var(y_true)`, as `sklearn.metrics.explained_variance_score`.

    Unlike that, it does not call the wrong prediction of a single sample perfect.

    Args:
        y_true: The target, of shape `(n,)` or `(n, outputs)`.
        y_pred: The predictions, paired with the target by position.
        sample_weight: Not negative, of shape `(n,)`.
        multioutput: "raw_values" for each output's score; else how to average them:
            "uniform_average", "variance_weighted", or a weight for each.
        force_finite: Score a constant target 1 or 0, in place of NaN or -inf.

    Returns:
        A float, or an array for "raw_values". For a single, wrong sample, NaN, with a warning.

    Raises:
        ValueError: Where scikit-learn does, for a negative weight, and for arguments that have the
            same labels in another order.
        TypeError: Where scikit-learn does.

    Examples:
        >>> import sumsq.sklearn
        >>> print(sumsq.sklearn.explained_variance_score([1, 2, 3, 4], [1, 2, 3, 5]))
        0.85
    """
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
    given = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weights}
    pairing.check_order_only(given)
    options = {"multioutput": multioutput, "force_finite": force_finite}
    ask = functools.partial(_ask, theirs, **given, **options)
    report = reports.FVU_SQUARES if theirs is _their_r2 else reports.DECOMPOSITION
    try:
        target, pred, own = (_plain(name, x, beside=y_pred) for name, x in given.items())
        call = prepare({"y_true": target, "y_pred": pred}, "auto", own, None, "propagate")
        squares = call.library.all_to_host(summarize(call, report)) or {}
    except TypeError:  # text or times, of which scikit-learn takes some for numbers
        return ask()
    except ValueError as error:
        ask()
        raise ValueError(re.sub(r"\bweights\b", "sample_weight", str(error))) from None
    if call.operands["y_true"].shape[0] < 2:
        return ask()
    unexplained = squares["residual"]
    if theirs is not _their_r2:  # weights may leave one sample, whose error has no variance
        unexplained = np.where(squares["count"] == 1, unexplained, squares["var_e"])
    unexplained, variance = np.atleast_1d(unexplained, squares["total"])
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
            return _as_theirs(theirs, scores, y_true, y_pred, weights)
        else:
            shares = variance if multioutput == "variance_weighted" and variance.any() else None
        return float(
            scores.sum() / len(scores) if shares is None else np.average(scores, 0, shares)
        )


def _ask(theirs: Callable[..., Any], y_true: Any, y_pred: Any, **others: Any) -> Any:
    """Their score, unless it calls a lone wrong prediction perfect."""
    score = theirs(y_true, y_pred, **others)
    is_lone = theirs is not _their_r2 and np.shape(y_true)[0] == 1
    if not is_lone or sklearn.metrics.mean_absolute_error(y_true, y_pred) == 0:
        return score
    message = "Explained variance is not well-defined with less than two samples."
    warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    return math.nan


def _plain(name: str, x: Any, beside: Any) -> Any:
    """Without labels, and on the host unless it is with `beside`: scikit-learn follows y_pred."""
    x = containers.without_labels(name, x) if containers.has_labels(x) else x
    library = library_of(x)
    return x if library in (NUMPY, library_of(containers.unwrapped(beside))) else library.to_host(x)


@functools.cache
def _their_dtype(theirs: Callable[..., Any], *names: str | None) -> Any:
    """The dtype of the scores for arguments of these dtypes, which differs between releases."""
    y_true, y_pred, weights = (
        None if name is None else np.array([1, 2], name) if _NUMBER.fullmatch(name) else [1, 2]
        for name in names
    )
    return theirs(y_true, y_pred, sample_weight=weights, multioutput="raw_values").dtype


def _as_theirs(
    theirs: Callable[..., Any], scores: Array, y_true: Any, y_pred: Any, weights: Any
) -> Array:
    """In scikit-learn's dtype; in the library of the arguments only if scikit-learn dispatches."""
    names = [
        None if x is None else str(getattr(x, "dtype", "")).lower().rpartition(".")[2]
        for x in (y_true, y_pred, weights)
    ]
    dtype = _their_dtype(theirs, *names)
    if not (
        sklearn.get_config()["array_api_dispatch"] and array_api_compat.is_array_api_obj(y_pred)
    ):
        return scores.astype(dtype)
    return library_of(y_pred).from_host(scores.astype(dtype))
