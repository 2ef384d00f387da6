"""Expresses a fitted transformer as ND4J's statistics, or raises why it cannot be."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike

from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.labels import format_short_list
from sklearn_normkit._math import Interval
from sklearn_normkit._plain_form import steps
from sklearn_normkit._plain_form.steps import Step
from sklearn_normkit.interop.nd4j._stats import FLOOR, Range, Stats

# The file's rounding may move a result this far, in units of the channel's spread.
# float32 gets there once the values are some 10,000 times as large as their spread.
_MAX_ROUNDING_ERROR = 1e-3
# A divisor may be below FLOOR by this fraction, which is about one float32 rounding.
_FLOOR_TOLERANCE = 1e-7

_CHANGES_LAYOUT = "it drops columns or inputs, or changes the number of columns"


class ChannelMap(NamedTuple):
    """An affine map that takes ``low`` to ``start``, and ``high`` to ``end``.

    Each array has one entry for each channel.
    """

    title: str
    """How errors name the transformer."""
    low: np.ndarray
    high: np.ndarray
    width: np.ndarray
    """The distance from ``low`` to ``high``, which a subtraction could round away."""
    start: np.ndarray
    end: np.ndarray
    is_min_max: np.ndarray
    """1 if the channel is scaled by a MinMaxStrategy, and otherwise 0."""

    @property
    def table(self) -> np.ndarray:
        """The six arrays as rows, from which ``ChannelMap(title, *table)`` is made."""
        return np.stack(
            [self.low, self.high, self.width, self.start, self.end, self.is_min_max]
        )

    def to_exact_stats(self, feature_range: Range | None) -> Stats:
        """Return the statistics with which ND4J would apply this map, unrounded.

        With a ``feature_range``, which must be the map's ``(start, end)``, they are
        minima and maxima. With None, they are means and standard deviations, which can
        express any map.
        """
        if feature_range is not None:
            return Stats(self.low, self.high, feature_range)
        std = self.width / (self.end - self.start)
        mean = self.low - self.start * std
        return Stats(mean, std)

    def to_stored_stats(self, feature_range: Range | None, dtype: DTypeLike) -> Stats:
        """Return the map's statistics as a file holds them, rounded to ``dtype``.

        They are a min-max to ``feature_range``, or a standardization if that is None.
        Raise if ND4J would then scale differently, because of its floor or of rounding.
        """
        exact = self.to_exact_stats(feature_range)
        rounded = Stats(
            exact.first.astype(dtype), exact.second.astype(dtype), feature_range
        )
        loaded = rounded.floored()
        if loaded.feature_range != feature_range:
            refuse(self.title, f"ND4J widens a feature_range narrower than {FLOOR}")

        # ND4J subtracts the first statistic: the mean, or else the minimum.
        if feature_range is None:
            divisor = exact.second
            subtrahend_error = self.low - rounded.first - self.start * divisor
        else:
            divisor = self.width
            subtrahend_error = self.low - rounded.first
        scale_error = np.abs(loaded.divisor / divisor - 1)
        shift_error = np.abs(subtrahend_error) / self.width
        self._check_channels(
            (divisor >= FLOOR) | (scale_error < _FLOOR_TOLERANCE),
            f"have a divisor below {FLOOR}, to which ND4J would raise it. Fit with "
            f"min_divisor={FLOOR}, or change their unit",
        )
        self._check_channels(
            scale_error + shift_error < _MAX_ROUNDING_ERROR,
            f"have statistics that {np.dtype(dtype)} cannot hold",
        )
        return rounded

    def _check_channels(self, is_valid: np.ndarray, complaint: str) -> None:
        """Raise if any channel is invalid, with their indices and the ``complaint``."""
        if not is_valid.all():
            channels = format_short_list(np.flatnonzero(~is_valid).tolist())
            refuse(self.title, f"the channels {channels} {complaint}")


def refuse(title: str, reason: str) -> NoReturn:
    """Raise the error that the transformer named by ``title`` cannot be saved."""
    raise ValueError(f"Cannot save {title} in ND4J's format: {reason}.")


def shared_range(maps: Sequence[ChannelMap]) -> Range | None:
    """Return the one target range of a min-max that serves every channel of the maps.

    The result is None if some channel is not scaled by a min-max, or the ranges differ.
    """
    ranges: set[Range] = set()
    for array_map in maps:
        if not array_map.is_min_max.all():
            return None
        ranges.update(zip(array_map.start, array_map.end, strict=True))
    if len(ranges) != 1:
        return None
    return ranges.pop()


def takes_several_inputs(step: Step | None) -> bool:
    """Return whether a step takes several inputs, and not one array."""
    return isinstance(step, steps.SplitInputs)


def is_min_max(step: steps.Scale) -> bool:
    """Return whether a step takes each channel to a range with two finite bounds."""
    return bool(np.isfinite(step.scaling.affine.bounds).all())


def maps_by_position(step: steps.SplitInputs, side_name: str) -> dict[int, ChannelMap]:
    """Return the map of each input that a step scales, by the input's position.

    Named inputs count in the order of the fit. ``side_name`` is "inputs" or "outputs",
    for errors.
    """
    if not step.keeps_layout:
        refuse(f"the {step.owner} of {side_name}", _CHANGES_LAYOUT)
    # A model that was loaded from a file may have numbers with gaps, which must stay.
    keys_are_positions = all(isinstance(key, int) and key >= 0 for key in step.inputs)
    maps = {}
    for index, key in enumerate(step.inputs):
        member = step.steps[key]
        if steps.is_idle(member):
            continue
        position = cast(int, key) if keys_are_positions else index
        maps[position] = channel_map(member, f"{side_name}[{key!r}]")
    return dict(sorted(maps.items()))


def channel_map(step: Step, place: str, n_channels: int = 0) -> ChannelMap:
    """Return the map of a scaler, or of a hybrid over the channels of one array.

    Raise for a step that ND4J cannot express; ``place`` says where it is, as in
    "inputs". A scaler without a channel axis is repeated for ``n_channels``, where 0
    means as many as it was fitted on.
    """
    # ND4J lays out the array itself, so only the step inside such a wrapper counts.
    while isinstance(step, steps.AsTable):
        step = step.step
    title = f"the {step.owner} of {place}"
    if isinstance(step, steps.Unsupported):
        refuse(title, step.reason.removesuffix("."))
    if takes_several_inputs(step):
        refuse(title, "it takes several inputs, where ND4J has one array")
    if isinstance(step, steps.SplitChannels):
        _check_channel_axis(step.channel_axis, title)
        return _join_branch_maps(step, place, title)
    if not (isinstance(step, steps.Scale) and step.scaling.is_affine):
        refuse(
            title,
            "it holds only StandardizeStrategy, MinMaxStrategy, other strategies and "
            "hybrids of them. Use from_stats to make one from known statistics",
        )

    _check_channel_axis(step.scaling.channel_axis, title)
    _check_no_clip_or_fill(step, title)
    fitted_map = _read_affine_map(step, title)
    if step.scaling.channel_axis is not None:
        return fitted_map
    n_repeats = n_channels or step.schema.width
    if not n_repeats:
        refuse(
            title,
            "it has channel_axis=None, and the file needs the number of channels. "
            "Repeat its statistics for each of them with from_stats",
        )
    return ChannelMap(title, *np.repeat(fitted_map.table, n_repeats, axis=1))


def _check_channel_axis(channel_axis: ChannelAxis, title: str) -> None:
    """Raise unless the channels are on axis 1, as in ND4J, or are all scaled alike."""
    if channel_axis not in (1, None):
        refuse(
            title,
            f"it has channel_axis={channel_axis}, but ND4J's is always 1. "
            "If the channels will be on axis 1 there, set channel_axis=1",
        )


def _check_no_clip_or_fill(step: steps.Scale, title: str) -> None:
    """Raise if a scaler clips, looks for padding or fills, none of which ND4J does."""
    scaling = step.scaling
    settings = {
        "clip": step.clip if scaling.affine.clip else None,
        "mask_value": scaling.mask_value,
        "fill_value": scaling.fill_value,
    }
    for name, value in settings.items():
        if value is None:
            continue
        off_value = False if isinstance(value, bool | np.bool_) else None
        refuse(
            title,
            f"ND4J has nothing like {name}={value!r}. If you will do that step "
            f"yourself there, call set_params({name}={off_value}) first",
        )


def _read_affine_map(step: steps.Scale, title: str) -> ChannelMap:
    """Return a scaler's fitted affine map. Raise if a channel has no statistics."""
    affine = step.scaling.affine
    source = affine.source
    empty_channels = np.flatnonzero(np.isnan(source.origin + source.width))
    if empty_channels.size:
        channels = format_short_list(empty_channels.tolist())
        refuse(title, f"the channels {channels} have seen no data")
    low, high = _compute_end_points(source)
    start, end = _compute_end_points(affine.target)
    return ChannelMap(
        title,
        low=low,
        high=high,
        width=np.asarray(source.width / source.unit),
        start=start,
        end=end,
        is_min_max=np.full_like(low, is_min_max(step)),
    )


def _compute_end_points(interval: Interval) -> tuple[np.ndarray, np.ndarray]:
    """Return where each channel's interval starts and ends, in the data's units."""
    # The excess is what rounding took from the width. Every field was multiplied by
    # the unit, a power of two that guards against overflow.
    far_end = interval.origin + interval.width + interval.excess
    return interval.origin / interval.unit, far_end / interval.unit


def _join_branch_maps(step: steps.SplitChannels, place: str, title: str) -> ChannelMap:
    """Return one map for all of a hybrid's channels, made from its members' maps.

    Errors call the hybrid ``title``, and say that a member is in ``place``.
    """
    n_channels = len(step.column_names)
    n_kept = sum(len(branch.channels) for branch in step.branches)
    keeps_channels = all(branch.keeps_channels for branch in step.branches)
    if n_kept < n_channels or not keeps_channels:
        refuse(title, _CHANGES_LAYOUT)

    # A channel that no member scales keeps the identity, from [0, 1] to [0, 1].
    zeros = np.zeros(n_channels)
    ones = np.ones(n_channels)
    identity = ChannelMap(
        title, low=zeros, high=ones, width=ones, start=zeros, end=ones, is_min_max=zeros
    )
    table = identity.table
    n_scaled = 0
    for branch in step.branches:
        if steps.is_idle(branch.step):
            continue
        member_place = f"the group {branch.name!r} in {place}"
        member_map = channel_map(branch.step, member_place, len(branch.channels))
        table[:, branch.channels] = member_map.table
        n_scaled += len(branch.channels)

    was_fitted_with_mask = any(
        isinstance(inner, steps.Scale) and inner.schema.masked
        for inner in steps.all_steps(step)
    )
    if was_fitted_with_mask and n_scaled < n_channels:
        refuse(
            title,
            "it was fitted with a mask, and ND4J would also zero the hidden steps of "
            "the channels that it passes through. Give those a scaler too",
        )
    return ChannelMap(title, *table)
