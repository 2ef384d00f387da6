"""The statistics of each group, which stream and merge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn import clone

from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._engines.cells.ranks import padded_groups
from sklearn_normkit._math import Affine
from sklearn_normkit._math import summary as summaries
from sklearn_normkit._math.summary import Summary
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._learning import check_total_weight
from sklearn_normkit.scalers._spread import Divisor, SpreadRule
from sklearn_normkit.scalers._statistics import QuantileStatistics
from sklearn_normkit.scopes._cells import joined
from sklearn_normkit.scopes._packed import Packed

T = TypeVar("T")


class Part(NamedTuple):
    """What is known of one scaled input."""

    overall: Strategy
    """Fitted on all the groups together. Its parameters are the rules for each."""
    width: int
    summary: Summary
    """Of the cells."""
    affine: Affine | None = None
    """Of the cells, and then of all the data as one more group."""

    @property
    def weight(self) -> np.ndarray:
        return self.summary.weight.reshape(-1, self.width)

    def of_groups(self, groups: np.ndarray) -> "Part":
        """With these groups, in this order. The group -1 is a new, empty one."""
        cells, summary = cells_of(groups, self.width), self.summary
        affine = None
        if (groups < 0).any():
            summary = summaries.concatenate([summary, summary.empty(self.width)])
        elif self.affine is not None:
            affine = self.affine.take(cells_of(np.append(groups, -1), self.width))
        if isinstance(summary, Packed):
            return self._replace(summary=summary.take(cells), affine=affine)
        return self._replace(summary=summaries.take(summary, cells), affine=affine)

    def ruled_by(self, strategy: Strategy) -> "Part":
        """With this strategy's parameters for all that it derives from now on."""
        overall = clone(strategy)
        vars(overall).update(vars(self.overall) | vars(overall))
        return self._replace(overall=overall)

    def merge(self, other: "Part") -> "Part":
        overall = self.overall._merged(other.overall)
        return Part(overall, self.width, self.summary.merge(other.summary))

    def derived(self) -> "Part":
        """With its map, if it has any data."""
        if self.affine is not None or not self.overall.__sklearn_is_fitted__():
            return self
        check_total_weight(self.summary)
        pieces: Iterable[tuple[np.ndarray, Summary]]
        if isinstance(self.summary, Packed):
            pieces = self.summary.pieces()
        else:
            pieces = [(np.arange(len(self.summary.weight)), self.summary)]
        return self.with_maps(
            [(at, _affine(self.overall, part, at % self.width)) for at, part in pieces]
        )

    def with_maps(self, maps: list[tuple[np.ndarray, Affine]]) -> "Part":
        """From the maps of some cells each. An empty cell gets the overall one."""
        count, overall = len(self.summary.weight), self.overall._fitted().affine
        assert overall is not None
        chosen = count + np.arange(count + self.width) % self.width
        filled = np.flatnonzero(self.summary.weight)
        if maps:
            places = np.empty(count, np.intp)
            places[np.concatenate([cells for cells, _ in maps])] = np.arange(count)
            chosen[filled] = places[filled]
        affine = joined([*(affine for _, affine in maps), overall], chosen)
        return self._replace(affine=affine)


def summarized(cells: Cells, overall: Strategy, whole: bool) -> Part:
    """The part that one batch teaches. If that is ``whole``, quantiles are exact."""
    kind = overall._kind()
    if kind is not QuantileStatistics:
        return Part(overall, cells.width, kind.summarize(cells))
    packs, maps = [(np.arange(0), Packed.empty(0))], []
    exact = whole and overall.__sklearn_is_fitted__()
    for chosen, batch in padded_groups(cells):
        summary = QuantileStatistics.summarize(batch)
        packs.append((chosen, Packed.of(summary)))
        if exact:
            channels = chosen % cells.width
            maps.append((chosen, _affine(overall, summary, channels, _InMemory(batch))))
    part = Part(overall, cells.width, Packed.gathered(packs))
    return part.with_maps(maps) if exact else part


@dataclass
class _InMemory:
    """A batch, as the data that the quantile engine may read again."""

    batch: Batch
    pooled: bool = False

    @property
    def nbytes(self) -> int:
        return int(self.batch.values.nbytes)

    def reduce(self, of_batch: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        return of_batch(self.batch)


@np.errstate(all="ignore")
def _affine(
    overall: Strategy,
    summary: Summary,
    channels: np.ndarray,
    data: _InMemory | None = None,
) -> Affine:
    """The map of some cells, which lie in these ``channels``."""
    of_all = overall._fitted().affine
    assert of_all is not None
    rule = SpreadRule(float(overall.min_divisor), Divisor.of(of_all).take(channels))
    return overall._affine(overall._kind()(summary, False, rule, data))
