"""Weight, mean and variance per channel."""

from typing import NamedTuple, Self

import numpy as np


class Moments(NamedTuple):
    """The first two moments of each channel, at any magnitude and offset.

    The mean is ``shift + residual``, kept in two parts because a merge needs the
    difference of two means to far better than their own rounding. The population
    variance is ``variance * 4**exponent``, so that it can neither overflow nor
    underflow. A channel without data is zero throughout.
    """

    weight: np.ndarray
    shift: np.ndarray
    residual: np.ndarray
    variance: np.ndarray
    exponent: np.ndarray

    @classmethod
    def empty(cls, channels: int) -> Self:
        zeros = np.zeros(channels)
        return cls.given(zeros, zeros)

    @classmethod
    def given(cls, mean: np.ndarray, std: np.ndarray) -> Self:
        """Moments with this mean and standard deviation, and no data behind them."""
        fraction, exponent = np.frexp(std)
        zeros = np.zeros_like(mean)
        return cls(zeros, mean, zeros, fraction * fraction, exponent)

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.shift + self.residual)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of data (Chan, Golub and LeVeque, 1983)."""
        # Correcting the heavier part keeps the correction, and its rounding, small.
        swap = other.weight > self.weight
        pairs = list(zip(self, other, strict=True))
        big = Moments(*(np.where(swap, b, a) for a, b in pairs))
        small = Moments(*(np.where(swap, a, b) for a, b in pairs))

        with np.errstate(over="ignore", under="ignore"):
            weight = big.weight + small.weight
            share = small.weight / np.where(weight > 0, weight, 1.0)
            exponent = np.maximum(big._magnitude(), small._magnitude())
            shift, residual, variance = big._in_units(exponent)
            far_shift, far_residual, far_variance = small._in_units(exponent)

            gap = (far_shift - shift) + (far_residual - residual)
            variance += share * (far_variance - variance + (1 - share) * gap * gap)
            residual += share * gap
            mean = shift + residual
            # Knuth's two-sum: exactly what the line above rounded away.
            moved = mean - shift
            residual = (shift - (mean - moved)) + (residual - moved)
            mean, residual = np.ldexp(mean, exponent), np.ldexp(residual, exponent)
        return Moments(weight, mean, residual, variance, exponent)

    def _magnitude(self) -> np.ndarray:
        """The binary exponent of the mean or the spread, whichever is larger."""
        lowest = np.finfo(np.float64).minexp
        size = np.abs(self.shift) + np.abs(self.residual)
        of_mean = np.where(size > 0, np.frexp(size)[1], lowest)
        of_spread = np.frexp(self.variance)[1] // 2 + self.exponent
        return np.maximum(of_mean, np.where(self.variance > 0, of_spread, lowest))

    def _in_units(self, exponent: np.ndarray) -> tuple[np.ndarray, ...]:
        return (
            np.ldexp(self.shift, -exponent),
            np.ldexp(self.residual, -exponent),
            np.ldexp(self.variance, 2 * (self.exponent - exponent)),
        )
