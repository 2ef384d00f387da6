"""The statistics that ND4J stores for one array, and the floors that it applies."""

from typing import NamedTuple

import numpy as np

FLOOR = 1e-5
"""The smallest standard deviation or range that ND4J divides by."""

# These numbers tag each strategy, and each pair of statistics, in a hybrid's file.
NONE = 0
STANDARDIZE = 1
MIN_MAX = 2

Range = tuple[float, float]


class Stats(NamedTuple):
    """The two vectors of statistics with which ND4J scales the channels of an array."""

    first: np.ndarray
    """The means, or the minima if there is a ``feature_range``."""
    second: np.ndarray
    """The standard deviations, or the maxima if there is a ``feature_range``."""
    feature_range: Range | None = None
    """The target of a min-max scaling. None means standardization."""

    @property
    def tag(self) -> int:
        """The number by which a file names the strategy of these statistics."""
        return STANDARDIZE if self.feature_range is None else MIN_MAX

    @property
    def divisor(self) -> np.ndarray:
        """The standard deviation, or ``max - min``, of each channel, in float64.

        ``first`` and ``second`` hold the means and standard deviations, or the minima
        and maxima if there is a ``feature_range``.
        """
        second = self.second.astype(np.float64)
        if self.feature_range is None:
            return second
        return np.asarray(second - self.first)

    def floored(self) -> "Stats":
        """Return the statistics with each spread raised to FLOOR, as ND4J loads them.

        ``first`` and ``second`` hold the means and standard deviations, or the minima
        and maxima if there is a ``feature_range``. That target range is widened too.
        """
        if self.feature_range is None:
            return self._replace(second=np.maximum(self.second, FLOOR))
        start, end = self.feature_range
        spread = self.second - self.first
        # As in ND4J, this sum is in the dtype of the file. Beside a large maximum,
        # rounding may thus leave the spread below FLOOR.
        maxima = np.where(spread < FLOOR, self.second + (FLOOR - spread), self.second)
        return Stats(self.first, maxima, (start, max(end, start + FLOOR)))
