"""Every cell of the manual's support table."""

import re

import exact
import numpy as np
import pytest
from backends import BACKENDS
from exact import assert_close
from shared import ROOT

import sumsq

ROWS = {
    "NumPy": "numpy",
    "Dask": "dask",
    "JAX, CPU": "jax32",
    "JAX, CUDA": "jax32",
    "PyTorch, CPU": "torch",
    "PyTorch, CUDA": "torch-cuda",
    "CuPy": "cupy",
    "array-api-strict": "strict32",
}
Y, PRED, LABELS = np.float32([1, 2, 3, 6]), np.float32([2, 2, 4, 6]), np.array([0, 0, 1, 1])
EXACT = exact.decompose(Y, PRED)


def plotted(xp):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    from sumsq import plot

    ax = xp.call(plot.fit, Y, PRED, ax=Figure().subplots())
    return xp.asarray(np.array(ax.collections[0].get_offsets()[:, 1]))


def compiled(xp):
    if xp.family == "jax":
        return xp.call(pytest.importorskip("jax").jit(sumsq.fvu), Y, PRED)
    compile = pytest.importorskip("torch").compile
    return xp.call(compile(sumsq.fvu, fullgraph=True, backend="aot_eager"), Y, PRED)


FEATURES = {  # a use, and its answer
    "Scores": (lambda xp: xp.call(sumsq.decompose, Y, PRED).cross, EXACT["cross"]),
    "Moments": (lambda xp: xp.moments(Y, PRED).merge(xp.moments(Y, PRED)).decompose().tss, 28),
    "Groups": (lambda xp: xp.call(sumsq.fvu, Y, PRED, groups=LABELS, num_groups=2), [2, 2 / 9]),
    "Least squares": (lambda xp: xp.call(sumsq.ols, PRED, Y).anova.r2, EXACT["r2_corr"]),
    "Ridge": (lambda xp: xp.call(sumsq.ridge, PRED[:, None], Y, [1.0], folds=2).coef, [1.0]),
    "ANOVA": (lambda xp: xp.call(sumsq.anova, Y, LABELS, num_groups=2).f, 9 / (5 / 2)),
    "Intervals": (lambda xp: xp.call(sumsq.interval, Y, PRED).estimate, EXACT["fvu"]),
    "Plots": (plotted, Y),
    "Gradients": (lambda xp: xp.asarray(xp.gradients(sumsq.fvu, Y, PRED)[1]), (PRED - Y) / 7),
    "Compiled": (compiled, EXACT["fvu"]),
}


def cells():
    lines = (ROOT / "docs" / "support.md").read_text(encoding="utf-8").splitlines()
    (_, *features), *rows = (re.findall(r"\| (.+?) (?=\|)", x) for x in lines if x.startswith("| "))
    assert (features, [row[0] for row in rows]) == (list(FEATURES), list(ROWS))
    for library, *claims in rows:
        backend = next(b for b in BACKENDS if b.name == ROWS[library])
        for feature, claim in zip(features, claims, strict=True):
            if claim != "-":
                mark = pytest.mark.backend(backend.family)
                yield pytest.param(backend, feature, claim, marks=mark, id=f"{library}-{feature}")


@pytest.mark.parametrize(("xp", "feature", "claim"), list(cells()), indirect=["xp"])
def test_a_cell(xp, feature, claim):
    on_gpu = ("tests/run_on_gpu.py", r"BACKENDS = (.*)")
    runners = {"CI": (".ci/run", r"--require=(\S+)"), "H100": on_gpu, "untried": on_gpu}
    runner, listing = runners[claim]
    assert xp.family in re.findall(r"[\w-]+", re.search(listing, (ROOT / runner).read_text())[1])
    if claim != "CI" and xp.family == "jax" and xp.asarray(Y).device.platform != "gpu":
        pytest.skip("jax: there is no CUDA device")
    use, answer = FEATURES[feature]
    assert_close(xp.to_numpy(use(xp)), answer, 1e-5)
