"""The definitions in exact rational arithmetic, and the accuracy that is promised against them."""

import math
from fractions import Fraction

import numpy as np

_fractions = np.frompyfunc(Fraction, 1, 1)


def _divide(a, b):
    return a / b if b else math.inf if a > 0 else -math.inf if a < 0 else math.nan


def _round(x):
    try:
        return float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def _or_zero(a, b):
    return a / b if b else Fraction(0)


def decompose(
    y, pred, *, working=np.float64, axis=0, weights=None, where=None, baseline=None, pooled=False
):
    """Every attribute, rounded once. `weights`, `where` and `baseline` broadcast against `y`."""
    keep = np.ones(y.shape, bool) if where is None else np.broadcast_to(where, y.shape) != 0
    if weights is not None:
        keep = keep & (np.asarray(weights, working) != 0)

    def rational(x):
        return _fractions(np.where(keep, np.asarray(x).astype(working), 0).astype(float))

    def total(x):
        return np.sum(w * x, axis=axis, keepdims=True)

    def centred(x):
        return x - or_zero(total(x), weight)

    divide, or_zero = np.frompyfunc(_divide, 2, 1), np.frompyfunc(_or_zero, 2, 1)
    y, pred, w = rational(y), rational(pred), rational(1 if weights is None else weights)
    weight, error = total(1), y - pred
    if baseline is None:
        b = or_zero(total(y), weight)
    else:
        b = rational(baseline)
        if np.shape(baseline) == y.shape:
            y, pred, b = y - b, pred - b, 0
    dy, dp, de = centred(y), centred(pred), centred(error)
    sums = {
        "n": np.sum(rational(1), axis=axis, keepdims=True),
        "weight": weight,
        "tss": total((y - b) ** 2),
        "ess": total((pred - b) ** 2),
        "rss": total(error**2),
        "cross": 2 * total(error * (pred - b)),
        "yy": total(dy**2),
        "ee": total(de**2),
        "correlated": or_zero(total(dy * dp) ** 2, total(dp**2)),
        "scale": or_zero(total(de * dp) ** 2, total(dp**2)),
    }
    sums = {name: np.squeeze(x, axis) for name, x in sums.items()}
    if pooled:
        sums = {name: np.sum(x, None if pooled is True else pooled) for name, x in sums.items()}
    yy, ee, correlated, scale = (sums.pop(k) for k in ("yy", "ee", "correlated", "scale"))
    tss, rss = sums["tss"], sums["rss"]
    with np.errstate(all="ignore"):
        found = sums | {
            "fvu": divide(rss, tss),
            "r2": 1 - divide(rss, tss),
            "r2_ess": divide(sums["ess"], tss),
            "r2_corr": divide(correlated, yy),
            "explained_variance": 1 - divide(ee, yy),
            "mse": divide(rss, sums["weight"]),
            "variance": divide(tss, sums["weight"]),
            "fvu_bias": divide(rss - ee, tss),
            "fvu_scale": divide(scale, tss),
            "fvu_noise": divide(ee - scale, tss),
        }
        rounded = {name: np.vectorize(_round, [float])(x) for name, x in found.items()}
        return rounded | {"rmse": np.sqrt(rounded["mse"])}


def signed(y, pred, weights=None):
    """The attributes that cannot be pooled, of one output. Only the roots are rounded."""
    y, pred = _fractions(y.astype(float)), _fractions(pred.astype(float))
    w = _fractions(np.ones(len(y)) if weights is None else weights.astype(float))
    mean_y, mean_p = (np.sum(w * x) / np.sum(w) for x in (y, pred))
    dy, dp = y - mean_y, pred - mean_p
    yy, pp, yp = np.sum(w * dy * dy), np.sum(w * dp * dp), np.sum(w * dy * dp)
    r = math.copysign(math.sqrt(_or_zero(yp * yp, yy * pp)), yp)
    kge = 1 - math.hypot(r - 1, math.sqrt(pp / yy) - 1, mean_p / mean_y - 1)
    return {"mean_error": float(mean_y - mean_p), "correlation": r, "kge": kge}


def assert_close(actual, expected, tolerance, scale=None, name=""):
    """Within `tolerance * scale`, by default relative. What is not finite must be the same."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape, name
    bound = tolerance * np.abs(expected if scale is None else scale)
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        near = np.isfinite(expected) & (np.abs(actual - expected) <= bound)
    assert np.all(same | near), f"{name}: {actual!r} is not {expected!r} within {bound!r}"


def assert_accurate(actual, expected, tolerance):
    """The promised bounds on the sums and on FVU, and those that follow for the other ratios."""
    fvu = expected["fvu"]
    for name in ("n", "weight", "tss", "rss", "fvu", "mse", "variance", "rmse"):
        assert_close(actual[name], expected[name], tolerance, name=name)
    for name in ("ess", "cross"):
        assert_close(
            actual[name], expected[name], tolerance, expected["tss"] + expected["rss"], name
        )
    assert_close(actual["r2"], expected["r2"], tolerance, 1 + fvu, "r2")
    assert_close(actual["r2_corr"], expected["r2_corr"], tolerance, 1, "r2_corr")
    finite = np.isfinite(fvu)
    scales = {
        "r2_ess": 1 + fvu,
        "fvu_bias": fvu,
        "fvu_scale": fvu,
        "fvu_noise": fvu,
        "explained_variance": 2 - expected["explained_variance"],
    }
    for name, scale in scales.items():
        defined = finite & np.isfinite(scale)
        assert_close(
            actual[name][defined],
            expected[name][defined],
            tolerance,
            np.asarray(scale)[defined],
            name,
        )
    for name in ("fvu_bias", "fvu_scale", "fvu_noise"):
        assert np.all(actual[name][finite] >= 0), name


def assert_only_fvu(actual, expected, tolerance):
    """Of a state that had only the moments behind FVU: all else is NaN."""
    known = ("weight", "tss", "rss", "fvu", "r2", "mse", "variance", "rmse")
    for name, x in actual.items():
        wanted = expected[name] if name in known else expected[name] * math.nan
        assert_close(x, wanted, tolerance, name=name)


def check(xp, y, pred, **options):
    """Compare `decompose` and `fvu` with exact arithmetic."""
    expected = decompose(y, pred, working=xp.working, **options)
    assert_accurate(xp.decompose(y, pred, **options), expected, xp.tolerance)
    assert_close(xp.fvu(y, pred, **options), expected["fvu"], xp.tolerance, name="sumsq.fvu")
