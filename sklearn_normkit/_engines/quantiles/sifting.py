"""The second pass: weigh what lies below a bracket, and collect what lies inside it."""

import numpy as np

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Box
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.quantiles.reader import Reader
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.ranks import (
    first_reaching,
    interpolate,
    rank_of,
    running_sums,
)

# Brackets that share one reading of the data, as in _ranks.pxi.
BRACKETS = 3

Hits = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""The channels, values and weights of some entries."""


class Catch:
    """What has been found of one bracket, whose ends are a row each."""

    def __init__(self, bracket: np.ndarray, unit: np.ndarray, room: int) -> None:
        self.bracket, self.unit = bracket, unit
        self.room = room
        """How many values it may hold."""
        self.below = np.zeros(len(unit))
        """The weight up to and including the low end, in units."""
        self._hits: list[Hits] = []
        self._found = 0

    @property
    def overflowed(self) -> bool:
        return self._found > self.room

    def add(self, span: slice, below: np.ndarray, hits: Hits) -> None:
        """Count a block of these channels, and keep those of its hits that are ours."""
        channel, value, weight = hits
        low, high = self.bracket[:, span]
        ours = np.flatnonzero((value > low[channel]) & (value < high[channel]))
        channel = (channel[ours] + span.start).astype(
            np.min_scalar_type(len(self.unit))
        )
        self.below[span] += below
        weight = None if weight is None else weight[ours]
        self._keep([(channel, value[ours], weight)], len(ours))

    def absorb(self, other: "Catch") -> "Catch":
        """Add what was found in other data."""
        self.below += other.below
        self._keep(other._hits, other._found)
        return self

    def _keep(self, hits: list[Hits], count: int) -> None:
        self._hits += hits
        self._found += count
        if self.overflowed:
            self._hits.clear()

    def quantile(self, q: float, total: np.ndarray) -> np.ndarray:
        """Quantile q of each channel. All the weight not found is at the high end."""
        channels, values, weights = zip(*self._hits, strict=True)
        self._hits = []
        channel, value = np.concatenate(channels), np.concatenate(values)
        count = np.bincount(channel, minlength=len(total))
        first, rank = count.cumsum() - count, rank_of(np.asarray(q), total)
        order = np.argsort(channel, kind="stable")
        value = value[order]
        # Channel by channel is five times as quick as one sort by both keys.
        for part in map(slice, first[count > 1], (first + count)[count > 1]):
            if weights[0] is not None:
                order[part] = order[part][value[part].argsort(kind="stable")]
            value[part].sort()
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
        value = np.append(value, 0.0) + 0.0

        def value_at(place: np.ndarray) -> np.ndarray:
            hit = value[first + np.clip(place, 0, count)]
            return np.select([place < 0, place >= count], list(self.bracket), hit)

        low, high = value_at(at), value_at(at + 1)
        # An open end can be reached only by rounding, and its neighbour is the extreme.
        low = np.where(
            low == np.inf, value_at(at - 1), np.where(low == -np.inf, high, low)
        )
        return interpolate(
            np.asarray(q), total, low, np.where(high < np.inf, high, low), reached
        )


def sift(reader: Reader, start: int, catches: list[Catch]) -> None:
    """Pass the data through the brackets, whose channel ``start`` is its first."""
    size, threads = reader.blocking(copies=compiled.kernels is None)
    brackets = np.array([catch.bracket for catch in catches])

    def run(box: Box) -> tuple[slice, np.ndarray, Hits]:
        own = reader.span_of(box)
        span = slice(start + own.start, start + own.stop)
        x, weight = reader.read(box)
        unit = catches[0].unit[span]
        if weight is not None:
            # Channels mostly share their unit, and then no weight need be repeated.
            unit = unit[:1] if (unit == unit[0]).all() else unit
            with np.errstate(over="ignore"):
                weight = weight / devices.move(unit[:, None], weight, weight.dtype)
        return span, *_sifted(x, weight, brackets[:, :, span])

    boxes = reader.boxes(slice(0, reader.channels), size)
    for span, belows, hits in ordered_map(run, boxes, threads):
        for catch, below in zip(catches, belows, strict=False):
            catch.add(span, below, hits)


def _sifted(
    x: Array, weight: Array | None, brackets: np.ndarray
) -> tuple[np.ndarray, Hits]:
    """The weight up to each bracket's low end, and the entries inside any bracket."""
    xp, (_, channels, inner) = devices.namespace(x), x.shape
    if xp is np and compiled.kernels is not None:
        x = np.ascontiguousarray(x)
        below, flat = _compiled(x, weight, brackets, x.size // 64)
    else:
        below, flat = _portable(x, weight, brackets)
    value = devices.to_host(xp.take(xp.reshape(x, (-1,)), flat))
    place = devices.to_host(flat)
    if weight is not None and xp is np:
        weight = np.broadcast_to(weight, x.shape).flat[place]
    elif weight is not None:
        weight = xp.take(xp.reshape(xp.broadcast_to(weight, x.shape), (-1,)), flat)
        weight = devices.to_host(weight).astype(np.float64)
    return below, (place // inner % channels, value, weight)


def _compiled(
    x: np.ndarray, weight: np.ndarray | None, brackets: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray]:
    below, flat = np.zeros((BRACKETS, x.shape[1])), np.empty(room + 1, np.intp)
    three = np.resize(brackets, (BRACKETS, *brackets.shape[1:]))
    found = compiled.kernels.sift(x, weight, three, below, flat)
    if found > room:
        return _compiled(x, weight, brackets, found)
    return below, flat[:found]


def _portable(
    x: Array, weight: Array | None, brackets: np.ndarray
) -> tuple[np.ndarray, Array]:
    xp, below, inside = devices.namespace(x), [], None
    ends = devices.move(brackets[..., None], x, x.dtype)
    for at in range(len(brackets)):
        under = x <= ends[at, 0, ...]
        within = (x < ends[at, 1, ...]) & ~under
        inside = within if inside is None else inside | within
        if weight is None:
            below.append(xp.count_nonzero(under, axis=(0, 2)))
        else:
            below.append(xp.sum(xp.where(under, weight, 0.0), axis=(0, 2)))
    return devices.to_host(xp.stack(below)), xp.nonzero(xp.reshape(inside, (-1,)))[0]
