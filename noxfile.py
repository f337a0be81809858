"""`nox` runs everything; `nox -s jax` runs one back end. Arguments after `--` go to pytest."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "tests"))
from availability import MODULES, why_unavailable

PROJECT = nox.project.load_toml("pyproject.toml")["project"]


def add_backend(name: str) -> None:
    @nox.session(name=name, venv_backend="none")
    def backend(session: nox.Session) -> None:
        """Test one back end in the current environment."""
        if reason := why_unavailable(name):
            session.skip(reason)
        session.run(sys.executable, "-m", "pytest", f"--backend={name}", *session.posargs)


for name in MODULES:
    add_backend(name)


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


@nox.session(venv_backend="none", default=False)
def language_model(session: nox.Session) -> None:
    """Run the example that downloads a model. It needs the `language-model` extra."""
    session.run(sys.executable, "-m", "pytest", "tests/language_model_example.py")
