"""Frames, sparse matrices and every memory layout give what a clean array gives."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, config_context
from sklearn.preprocessing import StandardScaler

from sklearn_normkit import StandardizeStrategy
from sklearn_normkit._inputs import columns

from reference import exact_moments, expected_statistics, statistics

COLUMNS = {
    "größe (m)": [1, None, 3, 8] * 9,
    "b b": [0.5, 1.5, None, 4.0] * 9,
    "ok": [True, False, None, True] * 9,
}
CLEAN = np.array(list(COLUMNS.values()), dtype=float).T
DECIMALS = [v and decimal.Decimal(v) for v in COLUMNS["b b"]]
FRAMES = {
    "one block": lambda: pd.DataFrame(CLEAN, columns=list(COLUMNS)),
    "inferred": lambda: pd.DataFrame(COLUMNS, index=[7] * 36),
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object).fillna(pd.NA),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "arrow": lambda: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda: pd.DataFrame(COLUMNS).astype({"b b": "category"}),
    "sparse": lambda: pd.DataFrame(COLUMNS).astype({"b b": pd.SparseDtype(float)}),
    "decimals": lambda: pd.DataFrame(COLUMNS | {"b b": DECIMALS}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars decimals": lambda: pl.DataFrame(COLUMNS | {"b b": DECIMALS}),
    "pyarrow": lambda: pa.table(COLUMNS),
    "pyarrow dictionary": lambda: pa.table(
        COLUMNS | {"b b": pa.array(COLUMNS["b b"]).dictionary_encode()}
    ),
}


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("axis", [1, None])
def test_frames(kind, engine, monkeypatch, name, axis):
    if engine.name.endswith("threads"):
        monkeypatch.setattr(columns, "MAX_COPIED_ENTRIES", 0)
    scaler, clean = kind(channel_axis=axis), kind(channel_axis=axis)
    options = {
        "mask": pd.Series(np.arange(36) % 5 > 0),
        "sample_weight": pl.Series(range(36)),
    }
    result = scaler.fit_transform(FRAMES[name](), **options)
    assert_allclose(
        result, clean.fit_transform(CLEAN, **options), atol=1e-14, strict=True
    )
    assert list(scaler.get_feature_names_out()) == list(COLUMNS)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_float32_frames_stay_float32(kind, dtype):
    frame = pd.DataFrame({"a": [1, None, 3]}, dtype=dtype)
    assert kind().fit_transform(frame).dtype == np.float32
    assert kind().fit_transform(pl.from_pandas(frame)).dtype == np.float32


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_too_large_to_convert_whole(kind, make):
    named = {"a": np.arange(300_000), "b": np.arange(300_000, dtype="f4") % 7}
    expected = kind().fit_transform(np.column_stack(list(named.values())))
    assert_allclose(kind().fit_transform(make(named)), expected, atol=1e-13)


def test_shuffled_labels_of_any_type_are_refused(kind):
    frame = pd.DataFrame({"a": [1.0, 3], "b": [100.0, 300]})
    nested = frame.set_axis(pd.MultiIndex.from_product([["x"], ["min", "max"]]), axis=1)
    fixed = kind.from_stats(frame.min(), frame.max())
    for call in (
        lambda: kind().fit(nested).transform(nested.iloc[:, ::-1]),
        lambda: kind(channel_axis=-1).fit([frame, frame[["b", "a"]]]),
        lambda: fixed.transform(frame[["b", "a"]]),
        lambda: fixed.inverse_transform(frame[["b", "a"]]),
        lambda: clone(fixed).fit(frame[["b", "a"]]),
        lambda: kind.from_stats(frame.min(), frame.max()[::-1]),
    ):
        with pytest.raises(ValueError, match="order"):
            call()
    assert_array_equal(fixed.transform(frame)[0], 0)


def test_set_output(kind):
    frame = pd.DataFrame({"a": [1.0, 3], "b": [10.0, 30]}, index=["x", "x"])
    scaler = kind().set_output(transform="pandas")
    scaled = scaler.fit_transform(frame)
    pd.testing.assert_frame_equal(scaler.inverse_transform(scaled), frame)
    part = scaler.inverse_transform(scaled[["b"]], channels="b")
    pd.testing.assert_frame_equal(part, frame[["b"]])
    with pytest.raises(ValueError, match="unseen at fit time"):
        scaler.inverse_transform(scaled[["b"]], channels="a")
    assert type(scaler.inverse_transform(scaled.to_numpy())) is np.ndarray
    assert type(scaler.fit_transform(np.arange(8).reshape(2, 2, 2))) is np.ndarray
    assert type(kind().fit(frame).inverse_transform(scaled)) is np.ndarray


def test_a_frame_shows_masked_entries_as_nan(kind):
    with config_context(transform_output="polars"):
        result = kind().fit_transform(np.ma.masked_equal([[1], [3], [9]], 9))
    assert_array_equal(result["x0"][1:], [1, np.nan])


def test_names_are_checked(kind):
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        kind().fit(frame).transform(np.eye(2))
    with pytest.warns(UserWarning, match="fitted without feature names"):
        kind().fit(np.eye(2)).transform(frame)
    with pytest.raises(ValueError, match="columns of X in another order"):
        kind().fit(frame, mask=frame[["b", "a"]] > 0)
    numbered = pd.DataFrame(np.eye(2), columns=[5, 7])
    scaler = kind().fit(numbered)
    assert not hasattr(scaler, "feature_names_in_")
    with pytest.raises(ValueError, match="same order"):
        scaler.transform(numbered[[7, 5]])


@pytest.mark.parametrize(
    "make",
    [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dok_matrix],
)
@pytest.mark.parametrize("masked", [None, 30, (30, 5), (1, 5)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_is_as_dense(engine, rng, make, masked, weighted):
    X = rng.normal(3, 1, (30, 5)) * (rng.random((30, 5)) < [0, 0.2, 0.5, 0.9, 1])
    X[4, 2] = np.nan
    mask = masked and rng.random(masked) < (1 if masked == (1, 5) else 0.8)
    weight = rng.random(30) * (np.arange(30) != 3) if weighted else None
    scaler, dense = (StandardizeStrategy(with_mean=False) for _ in range(2))
    result = scaler.fit_transform(make(X), sample_weight=weight, mask=mask)
    expected = dense.fit_transform(X, sample_weight=weight, mask=mask)
    assert isinstance(result, sparse.sparray) == isinstance(make(X), sparse.sparray)
    assert_allclose(statistics(scaler), statistics(dense), 1e-13)
    assert_allclose(result.toarray(), expected, 1e-13)
    back = scaler.inverse_transform(result, mask=mask).toarray()
    assert_allclose(back, dense.inverse_transform(expected, mask=mask), 1e-13)


def test_sparse_matches_scikit_learn(rng):
    X = sparse.csr_array(rng.poisson(0.3, (50, 6)))
    ours = StandardizeStrategy(with_mean=False).fit_transform(X)
    theirs = StandardScaler(with_mean=False).fit_transform(X)
    assert_allclose(ours.toarray(), theirs.toarray(), 1e-13, strict=True)


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_array])
def test_a_full_sparse_column_at_an_offset(engine, rng, size, make):
    x, weight = (1e12 + rng.normal(size=50)) * size, rng.random(50)
    X = make(x[:, None])
    scaler = StandardizeStrategy(with_mean=False).fit(X, sample_weight=weight)
    assert_allclose(scaler.scale_, float(exact_moments(x, weight)[1]), 1e-12)


def test_sparse_edge_cases():
    scaler = StandardizeStrategy(with_mean=False)
    repeated = sparse.csr_array(([1.0, 3.0], [0, 0], [0, 2, 2]), shape=(2, 1))
    assert_array_equal(scaler.fit_transform(repeated).toarray(), [[2], [0]])
    assert repeated.nnz == 2
    assert scaler.fit_transform(sparse.csr_array((3, 2))).nnz == 0
    assert scaler.transform(sparse.csr_array((0, 2))).shape == (0, 2)
    with pytest.raises(ValueError, match=r"infinity in the channels \[1\]"):
        scaler.transform(sparse.csr_array([[0, np.inf]]))
    in_place = StandardizeStrategy(with_mean=False, copy=False)
    X = sparse.csr_array([[4.0], [0]])
    with (
        config_context(transform_output="pandas"),
        pytest.raises(ValueError, match="sparse"),
    ):
        in_place.fit_transform(X)
    assert X[0, 0] == 4
    assert in_place.fit_transform(X) is X
    assert X[0, 0] == 2
    with pytest.raises(ValueError, match="would make sparse X dense"):
        scaler.set_params(fill_value=1).transform(sparse.eye_array(2), mask=[1, 0])


def unaligned(X):
    raw = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    raw[...] = X
    return raw


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "transposed": lambda X: X.transpose(2, 0, 3, 1).copy().transpose(1, 3, 0, 2),
    "strided": lambda X: np.repeat(X, 2, axis=2)[:, :, ::2],
    "reversed": lambda X: X[::-1, ::-1, :, ::-1].copy()[::-1, ::-1, :, ::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [1, 2, -1])
def test_layouts(kind, engine, rng, layout, axis):
    X, weight = rng.normal(size=(7, 3, 4, 5)), rng.random(7)
    keep = rng.random((7, 1, 4, 5)) < 0.8
    scaler, laid = kind(channel_axis=axis), LAYOUTS[layout](X)
    result = scaler.fit_transform(laid, sample_weight=weight, mask=keep)
    expected = expected_statistics(kind, X, axis, keep, weight)
    assert_allclose(statistics(scaler), expected, atol=1e-13)
    assert_array_equal(result, scaler.transform(X, mask=keep))
    assert result.dtype == laid.dtype.newbyteorder("=")
