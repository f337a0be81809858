"""A statistic that no engine knows of, with every operator, on all of them."""

from dataclasses import dataclass

import numpy as np
import pytest
from backends import only
from exact import assert_close

from sumsq._backends import library_of
from sumsq._base.samples import Samples
from sumsq._dispatch import routes
from sumsq._stats.statistic import Statistic


@dataclass(frozen=True)
class Odd(Statistic):
    def terms(self, library, sample, given):
        y, e = sample["y_true"], sample["y_true"] - sample["y_pred"]
        is_odd = ((e < 0) & (y >= 2)) | (~(e > 1) ^ (y == 3)) | ((e <= -4) & (y != 0))
        yield "huber", sample.weighted(library.where(is_odd, abs(e), 2.0 * e**2 + -given["k"]))
        yield "ratio", sample.weighted(library.xp.sqrt(1 + y)), (7 - e) / 4 + 1 / (y + 1)


RNG = np.random.default_rng(0)
Y, PRED = RNG.integers(0, 6, (2, 5003, 3)).astype(np.float32)
WEIGHTS, LABELS = RNG.integers(0, 3, (5003, 1)).astype(np.float32), RNG.integers(0, 4, (5003, 1))
K = np.float32([[1, 2, 3]])


def expected_terms():
    y, e = np.float64(Y), np.float64(Y - PRED)
    is_odd = ((e < 0) & (y >= 2)) | ((e <= 1) != (y == 3)) | ((e <= -4) & (y != 0))
    huber, ratio = np.where(is_odd, np.abs(e), 2 * e * e - K), (7 - e) / 4 + 1 / (y + 1)
    return {"huber": WEIGHTS * huber, "ratio": WEIGHTS * np.sqrt(1 + y) * ratio}


def on_engine(y_true, y_pred, weights, k, *, method, groups=None, num_groups=None):
    arrays = {"y_true": y_true, "y_pred": y_pred, "weights": weights}
    arrays |= {} if groups is None else {"groups": groups}
    samples, library = Samples(arrays, {"k": k}, (0,), False, num_groups), library_of(y_true)
    with np.errstate(all="ignore"):
        return getattr(routes.engine_for(library, samples), method)(Odd(), samples)


def call(xp, method, **options):
    arrays = map(xp.asarray, (Y, PRED, WEIGHTS, K))
    options = {k: xp.asarray(x) if k == "groups" else x for k, x in options.items()}
    found = xp.invoke(lambda *arrays: on_engine(*arrays, method=method, **options), *arrays)
    return {name: xp.to_numpy(x) for name, x in found.items()}


def test_its_sums(xp):
    found = call(xp, "sum")
    for name, x in expected_terms().items():
        assert_close(found[name], x.sum(0), xp.tolerance)
    assert_close(found["weight"], np.full(3, WEIGHTS.sum()), xp.tolerance)


def test_its_sums_by_group(xp):
    found = call(xp, "sum", groups=LABELS, num_groups=4)
    for name, x in expected_terms().items():
        assert_close(found[name], [x[LABELS[:, 0] == k].sum(0) for k in range(4)], xp.tolerance)


def test_its_map(xp):
    found = call(xp, "map")
    for name, x in expected_terms().items():
        assert_close(found[name], x, xp.tolerance, 1)


@dataclass(frozen=True)
class Loose(Statistic):
    """What NumPy allows beyond the standard, which a kernel must allow too."""

    def terms(self, library, sample, given):
        e = sample["y_true"] - sample["y_pred"]
        yield "masks", (e > 0) * e + (1.0 - (e > 1)) + e * (e < 0)
        yield "flags", 1.0 * (((e > 0) == (e > 1)) & True) + (False | ((e > 0) + (e > 2)))
        yield "chosen", library.xp.where(library.xp.where(e > 0, e > 3, e < -3), e, 0.5)
        yield "powers", e**0 + e**2.0 + (e + 0.5) ** -2


@only("numpy", "numpy-blocks", "llvm", "cuda-on-host")
@pytest.mark.parametrize("size", [100, 50_000])
def test_flags_as_numbers_and_any_whole_power(xp, size):
    y = np.arange(size) % 11 - 5.0
    samples = Samples({"y_true": y, "y_pred": 0 * y}, {}, (0,))

    def on_engine(y):
        return routes.engine_for(library_of(y), samples).sum(Loose(), samples)

    with xp.context():
        found = xp.invoke(on_engine, y)
    for name, term in Loose().terms(library_of(y), samples.arrays, {}):
        assert_close(found[name], term.sum(), 1e-12, name=name)


ENGINES = {
    "numpy-blocks": "Blocks",
    "llvm": "Llvm",
    "torch": "Llvm",
    "strict32": "ArrayApi",
    "jax32-jit": "Xla",
    "dask": "Chunks",
    "cuda-on-host": "Cuda",
}


@only(*ENGINES)
def test_those_were_all_the_engines(xp):
    if ENGINES[xp.name] == "Llvm":
        pytest.importorskip("llvmlite")
    chosen = []

    def choose(y):
        chosen.append(routes.engine_for(library_of(y), Samples({"y_true": y}, {}, (0,))))

    xp.call(choose, Y)
    assert type(chosen[0]).__name__.startswith(ENGINES[xp.name])


@only("llvm")
def test_a_branch_on_a_value_is_refused(xp):
    @dataclass(frozen=True)
    class Branching(Statistic):
        def terms(self, library, sample, given):
            yield "positive", sample["y_true"] if sample["y_true"] > 0 else 0.0

    samples = Samples({"y_true": Y}, {}, (0,))
    with pytest.raises(TypeError, match=r"library\.where"):
        routes.engine_for(library_of(Y), samples).sum(Branching(), samples)
