"""A bounded summary of each channel's distribution, which knows its own error."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit._math.ranks import interpolate, rank_of
from sklearn_normkit._math.summary import concatenate

# A channel grows to MOST_KNOTS of 40 bytes, and is then pruned to about KNOTS. The room
# between them lets many small batches share the cost of one pruning.
KNOTS = 1024
MOST_KNOTS = 1536
# In pruning, what an error of the estimate costs beside as much guaranteed gap.
_FIDELITY = 120
# Knots merged at once, which keeps the temporaries in cache.
_STRIP = 1 << 17


class Quantiles(NamedTuple):
    """Some of each channel's values, its knots, with bounds on their ranks.

    This is Greenwald and Khanna's summary (2001), weighted as by Chen and Guestrin
    (2016), with an estimate between the bounds. The first three fields have shape
    (channels,) and the rest (channels, knots). Knots are distinct and sorted, and
    include the extremes. Each row ends in one or more fillers, at infinity.
    """

    weight: np.ndarray
    unit: np.ndarray
    """The weight that counts as 1 in the fields below: see ``ranks``."""
    slack: np.ndarray
    """The most weight that may lie between two knots: 0 while every value is one."""
    value: np.ndarray
    own: np.ndarray
    """The weight known to be at this value."""
    below: np.ndarray
    """The estimated weight of smaller values."""
    over: np.ndarray
    """The smaller values weigh at most ``below + over``."""
    under: np.ndarray
    """With this value they weigh at least ``below + own - under``."""

    @classmethod
    def empty(cls, channels: int, knots: int = 0) -> Self:
        shape = (channels, knots + 1)
        return cls(
            *(np.zeros(channels), np.ones(channels), np.zeros(channels)),
            *(np.full(shape, np.inf), *(np.zeros(shape) for _ in range(4))),
        )

    @classmethod
    def from_ranks(
        cls, value: np.ndarray, below: np.ndarray, upto: np.ndarray, unit: np.ndarray
    ) -> Self:
        """From sorted rows of values that span each channel, and the weight below and
        up to each. A value may be repeated, and one at infinity is left out."""
        keep = value < np.inf
        keep[:, 1:] &= value[:, 1:] != value[:, :-1]
        count = np.count_nonzero(keep, axis=1)
        total = upto.max(axis=1, where=keep, initial=0.0)
        new = cls.empty(len(value), count.max())
        filled = np.arange(new.value.shape[1]) < count[:, None]
        new.value[filled] = value[keep] + 0.0  # a sort leaves the sign of 0 to chance
        new.below[:] = new.own[:] = total[:, None]
        new.below[filled], new.own[filled] = below[keep], upto[keep]
        slack = (new.below[:, 1:] - new.own[:, :-1]).max(axis=1, initial=0.0)
        np.subtract(new.own, new.below, out=new.own)
        with np.errstate(over="ignore"):
            return new._replace(weight=total * unit, unit=unit, slack=slack)

    @property
    def total(self) -> np.ndarray:
        """The weight, in units."""
        return self.below[:, -1]

    @property
    def rank_error(self) -> np.ndarray:
        """e, such that ``quantile(q)`` lies between the exact ones at q - e and q + e."""
        share = (self.slack + 1) / np.maximum(self.total - 1, 1)
        return np.where(self.slack > 0, np.minimum(share, 1.0), 0.0)

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The estimates for a list of q, as (len(q), channels); NaN without data."""
        levels, total = np.asarray(q, np.float64), self.total[:, None]
        last = np.maximum(self._count() - 1, 0)[:, None]
        at = np.clip(_search(self.below, rank_of(levels, total)) - 1, 0, last)
        rows, after = np.arange(len(at))[:, None], np.minimum(at + 1, last)
        reached = self.below[rows, after]
        gap = np.maximum(reached - self.below[rows, at] - self.own[rows, at], 0.0)
        ramp = 1 + gap * (self.slack > 0)[:, None]
        low, high = self.value[rows, at], self.value[rows, after]
        return interpolate(levels, total, low, high, reached, ramp).T

    def bracket(self, rank: np.ndarray, length: np.ndarray | float = 1.0) -> np.ndarray:
        """Per channel, the nearest knots sure to enclose the values from ``rank`` to
        ``rank + length``, as two rows; or infinity, where none is."""
        rounding = 1e-9 * self.total
        low, high = ends = np.empty((2, len(rank)))
        for rows in _strips(*self.value.shape):
            part = self.take(rows)
            before = part.below + part.over <= (rank - rounding)[rows, None]
            after = part._least() >= (rank + length + rounding)[rows, None]
            before &= part.value < np.inf
            low[rows] = part.value.max(axis=1, where=before, initial=-np.inf)
            high[rows] = part.value.min(axis=1, where=after, initial=np.inf)
        return ends

    def take(self, channels: slice | np.ndarray) -> "Quantiles":
        return Quantiles(*(field[channels] for field in self))

    def merge(self, other: "Quantiles") -> "Quantiles":
        """The summary of both sets of data. Their bounds and estimates add up."""
        if other.value.shape[1] > self.value.shape[1]:
            self, other = other, self
        strips = _strips(*self.value.shape)
        if len(strips) > 1:
            return concatenate([self.take(at).merge(other.take(at)) for at in strips])
        with np.errstate(all="ignore"):
            lightest = np.minimum(self._unit_if_any(), other._unit_if_any())
            unit = np.where(lightest < np.inf, lightest, 1.0)
            # Lest ranks overflow; and what is lighter than this is lost anyway.
            unit = np.maximum(unit, np.maximum(self.weight, other.weight) * 2.0**-900)
            return self._in_units(unit)._interleaved(other._in_units(unit))._pruned()

    def _count(self) -> np.ndarray:
        """The number of knots in each channel."""
        return self.value.argmax(axis=1)

    def _least(self) -> np.ndarray:
        return self.below + self.own - self.under

    def _unit_if_any(self) -> np.ndarray:
        return np.where(self.weight > 0, self.unit, np.inf)

    def _in_units(self, unit: np.ndarray) -> "Quantiles":
        if (unit == self.unit).all():
            return self
        factor = np.where(self.weight > 0, self.unit / unit, 1.0)
        ranks = (field * factor[:, None] for field in self[4:])
        return Quantiles(self.weight, unit, self.slack * factor, self.value, *ranks)

    def _interleaved(self, other: "Quantiles") -> "Quantiles":
        """All the knots of both. Few of them being ``other``'s, and those exact, this
        costs little more than a copy."""
        channels, width = self.value.shape
        rows = np.arange(channels)[:, None]
        at = _search(self.value, other.value)
        tied = self.value[rows, at] == other.value
        real = other.value < np.inf
        # How many of our knots have each of theirs as the first one not below them.
        runs = np.diff(np.where(real, at + tied, width), prepend=0).ravel()
        if other.slack.any():
            back = np.arange(runs.size).repeat(runs).reshape(channels, width)
            ours = self._ranks_with(other, back)
        else:
            below = other.below.ravel().repeat(runs).reshape(channels, width)
            ours = (np.add(below, self.below, out=below), self.over, self.under)
        theirs = other._ranks_with(self, at + rows * width)

        added = np.count_nonzero(~tied, axis=1)
        shape = (channels, width + added.max())
        place = at + np.cumsum(~tied, axis=1) - ~tied + rows * shape[1]
        new = np.flatnonzero(~tied)
        slots = place.take(new)
        spare = np.arange(shape[1]) >= (width + added)[:, None]
        old = ~spare
        old.put(slots, False)
        fields = []
        for mine, others in zip(
            (self.value, self.own, *ours),
            (other.value, other.own, *theirs),
            strict=True,
        ):
            field = np.empty(shape)
            field[old] = mine.ravel()
            field[spare] = mine[:, -1].repeat(added.max() - added)
            field.put(slots, others.take(new))
            fields.append(field)
        fields[1].ravel()[place[tied & real]] += other.own[tied & real]
        weight, slack = self.weight + other.weight, self.slack + other.slack
        return Quantiles(weight, self.unit, slack, *fields)

    def _ranks_with(self, other: "Quantiles", at: np.ndarray) -> tuple[np.ndarray, ...]:
        """``below``, ``over`` and ``under`` of our knots once ``other`` is counted too.

        ``at`` is the flat index of its first knot that is not below each of ours.
        """
        row_starts = np.arange(0, other.value.size, other.value.shape[1])[:, None]
        before = np.maximum(at - 1, row_starts)
        low, high, below = other.value.take(before), other.value.take(at), other.below
        gap = np.maximum(
            below.take(at) - below.take(before) - other.own.take(before), 0
        )
        tied = high == self.value
        # Halves cannot overflow, and fmin turns NaN, from infinity or from 0 / 0, to 1.
        share = np.fmin(abs((high / 2 - self.value / 2) / (high / 2 - low / 2)), 1.0)
        ahead = np.where(tied, 0.0, gap * share)
        under = other.under.take(before) + (gap - ahead)
        return (
            self.below + (below.take(at) - ahead),
            self.over + other.over.take(at) + ahead,
            self.under + np.where(tied, other.under.take(at), under),
        )

    def _pruned(self) -> "Quantiles":
        """Drop knots from channels that have too many, leaving the smallest gaps.

        Going by the guaranteed gap keeps old knots, whose ranks are well known. Taking
        those nearest to a fixed grid of ranks lets the estimates drift, to 3e-3.
        """
        count = self._count()
        full = np.flatnonzero(count > MOST_KNOTS)
        if not len(full):
            knots = (np.ascontiguousarray(f[:, : count.max() + 1]) for f in self[3:])
            return Quantiles(*self[:3], *knots)
        part = self if len(full) == len(count) else self.take(full)
        least, most = part._least(), part.below + part.over
        kept = part._survivors(count[full])
        gaps = most.take(kept[:, 1:]) - least.take(kept[:, :-1])
        slack = np.maximum(gaps.max(axis=1), 1.0)
        part = Quantiles(*part[:2], slack, *(field.take(kept) for field in part[3:]))
        if len(full) == len(count):
            return part
        rest = np.flatnonzero(count <= MOST_KNOTS)
        both = concatenate([part, self.take(rest)._pruned()])
        return both.take(np.argsort(np.concatenate([full, rest])))

    def _survivors(self, count: np.ndarray) -> np.ndarray:
        """The flat indices of the knots to keep, and of a filler. Each round drops those
        whose loss costs least, but never two neighbours."""
        total = self.total[:, None]
        below, own, half = self.below / total, self.own / total, self.value / 2
        least = stretch(below + own - self.under / total)
        most = stretch(below + self.over / total)
        kept = np.arange(below.size, dtype=np.int32).reshape(below.shape)
        filler, rows = kept[:, -1:], np.arange(len(kept))
        while (crowded := count > KNOTS * 1.1).any():
            index = kept.astype(np.intp)
            x, start = half.take(index), below.take(index)
            end = start + own.take(index)
            # How far from the knot's own estimate its neighbours would interpolate.
            along = np.fmin((x[:, 1:-1] - x[:, :-2]) / (x[:, 2:] - x[:, :-2]), 1.0)
            guess = end[:, :-2] + along * (start[:, 2:] - end[:, :-2])
            miss = np.maximum(guess - start[:, 1:-1], end[:, 1:-1] - guess)
            gap = most.take(index)[:, 2:] - least.take(index)[:, :-2]
            cost = (gap + _FIDELITY * miss).astype(np.float32)
            cost[np.arange(cost.shape[1]) >= count[:, None] - 2] = np.inf
            limit = np.sort(cost)[rows, np.maximum(count - KNOTS - 1, 0)]
            cheap = np.zeros(kept.shape, bool)
            cheap[:, 1:-1] = cost <= np.where(crowded, limit, -np.inf)[:, None]
            cheap[:, 1:-1:2] &= ~(cheap[:, :-2:2] | cheap[:, 2::2])
            count = count - np.count_nonzero(cheap, axis=1)
            kept = np.sort(np.maximum(kept, cheap * filler))[:, : count.max() + 1]
        return kept


def stretch(share: np.ndarray) -> np.ndarray:
    """The scale on which knots are spaced evenly, from -1 to 1. It crowds them into the
    tails, where values are far apart and interpolate badly."""
    share = np.clip(share, 0.0, 1.0)
    return np.sqrt(share) - np.sqrt(1 - share)


def even_shares(count: int) -> np.ndarray:
    """The shares of the weight, from 0 to 1, that ``stretch`` spaces evenly."""
    even = np.linspace(-1, 1, count)
    return (1 + even * np.sqrt(2 - even * even)) / 2


def _search(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """``np.searchsorted``, row by row."""
    if rows.shape[1] * keys.shape[1] <= 256:
        return np.count_nonzero(rows[:, None, :] < keys[:, :, None], axis=2)
    return np.array(list(map(np.ndarray.searchsorted, rows, keys)))


def _strips(channels: int, width: int) -> list[slice]:
    step = max(_STRIP // width, 1)
    return [slice(at, at + step) for at in range(0, channels, step)]
