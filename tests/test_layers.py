"""Packages import one way."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import sumsq

SOURCE = Path(sumsq.__file__).parent
LAYERS = ["_base", "_backends", "_stats", "_inputs", "_engines", "_dispatch"]


def imports_of(file):
    """The packages and modules directly under sumsq that a file imports, at once or lazily."""
    text, package = (
        file.read_text(encoding="utf-8"),
        ".".join(file.relative_to(SOURCE.parent).parts[:-1]),
    )
    names = re.findall(r'imported\("(sumsq[\w.]+)"\)', text)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names}


@pytest.fixture(scope="module")
def graph():
    found = {}
    for file in SOURCE.rglob("*.py"):
        own = Path(file.relative_to(SOURCE).parts[0]).stem
        found.setdefault(own, set()).update(imports_of(file) - {own})
    return found


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(graph, layer):
    assert graph[layer] <= set(LAYERS[: LAYERS.index(layer)])
    assert graph[layer] or layer == "_base"


def test_there_is_no_circle_above_them(graph):
    import graphlib

    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
