"""Which axis of an array holds its channels. Nothing else reads ``channel_axis``."""

from typing import NamedTuple, Self

ChannelAxis = int | None


class Axes(NamedTuple):
    """A shape that a scaler can take, and the axis that its statistics keep."""

    shape: tuple[int, ...]
    kept: int | None
    """Counted from the front. None if there is one statistic for everything."""

    @classmethod
    def of(cls, shape: tuple[int, ...], channel_axis: ChannelAxis = None) -> Self:
        shape, ndim = tuple(shape), len(shape)
        if ndim < 2:
            raise ValueError(
                f"X must have two or more axes, samples first, but has shape {shape}. "
                "Reshape your data with X.reshape(-1, 1) if it has a single channel, "
                "or X.reshape(1, -1) if it is a single sample."
            )
        if channel_axis is not None and not -ndim < channel_axis < ndim:
            raise ValueError(
                f"channel_axis={channel_axis} is not a channel axis of X, which has "
                f"shape {shape}. Axis 0 holds the samples, so choose one from 1 to "
                f"{ndim - 1}, or count from the end with -1."
            )
        axes = cls(shape, None if channel_axis is None else int(channel_axis) % ndim)
        if axes.width == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        return axes

    @property
    def columns(self) -> int:
        """The axis that selectors and feature names refer to."""
        return 1 if self.kept is None else self.kept

    @property
    def width(self) -> int | None:
        """The number of channels. Without a kept axis, only a table has a width."""
        if self.kept is None and len(self.shape) > 2:
            return None
        return self.shape[self.columns]


def axes_to_add(channel_axis: ChannelAxis) -> int:
    """How many axes 1-D data of one channel needs behind it to have this one."""
    return 1 if channel_axis is None else abs(channel_axis)
