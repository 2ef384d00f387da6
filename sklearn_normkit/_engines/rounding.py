"""The one rounding from the working precision to the output dtype."""

import functools
import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array


class Format(NamedTuple):
    """A floating-point type: its significant bits, and the power of two beyond it."""

    digits: int
    maxexp: int

    @property
    def largest(self) -> float:
        return math.ldexp(1 - 2.0**-self.digits, self.maxexp)


@functools.lru_cache(typed=True)  # so that two libraries' dtypes are never compared
def format_of(dtype: Any) -> Format | None:
    """The format of any library's floating dtype; None for any other."""
    name = devices.dtype_name(dtype)
    if name == "bfloat16":
        return Format(8, 128)
    if not name.startswith("float"):
        return None
    # Nothing is computed in more than float64; and 8-bit floats are only ever read.
    info = np.finfo(name if name in ("float16", "float32") else np.float64)
    return Format(info.nmant + 1, info.maxexp)


def is_integral(dtype: Any) -> bool:
    return devices.dtype_name(dtype).startswith(("int", "uint"))


def largest(dtype: Any, wide: Any) -> float:
    """The largest magnitude that survives ``rounded``; integers clip instead."""
    return min(form.largest for form in map(format_of, (dtype, wide)) if form)


def nearest(value: float, dtype: Any) -> float:
    """``value`` rounded once to a floating dtype. A library might round it twice."""
    form = format_of(dtype)
    if form is None or not math.isfinite(value):
        return value
    step = 2.0 ** (max(math.frexp(value)[1], 3 - form.maxexp) - form.digits)
    near = round(abs(value) / step) * step
    return math.copysign(near if near <= form.largest else math.inf, value)


def rounded(xp: Any, y: Array, dtype: Any) -> Array:
    """``y`` at the nearest value of ``dtype``. Under tracing NaN cannot be refused,
    and becomes the integer 0."""
    if is_integral(dtype):
        return _to_integer(xp, y, dtype)
    result = xp.astype(y, dtype, copy=False)
    if not rounds_twice(xp, y.dtype, dtype):
        return result
    # The tie's other side is the mirror image of the result.
    near = xp.astype(result, y.dtype)
    mirror = xp.astype(2 * xp.astype(xp.astype(y, xp.float32), y.dtype) - near, dtype)
    closer = xp.abs(xp.astype(mirror, y.dtype) - y) < xp.abs(near - y)
    return xp.where(closer, mirror, result)


def rounds_twice(xp: Any, wide: Any, dtype: Any) -> bool:
    """Whether a cast goes by way of float32, where it can land on a tie and then break
    it the wrong way. All but NumPy reach 16 bits like that."""
    narrow = devices.dtype_name(dtype) in ("float16", "bfloat16")
    return narrow and xp is not np and wide != xp.float32


def round_to_odd(xp: Any, y: Array) -> None:
    """Cut float64 to 13 bits in place, setting the last if anything was lost. A cast to
    16 bits is then right by any route, at a third of the traffic of ``rounded``."""
    bits, low = y.view(xp.int64), (1 << 40) - 1
    lost = bits & low
    lost += low
    bits |= lost
    bits &= ~low


def refuse_nan(dtype: Any) -> NoReturn:
    raise ValueError(
        f"The result holds NaN, which dtype={devices.dtype_name(dtype)} cannot. "
        "Set fill_value, hide those entries with mask=, or ask for floats."
    )


def _to_integer(xp: Any, y: Array, dtype: Any) -> Array:
    if devices.is_traced(y):
        y = xp.where(xp.isnan(y), 0.0, y)
    elif xp.any(xp.isnan(y)):
        refuse_nan(dtype)
    limits = xp.iinfo(dtype)
    y = xp.round(y)
    # The largest integer may round up as a float, and would then wrap around.
    top = y >= float(limits.max)
    y = xp.where(top, 0.0, xp.where(y < float(limits.min), float(limits.min), y))
    highest = xp.asarray(limits.max, dtype=dtype, device=devices.device(y))
    return xp.where(top, highest, xp.astype(y, dtype))
