"""Each kind of summary, as the statistics that a strategy reads."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from sklearn_normkit._engines import summaries
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._math import Extrema, Moments
from sklearn_normkit._math.summary import Summary

Floats = NDArray[np.float64]
T = TypeVar("T", bound=Summary)

# A spread this small, relative to the mean, is only the mean's own rounding.
_NOISE = 4 * np.finfo(np.float64).eps


@dataclass
class Statistics(Generic[T]):
    """The ``stats`` of ``center_and_divisor``. Each is a new array, with NaN for a
    channel that has no data."""

    summary_type: ClassVar[type[Summary]]
    merges_exactly: ClassVar[bool] = True
    """Whether any split of the data gives the statistics of the whole, to rounding."""

    _summary: T
    _given: bool
    """Whether they come from ``from_stats``, and so have no weight behind them."""
    _min_divisor: float

    @staticmethod
    def summarize(batch: Batch) -> T:
        raise NotImplementedError

    @property
    def weight(self) -> Floats:
        return self._summary.weight.copy()

    @property
    def _known(self) -> NDArray[np.bool_]:
        return (self._summary.weight > 0) | self._given

    def _where_known(self, values: Floats) -> Floats:
        return np.where(self._known, values, np.nan)


class ExtremaStatistics(Statistics[Extrema]):
    summary_type = Extrema
    summarize = staticmethod(summaries.extrema)

    @property
    def min(self) -> Floats:
        return self._where_known(self._summary.low)

    @property
    def max(self) -> Floats:
        return self._where_known(self._summary.high)


class MomentStatistics(Statistics[Moments]):
    summary_type = Moments
    summarize = staticmethod(summaries.moments)

    @property
    def mean(self) -> Floats:
        return self._where_known(self._summary.mean)

    @property
    def std(self) -> Floats:
        variance, exponent = self._variance(0)
        std = np.ldexp(np.sqrt(variance), exponent)
        return np.where(self._is_noise(std), 0.0, std)

    def _variance(self, ddof: float) -> tuple[Floats, NDArray[np.int32]]:
        """In two parts, v and e for ``v * 4**e``, since their product may overflow."""
        weight, _, _, variance, exponent = self._summary
        if ddof and not self._given:
            variance = np.where(
                weight > ddof, variance * (weight / (weight - ddof)), 0.0
            )
        return self._where_known(variance), exponent

    def _is_noise(self, std: Floats) -> NDArray[np.bool_]:
        """A given std is meant, and a floor on the divisor replaces this rule."""
        if self._given or self._min_divisor > 0:
            return std == 0
        return std <= _NOISE * np.abs(self._summary.mean)


KINDS: dict[str, type[Statistics[Summary]]] = {
    "moments": MomentStatistics,
    "extrema": ExtremaStatistics,
}
"""What a strategy's ``summary`` may name."""
