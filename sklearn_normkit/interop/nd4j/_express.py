"""A fitted transformer in ND4J's terms, or the reason why it has none."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit.compose import MultiInputHybrid
from sklearn_normkit.interop.nd4j._stats import FLOOR, Range, Stats
from sklearn_normkit.scalers import MinMaxStrategy, Strategy

# How far the file's rounding may move a result, in units of the channel's spread.
# float32 gets there once the values are some 10,000 times as large as their spread.
_ROUNDING = 1e-3


class ChannelMap(NamedTuple):
    """Takes ``low`` to ``start``, and ``low + width`` to ``end``, in each channel."""

    title: str
    """How errors name the transformer."""
    low: np.ndarray
    high: np.ndarray
    width: np.ndarray
    start: np.ndarray
    end: np.ndarray
    min_max: np.ndarray
    """Whether the channel is scaled by a MinMaxStrategy."""

    def stats(self, feature_range: Range | None) -> Stats:
        """As a min-max to its own range; or as a mean and a std, which any map has."""
        if feature_range is not None:
            return Stats(self.low, self.high, feature_range)
        std = self.width / (self.end - self.start)
        return Stats(self.low - self.start * std, std)

    def stored(self, feature_range: Range | None, dtype: Any) -> Stats:
        """``stats`` in the file's dtype, if ND4J will then scale as we do."""
        exact = self.stats(feature_range)
        stats = Stats(
            exact.first.astype(dtype), exact.second.astype(dtype), feature_range
        )
        loaded = stats.floored()
        if loaded.feature_range != feature_range:
            refuse(self.title, f"ND4J widens a feature_range narrower than {FLOOR}")
        wanted = exact.second if feature_range is None else self.width
        change = np.abs(loaded.divisor / wanted - 1)
        self._require(
            (wanted >= FLOOR) | (change < 1e-7),
            f"have a divisor below {FLOOR}, to which ND4J would raise it. Fit with "
            f"min_divisor={FLOOR}, or change their unit",
        )
        offset = self.start * wanted if feature_range is None else 0
        shift = np.abs(self.low - stats.first - offset) / self.width
        self._require(
            change + shift < _ROUNDING,
            f"have statistics that {np.dtype(dtype)} cannot hold",
        )
        return stats

    def _require(self, valid: np.ndarray, complaint: str) -> None:
        if not valid.all():
            channels = brief(np.flatnonzero(~valid).tolist())
            refuse(self.title, f"the channels {channels} {complaint}")


def refuse(title: str, reason: str) -> NoReturn:
    raise ValueError(f"Cannot save {title} in ND4J's format: {reason}.")


def shared_range(maps: Sequence[ChannelMap]) -> Range | None:
    """The range to which a min-max takes every channel, if there is one."""
    if not all(one.min_max.all() for one in maps):
        return None
    ranges = {pair for one in maps for pair in zip(one.start, one.end, strict=True)}
    return ranges.pop() if len(ranges) == 1 else None


def takes_several(transformer: BaseEstimator) -> bool:
    if not isinstance(transformer, MultiInputHybrid):
        return False
    check_is_fitted(transformer)
    return transformer._fitted().keys is not None


def maps_by_position(hybrid: MultiInputHybrid, name: str) -> dict[int, ChannelMap]:
    """The map of each scaled input. Named inputs count in the order of the fit."""
    _check_layout(hybrid, f"the MultiInputHybrid of {name}")
    keys = hybrid._fitted().keys or []
    numbered = all(isinstance(key, int) and key >= 0 for key in keys)
    position = {k: cast(int, k) if numbered else at for at, k in enumerate(keys)}
    maps = {
        position[group.where]: channel_map(
            group.transformer, f"{name}[{group.where!r}]"
        )
        for group in hybrid._fitted().groups
        if group.active
    }
    return dict(sorted(maps.items()))


def channel_map(
    transformer: BaseEstimator, place: str, channels: int = 0
) -> ChannelMap:
    """The map of a scaler, or of a hybrid over the channels of one array.

    ``channels`` is the number that a scaler without a channel axis is to serve.
    """
    title = f"the {type(transformer).__name__} of {place}"
    if not isinstance(transformer, Strategy | MultiInputHybrid):
        refuse(
            title,
            "it holds only StandardizeStrategy, MinMaxStrategy, other strategies and "
            "hybrids of them. Use from_stats to make one from known statistics",
        )
    check_is_fitted(transformer)
    if overrides(transformer, "transform", "inverse_transform"):
        refuse(title, "it overrides transform or its inverse, which ND4J would skip")
    if takes_several(transformer):
        refuse(title, "it takes several inputs, where ND4J has one array")
    if transformer.channel_axis not in (1, None):
        refuse(
            title,
            f"it has channel_axis={transformer.channel_axis}, but ND4J's is always 1. "
            "If the channels will be on axis 1 there, set channel_axis=1",
        )
    if isinstance(transformer, MultiInputHybrid):
        return ChannelMap(title, *_joined(transformer, place, title))
    table = _table(transformer, title)
    if transformer.channel_axis is None:
        if not (channels := channels or transformer._fitted().schema.width or 0):
            refuse(
                title,
                "it has channel_axis=None, and the file needs the number of channels. "
                "Repeat its statistics for each of them with from_stats",
            )
        table = np.repeat(table, channels, axis=1)
    return ChannelMap(title, *table)


def _table(scaler: Strategy, title: str) -> np.ndarray:
    """The arrays of a ``ChannelMap``, as rows."""
    _, scaling = scaler._fitted_scaling()
    for name, in_use in (
        ("clip", scaling.affine.clip),
        ("mask_value", scaling.mask_value is not None),
        ("fill_value", scaling.fill_value is not None),
    ):
        if in_use:
            value = getattr(scaler, name)
            idle = False if isinstance(value, bool | np.bool_) else None
            refuse(
                title,
                f"ND4J has nothing like {name}={value!r}. If you will do that step "
                f"yourself there, call set_params({name}={idle}) first",
            )
    source, target = scaling.affine.source, scaling.affine.target
    if (empty := np.flatnonzero(np.isnan(source.origin + source.width))).size:
        refuse(title, f"the channels {brief(empty.tolist())} have seen no data")
    low, high, start, end = (
        point / frame.unit
        for frame in (source, target)
        for point in (frame.origin, frame.origin + frame.width + frame.excess)
    )
    min_max = np.full_like(low, isinstance(scaler, MinMaxStrategy))
    return np.stack([low, high, source.width / source.unit, start, end, min_max])


def _check_layout(hybrid: MultiInputHybrid, title: str) -> None:
    if not hybrid._fitted().keeps_layout:
        refuse(title, "it drops columns or inputs, or changes the number of columns")


def _joined(hybrid: MultiInputHybrid, place: str, title: str) -> np.ndarray:
    _check_layout(hybrid, title)
    identity = np.array([[0.0], [1.0], [1.0], [0.0], [1.0], [False]])
    table = np.repeat(identity, hybrid.n_features_in_, axis=1)
    active = [group for group in hybrid._fitted().groups if group.active]
    for group in active:
        where = f"the group {group.name!r} in {place}"
        member = channel_map(group.transformer, where, len(group.where))
        table[:, group.where] = member[1:]
    untouched = sum(len(group.where) for group in active) < hybrid.n_features_in_
    if untouched and any(group.transformer._fitted().schema.masked for group in active):
        refuse(
            title,
            "it was fitted with a mask, and ND4J would also zero the hidden steps of "
            "the channels that it passes through. Give those a scaler too",
        )
    return table
