"""A batch whose statistics are kept for each channel of each group of rows."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from sklearn_normkit._engines.batch import Batch, Box
from sklearn_normkit._engines.devices import Array

# From this many rows on, a table that lies column by column is read that way.
_TALL = 4096


@dataclass(slots=True)
class Cells(Batch):
    """Values in shape (rows, channels, ...), with each row's group.

    Channel c of group g is the cell ``g * width + c``. To the passes, to summaries and
    to maps, the cells are the channels, so that all their rules hold for each cell.
    """

    codes: np.ndarray = field(kw_only=True)
    """Each row's group, below ``groups``. They are contiguous intp, on the host."""
    groups: int = field(kw_only=True)
    """The number of groups."""

    @classmethod
    def from_codes(cls, batch: Batch, codes: np.ndarray, groups: int) -> Self:
        """Return the batch with its rows grouped: row i is in the group ``codes[i]``.

        ``groups`` is the number of groups. Cells is the subclass of Batch that has
        separate statistics for each channel of each group.
        """
        batch_fields = [getattr(batch, each.name) for each in fields(Batch)]
        codes = np.ascontiguousarray(codes, np.intp)
        return cls(*batch_fields, codes=codes, groups=groups)

    @classmethod
    def from_rows(cls, batch: Batch) -> Self:
        """Return the batch with each row as a group of its own, so that each channel of
        each row gets separate statistics."""
        rows = batch.values.shape[0]
        return cls.from_codes(batch, np.arange(rows), groups=rows)

    @property
    def width(self) -> int:
        """The number of channels in each group."""
        return int(self.values.shape[1])

    @property
    def channels(self) -> int:
        """The number of cells."""
        return self.groups * self.width

    @property
    def lies_by_column(self) -> bool:
        """Whether the values are a 2-D table of many rows in column-major order, as in
        a data frame. Such a table is best read one column at a time."""
        strides = list(getattr(self.values, "strides", ()))
        is_tall_table = len(strides) == 2 and len(self.codes) >= _TALL
        return is_tall_table and bool(strides[0] < strides[1])

    def boxes(self, size: int) -> list[Box]:
        """Cut the values into boxes (tuples of slices) of up to about ``size`` entries.

        Each is contiguous in memory, and those over the same columns are consecutive.
        """
        if not self.lies_by_column:
            # The base class does the cutting on an ungrouped batch, because here
            # ``self.channels`` is groups times columns, not the length of an axis.
            return Batch(self.values, axis=1, padding=self.padding).boxes(size)
        # A column-major table is cut one column at a time. ``codes`` has one item per
        # row.
        return [
            (slice(start, start + size), slice(column, column + 1))
            for column in range(self.width)
            for start in range(0, len(self.codes), size)
        ]

    def take_columns(self, per_cell: np.ndarray, columns: slice) -> np.ndarray:
        """Return ``per_cell`` with only these columns of every group of rows.

        The last axis of ``per_cell`` is a flattened table of shape (groups, width),
        with one item for each column of each group. The last axis of the result, which
        is contiguous, is a flattened table of shape (groups, chosen columns).
        """
        leading_shape = per_cell.shape[:-1]
        by_group = per_cell.reshape(*leading_shape, self.groups, self.width)
        return np.ascontiguousarray(by_group[..., columns]).reshape(*leading_shape, -1)


def cell_indices(
    groups: np.ndarray, width: int, channels: Array = slice(None)
) -> np.ndarray:
    """Return the flat indices of ``table[groups][:, channels]``, in C order.

    The table has a row for each group of samples, and ``width`` columns, one for each
    channel. With a width of 3, the groups [0, 2] give [0, 1, 2, 6, 7, 8].
    """
    return np.ravel(groups[:, None] * width + np.arange(width)[channels])
