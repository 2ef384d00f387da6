"""A batch as the quantile passes read it: floats, with NaN for all that is absent."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch, Box, without_padding
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math.ranks import CLOSE

# The channels of a float32 table that share a cache line, and are best read together.
STRIP = 16
# Entries per block: where they lie, and where reading them may make a copy.
DIRECT = 1 << 22
STAGED = 1 << 18
DEVICE_BLOCK = 1 << 22


class Centers(NamedTuple):
    """For each channel, a value to measure distances from."""

    value: np.ndarray
    factor: np.ndarray
    """Distances come multiplied by this power of two, so that none overflows."""

    def take(self, channels: slice | np.ndarray) -> "Centers":
        return Centers(self.value[channels], self.factor[channels])

    @np.errstate(all="ignore")
    def distances(self, values: Array) -> Array:
        """Those of (outer, channels, inner) values, with NaN where there is none."""
        xp = devices.namespace(values)
        center, factor = (
            devices.move(row[:, None], values, values.dtype)
            for row in (self.value * self.factor, self.factor)
        )
        if (self.factor != 1).any():
            values = values * factor
        distance = xp.abs(values - center)
        return xp.where(distance > CLOSE * xp.abs(center), distance, math.nan)


@dataclass(frozen=True)
class Reader:
    """Reads boxes of a dense batch that is in memory order."""

    batch: Batch
    pooled: bool
    """Whether all the entries are one channel."""
    within: np.ndarray | None = None
    """If given, only values strictly between its two rows are present."""
    centers: Centers | None = None
    """If given, each value is read as its distance from its channel's center."""

    @property
    def channels(self) -> int:
        return 1 if self.pooled else self.batch.channels

    @property
    def length(self) -> int:
        """The entries in each channel."""
        return self.batch.size // self.channels

    @property
    def on_host(self) -> bool:
        return not devices.is_foreign(self.batch.values)

    @property
    def is_marked(self) -> bool:
        """Whether anything but NaN can make an entry absent, or weigh it."""
        batch = self.batch
        marks = (batch.keep, batch.hidden, batch.padding, batch.weight)
        return any(mark is not None for mark in (*marks, self.within, self.centers))

    @property
    def dtype(self) -> np.dtype:
        """What NumPy data is read as. Weights and distances need float64."""
        dtype = self.batch.values.dtype
        narrow = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
        as_given = self.batch.weight is None and self.centers is None
        return np.dtype("f4" if narrow and as_given else "f8")

    def blocking(self, copies: bool = False) -> tuple[int, int]:
        """The block size, and as many threads as stay within 5% of X, or 16 MiB."""
        if not self.on_host:
            return DEVICE_BLOCK, 1
        values, size = self.batch.values, STAGED
        threads = max(2, self.batch.size * values.dtype.itemsize >> 27)
        if not (copies or self.is_marked) and values.dtype == self.dtype:
            flags = getattr(values, "flags", None)
            if flags and flags.c_contiguous and flags.aligned:
                return DIRECT, 2 * threads
            size *= 2  # most often one copy, or a view of a frame's column
        wide = self.batch.weight is not None or self.centers is not None
        return size // (2 if wide else 1), threads

    def spans(self, width: int) -> list[slice]:
        """The channels in runs of ``width``. The search for padding needs them all."""
        count = self.channels
        width = width if self.batch.padding is None else count
        return [slice(at, min(at + width, count)) for at in range(0, count, width)]

    def boxes(self, span: slice, size: int, together: bool = False) -> list[Box]:
        """Boxes of about ``size`` entries over these channels, perhaps all together."""
        batch, axis = self.batch, self.batch.axis
        if self.pooled:
            return batch.boxes(size)
        shape, channels = list(batch.values.shape), range(span.start, span.stop)
        together |= batch.padding is not None
        shape[axis] = 1 if together else len(channels)
        size = size * shape[axis] // len(channels)
        boxes = []
        for box in Batch(np.broadcast_to(0, shape), axis).boxes(max(size, 1)):
            own = channels if together else channels[box[axis]]
            boxes.append((*box[:axis], slice(own.start, own.stop), *box[axis + 1 :]))
        return boxes

    def sample(self, span: slice, size: int) -> Box:
        """A box of about ``size`` positions, spread evenly."""
        shape, wanted = self.batch.values.shape, float(size)
        axes = [at for at in range(len(shape)) if self.pooled or at != self.batch.axis]
        box = [span] * len(shape)
        for done, axis in enumerate(sorted(axes, key=shape.__getitem__)):
            # An odd step meets every phase of most periods.
            step = int(shape[axis] / wanted ** (1 / (len(axes) - done))) | 1
            box[axis] = slice(step // 2, None, step)
            wanted /= len(range(shape[axis])[box[axis]])
        return tuple(box)

    def span_of(self, box: Box) -> slice:
        return slice(0, 1) if self.pooled else box[self.batch.axis]

    def read(self, box: Box) -> tuple[Array, Array | None]:
        """Values as (outer, channels, inner), and weights that broadcast to them."""
        values, keep, weight = self.batch.block(box)
        xp = devices.namespace(values)
        if xp is not np:
            narrow = devices.dtype_name(values.dtype).endswith(("float32", "16", "8"))
            narrow = narrow and self.centers is None
            dtype = xp.float32 if narrow else devices.widest_float(values)
            values = xp.astype(values, dtype, copy=False)
        elif values.dtype != self.dtype or not values.flags.aligned:
            with np.errstate(over="ignore"):
                values = values.astype(self.dtype)
        if self.centers is not None:
            values = self.centers.take(self.span_of(box)).distances(values)
        marks = [] if keep is None else [keep]
        if weight is not None and self.batch.has_zero_weight:
            marks.append(weight > 0)
        if self.within is not None:
            ends = self.within[:, self.span_of(box), None]
            ends = devices.move(ends, values, values.dtype)
            marks.append((values > ends[0, ...]) & (values < ends[1, ...]))
        for mark in marks:
            values = xp.where(mark, values, math.nan)
        if xp is np and weight is not None:
            weight = np.require(weight, requirements="A")
        if not self.pooled:
            return values, weight
        if weight is not None:
            weight = xp.reshape(xp.broadcast_to(weight, values.shape), (1, 1, -1))
        return xp.reshape(values, (1, 1, -1)), weight


def padding_as_mask(batch: Batch) -> Batch:
    """A wide batch with its padding found, so that a few channels can be read alone."""
    if batch.padding is None or batch.channels <= STRIP:
        return batch
    if devices.is_foreign(batch.values):
        real = without_padding(batch.values, batch.axis, batch.padding, _kept(batch))
        return replace(batch, keep=real, padding=None)
    shape = list(batch.values.shape)
    shape[batch.axis] = 1
    padded = np.empty(shape, bool)
    for box in batch.boxes(STAGED):
        part = batch.part(padded, box)
        keep: Array = batch.block(box).keep
        part[...] = ~keep.any(axis=1).reshape(part.shape)
    if batch.keep is None:
        return replace(batch, keep=~padded, padding=None)
    hidden = padded if batch.hidden is None else padded | batch.hidden
    return replace(batch, hidden=hidden, padding=None)


def _kept(batch: Batch) -> Array | None:
    xp = devices.namespace(batch.values)
    return None if batch.keep is None else xp.astype(batch.keep, xp.bool, copy=False)
