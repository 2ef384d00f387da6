"""The precision in which an engine sums a batch, and the limits that follow from it."""

from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_normkit._engines import devices, rounding
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._math import Moments

# This is far enough below the largest float to leave room for the correction by ddof.
_LARGEST_VARIANCE = 1e280
# A power of two that scales values stays this many binary orders from overflow.
_EXPONENT_MARGIN = 24
_FLOAT32_MAXEXP = 128


class Precision(NamedTuple):
    """Which shifts an engine can subtract exactly, and which squares it can hold."""

    info: "np.finfo[Any]"
    """The limits of the floats that the engine sums in."""
    on_device: bool
    """Whether the batch belongs to a library other than NumPy."""
    needs_integer_shift: bool
    needs_float32_shift: bool
    can_underflow: bool
    """Whether the weighted squares of the values may be too small to be summed."""

    @classmethod
    def for_batch(cls, batch: Batch) -> Self:
        """Return the float type in which a batch is summed, and what follows from it:
        how the shift (the estimated mean that is subtracted first) must be rounded, and
        whether squares can underflow."""
        values = batch.values
        on_device = devices.namespace(values) is not np
        sum_dtype: Any = np.float64
        if on_device:
            sum_dtype = np.dtype(devices.dtype_name(devices.widest_float(values)))
        info = np.finfo(sum_dtype)
        sums_in_float32 = info.bits == 32
        is_integer = not devices.is_floating(values)
        is_weighted = batch.weight is not None
        # A float dtype is wide if its range exceeds float32's, as float64's does, and
        # narrow otherwise, as float16 and float32 are.
        is_wide = not is_integer and _exceeds_float32(values.dtype)
        is_narrow = not is_integer and not is_wide
        # Without weights, the kernels skip a masked or NaN entry by replacing it with
        # the shift, which makes its deviation 0. For narrow floats they do so in
        # float32, which must therefore hold the shift exactly.
        needs_float32_shift = sums_in_float32 or (is_narrow and not is_weighted)
        # The square of a float32 always fits float64, unless a weight scales it down.
        can_underflow = is_weighted or is_wide or (is_narrow and sums_in_float32)
        return cls(info, on_device, is_integer, needs_float32_shift, can_underflow)

    def for_scaled_values(self) -> Self:
        """Return this precision for values that are scaled before they are summed.

        A value times its scale is a float as wide as the sums, whatever its dtype was.
        So the shift (the estimated mean that is subtracted from it) need not be an
        integer, and must be a float32 only if the sums are.
        """
        return self._replace(
            needs_integer_shift=False, needs_float32_shift=self.info.bits == 32
        )

    def round_shift(self, shift: np.ndarray) -> np.ndarray:
        """Round ``shift``, the estimate of the mean that is subtracted before summing.

        Some summing loops work in float32 or in integers, and need a shift that their
        type holds exactly. The result is still an array of float64.
        """
        if self.needs_float32_shift:
            shift = shift.astype(np.float32).astype(np.float64)
        if self.needs_integer_shift:
            shift = np.rint(shift)
        return shift

    def choose_exponent(self, magnitude: np.ndarray) -> np.ndarray:
        """Return the binary exponent of each magnitude, as ``np.frexp`` gives it.

        It is clipped so that 2**exponent and 2**-exponent both lie well within the
        range of the float type used for sums, which ``self.info`` describes.
        """
        limit = self.info.maxexp - _EXPONENT_MARGIN
        return np.asarray(np.clip(np.frexp(magnitude)[1], -limit, limit))

    def find_out_of_range(self, moments: Moments, squares: np.ndarray) -> np.ndarray:
        """Return whether each channel's squares may have overflowed or underflowed.

        ``squares`` holds each channel's weighted sum of ``(x - moments.shift) ** 2``,
        from which ``moments.variance`` was computed.
        """
        # This is negated so that NaN counts as out of range.
        out_of_range = ~(moments.variance < _LARGEST_VARIANCE)
        if not self.can_underflow:
            return out_of_range
        eps = float(self.info.eps)
        # Above this floor, terms that underflowed are far too small to affect a sum.
        floor = float(self.info.tiny) / eps**2
        is_small = squares < floor
        if np.count_nonzero(is_small):
            # A small sum may also come from a constant channel. The shift is near the
            # mean, so ``noise`` is the sum if each value were one rounding error away
            # from it. If even that clears the floor, no real deviation underflowed.
            noise = moments.weight * (eps * moments.shift) ** 2
            out_of_range |= is_small & (noise < floor) & (moments.weight > 0)
        return out_of_range


def _exceeds_float32(dtype: Any) -> bool:
    """Return whether a dtype is floating, with a wider range than float32."""
    float_format = rounding.float_format(dtype)
    return float_format is not None and float_format.maxexp > _FLOAT32_MAXEXP
