"""The first pass by counting, for long channels of NumPy data.

Each value is dropped into a bin, which keeps its weight, its lowest value and its
highest. That is four times as fast as sorting, where the bins suit the data. They are
laid out from a subsample, and a misleading one costs only time: the channel is sorted.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from sklearn_normkit._engines.batch import Box, merge_pairwise, split_list
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.quantiles import sorting
from sklearn_normkit._engines.quantiles.bin_layout import (
    BINS,
    CROWDED,
    TIE_BINS,
    Layout,
    lay_out_bins,
)
from sklearn_normkit._engines.quantiles.knots import FIELDS, KNOTS, MOST_KNOTS, SHARES
from sklearn_normkit._engines.quantiles.reader import STRIP, Reader
from sklearn_normkit._engines.quantiles.summary import Quantiles
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.ranks import rank_unit

# Below this many entries, a channel is sorted in less time than its bins are set up.
SHORTEST = 1 << 15
_SUBSAMPLE_SIZE = 4096
# One set of bins takes this many entries, which is few enough for float32 to count.
_ENTRIES_PER_TASK = 1 << 22
# Layouts are held for this many strips of channels at a time, which bounds their
# memory.
_STRIPS_AT_ONCE = 16

# A bin has four fields: its weight, and then the largest -weight, -value and value.
_BIN_FIELDS = 4
_WEIGHT = 0

_BYTE_VALUES = 256
# This much padding keeps the channels' counts from contending for places in the cache.
_BYTE_PADDING = 16


def is_worthwhile(reader: Reader) -> bool:
    """Return whether the kernels can count this data, and would beat sorting it."""
    return loading.kernels is not None and reader.on_host and reader.length >= SHORTEST


def can_count_bytes(reader: Reader) -> bool:
    """Return whether the data is uint8 that can be counted just as it is stored."""
    return reader.batch.values.dtype == np.uint8 and not reader.is_marked


def summarize_bytes(reader: Reader) -> Iterator[Quantiles]:
    """Yield exact quantile summaries of uint8 data, a few channels at a time, from
    counts of each of the 256 values."""

    def count_values(box: Box) -> np.ndarray:
        """Return how often each byte occurs in a box, in shape (channels, 256)."""
        values = np.ascontiguousarray(reader.batch.block(box).values)
        if reader.pooled:
            values = values.reshape(1, 1, -1)
        # The padding keeps the channels from contending for the same cache sets.
        counts = np.zeros((values.shape[1], _BYTE_VALUES + _BYTE_PADDING), np.uint32)
        loading.kernels.count_bytes(values, counts)
        return counts[:, :_BYTE_VALUES].astype(np.float64)

    size, threads = reader.choose_blocking(caller_copies=True)
    # Bytes are far smaller than the floats that the usual sizes are meant for, so a
    # block may hold 8 times the entries, and 8 times the channels (STRIP).
    for channels in reader.split_channels(8 * STRIP):
        boxes = reader.boxes(channels, 8 * size)
        results = zip(boxes, ordered_map(count_values, boxes, 2 * threads), strict=True)
        by_channels = itertools.groupby(
            results, lambda pair: reader.channels_in(pair[0])
        )
        for _, group in by_channels:
            counts = merge_pairwise(np.add, (box_counts for _, box_counts in group))
            # A byte that never occurs is put at infinity, which from_ranks leaves out.
            values = np.where(counts, np.arange(float(_BYTE_VALUES)), np.inf)
            # ``through`` counts the entries up to and including each value. There are
            # no weights, so the weight of one observation, ``unit``, is 1.
            through = counts.cumsum(axis=1)
            unit = np.ones(len(counts))
            yield Quantiles.from_ranks(values, through - counts, through, unit)


def summarize(reader: Reader) -> Iterator[tuple[Quantiles, np.ndarray]]:
    """Yield quantile summaries made from histograms, a few channels at a time.

    Each summary comes with booleans that flag the channels whose bins were too coarse,
    and which the caller must sort instead.
    """
    # Sample weights are divided by ``unit`` before they are added to the bins.
    unit = _choose_weight_unit(reader.batch.weight)
    # A strip is a slice of channels that fills one 64-byte cache line of a row. STRIP
    # is the number of float32 channels that do so, at 4 bytes each.
    strips = reader.split_channels(4 * STRIP // reader.dtype.itemsize)
    summarize_bins = functools.partial(
        _summarize_bins, unit=unit, is_weighted=reader.batch.weight is not None
    )
    for some_strips in split_list(strips, _STRIPS_AT_ONCE):
        # Unlike a loop, ``map`` lets go of a strip's bins before the next are filled.
        yield from map(summarize_bins, _count_strips(reader, some_strips, unit))


def _choose_weight_unit(weight: np.ndarray | None) -> float:
    """Return the number that weights are divided by before they are added to bins.

    It is about the least positive weight, but at most 1. Without weights it is 1.
    """
    if weight is None:
        return 1.0
    heaviest = weight.max()
    lightest = weight.min(where=weight > 0, initial=heaviest)
    unit = float(rank_unit(float(lightest), float(heaviest)))
    return unit if unit != 0 else 1.0


def _count_strips(
    reader: Reader, strips: list[slice], unit: float
) -> Iterator[np.ndarray]:
    """Yield a histogram for each strip, which is a slice of neighbouring channels.

    The shape is (channels, bins, 4). A bin has its total weight, divided by ``unit``,
    and three fields that track its least weight and its range of values. Threads fill
    separate histograms, which are then merged.
    """
    size, threads = reader.choose_blocking()
    lay_out = functools.partial(_lay_out_strip, reader)
    layouts = list(ordered_map(lay_out, strips, threads))
    # A task's bins may be float32, which counts exactly only so many entries.
    boxes_per_task = max(_ENTRIES_PER_TASK // size, 1)
    tasks = [
        (index, boxes)
        for index, strip in enumerate(strips)
        for boxes in split_list(reader.boxes(strip, size), boxes_per_task)
    ]

    def run_task(task: tuple[int, list[Box]]) -> tuple[int, np.ndarray]:
        """Return the index of the task's strip, and bins filled from its boxes."""
        index, boxes = task
        return index, _fill_bins(reader, strips[index], layouts[index], boxes, unit)

    results = ordered_map(run_task, tasks, threads)
    for _, group in itertools.groupby(results, lambda result: result[0]):
        yield functools.reduce(_merge_bins, (bins for _, bins in group))


def _lay_out_strip(reader: Reader, strip: slice) -> Layout:
    """Return the layout of bins for a slice of channels, from a subsample of them."""
    values, weight = reader.read(reader.subsample_box(strip, _SUBSAMPLE_SIZE))
    subsample, _ = sorting.channels_to_rows(values, weight)
    return lay_out_bins(subsample)


def _fill_bins(
    reader: Reader, strip: slice, layout: Layout, boxes: list[Box], unit: float
) -> np.ndarray:
    """Return a histogram of the blocks at ``boxes``, for the channel slice ``strip``.

    The shape is (channels, bins, 4). A bin holds its total weight, divided by ``unit``,
    then its least weight, its least value and its greatest value. The two minima are
    negated, so that all three are running maxima. ``layout`` assigns values to bins.
    """
    bins = np.full((len(layout.buckets), BINS, _BIN_FIELDS), -np.inf, reader.dtype)
    bins[..., _WEIGHT] = 0
    for box in boxes:
        values, weight = reader.read(box)
        if not values[0].flags.c_contiguous:
            # The kernel can step between rows, but not within one.
            values = values.copy()
        if weight is not None:
            weight = weight / unit
        channels = reader.channels_in(box)
        in_strip = slice(channels.start - strip.start, channels.stop - strip.start)
        # The copy makes the slice contiguous, as the kernel needs.
        parameters = layout.parameters[:, in_strip].copy()
        loading.kernels.fill_bins(
            values, weight, parameters, layout.buckets[in_strip], bins[in_strip]
        )
    return bins


def _merge_bins(bins: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return two sets of bins with one layout as one, in float64. Weights add up, and
    the other fields are maxima. The first set may be overwritten."""
    bins = bins.astype(np.float64, copy=False)
    weight = bins[..., _WEIGHT] + more[..., _WEIGHT]
    np.maximum(bins, more, out=bins)
    bins[..., _WEIGHT] = weight
    return bins


def _summarize_bins(
    bins: np.ndarray, unit: float, *, is_weighted: bool
) -> tuple[Quantiles, np.ndarray]:
    """Return a quantile summary from histograms, and which channels were too coarse.

    ``bins`` has the shape (channels, bins, 4), with weights divided by ``unit``. The
    first ``TIE_BINS`` each hold one very frequent value (a tie), and the rest ascend.
    """
    bins = bins.astype(np.float64, copy=False)
    summary, fullest, distinct = _make_knots(bins[:, TIE_BINS:], unit, is_weighted)
    tie_bins = bins[:, :TIE_BINS]
    if tie_bins[..., _WEIGHT].any():
        # The ties lie anywhere among the other values, so they must be merged in.
        tie_summary, _, tie_count = _make_knots(tie_bins, unit, is_weighted)
        summary = summary.merge(tie_summary)
        distinct = distinct + tie_count
    # ``fullest`` is the weight of the heaviest bin that mixes different values. Such a
    # bin blurs ranks, so it may hold only the share CROWDED of a channel's weight.
    is_crowded = fullest > CROWDED * summary.weight
    # Sorting keeps up to KNOTS distinct values, and is then exact. So a channel that
    # seems to have no more is also flagged, if any of its bins mixes values.
    could_be_exact = (fullest > 0) & (distinct <= KNOTS)
    return summary, is_crowded | could_be_exact


def _make_knots(
    bins: np.ndarray, unit: float, is_weighted: bool
) -> tuple[Quantiles, np.ndarray, np.ndarray]:
    """Turn histograms into a quantile summary: a few values (knots) with their ranks.

    ``bins`` has the shape (channels, bins, 4), in ascending order of value, with
    weights that were divided by ``unit``. Also returns, for each channel, the weight of
    its heaviest bin that mixes unequal values, and the number of distinct values among
    its bins' minima and maxima. Raises InfiniteKnotError for an infinite value.
    """
    channels, bin_count, _ = bins.shape
    # The extra knot is the sentinel at infinity that ends every channel.
    knots = np.empty((channels, FIELDS, min(bin_count, MOST_KNOTS) + 1))
    per_channel = np.empty((4, channels))
    # The kernel fills ``knots`` and ``per_channel``. SHARES holds the fractions of the
    # total weight at which knots are wanted.
    is_finite = loading.kernels.summarize_bins(
        bins, unit, is_weighted, SHARES, knots, per_channel
    )
    if not is_finite:
        raise sorting.InfiniteKnotError
    # ``channel_unit`` is the weight that counts as one observation, and ``slack`` is
    # the most weight that may lie between two neighbouring knots.
    channel_unit, slack, fullest, distinct = per_channel
    return Quantiles.from_knots(knots, channel_unit, slack), fullest, distinct
