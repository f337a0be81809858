"""Data as people hold it gives the clean array's result, through every call."""

import exact
import numpy as np
import pytest
from exact import assert_close

import sumsq

pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))
pa = pytest.importorskip("pyarrow")

RNG = np.random.default_rng(0)
Y, PRED, RIVAL = RNG.integers(0, 50, (3, 20, 2)).astype(float)
WEIGHTS, WHERE, LABELS = 1.0 + np.arange(20) % 3, np.arange(20) % 6 > 0, np.arange(20) % 4


def as_pandas(x):
    return pd.DataFrame(x, columns=["u", "v"]) if x.ndim == 2 else pd.Series(x)


def as_xarray(x):
    return xr.DataArray(x, {"site": ["u", "v"]} if x.ndim == 2 else {}, ("time", "site")[: x.ndim])


def read_only(x):
    return np.broadcast_to(x, x.shape)


HOLDERS = {
    "pandas": as_pandas,
    "nullable": lambda x: as_pandas(x).convert_dtypes(),
    "arrow": lambda x: as_pandas(x).convert_dtypes(dtype_backend="pyarrow"),
    "mixed": lambda x: as_pandas(x).astype(
        {"u": "int8"} if x.ndim == 2 else object if x.dtype == float else x.dtype
    ),
    "polars": lambda x: pl.DataFrame(x, ["u", "v"]) if x.ndim == 2 else pl.Series(x),
    "arrow table": lambda x: pa.table(as_pandas(x)) if x.ndim == 2 else pa.array(x),
    "xarray": as_xarray,
    "masked": lambda x: np.ma.array(x, mask=np.zeros(x.shape, bool)),
    "list": np.ndarray.tolist,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "read-only": read_only,
    "strided": lambda x: np.repeat(x[::-1], 3, -1)[::-1][..., ::3],
}


def every_call(hold):
    y, pred, rival, labels = map(hold, (Y, PRED, RIVAL, LABELS))
    options = {"weights": hold(WEIGHTS), "where": hold(WHERE)}
    state = sumsq.moments(y, pred, groups=labels, num_groups=4, **options)
    fit = sumsq.ols(pred, y, **options)
    yield sumsq.fvu(y, pred, **options)
    yield sumsq.r2(y, pred, groups=labels, **options)
    yield sumsq.decompose(y, pred, baseline=rival, **options).cross
    yield sumsq.Moments.empty_like(y, num_groups=4).merge(state).decompose().tss
    yield from (fit.t, fit.predict(rival), sumsq.anova(y, labels, **options).f)
    yield sumsq.interval(y, pred, clusters=labels, **options)[:4]
    yield sumsq.compare(y, pred, rival, **options)[:5]


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_call(holder):
    for found, clean in zip(every_call(HOLDERS[holder]), every_call(np.array), strict=True):
        assert_close(found, clean, 1e-11)


@pytest.mark.parametrize("holder", ["nullable", "arrow", "polars"])
def test_a_missing_value_is_nan(holder):
    y = HOLDERS[holder](np.where(WHERE[:, None], Y, np.nan))
    y = y.fill_nan(None) if holder == "polars" else y
    assert np.isnan(sumsq.fvu(y, PRED)).all()
    expected = exact.decompose(Y[WHERE], PRED[WHERE])["fvu"]
    assert_close(sumsq.fvu(y, PRED, nan_policy="omit"), expected, 1e-12)


def strangers():
    import scipy.sparse

    days = np.arange(20).astype("datetime64[D]")
    text = [str(k) for k in range(20)]
    yield from (text, np.array(text), pd.Series(text), pl.Series(text), xr.DataArray(text))
    yield from (
        days,
        pd.Series(days),
        pd.Series(days - days),
        pl.Series(days),
        pd.Series(text, dtype="category"),
    )
    yield from (
        Y * 1j,
        pd.Series(Y[:, 0] * 1j),
        scipy.sparse.csr_array(Y),
        as_xarray(Y).to_dataset("site"),
    )
    yield from (pd.DataFrame({"a": Y[:, 0], "b": text}), pl.DataFrame({"a": Y[:, 0], "b": days}))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("y_pred", lambda x: sumsq.fvu(Y, x)),
        ("weights", lambda x: sumsq.moments(Y, Y, weights=x)),
        ("x", lambda x: sumsq.ols(x, Y)),
        ("y", lambda x: sumsq.anova(x, LABELS)),
        ("pred_b", lambda x: sumsq.compare(Y, Y, x)),
    ],
)
def test_what_is_not_a_real_number_is_refused_by_name(name, call):
    for stranger in strangers():
        with pytest.raises((TypeError, ValueError), match=f"^{name} (must be|is not)"):
            call(stranger)


def test_pandas_results_keep_their_labels():
    y, expected = as_pandas(Y), exact.decompose(Y, PRED)
    pd.testing.assert_series_equal(
        sumsq.r2(y, PRED), pd.Series(expected["r2"], ["u", "v"], name="r2")
    )
    assert sumsq.fvu(PRED, y, axis=1).index.equals(y.index)
    assert isinstance(sumsq.fvu(y, PRED, pooled=True), float)
    groups = pd.Series(np.array(list("dcba"))[LABELS], name="site")
    by_group = sumsq.fvu(y, PRED, groups=groups)
    assert (by_group.index.name, list(by_group.index)) == ("site", list("abcd"))
    assert_close(by_group.loc["d", "v"], exact.decompose(Y[::4, 1], PRED[::4, 1])["fvu"], 1e-12)
    assert sumsq.fvu(y["v"], PRED[:, 1], groups=groups)["d"] == pytest.approx(
        by_group.loc["d", "v"]
    )
    assert "\nd,v " in str(sumsq.decompose(y, PRED, groups=groups))
    assert "\nv " in str(sumsq.anova(y, groups))
    assert '<th style="text-align: left">v</th>' in sumsq.interval(y, PRED)._repr_html_()
    pairs = pd.Series([(k, "x") for k in LABELS], name="pair")
    assert sumsq.fvu(y, PRED, groups=pairs).index[1] == (1, "x")


FIELD = xr.DataArray(
    RNG.standard_normal((3, 8, 2)),
    {
        "lat": [10, 20, 30],
        "time": np.arange(8),
        "lon": [5, 6],
        "level": 850,
        "season": ("time", list("wswswsws")),
    },
    ("lat", "time", "lon"),
)
FORECAST = FIELD.roll(time=1)


def test_dimension_names():
    area, land = np.cos(FIELD.lat / 50), (FIELD.isel(time=0, drop=True) > -9).T & (FIELD.lat != 20)
    found = sumsq.fvu(FIELD, FORECAST, axis=("lon", "lat"), weights=area, where=land)
    weights = (area * (FIELD.lat != 20)).values[:, None, None]
    expected = exact.decompose(FIELD.values, FORECAST.values, axis=(0, 2), weights=weights)
    xr.testing.assert_allclose(
        found, FIELD.isel(lat=0, lon=0, drop=True).copy(data=expected["fvu"])
    )
    pooled = sumsq.r2(FIELD, FORECAST, axis="time", pooled=("lon",))
    assert (pooled.name, pooled.dims, pooled.level) == ("r2", ("lat",), 850)
    assert "\n30,6 " in str(sumsq.interval(FIELD, FORECAST, axis="time"))
    assert "\n30,6 " in str(sumsq.decompose(FIELD, FORECAST, axis="time"))
    empty = sumsq.Moments.empty_like(FIELD, axis="time")
    assert empty.merge(sumsq.moments(FIELD, FORECAST, axis="time")).decompose().n.shape == (3, 2)


def test_named_baselines_and_groups():
    for baseline in (FIELD.mean(("time", "lon")), FIELD.mean("lat").T):
        expected = ((FIELD - FORECAST) ** 2).sum("time") / ((FIELD - baseline) ** 2).sum("time")
        xr.testing.assert_allclose(
            sumsq.fvu(FIELD, FORECAST, axis="time", baseline=baseline), expected
        )
    by_season = ((FIELD - FORECAST) ** 2).groupby("season").mean() / FIELD.groupby("season").var()
    for baseline in (None, FIELD.groupby("season").mean()):
        found = sumsq.fvu(FIELD, FORECAST, axis="time", groups=FIELD.season, baseline=baseline)
        xr.testing.assert_allclose(found, by_season.transpose("season", ...))


@pytest.mark.backend("dask")
def test_xarray_over_dask_is_lazy():
    import dask

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        found = sumsq.fvu(FIELD.chunk(time=3, lat=2), FORECAST, axis="time", weights=FIELD.time)
    assert found.chunks == ((2, 1), (2,))
    expected = exact.decompose(FIELD.values, FORECAST.values, axis=1, weights=np.arange(8)[:, None])
    assert_close(found, expected["fvu"], 1e-12)


@pytest.mark.backend("dask")
def test_a_dask_frame_is_lazy():
    import dask.dataframe

    y, pred = (dask.dataframe.from_pandas(as_pandas(x), 3) for x in (Y, PRED))
    assert_close(sumsq.fvu(y, pred).compute(), exact.decompose(Y, PRED)["fvu"], 1e-12)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: sumsq.fvu(FIELD, FORECAST.T, axis="time"), "transpose"),
        (lambda: sumsq.fvu(FIELD, FORECAST[::-1], axis="time"), "reindex_like"),
        (lambda: sumsq.fvu(FIELD, FIELD, axis="lat", weights=FIELD.lat[::-1]), "reindex_like"),
        (lambda: sumsq.fvu(FIELD, FIELD, axis="day"), "choose among"),
        (lambda: sumsq.fvu(FIELD, FIELD, axis=0, weights=xr.DataArray([1, 2, 3])), "rename"),
        (lambda: sumsq.fvu(Y, as_pandas(Y), baseline=as_pandas(Y).mean()[::-1]), "columns"),
        (lambda: sumsq.fvu(as_pandas(Y), Y, axis=1, weights=as_pandas(Y).max()[::-1]), "columns"),
        (lambda: sumsq.fvu(as_xarray(Y), as_pandas(Y)[["v", "u"]]), "columns"),
        (lambda: sumsq.fvu(Y, Y, groups=LABELS, baseline=as_pandas(Y[:4])[::-1]), "sorted"),
        (
            lambda: sumsq.fvu(
                FIELD,
                FIELD,
                axis=1,
                groups=FIELD.season,
                baseline=FIELD.groupby("season").mean().sel(season=["w", "s"]),
            ),
            "sorted",
        ),
        (lambda: sumsq.ols(FIELD[:2, 0], FIELD[0, 0]), "transpose"),
        (lambda: sumsq.anova(as_pandas(Y), as_pandas(LABELS)[::-1]), "loc"),
        (lambda: sumsq.compare(as_pandas(Y), Y, as_pandas(Y)[["v", "u"]]), "columns"),
        (lambda: sumsq.interval(as_pandas(Y), Y, clusters=as_pandas(LABELS)[::-1]), "loc"),
    ],
)
def test_labels_that_show_the_wrong_pairing(call, remedy):
    with pytest.raises(ValueError, match=remedy):
        call()


def test_columns_named_like_the_attributes_of_other_containers():
    y = pd.DataFrame(Y, columns=["dims", "indexes"])
    assert_close(sumsq.fvu(y, y * 0 + PRED), exact.decompose(Y, PRED)["fvu"], 1e-12)
    assert_close(sumsq.ols(y, pd.Series(PRED[:, 0])).t, sumsq.ols(Y, PRED[:, 0]).t, 1e-12)
