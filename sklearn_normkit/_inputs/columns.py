"""Data frames, read as numbers without copying a large one whole."""

import copy
import functools
import sys
from collections.abc import Hashable
from typing import Self

import numpy as np

from sklearn_normkit._engines.batch import Box
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.frames import Frame
from sklearn_normkit._inputs.numbers import is_refused, real_numbers, refuse_kind

# Entries up to which a frame is simply converted.
SMALL = 1 << 19
# Each column costs a call, which short ones do not repay: their frame is converted up
# to a larger size, by its own library.
_SHORT, _SMALL_IF_SHORT = 1 << 10, 16
# Rows up to which polars hands over Python's numbers sooner than it makes an array.
_FEW_ROWS = 4

_ALL = slice(None)
_OBJECT, _DATES, _FLOAT64 = map(np.dtype, ("O", "M8[s]", "f8"))


def frame_numbers(frame: Frame, name: str) -> "np.ndarray | Columns":
    """A view of the frame if there is one, else a copy if small, else ``Columns``."""
    columns = _columns(frame, name)
    height, width = columns.shape
    limit = SMALL * (_SMALL_IF_SHORT if height <= _SHORT else 1)
    if height * width <= limit or columns.is_one_array():
        return columns[_ALL, _ALL]
    return columns


def series_numbers(series: Frame, name: str) -> np.ndarray:
    """A series as a 1-D array, with NaN for its nulls."""
    if hasattr(series, "to_frame"):
        frame = series.to_frame()
    else:
        frame = sys.modules["pyarrow"].table({"": series})
    return _columns(frame, name)[_ALL, _ALL][:, 0]


def _columns(frame: Frame, name: str) -> "Columns":
    if frames.is_polars(frame):
        return _Polars(frame, name)
    return (_Pandas if frames.is_pandas(frame) else _Arrow)(frame, name)


class Columns:
    """A frame that poses as a Fortran-ordered array, converted a box at a time.

    Each library has a subclass, since narwhals looks through all the columns to find
    one, and spends longer on a column than a small transform takes.
    """

    ndim = 2

    def __init__(self, frame: Frame, name: str) -> None:
        self._frame, self._name, self._transposed = frame, name, False
        self._held: dict[int, Array] = {}
        self.shape: tuple[int, ...] = tuple(frame.shape)
        self.strides: tuple[int, ...] = (1, max(self.shape[0], 2))
        self._types = self._read_types()
        self._dtypes = {kind: self._dtype_of(kind) for kind in set(self._types)}
        found = set(self._dtypes.values())
        if any(is_refused(dtype.kind) for dtype in found):
            for at, kind in enumerate(self._types):
                refuse_kind(self._dtypes[kind].kind, self._shown(at), self._title(at))
        self._objects = _OBJECT in found
        self.dtype = np.result_type(*found) if found else _FLOAT64
        if self._objects or (self.dtype.kind != "f" and self._has_nulls()):
            self.dtype = _FLOAT64

    def is_one_array(self) -> bool:
        """Whether all the columns are held in a single NumPy array."""
        return False

    @property
    def run(self) -> int:
        """How many entries in a row can be had without a copy, if any."""
        height = self.shape[self._transposed]
        alike = list(self._dtypes.values()) == [self.dtype]
        viewed = alike and all(
            isinstance(self._hold(at), np.ndarray) for at in range(len(self._types))
        )
        return height if viewed else 0

    def transpose(self, order: list[int]) -> Self:
        flipped = copy.copy(self)
        flipped._transposed = not self._transposed
        flipped.shape, flipped.strides = self.shape[::-1], self.strides[::-1]
        return flipped

    def __getitem__(self, box: Box) -> np.ndarray:
        if self._transposed:
            return self._read(*box[::-1]).T
        return self._read(*box)

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        height, width = self.shape[:: -1 if self._transposed else 1]
        chosen, span = range(width)[columns], range(height)[rows]
        if len(chosen) == 1:  # most boxes of a tall frame, and often a view
            column = self._numbers(chosen[0], span)
            return column.astype(self.dtype, copy=False)[:, None]
        if not self._objects and (box := self._read_together(span, chosen)) is not None:
            return box
        out = np.empty((len(span), len(chosen)), self.dtype, order="F")
        for place, at in enumerate(chosen):
            out[:, place] = self._numbers(at, span)
        return out

    def _hold(self, at: int) -> Array:
        if (column := self._held.get(at)) is None:
            column = self._held[at] = self._column(at)
        return column

    def _numbers(self, at: int, rows: range) -> np.ndarray:
        column = self._hold(at)
        if isinstance(column, np.ndarray):
            values = column[rows.start : rows.stop : rows.step]
        else:
            values = self._converted(column, rows, self._dtypes[self._types[at]])
        if values.dtype.kind in "biuf":
            return values
        return real_numbers(values, self._title(at))

    def _is_short_and_alike(self, rows: range, columns: range) -> bool:
        """Whether a box is the whole of a short frame, of floats of one type."""
        whole = (len(rows), len(columns)) == self._frame.shape
        alike = list(self._dtypes.values()) == [self.dtype]
        return whole and alike and 0 < len(rows) <= _SHORT

    def _title(self, at: int) -> str:
        return f"Column {frames.all_labels(self._frame)[at]!r} of {self._name}"

    # What each library fills in -----------------------------------------------------

    def _read_types(self) -> list[Hashable]:
        """The type of each column."""
        raise NotImplementedError

    def _dtype_of(self, kind: Array) -> np.dtype:
        """The nearest to a type; object if its values must be looked at one by one."""
        raise NotImplementedError

    def _shown(self, at: int) -> object:
        return self._types[at]

    def _has_nulls(self) -> bool:
        """Whether its integers may be missing."""
        return True

    def _column(self, at: int) -> Array:
        """A NumPy view of one column if there is one, or else the library's own."""
        raise NotImplementedError

    def _converted(self, column: Array, rows: range, dtype: np.dtype) -> np.ndarray:
        raise NotImplementedError

    def _read_together(self, rows: range, columns: range) -> np.ndarray | None:
        """A box, if the library has a quicker way to it than column by column."""
        return None


class _Pandas(Columns):
    def is_one_array(self) -> bool:
        # This first look also has pandas build its lazy index before any thread does.
        first = self._column(0)
        if self._has_nulls() or self._objects:
            return False
        return np.may_share_memory(self._frame.iloc[:2].to_numpy(), first)

    def _read_types(self) -> list[Hashable]:
        return list(self._frame.dtypes.values)

    def _dtype_of(self, kind: Array) -> np.dtype:
        if kind.kind in "OMm":
            return _OBJECT if kind.kind == "O" else _DATES
        kind = getattr(kind, "subtype", kind)  # sparse
        dtype: np.dtype = np.dtype(getattr(kind, "numpy_dtype", kind))  # nullable
        return dtype

    def _has_nulls(self) -> bool:
        return not all(isinstance(kind, np.dtype) for kind in self._dtypes)

    def _column(self, at: int) -> Array:
        return self._frame.iloc[:, at].values

    def _converted(self, column: Array, rows: range, dtype: np.dtype) -> np.ndarray:
        wanted = _OBJECT if dtype == _OBJECT else self.dtype
        return np.asarray(column[_cut(rows)].to_numpy(wanted, na_value=np.nan))

    def _read_together(self, rows: range, columns: range) -> np.ndarray | None:
        if self._has_nulls():
            return None
        frame = self._frame
        if (len(rows), len(columns)) != frame.shape:
            frame = frame.iloc[_cut(rows), _cut(columns)]
        return np.asarray(frame.to_numpy(self.dtype))


class _Polars(Columns):
    def _read_types(self) -> list[Hashable]:
        return list(map(type, self._frame.dtypes))

    def _dtype_of(self, kind: Array) -> np.dtype:
        return _polars_dtype(kind)

    def _shown(self, at: int) -> object:
        return self._frame.dtypes[at]

    def _column(self, at: int) -> Array:
        column = self._frame.to_series(at)
        numeric = self._dtypes[self._types[at]].kind in "iuf"
        whole = numeric and column.n_chunks() == 1 and not column.null_count()
        return column.to_numpy() if whole else column

    def _converted(self, column: Array, rows: range, dtype: np.dtype) -> np.ndarray:
        # A slice with a step would run a query.
        part = column[_cut(rows) if rows.step == 1 else np.array(rows)]
        if dtype == _OBJECT:
            return np.fromiter(part.to_list(), object)
        if dtype.kind == "b":  # with a null, NumPy would get objects
            part = part.cast(sys.modules["polars"].UInt8)
        return np.asarray(part.to_numpy())

    def _read_together(self, rows: range, columns: range) -> np.ndarray | None:
        frame = self._frame
        if 0 < len(rows) <= _FEW_ROWS and (len(rows), len(columns)) == frame.shape:
            return np.array(frame.rows(), self.dtype, order="F")
        if not self._is_short_and_alike(rows, columns):
            return None
        return np.asarray(frame.to_numpy(order="fortran"))


class _Arrow(Columns):
    def _read_types(self) -> list[Hashable]:
        return list(self._frame.schema.types)

    def _dtype_of(self, kind: Array) -> np.dtype:
        types = sys.modules["pyarrow"].types
        if types.is_floating(kind) or types.is_integer(kind):
            letter = "u" if types.is_unsigned_integer(kind) else "i"
            letter = "f" if types.is_floating(kind) else letter
            return np.dtype(f"{letter}{kind.bit_width // 8}")
        if types.is_boolean(kind):
            return np.dtype(bool)
        return _DATES if types.is_temporal(kind) else _OBJECT

    def _column(self, at: int) -> Array:
        column = self._frame.column(at)
        if getattr(column, "num_chunks", 1) != 1 or column.null_count:
            return column
        numeric = self._dtypes[self._types[at]].kind in "iuf"
        return column.to_numpy() if numeric else column

    def _converted(self, column: Array, rows: range, dtype: np.dtype) -> np.ndarray:
        part = column[_cut(rows)]
        if dtype == _OBJECT:  # its own conversion turns a dictionary's nulls to values
            return np.fromiter(part.to_pylist(), object)
        if dtype.kind == "b":
            part = part.cast("uint8")
        return np.asarray(part.to_numpy(zero_copy_only=False))

    def _read_together(self, rows: range, columns: range) -> np.ndarray | None:
        frame = self._frame
        if not self._is_short_and_alike(rows, columns) or self.dtype.itemsize < 4:
            return None
        batch, *more = frame.to_batches() if hasattr(frame, "to_batches") else [frame]
        if more or not hasattr(batch, "to_tensor"):
            return None
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())


@functools.cache
def _polars_dtype(kind: Array) -> np.dtype:
    name: str = kind.__name__.lower()
    if kind.is_float() or (kind.is_integer() and "128" not in name):
        return np.dtype(name)
    if name == "boolean":
        return np.dtype(bool)
    return _DATES if kind.is_temporal() else _OBJECT


def _cut(span: range) -> slice:
    return slice(span.start, span.stop, None if span.step == 1 else span.step)
