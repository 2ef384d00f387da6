"""The one place that says when two keys or labels are equal, in any library.

Python's own comparison serves for numbers and text. It fails for times: a date differs
from its midnight, the two hours at the end of summer time are equal, and nanoseconds
are lost. So every time becomes a ``Time``.
"""

import datetime as dt
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

Scalar = Any
"""One key, as any library gives it."""

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_DAY = 86_400 * 10**9

NANOSECONDS_IN: dict[str, int] = {
    "W": 7 * _DAY,
    "D": _DAY,
    "h": 3_600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}


@dataclass(frozen=True, order=True, slots=True, repr=False)
class Time:
    """A time as an exact number."""

    kind: str
    """A moment is "naive" or "zoned"; others are a "duration" or a "time of day"."""
    nanoseconds: int
    """Since 1970, in UTC if it is zoned; or since midnight."""
    is_date: bool = field(default=False, compare=False)
    """Whether it came as a date, and is shown as one."""

    def shown(self) -> object:
        """As one of Python's objects, or as NumPy's if those cannot hold it."""
        microseconds, rest = divmod(self.nanoseconds, 1000)
        is_moment = self.kind in ("naive", "zoned")
        scalar: Scalar = np.datetime64 if is_moment else np.timedelta64
        if rest:
            return scalar(self.nanoseconds, "ns")
        exact = scalar(microseconds, "us")
        found = exact.item()
        if isinstance(found, int):  # beyond the year 9999
            return exact
        if self.kind == "time of day":
            return (_EPOCH + found).time()
        if self.kind == "zoned":
            return found.replace(tzinfo=dt.UTC)
        return found.date() if self.is_date else found

    def __repr__(self) -> str:
        return str(self.shown())


def identity(key: Scalar) -> Hashable:
    """A value that is equal for equal keys only. Every missing key becomes None."""
    if key is None or type(key).__name__ == "NAType" or key != key:
        return None
    if isinstance(key, np.datetime64 | np.timedelta64):
        return _of_numpy(key)
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, dt.datetime):
        offset = key.utcoffset()
        if hasattr(key, "to_datetime64"):  # pandas, which gives UTC and nanoseconds
            count = _of_numpy(key.to_datetime64()).nanoseconds
        else:
            count = _count(
                key.replace(tzinfo=None) - _EPOCH - (offset or dt.timedelta())
            )
        return Time("naive" if offset is None else "zoned", count)
    if isinstance(key, dt.date):
        return Time("naive", _count(key - _EPOCH.date()), is_date=True)
    if isinstance(key, dt.timedelta):
        if hasattr(key, "to_timedelta64"):
            return _of_numpy(key.to_timedelta64())
        return Time("duration", _count(key))
    if isinstance(key, dt.time) and key.tzinfo is None:
        return Time("time of day", _count(dt.datetime.combine(_EPOCH, key) - _EPOCH))
    found: Hashable = key
    return found


def check_zones(keys: Iterable[Hashable]) -> None:
    """Raise if some times have a zone and others have none."""
    examples = {key.kind: key for key in keys if type(key) is Time}
    if "naive" in examples and "zoned" in examples:
        raise ValueError(
            f"The key has times with a zone, such as {examples['zoned']}, and times "
            f"without one, such as {examples['naive']}, so it cannot be told which are "
            "equal. Give a zone to all of them or to none, in the fit and afterwards."
        )


def saved_key(key: Hashable) -> object:
    """An identity as built-ins, which any version of any library can load."""
    return asdict(key) if type(key) is Time else key


def loaded_key(saved: Scalar) -> Hashable:
    """Format 2 saved each library's own objects."""
    return Time(**saved) if isinstance(saved, dict) else identity(saved)


def _count(duration: dt.timedelta) -> int:
    return duration // _MICROSECOND * 1000


def _of_numpy(key: Scalar) -> Time:
    is_moment = isinstance(key, np.datetime64)
    if is_moment and np.datetime_data(key.dtype)[0] in ("Y", "M"):
        key = key.astype("M8[D]")
    unit, step = np.datetime_data(key.dtype)
    if unit not in NANOSECONDS_IN:
        raise ValueError(
            f"A key has the dtype {key.dtype}, whose unit is no whole number of "
            "nanoseconds. Convert it to another unit, or to integers."
        )
    count = int(key.astype(np.int64)) * step * NANOSECONDS_IN[unit]
    return Time("naive" if is_moment else "duration", count)
