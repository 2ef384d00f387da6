"""What holds for any data, on every engine, array library and device."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from sklearn_normkit import MaxAbsStrategy, MinMaxStrategy, StandardizeStrategy

from reference import (
    STRATEGIES,
    column,
    expected_statistics,
    expected_transform,
    statistics,
)

LAYOUTS = [((40, 5), 1), ((12, 3, 7), 1), ((9, 4, 2, 3), -1), ((6, 5, 4), None)]


@pytest.fixture(params=STRATEGIES, ids=lambda kind: kind.__name__)
def kind(request):
    """Every strategy, one of a user's too."""
    return request.param


def sample(rng, shape, backend):
    """Data with NaN, a mask for each entry, and weights with a zero."""
    X = rng.normal(50, 4, shape).astype("f8" if backend.float64 else "f4")
    X[rng.random(shape) < 0.1] = np.nan
    weight = rng.integers(1, 9, shape[0]) / 4
    weight[1] = 0
    return X, rng.random(shape) < 0.8, weight


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_matches_numpy_and_inverts(kind, backend, rng, shape, axis):
    X, keep, weight = sample(rng, shape, backend)
    scaler, close = kind(channel_axis=axis), 10 * backend.tolerance
    result = scaler.fit_transform(backend(X), sample_weight=weight, mask=backend(keep))
    expected = expected_statistics(kind, X, axis, keep, weight)
    assert_allclose(statistics(scaler), expected, close)
    scaled = np.where(keep, expected_transform(kind, X, expected, axis), 0)
    assert_allclose(backend.host(result), scaled, atol=close)
    back = scaler.inverse_transform(result, mask=keep)
    assert_allclose(backend.host(back), np.where(keep, X, 0), close)


def test_hidden_values_never_matter(kind, backend, rng):
    X, keep, _ = sample(rng, (12, 3, 7), backend)
    outcomes = []
    for junk in (0, np.inf, np.nan, -3e38):
        data, scaler = backend(np.where(keep, X, junk)), kind()
        result = backend.host(scaler.fit_transform(data, mask=keep))
        outcomes.append((statistics(scaler), result))
    for stats, result in outcomes[1:]:
        assert_array_equal(stats, outcomes[0][0])
        assert_array_equal(result, outcomes[0][1])


def test_any_split_merges_to_the_whole(kind, backend, rng):
    X, keep, weight = sample(rng, (12, 3, 7), backend)
    expected = expected_statistics(kind, X, 1, keep, weight)
    # JAX compiles for each new shape and Triton's interpreter is slow, so they get one.
    for _ in range(1 if backend.name.startswith(("jax", "torch-triton")) else 5):
        cuts = [0, 0, 1, 2, *np.sort(rng.integers(2, 13, 2)), 12]
        parts = [
            {"X": backend(X[a:b]), "sample_weight": weight[a:b], "mask": keep[a:b]}
            for a, b in itertools.pairwise(cuts)
        ]
        streamed = kind().fit_batches(parts, unpack=dict)
        shards = [kind().partial_fit(**parts[at]) for at in rng.permutation(len(parts))]
        for scaler in (streamed, functools.reduce(kind.merge, shards)):
            assert_allclose(statistics(scaler), expected, 10 * backend.tolerance)


@pytest.mark.parametrize("fill", [None, -7])
def test_padding(kind, backend, rng, fill):
    X = rng.integers(1, 50, (12, 3, 7)).astype("f4")
    keep = np.arange(7) < rng.integers(2, 8, (12, 1, 1))
    X = np.where(keep, X, np.float32(0.1))
    X[0, 0, 0], X[1, 1, 0] = 0.1, np.nan  # one channel alone makes no padding
    scaler = kind(mask_value=0.1, fill_value=fill)
    result = backend.host(scaler.fit_transform(backend(X)))
    scaled = expected_transform(kind, X, expected_statistics(kind, X, 1, keep))
    scaled[1, 1, 0] = np.nan if fill is None else fill
    assert_allclose(result, np.where(keep, scaled, fill or 0), atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32"])
def test_integers_give_the_widest_float(kind, backend, rng, dtype):
    X = rng.integers(0, 2 if dtype == "bool" else 256, (40, 5)).astype(dtype)
    result = backend.host(kind().fit_transform(backend(X)))
    assert result.dtype == ("f8" if backend.float64 else "f4")
    expected = expected_transform(kind, X, expected_statistics(kind, X))
    assert_allclose(result, expected, atol=backend.tolerance)


def test_bytes_come_back_exactly(kind, backend, rng):
    X = rng.integers(0, 256, (40, 5), dtype="uint8")
    scaler = kind(dtype="float32")
    back = scaler.inverse_transform(scaler.fit_transform(backend(X)), dtype="uint8")
    assert_array_equal(backend.host(back), X, strict=True)
    far = scaler.inverse_transform(backend([[-1e9, 1e9, 1e9, 1e9, 1e9]]), dtype="uint8")
    assert_array_equal(backend.host(far), [[0, 255, 255, 255, 255]])


def test_float32_at_an_offset(backend):
    X = backend(column(1e6, 1e6 + 1, 1e6 + 1, dtype="f4"))
    result = backend.host(StandardizeStrategy().fit_transform(X))
    assert_allclose(result, column(-2, 1, 1) / 2**0.5, 3e-7)


@pytest.mark.parametrize("size", [1e-36, 1e-25, 1e25, 3e38])
def test_float32_at_any_magnitude(kind, backend, size):
    X, scaler = column(-size, 0, size, dtype="f4"), kind()
    result = scaler.fit_transform(backend(X))
    expected = expected_transform(kind, X, expected_statistics(kind, X))
    assert_allclose(backend.host(result), expected, atol=1e-6)
    assert_allclose(backend.host(scaler.inverse_transform(result)), X, atol=size * 1e-6)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_min_max_hits_its_ends_and_stays_between(backend, rng, dtype):
    for ends in [(0, 1), (0.1, 0.3), (-1, 0.1), *np.sort(rng.normal(size=(4, 2)))]:
        X = backend(rng.normal(3, 2, (40, 5)), dtype)
        result = backend.host(MinMaxStrategy(ends).fit_transform(X))
        low, high = np.array(ends, dtype=result.dtype)
        assert_array_equal(result.min(axis=0), low)
        assert_array_equal(result.max(axis=0), high)


def test_constant_channels(kind, backend):
    X = backend(np.tile([0, 0.1, -7e10, 1e-30, 3], (40, 1)))
    scaler = kind()
    result = backend.host(scaler.fit_transform(X))
    if kind is MaxAbsStrategy:
        assert_array_equal(result, np.tile([0, 1, -1, 1, 1], (40, 1)))
    else:
        assert not result.any()
        assert_array_equal(scaler.divisor_, 1)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_is_refused(kind, backend, rng, value):
    X = rng.normal(size=(40, 5))
    scaler = kind().fit(backend(X))
    before = statistics(scaler)
    X[17, 3] = value
    for method in ("fit", "partial_fit", "transform", "inverse_transform"):
        with pytest.raises(ValueError, match=r"infinity in the channels \[3\].*NaN"):
            getattr(scaler, method)(backend(X))
    with pytest.raises(ValueError, match="infinity"):
        scaler.fit(backend(X), sample_weight=np.arange(40) != 17)
    assert_array_equal(statistics(scaler), before)


@pytest.mark.parametrize(
    ("ours", "theirs", "params"),
    [
        (StandardizeStrategy, StandardScaler, {}),
        (StandardizeStrategy, StandardScaler, {"with_mean": False}),
        (StandardizeStrategy, StandardScaler, {"with_std": False}),
        (StandardizeStrategy, StandardScaler, {"with_mean": False, "with_std": False}),
        (MinMaxStrategy, MinMaxScaler, {}),
        (MinMaxStrategy, MinMaxScaler, {"feature_range": (-2, 5), "clip": True}),
        (MaxAbsStrategy, MaxAbsScaler, {}),
        (MaxAbsStrategy, MaxAbsScaler, {"clip": True}),
    ],
)
def test_tables_match_scikit_learn(backend, rng, ours, theirs, params):
    X, new = rng.normal(3, 2, (2, 40, 5)).astype("f4").astype("f8")
    X[:, 2], X[3, 1], new[0, 0], new[1, 1] = 4, np.nan, 99, np.nan
    scaler, peer = ours(**params).fit(backend(X)), theirs(**params).fit(X)
    close = {"rtol": backend.tolerance, "atol": backend.tolerance}
    for name, value in vars(peer).items():
        if name.endswith("_") and value is None:
            assert getattr(scaler, name) is None
        elif name.endswith("_") and name != "n_samples_seen_":
            assert_allclose(getattr(scaler, name), value, **close, strict=True)
    assert_array_equal(scaler.n_samples_seen_, [40, 39, 40, 40, 40])
    for method in ("transform", "inverse_transform"):
        result = backend.host(getattr(scaler, method)(backend(new)))
        assert_allclose(result, getattr(peer, method)(new), **close)
