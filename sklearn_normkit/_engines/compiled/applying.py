"""The transform of a NumPy batch by the Cython kernels."""

from collections.abc import Callable

import numpy as np

from sklearn_normkit._engines import rounding
from sklearn_normkit._engines.batch import Batch, Box, Output
from sklearn_normkit._engines.compiled import blocking, reading
from sklearn_normkit._engines.compiled.blocking import NO_MARKS, STAGED_THREADS, Marks
from sklearn_normkit._engines.compiled.reading import (
    FLOAT16,
    FLOAT64,
    LARGEST_FLOAT,
    has_kernel_layout,
)
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine


def apply(
    batch: Batch, affine: Affine, output: Output, out: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """Return the mapped values, and whether any was infinite or too large for the
    output dtype. They are written into ``out``, unless that is None."""
    if out is None:
        out = np.empty(batch.values.shape, output.dtype)

    def select_map(box: Box) -> tuple[Affine, None]:
        """Return the map of a box's channels, and None, as rows are not grouped."""
        return affine.take(box[batch.axis]), None

    # The kernel can find padding only in whole rows, so a row must fit in the smallest
    # block that write_blocks may choose. ``marks`` tells it what to treat as masked.
    batch, marks, size, threads = blocking.plan_pass(
        batch, longest_row=blocking.STAGED_BLOCK // 2
    )
    return out, write_blocks(batch, output, out, select_map, size, threads, marks)


def write_blocks(
    batch: Batch,
    output: Output,
    out: np.ndarray,
    select_map: Callable[[Box], tuple[Affine, np.ndarray | None]],
    size: int,
    threads: int | None,
    marks: Marks = NO_MARKS,
) -> bool:
    """Write the batch's affine map into ``out``, a block at a time on threads.

    Returns whether any result was infinite or too large for the output dtype.
    ``select_map`` takes a block's slices, and gives its map and the group of each of
    its rows (None without groups). ``size`` is the entries per block. ``marks`` tells
    the kernel of a padding value or an inverted mask.
    """
    # The kernel writes only contiguous float32 or float64. Other output goes through a
    # scratch array, so blocks are then smaller and threads fewer, to bound the memory.
    kernels_write_dtype = out.dtype in LARGEST_FLOAT
    scratch_dtype = out.dtype if kernels_write_dtype else FLOAT64
    limit = rounding.largest_finite(output.dtype, FLOAT64)
    if not kernels_write_dtype:
        size = blocking.STAGED_BLOCK // 2
        threads = STAGED_THREADS
    elif size > blocking.STAGED_BLOCK and not out.flags.forc:
        size = blocking.STAGED_BLOCK
        threads = STAGED_THREADS
    fills = (output.hidden_fill, output.nan_fill)

    def write_box(box: Box) -> float:
        """Map the block at the slices ``box`` into ``out``, by way of a scratch array
        if need be. Returns the largest magnitude in the result."""
        values, keep, _ = batch.block(box)
        target = out[box]
        affine, row_groups = select_map(box)
        writes_directly = kernels_write_dtype and has_kernel_layout(target)
        scratch = target if writes_directly else np.empty(target.shape, scratch_dtype)
        # The kernel for grouped rows cannot read float16.
        values = reading.to_kernel_input(values, keep_float16=row_groups is None)
        peak: float = loading.kernels.apply(
            values, keep, affine, *fills, scratch, row_groups, limit, marks
        )
        if out.dtype == FLOAT16 and has_kernel_layout(target):
            # This kernel rounds the float64 scratch array to float16.
            loading.kernels.convert_half(scratch, target)
        elif not writes_directly:
            with np.errstate(over="ignore"):
                target[...] = rounding.round_to_dtype(np, scratch, output.dtype)
        return peak

    return max(ordered_map(write_box, batch.boxes(size), threads)) > limit


def apply_to_rows(X: np.ndarray, affine: Affine, nan_fill: float) -> np.ndarray | None:
    """Map a few rows of floats with next to no overhead, as serving a model needs.

    Returns None, so that the caller takes the full path, unless X is a small contiguous
    table with a column for each channel, the map has no NaN coefficients (it is
    ``complete``), and no result overflows.
    """
    kernels = loading.kernels
    limit = LARGEST_FLOAT.get(X.dtype)
    if (
        kernels is None
        or limit is None
        or X.ndim != 2
        or X.shape[1] != affine.table.shape[1]
        or not 0 < X.size <= blocking.STAGED_BLOCK
        or not affine.complete
        or abs(nan_fill) > limit
        or not has_kernel_layout(X)
    ):
        return None
    out = np.empty(X.shape, X.dtype)
    # The mask is None, so the 0.0 that would fill masked entries is never used. The
    # kernel returns the largest magnitude that it computed.
    peak = kernels.apply(X, None, affine, 0.0, nan_fill, out)
    return out if peak <= limit else None
