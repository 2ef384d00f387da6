"""Frames and series of pandas, polars and Arrow."""

from collections.abc import Hashable

from sklearn_normkit._inputs import columns, frames
from sklearn_normkit._inputs.axes import ONE_AXIS, Axes, ChannelAxis
from sklearn_normkit._inputs.container import Container, Numbers


class Table(Container):
    holds = staticmethod(frames.is_frame)

    @property
    def labels(self) -> list[Hashable] | None:
        return frames.labels(self.X)

    def _read(self) -> Numbers:
        return columns.frame_numbers(self.X, self.name), None


class Series(Container):
    holds = staticmethod(frames.is_series)

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        raise not_a_table(self.X)

    def _read(self) -> Numbers:
        return columns.series_numbers(self.X, self.name), None


def not_a_table(series: object) -> ValueError:
    table = "X.to_frame()" if hasattr(series, "to_frame") else "pyarrow.table({'x': X})"
    return ValueError(
        f"{ONE_AXIS}X must have two or more axes, samples first, but is a 1-D "
        f"{type(series).__name__}. Reshape your data with {table}."
    )
