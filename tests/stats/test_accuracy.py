"""The accuracy table, against exact arithmetic."""

import exact
import numpy as np
import problems
import pytest
from exact import assert_accurate, assert_close, check
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

# Few shapes, since JAX compiles for each.
SHAPES = [(37,), (21, 9)]


@given(data=st.data())
def test_hard_inputs(xp, data):
    y, pred, options = data.draw(problems.problems(xp.working, SHAPES))
    check(xp, y, pred, **options)


@given(data=st.data())
@pytest.mark.slow
def test_hard_inputs_in_batches(xp, data):
    y, pred, options = data.draw(problems.problems(xp.working, [(27, 2)]))
    first, *others = (
        xp.moments(y[part], pred[part], **{name: x[part] for name, x in options.items()})
        for part in data.draw(st.permutations([slice(0, 9), slice(9, 18), slice(18, 27)]))
    )
    expected = exact.decompose(y, pred, working=xp.working, **options)
    assert_accurate(xp.attributes(first.merge(*others).decompose()), expected, xp.tolerance)


@given(data=st.data())
def test_arbitrary_floats(xp, data):
    def floats(low, high):
        magnitudes = st.floats(2.0**low, 2.0**high, width=8 * np.dtype(xp.working).itemsize)
        return st.just(0.0) | magnitudes

    reach = 400 if xp.working is np.float64 else 12
    signed = floats(-reach, reach) | floats(-reach, reach).map(lambda x: -x)
    y, pred = (data.draw(arrays(xp.working, 11, elements=signed)) for _ in range(2))
    check(xp, y, pred, weights=data.draw(arrays(xp.working, 11, elements=floats(-10, 10))))


@pytest.mark.parametrize("target", problems.TARGETS)
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "light-first"}, {"kept": 0.003}],
    ids=["plain", "weighted", "sparse"],
)
def test_large_inputs_that_mislead_a_probe(xp, target, options):
    """Each sample is repeated in a run, so that sums round the same way again and again."""
    y, pred, options = problems.make(1, (700,), xp.working, target, "good", 1e4, **options)
    expected = exact.decompose(y, pred, working=xp.working, **options)
    for name in ("n", "weight", "tss", "ess", "rss", "cross"):
        expected[name] = 301 * expected[name]
    y, pred = np.repeat(y, 301), np.repeat(pred, 301)
    options = {name: np.repeat(x, 301) for name, x in options.items()}
    assert_accurate(xp.decompose(y, pred, **options), expected, xp.tolerance)
    assert_close(xp.fvu(y, pred, **options), expected["fvu"], xp.tolerance)


@pytest.mark.parametrize("period", [2, 64, 256])
def test_a_periodic_signal_in_step_with_the_probe(xp, period):
    y = np.where(np.arange(256) % period == 0, 1000.1, 0.3).astype(xp.working)
    expected = exact.decompose(y, y / 2, working=xp.working)["fvu"]
    for shift in (0, 128):
        tiled = np.roll(np.tile(y, 1024), shift)
        assert_close(xp.fvu(tiled, tiled / 2), expected, xp.tolerance)


def test_an_outlier_of_next_to_no_weight(xp):
    y, pred, _ = problems.make(2, (37,), xp.working, "near-constant", "good", 1e4)
    y[0] = 1e11
    check(xp, y, pred, weights=np.r_[1e-30, np.ones(36)])


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_ends_of_the_promised_range(xp, sign):
    scale = 10.0 ** (sign * (140 if xp.working is np.float64 else 12))
    for offset in (0.0, 1e5):
        y, pred, options = problems.make(
            3, (37,), xp.working, "normal", "good", offset, scale, "uniform"
        )
        check(xp, y, pred)
        check(xp, y, pred, **options)


@pytest.mark.parametrize("size", [37, 70_000])
@pytest.mark.parametrize("weight_sign", [-1, 1])
def test_scaling_the_weights_changes_no_ratio(xp, size, weight_sign):
    far, factor = (1e120, 2.0**900) if xp.working is np.float64 else (1e9, 2.0**90)
    for scale in (1 / far, 1.0, far):
        y, pred, options = problems.make(
            4, (37,), xp.working, "normal", "good", 100, scale, "uniform"
        )
        expected = exact.decompose(y, pred, working=xp.working, **options)["fvu"]
        y, pred, w = (np.tile(x, size // 37) for x in (y, pred, options["weights"]))
        w = w * xp.working(factor**weight_sign)
        assert_close(xp.fvu(y, pred, weights=w), expected, xp.tolerance)
        state = xp.moments(y, pred, weights=w)
        assert_close(
            xp.to_numpy(state.merge(state).decompose(pooled=True).fvu), expected, xp.tolerance
        )


def test_a_variance_out_of_range_gives_no_finite_ratio(xp):
    y, pred, _ = problems.make(5, (37,), np.float64, "normal", "good")
    is_double = xp.working is np.float64
    for exponent in (-170, -160, -155, 154.5, 160, 300) if is_double else (-25, -21, -19, 19.5, 30):
        scaled = [(x * 10.0**exponent).astype(xp.working) for x in (y, pred)]
        assert not np.isfinite(xp.fvu(*scaled))
        found = xp.decompose(*scaled)
        assert not any(
            np.isfinite(x) for name, x in found.items() if name.startswith(("fvu", "r2"))
        )


def test_a_prediction_s_variance_out_of_range_gives_no_correlation(xp):
    y = np.arange(4.0)
    for exponent in (-170, -150, 160) if xp.working is np.float64 else (-25, -17, 20):
        assert np.isnan(xp.decompose(y, y * 10.0**exponent)["r2_corr"])


def test_a_total_weight_that_overflows_in_a_merge_gives_nan(xp):
    y, weights = np.arange(2.0), np.full(2, np.finfo(xp.working).max / 3)
    merged = xp.moments(y, y + 1, weights=weights).merge(xp.moments(y + 9, y + 9, weights=weights))
    assert np.isnan(xp.attributes(merged.decompose())["fvu"])


@pytest.mark.parametrize("spoiled", [0, 1], ids=["target", "prediction"])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_sample_that_is_not_finite_spoils_its_output_alone(xp, spoiled, value):
    pair = problems.make(6, (21, 9), xp.working, "normal", "good")[:2]
    expected = exact.decompose(*pair, working=xp.working)["fvu"]
    pair[spoiled][0, 0] = pair[spoiled][5, 1] = value
    for fvu in (xp.fvu(*pair), xp.to_numpy(xp.moments(*pair).decompose().fvu)):
        assert np.isnan(fvu[:2]).all() if np.isnan(value) else not np.isfinite(fvu[:2]).any()
        assert_close(fvu[2:], expected[2:], xp.tolerance)


@pytest.mark.parametrize(
    ("true", "predicted"),
    [
        ("bool", "bool"),
        ("uint8", "int8"),
        ("int16", "uint16"),
        ("int32", "uint32"),
        ("int64", "uint64"),
        ("float16", "float32"),
        ("bfloat16", "float16"),
    ],
)
def test_dtypes_over_their_whole_range(xp, true, predicted):
    rng = np.random.default_rng(7)

    def draw(name):
        if "int" in name:
            name = name.replace("64", "32") if xp.working is np.float32 else name
            return rng.integers(np.iinfo(name).min, np.iinfo(name).max, 37, name, endpoint=True)
        dtype = pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name
        return (rng.uniform(-6e4, 6e4, 37) * (rng.random(37) < 0.5)).astype(dtype)

    check(xp, draw(true), draw(predicted))
