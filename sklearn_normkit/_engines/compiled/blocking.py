"""How large the blocks for the kernels are, and how many threads work on them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.compiled.reading import (
    FLOAT16,
    KERNEL_DTYPES,
    has_kernel_layout,
)

# These are entries per block. A direct block is read where it lies, and is large, to
# spare Python's overhead. A staged block must be copied first. It is small, and gets
# few threads, so that the copies stay in cache and under 16 MiB on any machine.
DIRECT_BLOCK = 1 << 22
STAGED_BLOCK = 1 << 18
STAGED_THREADS = 3

# The kernels search for padding in at most this many rows at a time, unless a staged
# block holds more.
_ROWS_PER_PADDING_SEARCH = 64


class Marks(NamedTuple):
    """Absent entries that the kernels find as they go, which spares building a mask."""

    inverted: bool = False
    """Whether the block's ``keep`` is True where an entry is hidden."""
    padding: np.ndarray | None = None
    """The padding value, in the values' dtype. The block then has no ``keep``, and
    holds whole rows."""


NO_MARKS = Marks()


def plan_pass(
    batch: Batch, longest_row: int | None = None
) -> tuple[Batch, Marks, int, int | None]:
    """Choose how the Cython kernels read a batch: its masking, block size and threads.

    To spare building a mask, the kernels can take over one of two jobs as they read:
    inverting a masked array's mask, or finding the padding value. They find padding
    only if a row (the channel axis and all later axes) fits in a block, and has at most
    ``longest_row`` entries if that is given.

    Returns the batch to pass to the kernels, a ``Marks`` that names the job taken over,
    the entries per block, and the most threads (None for no limit).
    """
    if batch.keep is None and batch.padding is None and batch.hidden is not None:
        # ``hidden`` is True where masked. It is passed as ``keep``, flagged as
        # inverted.
        batch = replace(batch, keep=batch.hidden, hidden=None)
        return batch, Marks(inverted=True), *choose_blocking(batch)
    if batch.padding is not None and _kernels_can_find_padding(batch):
        unpadded = replace(batch, padding=None)
        size, threads = choose_blocking(unpadded)
        row_size = math.prod(batch.values.shape[batch.axis :])
        if row_size <= size and (longest_row is None or row_size <= longest_row):
            if threads is None:
                # A thread keeps one flag byte for each entry that it searches at once.
                # Threads are limited to 12 MiB (3 * DIRECT_BLOCK) of flags in all.
                flag_bytes = max(STAGED_BLOCK, _ROWS_PER_PADDING_SEARCH * row_size)
                threads = 3 * DIRECT_BLOCK // min(size, flag_bytes)
            marks = Marks(padding=np.array(batch.padding, batch.values.dtype))
            return unpadded, marks, size, threads
    return batch, NO_MARKS, *choose_blocking(batch)


def _kernels_can_find_padding(batch: Batch) -> bool:
    """Return whether the batch's padding value is a number other than NaN, with no mask
    beside it, in values that the kernels read without converting their dtype."""
    dtype = batch.values.dtype
    is_unmasked = batch.keep is None and batch.hidden is None
    padding_is_nan = batch.padding != batch.padding
    is_readable = dtype in KERNEL_DTYPES or dtype == FLOAT16
    return is_unmasked and is_readable and not padding_is_nan


def choose_blocking(
    batch: Batch, *, by_column: bool = False, reads_float16: bool = True
) -> tuple[int, int | None]:
    """Return the entries per block, and the most threads (None for no limit).

    Blocks that the kernels read in place are large (direct). Those that must be copied
    or converted first (staged) are small and get few threads, to bound the memory.
    ``by_column`` says that the blocks are single columns of a table, and
    ``reads_float16`` that the kernel to be called takes float16 as it is.
    """
    values = batch.values
    staged = (STAGED_BLOCK, STAGED_THREADS)
    if values.dtype not in KERNEL_DTYPES and not (
        reads_float16 and values.dtype == FLOAT16
    ):
        return staged
    if not isinstance(values, np.ndarray):
        # This is a lazy reader, such as a data frame's. ``contiguous_length`` is the
        # length of its columns if they can be read in place, which repays a kernel call
        # only for long ones. ``copies_marks`` says that a mask or weights would have to
        # be allocated for each block.
        column_length = getattr(values, "contiguous_length", 0)
        if column_length >= STAGED_BLOCK // 8 and not batch.copies_marks:
            return min(column_length, DIRECT_BLOCK), None
        return staged
    if not has_kernel_layout(values.T if by_column else values):
        return staged
    if not batch.copies_marks:
        return DIRECT_BLOCK, None
    # From here on the values are read in place, but a mask or weights are allocated.
    if batch.weight is not None:
        return staged
    # With a padding value, every block holds all the channels. If one row of them
    # exceeds a block, the block is a strided slice, which must be copied.
    row_size = math.prod(values.shape[batch.axis :])
    if batch.padding is not None and row_size > STAGED_BLOCK:
        return staged
    # Only a mask is allocated, which takes one byte for each entry.
    return 4 * STAGED_BLOCK, STAGED_THREADS
