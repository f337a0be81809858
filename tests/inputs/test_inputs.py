"""Bad arguments, and data in the containers that people use."""

from decimal import Decimal

import exact
import numpy as np
import pytest
from exact import assert_close

import sumsq

Y = np.array([[1.0, 5], [2, 3], [4, 8], [7, 1]])
PRED = np.array([[2.0, 4], [2, 3], [3, 9], [8, 3]])
FVU = exact.decompose(Y, PRED)["fvu"]
WITHOUT_FIRST = exact.decompose(Y[1:], PRED[1:])["fvu"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y_pred": PRED[:1]}, ValueError, "nothing is broadcast"),
        ({"y_pred": PRED[:, 0]}, ValueError, "nothing is broadcast"),
        ({"y_true": Y[:, 0], "y_pred": PRED[None, :, 0]}, ValueError, "nothing is broadcast"),
        ({"y_true": 1.0, "y_pred": 2.0}, ValueError, "single number"),
        ({"y_true": Y[None], "y_pred": PRED[None]}, ValueError, r"axis=\(0, 1\)"),
        ({"axis": 2}, ValueError, "out of range"),
        ({"axis": (0, -2)}, ValueError, "twice"),
        ({"axis": ()}, ValueError, "at least one"),
        ({"axis": 0.0}, TypeError, "axis must be"),
        ({"axis": "rows"}, TypeError, "axis must be"),
        ({"weights": [1, 2]}, ValueError, r"weights has shape \(2,\).*\(4,\)"),
        ({"where": np.ones((4, 3), bool)}, ValueError, "where has shape"),
        ({"nan_policy": "raise"}, ValueError, "nan_policy"),
        ({"baseline": np.ones(4)}, ValueError, "baseline has shape"),
        ({"baseline": np.ones((4, 1))}, ValueError, "baseline has shape"),
        ({"baseline": "mean"}, TypeError, "baseline must be"),
        ({"pooled": 1}, TypeError, "pooled must be"),
        ({"pooled": (1,)}, ValueError, "out of range"),
        ({"y_pred": None}, TypeError, "y_pred must be"),
        ({"y_pred": PRED * 1j}, TypeError, "y_pred.*complex"),
        ({"y_pred": PRED.astype(str)}, TypeError, "y_pred must be"),
        ({"y_pred": PRED.astype(str).astype(object)}, TypeError, "y_pred.*str"),
        ({"y_true": Y.astype("datetime64[s]")}, TypeError, "y_true.*datetime"),
        ({"y_true": Y.astype("timedelta64[s]")}, TypeError, "y_true.*timedelta"),
        ({"y_true": [[1, 2], [3]]}, ValueError, "y_true is not a rectangular"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sumsq.decompose(**{"y_true": Y, "y_pred": PRED} | arguments)


def test_complex_numbers(xp):
    with pytest.raises(TypeError, match="y_pred"):
        xp.fvu(Y, PRED.astype(np.complex64))


@pytest.mark.parametrize(("predictors", "error"), [(-1, ValueError), (1.5, TypeError)])
def test_a_bad_number_of_predictors(predictors, error):
    with pytest.raises(error, match="num_predictors"):
        sumsq.decompose(Y, PRED).adjusted_r2(predictors)


def test_lists_and_objects():
    assert_close(sumsq.fvu(Y.tolist(), tuple(PRED)), FVU, 1e-12)
    y = [[None, None], *([Decimal(x) for x in row] for row in Y[1:])]
    assert_close(sumsq.fvu(y, PRED, nan_policy="omit"), WITHOUT_FIRST, 1e-12)


@pytest.mark.parametrize("name", ["y_true", "y_pred", "weights", "where"])
def test_a_masked_array_s_mask_counts_as_where(name):
    arguments = {"y_true": Y, "y_pred": PRED, "weights": np.ones(4), "where": np.ones(4, bool)}
    arguments[name] = np.ma.array(arguments[name])
    arguments[name][0] = np.ma.masked
    assert_close(sumsq.fvu(**arguments), WITHOUT_FIRST, 1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(library):
    frames = pytest.importorskip(library)
    y, pred = (frames.DataFrame({"a": x[:, 0], "b": x[:, 1].astype(int)}) for x in (Y, PRED))
    found = sumsq.decompose(y, pred)
    assert_close(found.fvu, FVU, 1e-12)
    assert found.labels == {"columns": ("a", "b")}
    assert [line.split()[0] for line in str(found).splitlines()] == [
        "output",
        "a",
        "b",
        "ess:",
        "cross:",
    ]
    assert sumsq.decompose(y, pred, pooled=True).labels is None
    assert sumsq.decompose(y, pred, axis=1).labels is None
    assert_close(sumsq.fvu(y["a"], pred["a"]), FVU[0], 1e-12)
    with pytest.raises(ValueError, match="columns in another order"):
        sumsq.fvu(y, pred[["b", "a"]])


def test_pandas_missing_values_and_indexes():
    pandas = pytest.importorskip("pandas")
    y, pred = pandas.DataFrame(Y).astype("Int64"), pandas.DataFrame(PRED)
    y.iloc[0] = pandas.NA
    assert_close(sumsq.fvu(y, pred, nan_policy="omit"), WITHOUT_FIRST, 1e-12)
    with pytest.raises(ValueError, match=r"y_pred.loc\[y_true.index\]"):
        sumsq.fvu(y, pred[::-1])
    assert_close(sumsq.fvu(pandas.DataFrame(Y, index=[7, 5, 9, 0]), pred), FVU, 1e-12)


def test_a_baseline_series_is_checked_against_the_columns():
    pandas = pytest.importorskip("pandas")
    y = pandas.DataFrame(Y, columns=["a", "b"])
    assert_close(sumsq.fvu(y, PRED, baseline=y.mean()), FVU, 1e-12)
    with pytest.raises(ValueError, match="baseline have the same columns in another order"):
        sumsq.fvu(y, PRED, baseline=y[["b", "a"]].mean())


def test_an_index_with_other_labels_is_paired_by_position():
    pandas = pytest.importorskip("pandas")
    y, pred = pandas.DataFrame(Y), pandas.DataFrame(PRED, index=[0, 1, 0, 1])
    assert_close(sumsq.fvu(y, pred), FVU, 1e-12)


def test_a_list_of_masked_rows():
    rows = [np.ma.array(row, mask=place == 0) for place, row in enumerate(Y)]
    assert_close(sumsq.fvu(rows, PRED), WITHOUT_FIRST, 1e-12)


def test_a_state_takes_the_constant_baselines_that_a_call_takes():
    for baseline in (Y.mean(0, keepdims=True), np.ma.array([1, -999], mask=[0, 1])):
        expected = np.where(np.ma.getmaskarray(baseline), np.nan, 1).ravel()
        expected *= exact.decompose(Y, PRED, baseline=np.asarray(baseline))["fvu"]
        assert_close(sumsq.fvu(Y, PRED, baseline=baseline), expected, 1e-12)
        assert_close(sumsq.moments(Y, PRED).decompose(baseline=baseline).fvu, expected, 1e-12)


def test_printing(xp):
    single = str(xp.call(sumsq.decompose, Y[:, 0], PRED[:, 0])).splitlines()
    printed = {line.split()[0]: float(line.split()[1]) for line in single}
    assert printed == pytest.approx({k: exact.decompose(Y, PRED)[k][0] for k in printed}, 1e-4)
    many = str(xp.call(sumsq.decompose, np.tile(Y, 50), np.tile(PRED, 50))).splitlines()
    assert len(many) == 24
    assert many[11] == "... 80 more outputs"
    assert many[21].split()[:2] == ["99", "26.75"]
