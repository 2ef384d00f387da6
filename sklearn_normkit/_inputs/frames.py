"""Data frames, read as numbers without copying a large one whole."""

import copy
import sys
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from sklearn_normkit._inputs.numbers import real_numbers, refuse_kind

# Entries up to which a frame is simply converted.
SMALL = 1 << 19


def is_pandas(X: Any) -> bool:
    return dependencies.is_pandas_dataframe(X)


def is_frame(X: Any) -> bool:
    """Whether X is an in-memory data frame."""
    return not isinstance(X, np.ndarray) and (
        is_pandas(X)
        or dependencies.is_polars_dataframe(X)
        or dependencies.is_pyarrow_table(X)
    )


def is_series(X: Any) -> bool:
    return (
        dependencies.is_pandas_series(X)
        or dependencies.is_polars_series(X)
        or dependencies.is_pyarrow_chunked_array(X)
    )


def labels(X: Any) -> list[Any] | None:
    """The column labels of a frame, which must be unique; None for anything else."""
    if not is_frame(X):
        return None
    found = X.columns.tolist() if is_pandas(X) else nw.from_native(X).columns
    if len(set(found)) < len(found):
        repeated = [label for label, count in Counter(found).items() if count > 1]
        raise ValueError(
            f"X has duplicate column names: {repeated}. Rename or drop the repeats."
        )
    return found


def converted(frame: Any, library: str) -> Any:
    """The frame in "pandas" or "polars", with its values unchanged."""
    if type(frame).__module__.partition(".")[0] == library:
        return frame
    table = nw.from_native(frame)
    if library == "polars":
        return table.to_polars()
    result = table.to_pandas()
    for column in table.iter_columns():
        if column.dtype.is_integer() and column.null_count():  # floats would round ids
            dtype = str(column.dtype)
            result[column.name] = sys.modules["pandas"].array(column.to_list(), dtype)
    return result


def frame_like(values: Any, frame: Any) -> Any:
    """An array or a frame of ``frame``'s shape, with its library, names and index."""
    if is_pandas(frame):
        if is_pandas(values):
            return values.set_axis(frame.index).set_axis(frame.columns, axis=1)
        values = values.to_numpy() if is_frame(values) else values
        result = type(frame)(values, frame.index, frame.columns, copy=False)
        return result.infer_objects() if values.dtype == object else result
    like = nw.from_native(frame)
    if type(values) is type(frame):
        columns: Any = nw.from_native(values).iter_columns()
    else:
        values = values.to_numpy() if is_frame(values) else values
        columns = values.T.tolist() if values.dtype == object else values.T
    named = dict(zip(like.columns, columns, strict=True))
    return nw.from_dict(named, backend=like.implementation).to_native()


def series_numbers(series: Any, name: str) -> np.ndarray:
    """A series as a 1-D array, with NaN for its nulls."""
    if dependencies.is_pandas_series(series):
        frame = series.to_frame()
    else:
        frame = nw.from_native(series, series_only=True).to_frame().to_native()
    return Columns(frame, name)[:, :][:, 0]


def frame_numbers(frame: Any, name: str) -> "np.ndarray | Columns":
    """A view of the frame if there is one, else a copy if small, else ``Columns``."""
    columns = Columns(frame, name)
    if frame.shape[0] * frame.shape[1] <= SMALL or columns.is_one_array():
        return columns[:, :]
    return columns


class Columns:
    """A frame that poses as a Fortran-ordered array, converted a box at a time."""

    ndim = 2

    def __init__(self, frame: Any, name: str) -> None:
        self._pandas = is_pandas(frame)
        self._frame = frame if self._pandas else nw.from_native(frame)
        self._name = name
        self._transposed = False
        self.shape: tuple[int, ...] = tuple(frame.shape)
        self.strides: tuple[int, ...] = (1, max(self.shape[0], 2))
        if self._pandas:
            names, dtypes, find = frame.columns, frame.dtypes.tolist(), _pandas_dtype
        else:
            schema = self._frame.schema
            names, dtypes, find = schema.names(), schema.dtypes(), _narwhals_dtype
        self._names = names
        self._last: tuple[int, Any] = (-1, None)
        firsts = {dtype: at for at, dtype in reversed(list(enumerate(dtypes)))}
        found = [find(dtype, self._title(names[at])) for dtype, at in firsts.items()]
        self._plain = all(isinstance(dtype, np.dtype) for dtype in firsts)
        self._objects = any(dtype.kind == "O" for dtype in found)
        self.dtype = np.result_type(*found) if found else np.dtype(np.float64)
        if self._objects or (self.dtype.kind != "f" and not self._plain):
            self.dtype = np.dtype(np.float64)

    def is_one_array(self) -> bool:
        """Whether pandas holds all the columns in a single NumPy array."""
        # This first look also has pandas build its lazy index before any thread does.
        first = self._column(0)
        if not self._plain or self._objects:
            return False
        return np.may_share_memory(self._frame.iloc[:2].to_numpy(), first)

    def transpose(self, order: list[int]) -> "Columns":
        flipped = copy.copy(self)
        flipped._transposed = not self._transposed
        flipped.shape, flipped.strides = self.shape[::-1], self.strides[::-1]
        return flipped

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        if self._transposed:
            return self._read(*box[::-1]).T
        return self._read(*box)

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        frame, chosen = self._frame, range(len(self._names))[columns]
        if self._plain and not self._objects and len(chosen) != 1:
            whole = rows == columns == slice(None)
            return (frame if whole else frame.iloc[rows, columns]).to_numpy(self.dtype)
        if len(chosen) == 1:  # most boxes of a tall frame, and often a view
            return self._numbers(chosen[0], rows).astype(self.dtype, copy=False)[
                :, None
            ]
        shape = (len(range(frame.shape[0])[rows]), len(chosen))
        out = np.empty(shape, self.dtype, order="F")
        for place, at in enumerate(chosen):
            out[:, place] = self._numbers(at, rows)
        return out

    def _column(self, at: int) -> Any:
        """One column's data. The last is remembered, since its next box comes next."""
        last, column = self._last
        if last != at:
            column = (
                self._frame.iloc[:, at].values if self._pandas else self._frame[:, at]
            )
            self._last = at, column
        return column

    def _numbers(self, at: int, rows: slice) -> np.ndarray:
        column = self._column(at)
        stepped = rows.step and not self._pandas  # which Arrow cannot slice
        values = column[list(range(len(column))[rows]) if stepped else rows]
        if not self._pandas and _narwhals_dtype(values.dtype, "").kind == "O":
            # Arrow's own conversion turns a dictionary's nulls into values.
            values = np.fromiter(values.to_list(), object)
        elif not self._pandas:
            values = values.to_numpy()
        elif not isinstance(values, np.ndarray):
            numeric = values.dtype.kind in "biuf"
            values = values.to_numpy(self.dtype if numeric else object, na_value=np.nan)
        return real_numbers(values, self._title(self._names[at]))

    def _title(self, label: Any) -> str:
        return f"Column {label!r} of {self._name}"


def _pandas_dtype(dtype: Any, name: str) -> np.dtype:
    refuse_kind(dtype.kind, dtype, name)
    if dtype.kind == "O":
        return np.dtype(object)
    dtype = getattr(dtype, "subtype", dtype)  # sparse
    return np.dtype(getattr(dtype, "numpy_dtype", dtype))  # nullable or Arrow


def _narwhals_dtype(dtype: Any, name: str) -> np.dtype:
    if dtype.is_temporal():
        refuse_kind("M", dtype, name)
    if dtype == nw.Boolean:
        return np.dtype(bool)
    if dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype)):
        return np.dtype(str(dtype).lower())
    return np.dtype(object)
