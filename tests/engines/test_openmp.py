"""Kernels on PyTorch's own threads."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from processes import run_python

import sumsq
from sumsq._base import threads

pytestmark = pytest.mark.backend("torch")
torch = pytest.importorskip("torch")
pytest.importorskip("llvmlite")


def normals(shape):
    return torch.randn((2, *shape), generator=torch.manual_seed(0), dtype=torch.float64)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("shape", [(1_500_000,), (130, 768), (1302, 768)], ids=str)
@pytest.mark.parametrize("groups", [None, 5])
def test_their_number_changes_no_bit(shape, groups, set_threads):
    y, pred = normals(shape)
    options = {"groups": torch.arange(len(y)) % groups, "num_groups": groups} if groups else {}
    with mock.patch("sumsq._engines.llvm.openmp.team", return_value=None):
        expected = sumsq.moments(y, pred, **options).packed
    for count in (1, 2, 7):
        set_threads(count)
        assert torch.equal(sumsq.moments(y, pred, **options).packed, expected)


@pytest.mark.skipif("OpenMP" not in torch.__config__.parallel_info(), reason="it has no OpenMP")
@pytest.mark.skipif(os.name == "nt", reason="its OpenMP lacks GNU's interface")
def test_no_other_threads_take_part(monkeypatch):
    monkeypatch.setattr(threads, "map_jobs", None)
    y = torch.tensor([1.0, 3.0]).repeat(10**6)
    assert sumsq.fvu(y, y + 2) == 4


@pytest.mark.parametrize("column", [0, 767])
def test_any_of_them_reports_a_bad_weight(column, set_threads):
    set_threads(3)
    y, weights = normals((130, 768))[0], torch.ones(130, 768)
    weights[5, column] = -1
    with pytest.raises(ValueError, match="negative"):
        sumsq.fvu(y, y, weights=weights)


def test_concurrent_callers():
    y, pred = normals((1000, 768))

    def score(shift):
        return sumsq.fvu(y[shift:], pred[shift:]).tolist()

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(score, range(0, 990, 33))) == list(map(score, range(0, 990, 33)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.parametrize("parent", ["pass", "import sumsq", "score()"])
def test_a_forked_child_does_not_wait_for_them(parent):
    script = f"""
        import multiprocessing, signal, torch
        y = torch.tensor([1.0, 3.0]).repeat(10**6)
        pred = y + 2

        def score():
            import sumsq
            signal.alarm(60)
            print(sumsq.fvu(y, pred).item(), flush=True)

        {parent}
        child = multiprocessing.get_context("fork").Process(target=score)
        child.start()
        child.join()
    """
    printed = run_python(script, OMP_NUM_THREADS="2").split()
    assert printed == ["4.0"] * (1 + (parent == "score()"))
