"""Each channel is right under its own weights, whatever the others hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csc_array, csr_array

from sklearn_normkit import StandardizeStrategy

from reference import exact_moments, statistics

X = np.array([[np.nan, 1], [5, 2], [7, 3]])


@pytest.mark.parametrize("marked_by", ["nan", "mask"])
@pytest.mark.parametrize(
    ("heavy", "light"), [(1e300, 1e-20), (1e300, 1e-300), (1e308, 1), (1e30, 1e-20)]
)
def test_a_channel_that_lacks_the_heavy_row(backend, heavy, light, marked_by):
    if not backend.float64:
        heavy, light = min(heavy, 3e38), max(light, 1e-30)
    data, mask = (X, None) if marked_by == "nan" else (np.nan_to_num(X), ~np.isnan(X))
    weight = [heavy, light, 3 * light]
    scaler = StandardizeStrategy().fit(backend(data), sample_weight=weight, mask=mask)
    found = statistics(scaler)
    assert_allclose(found[:, 0], [4 * light, 6.5, 0.75], backend.tolerance)
    assert_allclose(found[:2, 1], [heavy, 1], backend.tolerance)


@pytest.mark.parametrize("container", [np.array, csr_array, csc_array])
@pytest.mark.parametrize("weight", [[1e300, 1e-20, 3e-20], [1, 5e-324, 15e-324]])
def test_sparse_data_and_subnormal_weights(engine, container, weight):
    scaler = StandardizeStrategy(with_mean=False)
    scaler.fit(container(X / 10), sample_weight=weight)
    assert_allclose(statistics(scaler)[:, 0], [4 * weight[1], 0.65, 0.0075], 1e-12)


def test_channels_at_many_levels_of_weight(engine, rng):
    for _ in range(10):
        levels = np.sort(rng.uniform(-300, 300, 6))[::-1]
        weight = 10.0 ** levels.repeat(3) * rng.uniform(1, 2, 18)
        data = rng.normal(9, 1, (18, 6)) * 10.0 ** rng.integers(-200, 200, 6)
        keep = np.arange(18)[:, None] >= 3 * np.arange(6)
        scaler = StandardizeStrategy().fit(data, sample_weight=weight, mask=keep)
        for c in range(6):
            mean, std = exact_moments(data[3 * c :, c], weight[3 * c :])
            found = scaler.n_samples_seen_[c], scaler.mean_[c], scaler.scale_[c]
            expected = weight[3 * c :].sum(), float(mean), float(std)
            assert_allclose(found, expected, 1e-12)


def test_infinity_under_a_weight_that_vanishes_beside_the_largest(engine):
    with pytest.raises(ValueError, match="infinity"):
        StandardizeStrategy().fit([[1], [np.inf]], sample_weight=[1e300, 1e-300])
