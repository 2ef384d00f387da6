"""Lazy frames, record batches, and the quick ways through wide frames and rows."""

import datetime
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import (
    MinMaxStrategy,
    StandardizeStrategy,
)
from sklearn_normkit._inputs import columns
from sklearn_normkit._inputs.containers import lazy_frame
from sklearn_normkit.scalers._scaling import Scaling

pd, pl, pa, pq = map(
    pytest.importorskip, ("pandas", "polars", "pyarrow", "pyarrow.parquet")
)


@pytest.fixture
def table(rng):
    counts = [None, *rng.integers(0, 99, 59).tolist()]
    return pl.DataFrame(
        {"x": rng.normal(5, 2, 60), "^n.*$": counts, "*": rng.random(60) < 0.5}
    )


@pytest.fixture
def path(table, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_frame, "CHUNK_ENTRIES", 500)
    pq.write_table(table.to_arrow(), tmp_path / "table.parquet", row_group_size=13)
    return tmp_path / "table.parquet"


def test_a_scan_gives_the_eager_values(table, path, tmp_path):
    scaler = StandardizeStrategy().fit(pl.scan_parquet(path))
    assert_allclose(scaler.var_, StandardizeStrategy().fit(table).var_)
    eager, lazy = scaler.transform(table), scaler.transform(pl.scan_parquet(path))
    scaler.fit(table[:9])  # the query keeps the statistics that it was made with
    assert type(lazy) is pl.LazyFrame
    assert lazy.collect_schema().names() == table.columns
    lazy.sink_parquet(tmp_path / "scaled.parquet")
    assert_array_equal(pq.read_table(tmp_path / "scaled.parquet"), eager)
    positive = lazy.filter(pl.col("x") > 0).select("x").collect()
    assert_array_equal(positive["x"], eager[eager[:, 0] > 0, 0])


def test_a_lazy_mask_stays_with_its_rows(table, path, rng):
    scaler, keep = StandardizeStrategy().fit(table), rng.random(60) < 0.5
    lazy = scaler.transform(pl.scan_parquet(path), mask=keep).slice(20, 30)
    for engine in ("in-memory", "streaming"):
        found = lazy.collect(engine=engine).to_numpy()
        assert_array_equal(found, scaler.transform(table, mask=keep)[20:50])


def test_a_scan_that_fails_changes_nothing(table, path):
    scaler = StandardizeStrategy().fit(table)
    damaged = bytearray(path.read_bytes())
    start = pq.read_metadata(path).row_group(3).column(0).data_page_offset
    damaged[start : start + 40] = b"\xff" * 40
    path.write_bytes(damaged)
    with pytest.raises(pl.exceptions.PolarsError):
        scaler.partial_fit(pl.scan_parquet(path))
    assert scaler.n_samples_seen_.tolist() == [60, 59, 60]


def test_a_lazy_frame_is_checked_before_it_is_read(table):
    scaler, lazy = StandardizeStrategy().fit(table), table.lazy()
    with pytest.raises(ValueError, match="same order"):
        scaler.transform(table[:, ::-1].lazy())
    with pytest.raises(ValueError, match=r"'x'.*holds dates"):
        scaler.fit(lazy.with_columns(x=datetime.date(2020, 1, 1)))
    with pytest.raises(ValueError, match="nothing to fit"):
        scaler.fit(lazy.head(0))
    with pytest.raises(TypeError, match="Call fit"):
        scaler.fit_batches(lazy)


def test_record_batches_stream(table, path):
    scaler = StandardizeStrategy().fit_batches(pq.ParquetFile(path).iter_batches(7))
    assert scaler.feature_names_in_.tolist() == table.columns
    assert_allclose(scaler.var_, StandardizeStrategy().fit(table).var_)


ODD_COLUMNS = {
    "floats": [[1.5, None, -3.0], [2.0, 4.0, 9.0]],
    "mixed": [[1.5, 2.0, None], [2**60 + 1, None, 3], [True, None, False]],
    "integers": [[1, 2, 4], [7, 5, 0]],
    "objects": [[Decimal("1.5"), None, Decimal(3)], [1.0, 2.0, 4.0]],
}


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)
@pytest.mark.parametrize("name", ODD_COLUMNS)
@pytest.mark.parametrize("rows", [1, 3, 9])
def test_every_way_to_read_a_frame_agrees(make, name, rows, monkeypatch):
    lists = [(values * 3)[:rows] for values in ODD_COLUMNS[name]]
    frame = make({f"c{at}": values for at, values in enumerate(lists)})
    X = np.array(lists, float).T
    scaler = MinMaxStrategy.from_stats(np.zeros(len(lists)), 3)
    quick = [scaler.transform(data) for data in (frame, X.tolist())]
    monkeypatch.setattr(Scaling, "apply_to_rows", lambda self, X: None)
    monkeypatch.setattr(columns, "MAX_COPIED_ENTRIES", 0)
    for found in (*quick, scaler.transform(frame)):
        assert_array_equal(found, X / 3, strict=True)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_one_row_gets_the_errors_of_many(make):
    scaler = StandardizeStrategy().fit(make({"a": [0.0, 1], "b": [2.0, 5]}))
    for row, message in (
        ({"a": [1.0], "b": [np.inf]}, r"infinity in the channels \['b'\]"),
        ({"b": [1.0], "a": [1.0]}, "same order"),
        ({"a": [1.0], "b": ["2"]}, "'b'.*holds text"),
        ({"a": [1.0], "b": [datetime.datetime(2020, 1, 1)]}, "'b'.*holds dates"),
    ):
        with pytest.raises(ValueError, match=message):
            scaler.transform(make(row))
    with pytest.warns(UserWarning, match="valid feature names"):
        assert scaler.transform([[1, 5]]).tolist() == [[1, 1]]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("shape", [(300_000, 2), (3, 500)], ids=str)
def test_columns_of_float32_are_read_as_they_are(make, shape, rng):
    X = rng.random(shape, np.float32)
    frame = make({f"c{at}": column.copy() for at, column in enumerate(X.T)})
    scaler = StandardizeStrategy().fit(frame)
    assert_allclose(scaler.mean_, X.mean(0, np.float64), rtol=1e-13)
    assert scaler.transform(frame).dtype == np.float32
