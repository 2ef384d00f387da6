"""The quantile summaries of many cells, stored without padding."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit._engines.cells.ranks import strips
from sklearn_normkit._engines.quantiles import Quantiles
from sklearn_normkit._engines.quantiles.knots import VALUE


class Packed(NamedTuple):
    """As ``Quantiles``, in which one large group would widen every small one."""

    weight: np.ndarray
    unit: np.ndarray
    slack: np.ndarray
    length: np.ndarray
    """How many knots each cell has, with its one filler."""
    knots: np.ndarray
    """Those of all the cells, end to end."""

    @classmethod
    def of(cls, summary: Quantiles) -> Self:
        length = summary.knots[:, VALUE].argmax(axis=1) + 1
        used = np.arange(summary.knots.shape[2]) < length[:, None]
        return cls(*summary[:3], length, summary.knots.transpose(0, 2, 1)[used])

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls.of(Quantiles.empty(channels))

    @classmethod
    def gathered(cls, pieces: list[tuple[np.ndarray, "Packed"]]) -> "Packed":
        """From pieces that hold each cell once, and the cells that they hold."""
        cells, parts = zip(*pieces, strict=True)
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.take(np.argsort(np.concatenate(cells)))

    def take(self, cells: np.ndarray) -> "Packed":
        length = self.length[cells]
        moved = self._starts()[cells] - (length.cumsum() - length)
        taken = self.knots[np.arange(length.sum()) + moved.repeat(length)]
        return Packed(
            self.weight[cells], self.unit[cells], self.slack[cells], length, taken
        )

    def pieces(
        self, sizes: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Quantiles]]:
        """Runs of cells of like size, and their summary."""
        starts = self._starts()
        for cells in strips(5 * (self.length if sizes is None else sizes)):
            last = self.length[cells, None] - 1
            at = starts[cells, None] + np.minimum(np.arange(last.max() + 1), last)
            padded = np.ascontiguousarray(self.knots[at].transpose(0, 2, 1))
            fields = self.weight[cells], self.unit[cells], self.slack[cells]
            yield cells, Quantiles(*fields, padded)

    def merge(self, other: "Packed") -> "Packed":
        sizes = self.length + other.length
        pairs = zip(self.pieces(sizes), other.pieces(sizes), strict=True)
        return self.gathered(
            [
                (cells, self.of(mine.merge(theirs)))
                for (cells, mine), (_, theirs) in pairs
            ]
        )

    def _starts(self) -> np.ndarray:
        return np.asarray(self.length.cumsum() - self.length)
