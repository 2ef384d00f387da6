"""Data frames of pandas, polars and Arrow: which is which, and their labels."""

import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_normkit._engines.devices import Array, is_dask

Frame = Any
"""A frame or a series of any library."""


def is_a(X: object, library: str, *classes: str) -> bool:
    """Whether X is of one of a library's classes, without importing the library."""
    module = sys.modules.get(library)
    if module is not None:
        for name in classes:
            if isinstance(X, getattr(module, name, ())):
                return True
    return False


def is_pandas(X: object) -> bool:
    return is_a(X, "pandas", "DataFrame")


def is_polars(X: object) -> bool:
    return is_a(X, "polars", "DataFrame")


def is_frame(X: object) -> bool:
    """Whether X is an in-memory data frame."""
    return not isinstance(X, np.ndarray | list) and (
        is_polars(X) or is_pandas(X) or is_a(X, "pyarrow", "Table", "RecordBatch")
    )


def is_dask_frame(X: object) -> bool:
    """Whether X is a frame or a series of Dask."""
    return is_dask(X) and hasattr(X, "map_partitions")


def is_series(X: object) -> bool:
    return (
        is_a(X, "pandas", "Series")
        or is_a(X, "polars", "Series")
        or is_a(X, "pyarrow", "ChunkedArray")
    )


def wrapped(frame: Frame) -> Frame:
    """The frame in narwhals, which takes a record batch only as a table."""
    if is_a(frame, "pyarrow", "RecordBatch"):
        frame = sys.modules["pyarrow"].Table.from_batches([frame])
    return nw.from_native(frame)


def all_labels(frame: Frame) -> list[Hashable]:
    if is_polars(frame):
        return list(frame.columns)
    return list(frame.columns.tolist() if is_pandas(frame) else frame.column_names)


def labels(X: object) -> list[Hashable] | None:
    """The column labels of a frame, which must be unique; None for anything else."""
    if not is_frame(X):
        return None
    found = all_labels(X)
    if len(set(found)) < len(found):
        repeated = [label for label, count in Counter(found).items() if count > 1]
        raise ValueError(
            f"X has duplicate column names: {repeated}. Rename or drop the repeats."
        )
    return found


def converted(frame: Frame, library: str) -> Frame:
    """The frame in "pandas" or "polars", with its values unchanged."""
    if type(frame).__module__.partition(".")[0] == library:
        return frame
    table = wrapped(frame)
    if library == "polars":
        return table.to_polars()
    result = table.to_pandas()
    for column in table.iter_columns():
        if column.dtype.is_integer() and column.null_count():  # floats would round ids
            dtype = str(column.dtype)
            result[column.name] = sys.modules["pandas"].array(column.to_list(), dtype)
    return result


def frame_like(
    values: Array, frame: Frame, names: list[Hashable] | None = None
) -> Frame:
    """An array or a frame with ``frame``'s rows, in its library and with its index.
    Without other ``names``, it has its columns too."""
    if is_pandas(frame):
        columns = frame.columns if names in (None, all_labels(frame)) else names
        if is_pandas(values):
            return values.set_axis(frame.index).set_axis(columns, axis=1)
        values = values.to_numpy() if is_frame(values) else values
        result = type(frame)(values, frame.index, columns, copy=False)
        return result.infer_objects() if values.dtype == object else result
    names = names or all_labels(frame)
    return from_columns(columns_for(values, frame, names), names, frame)


def columns_for(values: Array, like: Frame, names: Sequence[Hashable]) -> list[Frame]:
    """Those of an array or a frame, as series of the library of ``like``, which is
    polars or Arrow. narwhals would take longer over each than a row may take."""
    if is_frame(values) and type(values).__module__ == type(like).__module__:
        return list(values.get_columns() if is_polars(like) else values.columns)
    if (row := polars_row(values, like, names)) is not None:
        return list(row.get_columns())
    array = np.asarray(wrapped(values).to_numpy() if is_frame(values) else values)
    lines = array.T.tolist() if array.dtype == object else array.T
    if not is_polars(like):
        return list(map(sys.modules["pyarrow"].array, lines))
    return list(map(sys.modules["polars"].Series, names, lines))


def polars_row(values: Array, like: Frame, names: Sequence[Hashable]) -> Frame | None:
    """The shortcut for serving: a row of float64 as a frame, if ``like`` is polars."""
    row = type(values) is np.ndarray and values.shape == (1, len(names))
    if row and names and values.dtype == np.float64 and is_polars(like):
        return sys.modules["polars"].DataFrame(values.tolist(), names, orient="row")
    return None


def column(frame: Frame, at: int) -> Frame:
    """One column of polars or Arrow."""
    return frame.to_series(at) if is_polars(frame) else frame.column(at)


def from_columns(columns: list[Frame], names: Sequence[Hashable], like: Frame) -> Frame:
    """A frame of polars or Arrow, as ``like`` is."""
    if not is_polars(like):
        return sys.modules["pyarrow"].table(columns, names=list(names))
    pairs = zip(columns, names, strict=True)
    return type(like)([c if c.name == name else c.alias(name) for c, name in pairs])
