"""What a scaler has fitted, and what one batch adds to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.container import Container, Reduction
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.reading import read_batch
from sklearn_normkit._math import Affine
from sklearn_normkit._math.summary import Summary, concatenate, pool
from sklearn_normkit.scalers._scaling import ChannelNames, explaining_infinity
from sklearn_normkit.scalers._statistics import Statistics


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
    reports: Mapping[str, Array] = {}
    """The public attributes. The estimator saves them, so a loaded state has none."""

    @property
    def names(self) -> ChannelNames:
        if self.pooled:
            return None
        known = self.schema.feature_names
        return range(self.schema.width or 0) if known is None else known.tolist()


class Seen(NamedTuple):
    """What some data has taught."""

    summary: Summary
    masked: bool

    def merge(self, other: "Seen") -> "Seen":
        return Seen(self.summary.merge(other.summary), self.masked or other.masked)


def observing(
    kind: type[Statistics[Summary]],
    channel_axis: ChannelAxis,
    mask_value: float | None,
    names: ChannelNames,
) -> Reduction[Seen]:
    """How any container's data becomes a summary of this kind."""

    def of_chunk(chunk: Container, data: Data) -> Seen:
        batch = read_batch(chunk, channel_axis, mask_value, data.mask, data.weight)
        # A chunk may hold some channels only, and cannot tell which.
        with explaining_infinity(names if len(names or ()) == batch.channels else None):
            summary = kind.summarize(batch)
        pooled = pool(summary) if channel_axis is None else summary
        return Seen(pooled, masks.hides(batch.keep))

    return Reduction(
        of_chunk, Seen.merge, _side_by_side if mask_value is None else None
    )


def check_total_weight(summary: Summary) -> None:
    if np.count_nonzero(np.isinf(summary.weight)):
        raise ValueError(
            "The weights add up to more than float64 can hold. Divide sample_weight "
            "by a constant; the statistics will not change."
        )


def _side_by_side(spans: Sequence[Seen]) -> Seen:
    summary = concatenate([span.summary for span in spans])
    return Seen(summary, any(span.masked for span in spans))
