"""Dask arrays and frames: one pass to fit, lazy transforms, the same results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import StandardizeStrategy

from reference import expected_statistics, expected_transform, statistics

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def counted(X, chunks, loads):
    def load(block):
        loads.append(block.shape)
        return block

    return da.from_array(X, chunks).map_blocks(load, meta=X[:0])


@pytest.mark.parametrize("chunks", [-1, (1, 5, 6), (7, 2, 4), ((0, 12, 0, 8), 1, 6)])
@pytest.mark.parametrize("axis", [1, -1, None])
@pytest.mark.parametrize("lazy", [False, True])
def test_any_chunking(kind, rng, chunks, axis, lazy):
    X, weight = rng.normal(1e6, 1, (20, 5, 6)), rng.random(20)
    X[rng.random(X.shape) < 0.1] = np.nan
    keep = rng.random({1: (20, 1, 6), -1: (20, 5, 1), None: (1, 5, 6)}[axis]) < 0.8
    mask = keep if axis is None else keep.squeeze()
    given = [da.from_array(a, 3) if lazy else a for a in (weight, mask)]
    scaler, data = kind(channel_axis=axis), da.from_array(X, chunks)
    result = scaler.fit_transform(data, sample_weight=given[0], mask=given[1])
    expected = expected_statistics(kind, X, axis, keep, weight)
    assert_allclose(statistics(scaler), expected, 1e-12)
    assert result.chunks == data.chunks
    assert_array_equal(result.compute(), scaler.transform(X, mask=mask))
    back = scaler.inverse_transform(result, mask=given[1]).compute()
    assert_allclose(back, np.where(keep, X, 0), 1e-15)


def test_one_pass_and_lazy_transforms(kind, rng):
    X, loads = rng.normal(size=(20, 4)), []
    data, scaler = counted(X, (5, 2), loads), kind(copy=False, dtype="f4")
    result = scaler.fit_transform(data, mask=data > -9)
    assert len(loads) == 8
    scaler.fit(X * 2)  # must not reach the graph
    expected = expected_transform(kind, X, expected_statistics(kind, X))
    assert result.dtype == np.float32
    assert_allclose(result.compute(), expected, 1e-6)
    assert len(loads) == 16


def test_chunks_are_never_overwritten(kind, rng):
    X = rng.normal(size=(6, 2))
    data = da.from_array(X.copy(), 2).persist()
    kind(copy=False).fit_transform(data).compute()
    assert_array_equal(data.compute(), X)


def test_padding_sees_every_channel(kind, rng):
    X = rng.integers(0, 2, (30, 3, 4)).astype(float)
    result = kind(mask_value=0).fit_transform(da.from_array(X, (7, 1, 3)))
    assert_allclose(result.compute(), kind(mask_value=0).fit_transform(X), 1e-13)


def test_masked_chunks(kind, rng):
    X = np.ma.masked_greater(rng.normal(size=(20, 3)), 1)
    result = kind().fit_transform(da.from_array(X, 2)).compute()
    assert_array_equal(result.mask, X.mask)
    assert_allclose(result.data, kind().fit_transform(X).data, 1e-13)


@pytest.mark.parametrize("others", ["none", "same source", "in memory", "other chunks"])
def test_unknown_chunk_sizes(kind, rng, others):
    X, loads = rng.normal(size=(30, 4, 2)), []
    data = counted(X, (7, 2, 2), loads)
    data, X = data[data[:, 0, 0] > 0], X[X[:, 0, 0] > 0]
    keep, weight = X[:, 1] > -1, X[:, 0, 0]
    given = {
        "none": (None, None),
        "same source": (data[:, 0, 0], data[:, 1] > -1),
        "in memory": (weight, keep),
        "other chunks": (da.from_array(weight, 4), da.from_array(keep, 5)),
    }[others]
    scaler = kind().fit(data, sample_weight=given[0], mask=given[1])
    if others in ("none", "same source"):
        assert len(loads) == 10
    if others == "none":
        keep = weight = None
    expected = kind().fit_transform(X, sample_weight=weight, mask=keep)
    assert_allclose(scaler.transform(data, mask=given[1]).compute(), expected, 1e-12)


@pytest.mark.parametrize("others", ["none", "same source", "in memory"])
def test_frames(kind, rng, others):
    frame = pd.DataFrame(rng.uniform(1, 2, (23, 2)), np.arange(23) * 2, ["a", "b é"])
    frame["n"] = pd.array([None, *range(22)], dtype="Int64")
    data = dd.from_pandas(frame, npartitions=4)
    lazy, eager = (
        {"sample_weight": f["a"], "mask": f["b é"] < 1.8} for f in (data, frame)
    )
    if others == "none":
        lazy = eager = {"mask": None}
    scaler = kind()
    result = scaler.fit_transform(data, **(eager if others == "in memory" else lazy))
    expected = kind().set_output(transform="pandas").fit_transform(frame, **eager)
    assert isinstance(result, dd.DataFrame)
    pd.testing.assert_frame_equal(result.compute(), expected, rtol=1e-12)
    column = scaler.inverse_transform(result["a"], channels="a", mask=lazy["mask"])
    shown = True if eager["mask"] is None else eager["mask"]
    assert_allclose(column.compute(), frame["a"] * shown)
    with pytest.raises(ValueError, match="same order"):
        scaler.transform(data[["n", "a", "b é"]])


def test_a_frame_is_read_once(kind):
    loads = []

    def load(number):
        loads.append(number)
        return pd.DataFrame({"a": [number, 9.0], "b": [1.0, 2.0]})

    data = dd.from_map(load, range(5), meta=load(0))
    loads.clear()
    kind().fit_transform(data)
    assert sorted(loads) == [0, 1, 2, 3, 4]


def test_streams_and_fixed_statistics(kind, rng):
    X = rng.normal(size=(20, 3))
    scaler = kind().fit_batches([X[:5], da.from_array(X[5:], 2)])
    assert_allclose(statistics(scaler), expected_statistics(kind, X))
    fixed = kind.from_stats([0, 0, 0], [1, 2, 4])
    assert_array_equal(
        fixed.fit_transform(da.from_array(X, 2)).compute(), X / [1, 2, 4]
    )
    column = fixed.inverse_transform(da.from_array(X[:, 0], 3), channels=2)
    assert_array_equal(column.compute(), X[:, 0] * 4)


def test_chunks_that_do_not_fit_change_nothing():
    X, scaler = da.ones((6, 2), chunks=1), StandardizeStrategy().fit([[1, 1], [3, 3]])
    for call, message in [
        ({"X": X * np.inf}, "infinity"),
        ({"X": X * np.nan}, "nothing to fit"),
        ({"X": X[:, 0]}, "Reshape"),
        ({"X": X * 1j}, "Complex"),
        ({"X": X, "mask": np.ones(5)}, "mask has shape"),
        ({"X": X, "mask": 2 * X}, "only True or 1"),
        ({"X": X, "sample_weight": np.ones(1)}, "6 samples"),
        ({"X": X, "sample_weight": -X[:, 0]}, "not negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            scaler.fit(**call)
    assert_array_equal(scaler.mean_, 2)


@pytest.mark.parametrize("lazy", [False, True])
def test_columns_picked_from_parquet_files(kind, rng, tmp_path, lazy):
    """Dask joins small partitions, differently for each choice of columns."""
    frame = pd.DataFrame(rng.random((800, 6)), columns=list("abwxyz"))
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    given, local = (
        {"sample_weight": f["w"], "mask": f[["a", "b"]] > 0.2}
        for f in (data if lazy else frame, frame)
    )
    result = kind().fit_transform(data[["a", "b"]], **given)
    assert_allclose(result.compute(), kind().fit_transform(frame[["a", "b"]], **local))
    with pytest.raises(ValueError, match="another order"):
        kind().fit(data[["b", "a"]], **given)


def test_chunks_of_no_columns(kind, rng):
    X = rng.normal(size=(6, 2))
    result = kind().fit_transform(da.from_array(X, (3, (1, 0, 1))))
    assert_allclose(result.compute(), kind().fit_transform(X))
