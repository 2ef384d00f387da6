"""The sums and the extrema of a NumPy batch, from the Cython kernels."""

import functools

import numpy as np

from sklearn_normkit._engines import portable
from sklearn_normkit._engines.batch import Batch, Block
from sklearn_normkit._engines.compiled import blocking, reading
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._math import Moments


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Return the sums of w, w * d and w * d * d, in shape (3, channels), where w is an
    entry's weight and d is ``x * unit - shift``. A ``unit`` of None stands for 1."""
    if unit is not None:
        # Only extreme magnitudes need a unit, and they are too rare for a kernel.
        return portable.shifted_sums(batch, shift, unit)
    subdivision = _subdivide_channels(batch)
    if subdivision is not None:
        subdivided, subchannels = subdivision
        subchannel_shift = np.empty(subchannels.size)
        subchannel_shift[subchannels] = shift[:, None]
        subchannel_sums = shifted_sums(subdivided, subchannel_shift)
        return np.asarray(subchannel_sums[:, subchannels].sum(axis=2))

    batch, marks, size, threads = blocking.plan_pass(batch)
    kernel = loading.kernels.shifted_sums
    skip_nan = False

    def sum_block(block: Block, channels: slice) -> np.ndarray:
        """Sum with the quick loop until a block holds NaN; skip NaN from then on."""
        # Both loops give the same bits without NaN, so the race for the flag is benign.
        nonlocal skip_nan
        values, keep, weight = block
        values = reading.to_kernel_input(values, keep_float16=True)
        sums = np.empty((3, values.shape[1]))
        met_nan = kernel(values, keep, weight, shift[channels], sums, skip_nan, marks)
        if met_nan:
            skip_nan = True
            kernel(values, keep, weight, shift[channels], sums, skip_nan, marks)
        return sums

    return batch.reduce(sum_block, np.add, size, threads)


def extrema(batch: Batch) -> np.ndarray:
    """Return the weight, the minimum and the maximum, in shape (3, channels)."""
    subdivision = _subdivide_channels(batch)
    if subdivision is not None:
        subdivided, subchannels = subdivision
        weight, low, high = extrema(subdivided)[:, subchannels]
        return np.stack([weight.sum(axis=1), low.min(axis=1), high.max(axis=1)])

    batch, marks, size, threads = blocking.plan_pass(batch)

    def find_block_extrema(block: Block, channels: slice) -> np.ndarray:
        values = reading.to_kernel_input(block.values, keep_float16=True)
        result = np.empty((3, values.shape[1]))
        loading.kernels.extrema(values, block.keep, block.weight, result, marks)
        return result

    merge = functools.partial(portable.merge_extrema, np)
    return batch.reduce(find_block_extrema, merge, size, threads)


def table_moments(X: np.ndarray) -> Moments | None:
    """Return the moments of the columns of a float table, from a single kernel call.

    Returns None if the kernel cannot read X as it lies, or if the values need more care
    than two plain passes: NaN, infinity or extreme magnitudes.
    """
    kernels = loading.kernels
    if (
        kernels is None
        or X.dtype not in reading.LARGEST_FLOAT
        or X.ndim != 2
        or not reading.has_kernel_layout(X)
    ):
        return None
    # The rows are the weight, the shift, the residual and the variance.
    fields = np.empty((4, X.shape[1]))
    if not kernels.fill_table_moments(X, fields):
        return None
    exponent = np.zeros(X.shape[1], np.int32)
    return Moments(fields[0], fields[1], fields[2], fields[3], exponent)


def _subdivide_channels(batch: Batch) -> tuple[Batch, np.ndarray] | None:
    """View a batch whose channels come from axes that lie apart, without gathering it.

    In the view, the axes between those count as channels too, so each channel falls
    into several subchannels. Returns the view, and the indices of the subchannels in
    shape (channels, subchannels of each); or None if the batch has no such view.
    """
    if not hasattr(batch.values, "widened_view") or batch.is_marked:
        return None
    subdivision = batch.values.widened_view()
    if subdivision is None:
        return None
    view, subchannels = subdivision
    return Batch(view, axis=1), subchannels
