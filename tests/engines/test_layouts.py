"""The engines that walk memory themselves, on odd sizes, orders and strides."""

import numpy as np
import pytest
from backends import only
from hypothesis import given
from hypothesis import strategies as st
from integers import assert_sums, integers

pytestmark = only("numpy", "numpy-blocks", "llvm", "cuda-on-host", "cupy", "torch-cuda")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "shape",
    [
        (1_000_003, 1),
        (200_001, 3),
        (70_001, 8),
        (50_001, 13),
        (1501, 769),
        (131, 9001),
        (5, 100_003),
    ],
    ids=str,
)
def test_shapes(xp, shape, order):
    y, pred = (np.asarray(integers(shape, seed=seed), order=order) for seed in (0, 1))
    assert_sums(xp, y, pred, 0)
    assert_sums(xp, y, pred, 0, weights=integers((shape[0], 1)), where=pred > 1)


@pytest.mark.parametrize("shape", [(3, 41, 37), (41, 3, 37), (41, 37, 3), (2, 300, 2)], ids=str)
def test_every_choice_of_axes(xp, shape):
    for axis in (0, 1, 2, (0, 1), (0, 2), (1, 2), (0, 1, 2)):
        assert_sums(xp, integers(shape), integers(shape, seed=1), axis, integers((shape[0], 1, 1)))


@pytest.mark.parametrize("pooled", [True, (0,), (1,)])
def test_pooling_over_many_tiles(xp, pooled):
    for shape in ((9, 3, 100_001), (9, 100_001, 3)):
        assert_sums(xp, integers(shape), integers(shape, seed=1), 0, pooled=pooled)


@given(data=st.data())
def test_any_layout(xp, data):
    shape = tuple(
        data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 11, 33]), min_size=1, max_size=4))
    )
    every_axis = range(len(shape))

    def laid_out(seed, shape):
        order = data.draw(st.permutations(every_axis))
        steps = [data.draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
        base = integers([shape[a] * abs(steps[a]) for a in order], seed=seed)
        return base.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]

    axis = tuple(data.draw(st.sets(st.sampled_from(every_axis), min_size=1)))
    weights = laid_out(2, [data.draw(st.sampled_from([1, n])) for n in shape])
    assert_sums(xp, laid_out(0, shape), laid_out(1, shape), axis, weights)
