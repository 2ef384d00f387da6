"""What ND4J knows about one array, and the floors that it applies on loading."""

from typing import NamedTuple

import numpy as np

FLOOR = 1e-5

# The tags of a hybrid's strategies and statistics.
NONE, STANDARDIZE, MIN_MAX = range(3)

Range = tuple[float, float]


class Stats(NamedTuple):
    """The means and stds; or, with a ``feature_range``, the minima and maxima."""

    first: np.ndarray
    second: np.ndarray
    feature_range: Range | None = None

    @property
    def tag(self) -> int:
        return STANDARDIZE if self.feature_range is None else MIN_MAX

    @property
    def divisor(self) -> np.ndarray:
        second = self.second.astype(np.float64)
        return second if self.feature_range is None else second - self.first

    def floored(self) -> "Stats":
        """As ND4J holds them once loaded. It works in the dtype of the file, where
        adding ``FLOOR`` to a large minimum may do less than that, or nothing."""
        if self.feature_range is None:
            return self._replace(second=np.maximum(self.second, FLOOR))
        start, end = self.feature_range
        spread = self.second - self.first
        high = np.where(spread < FLOOR, self.second + (FLOOR - spread), self.second)
        return Stats(self.first, high, (start, max(end, start + FLOOR)))
