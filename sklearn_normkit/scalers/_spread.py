"""Decides what divides a channel that has no spread, for every strategy.

A divisor of 1 is a number in the data's own units, so it is the last resort: it serves
only where there is no spread at all to go by.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklearn_normkit._math import Affine


class Divisor(NamedTuple):
    """Each channel's spread or divisor, as ``width * 2**exponent``.

    It has two parts because the product may overflow where dividing by it does not.
    """

    width: NDArray[np.float64]
    exponent: np.ndarray

    @classmethod
    def from_floats(cls, values: NDArray[np.float64]) -> "Divisor":
        """Return the divisors that equal these values, with exponents of 0."""
        return cls(values, np.zeros(len(values), int))

    @classmethod
    def from_affine(cls, affine: Affine) -> "Divisor":
        """Return each channel's divisor in an affine map, as ``width * 2**exponent``.

        A channel without statistics, whose width is NaN, gets 1.
        """
        # The map divides by the width of its source interval.
        source = affine.source
        is_known = ~np.isnan(source.width)
        # To prevent overflow, the width is stored multiplied by unit = 2**-k. frexp
        # writes that unit as 0.5 * 2**(1 - k), so this recovers k.
        exponent = 1 - np.frexp(source.unit)[1]
        width = np.where(is_known, source.width, 1.0)
        return cls(width, np.where(is_known, exponent, 0))

    def take(self, channels: np.ndarray) -> "Divisor":
        """Return the divisors of the channels with these indices."""
        return Divisor(self.width[channels], self.exponent[channels])


class SpreadRule(NamedTuple):
    """Turns each channel's spread into its divisor."""

    floor: float
    """The strategy's ``min_divisor``. If positive, it replaces the rest of the rule."""
    fallback: Divisor | None = None
    """What a group takes where it has no spread: the divisor of all training data."""

    def is_too_small(self, spread: Divisor) -> NDArray[np.bool_]:
        """Return which channels have a spread too small to divide by.

        The spread, such as a std, is ``width * 2**exponent``. It is too small if it is
        under ``floor``, the scaler's ``min_divisor``, or if it is 0.
        """
        if self.floor > 0:
            return np.asarray(np.ldexp(spread.width, spread.exponent) < self.floor)
        return np.asarray(spread.width == 0)

    def to_divisor(self, spread: Divisor, default: float = 1.0) -> Divisor:
        """Return each channel's spread, such as its std, made safe to divide by.

        If ``floor`` (the scaler's ``min_divisor``) is positive, smaller spreads are
        raised to it. Otherwise a spread of 0 becomes ``fallback``, which PerGroup sets
        to the divisor of all the training data, or else ``default``. A ``Divisor``
        holds each number as ``width * 2**exponent``, so that it cannot overflow.
        """
        if not self.floor and np.count_nonzero(spread.width) == spread.width.size:
            return spread
        width: float | np.ndarray = default
        exponent: int | np.ndarray = 0
        if self.floor:
            width = self.floor
        elif self.fallback is not None:
            width, exponent = self.fallback
        is_too_small = self.is_too_small(spread)
        return Divisor(
            np.where(is_too_small, width, spread.width),
            np.where(is_too_small, exponent, spread.exponent),
        )
