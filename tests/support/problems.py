"""Hard inputs, for Hypothesis to combine."""

import numpy as np
from hypothesis import strategies as st

TARGETS = ("normal", "heavy-tailed", "first-is-outlier", "near-constant", "constant", "trend")
MODELS = ("good", "near-perfect", "perfect", "constant", "terrible", "biased", "far-off", "shrunk")
WEIGHTS = (None, "uniform", "wild", "light-first", "with-zeros", "tiny", "huge")
JUNK = (np.nan, np.inf, -np.inf, -999.0, 1e30)


def make(seed, shape, working, target, model, offset=0.0, scale=1.0, weights=None, kept=None):
    """`y`, `pred` and options, in the working float, with junk in the samples that are left out."""
    rng = np.random.default_rng(seed)
    eps, n = np.finfo(working).eps, shape[0]
    per_row = (n,) + (1,) * (len(shape) - 1)
    noise, z = rng.standard_normal((2, *shape))
    if target == "heavy-tailed":
        z = rng.standard_cauchy(shape).clip(-1e4, 1e4)
    elif target == "first-is-outlier":
        z[0] = 1e4
    elif target == "trend":
        z = np.broadcast_to(np.exp(-np.arange(n) * 20 / n).reshape(per_row), shape)
    y = ((offset + z) * scale).astype(working)
    if target in ("constant", "near-constant"):
        y[...] = (offset + 0.1) * scale
    if target == "near-constant":
        y[rng.integers(n)] *= 1 + eps
    pred = {
        "good": y + 0.3 * scale * noise,
        "near-perfect": y + 30 * eps * scale * noise,
        "perfect": y,
        "constant": np.full(shape, (offset + 0.3) * scale),
        "terrible": y + 1e4 * scale * noise,
        "biased": y + scale * (1e3 + noise),
        "far-off": np.full(shape, 1e7 * scale),
        "shrunk": (offset + 1e-3 * z) * scale,
    }[model].astype(working)

    options, keep = {}, np.ones(shape, bool)
    if weights:
        w = 10 ** rng.uniform(-6, 6, per_row) if weights == "wild" else 0.1 + rng.random(per_row)
        w[0] *= 1e-12 if weights == "light-first" else 1
        w *= rng.random(per_row) < 0.6 if weights == "with-zeros" else 1
        w *= {"tiny": 1e-6, "huge": 1e6}.get(weights, 1)
        options["weights"] = w.astype(working)
        keep &= w != 0
    if kept is not None:
        options["where"] = rng.random(shape) < kept
        keep &= options["where"]
    y, pred = (np.where(keep, x, rng.choice(JUNK, shape).astype(working)) for x in (y, pred))
    return y, pred, options


def problems(working, shapes):
    """Scales keep the deviations, an ulp and an outlier included, within the promised range."""
    is_double = working is np.float64
    return st.builds(
        make,
        seed=st.integers(0, 2**16),
        shape=st.sampled_from(shapes),
        working=st.just(working),
        target=st.sampled_from(TARGETS),
        model=st.sampled_from(MODELS),
        offset=st.sampled_from([0.0, 3.0, -1e4, 1e6] + ([1.7e9, 1e15] if is_double else [])),
        scale=st.sampled_from([1.0, 1e-120, 1e120] if is_double else [1.0, 1e-3, 1e4]),
        weights=st.sampled_from(WEIGHTS),
        kept=st.sampled_from([None, 0.8, 0.1]),
    )
