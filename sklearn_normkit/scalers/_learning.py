"""What a scaler has fitted, and what one batch adds to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, rows
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.container import Container, Reduction, computed
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.reading import read_batch
from sklearn_normkit._math import Affine
from sklearn_normkit._math.summary import Summary, concatenate, take
from sklearn_normkit.scalers._scaling import ChannelNames, explaining_infinity
from sklearn_normkit.scalers._statistics import Statistics

T = TypeVar("T")


class Fitted(NamedTuple):
    """A scaler's state. It has no summary or map until some data has counted."""

    schema: Schema
    pooled: bool
    """Whether it was made with ``channel_axis=None``."""
    summary: Summary | None = None
    affine: Affine | None = None
    fixed: bool = False
    """Whether the summary was given to ``from_stats``, so that no data changes it."""
    given_labels: list[int | str] | None = None
    """The index of the series that it was given in, if it was."""
    finished: bool = False
    """Whether it comes from ``fit`` or ``fit_batches``, and no stream is open."""
    reports: Mapping[str, Array] = {}
    """The public attributes. The estimator saves them, so a loaded state has none."""

    @property
    def names(self) -> ChannelNames:
        if self.pooled:
            return None
        known = self.schema.feature_names
        return range(self.schema.width or 0) if known is None else known.tolist()

    def plain_rows(self, X: Array) -> np.ndarray | None:
        """X as a table, for the shortcut; None if it needs any check but its width."""
        home, names = self.schema.home, self.schema.feature_names
        if type(home) is not np.ndarray and home is not None:
            return None
        if names is None:
            kind = type(X)
            return (
                X if kind is np.ndarray else rows.of_list(X) if kind is list else None
            )
        if self.given_labels is None and (table := rows.of_frame(X)) is not None:
            return table if frames.all_labels(X) == names.tolist() else None
        return None


class Seen(NamedTuple):
    """What some data has taught."""

    summary: Summary
    masked: bool

    def merge(self, other: "Seen") -> "Seen":
        return Seen(self.summary.merge(other.summary), self.masked or other.masked)

    def take(self, order: np.ndarray) -> "Seen":
        return Seen(take(self.summary, order), self.masked)


class WholeData(NamedTuple):
    """All the data of a ``fit``, for statistics that take a second pass."""

    source: Container
    data: Data
    channel_axis: ChannelAxis
    mask_value: float | None

    @property
    def pooled(self) -> bool:
        return self.channel_axis is None

    @property
    def nbytes(self) -> int:
        like, shape = self.source.like, self.source.axes(self.channel_axis).shape
        size = like.nnz if issparse(like) else math.prod(shape)
        return int(size * getattr(like.dtype, "itemsize", 4))

    def reduce(self, of_batch: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        source, data, axis, mask_value = self

        def of_chunk(chunk: Container, data: Data) -> T:
            return of_batch(read_batch(chunk, axis, mask_value, data.mask, data.weight))

        how = Reduction(of_chunk, merge)
        return computed(source.reduce(how, data, source.axes(axis)))


def observing(
    kind: type[Statistics[Summary]],
    channel_axis: ChannelAxis,
    mask_value: float | None,
    names: ChannelNames,
) -> Reduction[Seen]:
    """How any container's data becomes a summary of this kind."""
    summarize = kind.summarize_pooled if channel_axis is None else kind.summarize

    def of_chunk(chunk: Container, data: Data) -> Seen:
        batch = read_batch(chunk, channel_axis, mask_value, data.mask, data.weight)
        # A chunk may hold some channels only, and cannot tell which.
        with explaining_infinity(names if len(names or ()) == batch.channels else None):
            summary = summarize(batch)
        return Seen(summary, masks.hides(batch.keep))

    joined = _side_by_side if mask_value is None else None
    return Reduction(of_chunk, Seen.merge, joined, Seen.take)


def check_total_weight(summary: Summary) -> None:
    if np.count_nonzero(np.isinf(summary.weight)):
        raise ValueError(
            "The weights add up to more than float64 can hold. Divide sample_weight "
            "by a constant; the statistics will not change."
        )


def _side_by_side(spans: Sequence[Seen]) -> Seen:
    summary = concatenate([span.summary for span in spans])
    return Seen(summary, any(span.masked for span in spans))
