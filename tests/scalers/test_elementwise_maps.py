"""A map that is written once works on every engine and device, and in every scope."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_map import Softened, SoftenedByChannel, SoftLog
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.gaussian_process import GaussianProcessRegressor

from sklearn_normkit import NormalizedRegressor, PerGroup, PerSample

X = np.random.default_rng(0).normal(5, 2, (8, 3, 6))


def standardized(X, axis, where=True):
    options = {"axis": axis, "where": where, "keepdims": True}
    return (X - X.mean(**options)) / X.std(**options)


def softened(Z, knees=2.0):
    return knees * np.arcsinh(Z / knees)


def test_a_map_on_each_backend(backend, rng):
    keep = rng.random(X.shape) < 0.8
    knees = np.array(SoftenedByChannel.knees)[:, None]
    expected = np.where(keep, softened(standardized(X, (0, 2), keep), knees), 0)
    scaler = SoftenedByChannel().fit(backend(X), mask=backend(keep))
    scaled = scaler.transform(backend(X), mask=backend(keep))
    assert_allclose(backend.host(scaled), expected, atol=10 * backend.tolerance)
    restored = scaler.inverse_transform(scaled, mask=backend(keep))
    assert_allclose(backend.host(restored), X * keep, atol=100 * backend.tolerance)


def test_one_row_and_chosen_channels_take_no_shortcut_past_the_map():
    table = X[:, :, 0]
    scaler = SoftenedByChannel().fit(table)
    expected = softened(standardized(table, 0), np.array(SoftenedByChannel.knees))
    assert_allclose(scaler.transform(table[:1]), expected[:1])
    restored = scaler.inverse_transform(expected[:, [2, 0]], channels=[2, 0])
    assert_allclose(restored, table[:, [2, 0]])


def test_a_map_before_the_affine_one_with_absent_values():
    class SoftenedFirst(Softened):
        def _maps_before(self):
            return (SoftLog(parameters=np.array([[4.0]])),)

    data = np.array([[[3, np.nan, -1, 9]]], np.float32)
    scaler = SoftenedFirst.from_stats([1], [2], mask_value=-1, fill_value=-7)
    first, last = softened((softened(np.array([3.0, 9.0]), 4) - 1) / 2)
    scaled = scaler.transform(data)
    assert_allclose(scaled, np.float32([[[first, -7, -7, last]]]), strict=True)
    assert_allclose(scaler.inverse_transform(scaled)[0, 0, [0, 3]], [3, 9], 1e-6)


def test_a_map_in_each_scope():
    scope = PerSample(Softened())
    assert_allclose(scope.transform(X), softened(standardized(X, 2)))
    assert_allclose(scope.revert(scope.transform(X), X), X)
    inputs = {"x": X, "key": np.arange(8) // 4}
    expected = softened(standardized(X.reshape(2, 4, 3, 6), (1, 3))).reshape(X.shape)
    scaled = PerGroup(Softened(), by="key").fit_transform(inputs)["x"]
    assert_allclose(scaled, expected)


def test_a_map_on_targets_that_take_the_statistics_of_x():
    table = X[:, :, 0]
    options = {"input_transformer": Softened(), "target_transformer": "input"}
    model = NormalizedRegressor(DummyRegressor(), **options).fit(table, table)
    mean = softened(standardized(table, 0)).mean(axis=0)
    expected = 2 * np.sinh(mean / 2) * table.std(axis=0) + table.mean(axis=0)
    assert_allclose(model.predict(table)[0], expected)


@pytest.mark.parametrize("target_transformer", ["input", Softened()])
def test_a_map_that_is_not_affine_cannot_scale_a_spread(target_transformer):
    table = X[:, :, 0]
    model = NormalizedRegressor(
        GaussianProcessRegressor(),
        input_transformer=Softened(),
        target_transformer=target_transformer,
    )
    with pytest.raises(ValueError, match="return_std needs an affine"):
        model.fit(table, table).predict(table, return_std=True)


def test_a_map_that_is_not_affine_refuses_sparse_data():
    table = sparse.csr_array(X[:, :, 0])
    with pytest.raises(TypeError, match="Pass a dense array"):
        Softened(with_mean=False).fit_transform(table)
