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


@every_library
def test_few_pairs_are_points(xp, plot):
    y = np.where(np.arange(50) == 0, np.float32("nan"), Y[:, 0])
    ax = xp.call(plot.fit, y, PRED[:, 0])
    assert_close(ax.collections[0].get_offsets(), np.column_stack([PRED[1:, 0], y[1:]]), 0)
    assert f"FVU {exact.decompose(y[1:], PRED[1:, 0])['fvu']:.3g}," in ax.get_title()
    assert "1 of 50" in ax.get_title()


def test_millions_of_pairs_are_a_density(plot):
    pred = np.tile(np.uint8([0, 0, 0, 200]), 500_000)
    ax = plot.fit(np.full_like(pred, 200), pred, ax=plot.plt.subplots()[1])
    counts = ax.images[0].get_array()
    assert not ax.collections
    assert counts.compressed().tolist() == [1_500_000, 500_000]
    assert counts[-10:, :10].sum() == 1_500_000  # observed high, predicted low


@every_library
def test_the_bars_are_true_to_scale(xp, plot):
    """The second output has a negative cross term, and the third an FVU above 1."""
    ax, expected = plot.parts(xp.call(sumsq.decompose, Y, PRED)), exact.decompose(Y, PRED)
    assert expected["cross"][1] < 0 < expected["fvu"][2] - 1
    widths = [expected["r2_ess"], expected["cross"] / expected["tss"]]
    widths += [expected[f"fvu_{name}"] for name in ("bias", "scale", "noise")]
    start = np.zeros(3)
    for bars, width in zip(ax.containers, widths, strict=True):
        assert_close([(bar.get_x(), bar.get_width()) for bar in bars], np.c_[start, width], 1e-4, 1)
        assert [bool(bar.get_hatch()) for bar in bars] == list(width < 0)
        start = start + width
    assert_close(start, np.ones(3), 1e-9)
    assert ax.get_xlim()[0] < expected["r2"].min() < expected["r2_ess"].max() < ax.get_xlim()[1]


def test_undefined_and_very_many_outputs(plot):
    ax = plot.parts(sumsq.decompose([1, 1], [1, 2]))
    assert not ax.patches
    assert ax.get_yticklabels()[0].get_text() == "FVU inf"
    y = np.tile(Y[:, :1], 5000)
    ax = plot.parts(sumsq.decompose(y, y + np.arange(5000)))
    assert ax.get_yticklabels()[-1].get_text().startswith("4999\n")
    assert "of 5,000" in ax.get_xlabel()


def test_labels_stay_text_in_plots(plot, frame):
    points, bars = plot.fit(frame, PRED), plot.parts(sumsq.decompose(frame, PRED))
    single = plot.fit(frame[HOSTILE[1]], PRED[:, 1])
    assert [text.get_text() for text in points.get_legend().texts] == HOSTILE
    assert [text.get_text().split("\n")[0] for text in bars.get_yticklabels()] == HOSTILE
    for ax in (points, bars, single):
        ax.figure.savefig(io.BytesIO())  # as TeX, the label would raise


def test_bad_arguments(plot):
    with pytest.raises(ValueError, match="nothing to draw"):
        plot.fit([np.nan], [1])
    with pytest.raises(TypeError, match="decompose"):
        plot.parts(sumsq.moments(Y, PRED))
    assert not plot.plt.get_fignums()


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
