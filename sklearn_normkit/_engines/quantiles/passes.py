"""The two passes, and the route that each takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, summaries
from sklearn_normkit._engines.batch import Batch, fold
from sklearn_normkit._engines.choice import choose
from sklearn_normkit._engines.quantiles import binning, sifting, sorting
from sklearn_normkit._engines.quantiles.knots import MOST_KNOTS
from sklearn_normkit._engines.quantiles.reader import Centers, Reader, padding_as_mask
from sklearn_normkit._engines.quantiles.sparse_columns import dense_batches
from sklearn_normkit._engines.quantiles.summary import Quantiles
from sklearn_normkit._math.ranks import rank_of
from sklearn_normkit._math.summary import concatenate, take, write_padded

T = TypeVar("T")

# The values that one bracket may collect from an input of any size.
LEAST_ROOM = 1 << 17


class Rereading(Protocol):
    """Data that can be read again, in batches that each have all the channels."""

    @property
    def pooled(self) -> bool:
        """Whether all its entries are one channel."""

    @property
    def nbytes(self) -> int: ...

    def reduce(
        self, of_batch: Callable[[Batch], T], merge: Callable[[T, T], T]
    ) -> T: ...


def summarize(batch: Batch, pooled: bool = False) -> Quantiles:
    """The summary of each channel, or of all as one."""
    if batch.has_zero_weight or batch.is_traced:
        # For its errors. A zero weight does not hide its row, nor infinity there.
        summaries.extrema(replace(batch, weight=None, has_zero_weight=False))
    try:
        return _first_pass(batch, pooled)
    except sorting.Infinite:
        summaries.extrema(batch)  # which names the channels
        raise summaries.InfinityError("X contains infinity.") from None


def summarize_distances(data: Rereading, centers: Centers) -> Quantiles:
    """The summary of the distances of each channel's values from its center."""
    return data.reduce(
        lambda batch: _first_pass(batch, data.pooled, None, centers), Quantiles.merge
    )


def exact(
    data: Rereading,
    summary: Quantiles,
    levels: np.ndarray,
    centers: Centers | None = None,
) -> np.ndarray:
    """The quantiles of the data that gave this summary, as (len(levels), channels).
    With ``centers``, both the summary and the quantiles are those of the distances."""
    result = summary.quantile(levels)
    inner = np.flatnonzero((levels > 0) & (levels < 1) & summary.slack.any())
    for at in range(0, len(inner), sifting.BRACKETS):
        rows = inner[at : at + sifting.BRACKETS]
        found = _second_pass(data, summary, levels[rows], centers)
        result[rows] = np.where(summary.slack > 0, found, result[rows])
    return result


def _prepared(batch: Batch) -> Batch:
    batch = replace(batch, values=devices.detached(batch.values), weight_unit=1.0)
    return padding_as_mask(choose(batch)[1])


def _readers(
    batch: Batch,
    pooled: bool,
    within: np.ndarray | None = None,
    centers: Centers | None = None,
) -> Iterator[tuple[slice, Reader]]:
    """Readers that cover the batch, and the channels of the summary that each reads."""
    if batch.size == 0:
        return
    start, batch = 0, _prepared(batch)
    for part in dense_batches(batch) if issparse(batch.values) else [batch]:
        span = slice(0, 1) if pooled else slice(start, start + part.channels)
        ends = None if within is None else within[:, span]
        yield span, Reader(part, pooled, ends, centers and centers.take(span))
        start = span.stop


def _first_pass(
    batch: Batch,
    pooled: bool,
    within: np.ndarray | None = None,
    centers: Centers | None = None,
) -> Quantiles:
    if batch.size == 0:
        return Quantiles.empty(1 if pooled else batch.channels)
    readers = _readers(batch, pooled, within, centers)
    parts = (part for _, reader in readers for part in _summaries(reader))
    if pooled:
        return fold(Quantiles.merge, parts)
    return _side_by_side(parts, batch.channels, batch.size // batch.channels)


def _summaries(reader: Reader) -> Iterator[Quantiles]:
    """The summaries of all the channels, a few at a time, by the quickest route."""
    if reader.centers is not None:
        yield from _summaries_of_distances(reader, reader.centers)
    elif not binning.suits(reader):
        yield from sorting.summaries(reader, np.arange(reader.channels))
    elif binning.counts_bytes(reader):
        yield from binning.byte_summaries(reader)
    else:
        start = 0
        for part, coarse in binning.summaries(reader):
            if coarse.any():
                redone = sorting.summaries(reader, start + np.flatnonzero(coarse))
                part = concatenate([take(part, ~coarse), *redone])
                part = take(part, np.argsort(np.argsort(coarse, kind="stable")))
            start += len(coarse)
            yield part


def _summaries_of_distances(reader: Reader, centers: Centers) -> Iterator[Quantiles]:
    """Only the channels that have a center are read. The others are left empty."""
    asked = ~np.isnan(centers.value)
    parts = [Quantiles.empty(1), *sorting.summaries(reader, np.flatnonzero(asked))]
    yield take(concatenate(parts), asked.cumsum() * asked)


def _side_by_side(parts: Iterable[Quantiles], channels: int, length: int) -> Quantiles:
    """As ``concatenate``, without holding the summary twice."""
    weight, unit, slack = fields = np.empty((3, channels))
    knots, done = np.empty((channels, 5, 0)), 0
    for part in parts:
        count, _, width = part.knots.shape
        if count == channels:
            return part
        if width > knots.shape[2]:
            room = max(width, min(-(-(width - 1) // 128) * 128, length, MOST_KNOTS) + 1)
            knots = (
                _widened(knots, done, room) if done else np.empty((channels, 5, room))
            )
        fields[:, done : done + count] = part[:3]
        write_padded(knots[done : done + count], part.knots)
        done += count
    return Quantiles(weight, unit, slack, knots)


def _widened(knots: np.ndarray, done: int, width: int) -> np.ndarray:
    """Make room in place, moving the channels that are done from the last one back."""
    channels, fields, former = knots.shape
    knots.resize((channels, fields, width), refcheck=False)
    before = knots.reshape(-1)[: done * fields * former].reshape(done, fields, former)
    for at in reversed(range(done)):
        write_padded(knots[at], before[at].copy())
    return knots


def _second_pass(
    data: Rereading, summary: Quantiles, levels: np.ndarray, centers: Centers | None
) -> np.ndarray:
    """Collect the few values that the summary leaves possible for each quantile.

    Where they are too many to hold, a first pass over them alone narrows the bracket.
    """
    ranks = rank_of(levels[:, None], summary.total)
    brackets = np.array([summary.bracket(rank) for rank in ranks])
    brackets[:, 1] = np.where(summary.slack > 0, brackets[:, 1], brackets[:, 0])
    result, pending = np.empty(ranks.shape), list(range(len(levels)))
    # So that three brackets stay within 5% of X. A narrowed one holds about two values.
    room = max(LEAST_ROOM, data.nbytes // 1000, 8 * len(summary.unit))

    def catch(batch: Batch) -> list[sifting.Catch]:
        catches = [sifting.Catch(brackets[at], summary.unit, room) for at in pending]
        for span, reader in _readers(batch, data.pooled, None, centers):
            sifting.sift(reader, span.start, catches)
        return catches

    while pending:
        catches = data.reduce(
            catch, lambda *both: list(map(sifting.Catch.absorb, *both))
        )
        for at, found in zip(pending.copy(), catches, strict=True):
            if found.overflowed:
                rank = ranks[at] - found.below
                brackets[at] = _narrowed(
                    data, brackets[at], rank, summary.unit, centers
                )
            else:
                result[at] = found.quantile(levels[at], summary.total)
                pending.remove(at)
        room += room // 4  # which ends the search even if rounding stalls it
    return result


def _narrowed(
    data: Rereading,
    bracket: np.ndarray,
    rank: np.ndarray,
    unit: np.ndarray,
    centers: Centers | None,
) -> np.ndarray:
    """A tighter bracket for this rank among the values inside it."""
    inside = data.reduce(
        lambda batch: _first_pass(batch, data.pooled, bracket, centers), Quantiles.merge
    )
    with np.errstate(over="ignore"):
        low, high = inside.bracket(rank * (unit / inside.unit), unit / inside.unit)
    return np.array([np.fmax(bracket[0], low), np.fmin(bracket[1], high)])
