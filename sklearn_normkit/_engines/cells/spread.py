"""Cells on any engine, which gets each row's channels as channels of their own."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch, Box, Output
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math import Affine

if TYPE_CHECKING:
    from sklearn_normkit._engines.choice import Engine

# The most that an engine gets at once. It needs a hundred bytes for each channel.
_CHANNELS = 1 << 16
_HOST_ENTRIES = 1 << 18
_DEVICE_ENTRIES = 1 << 26


@dataclass
class Spread:
    """The engine for cells on a device, or where no kernels were built."""

    engine_for: Callable[[Batch], "Engine"]

    def shifted_sums(
        self, batch: Cells, shift: np.ndarray, unit: np.ndarray | None = None
    ) -> np.ndarray:
        total = np.zeros((3, batch.channels))
        for _, part, cells in _parts(batch):
            units = None if unit is None else unit[cells]
            found = self.engine_for(part).shifted_sums(part, shift[cells], units)
            _gather(total, cells, found, (np.add, np.add, np.add))
        return total

    def extrema(self, batch: Cells) -> np.ndarray:
        total = np.repeat([[0.0], [np.inf], [-np.inf]], batch.channels, axis=1)
        for _, part, cells in _parts(batch):
            found = self.engine_for(part).extrema(part)
            _gather(total, cells, found, (np.add, np.minimum, np.maximum))
        return total

    def apply(
        self, batch: Cells, affine: Affine, output: Output, out: Array | None = None
    ) -> tuple[Array, bool]:
        xp, results, suspect = devices.namespace(batch.values), [], False
        if xp is np and out is None:
            out = np.empty(batch.values.shape, output.dtype)
        for box, part, cells in _parts(batch):
            result, flag = self.engine_for(part).apply(part, affine.take(cells), output)
            results.append(xp.reshape(result, batch.shape_of(box)))
            suspect |= flag
            if out is not None:
                out[box] = results.pop()
        if out is None:
            out = xp.concat(results) if len(results) > 1 else results[0]
        return out, suspect


def _parts(batch: Cells) -> Iterator[tuple[Box, Batch, np.ndarray]]:
    """Runs of rows, each as (1, rows * channels, inner), with its channels' cells."""
    xp, (rows, *row) = devices.namespace(batch.values), batch.values.shape
    entries = _HOST_ENTRIES if xp is np else _DEVICE_ENTRIES
    step = max(min(_CHANNELS // batch.width, entries // math.prod(row)), 1)
    for start in range(0, rows, step):
        box = (slice(start, min(start + step, rows)), *[slice(None)] * len(row))
        block = batch.block(box)
        front = block.values.shape[:2]
        values, keep, weight = (
            None
            if array is None
            else xp.reshape(
                xp.broadcast_to(array, (*front, array.shape[2])),
                (1, -1, array.shape[2]),
            )
            for array in block
        )
        part = Batch(values, 1, keep, weight=weight)
        yield box, part, cells_of(batch.codes[box[0]], batch.width)


@np.errstate(all="ignore")
def _gather(
    total: np.ndarray, cells: np.ndarray, found: np.ndarray, how: tuple[np.ufunc, ...]
) -> None:
    # Sorted first, since reduceat adds in a tree where ufunc.at would lose digits.
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    cells = cells[starts]
    for row, values, combine in zip(total, found, how, strict=True):
        row[cells] = combine(row[cells], combine.reduceat(values[order], starts))
