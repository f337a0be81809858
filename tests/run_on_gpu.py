"""Run the suite on the GPU devices of CuPy, JAX and PyTorch, then the GPU benchmark.

It needs no installation of sumsq, no nox and no network. Arguments go to pytest.
"""

import os
import subprocess
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # three libraries share the device
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "support"))

from availability import why_unavailable
from shared import DATA, ROOT

BACKENDS = ("cupy", "torch-cuda", "jax")


def obstacles():
    yield from filter(None, map(why_unavailable, BACKENDS))
    if not why_unavailable("jax"):
        import jax

        if jax.default_backend() != "gpu":
            yield "jax: there is no CUDA device"
    if not (DATA / "nist").is_dir():
        yield f"{DATA} lacks nist/: set SUMSQ_TEST_DATA to the folder that holds it"


def main():
    if reasons := list(obstacles()):
        sys.exit("Cannot run on a GPU:\n  " + "\n  ".join(reasons))
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    selection = [f"--backend={name}" for name in BACKENDS]
    # pytest-benchmark, where it is installed, warns about xdist, and warnings are errors.
    tests = [
        "-m",
        "pytest",
        "-q",
        "--slow",
        "-pno:benchmark",
        "-n",
        "auto",
        *selection,
        *sys.argv[1:],
    ]
    failed = [
        subprocess.run([sys.executable, *command], cwd=ROOT, env=environment).returncode
        for command in (tests, ["benchmarks/gpu.py"])
    ]
    sys.exit(any(failed))


if __name__ == "__main__":
    main()
