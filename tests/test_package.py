"""What importing the package costs, and that its documentation is true."""

import doctest
import importlib.util
import os
import re
import subprocess
import sys
import tomllib

import pytest
from processes import run_python
from shared import ROOT

import sumsq
from sumsq._base import versions


def test_a_small_call_imports_no_optional_library():
    script = """
        import sys, sumsq
        str(sumsq.decompose([1, 2, 3], [1, 2, 4]))
        sumsq.ols([1, 2, 4], [1, 2, 3]).t, sumsq.interval([1, 2, 3], [1, 2, 4])
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    optional = {"cupy", "dask", "jax", "llvmlite", "pandas", "scipy", "sklearn", "torch"}
    assert not optional & set(run_python(script).split())


def test_a_fit_prints_without_scipy():
    script = """
        import sys, sumsq
        sys.modules["scipy"] = None
        print(sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]))
    """
    lines = [line.split() for line in run_python(script).splitlines()]
    assert (lines[0], lines[2][:2]) == (["coef", "stderr", "t"], ["x0", "2.2"])


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="cupy is not installed")
def test_cupy_without_a_device_leaves_the_cpu_alone():
    script = """
        import cupy, numpy as np, sumsq
        print(*(sumsq.fvu(y, y + 1) for y in (np.tile([1, 2, 3, 4], n) for n in (1, 50_000))))
    """
    printed = run_python(script, CUDA_VISIBLE_DEVICES="").split()
    assert [float(x) for x in printed] == pytest.approx([0.8, 0.8], 1e-12)


def test_the_versions_that_are_refused_are_those_below_the_declared_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for name, oldest in versions.OLDEST.items():
        assert project["optional-dependencies"][name][-1].endswith(f">={oldest}")


@pytest.mark.parametrize(
    ("name", "version", "array"),
    [
        pytest.param(*case, marks=pytest.mark.backend(case[0]))
        for case in (
            ("jax", "0.6.2", "jax.numpy"),
            ("torch", "2.2.2+cu121", "torch"),
            ("dask", "2024.7.1", "dask.array"),
        )
    ],
)
def test_an_old_library_says_which_version_is_needed(name, version, array):
    script = f"""
        import {array}, sumsq
        {name}.__version__, y = {version!r}, {array}.arange(4.0)
        assert sumsq.r2([1, 2], [1, 2]) == 1
        for call in (sumsq.fvu, sumsq.moments, sumsq.ols, sumsq.interval):
            try:
                call(y, y)
            except ImportError as error:
                print(error)
    """
    message = f"needs {name} {versions.OLDEST[name]} or later, and {version} is installed"
    assert run_python(script).count(message) == 4


@pytest.mark.parametrize("call", [sumsq.fvu, sumsq.ols, sumsq.anova])
def test_docstring_examples(call):
    if call is sumsq.anova:
        pytest.importorskip("pandas")  # for to_frame
    outcome = doctest.testmod(sys.modules[call.__module__])
    assert outcome.attempted > 0
    assert outcome.failed == 0


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if "```python" in page.read_text(encoding="utf-8"):
            yield pytest.param(page, id=page.name)


@pytest.mark.parametrize("page", list(pages()))
def test_the_manual_s_examples(page, capsys, tmp_path, monkeypatch):
    """A `text` block that follows a `python` block is what it prints."""
    monkeypatch.chdir(tmp_path)
    names = {}
    pattern = r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?"
    for code, output in re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL):
        for module in re.findall(r"^import (\w+)", code, re.MULTILINE):
            pytest.importorskip(module)
        exec(code, names)
        assert capsys.readouterr().out == output


def test_quickstart():
    pytest.importorskip("sklearn")
    printed = run_python((ROOT / "examples" / "quickstart.py").read_text(encoding="utf-8"))
    scores = [float(x) for x in re.findall(r"^r2 +(\S+)", printed, re.MULTILINE)]
    peer = float(re.search(r"scikit-learn's r2_score: (\S+)", printed)[1])
    assert scores
    assert scores == pytest.approx([peer] * len(scores), 1e-4)
    assert " ms" in printed


def numbers_after(label, printed):
    return [float(x) for x in re.findall(rf"{label} +(\S+)", printed)]


@pytest.mark.backend("jax")
@pytest.mark.slow
def test_the_flax_example():
    pytest.importorskip("flax")
    pytest.importorskip("sklearn")
    printed = run_python((ROOT / "examples" / "flax_training.py").read_text(encoding="utf-8"))
    first, *_, last = numbers_after("validation FVU", printed)
    assert last < min(first, 1) * 0.8
    assert numbers_after("all at once:", printed) == pytest.approx([last], abs=2e-4)


@pytest.mark.backend("dask")
def test_the_dask_example():
    printed = run_python((ROOT / "examples" / "dask_scoring.py").read_text(encoding="utf-8"))
    assert "100% Completed" in printed
    assert numbers_after("\nfvu", printed) == pytest.approx([0.25], 1e-2)


def test_the_gpu_command_says_why_it_cannot_run(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "tests" / "run_on_gpu.py"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "SUMSQ_TEST_DATA": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "cupy: " in done.stderr
    assert "set SUMSQ_TEST_DATA" in done.stderr
