"""The numerical guarantees, against exact arithmetic."""

import functools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy

from backends import use_engine
from reference import column, exact_moments


def assert_accurate(scaler, mean, std):
    mean_error = abs(Fraction(scaler.mean_[0]) - mean)
    assert mean_error <= std / 10**12 + Fraction(np.spacing(abs(float(mean))))
    assert abs(Fraction(scaler.scale_[0]) - std) <= std / 10**12


@pytest.mark.parametrize("size", [1e-300, 1e-160, 1, 1e160, 1e293])
@pytest.mark.parametrize("offset", [0, 1e6, -1e13])
@pytest.mark.parametrize("weighted", [False, True])
def test_any_offset_and_magnitude(engine, rng, size, offset, weighted):
    x = (rng.standard_t(2, 120) + offset) * size
    w = 10.0 ** rng.uniform(-6, 6, 120) if weighted else np.ones(120)
    weight = (lambda at: w[at]) if weighted else (lambda at: None)
    mean, std = exact_moments(x, w)
    whole = StandardizeStrategy(min_divisor=5e-324)
    assert_accurate(whole.fit(x[:, None], sample_weight=weight(...)), mean, std)
    parts = [
        StandardizeStrategy(min_divisor=5e-324).fit(x[at, None], None, weight(at))
        for at in np.split(np.arange(120), [1, 2, 50, 51])
    ]
    assert_accurate(functools.reduce(StandardizeStrategy.merge, parts), mean, std)


@pytest.mark.parametrize("name", ["compiled", "portable"])
@pytest.mark.parametrize("shape", [(-1, 1), (-1, 1, 30), (3, 1, -1)])
@pytest.mark.parametrize("rare", [0, 1_500_000, -1])
def test_an_outlier_among_millions_of_equal_values(monkeypatch, name, shape, rare):
    """Equal terms round the same way each time, which is a running sum's worst case."""
    use_engine(name, monkeypatch)
    x = np.where(np.arange(3_000_000) % 2, 0.1, 0.7) + 1e3
    x[rare] = 1e5 / 3
    values, counts = np.unique(x, return_counts=True)
    scaler = StandardizeStrategy().fit(x.reshape(shape))
    assert_accurate(scaler, *exact_moments(values, counts.tolist()))


def test_a_long_stream_at_an_offset(rng):
    x, scaler = 1e12 + rng.normal(size=2000), StandardizeStrategy()
    for value in x:
        scaler.partial_fit([[value]])
    assert_accurate(scaler, *exact_moments(x))


def test_the_ends_of_float64(engine):
    X = column(-1.7e308, 1.7e308, 1.7e308, 1.7e308)
    scaler = StandardizeStrategy().fit_batches([X[:1], X[1:]])
    assert_accurate(scaler, *exact_moments(X[:, 0]))
    assert scaler.var_ == np.inf
    expected = column(-3, 1, 1, 1) / 3**0.5
    assert_allclose(scaler.transform(X), expected, 1e-15)
    assert_allclose(scaler.inverse_transform(expected), X, 1e-15)
    wide = StandardizeStrategy(ddof=1).fit_transform(X[:2])  # even the std overflows
    assert_allclose(wide, column(-1, 1) / 2**0.5, 1e-15)
    full = MinMaxStrategy((-1.5e308, 1.5e308))
    assert_array_equal(
        full.fit_transform(column(1, 2, 3)), column(-1.5e308, 0, 1.5e308)
    )
    assert_array_equal(full.inverse_transform(column(-1.5e308, 1.5e308)), column(1, 3))


def test_tiny_values_that_cancel_are_not_taken_for_zeros(engine):
    X = np.array([[-1e-200, 0], [1e-200, 0]])
    assert_array_equal(StandardizeStrategy().fit_transform(X), [[-1, 0], [1, 0]])


@pytest.mark.parametrize("factor", [1e-320, 1e-300, 1e300])
def test_the_size_of_the_weights_does_not_matter(engine, factor):
    weight = np.array([1, 3]) * factor
    scaler = StandardizeStrategy().fit(column(1e-9, 5e-9), sample_weight=weight)
    assert_accurate(scaler, *exact_moments([1e-9, 5e-9], weight))
    assert_allclose(scaler.n_samples_seen_, weight.sum(), 1e-15)


def test_the_lightest_row_still_widens_the_range(engine):
    scaler = MinMaxStrategy().fit(column(1, 5), sample_weight=[1e300, 1e-300])
    assert scaler.data_max_ == 5


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_transform_is_float64_rounded_once(engine, rng, dtype):
    X = rng.normal(100, 7, (300, 3)).astype(dtype)
    scaler = StandardizeStrategy().fit(X)
    expected = ((X.astype("f8") - scaler.mean_) / scaler.scale_).astype(dtype)
    assert_array_equal(scaler.transform(X), expected, strict=True)
    assert_array_equal(scaler.transform(X[5:6]), expected[5:6], strict=True)


def test_rounding_noise_is_a_constant(engine):
    scaler = StandardizeStrategy().fit([[0.3, 1], [0.1 + 0.2, 1 + 1e-14]])
    assert scaler.scale_[0] == 1
    assert_allclose(scaler.scale_[1], 5e-15, 1e-2)


def test_ddof(engine, rng):
    X = rng.normal(size=(9, 2))
    X[1:, 1] = np.nan
    scaler = StandardizeStrategy(ddof=1).fit(X)
    assert_allclose(scaler.scale_, [X[:, 0].std(ddof=1), 1])
    assert scaler.var_[1] == 0


def test_min_divisor_is_a_floor(engine):
    X = np.array([[5, 0, 0], [5, 2e-7, 4]])
    scaler = StandardizeStrategy(min_divisor=1e-5).fit(X)
    assert_array_equal(scaler.scale_, [1e-5, 1e-5, 2])
    result = MinMaxStrategy(min_divisor=1e-5).fit(X).transform([[6, 2e-7, 4]])
    assert_allclose(result, [[1e5, 0.02, 1]])


def test_a_result_too_large_for_its_dtype_warns(engine):
    scaler = StandardizeStrategy().fit(column(0, 0.002))
    with pytest.warns(RuntimeWarning, match="overflow float16"):
        assert scaler.transform(column(100, dtype="f2")) == np.inf
    clipped = MinMaxStrategy(clip=True).fit(column(0, 0.001))
    assert clipped.transform(column(100, dtype="f2")) == 1


def test_integer_results_clip_at_64_bits(engine):
    scaler = StandardizeStrategy.from_stats(0, 1)
    result = scaler.inverse_transform([1e30, -1e30, 2.5, 3.5], dtype=np.int64)
    assert result.tolist() == [2**63 - 1, -(2**63), 2, 4]
    with pytest.raises(ValueError, match=r"NaN.*fill_value"):
        scaler.inverse_transform([np.nan], dtype=np.int64)


@pytest.mark.parametrize("size", [1e153, 1e156])
def test_light_weights_do_not_hide_an_overflow(engine, size):
    x, weight = np.array([1, 2, 3]) * size, [1e-6] * 3
    for X in (x[:, None], sparse.csr_array(x[:, None])):
        scaler = StandardizeStrategy(with_mean=False).fit(X, sample_weight=weight)
        assert_accurate(scaler, *exact_moments(x, weight))


def test_a_crowded_column_of_a_wide_sparse_matrix():
    rows = np.arange(0, 2_000_000, 2)
    entries = np.full(len(rows), 0.1), (rows, np.zeros_like(rows))
    X = sparse.csr_array(entries, shape=(2_000_000, 2**19))
    assert_accurate(
        StandardizeStrategy(with_mean=False).fit(X), *exact_moments([0, 0.1])
    )


def test_a_result_that_rounds_down_to_the_largest_number_does_not_warn(engine):
    scaler = StandardizeStrategy.from_stats(0, 1, dtype="float16")
    assert scaler.transform([[65519.0]]) == 65504
