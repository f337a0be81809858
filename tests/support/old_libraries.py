"""A pytest plugin for `nox -s lowest`: what the tests, and not sumsq, need of old libraries."""

import jax.experimental

if not hasattr(jax, "enable_x64"):
    jax.enable_x64 = jax.experimental.enable_x64


def pytest_configure(config):
    for warning in (
        "::pyparsing.PyparsingDeprecationWarning",  # on importing matplotlib
        ":torch.distributed is unavailable or uninitialized",  # a checkpoint in one process
        ":TypedStorage is deprecated",  # which PyTorch's checkpoints use
    ):
        config.addinivalue_line("filterwarnings", "ignore" + warning)
