"""Test data that lives outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("SUMSQ_TEST_DATA", ROOT.parent / "shared"))


def needs(folder):
    reason = f"{DATA / folder} is absent: set SUMSQ_TEST_DATA to the folder that holds it"
    return pytest.mark.skipif(not (DATA / folder).is_dir(), reason=reason)
