"""The first pass by counting, for long channels of NumPy data: four times as fast as
sorting, where it suits the data.

Each value is dropped into a bin, which keeps its weight, its lowest value and its
highest. Bins follow the bits of a float, so they span any range, and a sample says where
to cut them finer. The sample decides only whether the result is fine enough to use.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import compiled, sorting
from sklearn_normkit._engines.batch import Box, fold
from sklearn_normkit._engines.reader import STAGED, STRIP, Reader
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.quantiles import KNOTS, Quantiles
from sklearn_normkit._math.ranks import rank_unit

# Below this many entries, a channel is sorted in less time than its bins are set up.
SHORTEST = 1 << 15
# Entries that one thread counts into one set of bins.
TASK = 1 << 22
SAMPLE = 4096
# The largest share of a channel that a bin of unequal values may hold.
CROWDED = 0.004

_CELL_SHIFT = 21  # as in _ranks.pxi
_CELLS = 1 << 32 - _CELL_SHIFT
_BINS = 2 * _CELLS
_SIGN = np.uint32(1 << 31)


class _Layout(NamedTuple):
    """A value's cell is the top bits of ``(value - center) * scale`` as a float32."""

    center: np.ndarray
    scale: np.ndarray
    starts: np.ndarray
    """The first bin of each cell."""


def suits(reader: Reader) -> bool:
    return compiled.kernels is not None and reader.on_host and reader.length >= SHORTEST


def counts_bytes(reader: Reader) -> bool:
    return reader.batch.values.dtype == np.uint8 and not reader.is_marked


def byte_summaries(reader: Reader) -> Iterator[Quantiles]:
    """The exact summaries of uint8 data, a few channels at a time."""

    def count(box: Box) -> np.ndarray:
        values = reader.batch.block(box).values
        values = values.reshape(1, 1, -1) if reader.pooled else values
        counts = np.zeros((values.shape[1], 256), np.uint32)
        compiled.kernels.count_bytes(values, counts)
        return counts.astype(np.float64)

    for span in reader.spans(8 * STRIP):
        boxes = reader.boxes(span, TASK // 2)
        counted = zip(boxes, ordered_map(count, boxes, 2 * reader.threads), strict=True)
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
    strips = reader.spans(STRIP)
    for at in range(0, len(strips), 16):
        yield from _summaries(reader, strips[at : at + 16], unit)


def _summaries(
    reader: Reader, strips: list[slice], unit: float
) -> Iterator[tuple[Quantiles, np.ndarray]]:
    def lay_out(span: slice) -> _Layout:
        return _layout(sorting.lines(*reader.read(reader.sample(span, SAMPLE)))[0])

    def fill(task: tuple[int, list[Box]]) -> tuple[int, np.ndarray, np.ndarray]:
        strip, boxes = task
        layout, first = layouts[strip], strips[strip].start
        bins = _empty_bins(len(layout.center), layout.center.dtype)
        lightest = np.ones(len(bins)) * (np.inf if weighted else 1)
        for box in boxes:
            values, weight = reader.read(box)
            span = reader.span_of(box)
            own = slice(span.start - first, span.stop - first)
            if weight is not None:
                weight = np.broadcast_to(weight / unit, values.shape)
            compiled.kernels.fill_bins(
                values,
                weight,
                *(field[own] for field in layout),
                bins[own].view(np.uint8),
                lightest[own],
            )
        return strip, bins, lightest

    weighted = reader.batch.weight is not None
    layouts = list(ordered_map(lay_out, strips, reader.threads))
    tasks = []
    for strip, span in enumerate(strips):
        boxes, share = reader.boxes(span, STAGED), max(TASK // STAGED, 1)
        tasks += [(strip, boxes[at : at + share]) for at in range(0, len(boxes), share)]
    results = ordered_map(fill, tasks, reader.threads)
    for _, parts in itertools.groupby(results, lambda result: result[0]):
        _, bins, lightest = next(parts)
        for _, more, lighter in parts:
            bins["weight"] += more["weight"]
            np.minimum(bins["low"], more["low"], out=bins["low"])
            np.maximum(bins["high"], more["high"], out=bins["high"])
            np.minimum(lightest, lighter, out=lightest)
        yield _summary(bins, lightest, unit)


def _empty_bins(channels: int, dtype: np.dtype) -> np.ndarray:
    row = np.empty(_BINS, [("weight", np.float64), ("low", dtype), ("high", dtype)])
    row["weight"], row["low"], row["high"] = 0, np.inf, -np.inf
    return np.tile(row.view(np.uint8), (channels, 1)).view(row.dtype)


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
    need = np.bincount(flat, minlength=len(sample) * _CELLS).reshape(-1, _CELLS)
    # The power favours the tails, where the sample is thin and knots are dense.
    need = need.astype(np.float32) ** 0.75
    # Few distinct values lie on a grid, most often, with rare ones beyond the sample's.
    few = np.count_nonzero(present, axis=1) <= KNOTS
    if few.any():
        edges = np.arange(_CELLS // 2, dtype=np.uint32) << _CELL_SHIFT
        even = np.diff(np.fmin(edges.view("f4"), 1.6 * (reach * scale)[:, None]), append=0)
        even = np.nan_to_num(even, posinf=0).clip(0)
        even = np.hstack([even[:, ::-1] * (low < center)[:, None], even])
        need[few] = (_shares(need) + 9 * _shares(even))[few]
    starts = np.zeros((len(sample), _CELLS + 1), np.uint16)
    spare = (_BINS - _CELLS - 1) * _shares(need).cumsum(axis=1)
    starts[:, 1:] = spare.astype(np.uint16) + np.arange(1, _CELLS + 1, dtype=np.uint16)
    return _Layout(center, scale, starts)


def _shares(need: np.ndarray) -> np.ndarray:
    need = need.astype(np.float64)
    return need / np.maximum(need.sum(axis=1, keepdims=True), 1e-300)


@np.errstate(all="ignore")
def _summary(
    bins: np.ndarray, lightest: np.ndarray, unit: float
) -> tuple[Quantiles, np.ndarray]:
    """The highest values of some bins as knots, with the lowest of all before them."""
    filled = bins["low"] <= bins["high"]
    count = np.count_nonzero(filled, axis=1)
    packed = np.arange(max(count.max(), 1)) < count[:, None]
    low, high, weight = np.full((3, *packed.shape), [[[np.inf]], [[np.inf]], [[0.0]]])
    low[packed], high[packed] = bins["low"][filled], bins["high"][filled]
    weight[packed] = bins["weight"][filled]
    if np.isinf(low[packed]).any() or np.isinf(high[packed]).any():
        raise sorting.Infinite
    own_unit = rank_unit(np.where(count, lightest * unit, 1.0), unit * weight.max(axis=1))
    weight *= (unit / own_unit)[:, None]
    mixed, upto = low < high, weight.cumsum(axis=1)
    fullest = weight.max(axis=1, where=mixed, initial=0)
    distinct = count + np.count_nonzero(mixed, axis=1)
    coarse = (fullest > CROWDED * upto[:, -1]) | ((fullest > 0) & (distinct <= KNOTS))

    place, _ = sorting.chosen_runs(high, count, upto)
    below, reached = sorting.ranks_of_runs(place, place, upto)
    # Of a mixed bin's weight, only the least possible is known to be at either end.
    below = np.where(sorting.gather(mixed, place), reached - 1, below)
    lowest = (low[:, :1], np.zeros((len(low), 1)), np.where(mixed, 1.0, upto)[:, :1])
    knots = zip(lowest, (sorting.gather(high, place), below, reached), strict=True)
    return Quantiles.from_ranks(*map(np.hstack, knots), own_unit), coarse
