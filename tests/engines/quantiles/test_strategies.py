"""RobustStrategy, percentiles for min-max, and a user's strategy of quantiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import RobustScaler

from sklearn_normkit import MinMaxStrategy, RobustStrategy, Strategy

from reference import column


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"with_centering": False},
        {"with_scaling": False},
        {"with_centering": False, "with_scaling": False},
        {"quantile_range": (0, 100)},
        {"quantile_range": (1, 90.5), "unit_variance": True},
    ],
    ids=str,
)
def test_matches_robust_scaler(rng, params):
    X = rng.standard_cauchy((2000, 4))
    X[::7, 0], X[:, 1], X[1200:, 2] = np.nan, 3, 0
    ours, theirs = RobustStrategy(**params).fit(X), RobustScaler(**params).fit(X)
    assert_allclose(
        ours.center_, 0 if theirs.center_ is None else theirs.center_, 1e-13
    )
    assert (ours.scale_ is None) == (theirs.scale_ is None)
    assert_allclose(ours.divisor_, 1 if ours.scale_ is None else theirs.scale_, 1e-13)
    assert_allclose(ours.transform(X), theirs.transform(X), 1e-12, 1e-12)


def test_sparse_input_is_taken_where_robust_scaler_takes_it(rng):
    X = sparse.csc_array(rng.random((300, 5)) * (rng.random((300, 5)) < 0.6))
    ours, theirs = (
        kind(with_centering=False).fit_transform(X)
        for kind in (RobustStrategy, RobustScaler)
    )
    assert_allclose(ours.toarray(), theirs.toarray(), 1e-13)
    with pytest.raises(ValueError, match="with_centering=False"):
        RobustStrategy().fit(X)


def test_clip_and_min_divisor():
    X = np.array([[0, 7], [1, 7], [2, 7], [3, 7], [90, 7.25]])
    scaler = RobustStrategy(clip=3, min_divisor=0.5)
    assert_array_equal(scaler.fit_transform(X)[[0, 4]], [[-1, 0], [3, 0.5]])
    assert_array_equal(scaler.scale_, [2, 0.5])


def test_a_range_that_overflows():
    X = column(-1.7e308, -1.5e308, 0, 1.5e308, 1.7e308)
    scaler = RobustStrategy()
    assert_allclose(scaler.fit_transform(X), X / 1.5e308 / 2)
    assert_allclose(scaler.inverse_transform(scaler.transform(X)), X)


@pytest.mark.parametrize("kind", [RobustStrategy, MinMaxStrategy])
@pytest.mark.parametrize(
    "ends",
    [(75, 25), (-1, 50), (50, 101), (np.nan, 50), (1, 2, 3), 25, "ab", np.array(1)],
    ids=str,
)
def test_a_bad_range_is_refused(kind, ends):
    with pytest.raises(ValueError, match=r"quantile_range.*high <= 100"):
        kind(quantile_range=ends).fit(np.eye(3))


@pytest.mark.parametrize("ends", [(0, 75), (25, 100), (50, 50)])
def test_unit_variance_needs_a_finite_normal_range(ends):
    with pytest.raises(ValueError, match="unit_variance=True needs"):
        RobustStrategy(quantile_range=ends, unit_variance=True).fit(np.eye(3))


def test_percentiles_stand_for_min_and_max(rng):
    X = rng.standard_cauchy((5000, 3))
    low, high = np.percentile(X, [0.5, 99.5], axis=0)
    scaler = MinMaxStrategy((-1, 1), quantile_range=(0.5, 99.5), clip=True).fit(X)
    assert_array_equal([scaler.data_min_, scaler.data_max_], [low, high])
    expected = (2 * (X - low) / (high - low) - 1).clip(-1, 1)
    assert_allclose(scaler.transform(X), expected, atol=1e-14)
    assert not scaler.rank_error_.any()
    assert scaler.partial_fit(X).rank_error_.all()


def test_min_max_changes_its_summary_only_at_a_new_fit(rng):
    X = rng.normal(size=(50, 2))
    scaler = (
        MinMaxStrategy(quantile_range=(5, 95)).fit(X).set_params(quantile_range=None)
    )
    with pytest.raises(ValueError, match="Call fit again"):
        scaler.partial_fit(X)
    assert_array_equal(scaler.fit(X).data_min_, X.min(axis=0))
    assert not hasattr(scaler, "rank_error_")
    with pytest.raises(ValueError, match="no data to take a quantile_range of"):
        MinMaxStrategy.from_stats(0, 1, quantile_range=(5, 95))


class Trimean(Strategy):
    summary = "quantiles"
    top = 0.75

    def center_and_divisor(self, stats):
        low, high = stats.quantile([0.25, self.top])
        stats.quantile(0.5)[...] = np.nan  # each answer is a new array
        return (low + 2 * stats.quantile(0.5) + high) / 4, high - low


def test_a_users_strategy(rng):
    X = rng.exponential(size=(3000, 2))
    low, middle, high = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    scaler = Trimean().fit(X)
    assert_array_equal(scaler.center_, (low + 2 * middle + high) / 4)
    scaler.top = 75
    with pytest.raises(ValueError, match=r"from 0 to 1, got \[0.25, 75\]"):
        scaler.fit(X)
