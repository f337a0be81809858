"""Large inputs of small integers, whose sums are exact in int64."""

import numpy as np
from exact import assert_close


def integers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(0, 10, shape, np.int8).astype(dtype)


def assert_sums(xp, y, pred, axis, weights=None, where=None, pooled=False):
    """Against sums of small integers, which are exact."""
    w = np.broadcast_to(1 if weights is None else weights, y.shape).astype(np.int64)
    w = w * (True if where is None else where)
    a, b = y.astype(np.int64), pred.astype(np.int64)
    weight, first, second, rss = (np.sum(w * x, axis) for x in (1, a, a * a, (a - b) ** 2))
    tss = (weight * second - first * first) / np.maximum(weight, 1)
    expected = {"n": np.sum(w > 0, axis), "weight": weight, "tss": tss, "rss": rss}
    found = xp.decompose(y, pred, axis=axis, weights=weights, where=where, pooled=pooled)
    for name, x in expected.items():
        if pooled:
            x = np.sum(x.astype(np.longdouble), None if pooled is True else pooled).astype(float)
        expected[name] = x
        assert_close(found[name], x, 1e-12, name=name)
    with np.errstate(all="ignore"):
        fvu = expected["rss"] / expected["tss"]
    assert_close(
        xp.fvu(y, pred, axis=axis, weights=weights, where=where, pooled=pooled), fvu, 1e-12
    )
