"""A ragged list scales as if it were padded with NaN, and stays a list."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from sklearn_normkit import PadSequences, PerSample, RobustStrategy, StandardizeStrategy

from by_entry import expected_by_entry
from reference import STRATEGIES

LENGTHS = (5, 9, 2, 7)


@pytest.fixture
def series(rng):
    return [rng.normal([[0], [50], [-9]], 3, (3, n)) for n in LENGTHS]


def padded(series):
    return PadSequences("longest").fit_transform(series)


@pytest.mark.parametrize("kind", STRATEGIES)
@pytest.mark.parametrize("axis", [1, -1, None])
def test_as_if_padded(kind, axis, series, rng):
    keeps, weight = [rng.random((1, n)) < 0.8 for n in LENGTHS], np.array([1, 2, 0, 3])
    X, keep = padded(series), padded(keeps) == 1
    center, divisor = expected_by_entry(
        kind, X, axis and 1, keep, weight[:, None, None]
    )
    expected = np.where(keep, (X - center) / divisor, X * 0)
    turn = np.transpose if axis == -1 else np.asarray
    series, keeps = list(map(turn, series)), list(map(turn, keeps))
    scaler = kind(channel_axis=axis)
    scaled = scaler.fit_transform(series, None, weight, mask=keeps)
    assert type(scaled) is list
    assert_allclose(padded(list(map(turn, scaled))), expected, atol=1e-12)
    back = scaler.inverse_transform(scaled, mask=keeps)
    for found, x, keep in zip(back, series, keeps, strict=True):
        assert_allclose(found, x * keep, atol=1e-12)


def test_equal_shapes_give_an_array(series):
    scaler = StandardizeStrategy().fit(series)
    assert scaler.transform([x[:, :2] for x in series]).shape == (4, 3, 2)


def test_quantiles_are_exact(rng):
    series = [rng.normal(size=(1, n)) for n in (3000, 4001)]
    assert RobustStrategy().fit(series).center_ == np.median(np.hstack(series))


def test_images_of_different_sizes(rng):
    images = [rng.integers(0, 256, (h, w, 3), np.uint8) for h, w in ((4, 6), (5, 2))]
    scaler = StandardizeStrategy(channel_axis=-1).fit(images)
    assert_allclose(scaler.mean_, np.vstack([x.reshape(-1, 3) for x in images]).mean(0))


@pytest.mark.parametrize("library", ["lists", "numpy.ma", "torch"])
def test_samples_of_other_kinds(series, library):
    convert = np.ndarray.tolist
    if library != "lists":
        convert = pytest.importorskip(library).asarray
    scaled = StandardizeStrategy().fit_transform(list(map(convert, series)))
    expected = StandardizeStrategy().fit_transform(series)
    assert type(scaled[0]) is type(
        series[0] if library == "lists" else convert(series[0])
    )
    assert_allclose(np.hstack(scaled), np.hstack(expected), atol=1e-13)


def test_scaling_before_padding_in_a_pipeline(series):
    first = make_pipeline(StandardizeStrategy(), PadSequences(9)).fit_transform(series)
    assert_allclose(first, StandardizeStrategy().fit_transform(padded(series)))


def test_per_sample(series, rng):
    scope, forecast = PerSample(), rng.normal(size=(4, 3, 6))
    scaled, reverted = scope.fit_transform(series), scope.revert(forecast, series)
    assert reverted.shape == forecast.shape
    for at, x in enumerate(series):
        mean, std = x.mean(1, keepdims=True), x.std(1, keepdims=True)
        assert_allclose(scaled[at], (x - mean) / std)
        assert_allclose(reverted[at], forecast[at] * std + mean)
        assert_allclose(scope.revert(scaled, series)[at], x)


@pytest.mark.parametrize("scaler", [StandardizeStrategy(), PerSample()], ids=repr)
def test_channels_that_disagree(series, scaler):
    with pytest.raises(ValueError, match=r"\(3, 5\) and sample 4 has \(2, 5\)"):
        scaler.fit([*series, np.ones((2, 5))])
    with pytest.raises(ValueError, match=r"channel_axis=-1 for \(time, channels\)"):
        scaler.fit([x.T for x in series])


def test_a_failure_overwrites_no_sample(series):
    scaler, before = StandardizeStrategy(copy=False).fit(series), series[0].copy()
    series[-1][0, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        scaler.transform(series)
    assert_array_equal(series[0], before)
