"""Plots, and tables in HTML."""

import io
from xml.etree import ElementTree

import exact
import numpy as np
import pytest
from backends import only
from exact import assert_close

import sumsq

HOSTILE = ["<script>&amp;", r"$\oops$", "_hidden"]
Y = np.random.default_rng(0).standard_normal((50, 3)).astype(np.float32)
PRED = Y * np.float32([0.5, 3, -1]) + np.roll(Y, 1, 0) / 4 + np.float32([0, 0, 2])

every_library = only("numpy", "dask", "jax32", "torch-autograd", "cupy", "torch-cuda")


@pytest.fixture
def plot():
    pytest.importorskip("matplotlib").use("agg")
    import sumsq.plot

    yield sumsq.plot
    sumsq.plot.plt.close("all")


@pytest.fixture
def frame():
    return pytest.importorskip("pandas").DataFrame(Y, columns=HOSTILE)


def points(ax):
    """Rows of (predicted, observed), for each colour."""
    return [np.asarray(collection.get_offsets()) for collection in ax.collections]


def title_of(expected):
    return f"FVU {expected['fvu']:.3g}, R² {expected['r2']:.3g}"


@every_library
def test_few_pairs_are_points(xp, plot):
    y = np.where(np.arange(50) == 0, np.float32("nan"), Y[:, 0])
    ax = xp.call(plot.fit, y, PRED[:, 0], nan_policy="omit")
    assert_close(points(ax)[0], np.column_stack([PRED[1:, 0], y[1:]]), 0)
    assert ax.get_title() == title_of(exact.decompose(y[1:], PRED[1:, 0]))


def test_a_model_gains_nothing_by_not_answering(plot):
    ax = plot.fit([1, 2, 3, 4], [1, 2, 3, np.nan], nan_policy="omit")
    assert ax.get_title() == "FVU nan, R² nan\n1 of 4 pairs cannot be drawn"


def test_an_imperfect_model_does_not_read_as_perfect(plot):
    assert plot.fit([0, 2000], [0, 2001]).get_title() == "FVU 5e-07, R² 0.9999995"


@every_library
def test_only_samples_that_count_are_drawn(xp, plot):
    weights, where = np.float32(np.arange(50) % 4), np.int32(np.arange(50) < 40)
    options = {"weights": weights, "where": where, "baseline": 3.0}
    ax = xp.call(plot.fit, Y[:, 0], PRED[:, 0], **options)
    counts = weights * where > 0
    assert_close(points(ax)[0], np.c_[PRED[:, 0], Y[:, 0]][counts], 0)
    sizes = ax.collections[0].get_sizes()
    assert_close(sizes / sizes[0], weights[counts], 1e-12)
    expected = exact.decompose(Y[:, 0], PRED[:, 0], **options)
    assert ax.get_title() == title_of(expected) + "\nagainst the baseline"


def test_masked_values_and_a_forecast(plot):
    y, forecast = np.ma.masked_equal([1, 2, -999, 7], -999), np.array([0, 3, 3, 3])
    ax = plot.fit(y, [1, 3, 0, 6], baseline=forecast)
    assert points(ax)[0].tolist() == [[1, 1], [0, -1], [3, 4]]
    assert ax.get_title().startswith(f"FVU {2 / 18:.3g},")
    assert "less the baseline" in ax.get_xlabel()


def test_the_score_follows_the_sample_axes_wherever_they_lie(plot):
    y, pred = (x.reshape(5, 10, 3) + np.float32([0, 100, 200]) for x in (Y, PRED))
    title = title_of(exact.decompose(y, pred, axis=(0, 1), pooled=True)) + ", pooled"
    centred = np.stack([x - y.mean((0, 1), float) for x in (pred, y)], -1).reshape(-1, 2)
    for order, axis in (((0, 1, 2), (0, 1)), ((0, 2, 1), (0, 2))):
        swapped = y.transpose(order), pred.transpose(order)
        with pytest.raises(ValueError, match="which axes hold samples"):
            plot.fit(*swapped)
        ax = plot.fit(*swapped, axis=axis, pooled=True)
        assert ax.get_title() == title
        assert_close(points(ax)[0], centred, 1e-12, 100)


@pytest.mark.parametrize("as_groups", [False, True])
def test_series_in_different_units_are_drawn_each_in_its_own(plot, as_groups):
    y, pred = (x * [1e-3, 1, 1e3] + [0, 1e5, 0] for x in (Y, PRED))
    r2 = exact.decompose(y, pred)["r2"]
    if as_groups:
        ax = plot.fit(y.ravel(), pred.ravel(), groups=np.tile([0, 1, 2], 50))
    else:
        ax = plot.fit(y, pred)
    standardised = np.stack([(x - y.mean(0)) / y.std(0) for x in (pred, y)]).T
    assert_close(points(ax), standardised, 1e-9, 1)
    assert "standardised" in ax.get_xlabel()
    assert [t.get_text() for t in ax.get_legend().texts] == [
        f"{k}: R² {x:.3g}" for k, x in enumerate(r2)
    ]
    assert f"from {r2.min():.3g} to {r2.max():.3g}" in ax.get_title()


def test_outputs_that_share_a_score_share_a_scale(plot):
    y, pred = (np.float64(x[:48]).reshape(24, 2, 3) * [1, 10, 100] for x in (Y, PRED))
    ax = plot.fit(y, pred, axis=0, pooled=(-1,))
    for k, drawn in enumerate(points(ax)):
        share = np.sum((drawn[:, 0] - drawn[:, 1]) ** 2) / np.sum(drawn[:, 1] ** 2)
        assert_close(share, exact.decompose(y[:, k], pred[:, k], pooled=True)["fvu"], 1e-12)


def test_dimensions_are_named_as_in_decompose(plot):
    xr = pytest.importorskip("xarray")
    y, pred = (xr.DataArray(x.reshape(5, 10, 3), dims=("lat", "time", "lon")) for x in (Y, PRED))
    area = xr.DataArray(np.arange(5.0), dims="lat")
    expected = exact.decompose(
        y.values, pred.values, axis=1, weights=area.values[:, None, None], pooled=True
    )
    for dims in (y.dims, y.dims[::-1]):
        pair = y.transpose(*dims), pred.transpose(*dims)
        ax = plot.fit(*pair, axis="time", weights=area, pooled=True)
        assert ax.get_title() == title_of(expected) + ", pooled"
        assert len(points(ax)[0]) == 120


def test_a_constant_output_is_counted_in_the_title(plot):
    title = plot.fit(np.c_[Y[:, :2], np.full(50, 0.1)], PRED).get_title()
    assert title.endswith("undefined scores: 1\n50 of 150 pairs cannot be drawn")


def test_millions_of_pairs_are_a_density(plot):
    pred = np.tile(np.uint8([0, 0, 0, 200]), 500_000)
    ax = plot.fit(np.full_like(pred, 200), pred, ax=plot.plt.subplots()[1])
    counts = ax.images[0].get_array()
    assert not ax.collections
    assert counts.compressed().tolist() == [1_500_000, 500_000]
    assert counts[-10:, :10].sum() == 1_500_000  # observed high, predicted low
    weighted = plot.fit(np.full_like(pred, 200), pred, weights=np.where(pred, 3, 1))
    assert_close(weighted.images[0].get_array().compressed(), [1e6, 1e6], 1e-9)


@every_library
def test_the_bars_are_true_to_scale(xp, plot):
    """The second output has a negative cross term, and the third an FVU above 1."""
    ax, expected = plot.parts(xp.call(sumsq.decompose, Y, PRED)), exact.decompose(Y, PRED)
    assert expected["cross"][1] < 0 < expected["fvu"][2] - 1
    first = {"R²": expected["r2"]} | {k: expected[f"fvu_{k}"] for k in ("bias", "scale", "noise")}
    second = {"ESS": expected["r2_ess"], "cross": expected["cross"] / expected["tss"]}
    containers = iter(ax.containers)
    for lane, end in ((first, np.ones(3)), (second, expected["r2"])):
        start = np.zeros(3)
        for (name, width), bars in zip(lane.items(), containers, strict=False):
            assert bars.get_label().startswith(name)
            assert_close([(b.get_x(), b.get_width()) for b in bars], np.c_[start, width], 1e-4, 1)
            assert [bool(bar.get_hatch()) for bar in bars] == list(width < 0)
            start = start + width
        assert_close(start, end, 1e-9)
    r2, ess = ax.containers[0][0], ax.containers[4][0]
    assert r2.get_y() < ess.get_y()  # and the axis points down
    assert r2.get_height() > 4 * ess.get_height()
    assert ax.get_xlim()[0] < expected["r2"].min() < expected["r2_ess"].max() < ax.get_xlim()[1]


def test_undefined_and_very_many_outputs(plot):
    ax = plot.parts(sumsq.decompose([1, 1], [1, 2]))
    assert not ax.patches
    assert ax.get_yticklabels()[0].get_text() == "FVU inf, R² -inf"
    y = np.tile(Y[:, :1], 5000)
    ax = plot.parts(sumsq.decompose(y, y + np.arange(5000)))
    assert ax.get_yticklabels()[-1].get_text().startswith("4999: FVU")
    assert "of 5,000" in ax.get_xlabel()


def test_labels_stay_text_in_plots(plot, frame):
    points, bars = plot.fit(frame, PRED), plot.parts(sumsq.decompose(frame, PRED))
    single = plot.fit(frame[HOSTILE[1]], PRED[:, 1])
    assert [text.get_text().split(":")[0] for text in points.get_legend().texts] == HOSTILE
    assert [text.get_text().split("\n")[0] for text in bars.get_yticklabels()] == HOSTILE
    for ax in (points, bars, single):
        ax.figure.savefig(io.BytesIO())  # as TeX, the label would raise


def test_bad_arguments(plot):
    with pytest.raises(ValueError, match="nothing to draw"):
        plot.fit([np.nan], [1])
    with pytest.raises(TypeError, match="decompose"):
        plot.parts(sumsq.moments(Y, PRED))
    with pytest.raises(ValueError, match="nothing to draw"):
        plot.fit(Y, PRED, where=np.zeros(50, bool))
    with pytest.raises(ValueError, match="nothing to draw"):
        plot.parts(sumsq.decompose(Y[:, :0], PRED[:, :0]))
    with pytest.raises(ValueError, match="weights"):
        plot.fit(Y, PRED, weights=-np.ones(50))
    assert not plot.plt.get_fignums()


def test_ess_is_never_called_explained(plot):
    """The third output is worse than the mean, and its ESS is five times its TSS."""
    for d in (sumsq.decompose(Y, PRED), sumsq.decompose(Y[:, 2], PRED[:, 2])):
        legend = " ".join(text.get_text() for text in plot.parts(d).get_legend().texts)
        for text in (str(d), d._repr_html_(), legend):
            assert "explained" not in text
            assert "spread of" in text


def cells(result):
    root = ElementTree.fromstring(result._repr_html_())
    return [[cell.text or "" for cell in row] for row in root.iter("tr")]


def test_html_has_the_text_s_cells_with_labels_escaped(frame):
    by_group = sumsq.decompose(Y[:, 0], PRED[:, 0], groups=(HOSTILE * 17)[:50])
    for result in (
        sumsq.decompose(frame, PRED),
        by_group,
        sumsq.ols(frame, PRED[:, 0]),
        sumsq.anova(frame, np.arange(50) % 2),
    ):
        rows = cells(result)
        assert set(HOSTILE) <= {row[0] for row in rows}
        lines = [line.split() for line in str(result).splitlines()]
        assert all(" ".join(row).split() in lines for row in rows)
    assert cells(sumsq.decompose([1, 2, 3, 4], [1, 2, 3, 5]))[4][:2] == ["fvu", "0.2"]


def test_thousands_of_outputs_are_shortened():
    y = np.tile(Y, 2000)
    rows = cells(sumsq.decompose(y, y + 1))
    assert len(rows) == 22
    assert ["... 5980 more outputs"] in rows
    assert rows[-1][0] == "5999"
