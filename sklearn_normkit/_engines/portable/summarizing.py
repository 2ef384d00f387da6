"""The sums and the extrema of a batch in any array library."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch, Block
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.portable import blocking, fusing

# A reduction in stages takes this many rows at a time, until few enough are left.
_ROWS_PER_STAGE = 64
_MOST_ROWS_AT_ONCE = 256
# From this length on, the inner axis is reduced before the rows.
_LONG_INNER = 64
_CUPY_PIECE = 4096


class _Settings(NamedTuple):
    """How blocks are summarized. It is hashable, as ``jax.jit`` needs."""

    xp: Any
    wide_dtype: Any
    axis: int
    """The channel axis of a block."""
    skip_absent: bool
    """Whether to mind NaN, the mask and the weights, which triples the bytes moved."""

    def reduce(self, reduction: Callable[..., Array], array: Array) -> Array:
        """Reduce every axis but the channel axis with ``xp.sum`` or the like."""
        return reduce_per_channel(self.xp, reduction, array, self.axis)


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Return the sums of w, w * d and w * d * d, in shape (3, channels), where w is an
    entry's weight and d is ``x * unit - shift``. A ``unit`` of None stands for 1."""
    xp = devices.namespace(batch.values)
    parameters = [shift] if unit is None else [shift, unit]
    return _summarize_batch(batch, _sum_block, xp.add, parameters)


def extrema(batch: Batch) -> np.ndarray:
    """Return the weight, the minimum and the maximum, in shape (3, channels)."""
    merge = functools.partial(merge_extrema, devices.namespace(batch.values))
    return _summarize_batch(batch, _find_block_extrema, merge, parameters=[])


def merge_extrema(xp: Any, first: Array, second: Array) -> Array:
    """Merge two arrays whose three rows are weights, minima and maxima."""
    weight = first[0, :] + second[0, :]
    low = xp.minimum(first[1, :], second[1, :])
    high = xp.maximum(first[2, :], second[2, :])
    return xp.stack([weight, low, high])


def _summarize_batch(
    batch: Batch,
    summarize: Callable[..., Array],
    combine: Callable[[Array, Array], Array],
    parameters: list[np.ndarray],
) -> np.ndarray:
    """Summarize each block and combine the results, into (3, channels) on the host.

    ``summarize`` is called with the settings, a block, and the block's share of each
    of the ``parameters``, which hold one number for each channel.
    """
    values = batch.values
    xp = devices.namespace(values)
    wide_dtype = devices.widest_float(values)
    is_sharded = devices.is_sharded(values)
    # The parameters must broadcast to the whole array if it is sharded (spread over
    # several devices), and otherwise to blocks of shape (outer, channels, inner).
    shape = batch.channel_shape if is_sharded else (-1, 1)
    on_device = [
        devices.move(parameter.reshape(shape), values, wide_dtype)
        for parameter in parameters
    ]

    def summarize_whole(*, skip_absent: bool) -> np.ndarray:
        """Summarize a sharded JAX array as a single block, since slicing it would send
        data between devices. ``skip_absent`` minds NaN, masks and weights."""
        weight = None if batch.weight is None else batch.scaled_weight()
        block = Block(values, batch.combined_mask(values), weight)
        settings = _Settings(xp, wide_dtype, batch.axis, skip_absent)
        result = fusing.compile_with_jax(summarize)(settings, block, *on_device)
        return devices.to_host(result).astype(np.float64)

    def summarize_in_blocks(*, skip_absent: bool) -> np.ndarray:
        """Summarize the batch a block at a time, and combine the results.
        ``skip_absent`` minds NaN, masks and weights, which is slower."""
        settings = _Settings(xp, wide_dtype, axis=1, skip_absent=skip_absent)

        @np.errstate(all="ignore")
        def summarize_block(block: Block, channels: slice) -> Array:
            shares = [parameter[channels, :] for parameter in on_device]
            return summarize(settings, block, *shares)

        return batch.reduce(summarize_block, combine, *blocking.choose_blocking(xp))

    run_pass = summarize_whole if is_sharded else summarize_in_blocks
    if not batch.is_marked:
        # There is no mask, padding or weight, so a quicker pass that assumes no NaN is
        # tried first. Any NaN shows in its result.
        result = run_pass(skip_absent=False)
        if not np.isnan(result).any():
            return result
    return run_pass(skip_absent=True)


def _sum_block(
    settings: _Settings, block: Block, shift: Array, unit: Array | None = None
) -> Array:
    """Return a block's sums of w, w * d and w * d * d, in shape (3, channels), where w
    is an entry's weight and d its deviation, ``x * unit - shift``."""
    xp = settings.xp
    deviation = fusing.make_promotable(xp, block.values, settings.wide_dtype)
    if unit is not None:
        deviation = deviation * unit
    if xp is np and deviation is not block.values:
        # The steps above made a copy, which may be overwritten.
        deviation -= shift
    else:
        deviation = deviation - shift

    if not settings.skip_absent:
        # This is the fast path, for data without NaN, masks or weights.
        total = settings.reduce(xp.sum, deviation)
        deviation *= deviation
        count = _count_entries(xp, block, like=total)
        return xp.stack([count, total, settings.reduce(xp.sum, deviation)])

    present, terms = _find_present(xp, deviation, block)
    deviation = xp.where(present, deviation, 0.0)
    weight = settings.reduce(xp.sum, terms)
    # ``terms`` held each entry's w, and now holds w * d. Reusing the name frees the
    # first array.
    terms = deviation if block.weight is None else terms * deviation
    total = settings.reduce(xp.sum, terms)
    squares = settings.reduce(xp.sum, terms * deviation)
    return xp.stack([weight, total, squares])


def _find_block_extrema(settings: _Settings, block: Block) -> Array:
    """Return a block's weight, minimum and maximum, in shape (3, channels)."""
    xp = settings.xp
    wide_dtype = settings.wide_dtype
    x = block.values
    if not settings.skip_absent:
        # This is the fast path, for data without NaN, masks or weights.
        if xp is not np and not devices.is_floating(x):
            # Some libraries lack min and max for some integer dtypes.
            x = xp.astype(x, wide_dtype)
        low = xp.astype(settings.reduce(xp.min, x), wide_dtype)
        high = xp.astype(settings.reduce(xp.max, x), wide_dtype)
        return xp.stack([_count_entries(xp, block, like=low), low, high])

    x = xp.astype(x, wide_dtype, copy=False)
    present, entry_weight = _find_present(xp, x, block)
    weight = settings.reduce(xp.sum, entry_weight)
    low = settings.reduce(xp.min, xp.where(present, x, math.inf))
    high = settings.reduce(xp.max, xp.where(present, x, -math.inf))
    return xp.stack([weight, low, high])


def _count_entries(xp: Any, block: Block, like: Array) -> Array:
    """Return the number of entries in each channel of a block, as an array of the same
    kind as ``like``, which holds one number for each channel."""
    channels = like.shape[0]
    return xp.full_like(like, float(math.prod(block.values.shape) // channels))


def _find_present(xp: Any, x: Array, block: Block) -> tuple[Array, Array]:
    """Return where ``x`` is neither NaN, masked nor weightless, and each entry's
    weight, which is 0 everywhere else. The mask and the weights are those of
    ``block``."""
    # Only NaN differs from itself.
    present = x == x
    if block.keep is not None:
        present = present & block.keep
    if block.weight is None:
        return present, xp.astype(present, x.dtype)
    present = present & (block.weight > 0)
    return present, xp.where(present, block.weight, 0.0)


def reduce_per_channel(
    xp: Any, reduction: Callable[..., Array], array: Array, axis: int = 1
) -> Array:
    """Reduce (outer, channels, inner) to (channels,) with ``xp.sum`` or the like.

    A tensor, or an array under ``jax.jit``, may have any shape, with its channels along
    ``axis``. Other arrays are reduced in stages, because NumPy adds rows one by one,
    which is inexact for many rows and slow for short ones.
    """
    if devices.is_tensor(array) or devices.is_traced(array):
        # These libraries add in a tree by themselves.
        other_axes = tuple(other for other in range(array.ndim) if other != axis)
        return reduction(array, axis=other_axes)
    if devices.is_cupy(array) and array.shape[2] >= _LONG_INNER:
        array = _reduce_inner_axis_in_pieces(xp, reduction, array)
    _, channels, inner = array.shape
    # Each stage reduces sets of _ROWS_PER_STAGE rows to one row, which forms a tree.
    # Rows that fill no whole set go on to the next stage as they are.
    while array.shape[0] > _MOST_ROWS_AT_ONCE:
        split = array.shape[0] // _ROWS_PER_STAGE * _ROWS_PER_STAGE
        stacked_shape = (_ROWS_PER_STAGE, -1, channels, inner)
        reduced = reduction(xp.reshape(array[:split, ...], stacked_shape), axis=0)
        leftover = array[split:, ...]
        array = xp.concat([reduced, leftover]) if leftover.shape[0] else reduced
    # Reducing a short last axis is slow, so in that case the rows go first.
    if inner < _LONG_INNER:
        return reduction(reduction(array, axis=0), axis=1)
    return reduction(reduction(array, axis=2), axis=0)


def _reduce_inner_axis_in_pieces(
    xp: Any, reduction: Callable[..., Array], array: Array
) -> Array:
    """Reduce a CuPy array from (outer, channels, inner) to (outer, channels, 1).

    CuPy computes each result in a single GPU thread block, so a few long reductions
    leave most of the GPU idle. The last axis is therefore first cut into pieces of
    ``_CUPY_PIECE`` entries, which are reduced in parallel.
    """
    split = array.shape[2] // _CUPY_PIECE * _CUPY_PIECE
    if split:
        pieces = xp.reshape(array[..., :split], (*array.shape[:2], -1, _CUPY_PIECE))
        # The entries after the last whole piece join the pieces' results as they are.
        array = xp.concat([reduction(pieces, axis=3), array[..., split:]], axis=2)
    return reduction(array, axis=2, keepdims=True)
