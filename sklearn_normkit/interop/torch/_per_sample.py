"""``PerSample`` as a module, whose statistics never leave the device."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_normkit._base.schema import check_width
from sklearn_normkit._inputs import lost_mask
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, is_one_sample
from sklearn_normkit._inputs.reading import check_padding
from sklearn_normkit._math import Affine, Frame
from sklearn_normkit.interop.torch._map import Map
from sklearn_normkit.interop.torch._rules import Rules
from sklearn_normkit.interop.torch._statistics import Measure, Ruler, Series
from sklearn_normkit.interop.torch._step import Step
from sklearn_normkit.interop.torch._tensors import Mask, is_given, keep_of, shape_of
from sklearn_normkit.scalers import MinMaxStrategy
from sklearn_normkit.scopes import PerSample
from sklearn_normkit.scopes._samples import check_series

Channels = int | Sequence[int] | None


class Rows(NamedTuple):
    """A tensor, the axes of its channels, and where it counts."""

    x: Tensor
    kept: tuple[int, ...]
    keep: Tensor | None

    def by_channel(self, tensor: Tensor) -> Tensor:
        """One of x's shape, as (samples, channels, ...)."""
        if not self.kept:
            return tensor[:, None]
        count = len(self.kept)
        return tensor.movedim(self.kept, tuple(range(1, count + 1))).flatten(1, count)

    def spread(self, cells: Tensor) -> Tensor:
        """One of shape (samples, channels), so that it broadcasts to x."""
        count = len(self.kept)
        lengths = [self.x.shape[axis] for axis in self.kept]
        cells = cells.unflatten(1, lengths + [1] * (self.x.ndim - count - 1))
        return cells.movedim(tuple(range(1, count + 1)), self.kept) if count else cells


class SampleScaler(Step):
    """Scales each channel of each sample by its own statistics, which are detached."""

    def __init__(self, scope: PerSample, measure: Measure) -> None:
        super().__init__(scope)
        strategy, state = scope._rules(), scope._state
        self.channel_axis, self.window = strategy.channel_axis, scope.window
        self._measure, self._mask_value = measure, strategy.mask_value
        self._width = None if state is None else state.schema.width
        self._fitted_ndim = None if state is None else state.ndim
        self._masked = state is not None and strategy._needs_mask(state.schema)
        self._requires_mask = bool(strategy.require_mask)
        self.scale = self.unscale = None
        affine = Affine.of(Frame(), Frame(), 1)
        if isinstance(strategy, MinMaxStrategy):
            low, high = map(float, strategy.feature_range)
            affine = Affine.of(Frame(), Frame.between(low, high), 1, (low, high))
            self.scale, self.unscale = Map(affine, ()), Map(affine.inverse(), ())
        scaling = strategy._scaling_by(affine)
        self._rules, self._rules_back = Rules.of(scaling), Rules.of(scaling.inverse())

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        *,
        reference: Tensor | None = None,
        reference_mask: Mask = None,
    ) -> Tensor:
        """As ``PerSample.transform``."""
        lost_mask.check_mask(mask, self._masked, self.owner)
        if is_one_sample(x.ndim, self.channel_axis):
            return self.forward(
                x[None],
                _as_batch(mask),
                reference=_as_batch(reference),
                reference_mask=_as_batch(reference_mask),
            )[0]
        rows, rules = self._read(x, mask), self._rules
        check_width(self._axes(x).width, self._width, self.owner)
        if reference is None and reference_mask is not None:
            raise ValueError("reference_mask needs a reference. The mask of x is mask.")
        if reference is not None:
            self._check_reference_mask(x, mask, reference, reference_mask)
        basis = rows if reference is None else self._read(reference, reference_mask)
        origin, rest, width = _beside(rows, self._ruler(basis))
        y = (rules.shown(x, rows.keep) - origin - rest) / width
        y = y if self.scale is None else self.scale(y)
        return rules.finished(y, x, rows.keep)

    def revert(
        self,
        x: Tensor,
        reference: Tensor,
        mask: Mask = None,
        *,
        reference_mask: Mask = None,
        channels: Channels = None,
    ) -> Tensor:
        """As ``PerSample.revert``. The result is as wide as x or the reference."""
        if is_one_sample(reference.ndim, self.channel_axis):
            return self.revert(
                x[None],
                reference[None],
                _as_batch(mask),
                reference_mask=_as_batch(reference_mask),
                channels=channels,
            )[0]
        self._check_reference_mask(x, mask, reference, reference_mask)
        ruler = self._ruler(self._read(reference, reference_mask))
        if channels is not None and self.channel_axis is not None:
            chosen = _chosen(channels, shape_of(ruler.width)[1])
            ruler = Ruler(*[part[:, chosen] for part in ruler])
        flat = len(shape_of(x)) == 1
        if reference.is_floating_point():  # the original units may overflow a half
            x = x.to(torch.promote_types(x.dtype, reference.dtype))
        x, axis = x[:, None] if flat else x, self.channel_axis
        if x.ndim == 2:
            axis = None if shape_of(ruler.width)[1] == 1 else 1
        rows, rules = _rows(x, axis, mask), self._rules_back
        origin, rest, width = _beside(rows, ruler)
        t = rules.shown(x, rows.keep)
        t = t if self.unscale is None else self.unscale(t)
        y = rules.finished(t * width + rest + origin, x, rows.keep)
        return y[:, 0] if flat else y

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        raise TypeError(
            f"{self.owner} has no inverse, since scaled samples have lost their "
            "statistics. Call revert(x, reference) on its module."
        )

    def hide_no_nan(self) -> None:
        """For predictions: let NaN through ``revert``, whatever ``fill_value``."""
        self._rules_back = replace(self._rules_back, hidden_fill=0.0, nan_fill=None)

    def _check_reference_mask(
        self, x: Tensor, mask: Mask, reference: Tensor, reference_mask: Mask
    ) -> None:
        alike = self._requires_mask and is_given(mask)
        alike = alike and shape_of(x)[1:] == shape_of(reference)[1:]
        lost_mask.check_reference_mask(reference_mask, self._masked, alike, self.owner)

    def _axes(self, x: Tensor) -> Axes:
        shape = shape_of(x)
        if len(shape) == 2:
            check_series(self.channel_axis, self._fitted_ndim, "x")
        return Axes.of(shape, self.channel_axis if len(shape) > 2 else None)

    def _read(self, x: Tensor, mask: Mask) -> Rows:
        axes = self._axes(x)
        kept = axes.all_kept
        if x.ndim == len(kept) + 1:
            raise ValueError(
                f"channel_axis={self.channel_axis} keeps every axis of a sample, "
                "which leaves one value to take each statistic from."
            )
        if self._mask_value is not None and x.ndim > 2:
            check_padding(self._mask_value, axes, self.channel_axis)
        keep = self._rules.without_padding(x, keep_of(mask, x, kept), kept)
        return Rows(x, kept, keep)

    def _ruler(self, rows: Rows) -> Ruler:
        """In the shape (samples, channels), with NaN where nothing is present."""
        x = self._rules.widened(rows.x.detach())
        present = x == x if rows.keep is None else (x == x) & rows.keep
        series = Series(
            *[self._windowed(rows.by_channel(part)).flatten(2) for part in (x, present)]
        )
        known = series.present.any(-1)
        return Ruler(*[torch.where(known, p, math.nan) for p in self._measure(series)])

    def _windowed(self, x: Tensor) -> Tensor:
        window = self.window
        if window is None:
            return x
        length = shape_of(x)[-1]
        if window.step is not None and window.step < 0:  # which torch cannot slice by
            ends = [None if n is None else -1 - n for n in (window.start, window.stop)]
            x, window = x.flip(-1), slice(ends[0], ends[1], -window.step)
        if shape_of(x[..., window])[-1] == 0:
            raise ValueError(
                f"window={self.window} is empty on an axis of length {length}, so it "
                "has no statistics to give."
            )
        return x[..., window]


def _as_batch(given: Mask) -> Mask:
    return given[None] if isinstance(given, Tensor) else given


def _rows(x: Tensor, channel_axis: ChannelAxis, mask: Mask) -> Rows:
    kept = Axes.of(shape_of(x), channel_axis).all_kept
    return Rows(x, kept, keep_of(mask, x, kept))


def _chosen(channels: int | Sequence[int], count: int) -> list[int]:
    chosen = [channels] if isinstance(channels, int) else list(channels)
    if not chosen or any(type(c) is bool or not -count <= c < count for c in chosen):
        raise ValueError(
            f"channels must hold one or more indices below {count}, got {channels!r}."
        )
    return chosen


def _beside(rows: Rows, ruler: Ruler) -> Ruler:
    """The ruler, so that it broadcasts to these rows, once they are known to match."""
    shape, (samples, channels) = shape_of(rows.x), shape_of(ruler.width)
    found = math.prod([shape[axis] for axis in rows.kept])
    if shape[0] != samples or found != channels:
        raise ValueError(
            f"x has {shape[0]} samples of {found} channels, but the reference for its "
            f"statistics gives {samples} samples of {channels}."
        )
    return Ruler(*[rows.spread(part) for part in ruler])
