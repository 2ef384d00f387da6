"""Weight, minimum and maximum per channel."""

from typing import NamedTuple, Self

import numpy as np


class Extrema(NamedTuple):
    """The range of each channel. One without data runs from +inf down to -inf."""

    weight: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls(
            np.zeros(channels), np.full(channels, np.inf), np.full(channels, -np.inf)
        )

    def merge(self, other: "Extrema") -> "Extrema":
        """The extrema of both sets of data."""
        with np.errstate(over="ignore"):
            weight = self.weight + other.weight
        return Extrema(
            weight, np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        )
