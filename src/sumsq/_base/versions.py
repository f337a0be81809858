"""The oldest optional libraries that work. Older ones would fail with obscure errors."""

import functools
import importlib
import re

OLDEST = {"dask": "2024.8", "flax": "0.12.1", "jax": "0.7", "torch": "2.3"}


@functools.cache
def require(name: str) -> None:
    """Raise ImportError if the library of this name is too old."""
    found = str(importlib.import_module(name).__version__)
    if _release(found) < _release(OLDEST[name]):
        raise ImportError(
            f"sumsq needs {name} {OLDEST[name]} or later, and {found} is installed: "
            f'pip install --upgrade "{name}>={OLDEST[name]}"'
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
