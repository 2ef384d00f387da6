"""The knots of a summary, and their merging. _knots.pxi takes the same steps faster.

Knots are an array of shape (channels, 5, width). They are distinct and sorted, and
include the extremes. Each channel ends in one or more fillers, at infinity.
"""

import numpy as np

from sklearn_normkit._engines import compiled
from sklearn_normkit._math.summary import write_padded

VALUE, OWN, BELOW, OVER, UNDER = range(5)
"""A knot has a value, the weight known to be at it, and the estimated weight below it.
Smaller values weigh at most ``below + over``; with the knot's own, they weigh at least
``below + own - under``."""

# A channel grows to MOST_KNOTS, and is then pruned to about KNOTS. The room between
# them is a buffer, which lets many small batches share the cost of one pruning.
KNOTS = 1024
MOST_KNOTS = 1536
_ENOUGH_KNOTS = 1126
# In pruning, what an error of the estimate costs beside as much guaranteed gap.
_FIDELITY = 120

# A batch's knots are spaced by rank, and then the few worst gaps are cut up.
WORST, CUTS = 16, 7
_EVEN = np.linspace(-1, 1, KNOTS - WORST * CUTS)
SHARES = (1 + _EVEN * np.sqrt(2 - _EVEN * _EVEN)) / 2
"""The shares of the weight, from 0 to 1, that ``_stretch`` spaces evenly."""


def fillers(total: np.ndarray, width: int) -> np.ndarray:
    """No knots, for channels of this weight."""
    knots = np.zeros((len(total), 5, width))
    knots[:, VALUE], knots[:, BELOW] = np.inf, total[:, None]
    return knots


def count(knots: np.ndarray) -> np.ndarray:
    return search(knots, VALUE, np.full((len(knots), 1), np.inf))[:, 0]


def trimmed(knots: np.ndarray) -> np.ndarray:
    """Without the fillers that no channel needs."""
    return np.ascontiguousarray(knots[..., : count(knots).max() + 1])


def search(knots: np.ndarray, field: int, keys: np.ndarray) -> np.ndarray:
    """``np.searchsorted`` in one field, with a row of keys for each channel."""
    if compiled.kernels is None:
        return np.array(list(map(np.searchsorted, knots[:, field], keys)))
    found = np.empty(keys.shape, np.intp)
    compiled.kernels.search(knots, field, keys, found)
    return found


def merge(
    first: np.ndarray, slack: np.ndarray, second: np.ndarray, other_slack: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The knots and the slack of both sets of data, which are in the same units."""
    width = min((count(first) + count(second)).max(), MOST_KNOTS) + 1
    knots, new_slack = np.empty((len(first), 5, width)), slack + other_slack
    if compiled.kernels is not None:
        scratch = np.empty((5, first.shape[2] + second.shape[2]))
        compiled.kernels.merge_knots(
            first, slack, second, other_slack, scratch, knots, new_slack
        )
        return knots, new_slack
    for at, (a, b) in enumerate(zip(first, second, strict=True)):
        both = np.hstack([_beside(a, b, other_slack[at]), _beside(b, a, slack[at])])
        both = both[:, np.unique(both[VALUE], return_index=True)[1]]
        if both.shape[1] > MOST_KNOTS + 1:
            both, new_slack[at] = _pruned(both)
        write_padded(knots[at], both)
    return knots, new_slack


@np.errstate(all="ignore")
def _beside(ours: np.ndarray, theirs: np.ndarray, their_slack: float) -> np.ndarray:
    """One channel's knots, once the weight of other data is counted too."""
    at = theirs[VALUE].searchsorted(ours[VALUE])
    low, high = theirs[:, np.maximum(at - 1, 0)], theirs[:, at]
    gap = np.maximum(high[BELOW] - low[BELOW] - low[OWN], 0) * (their_slack > 0)
    # Halves cannot overflow, and fmin turns NaN, from infinity or from 0 / 0, into 1.
    end = high[VALUE] / 2
    ahead = gap * np.fmin((end - ours[VALUE] / 2) / (end - low[VALUE] / 2), 1)
    tied = high[VALUE] == ours[VALUE]
    ahead[tied] = high[VALUE] = 0
    high[OWN] *= tied
    high[BELOW] -= ahead
    high[UNDER] = np.where(tied, high[UNDER], low[UNDER] + (gap - ahead))
    high += ours
    high[OVER] += ahead
    return high


@np.errstate(all="ignore")
def _pruned(knots: np.ndarray) -> tuple[np.ndarray, float]:
    """The knots of one channel whose loss would cost most, and their slack. Each round
    drops the cheapest, but never two neighbours.

    Going by the guaranteed gap keeps old knots, whose ranks are well known. Taking
    those nearest to a fixed grid of ranks lets the estimates drift, to 3e-3.
    """
    own, start, over, under = knots[OWN:, :-1] / knots[BELOW, -1]
    half, end = knots[VALUE, :-1] / 2, start + own
    fields = np.array([half, start, end, _stretch(end - under), _stretch(start + over)])
    kept = np.arange(len(half))
    while len(kept) > _ENOUGH_KNOTS:
        x, start, end, least, most = fields[:, kept]
        # How far from the knot's own estimate its neighbours would interpolate.
        along = np.fmin((x[1:-1] - x[:-2]) / (x[2:] - x[:-2]), 1.0)
        guess = end[:-2] + along * (start[2:] - end[:-2])
        miss = np.maximum(guess - start[1:-1], end[1:-1] - guess)
        cost = (most[2:] - least[:-2] + _FIDELITY * miss).astype(np.float32)
        place = len(kept) - KNOTS - 1
        cheap = np.pad(~(cost > np.partition(cost, place)[place]), 1)
        cheap[1:-1:2] &= ~(cheap[:-2:2] | cheap[2::2])
        kept = kept[~cheap]
    _, own, below, over, under = knots = knots[:, np.append(kept, -1)]
    return knots, ((below + over)[1:] - (below + own - under)[:-1]).max(initial=1.0)


def _stretch(share: np.ndarray) -> np.ndarray:
    """The scale on which knots are spaced evenly, from -1 to 1. It crowds them into the
    tails, where values are far apart and interpolate badly."""
    share = np.clip(share, 0.0, 1.0)
    return np.asarray(np.sqrt(share) - np.sqrt(1 - share))
