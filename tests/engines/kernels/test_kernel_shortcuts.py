"""What the kernels work out as they go agrees with the portable engine, which is handed
whole masks and weights: in its statistics, its results and its errors."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._engines.kernels import loading

from reference import statistics

# Each is longer than a slab of 256 kB in some dtype, and ends in part of one.
SHAPES = [
    *[(30_011, 3, 1), (9_001, 5, 1), (2_003, 67, 1), (301, 1_031, 1), (2, 70_001, 1)],
    *[(3_001, 7, 5), (41, 13, 250), (67, 301, 9), (5, 3, 9_001), (3, 2, 5)],
]


def outcome(scaler, X, **marks):
    try:
        return statistics(scaler.fit(X, **marks))
    except ValueError as error:
        return repr(error)


def assert_engines_agree(
    X, marks=None, kinds=(StandardizeStrategy, MinMaxStrategy), **params
):
    """Returns the error that they agree on, if any."""
    for kind in kinds:
        scaler, marks = kind(**params), marks or {}
        with mock.patch.object(loading, "kernels", None):
            expected = outcome(scaler, X, **marks)
        found = outcome(scaler, X, **marks)
        if isinstance(expected, str):
            assert found == expected
            continue
        assert_allclose(found, expected, 1e-12, 1e-13)
        if not sparse.issparse(X):
            with mock.patch.object(loading, "kernels", None):
                result = scaler.transform(X, mask=marks.get("mask"))
            assert_array_equal(
                scaler.transform(X, mask=marks.get("mask")), result, strict=True
            )
    return expected if isinstance(expected, str) else None


def padded(rng, shape, dtype, value):
    """Some positions are padding, and some entries of the others equal it."""
    X = rng.uniform(10, 100, shape).astype(dtype)
    X[rng.random(shape) < 0.2 * np.isfinite(value)] = value
    X[0] = rng.uniform(10, 100, shape[1:])
    steps = rng.integers(0, shape[2] + 1, (shape[0] - 1, 1, 1))
    np.copyto(X[1:], X.dtype.type(value), where=np.arange(shape[2]) >= steps)
    return X


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f4", -999),
        ("f4", np.inf),
        ("f8", 0),
        ("f2", 0),
        ("u1", 255),
        ("i2", -1),
        ("i8", 0),
    ],
)
def test_padding(rng, shape, dtype, value):
    X = padded(rng, shape, dtype, value)
    if value == 0 and X.dtype.kind == "f":
        X[::2] *= -1
    assert not assert_engines_agree(X, mask_value=value)


@pytest.mark.parametrize("shape", SHAPES)
def test_padding_beside_other_absences(rng, shape):
    X = padded(rng, shape, "f4", -999)
    weight = {"sample_weight": np.r_[1, rng.integers(0, 3, len(X) - 1)]}
    assert not assert_engines_agree(X, weight, mask_value=-999)
    X[-1, 0] = np.nan  # which makes its positions real
    assert not assert_engines_agree(X, mask_value=-999)
    for value in (
        -999,
        np.inf,
    ):  # where one channel is real, so is the other's infinity
        X[-1, :2, -1] = 1, np.inf
        assert "infinity" in assert_engines_agree(X, mask_value=value)


def test_padding_far_from_the_data_costs_no_digits(rng):
    X = padded(rng, (20_001, 3, 7), "f8", np.inf) * 1e-3 + 1e9
    X[np.isposinf(X)] = -1e300
    assert not assert_engines_agree(X, mask_value=-1e300)
    X[5, :, 0] = 1e9, 1e9, -1e300
    assert not assert_engines_agree(X, mask_value=-1e300)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "u1"])
def test_masks_with_long_hidden_runs(rng, shape, dtype):
    X = rng.uniform(10, 100, shape).astype(dtype)
    hidden = (rng.random(shape) < 0.1) | (rng.random((len(X), 1, 1)) < 0.4)
    hidden[len(X) // 2 :], hidden[0] = True, False
    if X.dtype.kind == "f":
        X[hidden] = np.inf
    assert not assert_engines_agree(np.ma.MaskedArray(X, hidden))
    assert not assert_engines_agree(X, {"mask": ~hidden})
    if X.dtype.kind == "f":
        hidden[-1, -1, -1] = False
        assert "infinity" in assert_engines_agree(np.ma.MaskedArray(X, hidden))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_plain_and_weighted_rows(rng, shape, dtype):
    X = rng.uniform(10, 100, shape).astype(dtype)
    weight = np.r_[1, rng.random(2 * len(X) - 1)][::2]
    weight[-1] = 0
    assert not assert_engines_agree(X)
    assert not assert_engines_agree(X, {"sample_weight": weight})
    for odd in [np.nan, np.inf] if X.dtype.kind == "f" else []:
        X[-1, -1, -1] = odd  # a weight of 0 hides nothing
        error = assert_engines_agree(X, {"sample_weight": weight})
        assert bool(error) == (odd == np.inf)


@pytest.mark.parametrize("shape", [(9_001, 3), (301, 67), (7, 9_001)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("index", ["i4", "i8"])
def test_plain_sparse_rows(rng, shape, dtype, index):
    dense = rng.normal(1e4, 1, shape) * (
        rng.random(shape) < np.linspace(1, 0, shape[1])
    )
    dense[0, 0] = 1e4
    for odd in (1e4, np.nan, np.inf):
        dense[-1, 0] = odd
        X = sparse.csr_array(dense.astype(dtype))
        X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
        error = assert_engines_agree(X, kinds=[StandardizeStrategy], with_mean=False)
        assert bool(error) == (odd == np.inf)
