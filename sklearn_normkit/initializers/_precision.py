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

    def store(self, values: np.ndarray, out: np.ndarray) -> None:
        """Round float64 ``values`` once into ``out``, refusing to overflow."""
        with np.errstate(all="ignore"):
            if self.name == "bfloat16":
                values = self._round(values, np.rint)
            out[...] = values
        if not np.isfinite(out).all():
            raise ValueError(
                f"These weights overflow {self.name}. Use a smaller scale or a wider "
                "dtype."
            )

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
