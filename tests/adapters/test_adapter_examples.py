"""The examples in the docstrings of the adapters and of `Decomposition`."""

import doctest
import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("_decomposition", "xarray"),
        ("plot", "matplotlib"),
        ("sklearn", "sklearn"),
        pytest.param("flax", "flax", marks=pytest.mark.backend("jax")),
        pytest.param("torchmetrics", "torchmetrics", marks=pytest.mark.backend("torch")),
        pytest.param("_torch_metric", "torchmetrics", marks=pytest.mark.backend("torch")),
    ],
)
def test_docstring_examples(name, needs, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip(needs)
    outcome = doctest.testmod(importlib.import_module(f"sumsq.{name}"))
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0
