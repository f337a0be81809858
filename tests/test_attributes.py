"""The attributes of a decomposition, and its tables."""

import contextlib

import exact
import numpy as np
import pytest
from backends import only
from exact import assert_accurate, assert_close

import sumsq

Y, PRED = np.float32([[1, 3], [2, 5], [4, 4], [8, 9]]), np.float32([[2, 3], [2, 6], [5, 3], [7, 9]])


def test_changing_an_attribute_leaves_the_decomposition_alone(xp):
    d = xp.call(sumsq.decompose, Y, PRED)
    for x in (*d.to_dict().values(), d.adjusted_r2(1), d.mean_error, d.correlation, d.kge):
        with contextlib.suppress(TypeError):  # JAX arrays cannot be written to
            x[0] = -7.0
    assert_accurate(xp.attributes(d), exact.decompose(Y, PRED), xp.tolerance)


@pytest.mark.parametrize("baseline", [None, 2.5])
def test_the_attributes_with_a_sign(xp, baseline):
    y, weights = Y[:, [0, 1, 1]], np.float32([1, 2, 0.5, 3])
    pred = np.c_[PRED[:, 0], 20 - PRED[:, 1], np.full(4, 6, np.float32)]
    d = xp.call(sumsq.decompose, y, pred, weights=weights, baseline=baseline)
    expected = [exact.signed(a, b, weights) for a, b in zip(y.T, pred.T, strict=True)]
    for name in expected[0]:
        assert_close(xp.to_numpy(getattr(d, name)), [x[name] for x in expected], xp.tolerance, 10)
        assert name not in d.to_dict()


@only("jax32")
def test_kge_ignores_a_float64_baseline_beside_float32(xp):
    y, pred, baseline = xp.asarray(Y[:, 0]), xp.asarray(PRED[:, 0] + 2), np.float64(1e9 + 0.1)
    for d in (
        sumsq.decompose(y, pred, baseline=baseline),
        sumsq.moments(y, pred).decompose(baseline=baseline),
    ):
        assert_close(d.kge, exact.signed(Y[:, 0], PRED[:, 0] + 2)["kge"], 1e-5)


@pytest.mark.parametrize("name", ["mean_error", "correlation", "kge"])
def test_what_cannot_be_pooled_or_has_no_samples(name):
    with pytest.raises(ValueError, match=f"no {name}: decompose with pooled=False"):
        getattr(sumsq.decompose(Y, PRED, pooled=True), name)
    assert np.isnan(getattr(sumsq.decompose(Y[:0], PRED[:0]), name)).all()


@pytest.mark.backend("torch")
def test_an_undefined_kge_leaves_the_gradient_of_the_others_alone():
    import torch

    y = torch.tensor([[1.0, 3, -1], [2, 3, 0], [4, 3, 1]], dtype=torch.float64)
    pred = torch.tensor(
        [[2.0, 1, 1], [2, 2, 2], [5, 4, 4]], dtype=torch.float64, requires_grad=True
    )
    assert sumsq.decompose(y, pred).kge.isnan().tolist() == [False, True, True]
    assert torch.autograd.gradcheck(lambda p: sumsq.decompose(y, p).kge.nansum(), pred)


def test_a_frame_and_a_dataset_carry_the_labels():
    xr, pd = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    y, pred = (pd.DataFrame(x, columns=["rain", "wind"]) for x in (Y, PRED))
    d, expected = sumsq.decompose(y, pred, groups=list("bbaa")), exact.decompose(Y[2:], PRED[2:])
    assert_close(d.to_frame().loc[("a", "wind"), "fvu"], expected["fvu"][1], 1e-12)
    assert_close(d.to_xarray().rmse.sel(groups="a"), expected["rmse"], 1e-12)
    assert list(sumsq.decompose(y, pred, pooled=True).to_frame()) == list(d.to_dict())
    assert sumsq.decompose(Y, PRED).to_xarray().kge.dims == ("dim_0",)
    field = xr.DataArray(Y, {"lat": [10, 20]}, ("time", "lat"))
    found = sumsq.decompose(field, field.copy(data=PRED), axis="time").to_xarray()
    assert_close(found.r2.sel(lat=20), exact.decompose(Y, PRED)["r2"][1], 1e-12)
