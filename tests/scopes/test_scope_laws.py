"""What holds in each scope, for any strategy, engine, array library and device."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import MinMaxStrategy, PerGroup, PerSample, StandardizeStrategy

from reference import exact_moments, scaled_by_group

LAYOUTS = [
    ((6, 3, 37), 1),
    ((5, 9, 4), -1),
    ((5, 2, 3, 6), None),
    ((4, 2, 9, 3), (1, 3)),
]


def sample(rng, shape, backend):
    """Samples at levels of their own, with NaN, and a mask for each entry."""
    level = 10.0 ** rng.integers(0, 3, (shape[0],) + (1,) * (len(shape) - 1))
    X = (rng.normal(5, 1, shape) * level).astype("f8" if backend.float64 else "f4")
    X[rng.random(shape) < 0.05] = np.nan
    return X, rng.random(shape) < 0.9


def layouts_for(backend):
    """Libraries that compile for each new shape get one."""
    return LAYOUTS[:1] if backend.name.startswith(("jax", "torch-triton")) else LAYOUTS


def test_per_sample_matches_numpy_and_reverts(kind, backend, rng):
    for shape, axis in layouts_for(backend):
        (X, keep), close = sample(rng, shape, backend), 100 * backend.tolerance
        scope = PerSample(kind(channel_axis=axis))
        result = scope.transform(backend(X), mask=backend(keep))
        expected = scaled_by_group(kind, X, np.arange(len(X)), axis, keep)
        assert_allclose(backend.host(result), expected, atol=close)
        back = scope.revert(result, backend(X), mask=keep, reference_mask=keep)
        assert_allclose(backend.host(back), np.where(keep, X, 0), close)


def test_per_group_matches_numpy_and_inverts(kind, backend, rng):
    for shape, axis in [*layouts_for(backend), ((30, 4), 1)]:
        shape = (3 * shape[0], *shape[1:])
        (X, keep), close = sample(rng, shape, backend), 100 * backend.tolerance
        keys, weight = rng.permutation(len(X)) % 3 * 5, rng.integers(1, 9, len(X)) / 4
        weight[1] = 0
        scope, inputs = (
            PerGroup(kind(channel_axis=axis), by=0),
            (backend(keys), backend(X)),
        )
        result = scope.fit_transform(inputs, sample_weight=weight, mask=backend(keep))
        assert result[0] is inputs[0]
        expected = scaled_by_group(kind, X, keys, axis, keep, weight)
        assert_allclose(backend.host(result[1]), expected, close, close)
        back = scope.inverse_transform(result, mask=keep)
        assert_allclose(backend.host(back[1]), np.where(keep, X, 0), close)


def test_a_table_holds_its_key_in_any_column(backend, rng):
    X, keys = rng.normal(size=(20, 3)).astype("f4"), np.arange(20) % 3
    expected = scaled_by_group(StandardizeStrategy, X, keys)
    for at in (0, 2, 3):
        table = backend(np.insert(X, at, keys, axis=1))
        result = backend.host(PerGroup(by=at).fit_transform(table))
        assert_allclose(result, np.insert(expected, at, keys, axis=1), atol=1e-5)
        dropped = backend.host(PerGroup(by=at, drop=True).fit_transform(table))
        assert_array_equal(dropped, np.delete(result, at, axis=1), strict=True)


def test_hidden_values_never_matter(kind, engine, rng):
    X, keep = sample(rng, (6, 3, 37), engine)
    keys, outcomes = np.arange(6) % 2, []
    for junk in (0, np.inf, np.nan, -1e308):
        data = np.where(keep, X, junk)
        by_group = PerGroup(kind(), by=0).fit_transform((keys, data), mask=keep)[1]
        outcomes.append([PerSample(kind()).transform(data, mask=keep), by_group])
    assert_array_equal(outcomes[1:], [outcomes[0]] * 3)


def test_any_split_merges_to_the_whole(kind, engine, rng):
    X, keep = sample(rng, (24, 3, 7), engine)
    keys, weight = rng.integers(0, 5, 24), rng.integers(0, 9, 24) / 4
    whole = PerGroup(kind(), by=0).fit((keys, X), sample_weight=weight, mask=keep)
    cuts = [0, 0, 1, 2, *np.sort(rng.integers(2, 25, 2)), 24]
    parts = [
        {"X": (keys[a:b], X[a:b]), "sample_weight": weight[a:b], "mask": keep[a:b]}
        for a, b in itertools.pairwise(cuts)
    ]
    shards = [PerGroup(kind(), by=0).partial_fit(**part) for part in parts[::-1]]
    for scope in (
        PerGroup(kind(), by=0).fit_batches(parts, unpack=dict),
        functools.reduce(PerGroup.merge, shards),
    ):
        assert_array_equal(scope.groups_, whole.groups_)
        assert_allclose(scope.center_[1], whole.center_[1], 1e-11)
        assert_allclose(scope.divisor_[1], whole.divisor_[1], 1e-11)


def in_scope(scope, strategy, X):
    """Each sample by its own statistics, by way of either scope."""
    if scope is PerSample:
        return PerSample(strategy).transform(X)
    return PerGroup(strategy, by=1).fit_transform((X, np.arange(X.shape[0])))[0]


@pytest.mark.parametrize("scope", [PerSample, PerGroup])
@pytest.mark.parametrize("steps", [3, 16, 300])
def test_any_offset_and_magnitude_beside_any_other(scope, engine, rng, steps):
    sizes = [(1e9, 1), (0, 1e-300), (1e300, 1e295), (0, 3e307), (-1e15, 1), (5, 2)]
    X = np.array([[mean + std * rng.uniform(-1, 1, steps)] for mean, std in sizes])
    result = in_scope(scope, StandardizeStrategy(min_divisor=1e-310), X)
    for series, found in zip(X[:, 0], result[:, 0], strict=True):
        mean, std = exact_moments(series)
        # The mean is rounded to float64 before it is subtracted.
        slack = 1e-12 + float(abs(mean) / std) * 2.0**-52
        exact = [float((type(mean)(x) - mean) / std) for x in series]
        assert_allclose(found, exact, atol=slack)


@pytest.mark.parametrize("scope", [PerSample, PerGroup])
def test_constant_series_give_zero(scope, backend):
    X = np.tile(np.array([0, 0.1, -7e10, 1e-30])[:, None, None], (1, 2, 41))
    assert not backend.host(in_scope(scope, None, backend(X))).any()


@pytest.mark.parametrize("scope", [PerSample, PerGroup])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i2", "i8", "?"])
def test_a_scope_gives_the_bits_of_its_strategy(scope, engine, rng, dtype):
    X = (
        (rng.random((3, 2, 50)) * (2 if dtype == "?" else 200))
        .astype("i8" if dtype == "?" else dtype)
        .astype(dtype)
    )
    for strategy in (
        MinMaxStrategy(),
        MinMaxStrategy((-1, 0.1), clip=True, dtype="f4"),
    ):
        expected = np.concatenate([strategy.fit_transform(x[None]) for x in X])
        assert_array_equal(in_scope(scope, strategy, X), expected, strict=True)


@pytest.mark.parametrize("scope", [PerSample, PerGroup])
def test_infinity_is_refused(scope, kind, engine, rng):
    X = rng.normal(size=(5, 4, 20))
    X[3, 2, 17] = -np.inf
    with pytest.raises(ValueError, match=r"infinity in the channels \[2\]"):
        in_scope(scope, kind(), X)


@pytest.mark.parametrize("scope", [PerSample, PerGroup])
@pytest.mark.parametrize("fill", [None, -7])
def test_padding_and_masked_arrays(scope, kind, engine, rng, fill):
    X = rng.normal(3, 1, (6, 3, 20))
    keep = np.broadcast_to(np.arange(20) < rng.integers(2, 21, (6, 1, 1)), X.shape)
    expected = np.where(
        keep, scaled_by_group(kind, X, np.arange(6), 1, keep), fill or 0
    )
    padded = in_scope(scope, kind(mask_value=9, fill_value=fill), np.where(keep, X, 9))
    assert_allclose(padded, expected, atol=1e-12)
    masked = in_scope(scope, kind(fill_value=fill), np.ma.MaskedArray(X, ~keep))
    assert_allclose(np.ma.getdata(masked), expected, atol=1e-12)
    assert_array_equal(np.ma.getmaskarray(masked), ~keep & (fill is None))
