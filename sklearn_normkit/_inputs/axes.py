"""Which axes of an array hold its channels. Nothing else reads ``channel_axis``."""

import math
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

ChannelAxis = int | str | tuple[int, ...] | tuple[str, ...] | None
Shape = tuple[int, ...]
Dims = tuple[Hashable, ...] | None
"""The names of an array's axes, if they are to be found by name."""

Kept = int | tuple[int, ...] | None
"""No axis, one or several, counted from the front."""

Channels = slice | NDArray[np.intp]
"""Some of the channels. Those of several axes are numbered in C order."""


ONE_AXIS = "Expected 2D array, got 1D array instead. "
"""scikit-learn's words, which its users search for."""


class Axes(NamedTuple):
    """A shape that a scaler can take, and the axes that its statistics keep."""

    shape: Shape
    all_kept: tuple[int, ...]
    """Counted from the front, in the user's order. Empty if there is one statistic
    for everything."""
    dims: Dims = None

    @classmethod
    def of(
        cls, shape: Sequence[int], channel_axis: ChannelAxis = None, dims: Dims = None
    ) -> Self:
        shape = tuple(shape)
        if len(shape) < 2:
            raise ValueError(
                f"{ONE_AXIS if len(shape) == 1 else ''}X must have two or more axes, "
                f"samples first, but has shape {shape}. "
                "Reshape your data with X.reshape(-1, 1) if it has a single channel, "
                "or X.reshape(1, -1) if it is a single sample."
            )
        if type(channel_axis) is int and 0 < channel_axis < len(shape):
            kept: tuple[int, ...] = (channel_axis,)
        elif names := names_in(channel_axis):
            kept = _named(names, dims, channel_axis)
        else:
            kept = _numbered(channel_axis, shape)
        axes = cls(shape, kept, dims)
        if axes.width == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        return axes

    @property
    def kept(self) -> int | None:
        """The kept axis, for code that can take no more than one."""
        if len(self.all_kept) > 1:
            raise ValueError(
                f"channel_axis keeps the axes {self.all_kept}, but only one can be "
                "kept here. Reshape X so that one axis holds all the channels."
            )
        return self.all_kept[0] if self.all_kept else None

    @property
    def columns(self) -> int:
        """The axis that selectors and feature names refer to."""
        return 1 if self.kept is None else self.kept

    @property
    def lengths(self) -> Shape:
        """Those of the kept axes, which is the shape of a fitted attribute."""
        return tuple([self.shape[axis] for axis in self.all_kept])

    @property
    def channel_shape(self) -> Shape | None:
        """The lengths, if there are several."""
        return self.lengths if len(self.all_kept) > 1 else None

    @property
    def width(self) -> int | None:
        """The number of channels. Without a kept axis, only a table has a width."""
        if self.all_kept:
            return math.prod(self.lengths)
        return self.shape[1] if len(self.shape) == 2 else None

    @property
    def has_positions(self) -> bool:
        """Whether each channel of each sample has an axis to run along."""
        return bool(self.all_kept) and len(self.shape) > len(self.all_kept) + 1


def is_valid(channel_axis: object) -> bool:
    """Whether some array could have these axes."""
    if type(channel_axis) is int:
        return channel_axis != 0
    parts = _parts(channel_axis)
    numbers = [p for p in parts if not isinstance(p, bool) and isinstance(p, Integral)]
    if len(numbers) < len(parts) and not all(isinstance(p, str) for p in parts):
        return False
    distinct = len(set(parts)) == len(parts)
    return channel_axis is None or (bool(parts) and distinct and 0 not in numbers)


def count_kept(channel_axis: ChannelAxis) -> int:
    return len(_parts(channel_axis))


def names_in(channel_axis: ChannelAxis) -> tuple[str, ...]:
    """The dimensions that it names. There are none if it counts axes."""
    return tuple(part for part in _parts(channel_axis) if isinstance(part, str))


def is_one_sample(ndim: int, channel_axis: ChannelAxis) -> bool:
    """Whether it counts from the end, back to the first of these axes."""
    numbers = _numbers_in(channel_axis)
    return ndim > 1 and bool(numbers) and -ndim == min(numbers) <= max(numbers) < 0


def axes_to_add(channel_axis: ChannelAxis) -> int:
    """How many axes 1-D data of one channel needs behind it to have these."""
    numbers = [0, *_numbers_in(channel_axis)]
    return max(numbers) - min(numbers) or 1


def as_tuple(kept: Kept) -> tuple[int, ...]:
    return kept if isinstance(kept, tuple) else () if kept is None else (kept,)


def channels_in(cuts: Sequence[slice], lengths: Shape) -> Channels:
    """The channels in a box, from its cut of each kept axis and their full lengths."""
    if len(cuts) < 2:
        return cuts[0] if cuts else slice(None)
    ranges = (np.arange(n)[cut] for cut, n in zip(cuts, lengths, strict=True))
    return np.ravel(np.ravel_multi_index(np.ix_(*ranges), lengths))


def _parts(channel_axis: object) -> tuple[object, ...]:
    if isinstance(channel_axis, tuple):
        return channel_axis
    return () if channel_axis is None else (channel_axis,)


def _numbers_in(channel_axis: ChannelAxis) -> list[int]:
    return [int(part) for part in _parts(channel_axis) if isinstance(part, Integral)]


def _numbered(channel_axis: ChannelAxis, shape: Shape) -> tuple[int, ...]:
    numbers, ndim = _numbers_in(channel_axis), len(shape)
    if not all(-ndim < number < ndim for number in numbers):
        raise ValueError(
            f"channel_axis={channel_axis} is not a channel axis of X, which has "
            f"shape {shape}. Axis 0 holds the samples, so choose one from 1 to "
            f"{ndim - 1}, or count from the end with -1."
        )
    kept = tuple(number % ndim for number in numbers)
    if len(set(kept)) < len(kept):
        raise ValueError(
            f"channel_axis={channel_axis} repeats an axis of X, which has shape "
            f"{shape}: counted from the front, it is {kept}."
        )
    return kept


def _named(
    names: tuple[str, ...], dims: Dims, channel_axis: ChannelAxis
) -> tuple[int, ...]:
    if dims is None:
        raise ValueError(
            f"channel_axis={channel_axis!r} names dimensions, but only an xarray "
            "DataArray has them. For other data, give the axes by number."
        )
    return tuple(map(dims.index, names))
