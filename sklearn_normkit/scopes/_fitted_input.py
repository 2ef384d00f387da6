"""What ``PerGroup`` learns of one input: a summary and a map for each cell.

A cell is one channel of one group. Channel c of group g is the cell ``g * width + c``.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn import clone

from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells, cell_indices
from sklearn_normkit._engines.cells.ranks import padded_groups
from sklearn_normkit._math import Affine
from sklearn_normkit._math import summary as summaries
from sklearn_normkit._math.summary import Summary
from sklearn_normkit._saving import Saved
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._learning import check_total_weight
from sklearn_normkit.scalers._maps import to_center_and_divisor
from sklearn_normkit.scalers._sealed import summary_to_save
from sklearn_normkit.scalers._spread import Divisor, SpreadRule
from sklearn_normkit.scalers._statistics import QuantileStatistics, load_summary
from sklearn_normkit.scopes._cells import select_from_maps
from sklearn_normkit.scopes._packed import PackedQuantiles

T = TypeVar("T")

UNSEEN = -1
"""The group of a key that has none. As an index it picks the last group of a map,
which is that of all the training data."""


class FittedInput(NamedTuple):
    """The summary and the map of each group, for one input that is scaled."""

    overall: Strategy
    """The strategy, fitted on all the groups together. Its parameters and its rule
    serve for each group too."""
    width: int
    """The number of channels."""
    summary: Summary
    """It has one channel for each cell."""
    affine: Affine | None = None
    """The map of each cell, followed by the overall map as one more group. None until
    it is computed, and for as long as no value has counted."""

    @property
    def weight_by_group(self) -> np.ndarray:
        """The weight that each cell has seen, in shape (groups, channels)."""
        return self.summary.weight.reshape(-1, self.width)

    def centers_and_divisors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the map as two arrays, each of shape (groups, *channel shape)."""
        assert self.affine is not None
        centers, divisors = to_center_and_divisor(self.affine)
        shape = (-1, *self.overall.center_.shape)
        # The last row is the fit on all the groups together, which is left out.
        return centers.reshape(shape)[:-1], divisors.reshape(shape)[:-1]

    def take_groups(self, groups: np.ndarray) -> "FittedInput":
        """Return the statistics and the affine map of these groups, in the given order.

        Both are flat, with channel c of group g (a cell) at ``g * width + c``. The
        index ``UNSEEN`` (-1) makes a new, empty group, and the result then has no map.
        """
        summary = self.summary
        affine = None
        if (groups == UNSEEN).any():
            # UNSEEN picks the last group, so an empty one is put there.
            summary = summaries.concatenate([summary, summary.empty(self.width)])
        elif self.affine is not None:
            # The map ends in an extra group, fitted on all the data, which must stay.
            groups_and_overall = np.append(groups, UNSEEN)
            affine = self.affine.take(cell_indices(groups_and_overall, self.width))

        cells = cell_indices(groups, self.width)
        if isinstance(summary, PackedQuantiles):
            summary = summary.take(cells)
        else:
            summary = summaries.take(summary, cells)
        return self._replace(summary=summary, affine=affine)

    def adopt_parameters(self, strategy: Strategy) -> "FittedInput":
        """Return a copy that computes any later map with this strategy's parameters."""
        overall = clone(strategy)
        # The clone's parameters win, and it gains the fitted attributes of the old one.
        vars(overall).update(vars(self.overall) | vars(overall))
        return self._replace(overall=overall)

    def merge(self, other: "FittedInput") -> "FittedInput":
        """Combine two fits that have the same groups in the same order. The result has
        no map yet."""
        overall = self.overall._merge_unchecked(other.overall)
        return FittedInput(overall, self.width, self.summary.merge(other.summary))

    def compute_map(self) -> "FittedInput":
        """Return a copy whose ``affine`` map is computed from the ``summary``.

        Both have an entry (a cell) for each channel of each group. Nothing changes if
        there is a map already, or if the fit on all the groups, ``overall``, has seen
        no value.
        """
        if self.affine is not None or not self.overall.__sklearn_is_fitted__():
            return self
        check_total_weight(self.summary)
        pieces: Iterable[tuple[np.ndarray, Summary]]
        if isinstance(self.summary, PackedQuantiles):
            # Quantile summaries differ in size, so they come a few cells at a time.
            pieces = self.summary.unpack()
        else:
            all_cells = np.arange(len(self.summary.weight))
            pieces = [(all_cells, self.summary)]
        maps = []
        for cells, summary in pieces:
            affine = _compute_cell_map(self.overall, summary, cells % self.width)
            maps.append((cells, affine))
        return self.assemble_map(maps)

    def assemble_map(self, pieces: list[tuple[np.ndarray, Affine]]) -> "FittedInput":
        """Return a copy whose ``affine`` is put together from partial maps.

        A cell is one channel of one group. Each piece is the indices of some cells and
        their map, and together they hold each cell once. A cell without data takes its
        channel's map from ``overall``, the fit on all the groups. That map is also
        appended as one more group, for unseen keys.
        """
        overall_map = self.overall._fitted_state().affine
        assert overall_map is not None
        maps = [affine for _, affine in pieces] + [overall_map]
        n_cells = len(self.summary.weight)

        # The indices point into the concatenated maps, where the overall one starts at
        # n_cells. All begin there, and the cells with data are then redirected.
        channels = np.arange(n_cells + self.width) % self.width
        indices = n_cells + channels
        if pieces:
            cells_in_maps = np.concatenate([cells for cells, _ in pieces])
            index_of_cell = np.empty(n_cells, np.intp)
            index_of_cell[cells_in_maps] = np.arange(n_cells)
            with_values = np.flatnonzero(self.summary.weight)
            indices[with_values] = index_of_cell[with_values]
        return self._replace(affine=select_from_maps(maps, indices))

    def to_saved(self, *, finished: bool) -> Saved:
        """Return the fields as a pickle holds them. If the fit is ``finished``, they
        leave out the training values that a quantile summary keeps."""
        # The strategy fitted on all the groups is pickled too, and must do the same.
        overall = self.overall._shallow_copy()
        overall._mark_finished(finished)
        return {
            "overall": overall,
            "width": self.width,
            "summary": summary_to_save(self.summary, finished)._asdict(),
            "affine": None if self.affine is None else self.affine._asdict(),
        }

    @classmethod
    def from_saved(cls, fields: Saved) -> "FittedInput":
        """Rebuild a fitted input from the fields that ``to_saved`` gave."""
        overall = fields["overall"]
        # This flag was set only for saving. PerGroup's state keeps the real one.
        overall._mark_finished(False)
        summary = load_summary(fields["summary"], PackedQuantiles)
        affine = None
        if fields["affine"] is not None:
            affine = Affine(**fields["affine"])
        return cls(overall, fields["width"], summary, affine)


def summarize_cells(
    cells: Cells, overall: Strategy, *, is_all_data: bool
) -> FittedInput:
    """Compute the statistics of each channel of each group (a cell) in one batch.

    ``overall`` is the strategy fitted on all the groups together, and decides which
    statistics. The affine map is left for later, except for quantiles of a batch that
    ``is_all_data``: it is computed now, while the values are at hand to make it exact.
    """
    statistics_type = overall._statistics_type()
    if statistics_type is not QuantileStatistics:
        return FittedInput(overall, cells.width, statistics_type.summarize(cells))

    is_exact = is_all_data and overall.__sklearn_is_fitted__()
    # Starting with an empty piece lets assemble work on a batch that has no groups.
    pieces = [(np.arange(0), PackedQuantiles.empty(0))]
    maps = []
    # Groups of similar size come together, padded to one length, a cell per channel.
    for chosen_cells, batch in padded_groups(cells):
        summary = QuantileStatistics.summarize(batch)
        pieces.append((chosen_cells, PackedQuantiles.pack(summary)))
        if is_exact:
            channels = chosen_cells % cells.width
            data = _RereadableBatch(batch)
            affine = _compute_cell_map(overall, summary, channels, data)
            maps.append((chosen_cells, affine))
    fitted = FittedInput(overall, cells.width, PackedQuantiles.assemble(pieces))
    if is_exact:
        return fitted.assemble_map(maps)
    return fitted


@dataclass
class _RereadableBatch:
    """One batch in memory, as data that the quantile engine can read a second time."""

    batch: Batch
    pooled: bool = False
    """Whether all its channels count as one, which cells never do."""

    @property
    def nbytes(self) -> int:
        return int(self.batch.values.nbytes)

    def reduce(self, of_batch: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """Apply a function to the data. With one batch, there is nothing to merge."""
        return of_batch(self.batch)


@np.errstate(all="ignore")
def _compute_cell_map(
    overall: Strategy,
    summary: Summary,
    channels: np.ndarray,
    data: _RereadableBatch | None = None,
) -> Affine:
    """Return the affine map for some cells, each of them one channel of one group.

    ``overall`` is the strategy fitted on all the groups together. ``channels`` has the
    channel of each cell, and a constant cell takes that channel's overall divisor. If
    the ``data`` behind ``summary`` is given, quantiles are exact.
    """
    overall_map = overall._fitted_state().affine
    assert overall_map is not None
    fallback_divisor = Divisor.from_affine(overall_map).take(channels)
    spread_rule = SpreadRule(float(overall.min_divisor), fallback_divisor)
    statistics_type = overall._statistics_type()
    is_from_stats = False
    return overall._compute_affine(
        statistics_type(summary, is_from_stats, spread_rule, data)
    )
