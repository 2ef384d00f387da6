"""The engine for any array library, written against the array API.

It never branches on the values of an array that may be on a device, so a pass
waits for the device once, when its per-channel result comes home.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch, Block, Box, Output
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.rounding import rounded
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine

# Entries per block. Four or five float64 temporaries are alive at once, which makes
# 14 MiB on the host and 160 MiB on a device. In blocks of 2**16, two threads spent so
# long waiting for the GIL that they were slower than one.
HOST_BLOCK = 180_000
DEVICE_BLOCK = 1 << 22
_HOST_THREADS = 2

Summarize = Callable[[Block, slice], Array]


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per channel, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    xp = devices.namespace(batch.values)
    wide = devices.widest_float(batch.values)
    shifts = devices.move(shift[:, None], batch.values, wide)
    units = None if unit is None else devices.move(unit[:, None], batch.values, wide)

    def deviations(block: Block, span: slice) -> Array:
        d = _promotable(xp, block.values, wide)
        if units is not None:
            d = d * units[span, :]
        if xp is np and d is not block.values:
            d -= shifts[span, :]
            return d
        return d - shifts[span, :]

    def plain(block: Block, span: slice) -> Array:
        d = deviations(block, span)
        first = _per_channel(xp, xp.sum, d)
        d *= d
        return xp.stack([_count(xp, block, first), first, _per_channel(xp, xp.sum, d)])

    def guarded(block: Block, span: slice) -> Array:
        d = deviations(block, span)
        present, w = _presence(xp, d, block)
        d = xp.where(present, d, 0.0)
        count = _per_channel(xp, xp.sum, w)
        w = d if block.weight is None else w * d
        first = _per_channel(xp, xp.sum, w)
        return xp.stack([count, first, _per_channel(xp, xp.sum, w * d)])

    return _reduce(batch, plain, guarded, xp.add)


def extrema(batch: Batch) -> np.ndarray:
    """Per channel, the weight, the minimum and the maximum."""
    xp = devices.namespace(batch.values)
    wide = devices.widest_float(batch.values)

    def plain(block: Block, span: slice) -> Array:
        x = block.values
        if xp is not np and not devices.is_floating(x):
            x = xp.astype(x, wide)  # not every library orders every kind of integer
        low, high = (xp.astype(_per_channel(xp, f, x), wide) for f in (xp.min, xp.max))
        return xp.stack([_count(xp, block, low), low, high])

    def guarded(block: Block, span: slice) -> Array:
        x = xp.astype(block.values, wide, copy=False)
        present, w = _presence(xp, x, block)
        count = _per_channel(xp, xp.sum, w)
        low = _per_channel(xp, xp.min, xp.where(present, x, math.inf))
        high = _per_channel(xp, xp.max, xp.where(present, x, -math.inf))
        return xp.stack([count, low, high])

    return _reduce(batch, plain, guarded, functools.partial(widen, xp))


def _reduce(
    batch: Batch, plain: Summarize, guarded: Summarize, combine: Any
) -> np.ndarray:
    """Run ``plain``, which moves a third of the bytes, unless something is absent."""
    xp = devices.namespace(batch.values)
    quiet = np.errstate(all="ignore")
    marks = (batch.keep, batch.hidden, batch.padding, batch.weight)
    if all(mark is None for mark in marks):
        result = batch.reduce(quiet(plain), combine, *_blocking(xp))
        if not np.isnan(result).any():
            return result
    return batch.reduce(quiet(guarded), combine, *_blocking(xp))


def widen(xp: Any, a: Array, b: Array) -> Array:
    """Combine two results of ``extrema``."""
    low, high = xp.minimum(a[1, :], b[1, :]), xp.maximum(a[2, :], b[2, :])
    return xp.stack([a[0, :] + b[0, :], low, high])


def apply(
    batch: Batch, affine: Affine, output: Output, out: Array | None = None
) -> tuple[Array, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    values = batch.values
    xp = devices.namespace(values)
    wide = devices.widest_float(values)
    narrow = xp is not np and wide == xp.float32
    host_table = _for_float32(affine) if narrow else affine.table
    table = devices.move(host_table[:, :, None], values, wide)
    hides_infinity = affine.clip or xp.isdtype(output.dtype, "integral")

    @np.errstate(all="ignore")
    def mapped(box: Box) -> tuple[Array, Array]:
        block = batch.block(box)
        x = _promotable(xp, block.values, wide)
        nans = None if math.isnan(output.nan_fill) else xp.isnan(x)
        if block.keep is not None:
            # Before the arithmetic too, so that nothing hidden reaches a gradient.
            x = xp.where(block.keep, x, 0.0)
        y = _steps(xp, x, table[:, box[batch.axis], :], affine.plain)
        beyond = xp.any(xp.isinf(y)) if hides_infinity else None
        if affine.clip:
            y = xp.where(y < affine.bounds[0], affine.bounds[0], y)
            y = xp.where(y > affine.bounds[1], affine.bounds[1], y)
        if nans is not None:
            y = xp.where(nans, output.nan_fill, y)
        if block.keep is not None:
            y = xp.where(block.keep, y, output.hidden_fill)
        y = rounded(xp, y, output.dtype)
        overflow = xp.any(xp.isinf(y))
        beyond = overflow if beyond is None else beyond | overflow
        return xp.reshape(y, batch.shape_of(box)), beyond

    size, threads = _blocking(xp)
    if array_api_compat.is_jax_array(values):
        size = batch.size  # immutable, so there is nothing to write blocks into
    boxes = batch.boxes(size)
    if out is None and len(boxes) == 1:
        out, beyond = mapped(boxes[0])
        return out, not devices.is_traced(beyond) and bool(beyond)
    if out is None:
        out = xp.empty(values.shape, dtype=output.dtype, device=devices.device(values))

    def write(box: Box) -> Array:
        out[box], beyond = mapped(box)
        return beyond

    return out, bool(xp.any(xp.stack(list(ordered_map(write, boxes, threads)))))


def _steps(xp: Any, x: Array, table: Array, plain: bool) -> Array:
    """The arithmetic that ``Affine`` specifies."""
    unit, origin, width, _, to_unit, to_origin, to_width, excess, *float32_rows = (
        table[row, ...] for row in range(table.shape[0])
    )
    t = (x if plain and not float32_rows else x * unit) - origin
    if float32_rows:
        t = t - float32_rows[0]
    # XLA would multiply by the reciprocal of a divisor that it broadcasts itself.
    t = t / (width if xp is np else xp.broadcast_to(width, t.shape))
    if plain:
        return t
    y = t * to_width + to_origin + xp.where(t == 1, excess, 0.0)
    if float32_rows:
        end = float32_rows[1]
        y = xp.where((t <= 1) & (y > end), end, y)
    return y / to_unit


@np.errstate(all="ignore")
def _for_float32(affine: Affine) -> np.ndarray:
    """The table for a device without float64, with two more rows: what rounding
    takes from the source's origin, and the far end of the target."""
    frames = affine.table.reshape(2, 4, -1).copy()
    size = np.maximum(np.abs(frames[:, 1]), frames[:, 2])
    frames *= np.select([size > 2.0**100, size < 2.0**-60], [2.0**-30, 2.0**60], 1)[
        :, None
    ]
    exact = frames.reshape(8, -1)
    table = exact.astype(np.float32)
    if np.isinf(table).any() or not table[[0, 2, 4, 6]].all():
        raise ValueError(
            "The fitted statistics lie outside the range of float32, and this device "
            "has no float64. Transform on a device that has it."
        )
    end = (exact[5] + exact[6] + exact[7]).astype(np.float32)
    table[7] = end - (table[5] + table[6])
    return np.vstack([table, exact[1] - table[1], end])


def _promotable(xp: Any, x: Array, wide: Any) -> Array:
    """``x`` fit to meet ``wide`` numbers. A device widens floats as it reads them."""
    if xp is not np and devices.is_floating(x):
        return x
    return xp.astype(x, wide, copy=False)


def _count(xp: Any, block: Block, like: Array) -> Array:
    outer, _, inner = block.values.shape
    return xp.full_like(like, float(outer * inner))


def _presence(xp: Any, x: Array, block: Block) -> tuple[Array, Array]:
    """Where ``x`` counts, and with what weight."""
    present = x == x
    if block.keep is not None:
        present = present & block.keep
    if block.weight is None:
        return present, xp.astype(present, x.dtype)
    present = present & (block.weight > 0)
    return present, xp.where(present, block.weight, 0.0)


def _per_channel(xp: Any, reduce: Callable[..., Array], block: Array) -> Array:
    """Reduce (outer, channels, inner) to (channels,).

    NumPy adds rows one by one, which is inexact for many rows and slow for short
    ones. Taking them 64 at a time mends both.
    """
    if devices.is_tensor(block) or array_api_compat.is_cupy_array(block):
        return reduce(block, axis=(0, 2))  # they add in a tree of their own
    _, channels, inner = block.shape
    while block.shape[0] > 256:
        whole = block.shape[0] // 64 * 64
        part = reduce(xp.reshape(block[:whole, ...], (64, -1, channels, inner)), axis=0)
        rest = block[whole:, ...]
        block = xp.concat([part, rest]) if rest.shape[0] else part
    if inner < 64:
        return reduce(reduce(block, axis=0), axis=1)
    return reduce(reduce(block, axis=2), axis=0)


def _blocking(xp: Any) -> tuple[int, int]:
    """The block size, and the most threads. Other libraries run their own."""
    return (HOST_BLOCK, _HOST_THREADS) if xp is np else (DEVICE_BLOCK, 1)
