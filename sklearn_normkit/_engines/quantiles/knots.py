"""The knots of a quantile summary, and their merging.

A knot is one of a channel's values, with what is known of its rank. Knots are held in
an array of shape (channels, 5 fields, width). They are distinct and sorted, and include
the extremes. Each channel ends in one or more fillers, sentinels that lie at infinity
and have the whole weight below them. A channel's slack is the most weight that may lie
between two neighbouring knots. The kernels take the same steps as the functions here,
but faster.
"""

import numpy as np

from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._math.summary import write_padded

FIELDS = 5
VALUE, OWN, BELOW, OVER, UNDER = range(FIELDS)
"""A knot has a value, the weight known to be at it, and the estimated weight below it.
Smaller values weigh at most ``below + over``; with the knot's own, they weigh at least
``below + own - under``."""

# A channel grows to MOST_KNOTS, and is then pruned to about KNOTS. The room between
# them is a buffer, which lets many small batches share the cost of one pruning.
KNOTS = 1024
MOST_KNOTS = 1536
_MOST_KNOTS_AFTER_PRUNING = 1126
# In pruning, an error of the estimate costs this many times as much as a guaranteed
# gap.
_ESTIMATE_ERROR_COST = 120

# A batch's knots are spaced by rank, and then the few worst gaps are cut up.
WORST_GAPS = 16
CUTS_PER_GAP = 7
_EVEN = np.linspace(-1, 1, KNOTS - WORST_GAPS * CUTS_PER_GAP)
SHARES = (1 + _EVEN * np.sqrt(2 - _EVEN * _EVEN)) / 2
"""The shares of the weight, from 0 to 1, at which a batch's knots are placed. They are
evenly spaced on the scale of ``_stretch_tails``."""


def make_fillers(total: np.ndarray, width: int) -> np.ndarray:
    """Return a quantile summary's array, (channels, fields, width), of padding only.

    A padding entry (filler) has the VALUE infinity, and the channel's whole weight,
    ``total``, lies BELOW it. Its other fields are 0.
    """
    knots = np.zeros((len(total), FIELDS, width))
    knots[:, VALUE] = np.inf
    knots[:, BELOW] = total[:, None]
    return knots


def count_knots(knots: np.ndarray) -> np.ndarray:
    """Return each channel's number of knots, without the fillers at infinity."""
    return search_knots(knots, VALUE, np.full((len(knots), 1), np.inf))[:, 0]


def trim_fillers(knots: np.ndarray) -> np.ndarray:
    """Return the knots with only one filler in the channel that has the most knots."""
    return np.ascontiguousarray(knots[..., : count_knots(knots).max() + 1])


def search_knots(knots: np.ndarray, field: int, keys: np.ndarray) -> np.ndarray:
    """Return ``np.searchsorted(knots[c, field], keys[c])`` for each channel c.

    ``knots`` has the shape (channels, fields, width), and must ascend along its last
    axis in this field. ``keys`` and the result have the shape (channels, n).
    """
    if loading.kernels is None:
        return np.array(list(map(np.searchsorted, knots[:, field], keys)))
    indices = np.empty(keys.shape, np.intp)
    loading.kernels.search_knots(knots, field, keys, indices)
    return indices


def merge_knots(
    first: np.ndarray,
    first_slack: np.ndarray,
    second: np.ndarray,
    second_slack: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge two quantile summaries, and return the knots and the slack of the union.

    Knots are the sorted values that a summary keeps, with bounds on their ranks, in
    shape (channels, fields, width). A channel's slack is the most weight that may lie
    between two of its knots. Both summaries must count weight in the same units. A
    channel that ends up with more than ``MOST_KNOTS`` knots is thinned out.
    """
    # The 1 is for the sentinel at infinity that ends every channel.
    width = min((count_knots(first) + count_knots(second)).max(), MOST_KNOTS) + 1
    knots = np.empty((len(first), FIELDS, width))
    slack = first_slack + second_slack
    if loading.kernels is not None:
        scratch = np.empty((FIELDS, first.shape[2] + second.shape[2]))
        loading.kernels.merge_knots(
            first, first_slack, second, second_slack, scratch, knots, slack
        )
        return knots, slack
    # This is the same algorithm as the kernel's, for when that was not built.
    for channel, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        # Each side's knots get ranks that also count the other side's data.
        merged = np.hstack(
            [
                _add_other_ranks(ours, theirs, second_slack[channel]),
                _add_other_ranks(theirs, ours, first_slack[channel]),
            ]
        )
        # This sorts the knots, and keeps one of those that both sides have.
        _, distinct = np.unique(merged[VALUE], return_index=True)
        merged = merged[:, distinct]
        if merged.shape[1] > MOST_KNOTS + 1:
            merged, slack[channel] = _prune_knots(merged)
        write_padded(knots[channel], merged)
    return knots, slack


@np.errstate(all="ignore")
def _add_other_ranks(
    ours: np.ndarray, theirs: np.ndarray, their_slack: float
) -> np.ndarray:
    """Return the knots ``ours``, with ranks that also count the data of ``theirs``.

    Each is one channel's quantile summary, in shape (fields, knots), where a knot is a
    value that was kept from the data. Its fields are the VALUE, the weight at it (OWN),
    the estimated weight BELOW it, and how far the true rank may lie OVER or UNDER that
    estimate. ``their_slack`` is 0 if ``theirs`` holds every value of its data.
    """
    # Each of our knots lies above one of theirs, and at or below the next.
    index = theirs[VALUE].searchsorted(ours[VALUE])
    low = theirs[:, np.maximum(index - 1, 0)]
    high = theirs[:, index]
    # This is the weight of their data that lies strictly between those two knots.
    gap_weight = np.maximum(high[BELOW] - low[BELOW] - low[OWN], 0) * (their_slack > 0)
    # That weight is taken to be spread evenly, so a share of it lies above our knot.
    # Values are halved so that no difference overflows. fmin turns a share of NaN, from
    # infinity or from 0 / 0, into 1.
    half_high = high[VALUE] / 2
    share_above = (half_high - ours[VALUE] / 2) / (half_high - low[VALUE] / 2)
    weight_above = gap_weight * np.fmin(share_above, 1)
    is_tied = high[VALUE] == ours[VALUE]
    weight_above[is_tied] = 0
    weight_below = gap_weight - weight_above

    result = ours.copy()
    result[VALUE] += 0.0  # This turns -0 into 0.
    result[OWN] += high[OWN] * is_tied
    result[BELOW] += high[BELOW] - weight_above
    # In truth, all the gap's weight may lie on either side, so the bounds widen by it.
    result[OVER] += high[OVER]
    result[OVER] += weight_above
    result[UNDER] += np.where(is_tied, high[UNDER], low[UNDER] + weight_below)
    return result


@np.errstate(all="ignore")
def _prune_knots(knots: np.ndarray) -> tuple[np.ndarray, float]:
    """Thin out one channel's quantile summary, (fields, knots), to about ``KNOTS``.

    A knot is a value that the summary keeps, with bounds on its rank. Each round drops
    the knots whose loss costs least accuracy, but never two neighbours. That favours
    knots whose ranks are well known, whereas keeping those nearest to a fixed grid of
    ranks would let the rank error drift to 3e-3. Returns the remaining knots, and the
    most weight that may now lie between two of them.
    """
    # The fields after VALUE are the weight at the knot (OWN), the estimated weight
    # BELOW it, and how far the true rank may lie OVER or UNDER that. They become shares
    # of the whole weight, which lies BELOW the last column, a sentinel.
    own, start, over, under = knots[OWN:, :-1] / knots[BELOW, -1]
    end = start + own
    # The values are halved, so that no difference of two overflows.
    half_value = knots[VALUE, :-1] / 2
    # These bounds go on a scale that magnifies the tails, so more knots stay there.
    least_end = _stretch_tails(end - under)
    most_start = _stretch_tails(start + over)
    fields = np.array([half_value, start, end, least_end, most_start])
    kept = np.arange(len(half_value))
    while len(kept) > _MOST_KNOTS_AFTER_PRUNING:
        cost = _cost_of_dropping(*fields[:, kept])
        surplus = len(kept) - KNOTS
        threshold = np.partition(cost, surplus - 1)[surplus - 1]
        # The negation drops a knot whose cost is NaN. Padding with False keeps the
        # first and the last knot.
        is_dropped = np.pad(~(cost > threshold), 1)
        # A knot at an odd index stays if either of its neighbours goes.
        is_dropped[1:-1:2] &= ~(is_dropped[:-2:2] | is_dropped[2::2])
        kept = kept[~is_dropped]

    knots = knots[:, np.append(kept, -1)]
    most_below = knots[BELOW] + knots[OVER]
    least_through = knots[BELOW] + knots[OWN] - knots[UNDER]
    return knots, (most_below[1:] - least_through[:-1]).max(initial=1.0)


def _cost_of_dropping(
    value: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    least_end: np.ndarray,
    most_start: np.ndarray,
) -> np.ndarray:
    """Return the cost of dropping each point of a quantile summary but the two ends.

    Each argument has one item for each point, in ascending order of ``value``. The data
    equal to a point's value is estimated to span the ranks from ``start`` to ``end``.
    ``most_start`` is an upper bound on the true start, and ``least_end`` a lower bound
    on the true end, both on a scale that magnifies the tails. The cost adds the widest
    possible gap between the point's neighbours to the error of interpolating its rank.
    """
    # [1:-1] is the point itself, [:-2] its left neighbour and [2:] its right one.
    fraction = np.fmin((value[1:-1] - value[:-2]) / (value[2:] - value[:-2]), 1.0)
    interpolated = end[:-2] + fraction * (start[2:] - end[:-2])
    error = np.maximum(interpolated - start[1:-1], end[1:-1] - interpolated)
    gap = most_start[2:] - least_end[:-2]
    # The Cython version of this code rounds costs to float32, and both must drop the
    # same points.
    return np.asarray(gap + _ESTIMATE_ERROR_COST * error, np.float32)


def _stretch_tails(share: np.ndarray) -> np.ndarray:
    """Map quantile levels from [0, 1] onto [-1, 1], stretching both tails.

    A quantile summary keeps values that are evenly spaced on this scale. So it keeps
    more of them in the tails, where values lie far apart and interpolate badly.
    """
    share = np.clip(share, 0.0, 1.0)
    return np.asarray(np.sqrt(share) - np.sqrt(1 - share))
