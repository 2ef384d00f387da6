"""NumPy data of any dtype, as real numbers or as an error that says why not."""

import sys

import numpy as np

_DATES = (
    "{name} holds dates or durations ({found}), which have no unit to scale in. "
    "Convert them to numbers first, such as seconds since a chosen start."
)
_TEXT = (
    "{name} holds text ({found}), but must be numeric. Convert or encode it first, or "
    "keep it in a data frame, as columns that a hybrid's group or remainder passes "
    'through ("passthrough").'
)
_COMPLEX = (
    "Complex data not supported: {name} holds complex numbers ({found}). Stack the "
    "real and imaginary parts as separate channels."
)
RAGGED = (
    "{name} is ragged, or holds lists where numbers belong. To bring sequences to one "
    "length, pass a list of them to PadSequences."
)
_BY_KIND = {"M": _DATES, "m": _DATES, "U": _TEXT, "S": _TEXT, "T": _TEXT, "c": _COMPLEX}


def is_refused(kind: str) -> bool:
    return kind not in "biufO"


def refuse_kind(kind: str, found: object, name: str) -> None:
    """Raise unless ``kind``, as in ``numpy.dtype.kind``, is real or object."""
    if kind in _BY_KIND:
        raise ValueError(_BY_KIND[kind].format(name=name, found=f"dtype {found}"))
    if is_refused(kind):
        raise ValueError(
            f"{name} has dtype {found}, but must be a plain numeric array. For a "
            "structured array, use MultiInputHybrid or Flatten."
        )


def real_numbers(array: np.ndarray, name: str) -> np.ndarray:
    """``array`` itself if it is real; objects become float64, and their nulls NaN."""
    kind = array.dtype.kind
    if kind in "biuf":
        return array
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    refuse_kind(kind, array.dtype, name)
    pandas = sys.modules.get("pandas")
    examples = {type(value): value for value in array.flat}
    if pandas is not None and examples.pop(type(pandas.NA), None) is not None:
        array = np.where(pandas.isna(array), np.nan, array)
    for value in examples.values():
        _refuse_object(value, name)
    try:
        return array.astype(np.float64)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"{name} holds a value that is no number: {error}") from None


def _refuse_object(value: object, name: str) -> None:
    # float() would take "1.5" and NaT without complaint.
    if isinstance(value, str | bytes):
        message = _TEXT
    elif isinstance(value, np.datetime64 | np.timedelta64) or any(
        hasattr(value, method) for method in ("isoformat", "total_seconds")
    ):
        message = _DATES
    elif isinstance(value, complex | np.complexfloating):
        message = _COMPLEX
    elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        message = RAGGED
    else:
        return
    raise ValueError(message.format(name=name, found=f"such as {value!r}"))
