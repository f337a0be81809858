"""`nox` runs everything; `nox -s jax` runs one back end. Arguments after `--` go to pytest."""

import sys
import tempfile
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "tests" / "support"))
from availability import MODULES, why_unavailable

PROJECT = nox.project.load_toml("pyproject.toml")["project"]


def at_lowest(*extras: str) -> list[str]:
    """The required packages and those of some extras, pinned to their lower bounds."""
    groups = [PROJECT["dependencies"], *[PROJECT["optional-dependencies"][x] for x in extras]]
    return [x.replace(">=", "==") for group in groups for x in group if ">=" in x]


def add_backend(name: str) -> None:
    @nox.session(name=name, venv_backend="none")
    def backend(session: nox.Session) -> None:
        """Test one back end in the current environment."""
        if reason := why_unavailable(name):
            session.skip(reason)
        session.run(sys.executable, "-m", "pytest", "--slow", f"--backend={name}", *session.posargs)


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
    session.install(".", *at_lowest(), "pytest", "hypothesis")
    session.run("pytest", "--backend=numpy", *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """Test each back end and adapter in a fresh environment, with the extras at their lowest."""
    session.install("uv")  # which unpacks PyTorch's gigabytes in a fraction of pip's time
    extras = ("dask", "fast", "jax", "plot", "sklearn", "stats", "torch", "torchmetrics")
    tools = ("array-api-strict", "hypothesis", "pandas", "pytest", "pytest-xdist")
    install = ("uv", "pip", "install", "--quiet")
    session.run(*install, "--editable=.", *at_lowest(*extras), *tools)
    libraries = ("support", "dask_graphs", "gradients", "jax", "torch")
    adapters = ("all_reduce", "pictures", "sklearn", "torchmetrics")
    tests = [x for name in libraries + adapters for x in Path("tests").rglob(f"test_{name}.py")]
    # What needs a later PyTorch, and scikit-learn's own suite, which takes a minute.
    left_out = "(torch and (compile or inductor)) or scikit_learn_s_own"
    pytest = ("pytest", "--slow", "-p", "old_libraries", "--numprocesses=2", *session.posargs)
    session.env.update(PYTHONPATH="tests/support", SUMSQ_TEST_EXAMPLES="3")
    session.run(*pytest, *tests, "-k", f"not ({left_out})")
    # Flax needs a later JAX than sumsq does.
    session.run(*install, "--resolution=lowest-direct", "jax>=0", *at_lowest("flax"))
    # That test expects Flax's own Average to take a mask, as it does from 0.12.6.
    session.run(*pytest, "tests/adapters/test_flax.py", "-k", "not in_a_multi_metric")


@nox.session(venv_backend="none")
def docs(session: nox.Session) -> None:
    """Build the manual. Any warning is an error."""
    session.run(sys.executable, "-m", "mkdocs", "build", "--strict")


@nox.session
def packaging(session: nox.Session) -> None:
    """Install a wheel, an sdist and a git URL in turn, and use each outside the checkout."""
    job = """
import importlib.resources, sys, sumsq
assert sumsq.__file__.startswith(sys.prefix), sumsq.__file__
assert importlib.resources.files(sumsq).joinpath("py.typed").is_file()
assert abs(sumsq.fvu([1, 2, 3, 4] * 50_000, [1, 2, 3, 5] * 50_000) - 0.2) < 1e-12
assert abs(sumsq.ols([0, 1, 2, 3], [1, 3, 4, 8]).coef[0] - 2.2) < 1e-12
"""
    session.install("build")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        session.run("python", "-m", "build", "--outdir", folder / "dist", silent=True)
        # A repository of its own holds the tree as it is now.
        git = ("git", f"--git-dir={folder / 'sumsq.git'}", "--work-tree=.")
        author = ("-c", "user.name=nox", "-c", "user.email=", "-c", "commit.gpgsign=false")
        for command in (("init",), ("add", "--all"), (*author, "commit", "--message=Snapshot")):
            session.run(*git, *command, external=True, silent=True)
        with session.chdir(folder):
            for source in (*(folder / "dist").iterdir(), f"git+{(folder / 'sumsq.git').as_uri()}"):
                session.install(str(source))
                session.run("python", "-c", job, log=False)
                session.run("pip", "uninstall", "--yes", "sumsq", silent=True)


@nox.session(venv_backend="none", default=False)
def language_model(session: nox.Session) -> None:
    """Run the examples that download a model. They need the extras `language-model` and `test`."""
    tests = ("tests/language_model_example.py", "tests/layer_probes_example.py")
    session.run(sys.executable, "-m", "pytest", *tests)
