"""A fitted transformer in ND4J's terms, or the reason why it has none."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.labels import format_short_list
from sklearn_normkit._math import Interval
from sklearn_normkit._plain_form import steps
from sklearn_normkit._plain_form.steps import Step
from sklearn_normkit.interop.nd4j._stats import FLOOR, Range, Stats

# How far the file's rounding may move a result, in units of the channel's spread.
# float32 gets there once the values are some 10,000 times as large as their spread.
_ROUNDING = 1e-3

_CHANGES_LAYOUT = "it drops columns or inputs, or changes the number of columns"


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
            channels = format_short_list(np.flatnonzero(~valid).tolist())
            refuse(self.title, f"the channels {channels} {complaint}")


def refuse(title: str, reason: str) -> NoReturn:
    raise ValueError(f"Cannot save {title} in ND4J's format: {reason}.")


def shared_range(maps: Sequence[ChannelMap]) -> Range | None:
    """The range to which a min-max takes every channel, if there is one."""
    if not all(one.min_max.all() for one in maps):
        return None
    ranges = {pair for one in maps for pair in zip(one.start, one.end, strict=True)}
    return ranges.pop() if len(ranges) == 1 else None


def takes_several(step: Step | None) -> bool:
    return isinstance(step, steps.SplitInputs)


def maps_by_position(step: steps.SplitInputs, name: str) -> dict[int, ChannelMap]:
    """Return the map of each scaled input. Named inputs count in the fit's order."""
    if not step.keeps_layout:
        refuse(f"the {step.owner} of {name}", _CHANGES_LAYOUT)
    is_numbered = all(isinstance(key, int) and key >= 0 for key in step.inputs)
    maps = {}
    for index, key in enumerate(step.inputs):
        member = step.steps[key]
        if not steps.is_idle(member):
            position = cast(int, key) if is_numbered else index
            maps[position] = channel_map(member, f"{name}[{key!r}]")
    return dict(sorted(maps.items()))


def channel_map(step: Step, place: str, n_channels: int = 0) -> ChannelMap:
    """Return the map of a scaler, or of a hybrid over the channels of one array.

    ``n_channels`` is the number that a scaler without a channel axis is to serve.
    """
    while isinstance(step, steps.AsTable):  # The step inside is the one to name.
        step = step.step
    title = f"the {step.owner} of {place}"
    if isinstance(step, steps.Unsupported):
        refuse(title, step.reason.removesuffix("."))
    if takes_several(step):
        refuse(title, "it takes several inputs, where ND4J has one array")
    if isinstance(step, steps.SplitChannels):
        _check_channel_axis(step.channel_axis, title)
        return ChannelMap(title, *_join_branches(step, place, title))
    if not (isinstance(step, steps.Scale) and step.scaling.is_affine):
        refuse(
            title,
            "it holds only StandardizeStrategy, MinMaxStrategy, other strategies and "
            "hybrids of them. Use from_stats to make one from known statistics",
        )

    _check_channel_axis(step.scaling.channel_axis, title)
    table = _scale_to_rows(step, title)
    if step.scaling.channel_axis is None:
        n_channels = n_channels or step.schema.width or 0
        if not n_channels:
            refuse(
                title,
                "it has channel_axis=None, and the file needs the number of channels. "
                "Repeat its statistics for each of them with from_stats",
            )
        table = np.repeat(table, n_channels, axis=1)
    return ChannelMap(title, *table)


def is_min_max(step: steps.Scale) -> bool:
    """Whether the step takes each channel to a fixed range."""
    return bool(np.isfinite(step.scaling.affine.bounds).all())


def _check_channel_axis(channel_axis: ChannelAxis, title: str) -> None:
    if channel_axis not in (1, None):
        refuse(
            title,
            f"it has channel_axis={channel_axis}, but ND4J's is always 1. "
            "If the channels will be on axis 1 there, set channel_axis=1",
        )


def _scale_to_rows(step: steps.Scale, title: str) -> np.ndarray:
    """Return the arrays of the step's ``ChannelMap``, as the rows of one table."""
    scaling = step.scaling
    settings = {
        "clip": step.clip if scaling.affine.clip else None,
        "mask_value": scaling.mask_value,
        "fill_value": scaling.fill_value,
    }
    for name, value in settings.items():
        if value is not None:
            switched_off = False if isinstance(value, bool | np.bool_) else None
            refuse(
                title,
                f"ND4J has nothing like {name}={value!r}. If you will do that step "
                f"yourself there, call set_params({name}={switched_off}) first",
            )
    source = scaling.affine.source
    empty = np.flatnonzero(np.isnan(source.origin + source.width))
    if empty.size:
        refuse(
            title, f"the channels {format_short_list(empty.tolist())} have seen no data"
        )
    low, high = _end_points(source)
    start, end = _end_points(scaling.affine.target)
    min_max = np.full_like(low, is_min_max(step))
    return np.stack([low, high, source.width / source.unit, start, end, min_max])


def _end_points(interval: Interval) -> tuple[np.ndarray, np.ndarray]:
    far_end = interval.origin + interval.width + interval.excess
    return interval.origin / interval.unit, far_end / interval.unit


def _join_branches(step: steps.SplitChannels, place: str, title: str) -> np.ndarray:
    """Return the rows of a hybrid's ``ChannelMap``, from those of its members."""
    width = len(step.column_names)
    n_kept = sum(len(branch.channels) for branch in step.branches)
    if n_kept < width or not all(branch.keeps_channels for branch in step.branches):
        refuse(title, _CHANGES_LAYOUT)
    identity = np.array([[0.0], [1.0], [1.0], [0.0], [1.0], [False]])
    table = np.repeat(identity, width, axis=1)
    scaled = [branch for branch in step.branches if not steps.is_idle(branch.step)]
    for branch in scaled:
        where = f"the group {branch.name!r} in {place}"
        member = channel_map(branch.step, where, len(branch.channels))
        table[:, branch.channels] = member[1:]

    was_masked = any(
        isinstance(inner, steps.Scale) and inner.schema.masked
        for inner in steps.all_steps(step)
    )
    if was_masked and sum(len(branch.channels) for branch in scaled) < width:
        refuse(
            title,
            "it was fitted with a mask, and ND4J would also zero the hidden steps of "
            "the channels that it passes through. Give those a scaler too",
        )
    return table
