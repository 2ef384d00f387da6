"""The keys that say which group each row belongs to, read from any library."""

import datetime as dt
import sys
from collections.abc import Hashable, Iterable
from numbers import Number
from typing import NamedTuple, cast

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.identity import (
    NANOSECONDS_IN,
    Time,
    check_zones,
    identity,
)


class Keys(NamedTuple):
    """Row i has the key ``distinct[codes[i]]``. None is the missing key."""

    distinct: list[Hashable]
    codes: np.ndarray


def read_keys(column: Array) -> Keys:
    """From a series, a list or an array, which may have a second axis of length 1."""
    if frames.is_frame(column) and column.shape[1] == 1:
        is_pandas = frames.is_pandas(column)
        column = column.iloc[:, 0] if is_pandas else frames.column(column, 0)
    found, codes = _factorized(column)
    if set(map(type, found)) in ({str}, {int}):
        return Keys(found, codes)
    places: dict[Hashable, int] = {}
    renumbered = [places.setdefault(identity(key), len(places)) for key in found]
    if len(places) < len(found):  # such as None and NaN
        codes = np.array(renumbered)[codes]
    check_zones(places)
    return Keys(list(places), codes)


def in_order(keys: Iterable[Hashable]) -> list[Hashable]:
    """Numbers, then any other kind, each sorted; and the missing key last."""
    kinds: dict[type, list[Array]] = {}
    for key in keys:
        kinds.setdefault(type(key), []).append(key)
    missing = kinds.pop(type(None), [])
    named: dict[str, list[Array]] = {}
    for kind, found in kinds.items():
        name = "" if issubclass(kind, Number) else kind.__name__.lower()
        named.setdefault(name, []).extend(found)
    return [key for name in sorted(named) for key in sorted(named[name])] + missing


def as_attribute(keys: list[Hashable]) -> np.ndarray:
    """Numbers of one type as an array of that type, and any others as objects."""
    types = set(map(type, keys))
    if types in ({float}, {bool}) or (types == {int} and np.array(keys).dtype == int):
        return np.array(keys)
    return np.fromiter((k.shown() if type(k) is Time else k for k in keys), object)


def _factorized(column: Array) -> Keys:
    """Its values may still be a library's own, and two of them may prove equal."""
    if frames.is_a(column, "pandas", "Series", "Index"):
        return _of_pandas(column)
    if frames.is_a(column, "pandas.api.extensions", "ExtensionArray"):
        return _of_pandas(column)
    if frames.is_a(column, "polars", "Series"):
        return _of_polars(column)
    if frames.is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _of_arrow(column)
    if devices.is_traced(column):
        raise ValueError("The keys of a traced array cannot be read. Call it eagerly.")
    if isinstance(column, list | tuple):
        column = np.array(column, object)
    array = devices.to_host(column)
    if array.ndim == 0 or array.size != len(array):
        raise ValueError(
            f"There must be one key for each sample, but their shape is {array.shape}."
        )
    found, codes = _of_array(array.reshape(-1))
    if isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        return Keys([*found, None], np.where(column.mask.ravel(), len(found), codes))
    return Keys(found, codes)


def _of_pandas(column: Array) -> Keys:
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _of_arrow(sys.modules["pyarrow"].array(column))
    codes, found = column.factorize(use_na_sentinel=False)
    keys = found.tolist()
    if column.dtype == object and not all(isinstance(key, str) for key in keys):
        return _of_objects(list(column))  # pandas may have compared them wrongly
    return Keys(keys, codes)


def _of_polars(column: Array) -> Keys:
    polars, dtype = sys.modules["polars"], column.dtype
    if dtype == polars.Object:
        return _of_objects(column.to_list())
    if dtype.is_temporal():
        counts, codes = _of_polars(column.to_physical())
        if dtype == polars.Date:
            return Keys(_times(counts, "naive", "D"), codes)
        if dtype == polars.Time:
            return Keys(_times(counts, "time of day", "ns"), codes)
        kind = "duration"
        if dtype == polars.Datetime:
            kind = "zoned" if dtype.time_zone else "naive"
        return Keys(_times(counts, kind, dtype.time_unit), codes)
    plain = dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype))
    if plain and not column.null_count():
        return _of_array(column.to_numpy())
    found = column.unique()
    numbers = polars.int_range(len(found), eager=True)
    codes = column.replace_strict(found, numbers, return_dtype=polars.Int64)
    return Keys(found.to_list(), codes.to_numpy() if len(column) else np.zeros(0, int))


def _of_arrow(column: Array) -> Keys:
    types = sys.modules["pyarrow"].types
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if hasattr(column, "combine_chunks"):
        column = column.combine_chunks()
    dtype = column.type
    if types.is_float16(dtype):  # which Arrow cannot encode
        return _of_array(column.to_numpy(zero_copy_only=False))
    encoded = column.dictionary_encode(null_encoding="encode")
    found, codes = encoded.dictionary, encoded.indices.to_numpy()
    if types.is_timestamp(dtype):
        kind = "zoned" if dtype.tz else "naive"
    elif types.is_duration(dtype):
        kind = "duration"
    elif types.is_time64(dtype):
        kind = "time of day"
    else:
        return Keys(found.to_pylist(), codes)
    return Keys(_times(found.cast("int64").to_pylist(), kind, dtype.unit), codes)


def _times(counts: list[Array], kind: str, unit: str) -> list[Hashable]:
    """From a library's own integers, since its Python objects lose nanoseconds."""
    step, is_date = NANOSECONDS_IN[unit], unit == "D"
    return [None if n is None else Time(kind, n * step, is_date) for n in counts]


def _of_array(array: np.ndarray) -> Keys:
    if array.dtype.kind in "OUST":
        return _of_objects(array.tolist())
    if array.dtype.kind in "iuf" and len(array):
        low, high = array.min().item(), array.max().item()
        # Whole numbers that lie close together can be counted, which needs no sort.
        if high - low < 4 * len(array) and -(2**53) < low <= high < 2**53:
            offsets = array.astype(np.intp)
            if array.dtype.kind != "f" or (offsets == array).all():
                offsets -= int(low)
                taken = np.bincount(offsets) > 0
                found = (np.flatnonzero(taken) + int(low)).astype(array.dtype)
                return Keys(found.tolist(), (taken.cumsum() - 1)[offsets])
    found, codes = np.unique(array, return_inverse=True)
    return Keys(list(found) if found.dtype.kind in "Mm" else found.tolist(), codes)


def _of_objects(keys: list[Array]) -> Keys:
    kinds = set(map(type, keys))
    if any(issubclass(kind, (dt.datetime, np.generic)) for kind in kinds):
        # Python takes the two hours at the end of summer time for one, and NumPy's
        # 2**53 + 1 for the float 2**53. So keys of two types or folds stay apart here.
        tagged = [(type(key), getattr(key, "fold", 0), key) for key in keys]
        found, codes = _numbered(tagged)
        return Keys([cast(tuple[Hashable, ...], item)[-1] for item in found], codes)
    return _numbered(keys)


def _numbered(keys: list[Array]) -> Keys:
    places: dict[Hashable, int] = {}
    numbers = (places.setdefault(key, len(places)) for key in keys)
    try:
        codes = np.fromiter(numbers, np.intp, len(keys))
    except TypeError as error:
        raise TypeError(
            f"A key argument must be a string, a number or missing: {error}."
        ) from error
    return Keys(list(places), codes)
