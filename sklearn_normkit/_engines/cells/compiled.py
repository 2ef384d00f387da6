"""Cells of NumPy arrays, through the Cython kernels."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from sklearn_normkit._engines import compiled, portable
from sklearn_normkit._engines.batch import Box, Output
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.cells.spread import Spread
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine

# Threads need a tally each, which pays where it has this many entries per cell.
_ENTRIES_PER_CELL = 256
_MOST_TALLIES = 16


def first_values(batch: Cells) -> np.ndarray:
    """A shift for each cell: a sample of the batch would miss most of them."""
    shift = np.empty((batch.groups, batch.width))
    boxes = batch.boxes(_blocking(batch)[0])
    for span, same in itertools.groupby(boxes, lambda box: box[1]):
        found = np.full(shift[:, span].size, np.nan)
        for box in same:
            values, keep, weight = batch.block(box)
            x, codes = compiled.readable(values), batch.codes[box[0]]
            compiled.kernels.firsts(x, keep, weight, codes, found)
            if not (missing := np.isnan(found)).any():
                break
        found[missing] = 0
        shift[:, span] = found.reshape(batch.groups, -1)
    return shift.ravel()


def shifted_sums(
    batch: Cells, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per cell, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    if unit is not None:  # extreme magnitudes, too rare to deserve a kernel
        return Spread(lambda part: portable).shifted_sums(batch, shift, unit)
    return _tallied(batch, shift, np.add)


def extrema(batch: Cells) -> np.ndarray:
    """Per cell, the weight, the minimum and the maximum."""
    return _tallied(batch, None, functools.partial(portable.widen, np))


def apply(
    batch: Cells, affine: Affine, output: Output, out: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    if out is None:
        shape = batch.values.shape
        out = np.empty(shape, output.dtype, "F" if batch.by_column else "C")
        if isinstance(batch.values, np.ndarray) and batch.values.ndim > 2:
            out = np.empty_like(batch.values, output.dtype, subok=False)

    @functools.lru_cache(4)
    def map_of(start: int | None, stop: int | None) -> Affine:
        return affine._replace(table=batch.part_of(affine.table, slice(start, stop)))

    def in_box(box: Box) -> tuple[Affine, np.ndarray]:
        return map_of(box[1].start, box[1].stop), batch.codes[box[0]]

    return out, compiled.write(batch, output, out, in_box, *_blocking(batch))


def _tallied(
    batch: Cells,
    shift: np.ndarray | None,
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Boxes over the same channels add to a few tallies, whatever the threads."""
    size, threads = _blocking(batch)
    most = min(batch.size // (_ENTRIES_PER_CELL * batch.channels) or 1, _MOST_TALLIES)
    tasks = []
    for _, same in itertools.groupby(batch.boxes(size), lambda box: box[1]):
        boxes = list(same)
        step = len(boxes) if batch.by_column else -(-len(boxes) // most)
        tasks += [boxes[at : at + step] for at in range(0, len(boxes), step)]

    @np.errstate(all="ignore")
    def run(boxes: list[Box]) -> np.ndarray:
        span = boxes[0][1]
        tally = np.zeros((batch.groups * len(range(batch.width)[span]), 6))
        own = None if shift is None else batch.part_of(shift, span)
        if shift is None:
            tally[:, 1], tally[:, 2] = np.inf, -np.inf
        for box in boxes:
            values, keep, weight = batch.block(box)
            x, codes = compiled.readable(values), batch.codes[box[0]]
            compiled.kernels.tally(x, keep, weight, codes, own, tally)
        found = tally[:, :3].T.copy()
        np.add(found, tally[:, 3:].T, found, where=np.isfinite(found))
        return found.reshape(3, batch.groups, -1)

    if len(tasks) == 1:
        return run(tasks[0]).reshape(3, -1)
    total, last = np.empty((3, batch.groups, batch.width)), None
    for boxes, found in zip(tasks, ordered_map(run, tasks, threads), strict=True):
        span = boxes[0][1]
        total[..., span] = combine(total[..., span], found) if span == last else found
        last = span
    return total.reshape(3, -1)


def _blocking(batch: Cells) -> tuple[int, int | None]:
    return compiled.blocking(batch, batch.by_column, halves=False)
