"""The rule of a built-in strategy as plain data, and the exact map that it gives.

A strategy declares its rule once. This file applies it to summaries on the host, and
``_plain_form/sample_maps.py`` applies it to each sample inside an export.
"""

from typing import Literal, NamedTuple

import numpy as np

from sklearn_normkit._math import Affine, Frame
from sklearn_normkit._math.ranks import are_close
from sklearn_normkit.scalers._spread import Divisor
from sklearn_normkit.scalers._statistics import (
    ExtremaStatistics,
    Floats,
    MomentStatistics,
    QuantileStatistics,
)

AnyStatistics = MomentStatistics | ExtremaStatistics | QuantileStatistics


class ScalingRule(NamedTuple):
    """Which statistic is subtracted from each channel, and which divides it."""

    center: Literal["mean", "median", "low", "zero"]
    """The center "low" is the lower end of the spread "range"."""
    spread: Literal["std", "range", "interquantile", "magnitude", "none"]
    """A "range" runs from the minimum to the maximum, or between the two ``levels``.
    Where those quantiles are equal, a "range" falls back on the minimum and maximum,
    and an "interquantile" spread on the median distance from the median."""
    floor: float
    """The least divisor, which is the strategy's ``min_divisor``."""
    target: tuple[float, float] | None = None
    """Where the two ends of a "range" land."""
    levels: tuple[float, float] | None = None
    """The two quantiles, from 0 to 1, between which the spread is measured."""
    ddof: float = 0
    normal_range: float = 1.0
    """An "interquantile" spread is divided by this, to give normal data variance 1."""


def affine_by_rule(rule: ScalingRule, stats: AnyStatistics) -> Affine:
    """Return the map that the rule makes of each channel's statistics."""
    if isinstance(stats, MomentStatistics):
        # A RobustStrategy from from_stats keeps its center and spread as moments too.
        center = stats.mean
        spread = stats._spread(*stats._variance(rule.ddof))
        divisor = stats._spread_rule.divisor(spread)
    elif rule.spread == "range":
        return _range_to_target(rule, stats)
    elif isinstance(stats, ExtremaStatistics):
        magnitude = largest_magnitude(stats)
        center = np.zeros_like(magnitude)
        divisor = stats._spread_rule.divisor(_without_exponent(magnitude))
    else:
        center, divisor = _median_and_divisor(rule, stats)

    if rule.spread == "none":
        divisor = _without_exponent(stats._where_known(np.ones_like(center)))
    origin = 0.0 if rule.center == "zero" else center
    return Affine.of(Frame.around(origin, *divisor), Frame(), len(center))


def largest_magnitude(stats: ExtremaStatistics) -> Floats:
    return np.maximum(np.abs(stats.min), np.abs(stats.max))


def range_ends(
    rule: ScalingRule, stats: ExtremaStatistics | QuantileStatistics
) -> tuple[Floats, Floats]:
    """Return the two values of each channel that land on the ends of the target."""
    if isinstance(stats, ExtremaStatistics):
        return stats.min, stats.max
    assert rule.levels is not None
    low, high = stats.quantile(rule.levels)
    collapsed = are_close(low, high)
    if not np.count_nonzero(collapsed):
        return low, high

    minimum, maximum = stats.quantile([0.0, 1.0])
    use_extrema = collapsed & ~are_close(minimum, maximum)
    # A channel that is constant but for rounding gets a range of exactly 0.
    high = np.where(collapsed, low, high)
    return np.where(use_extrema, minimum, low), np.where(use_extrema, maximum, high)


def _range_to_target(
    rule: ScalingRule, stats: ExtremaStatistics | QuantileStatistics
) -> Affine:
    """Return the map that takes each channel's range exactly onto the target."""
    assert rule.target is not None
    low, high = range_ends(rule, stats)
    source = Frame.between(low, high)
    spread = _without_exponent(high - low)
    too_narrow = stats._spread_rule.replaces(spread)
    if np.count_nonzero(too_narrow):
        widened = Frame.around(low, *stats._spread_rule.divisor(spread))
        field_pairs = zip(widened, source, strict=True)
        source = Frame(*(np.where(too_narrow, *pair) for pair in field_pairs))
    return Affine.of(source, Frame.between(*rule.target), len(low), rule.target)


def _median_and_divisor(
    rule: ScalingRule, stats: QuantileStatistics
) -> tuple[Floats, Divisor]:
    """Return each channel's median, and its interquantile spread as a divisor."""
    levels = rule.levels or (0.5, 0.5)
    # Quantiles that are asked for together share one pass over the data.
    low, high, median = stats.quantile([*levels, 0.5])
    # A difference that could overflow is taken in units of 2**64.
    exponent = np.where(high - low > 2.0**900, 64, 0)
    width = np.ldexp(high, -exponent) - np.ldexp(low, -exponent)

    collapsed = are_close(low, high)
    if rule.spread != "none" and np.count_nonzero(collapsed):
        distance = stats._median_distance(median, collapsed)
        width = np.where(collapsed, distance.width, width)
        exponent = np.where(collapsed, distance.exponent, exponent)
    spread = Divisor(width / rule.normal_range, exponent)
    return median, stats._spread_rule.divisor(spread, default=1 / rule.normal_range)


def _without_exponent(width: Floats) -> Divisor:
    return Divisor(width, np.zeros(len(width), int))
