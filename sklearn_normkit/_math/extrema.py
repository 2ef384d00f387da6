"""The summary that holds each channel's weight, minimum and maximum."""

from typing import NamedTuple, Self

import numpy as np


class Extrema(NamedTuple):
    """The range of each channel. Each field has shape (n_channels,).

    A channel without data has the minimum +inf and the maximum -inf, which any value
    replaces in a merge.
    """

    weight: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, n_channels: int) -> Self:
        """Return the extrema of no data."""
        return cls(
            weight=np.zeros(n_channels),
            low=np.full(n_channels, np.inf),
            high=np.full(n_channels, -np.inf),
        )

    def merge(self, other: "Extrema") -> "Extrema":
        """Return the extrema of both sets of data together."""
        # An infinite total weight is refused later, with a message that explains it.
        with np.errstate(over="ignore"):
            weight = self.weight + other.weight
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return Extrema(weight, low, high)
