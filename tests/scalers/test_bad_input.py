"""Each error names the cause and the way out, and changes nothing."""

import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from sklearn_normkit import MinMaxStrategy, MultiInput, StandardizeStrategy

X = np.arange(24.0).reshape(4, 2, 3)
DAY = datetime.date(2020, 1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"X": [1.0, 2.0]}, r"shape \(2,\).*Reshape"),
        ({"X": 3.0}, "two or more axes"),
        ({"X": None}, "got NoneType"),
        ({"X": [[1, 2], [3]]}, "ragged.*PadSequences"),
        ({"X": [np.ones((2, 3)), np.ones((3, 4))]}, "must agree in their channels"),
        ({"X": np.array([np.ones(2), np.ones(3)], dtype=object)}, "PadSequences"),
        ({"X": X * 1j}, "Complex.*real and imaginary"),
        ({"X": [["1.5", "2"]]}, "text.*encode"),
        ({"X": np.array([[1, "2"]], dtype=object)}, "text.*'2'"),
        ({"X": np.ones((2, 2), "m8[s]")}, "durations.*Convert"),
        ({"X": [[DAY, DAY]]}, "dates"),
        ({"X": np.array([[pd.NaT, 1]], dtype=object)}, "dates"),
        ({"X": pd.DataFrame({"a": [1], "b": ["1"]})}, "Column 'b' of X holds text"),
        (
            {"X": pd.DataFrame({"a": [1], "b": [pd.Timestamp(0, tz="UTC")]})},
            "'b'.*dates",
        ),
        ({"X": pl.DataFrame({"a": [1], "b": ["1"]})}, "Column 'b' of X holds text"),
        ({"X": pl.DataFrame({"a": [1], "b": [DAY]})}, "'b'.*dates"),
        ({"X": pd.DataFrame([[1, 2]], columns=["a", "a"])}, r"duplicate.*\['a'\]"),
        ({"X": pd.DataFrame([[1, 2]], columns=["a", 0])}, "mix the types"),
        ({"X": np.zeros(2, "f8,f8")}, "structured.*MultiInputHybrid"),
        ({"X": MultiInput(X)}, "several inputs.*MultiInputHybrid"),
        ({"X": iter(X)}, "in memory, got iterator"),
        ({"X": pa.record_batch({"a": [1], "b": ["x"]})}, "'b'.*holds text"),
        ({"X": pl.DataFrame({"a": [1], "b": [[1, 2]]})}, "'b'.*holds lists"),
        ({"X": pl.DataFrame({"a": [1], "b": [{"c": 1}]})}, "'b'.*no number"),
        ({"X": {"a": X}}, "several inputs"),
        ({"X": np.ones((3, 0))}, "0 feature"),
        ({"X": sparse.eye_array(2)}, "sparse X dense"),
        ({"X": X, "mask": np.ones((4, 2))}, r"shape \(4, 2\).*\(4, 3\)"),
        ({"X": X, "mask": np.ones(3)}, r"mask has shape \(3,\)"),
        ({"X": X, "mask": False}, "mask=True"),
        ({"X": X, "mask": [1, 1, 2, 0]}, "only True or 1"),
        ({"X": X, "mask": [1, 1, np.nan, 0]}, "only True or 1"),
        ({"X": X, "mask": np.ma.masked_equal([1, 1, 0, 0], 0)}, "masked array"),
        ({"X": X, "sample_weight": [1, 1]}, "4 samples"),
        ({"X": X, "sample_weight": [1, 1, 1, np.nan]}, "finite.*nan"),
        ({"X": X, "sample_weight": [1, 1, 1, np.inf]}, "finite.*inf"),
        ({"X": X, "sample_weight": [1e308] * 4}, "add up to more"),
    ],
)
def test_bad_data(kind, call, message):
    scaler = kind().fit(X)
    before = pickle.dumps(scaler)
    methods = ["fit", "fit_transform", "partial_fit"]
    if "sample_weight" not in call:
        methods += ["transform", "inverse_transform"]
    for method in methods:
        with pytest.raises((ValueError, TypeError), match=message):
            getattr(scaler, method)(**call)
        assert pickle.dumps(scaler) == before


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"channel_axis": 0}, X, "channel_axis.*other than 0"),
        ({"channel_axis": -3}, X, "Axis 0 holds the samples"),
        ({"channel_axis": 3}, X, "from 1 to 2"),
        ({"channel_axis": 1.0}, X, "channel_axis"),
        ({"mask_value": 0}, X[:, 0], "mask_value.*NaN instead"),
        ({"mask_value": 0, "channel_axis": None}, X, "mask_value.*NaN instead"),
        ({"mask_value": "0"}, X, "mask_value.*a number"),
        ({"fill_value": "mean"}, X, "fill_value.*a number"),
        ({"fill_value": 1e6}, X.astype("f2"), "does not fit.*float16"),
        ({"fill_value": 1e60}, X[:, 0].astype("f4"), "does not fit.*float32"),
        ({"min_divisor": np.nan}, X, "min_divisor"),
        ({"dtype": int}, X, "floating dtype"),
        ({"dtype": "nonsense"}, X, "floating dtype"),
        ({"dtype": "bfloat16"}, X, "bfloat16 does not exist"),
        ({"copy": "no"}, X, "True or False"),
    ],
)
def test_bad_parameters(kind, params, data, message):
    scaler = kind(**params)
    with pytest.raises(ValueError, match=message):
        scaler.fit_transform(data)
    assert vars(scaler) == vars(kind(**params))


@pytest.mark.parametrize(
    "ends", [(1, 1), (2, 1), (0, np.inf), (0, np.nan), (0, 1, 2), 1, "01"]
)
def test_bad_range(ends):
    with pytest.raises(ValueError, match=r"feature_range.*low smaller than high"):
        MinMaxStrategy(ends).fit(X)


@pytest.mark.parametrize("params", [{"ddof": -1}, {"with_mean": 1}, {"with_std": None}])
def test_bad_standardizing_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        StandardizeStrategy(**params).fit(X)


def test_before_fit(kind):
    for method in ("transform", "inverse_transform", "get_feature_names_out"):
        with pytest.raises(NotFittedError, match="Call 'fit'"):
            getattr(kind(), method)(X[:, 0])


def test_wrong_channel_count(kind):
    scaler = kind().fit(X)
    for method in ("partial_fit", "transform", "inverse_transform"):
        with pytest.raises(
            ValueError, match=r"3 features.*expecting 2.*channel_axis=1"
        ):
            getattr(scaler, method)(X.transpose(0, 2, 1))
    for channels, message in [
        (2, "below 2"),
        ("a", "'a'"),
        ([], "empty"),
        (0, "2 feat"),
    ]:
        with pytest.raises(ValueError, match=message):
            scaler.inverse_transform(X, channels=channels)
    with pytest.raises(ValueError, match="floating or integer"):
        scaler.inverse_transform(X, dtype=str)


def test_in_place_overwrites_only_on_success(kind, engine, rng):
    data = rng.normal(size=(200, 3))
    scaler, expected = kind(copy=False).fit(data), kind().fit_transform(data)
    bad = np.vstack([data, [[0, 0, np.inf]]])
    with pytest.raises(ValueError, match="infinity"):
        scaler.transform(bad)
    assert_array_equal(bad[:-1], data)
    assert np.shares_memory(scaler.transform(bad[:-1, ::-1][:, ::-1]), bad)
    assert_array_equal(bad[:-1], expected)


def test_in_place_spares_what_it_cannot_own(kind, engine):
    line = np.arange(40.0)
    windows = np.lib.stride_tricks.sliding_window_view(line, 3, writeable=True)
    frozen = np.array(windows)
    frozen.flags.writeable = False
    expected = kind().fit_transform(frozen)
    for data in (windows, frozen, frozen.astype(int)):
        assert_array_equal(kind(copy=False).fit_transform(data), expected)
        assert_array_equal(data[:, 0], np.arange(38))


def test_a_warning_raised_as_an_error_undoes_the_fit(kind):
    scaler = kind().fit(X)
    before = pickle.dumps(scaler)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        scaler.fit([[1, np.nan]])
    assert pickle.dumps(scaler) == before


@pytest.mark.parametrize(("before", "after"), [(None, 1), (1, None)])
def test_pooling_cannot_change_without_a_fit(kind, before, after):
    scaler = kind(channel_axis=before).fit(X[:, 0]).set_params(channel_axis=after)
    for method in ("partial_fit", "transform", "inverse_transform"):
        with pytest.raises(ValueError, match=r"channel_axis was changed.*fit again"):
            getattr(scaler, method)(X[:, 0])
    expected = kind(channel_axis=after).fit_transform(X)
    assert_array_equal(scaler.fit_transform(X), expected)


def test_a_parameter_set_after_the_fit_is_checked(kind):
    with pytest.raises(ValueError, match=r"fill_value.*a number"):
        kind().fit(X).set_params(fill_value="x").transform(X[:, :, 0].copy())


def test_a_failed_rounding_overwrites_nothing(engine):
    scaler = StandardizeStrategy(copy=False).partial_fit([[0, np.nan], [10, np.nan]])
    data = np.ones((100, 2), int, order="F")
    with pytest.raises(ValueError, match="NaN"):
        scaler.inverse_transform(data, dtype=int)
    assert_array_equal(data, 1)
