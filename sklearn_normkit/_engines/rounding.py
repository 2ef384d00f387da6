"""The one rounding from the working precision to the output dtype."""

from typing import Any

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array


def largest(xp: Any, dtype: Any, wide: Any) -> float:
    """The largest magnitude that survives ``rounded``; integers clip instead."""
    limit = float(xp.finfo(wide).max)
    if xp.isdtype(dtype, "integral") or xp.finfo(dtype).bits >= xp.finfo(wide).bits:
        return limit
    return float(xp.finfo(dtype).max)


def rounded(xp: Any, y: Array, dtype: Any) -> Array:
    """``y`` at the nearest value of ``dtype``."""
    if xp.isdtype(dtype, "integral"):
        return _to_integer(xp, y, dtype)
    result = xp.astype(y, dtype, copy=False)
    if xp is np or xp.finfo(dtype).bits > 16 or y.dtype == xp.float32:
        return result
    # torch and JAX reach 16 bits by way of float32, which can land on a tie and then
    # break it the wrong way. The tie's other side is the mirror image of the result.
    near = xp.astype(result, y.dtype)
    mirror = xp.astype(2 * xp.astype(xp.astype(y, xp.float32), y.dtype) - near, dtype)
    closer = xp.abs(xp.astype(mirror, y.dtype) - y) < xp.abs(near - y)
    return xp.where(closer, mirror, result)


def _to_integer(xp: Any, y: Array, dtype: Any) -> Array:
    if xp.any(xp.isnan(y)):
        raise ValueError(
            f"The result holds NaN, which dtype={devices.dtype_name(dtype)} cannot. "
            "Set fill_value, hide those entries with mask=, or ask for floats."
        )
    limits = xp.iinfo(dtype)
    y = xp.round(y)
    # The largest integer may round up as a float, and would then wrap around.
    top = y >= float(limits.max)
    y = xp.where(top, 0.0, xp.where(y < float(limits.min), float(limits.min), y))
    highest = xp.asarray(limits.max, dtype=dtype, device=devices.device(y))
    return xp.where(top, highest, xp.astype(y, dtype))
