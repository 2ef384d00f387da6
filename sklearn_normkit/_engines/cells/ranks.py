"""Cells laid out for the quantile rule and the quantile engine, on the host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_normkit._engines import devices, summaries
from sklearn_normkit._engines.batch import Batch, Block
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._math.ranks import segment_quantiles

_STRIP = 1 << 18


class SortedCells:
    """The exact quantiles of each cell, where each row is a group and has no weight."""

    def __init__(self, cells: Cells) -> None:
        self.weight = summaries.extrema(cells).weight  # which also refuses infinity
        self.rank_error = np.zeros_like(self.weight)
        values, keep, _ = _on_host(cells)
        if keep is not None:
            values = np.where(keep, values, np.nan)
        self.runs = runs = np.sort(values.reshape(cells.channels, values.shape[2]))
        complete = self.weight.sum() == runs.size
        self._present = runs.ravel() if complete else runs[runs == runs]
        self._starts = (self.weight.cumsum() - self.weight).astype(np.intp)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        return segment_quantiles(self._present, self._starts, levels)


def padded_groups(cells: Cells) -> Iterator[tuple[np.ndarray, Batch]]:
    """Groups of like size, as batches whose channels are the cells given with them."""
    if cells.has_zero_weight:  # which does not excuse infinity
        summaries.extrema(replace(cells, weight=None))
    values, keep, weight = _on_host(replace(cells, weight_unit=1.0))
    _, width, inner = values.shape
    order = np.argsort(cells.codes, kind="stable")
    sizes = np.bincount(cells.codes, minlength=cells.groups)
    starts = sizes.cumsum() - sizes
    for groups in strips(sizes * (width * inner)):
        depth = np.arange(sizes[groups].max())[:, None]
        rows = order[np.minimum(starts[groups] + depth, len(order) - 1)]
        real = (depth < sizes[groups]).repeat(width, axis=1)[..., None]
        x, shown, heavy = (
            None
            if array is None
            else np.broadcast_to(array, values.shape)[rows].reshape(
                len(rows), -1, inner
            )
            for array in (values, keep, weight)
        )
        shown = real if shown is None else real & shown
        batch = Batch(x, 1, shown, weight=heavy, has_zero_weight=cells.has_zero_weight)
        yield cells_of(groups, width), batch


def strips(sizes: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of these sizes, in runs that stay small when padded to one size."""
    order, at = np.argsort(-sizes, kind="stable"), 0
    while at < len(order):
        count = max(_STRIP // max(int(sizes[order[at]]), 1), 1)
        yield order[at : at + count]
        at += count


def _on_host(cells: Cells) -> Block:
    cells = replace(cells, values=devices.detached(cells.values))
    block = cells.block((slice(None),) * cells.values.ndim)
    return Block(*(None if part is None else devices.to_host(part) for part in block))
