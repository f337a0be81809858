import os

import hypothesis
import pytest
from availability import MODULES, why_unavailable
from backends import BACKENDS, SLOW, parameters

hypothesis.settings.register_profile(
    "sumsq",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=int(os.environ.get("SUMSQ_TEST_EXAMPLES", "40")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("sumsq")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=list(MODULES), help="run only its tests")
    parser.addoption("--require", default="", help="back ends that must not skip, as in jax,torch")
    parser.addoption("--slow", action="store_true", help="run the slow tests as well")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run only with --slow")
    config.addinivalue_line("markers", "backend(name): the back end that a test needs")
    for backend in filter(None, config.getoption("--require").split(",")):
        if reason := why_unavailable(backend):
            raise pytest.UsageError(f"a required back end would be skipped. {reason}")


def backend_of(item):
    marker = item.get_closest_marker("backend")
    return marker.args[0] if marker else "numpy"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    if chosen := config.getoption("--backend"):
        items[:] = [item for item in items if backend_of(item) in chosen]


def pytest_runtest_setup(item):
    if reason := why_unavailable(backend_of(item)):
        pytest.skip(reason)


@pytest.fixture(params=parameters(BACKENDS, SLOW))
def xp(request):
    with request.param.context():
        yield request.param
