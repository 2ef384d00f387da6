"""Each built-in strategy's center and divisor, for every series of a tensor at once.

The series lie along the last axis. Nothing here is wider than the input, so a center
comes in two parts: a number among the series' own, and the little that it is off by.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from sklearn_normkit._math.ranks import CLOSE
from sklearn_normkit.scalers import (
    MaxAbsStrategy,
    MinMaxStrategy,
    RobustStrategy,
    StandardizeStrategy,
    Strategy,
)
from sklearn_normkit.scalers._minmax import shares_of
from sklearn_normkit.scalers._statistics import _NOISE

Level = tuple[int, int]
"""A quantile's level as a fraction, since float32 would round its rank."""


class Ruler(NamedTuple):
    """A value x sits at ``(x - origin - rest) / width``."""

    origin: Tensor
    rest: Tensor
    width: Tensor


class Series(NamedTuple):
    values: Tensor
    present: Tensor

    def length(self) -> Tensor:
        return self.present.sum(-1)

    def total(self, terms: Tensor) -> Tensor:
        return torch.where(self.present, terms, 0.0).sum(-1)

    def extrema(self) -> tuple[Tensor, Tensor]:
        low = torch.where(self.present, self.values, math.inf).amin(-1)
        return low, torch.where(self.present, self.values, -math.inf).amax(-1)

    def quantiles(self, levels: tuple[Level, ...]) -> list[tuple[Tensor, Tensor]]:
        """Each as the value at or below it, and what that falls short by."""
        ordered = torch.where(self.present, self.values, math.inf).sort(-1).values
        last, found = (self.length() - 1).clamp(min=0)[..., None], []
        for top, bottom in levels:
            at = torch.div(last * top, bottom, rounding_mode="floor")
            share = (last * top - at * bottom).to(ordered.dtype) / bottom
            low = ordered.gather(-1, at)
            high = ordered.gather(-1, torch.minimum(at + 1, last))
            found.append((low[..., 0], ((high - low) * share)[..., 0]))
        return found

    def median_distance(self, center: tuple[Tensor, Tensor]) -> Tensor:
        """Among the values that differ from the center; 0 if none does."""
        origin, rest = center[0][..., None], center[1][..., None]
        distance = (self.values - origin - rest).abs()
        differs = distance > CLOSE * origin.abs()
        others = Series(distance, self.present & differs)
        low, excess = others.quantiles(((1, 2),))[0]
        return torch.where(others.length() > 0, low + excess, 0.0)


@dataclass(frozen=True)
class Moments:
    centered: bool
    scaled: bool
    ddof: float
    floor: float

    def __call__(self, series: Series) -> Ruler:
        (low, high), x = series.extrema(), series.values
        count = series.length().to(x.dtype)
        # Dividing first keeps sums and squares within the range of the dtype.
        origin = series.total(x / count[..., None]).clamp(low, high)
        size = torch.where(high > low, high - low, 1.0)
        deviation = (x - origin[..., None]) / size[..., None]
        rest = series.total(deviation) / count
        squares = series.total((deviation - rest[..., None]).square())
        std = torch.where(count > self.ddof, squares / (count - self.ddof), 0.0)
        std = std.sqrt() * size
        if not self.floor:
            std = torch.where(std <= float(_NOISE) * origin.abs(), 0.0, std)
        width = _divisor(std, self.floor) if self.scaled else torch.ones_like(std)
        if not self.centered:
            return _uncentered(width)
        return Ruler(origin, rest * size, width)


@dataclass(frozen=True)
class Ends:
    levels: tuple[Level, ...] | None
    floor: float

    def __call__(self, series: Series) -> Ruler:
        if self.levels is None:
            low, high = series.extrema()
            return Ruler(low, torch.zeros_like(low), _divisor(high - low, self.floor))
        first, second = series.quantiles(self.levels)
        equal, (low, high) = _are_close(first, second), series.extrema()
        zero = torch.zeros_like(low)
        whole = equal & ~_are_close((low, zero), (high, zero))
        width = torch.where(equal, 0.0, _between(first, second))
        return Ruler(
            torch.where(whole, low, first[0]),
            torch.where(whole, 0.0, first[1]),
            _divisor(torch.where(whole, high - low, width), self.floor),
        )


@dataclass(frozen=True)
class Magnitude:
    floor: float

    def __call__(self, series: Series) -> Ruler:
        low, high = series.extrema()
        return _uncentered(_divisor(torch.maximum(-low, high), self.floor))


@dataclass(frozen=True)
class Middle:
    centered: bool
    levels: tuple[Level, ...] | None
    normal_range: float
    floor: float

    def __call__(self, series: Series) -> Ruler:
        median, *ends = series.quantiles(((1, 2), *(self.levels or ())))
        width = torch.ones_like(median[0])
        if ends:
            distance = series.median_distance(median)
            width = torch.where(_are_close(*ends), distance, _between(*ends))
            width = width if self.floor else _divisor(width, 0.0)
            width = (width / self.normal_range).clamp(min=self.floor)
        return Ruler(*median, width) if self.centered else _uncentered(width)


Measure = Moments | Ends | Magnitude | Middle


def measure_of(strategy: Strategy) -> Measure | None:
    """None unless the strategy is built in."""
    floor = float(strategy.min_divisor)
    if isinstance(strategy, StandardizeStrategy):
        centered, scaled = bool(strategy.with_mean), bool(strategy.with_std)
        return Moments(centered, scaled, float(strategy.ddof), floor)
    if isinstance(strategy, MinMaxStrategy):
        ends = strategy.quantile_range
        return Ends(None if ends is None else _levels(ends), floor)
    if isinstance(strategy, RobustStrategy):
        levels = _levels(strategy.quantile_range) if strategy.with_scaling else None
        normal_range = 1.0
        if strategy.unit_variance and strategy.with_scaling:
            normal_range = float(np.ptp(ndtri(shares_of(strategy.quantile_range))))
        return Middle(bool(strategy.with_centering), levels, normal_range, floor)
    return Magnitude(floor) if isinstance(strategy, MaxAbsStrategy) else None


def _levels(percentiles: tuple[float, float]) -> tuple[Level, ...]:
    shares = map(Fraction, shares_of(percentiles))
    return tuple(q.limit_denominator(2**31).as_integer_ratio() for q in shares)


def _between(low: tuple[Tensor, Tensor], high: tuple[Tensor, Tensor]) -> Tensor:
    return (high[0] - low[0]) + (high[1] - low[1])


def _are_close(low: tuple[Tensor, Tensor], high: tuple[Tensor, Tensor]) -> Tensor:
    return _between(low, high) <= CLOSE * torch.maximum(low[0].abs(), high[0].abs())


def _divisor(spread: Tensor, floor: float) -> Tensor:
    return spread.clamp(min=floor) if floor else torch.where(spread <= 0, 1.0, spread)


def _uncentered(width: Tensor) -> Ruler:
    return Ruler(torch.zeros_like(width), torch.zeros_like(width), width)
