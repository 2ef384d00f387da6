"""A request's few numbers as a plain table, read with next to no overhead.

Each function gives None for anything whose reading takes a decision. That is left to
the containers, which give the same numbers wherever these give any.
"""

import sys

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames

_MOST_ROWS = 64
_FLOAT64 = np.dtype(np.float64)
_WIDE = {_FLOAT64, np.dtype(np.int64), np.dtype(np.int32)}


def of_list(X: list[Array]) -> np.ndarray | None:
    """Lists of Python's numbers."""
    if not 0 < len(X) <= _MOST_ROWS or set(map(type, X)) != {list}:
        return None
    for row in X:
        if len(row) != len(X[0]) or not set(map(type, row)) <= {float, int}:
            return None
    table = np.array(X)
    return table.astype(_FLOAT64, copy=False) if table.dtype.kind in "fi" else None


def of_frame(X: Array, where: list[int] | None = None) -> np.ndarray | None:
    """All or some columns of a single row, if they are float64 or integers."""
    if frames.is_polars(X) and X.height == 1:
        polars, types, row = sys.modules["polars"], X.dtypes, X.row(0)
        if where is not None:
            types, row = [types[at] for at in where], [row[at] for at in where]
        wide = {polars.Float64, polars.Int64, polars.Int32}
        return np.array([row], _FLOAT64) if set(map(type, types)) <= wide else None
    if not frames.is_pandas(X) or len(X) != 1:
        return None
    if where is not None:  # a group of narrower floats would keep their dtype
        types = X.dtypes.values
        if not set(types[where]) <= _WIDE:
            return None
        if set(types) <= _WIDE:  # which spares the taking of their labels
            return np.asarray(X.to_numpy(_FLOAT64)[:, where], order="C")
        X = X.take(where, axis=1)
    table: np.ndarray = X.to_numpy()
    usable = table.dtype == _FLOAT64 or table.dtype.kind == "i"
    return np.ascontiguousarray(table, _FLOAT64) if usable else None
