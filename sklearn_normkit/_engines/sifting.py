"""The second pass: weigh what lies below a bracket, and collect what lies inside it."""

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Batch, Box
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.reader import STAGED, Reader
from sklearn_normkit._engines.sorting import DEVICE_BLOCK
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.ranks import (
    first_reaching,
    interpolate,
    rank_of,
    running_sums,
)

# Entries per block where the kernel reads them in place.
DIRECT = 1 << 20
# The values that one bracket may collect from an input of any size.
LEAST_ROOM = 1 << 17

Hits = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""The channels, values and weights of some entries."""


def room(batch: Batch) -> int:
    """The values that one bracket may collect, so that three stay within 5% of X."""
    values = batch.values.data if issparse(batch.values) else batch.values
    itemsize = getattr(values.dtype, "itemsize", 4)
    entries = values.size if issparse(batch.values) else batch.size
    return max(LEAST_ROOM, entries * itemsize // (1000 if batch.weight is None else 2000))


class Catch:
    """What has been found of one bracket, whose ends are a row each."""

    def __init__(self, bracket: np.ndarray, unit: np.ndarray, room: int) -> None:
        self.bracket, self.unit, self.room = bracket, unit, room
        self.below = np.zeros(len(unit))
        """The weight up to and including the low end, in units."""
        self._hits: list[Hits] = []

    @property
    def overflowed(self) -> bool:
        return self.room < 0

    def add(self, span: slice, below: np.ndarray, hits: Hits) -> None:
        channel, value, weight = hits
        self.below[span] += below
        self.room -= len(value)
        channel = (channel + span.start).astype(np.min_scalar_type(len(self.unit)))
        self._hits.append((channel, value, weight))
        if self.overflowed:
            self._hits.clear()

    def quantile(self, q: float, total: np.ndarray) -> np.ndarray:
        """Quantile q of each channel. All the weight not found is at the high end."""
        channels, values, weights = zip(*self._hits, strict=True)
        self._hits = []
        channel, value = np.concatenate(channels), np.concatenate(values)
        order = np.argsort(value.astype(np.float64))
        order = order[np.argsort(channel[order], kind="stable")]
        count = np.bincount(channel, minlength=len(total))
        first, rank = count.cumsum() - count, rank_of(np.asarray(q), total)
        # Among each channel's hits, the place of the lower value; -1 is the low end.
        if weights[0] is None:
            at = np.clip(np.floor(rank - self.below), -1, count).astype(np.intp)
            reached = self.below + at + 1
        else:
            upto = running_sums(np.concatenate(weights)[order], count)
            upto = np.append(upto + self.below.repeat(count), np.inf)
            at = first_reaching(upto, first, first + count, rank)
            reached = np.where(rank <= self.below, self.below, upto[at])
            at = np.where(rank <= self.below, -1, at - first)
        value = np.append(value[order], 0.0) + 0.0

        def value_at(place: np.ndarray) -> np.ndarray:
            hit = value[first + np.clip(place, 0, count)]
            return np.select([place < 0, place >= count], list(self.bracket), hit)

        low, high = value_at(at), value_at(at + 1)
        # An open end can be reached only by rounding, and its neighbour is the extreme.
        low = np.where(low == np.inf, value_at(at - 1), np.where(low == -np.inf, high, low))
        return interpolate(np.asarray(q), total, low, np.where(high < np.inf, high, low), reached)


def sift(reader: Reader, start: int, catches: list[Catch]) -> None:
    """Pass the data through the brackets, whose channel ``start`` is its first."""
    values = reader.batch.values
    size = STAGED if reader.on_host else DEVICE_BLOCK
    if isinstance(values, np.ndarray) and not reader.is_marked:
        direct = values.flags.c_contiguous and values.dtype in (np.float32, np.float64)
        size = DIRECT if direct and compiled.kernels is not None else size

    def run(box: Box) -> tuple[slice, list[tuple[np.ndarray, Hits]]]:
        own = reader.span_of(box)
        span = slice(start + own.start, start + own.stop)
        x, weight = reader.read(box)
        if reader.on_host:
            x = np.ascontiguousarray(x)
        unit = catches[0].unit[span]
        if weight is not None:
            # Channels mostly share their unit, and then no weight need be repeated.
            unit = unit[:1] if (unit == unit[0]).all() else unit
            with np.errstate(over="ignore"):
                weight = weight / devices.move(unit[:, None], weight, weight.dtype)
        return span, [_sifted(x, weight, catch.bracket[:, span]) for catch in catches]

    boxes = reader.boxes(slice(0, reader.channels), size)
    for span, found in ordered_map(run, boxes, reader.threads):
        for catch, (below, hits) in zip(catches, found, strict=True):
            catch.add(span, below, hits)


def _sifted(
    x: Array, weight: Array | None, bracket: np.ndarray
) -> tuple[np.ndarray, Hits]:
    xp, (_, channels, inner) = devices.namespace(x), x.shape
    if xp is np and compiled.kernels is not None:
        below, inside = np.zeros(channels), np.empty(x.size, bool)
        bracket = np.ascontiguousarray(bracket)
        compiled.kernels.sift(x, weight, bracket, below, inside.view(np.uint8))
    else:
        ends = devices.move(bracket[:, :, None], x, x.dtype)
        under = x <= ends[0, ...]
        inside = xp.reshape((x > ends[0, ...]) & (x < ends[1, ...]), (-1,))
        if weight is None:
            below = xp.count_nonzero(under, axis=(0, 2))
        else:
            below = xp.sum(xp.where(under, weight, 0.0), axis=(0, 2))
    flat = xp.nonzero(inside)[0]
    value = devices.to_host(xp.take(xp.reshape(x, (-1,)), flat))
    place = devices.to_host(flat)
    if weight is not None and xp is np:
        weight = np.broadcast_to(weight, x.shape).flat[place]
    elif weight is not None:
        weight = xp.take(xp.reshape(xp.broadcast_to(weight, x.shape), (-1,)), flat)
        weight = devices.to_host(weight).astype(np.float64)
    return devices.to_host(below), (place // inner % channels, value, weight)
