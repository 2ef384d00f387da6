"""The rule for quantiles, weighted or not, applied to sorted values.

With W the total weight and u the smaller of 1 and the least positive weight, quantile q
is the mean of the step quantile function from q(W - u) to q(W - u) + u. Ranks are
counted in units of u, so that stretch is one unit long and covers at most two values.
Equal weights up to 1 then become exact ones, and give the bits of ``np.quantile``.
"""

import numpy as np
from numpy.typing import ArrayLike

CLOSE = 16 * float(np.finfo(np.float64).eps)
"""Numbers within this share of their size count as equal when a spread is sought among
quantiles, since they differ only by rounding."""


@np.errstate(over="ignore", invalid="ignore")
def are_close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(a - b) <= CLOSE * np.maximum(np.abs(a), np.abs(b)))


def rank_unit(lightest: ArrayLike, heaviest: ArrayLike) -> np.ndarray:
    """u; or, lest ranks overflow, a weight that is lost beside ``heaviest`` anyway."""
    return np.asarray(np.maximum(np.minimum(lightest, 1.0), np.ldexp(heaviest, -60)))


def rank_of(q: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Where the stretch of quantile q begins. No rounding can move the two ends."""
    return np.where(q == 0, -np.inf, np.where(q == 1, np.inf, q * (total - 1)))


@np.errstate(all="ignore")
def interpolate(
    q: np.ndarray,
    total: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    reached: np.ndarray,
    ramp: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Quantile q, where ``low`` gives way to ``high`` over the ``ramp`` ranks before
    ``reached``."""
    rank = rank_of(q, total)
    # From 2**53 on, subtracting one unit does nothing, so it is done last.
    past = np.where(total < 2**53, rank - (reached - ramp), rank - reached + ramp - q)
    share = np.clip(past / ramp, 0.0, 1.0)
    scale = np.where(np.isinf(high - low), 2.0, 1.0)
    low, high = low / scale, high / scale
    step = high - low
    found = np.where(share < 0.5, low + step * share, high - step * (1 - share))
    return np.asarray(scale * found)


def segment_quantiles(
    values: np.ndarray,
    starts: np.ndarray,
    q: ArrayLike,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The exact quantiles of each segment, in shape (len(q), segments).

    ``values`` are sorted within consecutive segments, which begin at ``starts``, and
    hold no NaN. A segment without entries, or without weight, gives NaN.
    """
    levels = np.asarray(q, np.float64)[:, None]
    bounds = np.append(starts, len(values)).astype(np.intp)
    if weights is not None:
        counted = np.flatnonzero(weights > 0)
        values, weights = values[counted], weights[counted].astype(np.float64)
        bounds = np.searchsorted(counted, bounds)
    result = np.full((len(levels), len(starts)), np.nan)
    filled = np.flatnonzero(np.diff(bounds))
    first, last = bounds[filled], bounds[filled + 1] - 1
    lengths = last - first + 1
    if weights is None:
        total = lengths.astype(np.float64)
        at = first + (levels * (total - 1)).astype(np.intp)
        reached = at - first + 1.0
    else:
        ends = (end.reduceat(weights, first) for end in (np.minimum, np.maximum))
        upto = running_sums(weights / rank_unit(*ends).repeat(lengths), lengths)
        total = upto[last]
        at = first_reaching(upto, first, last, rank_of(levels, total))
        reached = upto[at]
    low, high = (values[i].astype(np.float64) for i in (at, np.minimum(at + 1, last)))
    result[:, filled] = interpolate(levels, total, low, high, reached)
    return result


def running_sums(weights: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The cumulative sums within consecutive segments, written over ``weights``.

    In one sum over everything, a heavy segment would round away the light ones.
    """
    place = np.arange(len(weights)) - (lengths.cumsum() - lengths).repeat(lengths)
    for doubling in range(int(lengths.max(initial=1) - 1).bit_length()):
        step = 1 << doubling
        weights[step:] += weights[:-step] * (place[step:] >= step)
    return weights


def first_reaching(
    upto: np.ndarray, first: np.ndarray, last: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """The first index from ``first`` where ``upto`` reaches ``rank``, or ``last``."""
    at = np.broadcast_to(first, rank.shape)
    for halving in reversed(range(int((last - first).max(initial=0)).bit_length())):
        ahead = np.minimum(at + (1 << halving), last)
        at = np.where(upto[ahead - 1] < rank, ahead, at)
    return at
