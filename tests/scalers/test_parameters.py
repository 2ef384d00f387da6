"""Parameters, and the attributes that every strategy has."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_normkit as nk
from sklearn_normkit import MinMaxStrategy, MultiInputHybrid, StandardizeStrategy

from reference import STRATEGIES, column


@pytest.mark.parametrize(
    "scaler",
    [
        *(kind() for kind in STRATEGIES),
        MinMaxStrategy((-3, 0.5)),
        StandardizeStrategy(with_mean=False),
        StandardizeStrategy(with_std=False),
        StandardizeStrategy.from_stats([1, 2, 3], 4),
    ],
    ids=repr,
)
def test_center_and_divisor_give_the_result(scaler, rng):
    X = rng.normal(3, 2, (20, 3))
    result = scaler.fit_transform(X)
    assert_allclose(result, (X - scaler.center_) / scaler.divisor_, atol=1e-14)


def test_standardizing_clips_but_not_its_fill(backend):
    scaler = StandardizeStrategy(clip=1.5, fill_value=9).fit(column(-1, 1))
    result = scaler.transform(backend(column(-7, 1, 2, np.nan)))
    assert_array_equal(backend.host(result), column(-1.5, 1, 1.5, 9))
    assert_array_equal(scaler.inverse_transform(column(7)), column(7))


@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("given", [True, False, None])
def test_copy_in_a_call_takes_the_place_of_the_parameter(method, own, given):
    X, scaler = column(0, 2), MinMaxStrategy(copy=own).fit(column(0, 4))
    result = getattr(scaler, method)(X, given)
    assert_array_equal(result, column(0, 0.5 if method == "transform" else 8))
    assert np.shares_memory(result, X) != (own if given is None else given)


def test_a_mask_in_the_place_of_copy_is_refused():
    with pytest.raises(TypeError, match="mask by name"):
        MinMaxStrategy().fit(column(0, 4)).transform(column(1, 2), np.array([0, 1]))


@pytest.mark.parametrize(
    "wrong",
    [{"clip": "False"}, {"copy": 0.5}, {"fill_value": "0"}, {"channel_axis": 0}],
)
def test_the_shortcut_for_rows_checks_parameters(wrong):
    scaler = MinMaxStrategy().fit(column(0, 1))
    assert scaler.transform(column(5)) == 5
    scaler.set_params(**wrong)
    for X in (column(5), column(5)[..., None]):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            scaler.transform(X)


def test_set_params_fails_whole():
    members = [("a", StandardizeStrategy(), [0]), ("b", MinMaxStrategy(), [1])]
    hybrid = MultiInputHybrid(members)
    with pytest.raises(ValueError, match="nope"):
        hybrid.set_params(n_jobs=2, a__ddof=1, b__nope=2)
    assert (hybrid.n_jobs, hybrid.get_params()["a__ddof"]) == (None, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_merged_scaler_has_a_width_that_fits_its_names(order):
    data = [np.ones((2, 5, 4)), pd.DataFrame(np.eye(3), columns=list("abc"))]
    first, second = (MinMaxStrategy(channel_axis=None).fit(X) for X in data[::order])
    merged = first.merge(second)
    assert merged.n_features_in_ == 3
    assert merged.get_feature_names_out().tolist() == list("abc")


def test_a_fixed_scaler_says_so():
    fixed = MinMaxStrategy.from_stats(0, 255)
    assert "fixed" in repr(fixed)
    assert "fixed" not in repr(MinMaxStrategy().fit(column(0, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: MinMaxStrategy.from_stats(0, 255).transform(np.ones((2, 3, 4, 4))),
            "channel_axis=None",
        ),
        (
            lambda: MinMaxStrategy().fit(np.ones((2, 3, 4)), mask=[4, 2]),
            r"np.arange\(n_steps\) < lengths",
        ),
        (lambda: nk.HeNormal(bad=1), r"^HeNormal\b.*'bad'"),
    ],
)
def test_messages_give_the_way_out(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_text_in_a_hybrid_is_not_sent_to_a_hybrid():
    frame = pd.DataFrame({"a": [1.0, 2.0], "city": ["x", "y"]})
    with pytest.raises((ValueError, TypeError), match="'city'") as raised:
        MultiInputHybrid(remainder=MinMaxStrategy()).fit(frame)
    assert "MultiInputHybrid" not in str(raised.value)


def test_a_dask_series_is_called_one():
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(ValueError, match=r"1-D Series.*to_frame"):
        MinMaxStrategy().fit(dd.from_pandas(pd.Series([1.0, 2.0]), 2))
