"""`nox` runs everything; `nox -s jax` runs one back end. Arguments after `--` go to pytest."""

import subprocess
import sys

import nox

PROJECT = nox.project.load_toml("pyproject.toml")["project"]


def add_backend(name: str, module: str) -> None:
    @nox.session(name=name, venv_backend="none")
    def backend(session: nox.Session) -> None:
        """Test one back end in the current environment."""
        if not succeeds(f"import {module}"):
            session.skip(f"{module} is not installed")
        if name == "cupy" and not succeeds("import cupy; assert cupy.cuda.is_available()"):
            session.skip("there is no CUDA device")
        session.run(sys.executable, "-m", "pytest", f"--backend={name}", *session.posargs)


def succeeds(script: str) -> bool:
    return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


for name in ("numpy", "numba", "strict", "jax", "torch", "cupy"):
    add_backend(name, "array_api_strict" if name == "strict" else name)


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """Check all code with ruff."""
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")


@nox.session(venv_backend="none")
def types(session: nox.Session) -> None:
    """Check the source with mypy."""
    session.run(sys.executable, "-m", "mypy")


@nox.session
def minimal(session: nox.Session) -> None:
    """Test a fresh environment with only the required packages, at their lowest versions."""
    lowest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    session.install(".", *lowest, "pytest", "hypothesis")
    session.run("pytest", "--backend=numpy", *session.posargs)
