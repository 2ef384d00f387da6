"""Masks and weights in any layout reach the right entries of the kernels' tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_normkit import MaxAbsStrategy, PerGroup, PerSample, StandardizeStrategy

from reference import SCALERS, expected_statistics, statistics


def in_any_layout(rng, array):
    """The same values, with the axes reversed, spaced or reordered in memory."""
    order = rng.permutation(array.ndim) if rng.random() < 0.3 else range(array.ndim)
    steps = rng.choice([1, 1, 1, -1, 2], array.ndim)
    room = np.empty(np.multiply(array.shape, abs(steps))[list(order)], array.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]
    view[...] = array
    return view


def random_cube(rng):
    shape = (rng.choice([2, 9, 70]), rng.choice([1, 3, 8, 9, 33, 300]), 1)
    shape = (*shape[:2], rng.choice([1, 2, 7, 9, 33, 260] if shape[1] < 99 else [1]))
    return rng.uniform(1, 100, shape).astype(rng.choice(["f2", "f4", "f8", "u1", "i8"]))


def broadcasting(rng, X):
    return rng.random([n if rng.random() < 0.6 else 1 for n in X.shape])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", SCALERS)
def test_masks_and_weights_of_any_strides(kind, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        X = random_cube(rng)
        keep, weight = broadcasting(rng, X) < 0.7, broadcasting(rng, X) + 0.1
        keep[0] = True
        if X.dtype.kind == "f":
            X[~np.broadcast_to(keep, X.shape)] = rng.choice([np.inf, np.nan])
        weight = weight if rng.random() < 0.5 else np.ones((1, 1, 1))
        given = {"sample_weight": in_any_layout(rng, weight)} if weight.size > 1 else {}
        scaler = kind().fit(X, mask=in_any_layout(rng, keep), **given)
        counts = np.broadcast_to(keep * weight if given else keep, X.shape)
        values = np.where(counts > 0, X.astype(float), np.nan)
        assert_allclose(scaler.n_samples_seen_, counts.sum((0, 2)), 1e-12)
        if kind is StandardizeStrategy:
            mean = np.average(np.nan_to_num(values), (0, 2), counts)
            assert_allclose(scaler.mean_, mean, 1e-12)
        elif not given:
            expected = expected_statistics(kind, X, 1, keep, None)
            assert_allclose(statistics(scaler), expected, 1e-12)
        found = scaler.transform(X, mask=in_any_layout(rng, keep))
        hidden = np.nan_to_num(scaler.transform(values.astype(found.dtype), mask=True))
        assert_array_equal(found, hidden)


@pytest.mark.parametrize("width", range(1, 19))
def test_a_mask_for_each_short_row(width, rng):
    for length in (15, 17, 129, 1000):
        X, keep = rng.normal(5, 1, (length, width)), rng.random(length) < 0.6
        keep[0] = True
        scaler = StandardizeStrategy().fit(X, mask=keep)
        assert_allclose(scaler.mean_, X[keep].mean(axis=0), 1e-12)
        expected = np.where(keep[:, None], scaler.transform(X, mask=True), 0)
        assert_array_equal(scaler.transform(X, mask=keep), expected)


@pytest.mark.parametrize("seed", range(8))
def test_padding_is_found_in_rows_of_any_length(seed):
    rng = np.random.default_rng(seed)
    for axis in [1, 2] * 10:
        X = random_cube(rng)
        X[rng.random(X.shape) < 1 - 0.5 / X.shape[axis]] = 0
        X[0] = 5
        real = (X != 0).any(axis, keepdims=True)
        scaler = StandardizeStrategy(channel_axis=axis, mask_value=0).fit(X)
        assert_allclose(scaler.mean_, X.mean((0, 3 - axis), float, where=real), 1e-12)


def test_a_shift_that_the_entries_cannot_hold():
    X = np.array([[2**63 - 1], [2**63 - 2**21], [0]])
    scaler = StandardizeStrategy().fit(X, mask=[True, True, False])
    assert (scaler.mean_, scaler.scale_) == (2**63 - 2**20, 2**20)


def test_a_cell_whose_first_value_is_far_from_the_rest(rng):
    X = rng.normal(1e9, 1, (3, 1, 5000))
    X[0, 0, 0], X[1, 0, 0], weight = 1e9 + 1e6, np.nan, np.r_[1e-30, np.ones(4999)]
    centered = X - 1e9
    centered -= np.nanmean(centered, -1, keepdims=True)
    expected = centered / np.nanstd(centered, -1, keepdims=True)
    assert_allclose(PerSample().transform(X), expected, 1e-11, 1e-7)
    table = np.column_stack([np.zeros(5000), X[0, 0]])
    found = PerGroup(by=0).fit(table, sample_weight=weight).divisor_
    assert_allclose(found, np.std(X[0, 0, 1:] - 1e9), 1e-12)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_an_empty_sparse_column_beside_one_whose_squares_underflow(layout):
    X = layout([[0, 1e-200, 1], [0, 0, np.nan], [0, 1e-200, 0], [0, 0, 0]])
    scaler = StandardizeStrategy(with_mean=False).fit(X)
    assert_allclose(scaler.scale_, [1, 5e-201, 2**0.5 / 3], 1e-15)
    assert_array_equal(MaxAbsStrategy().fit(X).n_samples_seen_, [4, 4, 3])


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_index_outside_the_shape_never_reaches_a_kernel(layout, index):
    X = layout(np.eye(3))
    X.indices[1] = index
    for scaler in (StandardizeStrategy(with_mean=False), MaxAbsStrategy()):
        with pytest.raises(ValueError, match="index outside its shape"):
            scaler.fit(X)
