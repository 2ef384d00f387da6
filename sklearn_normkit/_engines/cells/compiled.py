"""The engine for cells of NumPy arrays, which runs the Cython kernels."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from sklearn_normkit._engines import portable
from sklearn_normkit._engines.batch import Box, Output, split_list
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.cells.flattening import PORTABLE_CELLS
from sklearn_normkit._engines.compiled import applying, blocking, reading
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.protocol import Traits
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine

# Each task for a thread needs running results for all cells, its tally. One more tally
# pays where it gets this many entries per cell.
_ENTRIES_PER_CELL = 256
_MOST_TALLIES = 16


def find_first_values(batch: Cells) -> np.ndarray:
    """Return the first finite, unmasked value of each cell, or 0 if it has none.

    A cell is one channel of one group of rows. Rows of weight 0 are skipped. The caller
    subtracts this value from the cell's data before squaring, to avoid cancellation. A
    subsample's mean would not do for that, since a subsample misses most groups.
    """
    result = np.empty((batch.groups, batch.width))
    size, _ = _choose_blocking(batch)
    for columns, boxes in itertools.groupby(batch.boxes(size), lambda box: box[1]):
        # The kernel replaces each NaN here by the first value that it meets.
        first_values = np.full(result[:, columns].size, np.nan)
        for box in boxes:
            values, keep, weight = batch.block(box)
            values = reading.to_kernel_input(values)
            codes = batch.codes[box[0]]
            loading.kernels.find_first_values(values, keep, weight, codes, first_values)
            is_missing = np.isnan(first_values)
            if not is_missing.any():
                break
        first_values[is_missing] = 0
        result[:, columns] = first_values.reshape(batch.groups, -1)
    return result.ravel()


TRAITS = Traits(first_shift=find_first_values, compensates_sums=True)


def shifted_sums(
    batch: Cells, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Return the sums of w, w * d and w * d * d, in shape (3, cells).

    A cell is one channel of one group of rows. w is an entry's weight, and d is
    ``x * unit - shift``. A ``unit`` of None stands for 1.
    """
    if unit is not None:
        # Only extreme magnitudes are rescaled, and they are too rare for a kernel.
        return PORTABLE_CELLS.shifted_sums(batch, shift, unit)
    return _tally_batch(batch, shift, combine=np.add)


def extrema(batch: Cells) -> np.ndarray:
    """Return the weight, the minimum and the maximum, in shape (3, cells)."""
    merge = functools.partial(portable.merge_extrema, np)
    return _tally_batch(batch, shift=None, combine=merge)


def apply(
    batch: Cells, affine: Affine, output: Output, out: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """Return the values after an affine map, and whether any result overflowed.

    Row i of the batch belongs to the group ``batch.codes[i]``, and ``affine`` has
    coefficients for each column of each group. An infinite result counts as an
    overflow. The values are written into ``out``, if it is given.
    """
    if out is None:
        out = _allocate_result(batch, output)

    # Consecutive blocks share their columns, so their part of the map is cached. The
    # key is start and stop, because slices cannot be hashed.
    @functools.lru_cache(maxsize=4)
    def map_for_columns(start: int | None, stop: int | None) -> Affine:
        table = batch.take_columns(affine.table, slice(start, stop))
        return affine._replace(table=table)

    def select_map(box: Box) -> tuple[Affine, np.ndarray]:
        """Return every group's map for a block's columns, and each row's group."""
        rows, columns = box[:2]
        return map_for_columns(columns.start, columns.stop), batch.codes[rows]

    size, threads = _choose_blocking(batch)
    return out, applying.write_blocks(batch, output, out, select_map, size, threads)


def _allocate_result(batch: Cells, output: Output) -> np.ndarray:
    """Return an empty array for the mapped values, in the memory order of the input."""
    if isinstance(batch.values, np.ndarray) and batch.values.ndim > 2:
        return np.empty_like(batch.values, output.dtype, subok=False)
    # The values may be a data frame's reader, which ``empty_like`` cannot imitate.
    if batch.lies_by_column:
        return np.empty(batch.values.shape, output.dtype, order="F")
    return np.empty(batch.values.shape, output.dtype)


def _tally_batch(
    batch: Cells,
    shift: np.ndarray | None,
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return three statistics for each column of each group of rows.

    They are the weighted sums of 1, ``x - shift`` and its square; or, if ``shift`` is
    None, the total weight, the minimum and the maximum. The shape is
    (3, groups * columns). ``combine`` merges two results for the same columns.
    """
    size, threads = _choose_blocking(batch)
    tasks = _plan_tasks(batch, size)
    if len(tasks) == 1:
        return _tally_boxes(batch, shift, tasks[0]).reshape(3, -1)
    results = ordered_map(functools.partial(_tally_boxes, batch, shift), tasks, threads)
    total = np.empty((3, batch.groups, batch.width))
    # Tasks over the same columns are consecutive, and their results are merged.
    previous_columns = None
    for boxes, result in zip(tasks, results, strict=True):
        # A task is a list of boxes (tuples of slices), which share their column slice.
        columns = boxes[0][1]
        if columns == previous_columns:
            result = combine(total[..., columns], result)
        total[..., columns] = result
        previous_columns = columns
    return total.reshape(3, -1)


def _plan_tasks(batch: Cells, size: int) -> list[list[Box]]:
    """Cut a batch of grouped rows into boxes of ``size`` entries, in tasks for threads.

    A box is a tuple of slices, and a task is a list of boxes over the same columns.
    Each task adds into a tally of its own: an array of running results for each of
    those columns in each group. The plan does not depend on the number of threads.
    """
    # ``tallies`` is how many tasks may share the same columns. A tally must be
    # allocated and merged, so it needs enough entries for each of its cells (one column
    # of one group) to repay that. ``batch.channels`` is the number of cells.
    affordable = batch.size // (_ENTRIES_PER_CELL * batch.channels)
    tallies = min(max(affordable, 1), _MOST_TALLIES)
    if batch.lies_by_column:
        # Each column is then a task of its own already.
        tallies = 1
    tasks = []
    for _, group in itertools.groupby(batch.boxes(size), lambda box: box[1]):
        boxes = list(group)
        tasks += split_list(boxes, math.ceil(len(boxes) / tallies))
    return tasks


@np.errstate(all="ignore")
def _tally_boxes(
    batch: Cells, shift: np.ndarray | None, boxes: list[Box]
) -> np.ndarray:
    """Return three statistics of some blocks, in shape (3, groups, columns).

    They are the weighted sums of 1, ``x - shift`` and its square; or, if ``shift`` is
    None, the total weight, the minimum and the maximum. ``boxes`` are the blocks'
    slices, which all cover the same columns.
    """
    columns = boxes[0][1]
    cell_count = batch.groups * len(range(batch.width)[columns])
    # A cell is one column of one group. Each has three running results, and then the
    # rounding error of each, for compensated summation.
    tally = np.zeros((cell_count, 6))
    if shift is None:
        tally[:, 1] = np.inf
        tally[:, 2] = -np.inf
    else:
        shift = batch.take_columns(shift, columns)
    for box in boxes:
        values, keep, weight = batch.block(box)
        values = reading.to_kernel_input(values)
        loading.kernels.tally_cells(
            values, keep, weight, batch.codes[box[0]], shift, tally
        )
    result = tally[:, :3].T.copy()
    # The rounding error of a sum that is not finite means nothing.
    np.add(result, tally[:, 3:].T, out=result, where=np.isfinite(result))
    return result.reshape(3, batch.groups, -1)


def _choose_blocking(batch: Cells) -> tuple[int, int | None]:
    """Return the entries per block, and the most threads (None for no limit)."""
    return blocking.choose_blocking(
        batch, by_column=batch.lies_by_column, reads_float16=False
    )
