"""Each kind of summary, as the statistics that a strategy reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_normkit._engines import quantiles, summaries
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.cells.ranks import SortedCells
from sklearn_normkit._engines.quantiles import Quantiles, Rereading, distances
from sklearn_normkit._engines.quantiles.reader import Centers
from sklearn_normkit._math import Extrema, Moments
from sklearn_normkit._math.summary import Summary, pool
from sklearn_normkit.scalers._sealed import Sealed
from sklearn_normkit.scalers._spread import Divisor, SpreadRule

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
    _spread_rule: SpreadRule
    _data: Rereading | None = None
    """All that was summarized, if it can be read again."""

    @staticmethod
    def summarize(batch: Batch) -> T:
        raise NotImplementedError

    @classmethod
    def summarize_pooled(cls, batch: Batch) -> T:
        """The summary of all the entries as one channel."""
        return pool(cls.summarize(batch))

    @property
    def weight(self) -> Floats:
        return self._summary.weight.copy()

    @property
    def _reports(self) -> dict[str, Floats]:
        """The fitted attributes of every strategy that reads this kind."""
        return {"n_samples_seen_": self.weight}

    @property
    def _known(self) -> NDArray[np.bool_]:
        return (self._summary.weight > 0) | self._given

    def _where_known(self, values: Floats) -> Floats:
        if np.count_nonzero(self._summary.weight) == self._summary.weight.size:
            return values.copy()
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
        return np.asarray(np.ldexp(*self._spread(*self._variance(0))))

    def _variance(self, ddof: float) -> tuple[Floats, NDArray[np.int32]]:
        """In two parts, v and e for ``v * 4**e``, since their product may overflow."""
        weight, _, _, variance, exponent = self._summary
        if ddof and not self._given:
            variance = np.where(
                weight > ddof, variance * (weight / (weight - ddof)), 0.0
            )
        return self._where_known(variance), exponent

    def _spread(self, variance: Floats, exponent: NDArray[np.int32]) -> Divisor:
        """The standard deviation; 0 where it is only noise. A given one is meant, and
        a floor on the divisor replaces this rule."""
        width = np.sqrt(variance)
        if not (self._given or self._spread_rule.floor > 0):
            noise = np.ldexp(width, exponent) <= _NOISE * np.abs(self._summary.mean)
            if np.count_nonzero(noise):
                width[noise] = 0
        return Divisor(width, exponent)


@dataclass
class QuantileStatistics(Statistics[Quantiles]):
    summary_type = Quantiles
    merges_exactly = False
    summarize = staticmethod(quantiles.summarize)

    _found: dict[float, Floats] = field(default_factory=dict, init=False, repr=False)
    """By level, since each may have taken a pass over the data."""

    @classmethod
    def summarize_pooled(cls, batch: Batch) -> Quantiles:
        return quantiles.summarize(batch, pooled=True)

    @classmethod
    def of_each_row(cls, cells: Cells, rule: SpreadRule) -> Self:
        """Sorted values stand in for the summary of many short series."""
        return cls(cast(Quantiles, SortedCells(cells)), False, rule)

    def quantile(self, q: ArrayLike) -> Floats:
        """The quantile at q, from 0 to 1. A list adds a first axis."""
        levels, shape = np.asarray(q, np.float64), self._summary.weight.shape
        wanted = levels.ravel().tolist()
        if not all(0 <= level <= 1 for level in wanted):
            raise ValueError(f"A quantile must be from 0 to 1, got {q!r}.")
        if new := sorted(set(wanted) - self._found.keys()):
            find: Callable[[Floats], Floats] = self._summary.quantile
            if self._data is not None:
                find = partial(quantiles.exact, self._data, self._summary)
            found = self._where_known(find(np.array(new)))
            self._found.update(zip(new, found, strict=True))
        return np.array([self._found[at] for at in wanted]).reshape(
            levels.shape + shape
        )

    def _median_distance(self, center: Floats, asked: NDArray[np.bool_]) -> Divisor:
        """For the ``asked`` channels, the median distance from the center among the
        values that differ from it; 0 if none does."""
        # Only the distance from a huge center can overflow.
        exponent = np.where(np.abs(center) > 2.0**900, 1, 0)
        centers = Centers(np.where(asked, center, np.nan), 2.0**-exponent)
        if isinstance(self._summary, SortedCells):
            found = distances.of_values(self._summary.runs, centers)
        else:
            found = distances.of_summary(self._summary, centers, self._data)
        return Divisor(np.nan_to_num(found), exponent)

    @property
    def _reports(self) -> dict[str, Floats]:
        error = self._summary.rank_error * (self._data is None)
        return {**super()._reports, "rank_error_": error}


KINDS: dict[str, type[Statistics[Summary]]] = {
    "moments": MomentStatistics,
    "extrema": ExtremaStatistics,
    "quantiles": QuantileStatistics,
}
"""What a strategy's ``summary`` may name."""


def kind_of(summary: Summary) -> type[Statistics[Summary]]:
    return next(kind for kind in KINDS.values() if type(summary) is kind.summary_type)


def summary_of(arrays: dict[str, np.ndarray], *others: type[Summary]) -> Summary:
    """A saved summary, of one of the kinds or the ``others``, known by its fields."""
    types: list[type[Summary]] = [Sealed, *others]
    types += [kind.summary_type for kind in KINDS.values()]
    return next(t for t in types if t.empty(0)._asdict().keys() == arrays.keys())(
        **arrays
    )
