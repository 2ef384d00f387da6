"""The quantile summaries of many cells, stored without padding."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit._engines.cells.ranks import group_by_size
from sklearn_normkit._engines.quantiles import Quantiles
from sklearn_normkit._engines.quantiles.knots import VALUE

_NUMBERS_PER_KNOT = 5


class PackedQuantiles(NamedTuple):
    """A ``Quantiles`` summary whose cells each take only the room that they need.

    ``Quantiles`` pads the knots of all its channels to one length, with fillers at
    infinity, so one large group would widen every small one. ``weight``, ``unit`` and
    ``slack`` are as there, with one entry for each cell. Pickles hold the field names.
    """

    weight: np.ndarray
    unit: np.ndarray
    slack: np.ndarray
    length: np.ndarray
    """How many knots each cell has, counting the one filler that ends them."""
    knots: np.ndarray
    """Shape (sum of the lengths, 5): the knots of all the cells, end to end."""

    @classmethod
    def pack(cls, summary: Quantiles) -> Self:
        """Store a quantile summary without its padding.

        ``summary.knots`` has the shape (channels, fields, knots). A knot is a data
        value with its rank, and each channel is padded with knots at infinity. The
        first of those is kept, to mark the end.
        """
        # argmax finds the first infinity.
        length = summary.knots[:, VALUE].argmax(axis=1) + 1
        is_kept = np.arange(summary.knots.shape[2]) < length[:, None]
        knots = summary.knots.transpose(0, 2, 1)[is_kept]
        return cls(summary.weight, summary.unit, summary.slack, length, knots)

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls.pack(Quantiles.empty(channels))

    @classmethod
    def assemble(
        cls, pieces: list[tuple[np.ndarray, "PackedQuantiles"]]
    ) -> "PackedQuantiles":
        """Join summaries of different cells into one, in the order of the cells.

        A cell is one channel of one group. Each piece is the indices of some cells and
        their summary. Together the pieces must hold each cell exactly once.
        """
        cell_indices, summaries = zip(*pieces, strict=True)
        fields = [np.concatenate(arrays) for arrays in zip(*summaries, strict=True)]
        order = np.argsort(np.concatenate(cell_indices))
        return cls(*fields).take(order)

    def take(self, cells: np.ndarray) -> "PackedQuantiles":
        """Return the summary of the cells with these indices, in their order.

        A cell is one channel of one group. Cell i owns ``length[i]`` consecutive rows
        of ``knots``, and one entry of each other field.
        """
        length = self.length[cells]
        new_starts = length.cumsum() - length
        # All the knots of a cell move by the same distance.
        distance = self._first_knot_indices()[cells] - new_starts
        knots = self.knots[np.arange(length.sum()) + distance.repeat(length)]
        return PackedQuantiles(
            self.weight[cells], self.unit[cells], self.slack[cells], length, knots
        )

    def unpack(
        self, sizes: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Quantiles]]:
        """Yield (cell indices, padded ``Quantiles``) until each cell has come once.

        A cell is one channel of one group, and owns ``length`` consecutive rows of
        ``knots``. Cells of similar size come together, which keeps the padding small.
        ``sizes`` replaces ``length`` in that grouping, so that two summaries can be
        unpacked in step.
        """
        if sizes is None:
            sizes = self.length
        starts = self._first_knot_indices()
        for cells in group_by_size(_NUMBERS_PER_KNOT * sizes):
            # A short cell is padded by repeating its last knot, which lies at infinity.
            last = self.length[cells, None] - 1
            within_cell = np.minimum(np.arange(last.max() + 1), last)
            knots = self.knots[starts[cells, None] + within_cell]
            padded = np.ascontiguousarray(knots.transpose(0, 2, 1))
            summary = Quantiles(
                self.weight[cells], self.unit[cells], self.slack[cells], padded
            )
            yield cells, summary

    def merge(self, other: "PackedQuantiles") -> "PackedQuantiles":
        """Return the summary of both sets of data, for each channel of each group."""
        # Merging needs the padded form, which is made a few channels (cells) at a time.
        # Given the same sizes, both sides yield the same cells at each step.
        sizes = self.length + other.length
        pairs = zip(self.unpack(sizes), other.unpack(sizes), strict=True)
        pieces = []
        for (cells, summary), (_, other_summary) in pairs:
            pieces.append((cells, self.pack(summary.merge(other_summary))))
        return self.assemble(pieces)

    def _first_knot_indices(self) -> np.ndarray:
        """Return where in ``knots`` each cell starts."""
        return np.asarray(self.length.cumsum() - self.length)
