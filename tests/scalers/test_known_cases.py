"""Small inputs that other scalers get wrong, and the values that ND4J's tests expect.

Each runs as it stands, and repeated until it spans several full-size blocks.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._engines import compiled, portable

from backends import use_engine
from reference import column

ROOT = 1.5**0.5


@pytest.fixture(
    params=[
        (engine, size)
        for engine in ("compiled", "portable")
        for size in ("small", "threaded")
    ],
    ids="-".join,
)
def grow(request, monkeypatch):
    """Repeats the samples, which changes no mean, variance or extreme."""
    engine, size = request.param
    use_engine(engine, monkeypatch)
    monkeypatch.setattr(compiled.blocking, "DIRECT_BLOCK", portable.blocking.HOST_BLOCK)
    monkeypatch.setattr(compiled.blocking, "STAGED_BLOCK", portable.blocking.HOST_BLOCK)
    times = 1 if size == "small" else 400_000

    def repeated(X, per=None):
        X = np.asanyarray(X)
        count = times if per is None else max(times // per, 1)
        return X[np.tile(np.arange(len(X)), count)]

    return repeated


def assert_moments(scaler, mean, variance):
    assert_allclose([scaler.mean_[0], scaler.var_[0]], [mean, variance], 1e-12)


def test_masked_array(grow):
    X = np.ma.masked_equal(column(1, 3, -9999), -9999)
    assert_moments(StandardizeStrategy().fit(grow(X)), 2, 1)


def test_hidden_entry_becomes_zero(grow):
    X, mask = grow(column(500, 501, 502, 0)), grow([1, 1, 1, 0])
    result = StandardizeStrategy().fit_transform(X, mask=mask)
    assert_allclose(result, grow(column(-ROOT, 0, ROOT, 0)), 1e-12)


def test_huge_value_of_zero_weight(grow):
    X, weight = grow(column(1, 3, 1e200)), grow([1, 1, 0])
    assert_moments(StandardizeStrategy().fit(X, sample_weight=weight), 2, 1)


def test_batch_of_nan_in_a_stream(grow):
    batches = [grow(column(value)) for value in (1, np.nan, 3)]
    assert_moments(StandardizeStrategy().fit_batches(batches), 2, 1)
    scaler = MinMaxStrategy().fit_batches(batches)
    assert (scaler.data_min_, scaler.data_max_) == (1, 3)


def test_weighted_batch_then_unweighted(grow):
    scaler = StandardizeStrategy()
    scaler.partial_fit(grow(column(10, 20)), sample_weight=grow([0.25, 0.5]))
    assert_moments(scaler.partial_fit(grow(column(0, 2))), 58 / 11, 6712 / 121)


def test_batch_of_no_rows(grow):
    scaler = StandardizeStrategy().fit(grow(column(1, 3)))
    assert_moments(scaler.partial_fit(np.empty((0, 1))), 2, 1)
    assert scaler.n_samples_seen_ == len(grow(column(1, 3)))


@pytest.mark.parametrize(
    ("kind", "dtype", "values", "expected"),
    [
        (
            StandardizeStrategy,
            "f4",
            [1e6, 1e6 + 1, 1e6 + 1],
            [-(2**0.5), 0.5**0.5, 0.5**0.5],
        ),
        (MinMaxStrategy, "f2", [1000, 1001, 1003], [0, 1 / 3, 1]),
        (MinMaxStrategy, "f8", [1, 6], [0, 1]),
        (MinMaxStrategy, "f8", [-1e308, 0, 1e308], [0, 0.5, 1]),
        (StandardizeStrategy, "f8", [1.2345678e20] * 2, [0, 0]),
    ],
)
def test_correctly_rounded(grow, kind, dtype, values, expected):
    result = kind().fit_transform(grow(column(*values, dtype=dtype)))
    assert_array_equal(result, grow(column(*expected, dtype=dtype)), strict=True)


def test_small_float32_range(grow):
    result = MinMaxStrategy().fit_transform(grow(column(1e-7, 3e-7, 5e-7, dtype="f4")))
    assert_allclose(result, grow(column(0, 0.5, 1)), 2e-7)


@pytest.mark.parametrize("factor", [1e160, 1e-170])
def test_squares_beyond_float64(grow, factor):
    result = StandardizeStrategy().fit_transform(grow(column(1, 2, 3) * factor))
    assert_allclose(result, grow(column(-ROOT, 0, ROOT)), atol=1e-12)


def test_constants_map_to_zero(grow):
    X = grow(np.full((1000, 1), 1.2345678e20), per=400)
    assert not StandardizeStrategy().fit_transform(X).any()
    scaler = StandardizeStrategy().fit_batches([grow(column(0.1, 0.1))] * 3)
    assert scaler.transform([[0.1]]) == 0


def test_failures(grow):
    scaler = StandardizeStrategy().fit(grow(column(1, 3)))
    with pytest.raises(ValueError, match="infinity"):
        scaler.fit(grow(column(np.inf)))
    with pytest.raises(ValueError, match="not negative"):
        scaler.fit(grow(column(1, 2, 3)), sample_weight=grow([2, 2, -1]))
    with pytest.raises(ValueError, match="dates"):
        scaler.fit(grow(column("2020-01-01", "NaT", dtype="M8[s]")))
    assert scaler.transform([[3]]) == 1


def test_inverse_checks_its_columns(grow):
    frame = pd.DataFrame(grow([[1.0, 100], [3, 300]]), columns=["a", "b"])
    scaler = MinMaxStrategy().fit(frame)
    with pytest.raises(ValueError, match="same order"):
        scaler.inverse_transform(frame[["b", "a"]])
    with pytest.raises(ValueError, match=r"3 features.*expecting 1"):
        MinMaxStrategy().fit(frame[["a"]]).inverse_transform(np.ones((2, 3)))
    for channel in (1, -1, "b", ["b"]):
        result = scaler.inverse_transform(grow([0.25, 0.5]), channels=channel)
        assert_array_equal(result, grow([150, 200]))


def test_nd4j_given_range(grow):
    result = MinMaxStrategy.from_stats([2, 3], [4, 6]).transform(grow([[3, 3]]))
    assert_array_equal(result, grow([[0.5, 0]]))


@pytest.mark.parametrize("size", [1, 3, 4, 6])
def test_nd4j_batches(grow, size):
    X = column(1, 2, 3, 4, 5, 6)
    batches = (grow(X[at : at + size]) for at in range(0, 6, size))
    assert_moments(StandardizeStrategy().fit_batches(batches), 3.5, 35 / 12)


def test_nd4j_time_series(grow):
    k = np.array([1, -2, 3])
    X = np.arange(1.0, 1501).reshape(100, 1, 15) * k[:, None]
    scaler = StandardizeStrategy().fit(grow(X, per=2000))
    assert_allclose(scaler.mean_, 750.5 * k, 1e-13)
    assert_allclose(scaler.scale_, 433.0126 * abs(k), 1e-7)


def test_nd4j_masked_range(grow):
    X = grow(np.array([1.0, 2, 3, 4, 5, 0, 7, 0]).reshape(2, 2, 2), per=4)
    mask, scaler = grow([[1, 1], [1, 0]], per=4), MinMaxStrategy((-10, 10))
    result = scaler.fit_transform(X, mask=mask)
    expected = np.reshape([-10, -5, -10, -5, 10, 0, 10, 0], (2, 2, 2))
    assert_array_equal(result, grow(expected, per=4))
    assert_array_equal(scaler.inverse_transform(result, mask=mask), X)
