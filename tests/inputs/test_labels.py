"""Arguments pair by position, and a call raises where their labels contradict that."""

import exact
import numpy as np
import pytest
from exact import assert_close

import sumsq

pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))

RNG = np.random.default_rng(0)
Y, PRED, RIVAL = RNG.integers(0, 50, (3, 12, 2)).astype(float)
FVU = exact.decompose(Y, PRED)["fvu"]
DAYS = pd.date_range("2020-01-01", periods=12)
VALUES = {
    **dict.fromkeys(["y_true", "y"], Y),
    **dict.fromkeys(["y_pred", "pred_a", "x"], PRED),
    **dict.fromkeys(["pred_b", "baseline"], RIVAL),
    **dict.fromkeys(["groups", "clusters"], np.arange(12) % 3),
    "weights": 1.0 + np.arange(12),
    "where": np.arange(12) > 0,
}
ARGUMENTS = {
    sumsq.fvu: "y_true y_pred weights where groups baseline",
    sumsq.r2: "y_true y_pred weights where groups baseline",
    sumsq.decompose: "y_true y_pred weights where groups baseline",
    sumsq.moments: "y_true y_pred weights where groups",
    sumsq.interval: "y_true y_pred weights where clusters baseline",
    sumsq.compare: "y_true pred_a pred_b weights where clusters baseline",
    sumsq.anova: "y groups weights where",
    sumsq.ols: "x y weights where",
}


def frame(x, index=None, columns=("u", "v")):
    return pd.DataFrame(x, index, list(columns)) if x.ndim == 2 else pd.Series(x, index)


def array(x, index=DAYS):
    return xr.DataArray(x, {"time": index}, ("time", "site")[: x.ndim])


@pytest.mark.parametrize(
    "holders", [(frame, frame), (array, array), (frame, array), (array, frame)]
)
@pytest.mark.parametrize(
    ("call", "odd"), [(call, name) for call, names in ARGUMENTS.items() for name in names.split()]
)
def test_shifted_rows_in_any_argument(call, odd, holders):
    usual, other = holders
    given = {name: usual(VALUES[name], DAYS) for name in ARGUMENTS[call].split()}
    given |= {"num_groups": 3} if call is sumsq.moments else {}
    call(**given | {odd: other(VALUES[odd], DAYS)})
    with pytest.raises(ValueError, match=rf"\b{odd}\b.*different labels"):
        call(**given | {odd: other(VALUES[odd], DAYS.shift(1))})


GRID = np.arange(12) / 10
PAIRS = pd.MultiIndex.from_product([list("abc"), GRID[:4]])
TEXT = pd.Index(list("abcdefghijkl"))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (None, DAYS),
        (None, np.arange(12) + 1),
        (np.arange(12), TEXT),
        (None, PAIRS),
        (GRID, GRID.astype(np.float32)),
        (GRID, np.arange(12) * 0.1),
        (1.7e9 + np.arange(12), np.float32(1.7e9 + np.arange(12))),
        (np.arange(12) + 5, np.arange(12) + 5.0),
        (np.arange(12) + 5, pd.Index(np.arange(12) + 5, dtype="Int64")),
        (DAYS.as_unit("s"), DAYS.as_unit("ns")),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        (TEXT, pd.CategoricalIndex(TEXT)),
        (pd.CategoricalIndex(TEXT), pd.CategoricalIndex(TEXT, [*TEXT, "z"])),
        (PAIRS, pd.MultiIndex.from_product([list("abc"), np.float32(GRID[:4])])),
        (np.where(GRID > 0, GRID, np.nan), np.float32(np.where(GRID > 0, GRID, np.nan))),
    ],
)
def test_indexes_that_agree_with_position(a, b):
    for first, second in ((a, b), (b, a)):
        assert_close(sumsq.fvu(frame(Y, first), frame(PRED, second)), FVU, 1e-12)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (None, RNG.permutation(12)),
        (None, np.arange(12.0)[::-1]),
        (pd.RangeIndex(12, name="day"), np.arange(12) + 1),
        (pd.RangeIndex(1, 13), pd.RangeIndex(2, 14)),
        (GRID, GRID + 1e-5),
        (1.7e9 + np.arange(12), 1.7e9 + np.arange(1, 13)),  # which float32 cannot tell apart
        (2**40 + np.arange(12), 2**40 + np.arange(1, 13)),
        (DAYS, DAYS.tz_localize("UTC")),
        (DAYS, TEXT),
        (PAIRS, PAIRS.swaplevel()),
        (PAIRS, TEXT),
        (list("aabbccddeeff"), list("abcdefabcdef")),
        (pd.Index([*range(1, 12), None], dtype="Int64"), np.arange(1, 13)),
    ],
)
def test_indexes_that_contradict_it(a, b):
    for first, second in ((a, b), (b, a)):
        with pytest.raises(ValueError, match="index"):
            sumsq.fvu(frame(Y, first), frame(PRED, second))


def test_a_default_index_does_not_vouch_for_two_others():
    with pytest.raises(ValueError, match="y_pred and weights"):
        sumsq.fvu(frame(Y), frame(PRED, DAYS), weights=frame(Y[:, 0], DAYS.shift(1)))


def test_options_pair_with_the_axis_that_they_lie_along():
    y, weights = frame(Y, DAYS).T, frame(VALUES["weights"], DAYS)
    expected = exact.decompose(Y, PRED, weights=VALUES["weights"][:, None])["fvu"]
    assert_close(sumsq.fvu(y, PRED.T, axis=1, weights=weights), expected, 1e-12)
    with pytest.raises(ValueError, match="weights"):
        sumsq.fvu(y, PRED.T, axis=1, weights=weights.shift(1, "D"))


TABLES = [lambda x, names: frame(x, None, names), lambda x, names: pl.DataFrame(x, list(names))]


@pytest.mark.parametrize("first", TABLES)
@pytest.mark.parametrize("second", TABLES)
def test_columns(first, second):
    for names in (("u", "v"), ("u_pred", "v_pred"), ("u", "w")):
        assert_close(sumsq.fvu(first(Y, "uv"), second(PRED, names)), FVU, 1e-12)
    for name in ("y_pred", "weights", "baseline"):
        for names in ("vu", "vw"):
            with pytest.raises(ValueError, match=f"{name} have .*columns"):
                sumsq.fvu(first(Y, "uv"), **{"y_pred": PRED, name: second(PRED, names)})


@pytest.mark.backend("dask")
def test_the_columns_and_factors_of_lazy_frames():
    import dask.dataframe

    y = dask.dataframe.from_pandas(frame(Y), 3)
    with pytest.raises(ValueError, match="columns"):
        sumsq.fvu(y, y[["v", "u"]])
    with pytest.raises(TypeError, match="column 'v' is categorical"):
        sumsq.ols(y.astype({"v": "category"}), y["u"])


def test_predictors_and_targets_are_not_paired_with_each_other():
    expected = np.linalg.lstsq(PRED, Y)[0]
    fit = sumsq.ols(frame(PRED), frame(Y, None, "vu"), intercept=False)
    assert_close(fit.coef, expected, 1e-10)
    with pytest.raises(ValueError, match="targets of the fits have the columns"):
        fit.f_test(sumsq.ols(frame(PRED)[["u"]], frame(Y), intercept=False))


def test_a_baseline_by_column():
    means = frame(Y).mean()
    for call in (
        lambda baseline: sumsq.fvu(frame(Y), frame(PRED).add_suffix("_pred"), baseline=baseline),
        lambda baseline: sumsq.moments(frame(Y), PRED).decompose(baseline=baseline).fvu,
        lambda baseline: sumsq.interval(frame(Y), PRED, baseline=baseline).estimate,
    ):
        for good in (means, means.to_frame().T, pl.DataFrame(Y, ["u", "v"]).mean()):
            assert_close(call(good), FVU, 1e-12)
        for bad in (means[::-1], means[:1], means.set_axis(["u", "w"]), pl.DataFrame({"u": [1]})):
            with pytest.raises(ValueError, match=r"baseline.*columns"):
                call(bad)


def test_a_baseline_by_group():
    groups = np.array(["b", "c"])[np.arange(12) % 2]
    means = frame(Y).groupby(groups).mean()
    expected = np.array([exact.decompose(Y[k::2], PRED[k::2])["fvu"] for k in (0, 1)])
    assert_close(sumsq.fvu(frame(Y), PRED, groups=groups, baseline=means), expected, 1e-12)
    for bad in (means.set_axis(["a", "b"]), means[:1], means.reset_index(drop=True)):
        for y, pred, baseline in ((Y, PRED, bad), (Y[:, 0], PRED[:, 0], bad["u"])):
            with pytest.raises(ValueError, match="exactly the sorted groups"):
                sumsq.fvu(y, pred, groups=groups, baseline=baseline)
    with pytest.raises(ValueError, match="would be paired with the columns"):
        sumsq.fvu(Y, PRED, groups=groups, baseline=means["u"])

    state = sumsq.moments(frame(Y), PRED, groups=np.arange(12) % 2, num_groups=2)
    assert_close(state.decompose(baseline=means.set_axis([0, 1])).fvu, expected, 1e-12)
    with pytest.raises(ValueError, match="exactly the sorted groups"):
        state.decompose(baseline=means.set_axis([1, 2]))


def test_dimensions_of_other_names_pair_by_position():
    assert_close(sumsq.fvu(array(Y), array(PRED).rename(time="day")), FVU, 1e-12)
    with pytest.raises(ValueError, match="different labels"):
        sumsq.fvu(array(Y), array(PRED, DAYS.shift(1)).rename(time="day"))
    square = xr.DataArray(Y[:2], dims=("time", "site"))
    with pytest.raises(ValueError, match="transpose"):
        sumsq.fvu(square, square.T.rename(time="day"))
    with pytest.raises(ValueError, match=r"y.transpose\('time'"):
        sumsq.anova(square.T, square[:, 0])


def test_a_curvilinear_grid():
    grid = xr.DataArray(Y, {"lat": (("j", "i"), RIVAL), "run": 1}, ("j", "i"))
    assert_close(sumsq.fvu(grid, grid.copy(data=PRED).assign_coords(run=2)), FVU, 1e-12)
    with pytest.raises(ValueError, match="'lat' coordinate"):
        sumsq.fvu(grid, grid[::-1])


MEMBERS = xr.concat([array(PRED), array(RIVAL)], pd.Index(["a", "b"], name="member"))
BY_MEMBER = xr.DataArray(
    np.stack([FVU, exact.decompose(Y, RIVAL)["fvu"]], -1),
    {"member": ["a", "b"]},
    ("site", "member"),
)


@pytest.mark.parametrize("axis", ["time", 0, -2])
def test_a_target_is_broadcast_over_members(axis):
    for members in (MEMBERS, MEMBERS.T):
        xr.testing.assert_allclose(sumsq.fvu(array(Y), members, axis=axis), BY_MEMBER)
    gain = sumsq.compare(array(Y), MEMBERS, array(PRED), axis=axis).estimate
    xr.testing.assert_allclose(gain, BY_MEMBER - BY_MEMBER.sel(member="a", drop=True))
    state = sumsq.moments(array(Y), MEMBERS, axis=axis)
    assert_close(state.decompose().fvu, BY_MEMBER.values, 1e-12)


def test_options_beside_members():
    y, members = array(Y, GRID), MEMBERS.assign_coords(time=np.float32(GRID))
    found = sumsq.fvu(y, members, axis="time", baseline=y.mean("time"), where=members.member == "b")
    xr.testing.assert_allclose(found, BY_MEMBER.where(BY_MEMBER.member == "b"))
    with pytest.raises(ValueError, match="'time' coordinate"):
        sumsq.fvu(y[1:], members, axis="time")
    with pytest.raises(ValueError, match="nothing is broadcast"):
        sumsq.fvu(members, y, axis="time")


def test_datasets():
    y = xr.Dataset({"rain": array(Y), "wind": array(Y[:, 0])})
    pred = xr.Dataset({"wind": array(PRED[:, 0]), "rain": MEMBERS, "other": array(Y)})
    expected = xr.Dataset({"rain": BY_MEMBER, "wind": FVU[0]})
    xr.testing.assert_allclose(sumsq.fvu(y, pred, axis="time"), expected)
    found = sumsq.r2(y, pred, axis="time", baseline=y.mean("time"), where=y > -1)
    xr.testing.assert_allclose(found, 1 - expected)
    with pytest.raises(ValueError, match=r"y_pred lacks the variables \['wind'\]"):
        sumsq.fvu(y, pred.drop_vars("wind"), axis="time")
    with pytest.raises(ValueError, match="variable 'wind'"):
        sumsq.fvu(y, pred, axis="site")
    with pytest.raises(TypeError, match="two Datasets"):
        sumsq.fvu(y, pred.rain)
    with pytest.raises(TypeError, match="one variable"):
        sumsq.decompose(y, pred)


def factors():
    import pyarrow as pa

    levels = pd.Categorical(np.arange(12) % 3)
    yield from (levels, pd.Series(levels), pd.DataFrame({"job": levels}))
    yield from (pa.array(levels), pa.table({"job": pa.array(levels)}))
    for dtype in (pl.Categorical, pl.Enum(["0", "1", "2"])):
        column = pl.Series("job", list("012" * 4), dtype)
        yield from (column, column.to_frame())


def test_a_factor_is_not_fitted_as_a_number():
    pytest.importorskip("pyarrow")
    for x in factors():
        means = np.array([Y[k::3].mean(0) for k in range(3)])
        fit = sumsq.ols(x, Y)
        assert_close(fit.coef, means[1:] - means[0], 1e-12)
        assert_close(fit.predict(x), np.tile(means, (4, 1)), 1e-12)
        with pytest.raises(TypeError, match="is categorical"):
            sumsq.ols(PRED[:, 0], Y).predict(x)
