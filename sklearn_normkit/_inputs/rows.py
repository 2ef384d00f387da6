"""Shortcuts that read the few rows of a request as a table, with next to no overhead.

Each function returns None for anything whose reading takes a decision. That is left to
the containers, which give the same numbers wherever these functions give any.
"""

import sys

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames

_MAX_LIST_ROWS = 64
_FLOAT64 = np.dtype(np.float64)
_DTYPES_READ_AS_FLOAT64 = {_FLOAT64, np.dtype(np.int64), np.dtype(np.int32)}


def read_short_list(X: list[Array]) -> np.ndarray | None:
    """Return a few equally long lists of Python's numbers as a 2-D float64 array.

    Return None for any other list.
    """
    if not 0 < len(X) <= _MAX_LIST_ROWS or set(map(type, X)) != {list}:
        return None
    for row in X:
        if len(row) != len(X[0]) or not set(map(type, row)) <= {float, int}:
            return None
    table = np.array(X)
    # Integers beyond int64 make NumPy choose another dtype.
    if table.dtype.kind not in "fi":
        return None
    return table.astype(_FLOAT64, copy=False)


def read_single_row(X: Array, positions: list[int] | None = None) -> np.ndarray | None:
    """Return a one-row frame of pandas or polars as float64, in shape (1, columns).

    ``positions`` selects some of the columns, and None selects all. Return None for any
    other input, and if the columns are not float64 or integers.
    """
    if frames.is_polars(X) and X.height == 1:
        return _read_polars_row(X, positions)
    if frames.is_pandas(X) and len(X) == 1:
        return _read_pandas_row(X, positions)
    return None


def _read_polars_row(X: Array, positions: list[int] | None) -> np.ndarray | None:
    """Return all or some columns of a one-row polars frame as a 2-D float64 array, or
    None unless they are Float64, Int64 or Int32."""
    polars = sys.modules["polars"]
    dtypes = X.dtypes
    row = X.row(0)
    if positions is not None:
        dtypes = [dtypes[position] for position in positions]
        row = [row[position] for position in positions]
    if not set(map(type, dtypes)) <= {polars.Float64, polars.Int64, polars.Int32}:
        return None
    return np.array([row], _FLOAT64)


def _read_pandas_row(X: Array, positions: list[int] | None) -> np.ndarray | None:
    """Return the columns at ``positions``, or all if that is None, of a one-row pandas
    frame as a 2-D float64 array.

    Return None unless their dtypes are float64 or integers. The caller then uses the
    slower general conversion.
    """
    if positions is not None:
        dtypes = X.dtypes.values
        # Other dtypes must not become float64: float32 columns, for one, stay float32.
        if not set(dtypes[positions]) <= _DTYPES_READ_AS_FLOAT64:
            return None
        # If the whole frame converts, selecting in NumPy is quicker than in pandas.
        if set(dtypes) <= _DTYPES_READ_AS_FLOAT64:
            return np.asarray(X.to_numpy(_FLOAT64)[:, positions], order="C")
        X = X.take(positions, axis=1)
    table: np.ndarray = X.to_numpy()
    if table.dtype == _FLOAT64 or table.dtype.kind == "i":
        return np.ascontiguousarray(table, _FLOAT64)
    return None
