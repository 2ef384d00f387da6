"""The two passes, and the route that each takes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, summaries
from sklearn_normkit._engines.batch import Batch, fold
from sklearn_normkit._engines.choice import choose
from sklearn_normkit._engines.quantiles import binning, sifting, sorting
from sklearn_normkit._engines.quantiles.reader import Reader, padding_as_mask
from sklearn_normkit._engines.quantiles.sparse_columns import dense_batches
from sklearn_normkit._math import Quantiles
from sklearn_normkit._math.quantiles import MOST_KNOTS
from sklearn_normkit._math.ranks import rank_of
from sklearn_normkit._math.summary import concatenate, pool, write_rows


def summarize(batch: Batch, pooled: bool = False) -> Quantiles:
    """The summary of each channel, or of all as one."""
    if batch.size == 0:
        return Quantiles.empty(1 if pooled else batch.channels)
    if batch.has_zero_weight:
        # A zero weight does not hide its row, so infinity there is still an error.
        summaries.extrema(replace(batch, weight=None, has_zero_weight=False))
    try:
        return _first_pass(_prepared(batch), pooled)
    except sorting.Infinite:
        summaries.extrema(batch)  # which names the channels
        raise summaries.InfinityError("X contains infinity.") from None


def exact_quantiles(
    batch: Batch, summary: Quantiles, q: ArrayLike, pooled: bool = False
) -> np.ndarray:
    """The quantiles of the batch that gave this summary, as (len(q), channels)."""
    if pooled:
        summary = pool(summary)
    levels = np.asarray(q, np.float64)
    result = summary.quantile(levels)
    inner = np.flatnonzero((levels > 0) & (levels < 1))
    if summary.slack.any() and len(inner):
        batch = _prepared(batch)
        for at in range(0, len(inner), sifting.BRACKETS):
            rows = inner[at : at + sifting.BRACKETS]
            found = _second_pass(batch, pooled, summary, levels[rows])
            result[rows] = np.where(summary.slack > 0, found, result[rows])
    return result


def _prepared(batch: Batch) -> Batch:
    batch = replace(batch, values=devices.detached(batch.values), weight_unit=1.0)
    return padding_as_mask(choose(batch)[1])


def _readers(
    batch: Batch, pooled: bool, within: np.ndarray | None = None
) -> Iterator[tuple[slice, Reader]]:
    """Readers that cover the batch, and the channels of the summary that each reads."""
    start = 0
    for part in dense_batches(batch) if issparse(batch.values) else [batch]:
        span = slice(0, 1) if pooled else slice(start, start + part.channels)
        yield span, Reader(part, pooled, None if within is None else within[:, span])
        start = span.stop


def _first_pass(
    batch: Batch, pooled: bool, within: np.ndarray | None = None
) -> Quantiles:
    readers = _readers(batch, pooled, within)
    parts = (part for _, reader in readers for part in _summaries(reader))
    if pooled:
        return fold(Quantiles.merge, parts)
    return _side_by_side(parts, batch.channels, batch.size // batch.channels)


def _summaries(reader: Reader) -> Iterator[Quantiles]:
    """The summaries of all the channels, a few at a time, by the quickest route."""
    if not binning.suits(reader):
        yield from sorting.summaries(reader, np.arange(reader.channels))
    elif binning.counts_bytes(reader):
        yield from binning.byte_summaries(reader)
    else:
        start = 0
        for part, coarse in binning.summaries(reader):
            if coarse.any():
                redone = sorting.summaries(reader, start + np.flatnonzero(coarse))
                part = concatenate([part.take(~coarse), *redone])
                part = part.take(np.argsort(np.argsort(coarse, kind="stable")))
            start += len(coarse)
            yield part


def _side_by_side(parts: Iterable[Quantiles], channels: int, length: int) -> Quantiles:
    """As ``concatenate``, without holding the summary twice."""
    whole, done = None, 0
    for part in parts:
        count, knots = len(part.weight), part.value.shape[1] - 1
        if count == channels:
            return part
        if whole is None or knots >= whole.value.shape[1]:
            room = min(-(-knots // 128) * 128 + 1, length, MOST_KNOTS)
            former, whole = whole, Quantiles.empty(channels, room)
            if former is not None:
                _write(whole, 0, former.take(slice(done)))
        _write(whole, done, part)
        done += count
    assert whole is not None
    return whole


def _write(whole: Quantiles, start: int, part: Quantiles) -> None:
    for target, field in zip(whole, part, strict=True):
        if field.ndim == 1:
            target[start : start + len(field)] = field
        else:
            write_rows(target[start : start + len(field)], field)


def _second_pass(
    batch: Batch, pooled: bool, summary: Quantiles, levels: np.ndarray
) -> np.ndarray:
    """Collect the few values that the summary leaves possible for each quantile.

    Where they are too many to hold, a first pass over them alone narrows the bracket.
    """
    ranks = rank_of(levels[:, None], summary.total)
    brackets = np.array([summary.bracket(rank) for rank in ranks])
    brackets[:, 1] = np.where(summary.slack > 0, brackets[:, 1], brackets[:, 0])
    result, pending = np.empty(ranks.shape), list(range(len(levels)))
    room = sifting.room(batch)
    while pending:
        catches = {
            at: sifting.Catch(brackets[at], summary.unit, room) for at in pending
        }
        for span, reader in _readers(batch, pooled):
            sifting.sift(reader, span.start, list(catches.values()))
        for at, catch in catches.items():
            if catch.overflowed:
                inside = _first_pass(batch, pooled, brackets[at])
                with np.errstate(over="ignore"):
                    rank = (ranks[at] - catch.below) * (summary.unit / inside.unit)
                low, high = inside.bracket(rank, summary.unit / inside.unit)
                brackets[at] = (
                    np.fmax(brackets[at, 0], low),
                    np.fmin(brackets[at, 1], high),
                )
            else:
                result[at] = catch.quantile(levels[at], summary.total)
                pending.remove(at)
    return result
