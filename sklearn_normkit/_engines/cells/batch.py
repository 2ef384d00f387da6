"""A batch whose statistics are kept for each channel of each group of rows."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from sklearn_normkit._engines.batch import Batch, Box
from sklearn_normkit._engines.devices import Array


@dataclass(slots=True)
class Cells(Batch):
    """Values in shape (rows, channels, ...), with each row's group.

    Channel c of group g is the cell ``g * width + c``. To the passes, to summaries and
    to maps, the cells are the channels, so that all their rules hold for each cell.
    """

    codes: np.ndarray = field(kw_only=True)
    """On the host, contiguous, of type intp, and each below ``groups``."""
    groups: int = field(kw_only=True)

    @classmethod
    def of(cls, batch: Batch, codes: np.ndarray, groups: int) -> Self:
        marks = (getattr(batch, mark.name) for mark in fields(Batch))
        return cls(*marks, codes=np.ascontiguousarray(codes, np.intp), groups=groups)

    @classmethod
    def of_each_row(cls, batch: Batch) -> Self:
        rows = batch.values.shape[0]
        return cls.of(batch, np.arange(rows), rows)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def channels(self) -> int:
        return self.groups * self.width

    @property
    def by_column(self) -> bool:
        """Whether this is a tall table that lies column by column, as frames do."""
        strides = list(getattr(self.values, "strides", ()))
        return len(strides) == 2 and len(self.codes) >= 4096 and strides[0] < strides[1]

    def boxes(self, size: int) -> list[Box]:
        if not self.by_column:
            return Batch(self.values, 1, padding=self.padding).boxes(size)
        runs = [slice(at, at + size) for at in range(0, len(self.codes), size)]
        return [(rows, slice(c, c + 1)) for c in range(self.width) for rows in runs]

    def part_of(self, table: Array, span: slice) -> Array:
        """Of a table with the cells on its last axis, those of some channels."""
        front = table.shape[:-1]
        part = table.reshape(*front, self.groups, self.width)[..., span]
        return np.ascontiguousarray(part).reshape(*front, -1)


def cells_of(
    groups: np.ndarray, width: int, channels: Array = slice(None)
) -> np.ndarray:
    """The cells of these channels of these groups, in order."""
    return np.ravel(groups[:, None] * width + np.arange(width)[channels])
