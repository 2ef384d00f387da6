"""Anything array-like, as real numbers in a form that an engine can read."""

from collections.abc import Iterator, MappingView
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, names
from sklearn_normkit._inputs.numbers import RAGGED, real_numbers, refuse_kind
from sklearn_normkit._inputs.several import MultiInput


def as_array(X: Any, name: str = "X") -> Array:
    """X as an in-memory dense array of real numbers. A masked array stays one."""
    if issparse(X):
        raise TypeError(
            f"Sparse data was passed for {name}, but dense data is required. Convert "
            "it with .toarray()."
        )
    values, hidden = as_values(X, name)
    if isinstance(values, frames.Columns):
        values = values[:, :]
    return values if hidden is None else np.ma.MaskedArray(values, hidden)


def as_values(X: Any, name: str = "X") -> tuple[Any, np.ndarray | None]:
    """The numbers in X, not copied if possible, and its ``numpy.ma`` mask if any.

    The numbers are an array of X's library, a CSR or CSC matrix, or ``Columns``.
    """
    if type(X) is np.ndarray:
        return real_numbers(X, name), None
    if isinstance(X, np.ma.MaskedArray):
        return _unmasked(X, name)
    if issparse(X):
        return _canonical(X, name), None
    if frames.is_frame(X):
        return frames.frame_numbers(X, name), None
    if frames.is_series(X):
        return frames.series_numbers(X, name), None
    if devices.is_foreign(X):
        if devices.namespace(X).isdtype(X.dtype, "complex floating"):
            refuse_kind("c", X.dtype, name)
        return X, None
    if isinstance(X, dict | MultiInput):
        raise TypeError(
            f"{name} is a {type(X).__name__} of several inputs, but one array is "
            "expected. Scale each with MultiInputHybrid, or join them with Flatten."
        )
    if type(X).__name__ == "RecordBatch":  # as an array, it would lose its column names
        raise TypeError(f"{name} is an Arrow RecordBatch. Pass pyarrow.table({name}).")
    lazy = isinstance(X, Iterator | MappingView) or hasattr(X, "collect")
    if X is None or isinstance(X, str) or lazy or devices.is_dask(X):
        raise TypeError(
            f"{name} must be an array or a frame in memory, got {type(X).__name__}."
        )
    if isinstance(X, list | tuple) and X and frames.is_frame(X[0]):
        for frame in X:
            names.check_same(frames.labels(X[0]), frames.labels(frame))
    try:
        array = _stacked(X)
    except ValueError as error:
        raise ValueError(RAGGED.format(name=name)) from error
    return as_values(array, name)


def nan_for_masked(array: Array) -> Array:
    """A masked array as a plain one with NaN; any other array as it is."""
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, array.data)
    return array


def _stacked(X: Any) -> Array:
    """A nested list as one array. ``np.asarray`` would drop masks and devices."""
    if isinstance(X, list | tuple) and X:
        if isinstance(X[0], list | tuple) and X[0] and np.ndim(X[0][0]):
            X = [_stacked(item) for item in X]
        if any(isinstance(item, np.ma.MaskedArray) for item in X):
            return np.ma.stack(X)
        if all(map(devices.is_foreign, X)):
            if len({tuple(item.shape) for item in X}) > 1:
                raise ValueError("The shapes differ.")
            return devices.namespace(X[0]).stack(list(X))
    return np.asarray(X)


def _unmasked(X: np.ma.MaskedArray, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(X.filled(0) if X.dtype == object else X.data)
    hidden = np.ma.getmask(X)
    if hidden is np.ma.nomask:
        hidden = np.broadcast_to(False, X.shape)
    return real_numbers(values, name), np.asarray(hidden)


def _canonical(X: Any, name: str) -> Any:
    refuse_kind(X.dtype.kind, X.dtype, name)
    if X.ndim != 2:
        raise ValueError(f"Sparse {name} must have two axes, got shape {X.shape}.")
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
