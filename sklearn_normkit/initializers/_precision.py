"""The floating dtypes that weights can have, and rounding to them on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Precision(NamedTuple):
    """A floating-point format, and the NumPy dtype that holds its values exactly."""

    name: str
    holder: type[np.floating]
    digits: int
    min_exponent: int  # of the smallest normal number, as ``frexp`` counts

    def holds(self, reach: float) -> bool:
        """Whether numbers up to this size, and their differences, surely fit."""
        return reach < float(np.finfo(self.holder).max) / 4

    def store(
        self,
        values: np.ndarray,
        out: np.ndarray,
        limits: tuple[np.floating, np.floating] | None = None,
    ) -> None:
        """Round ``values`` once into ``out``, refusing to overflow, and clip them.

        ``out`` has the holder's dtype, or is the memory of bfloat16 seen as uint16.
        """
        packed = out.dtype == np.uint16
        rounded = np.empty(np.shape(values), self.holder) if packed else out
        with np.errstate(all="ignore"):
            rounded[...] = self._nearest(values) if self.name == "bfloat16" else values
        if not np.isfinite(rounded).all():
            raise ValueError(
                f"These weights overflow {self.name}. Use a smaller scale or a wider "
                "dtype."
            )
        if limits is not None:
            rounded.clip(*limits, out=rounded)
        if packed:
            np.right_shift(rounded.view(np.uint32), 16, out=out, casting="unsafe")

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        """As ``_round`` with ``rint``, but on the bits, in a fraction of the time."""
        rounded = np.array(values, ndmin=1)
        if rounded.dtype != self.holder:  # whose subnormal numbers line up with ours
            smallest = 2.0 ** (self.min_exponent - 1)
            subnormal = (rounded < smallest) & (rounded > -smallest)
            rounded[subnormal] = self._round(rounded[subnormal], np.rint)
        bits = rounded.view(f"u{rounded.itemsize}")
        dropped = np.finfo(rounded.dtype).nmant + 1 - self.digits
        bits += (bits & (1 << dropped)) != 0  # so that a tie goes to the even side
        bits += (1 << (dropped - 1)) - 1
        bits &= 256**bits.itemsize - (1 << dropped)
        return rounded.reshape(np.shape(values))

    def inside(self, low: float, high: float) -> tuple[np.floating, np.floating]:
        """The least and greatest value strictly between two bounds.

        If there is none, the bounds themselves count too.
        """
        with np.errstate(all="ignore"):
            if low == high:
                return (self.holder(self._round(low, np.rint)),) * 2
            narrowed = np.nextafter(low, high), np.nextafter(high, low)
            for start, end in (narrowed, (low, high)):
                least, greatest = (
                    self._round(start, np.ceil),
                    self._round(end, np.floor),
                )
                if least <= greatest:
                    return self.holder(least), self.holder(greatest)
        raise ValueError(
            f"No {self.name} value lies between the bounds {low!r} and {high!r}. Use "
            "wider bounds or a wider dtype."
        )

    def _round(self, values: Any, direction: Callable[[Any], Any]) -> Any:
        last_digit = np.maximum(np.frexp(values)[1], self.min_exponent) - self.digits
        return np.ldexp(direction(np.ldexp(values, -last_digit)), last_digit)


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float16", np.float16, 11, -13),
        Precision("bfloat16", np.float32, 8, -125),
        Precision("float32", np.float32, 24, -125),
        Precision("float64", np.float64, 53, -1021),
    )
}
