"""The four ways to mark absent values, and what becomes of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import StandardizeStrategy

from reference import expected_statistics, expected_transform, statistics


@pytest.mark.parametrize("dtype", [bool, int, np.float32])
@pytest.mark.parametrize(
    ("axis", "given", "aligned"),
    [
        (1, (20, 6), (20, 1, 6)),
        (-1, (20, 3), (20, 3, 1)),
        (1, (20,), (20, 1, 1)),
        (1, (1, 1, 6), (1, 1, 6)),
        (1, (20, 3, 1), (20, 3, 1)),
        (None, (20, 1, 6), (20, 1, 6)),
    ],
)
def test_mask_shapes(kind, engine, rng, dtype, axis, given, aligned):
    X, mask = rng.normal(size=(20, 3, 6)), rng.random(given) < 0.7
    scaler, keep = kind(channel_axis=axis), mask.reshape(aligned)
    result = scaler.fit_transform(X, mask=mask.astype(dtype))
    stats = expected_statistics(kind, X, axis, keep)
    expected = np.where(keep, expected_transform(kind, X, stats, axis), 0)
    assert_allclose(result, expected, atol=1e-13)


@pytest.mark.parametrize("fill", [None, 9])
def test_all_four_combine(engine, fill):
    nan, inf = np.nan, np.inf
    steps = [[1, 3, nan, inf, -5, nan, -5], [1, 3, nan, 2, -5, inf, 77]]
    hidden = np.zeros((1, 2, 7), bool)
    hidden[0, :, 3] = hidden[0, 1, 6] = True  # what shows of the last step is padding
    X, mask = np.ma.MaskedArray([steps], hidden), [[1, 1, 1, 1, 1, 0, 1]]
    scaler = StandardizeStrategy(mask_value=-5, fill_value=fill)
    result = scaler.fit_transform(X, mask=mask)
    if fill is None:
        assert_array_equal(result.mask, hidden)
        assert not np.shares_memory(result.mask, X.mask)
        assert_array_equal(result.data, [[[-1, 1, nan, 0, 0, 0, 0]] * 2])
    else:
        assert type(result) is np.ndarray
        assert_array_equal(result, [[[-1, 1, 9, 9, 9, 9, 9]] * 2])


@pytest.mark.parametrize("channels", [1, 2, 5, 13, 70])
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("value", [0, np.nan, -np.inf])
def test_padding_needs_every_channel(engine, rng, channels, axis, value):
    X = rng.uniform(1, 2, (30, channels, 4))
    blank = rng.random(X.shape) < 0.5 ** (1 / channels)
    keep = ~blank.all(axis=1, keepdims=True)
    X = np.where(~keep if np.isinf(value) else blank, value, X)
    X[0], keep[0] = 1.5, True
    X, keep = (np.ascontiguousarray(np.moveaxis(a, 1, axis)) for a in (X, keep))
    scaler = StandardizeStrategy(channel_axis=axis, mask_value=value).fit(X)
    expected = expected_statistics(StandardizeStrategy, X, axis, keep)
    assert_allclose(statistics(scaler), expected, atol=1e-13)


@pytest.mark.parametrize(("value", "count"), [(0, 2), (0.5, 3), (-1, 3), (255, 2)])
def test_mask_value_on_integers(engine, value, count):
    X = np.array([[[0, 7, 255]]], dtype=np.uint8)
    assert StandardizeStrategy(mask_value=value).fit(X).n_samples_seen_ == count


def test_the_inverse_does_not_look_for_mask_value():
    scaler = StandardizeStrategy(mask_value=0).fit([[[1.0, 3, 0]]])
    assert_array_equal(scaler.inverse_transform([[[-1, 1, 0]]]), [[[1, 3, 2]]])


def test_a_list_of_masked_rows_keeps_its_masks():
    rows = [np.ma.masked_equal(row, -9) for row in ([1, -9], [3, 5], [-9, 7])]
    assert_array_equal(StandardizeStrategy().fit(rows).mean_, [2, 6])


def test_a_lost_mask_is_an_error(kind):
    X, mask = np.arange(6.0).reshape(3, 2), [1, 1, 0]
    scaler = kind().fit(X, mask=mask)
    for masked in (
        scaler,
        kind().fit(X).merge(scaler),
        kind().fit(X).partial_fit(X, mask=mask),
    ):
        with pytest.raises(ValueError, match=r"got no mask.*mask=True"):
            masked.transform(X)
        shown = masked.transform(X, mask=[1, 1, 1])
        assert_array_equal(masked.transform(X, mask=True), shown)
    scaler.fit(X, mask=[1, 1, 1]).transform(X)  # nothing was hidden


def test_empty_channels(kind, engine):
    X = np.array([[1, np.nan], [3, np.nan]])
    with pytest.warns(UserWarning, match=r"channels \[1\] have no data"):
        scaler = kind(fill_value=9).fit(X)
    assert_array_equal(scaler.transform([[3, 5], [3, np.nan]]), [[1, np.nan], [1, 9]])
    with pytest.raises(ValueError, match="infinity"):
        scaler.transform([[3, np.inf]])
    scaler.partial_fit([[np.nan, 4], [np.nan, 6]])
    assert_array_equal(scaler.transform([[3, 6]]), [[1, 1]])


def test_a_zero_weight_hides_nothing_from_the_transform(kind):
    result = kind(with_std=False) if kind is StandardizeStrategy else kind()
    result = result.fit_transform([[0.0], [1], [5]], sample_weight=[1, 1, 0])
    assert result[2] == (4.5 if kind is StandardizeStrategy else 5)


def test_masks_survive_any_depth_of_lists():
    row = np.ma.masked_equal([1.0, 3, -9999], -9999)
    assert_array_equal(StandardizeStrategy().fit([[row, row], [row, row]]).mean_, 2)


def test_mask_value_is_rounded_to_bfloat16_in_numpy_too():
    X = np.array([[[1, 3, -999]]], pytest.importorskip("ml_dtypes").bfloat16)
    assert StandardizeStrategy(mask_value=-999).fit(X).mean_ == 2


def test_warnings_point_at_the_caller():
    with pytest.warns(UserWarning, match="no data") as caught:
        StandardizeStrategy().fit_transform([[1, np.nan]])
    assert caught[0].filename == __file__
