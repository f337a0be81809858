"""One plan serves every call of a kind, and no call of another kind."""

from unittest import mock

import exact
import numpy as np
import pytest
from backends import only
from exact import assert_close
from hypothesis import given
from hypothesis import strategies as st
from integers import integers

import sumsq
from sumsq._dispatch import routes, shortcut

pytestmark = only("torch", "torch-cuda", "cupy")


@pytest.fixture(autouse=True)
def _with_a_compiler():
    pytest.importorskip("llvmlite")


def test_a_new_length_is_neither_checked_nor_traced_again(xp):
    with routes.using(), mock.patch.object(shortcut, "prepare", wraps=shortcut.prepare) as prepare:
        for length in (20, 21, 300, 5000):
            y, pred = (integers((9, length, 12), seed=seed) for seed in (0, 1))
            where = y[..., 0] > 2
            expected = exact.decompose(y[where][:, :1], pred[where][:, :1])["fvu"]
            assert_close(xp.fvu(y, pred, axis=(0, 1), where=where)[:1], expected, 1e-12)
    prepare.assert_called_once()


def test_a_known_kind_hides_no_bad_argument(xp):
    y, weights = integers((20, 30)), integers(20) + 1
    xp.fvu(y, y, weights=weights, axis=0, pooled=True)
    for change, error in [
        ({"y_pred": integers((21, 30))}, ValueError),
        ({"y_pred": integers((30, 20))}, ValueError),
        ({"weights": integers(30)}, ValueError),
        ({"weights": integers(19)}, ValueError),
        ({"pooled": 1}, TypeError),
        ({"axis": 0.0}, TypeError),
        ({"num_groups": 2}, ValueError),
    ]:
        with pytest.raises(error):
            xp.fvu(
                **{"y_true": y, "y_pred": y, "weights": weights, "axis": 0, "pooled": True} | change
            )


def test_a_known_kind_hides_no_wrong_number_of_groups(xp):
    y, labels = integers((40, 3)), np.arange(40) % 9
    xp.fvu(y, y, groups=labels, num_groups=9, baseline=integers((9, 3)))
    for rows, count in ((9, 10), (10, 9), (9, 9.0)):
        with pytest.raises((ValueError, TypeError), match=r"baseline has shape|must be an int"):
            xp.fvu(y, y, groups=labels, num_groups=count, baseline=integers((rows, 3)))


@given(data=st.data())
def test_views_of_any_size_share_plans_rightly(xp, data):
    """The examples run one after another, and so meet the plans that the earlier ones left."""
    shape = data.draw(st.tuples(*[st.sampled_from([2, 9, 10, 17])] * 3))
    axis = data.draw(st.sampled_from([0, (0, 1), None]))
    options = {"axis": axis, "pooled": data.draw(st.booleans())}
    arrays, views = [], []
    for seed in (0, 1):
        margins = data.draw(st.sampled_from([(0, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 0)]))
        base, index = integers(np.add(shape, margins), seed=seed), tuple(map(slice, shape))
        arrays.append(base[index])
        views.append(xp.asarray(base)[index])
    expected = exact.decompose(*arrays, **options)["fvu"]
    assert_close(xp.to_numpy(sumsq.fvu(*views, **options)), expected, 1e-12)


@pytest.mark.parametrize("score", [sumsq.fvu, sumsq.r2])
@pytest.mark.parametrize("pooled", [False, True, (0,)])
def test_a_loss_to_second_order(xp, score, pooled):
    if xp.family == "cupy":
        pytest.skip("CuPy has no gradients")
    import torch

    y, pred = (xp.asarray(x) for x in np.random.default_rng(0).normal(size=(2, 9, 2, 3)))
    options = {"axis": 0, "pooled": pooled, "weights": y[:, 0, 0].abs(), "baseline": 0.5}

    def loss(pred):
        return score(y, pred, where=y > -1, **options)

    assert "_Loss" in type(loss(pred.requires_grad_()).grad_fn).__name__
    assert torch.autograd.gradcheck(loss, pred, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, pred)


@pytest.mark.parametrize("size", [3, 5000, 2_000_000])
def test_a_bad_weight_has_one_outcome_at_every_size(xp, size):
    y, weights = integers(size), np.ones(size, np.float32)
    weights[-1] = -1
    if xp.checks_values:
        with pytest.raises(ValueError, match="negative"):
            xp.fvu(y, y, weights=weights)
    else:
        assert np.isnan(xp.fvu(y, y, weights=weights))


def assert_pooled_gradient(y, pred, **options):
    import torch

    (found,) = torch.autograd.grad(sumsq.fvu(y, pred, pooled=True, **options), pred)
    torch.testing.assert_close(found, 2 * (pred - y) / ((y - y.mean(0)) ** 2).sum())


@pytest.fixture
def normal(xp):
    if xp.family == "cupy":
        pytest.skip("CuPy has no gradients")
    rng = np.random.default_rng(0)
    return lambda *shape: xp.asarray(rng.normal(size=shape))


def test_saved_tensors_that_come_back_in_another_layout(xp, normal):
    import torch

    y, pred = normal(40, 10, 7)[..., 0], normal(40, 10).requires_grad_()
    assert_pooled_gradient(y, pred)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.contiguous(), lambda x: x):
        assert_pooled_gradient(y, pred)


def test_the_gradient_of_sliding_windows(xp, normal):
    for rows, columns in ((20, 10), (10, 20)):
        windows = normal(rows + columns - 1).requires_grad_().unfold(0, columns, 1)
        assert_pooled_gradient(normal(rows, columns), windows)


@pytest.mark.parametrize("outputs", [100, 70_000])
def test_a_loss_may_be_changed_in_place(xp, normal, outputs):
    import torch

    y, pred = normal(3, outputs), normal(3, outputs).requires_grad_()
    loss = sumsq.fvu(y, pred)
    loss *= 2
    (found,) = torch.autograd.grad(loss.sum(), pred)
    torch.testing.assert_close(found, 4 * (pred - y) / ((y - y.mean(0)) ** 2).sum(0))
