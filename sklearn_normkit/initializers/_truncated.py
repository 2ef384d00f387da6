"""The standard normal distribution, restricted to an interval."""

import math
from functools import lru_cache

import numpy as np

from sklearn_normkit.initializers._sampling import RandomSource

# Plain normal draws are proposed if more than this share of them is in the interval.
_MIN_MASS_FOR_NORMAL_PROPOSALS = 0.3
_N_QUADRATURE_NODES = 64


def draw_truncated_normal(
    source: RandomSource, size: int, lower: float, upper: float
) -> np.ndarray:
    """Return ``size`` standard normal draws that lie from ``lower`` to ``upper``.

    The method is rejection sampling, which is exact. Over a quarter of the proposals
    are accepted, whatever the interval.
    """
    if -lower > upper:
        # The exponential proposal needs an interval that lies mostly above 0.
        return -draw_truncated_normal(source, size, -upper, -lower)

    # This is the probability that a standard normal draw is in the interval. If it is
    # low, plain normal proposals would be rejected too often.
    mass = (math.erf(upper / math.sqrt(2)) - math.erf(lower / math.sqrt(2))) / 2
    if mass > _MIN_MASS_FOR_NORMAL_PROPOSALS:
        propose = _propose_normal
    else:
        propose = _propose_exponential

    values, rejected = propose(source, lower, upper, size)
    unfilled = np.flatnonzero(rejected)
    while unfilled.size:
        # Some will be rejected again, so an eighth more are proposed. That saves passes
        # of this loop, whose overhead costs more than a few hundred draws.
        n_proposals = unfilled.size + unfilled.size // 8 + 4
        proposals, rejected = propose(source, lower, upper, n_proposals)
        accepted = proposals[~rejected][: unfilled.size]
        values[unfilled[: accepted.size]] = accepted
        unfilled = unfilled[accepted.size :]
    return values


def _propose_normal(
    source: RandomSource, lower: float, upper: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal draws, and a mask of those that are outside the bounds."""
    values = source.normal(size)
    rejected = (values < lower) | (values > upper)
    return values, rejected


def _propose_exponential(
    source: RandomSource, lower: float, upper: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return exponential draws between the bounds, and a mask of those to reject.

    The draws that are not rejected follow the truncated standard normal distribution.
    This is the method of Robert (1995), but the exponential is cut at ``upper``, so
    that a narrow interval costs no more than a tail.
    """
    # Robert's best rate is (lower + sqrt(lower**2 + 4)) / 2. This is close to it: equal
    # at lower=0, and the same in the limit of a large lower.
    rate = max(lower, 1.0)
    # Uniform draws go through the inverse CDF of the exponential that starts at lower
    # and is cut at upper. negated_mass is minus its uncut probability up to upper.
    negated_mass = math.expm1(-rate * (upper - lower))
    values = lower - np.log1p(negated_mass * source.uniform(size)) / rate
    # This is the normal density divided by the exponential one, scaled to peak at 1.
    acceptance_probability = np.exp(-((values - rate) ** 2) / 2)
    rejected = source.uniform(size) > acceptance_probability
    return values, rejected


@lru_cache(maxsize=64)
def truncated_std(lower: float, upper: float) -> float:
    """Return the standard deviation of a standard normal cut at two bounds.

    The closed form loses all its digits in a tail or in a narrow interval, so this
    integrates numerically, by Gauss-Legendre quadrature.
    """
    if -lower > upper:
        # The mirrored interval has the same deviation, and lies mostly above 0.
        lower, upper = -upper, -lower

    # At an offset t from the mode, the density is exp(-t * (t / 2 + mode)) of its peak.
    # That is at most exp(-50) at t = 10, and at t = 50 / mode, so the integral stops at
    # the nearer of the two.
    mode = max(lower, 0.0)
    max_offset = 50 / max(mode, 5.0)
    start = max(lower - mode, -max_offset)
    end = min(upper - mode, max_offset)

    nodes, node_weights = np.polynomial.legendre.leggauss(_N_QUADRATURE_NODES)
    offsets = start + (end - start) * (nodes + 1) / 2
    density_over_peak = np.exp(-offsets * (offsets / 2 + mode))
    weights = node_weights * density_over_peak

    # The nodes span [-1, 1], so their deviation is scaled by half the real width.
    deviations = nodes - np.average(nodes, weights=weights)
    return (end - start) / 2 * math.sqrt(np.average(deviations**2, weights=weights))
