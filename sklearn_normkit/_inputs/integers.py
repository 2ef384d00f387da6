"""Integers that floats cannot tell apart, such as timestamps in nanoseconds.

Integers are rounded to floats before they are scaled. That is harmless unless they are
both large and close together, which a map shows: its divisor is tiny beside its center.
Only then is the data looked at.
"""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._math import Affine


class _Precision(NamedTuple):
    dtype: type[np.floating]
    exact_up_to: float
    tolerance: float
    """How far rounding an integer may move its result."""


_FLOAT64 = _Precision(np.float64, 2.0**53, 2.0**-16)
_FLOAT32 = _Precision(np.float32, 2.0**24, 2.0**-12)


def is_finer_than_integers(affine: Affine) -> bool:
    """Whether this map could tell apart integers that float64 cannot."""
    return bool(np.count_nonzero(_at_risk(affine, _FLOAT64)))


def as_objects_if_rounded(given: Array, values: Array) -> np.ndarray | None:
    """A list or an object array as objects, if reading it as these ``values`` may have
    rounded an integer, which would make one key of two ids."""
    boxed = isinstance(given, np.ndarray) and given.dtype == object
    if not (boxed or isinstance(given, list | tuple)) or devices.is_foreign(values):
        return None
    if values.dtype.kind != "f" or not np.count_nonzero(np.abs(values) >= 2**53):
        return None
    objects = np.asarray(given, object)
    large = objects[np.ma.filled(np.abs(values) >= 2**53, False)]
    return objects if any(isinstance(x, int | np.integer) for x in large) else None


class LargeIntegers:
    """Those in X, as it was given. ``values`` is X as an array, if it has been read."""

    def __init__(self, X: Array, values: Array = None) -> None:
        self._given, self._values = X, values
        self._large: _Large | None = None

    def check(self, affine: Affine) -> None:
        """Raise if rounding them would visibly change their results."""
        X, precision = self._given, _FLOAT64
        if is_data_array(X) and self._values is None:
            X = X.data if getattr(X.variable, "_in_memory", False) else None
        elif self._values is not None and not _is_read_as_floats(X):
            X = self._values
        if isinstance(X, np.ndarray) and (X.dtype.kind == "f" or X.dtype.itemsize < 8):
            return
        if devices.is_foreign(X):
            if devices.is_dask(X) or devices.is_floating(X) or devices.is_traced(X):
                return
            if devices.dtype_name(devices.widest_float(X)) == "float32":
                precision = _FLOAT32
        at_risk = _at_risk(affine, precision)
        if not np.count_nonzero(at_risk):
            return
        if self._large is None:
            self._large = _Large.among(X, precision)
        center, divisor = affine.table[1:3, at_risk]
        if (example := self._large.harmed(center, divisor, precision)) is not None:
            raise ValueError(
                f"X holds integers, such as {example}, so large beside their spread "
                f"that rounding them to {precision.dtype.__name__}, the widest float "
                "on X's device, would change their results. Subtract an offset first, "
                "such as their minimum, while they are still integers."
            )


class _Large(NamedTuple):
    """The distinct integers beyond those that a float holds exactly, sorted."""

    values: np.ndarray
    rounded: np.ndarray
    errors: np.ndarray
    """How far rounding moves each."""
    counts: np.ndarray

    @classmethod
    def among(cls, X: Array, precision: _Precision) -> "_Large":
        parts = [
            part[np.abs(part.astype(np.float64)) >= precision.exact_up_to]
            for part in _integers(X)
        ]
        parts = [part for part in parts if len(part)] or [np.zeros(0, int)]
        dtype = parts[0].dtype if len({p.dtype for p in parts}) == 1 else object
        values, counts = np.unique(
            np.concatenate(parts, dtype=dtype), return_counts=True
        )
        rounded = values.astype(precision.dtype).astype(np.float64)
        pairs = zip(values.tolist(), rounded.tolist(), strict=True)
        errors = np.array([abs(value - int(near)) for value, near in pairs], float)
        return cls(values, rounded, errors, counts)

    def harmed(
        self, center: np.ndarray, divisor: np.ndarray, precision: _Precision
    ) -> int | None:
        """One that lies near a center, and whose result rounding would spoil."""
        step = np.abs(center) / precision.exact_up_to
        reach = 16 * step / precision.tolerance
        first = self.rounded.searchsorted(center - reach)
        count = self.rounded.searchsorted(center + reach, "right") - first
        if not count.any():
            return None
        # A channel that only holds its center is constant, and comes out right. One
        # entry that was rounded onto the center is no evidence of that.
        at = np.minimum(first, len(self.values) - 1)
        is_center = self.rounded[at] == center.astype(precision.dtype)
        varies = (
            (count > 1) | ~is_center | ((self.errors[at] > 0) & (self.counts[at] == 1))
        )
        moved = np.minimum(self.errors.max(), step) > precision.tolerance * divisor
        # A spread of a few steps is taken for noise, even if no integer was rounded.
        harmed = (count > 0) & varies & (moved | (divisor < 16 * step))
        return int(self.values[first[harmed][0]]) if harmed.any() else None


def _is_read_as_floats(X: Array) -> bool:
    """Whether reading X may already have rounded its integers."""
    boxes = isinstance(X, np.ndarray | list | tuple)
    return boxes or frames.is_frame(X) or frames.is_series(X)


def _at_risk(affine: Affine, precision: _Precision) -> np.ndarray:
    """The channels in which the step between two floats is not negligible."""
    size = np.abs(affine.table[1])
    large = size >= precision.exact_up_to / 2
    if np.count_nonzero(large):
        large &= size / precision.exact_up_to > precision.tolerance * affine.table[2]
    return np.asarray(large)


def _integers(X: Array) -> list[np.ndarray]:
    """All of X's integers, in flat arrays."""
    if frames.is_series(X) and hasattr(X, "to_frame"):
        X = X.to_frame()
    if frames.is_frame(X):
        return [
            part
            for column in frames.wrapped(X).iter_columns()
            for part in _integers(_column_values(column))
        ]
    if isinstance(X, list | tuple):
        return [part for item in X for part in _integers(_as_objects(item))]
    if isinstance(X, np.ma.MaskedArray):
        X = X.compressed()
    if not (isinstance(X, np.ndarray) or devices.is_foreign(X)):
        return []
    flat = devices.to_host(X).ravel()
    if flat.dtype != object:
        return [flat] if flat.dtype.kind in "iu" else []
    arrays = [item for item in flat if getattr(item, "ndim", 0)]
    numbers = [
        int(x) for x in flat if isinstance(x, int | np.integer | Decimal) and x == x
    ]
    return [np.array(numbers, object), *_integers(arrays)]


def _column_values(column: Array) -> np.ndarray:
    if column.dtype.is_float():
        return np.zeros(0)
    present = column.drop_nulls()
    if column.dtype.is_integer() and "128" not in str(column.dtype):
        return np.asarray(present.to_numpy())
    return np.array(present.to_list(), object)


def _as_objects(item: Array) -> Array:
    return item if getattr(item, "ndim", 0) else np.array(item, object)
