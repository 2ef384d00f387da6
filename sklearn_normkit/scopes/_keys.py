"""The keys that say which group each row belongs to, compared by value."""

import sys
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from narwhals import dependencies

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames


class Keys(NamedTuple):
    """Row i has the key ``distinct[codes[i]]``. None is the missing key."""

    distinct: list[Hashable]
    codes: np.ndarray


def read_keys(column: Array) -> Keys:
    """From a series, a list or an array, which may have a second axis of length 1."""
    if frames.is_frame(column) and column.shape[1] == 1:
        column = (
            column.iloc[:, 0]
            if frames.is_pandas(column)
            else column[:, 0]
            if dependencies.is_polars_dataframe(column)
            else column[0]
        )
    found, codes = _factorized(column)
    if set(map(type, found)) in ({str}, {int}):
        return Keys(found, codes)
    places: dict[Hashable, int] = {}
    renumbered = [places.setdefault(_plain(key), len(places)) for key in found]
    if len(places) < len(found):  # such as None and NaN
        codes = np.array(renumbered)[codes]
    return Keys(list(places), codes)


def in_order(keys: Iterable[Hashable]) -> list[Hashable]:
    """Numbers, then any other kind, each sorted; and the missing key last."""
    kinds: dict[str, list[Array]] = {}
    for key in keys:
        kind = "" if isinstance(key, int | float) else type(key).__name__.lower()
        kinds.setdefault("~" if key is None else kind, []).append(key)
    return [key for kind in sorted(kinds) for key in sorted(kinds[kind])]


def as_attribute(keys: list[Hashable]) -> np.ndarray:
    """Numbers of one type as an array of that type, and any others as objects."""
    types = set(map(type, keys))
    if types in ({float}, {bool}) or (types == {int} and np.array(keys).dtype == int):
        return np.array(keys)
    return np.fromiter(keys, object)


def _factorized(column: Array) -> tuple[list[Hashable], np.ndarray]:
    if dependencies.is_pandas_series(column):
        codes, found = column.factorize(use_na_sentinel=False)
        return found.tolist(), codes
    if dependencies.is_polars_series(column):
        return _of_polars(column)
    if dependencies.is_pyarrow_chunked_array(column):
        plain = column.cast(getattr(column.type, "value_type", column.type))
        encoded = plain.combine_chunks().dictionary_encode(null_encoding="encode")
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if devices.is_traced(column):
        raise ValueError("The keys of a traced array cannot be read. Call it eagerly.")
    if isinstance(column, list | tuple) or np.ma.is_masked(column):
        column = np.array(
            column if isinstance(column, list | tuple) else column.tolist(), object
        )
    array = devices.to_host(column)
    if array.ndim == 0 or array.size != len(array):
        raise ValueError(
            f"There must be one key for each sample, but their shape is {array.shape}."
        )
    return _of_array(array.reshape(-1))


def _of_polars(column: Array) -> tuple[list[Hashable], np.ndarray]:
    if column.dtype.is_numeric() and not (
        column.null_count() or column.dtype.is_decimal()
    ):
        return _of_array(column.to_numpy())
    polars, found = sys.modules["polars"], column.unique()
    numbers = polars.int_range(len(found), eager=True)
    codes = column.replace_strict(found, numbers, return_dtype=polars.Int64)
    return found.to_list(), codes.to_numpy() if len(column) else np.zeros(0, int)


def _of_array(array: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    if array.dtype.kind in "OUST":
        places: dict[Hashable, int] = {}
        numbers = (places.setdefault(key, len(places)) for key in array.tolist())
        try:
            codes = np.fromiter(numbers, np.intp, len(array))
        except TypeError as error:
            raise TypeError(
                f"A key argument must be a string, a number or missing: {error}."
            ) from error
        return list(places), codes
    if array.dtype.kind in "iuf" and len(array):
        low, high = array.min().item(), array.max().item()
        # Whole numbers that lie close together can be counted, which needs no sort.
        if high - low < 4 * len(array) and -(2**53) < low <= high < 2**53:
            offsets = array.astype(np.intp)
            if array.dtype.kind != "f" or (offsets == array).all():
                offsets -= int(low)
                taken = np.bincount(offsets) > 0
                found = (np.flatnonzero(taken) + int(low)).astype(array.dtype)
                return found.tolist(), (taken.cumsum() - 1)[offsets]
    found, codes = np.unique(array, return_inverse=True)
    return (
        found.astype("M8[us]") if found.dtype.kind == "M" else found
    ).tolist(), codes


def _plain(key: Hashable) -> Hashable:
    if isinstance(key, np.generic):
        key = key.item()
    return None if type(key).__name__ == "NAType" or key != key else key
