"""The first pass by counting, for long channels of NumPy data: four times as fast as
sorting, where it suits the data.

Each value is dropped into a bin, which keeps its weight, its lowest value and its
highest. Bins follow the bits of a float, so they span any range, and a sample says
where to cut them finer. A misleading sample costs only time: the channel is sorted.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import compiled
from sklearn_normkit._engines.batch import Box, fold
from sklearn_normkit._engines.quantiles import sorting
from sklearn_normkit._engines.quantiles.knots import KNOTS, MOST_KNOTS, SHARES
from sklearn_normkit._engines.quantiles.reader import STRIP, Reader
from sklearn_normkit._engines.quantiles.summary import Quantiles
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.ranks import rank_unit

# Below this many entries, a channel is sorted in less time than its bins are set up.
SHORTEST = 1 << 15
SAMPLE = 4096
# The largest share of a channel that a bin of unequal values may hold.
CROWDED = 0.004

# Entries counted into one set of bins: few enough for float32 to count them.
_TASK = 1 << 22
# As in _ranks.pxi.
_CELL_SHIFT = 21
_CELLS = 1 << 32 - _CELL_SHIFT
_PADDING = 80
_BINS = 4096 + 20
_TIES = 16
_SIGN = np.uint32(1 << 31)


class _Layout(NamedTuple):
    """A value's cell is the top bits of ``(value - center) * scale`` as a float32."""

    frame: np.ndarray
    """The centers, the scales, and a row for each value that has a bin to itself."""
    cells: np.ndarray
    """Each cell's first bin, in the high 16 bits, and its number of bins."""


def suits(reader: Reader) -> bool:
    return compiled.kernels is not None and reader.on_host and reader.length >= SHORTEST


def counts_bytes(reader: Reader) -> bool:
    return reader.batch.values.dtype == np.uint8 and not reader.is_marked


def byte_summaries(reader: Reader) -> Iterator[Quantiles]:
    """The exact summaries of uint8 data, a few channels at a time."""

    def count(box: Box) -> np.ndarray:
        values = np.ascontiguousarray(reader.batch.block(box).values)
        values = values.reshape(1, 1, -1) if reader.pooled else values
        counts = np.zeros(
            (values.shape[1], 256 + 16), np.uint32
        )  # spread over the cache
        compiled.kernels.count_bytes(values, counts)
        return counts[:, :256].astype(np.float64)

    size, threads = reader.blocking(copies=True)
    for span in reader.spans(8 * STRIP):
        boxes = reader.boxes(span, 8 * size)
        counted = zip(boxes, ordered_map(count, boxes, 2 * threads), strict=True)
        for _, run in itertools.groupby(counted, lambda pair: reader.span_of(pair[0])):
            counts = fold(np.add, (part for _, part in run))
            value, upto = np.where(counts, np.arange(256.0), np.inf), counts.cumsum(1)
            yield Quantiles.from_ranks(value, upto - counts, upto, np.ones(len(upto)))


def summaries(reader: Reader) -> Iterator[tuple[Quantiles, np.ndarray]]:
    """Summaries of a few channels at a time, and which of them are too coarse."""
    weight = reader.batch.weight
    unit = 1.0
    if weight is not None:
        lightest = float(weight.min(where=weight > 0, initial=weight.max()))
        unit = float(rank_unit(lightest, float(weight.max()))) or 1.0
    strips = reader.spans(4 * STRIP // reader.dtype.itemsize)
    for at in range(0, len(strips), 16):
        yield from _summaries(reader, strips[at : at + 16], unit)


def _summaries(
    reader: Reader, strips: list[slice], unit: float
) -> Iterator[tuple[Quantiles, np.ndarray]]:
    def lay_out(span: slice) -> _Layout:
        return _layout(sorting.lines(*reader.read(reader.sample(span, SAMPLE)))[0])

    def fill(task: tuple[int, list[Box]]) -> tuple[int, np.ndarray]:
        strip, boxes = task
        (frame, cells), first = layouts[strip], strips[strip].start
        bins = np.full((len(cells), _BINS, 4), -np.inf, reader.dtype)
        bins[..., 0] = 0
        for box in boxes:
            values, weight = reader.read(box)
            span = reader.span_of(box)
            own = slice(span.start - first, span.stop - first)
            compiled.kernels.fill_bins(
                values if values[0].flags.c_contiguous else values.copy(),
                None if weight is None else weight / unit,
                frame[:, own].copy(),
                cells[own],
                bins[own],
            )
        return strip, bins

    size, threads = reader.blocking()
    layouts = list(ordered_map(lay_out, strips, threads))
    tasks, share = [], max(_TASK // size, 1)
    for strip, span in enumerate(strips):
        boxes = reader.boxes(span, size)
        tasks += [(strip, boxes[at : at + share]) for at in range(0, len(boxes), share)]
    results = ordered_map(fill, tasks, threads)
    for _, parts in itertools.groupby(results, lambda result: result[0]):
        yield _summary(
            functools.reduce(_add, (bins for _, bins in parts)), unit, reader
        )


def _add(bins: np.ndarray, more: np.ndarray) -> np.ndarray:
    bins = bins.astype(np.float64, copy=False)
    weight = bins[..., 0] + more[..., 0]
    np.maximum(bins, more, out=bins)
    bins[..., 0] = weight
    return bins


@np.errstate(all="ignore")
def _layout(sample: np.ndarray) -> _Layout:
    """Give each cell one bin, and share out as many again by where the sample lies."""
    sample = np.sort(np.ascontiguousarray(sample))
    rows, present = np.arange(len(sample)), ~np.isnan(sample)
    last = np.maximum(np.count_nonzero(present, axis=1) - 1, 0)
    low, left, middle, right, high = (sample[rows, last * k // 4] for k in range(5))
    # Floats are dense near 0, which suits all data but that at an offset.
    center = np.where(right - left < abs(middle) / 2, middle, 0)
    reach = np.maximum(high - center, center - low)
    scale = np.ones_like(center)
    if sample.dtype == np.float64:
        size = np.where(right > left, right - left, reach)
        scale = np.ldexp(scale, np.clip(-np.frexp(size)[1], -1000, 1000))

    bits = ((sample - center[:, None]) * scale[:, None]).astype(np.float32).view("u4")
    cell = np.where(bits < _SIGN, bits + _SIGN, ~bits) >> _CELL_SHIFT
    present[:, 1:] &= sample[:, 1:] != sample[:, :-1]
    flat = (cell + rows[:, None] * _CELLS)[present]
    seen = np.bincount(flat, minlength=len(sample) * _CELLS).reshape(-1, _CELLS)
    # The power favours the tails, where the sample is thin and knots are dense.
    need = seen.astype(np.float32) ** 0.75
    # Few distinct values lie on a grid, most often, with rare ones beyond the sample's.
    few = np.count_nonzero(present, axis=1) <= KNOTS
    if few.any():
        edges = np.arange(_CELLS // 2, dtype=np.uint32) << _CELL_SHIFT
        even = np.diff(
            np.fmin(edges.view("f4"), 1.6 * (reach * scale)[:, None]), append=0
        )
        even = np.nan_to_num(even, posinf=0).clip(0)
        even = np.hstack([even[:, ::-1] * (low < center)[:, None], even])
        need[few] = (_shares(need) + 9 * _shares(even))[few]
    count = 1 + ((_BINS - _TIES - _CELLS) * _shares(need)).astype(np.uint32)
    first = count.cumsum(axis=1, dtype=np.uint32) - count + _TIES
    cells = np.zeros((len(sample), _CELLS + _PADDING), np.uint32)
    cells[:, :_CELLS] = first << 16 | count
    return _Layout(np.array([center, scale, *_ties(sample, ~few).T], np.float64), cells)


def _ties(sample: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted row's values that would crowd a bin, padded with NaN."""
    run = max(int(sample.shape[1] * CROWDED / 2), 2)
    begins = sample[:, run:] == sample[:, :-run]
    begins[:, 1:] &= sample[:, 1:-run] != sample[:, : -run - 1]
    begins &= wanted[:, None]
    count = np.count_nonzero(begins, axis=1)
    ties = np.full((len(sample), count.max()), np.nan)
    ties[np.arange(count.max()) < count[:, None]] = sample[:, :-run][begins]
    return ties[:, :_TIES]


def _shares(need: np.ndarray) -> np.ndarray:
    need = need.astype(np.float64)
    need /= np.maximum(need.sum(axis=1, keepdims=True), 1e-300)
    return need


def _summary(
    bins: np.ndarray, unit: float, reader: Reader
) -> tuple[Quantiles, np.ndarray]:
    """The summary of these bins, and the channels in which it is too coarse."""
    bins, weighed = bins.astype(np.float64, copy=False), reader.batch.weight is not None
    summary, fullest, distinct = _knots(bins[:, _TIES:], unit, weighed)
    if bins[:, :_TIES, 0].any():
        ties, _, count = _knots(bins[:, :_TIES], unit, weighed)
        summary, distinct = summary.merge(ties), distinct + count
    crowded = fullest > CROWDED * summary.weight
    return summary, crowded | ((fullest > 0) & (distinct <= KNOTS))


def _knots(
    bins: np.ndarray, unit: float, weighed: bool
) -> tuple[Quantiles, np.ndarray, np.ndarray]:
    """Their summary, the weight of the fullest bin of unequal values, and how many
    distinct values were seen."""
    knots = np.empty((len(bins), 5, min(bins.shape[1], MOST_KNOTS) + 1))
    own_unit, slack, fullest, distinct = out = np.empty((4, len(bins)))
    if not compiled.kernels.knots_of_bins(bins, unit, weighed, SHARES, knots, out):
        raise sorting.Infinite
    return Quantiles.of(knots, own_unit, slack), fullest, distinct
