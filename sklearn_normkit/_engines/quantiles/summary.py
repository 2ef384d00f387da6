"""A bounded summary of each channel's distribution, which knows its own error."""

from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit._engines.quantiles import knots as _knots
from sklearn_normkit._engines.quantiles.knots import BELOW, OVER, OWN, UNDER, VALUE
from sklearn_normkit._math.ranks import interpolate, rank_of
from sklearn_normkit._math.summary import take

# Channels queried at once, which bounds the temporaries.
_STRIP = 1 << 13


class Quantiles(NamedTuple):
    """Some of each channel's values, its knots, with bounds on their ranks.

    This is Greenwald and Khanna's summary (2001), weighted as by Chen and Guestrin
    (2016), with an estimate between the bounds.
    """

    weight: np.ndarray
    unit: np.ndarray
    """The weight that counts as 1 in the fields below: see ``ranks``."""
    slack: np.ndarray
    """The most weight that may lie between two knots: 0 while every value is one."""
    knots: np.ndarray

    @classmethod
    def empty(cls, channels: int) -> Self:
        zeros = np.zeros(channels)
        return cls(zeros, np.ones(channels), zeros.copy(), _knots.fillers(zeros, 1))

    @classmethod
    def of(cls, knots: np.ndarray, unit: np.ndarray, slack: np.ndarray) -> Self:
        with np.errstate(over="ignore"):
            return cls(knots[:, BELOW, -1] * unit, unit, slack, _knots.trimmed(knots))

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
        knots = _knots.fillers(total, count.max() + 1)
        filled = np.arange(knots.shape[2]) < count[:, None]
        starts, ends = knots[:, BELOW], knots[:, BELOW].copy()
        knots[:, VALUE][filled] = value[keep] + 0.0  # a sort leaves 0's sign to chance
        starts[filled], ends[filled] = below[keep], upto[keep]
        knots[:, OWN] = ends - starts
        slack = (starts[:, 1:] - ends[:, :-1]).max(axis=1, initial=0.0)
        return cls.of(knots, unit, slack)

    @property
    def total(self) -> np.ndarray:
        """The weight, in units."""
        return self.knots[:, BELOW, -1]

    @property
    def rank_error(self) -> np.ndarray:
        """e, such that quantile q lies between the exact ones at q - e and q + e."""
        share = (self.slack + 1) / np.maximum(self.total - 1, 1)
        return np.where(self.slack > 0, np.minimum(share, 1.0), 0.0)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        """The estimates, as (len(levels), channels); NaN without data."""
        if len(self.weight) > _STRIP:
            strips = (
                slice(at, at + _STRIP) for at in range(0, len(self.weight), _STRIP)
            )
            return np.hstack([take(self, strip).quantile(levels) for strip in strips])
        knots, total = self.knots, self.total[:, None]
        last = np.maximum(_knots.count(knots) - 1, 0)[:, None]
        after = _knots.search(knots, BELOW, rank_of(levels, total))
        at, rows = np.minimum(np.maximum(after - 1, 0), last), np.arange(len(knots))
        low = knots[rows[:, None], :OVER, at].T
        high = knots[rows[:, None], :OVER, np.minimum(at + 1, last)].T
        ramp = 1 + np.maximum(high[BELOW] - low[BELOW] - low[OWN], 0) * (self.slack > 0)
        ends = np.array([low[VALUE], high[VALUE]])
        q, reached = levels[:, None], high[BELOW]
        found = interpolate(q, self.total, ends[0], ends[1], reached, ramp)
        # What was dropped between whole numbers is most likely whole too, and repeated.
        # Landing on it halves the rank error.
        whole = (ends == np.rint(ends)).all(axis=0) & (ramp > 1)
        return np.where(whole, np.rint(found), found)

    def bracket(self, rank: np.ndarray, length: np.ndarray | float = 1.0) -> np.ndarray:
        """Per channel, the nearest knots sure to enclose the values from ``rank`` to
        ``rank + length``, as two rows; or infinity, where none is."""
        knots, rows = self.knots, np.arange(len(rank))
        rounding = 1e-9 * self.total
        start, end = rank - rounding, rank + length + rounding
        # The estimates lie within the bounds, so the walks from them are short.
        low, high = _knots.search(knots, BELOW, np.column_stack([rank, end])).T
        count = _knots.count(knots)
        low, high = np.minimum(low, count - 1), np.clip(high - 1, 0, count)
        while (unsure := (low >= 0) & (self._most(low) > start)).any():
            low = low - unsure
        while (unsure := (high < count) & (self._least(high) < end)).any():
            high = high + unsure
        lowest = np.where(low < 0, -np.inf, knots[rows, VALUE, low])
        return np.array([lowest, knots[rows, VALUE, high]])

    def merge(self, other: "Quantiles") -> "Quantiles":
        """The summary of both sets of data. Their bounds and estimates add up."""
        with np.errstate(all="ignore"):
            weight, unit = self.weight + other.weight, self.unit
            if np.count_nonzero(unit != other.unit):
                unit = np.minimum(self._unit_if_any(), other._unit_if_any())
                # Lest ranks overflow; and what is lighter than this is lost anyway.
                least = np.nan_to_num(weight) * 2.0**-900
                unit = np.maximum(np.where(unit < np.inf, unit, 1.0), least)
            knots, slack = _knots.merge(*self._in(unit), *other._in(unit))
        return Quantiles(weight, unit, slack, knots)

    def _most(self, at: np.ndarray) -> np.ndarray:
        knot = self.knots[np.arange(len(at)), :, at].T
        return np.asarray(knot[BELOW] + knot[OVER])

    def _least(self, at: np.ndarray) -> np.ndarray:
        knot = self.knots[np.arange(len(at)), :, at].T
        return np.asarray(knot[BELOW] + knot[OWN] - knot[UNDER])

    def _unit_if_any(self) -> np.ndarray:
        return np.where(self.weight > 0, self.unit, np.inf)

    def _in(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knots and the slack in another unit."""
        factor = np.where(self.weight > 0, self.unit / unit, 1.0)
        if not np.count_nonzero(factor != 1):
            return self.knots, self.slack
        knots = self.knots.copy()
        knots[:, OWN:] *= factor[:, None, None]
        return knots, self.slack * factor
