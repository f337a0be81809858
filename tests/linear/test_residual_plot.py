"""`plot.residuals`."""

import numpy as np
import pytest

figure, plot = pytest.importorskip("matplotlib.figure"), pytest.importorskip("sumsq.plot")


def test_points_of_the_samples_that_count():
    y, pred = np.uint8([1, 2, 3, 9]), np.uint8([2, 2, 1, 0])
    ax = plot.residuals(y, pred, where=y < 9, ax=figure.Figure().subplots())
    assert ax.collections[0].get_offsets().tolist() == [[2, -1], [2, 0], [1, 2]]


def test_many_points_are_a_density():
    pred = np.linspace(100, 200, 20_000)
    ax = plot.residuals(pred + np.resize([1, 3], 20_000), pred, ax=figure.Figure().subplots())
    assert ax.images[0].get_array().sum() == 20_000
    assert ax.images[0].get_extent() == pytest.approx([96, 204, -0.12, 3.12])
