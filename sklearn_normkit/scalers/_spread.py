"""What a missing spread means. Every strategy gets its divisor through here.

A divisor of 1 is a number in the data's own units, so it is the last resort: it serves
only where there is no spread at all to go by.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_normkit._math import Affine


class Divisor(NamedTuple):
    """``width * 2**exponent``, in two parts because the product may overflow where
    dividing by it does not."""

    width: NDArray[np.float64]
    exponent: np.ndarray

    @classmethod
    def of(cls, affine: Affine) -> "Divisor":
        """That of each channel of a map; 1 where it has no statistics."""
        unit, _, width, _ = affine.source
        known = ~np.isnan(width)
        return cls(
            np.where(known, width, 1.0), np.where(known, 1 - np.frexp(unit)[1], 0)
        )

    def take(self, channels: np.ndarray) -> "Divisor":
        return Divisor(self.width[channels], self.exponent[channels])


class SpreadRule(NamedTuple):
    """Turns each channel's spread into its divisor."""

    floor: float
    """The strategy's ``min_divisor``. If positive, it replaces the rest of the rule."""
    borrowed: Divisor | None = None
    """What a group takes where it has no spread: that of all the training data."""

    def replaces(self, spread: Divisor) -> NDArray[np.bool_]:
        """Where the spread cannot serve as the divisor."""
        if self.floor > 0:
            return np.asarray(np.ldexp(*spread) < self.floor)
        return np.asarray(spread.width == 0)

    def divisor(self, spread: Divisor, default: float = 1.0) -> Divisor:
        if not self.floor and np.count_nonzero(spread.width) == spread.width.size:
            return spread
        replaced = self.replaces(spread)
        width: float | np.ndarray = self.floor or default
        exponent: int | np.ndarray = 0
        if self.borrowed is not None and not self.floor:
            width, exponent = self.borrowed
        return Divisor(
            np.where(replaced, width, spread.width),
            np.where(replaced, exponent, spread.exponent),
        )
