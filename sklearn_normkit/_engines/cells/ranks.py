"""Cells laid out for the quantile rule and the quantile engine, on the host."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sklearn_normkit._engines import devices, summaries
from sklearn_normkit._engines.batch import Batch, Block
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._math.ranks import segment_quantiles

_STRIP = 1 << 18


def quantiles_by_row(cells: Cells) -> tuple[Callable[..., np.ndarray], np.ndarray]:
    """Where each row is a group and has no weight: the function from levels to each
    cell's exact quantiles, and the number of values in each."""
    counts = summaries.extrema(cells).weight  # which also refuses infinity
    values, keep, _ = _on_host(cells)
    if keep is not None:
        values = np.where(keep, values, np.nan)
    runs = np.sort(values.reshape(cells.channels, values.shape[2]))
    flat = runs.ravel() if counts.sum() == runs.size else runs[runs == runs]
    starts = (counts.cumsum() - counts).astype(np.intp)
    return functools.partial(segment_quantiles, flat, starts), counts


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
