"""The containers for the frames and series of pandas, polars and Arrow."""

from collections.abc import Hashable

from sklearn_normkit._inputs import columns, frames
from sklearn_normkit._inputs.axes import EXPECTED_2D_MESSAGE, Axes, ChannelAxis
from sklearn_normkit._inputs.container import Container, ValuesAndHidden


class FrameContainer(Container):
    """A data frame in memory."""

    accepts = staticmethod(frames.is_frame)

    @property
    def column_labels(self) -> list[Hashable] | None:
        return frames.unique_column_labels(self.X)

    def _read_values(self) -> ValuesAndHidden:
        """Return the frame's numbers. There is no mask, since nulls become NaN."""
        return columns.read_frame_values(self.X, self.name), None


class SeriesContainer(Container):
    """A single column, which can serve as a mask, weights or a target."""

    accepts = staticmethod(frames.is_series)

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        """Raise, because a series has no axis for the channels."""
        raise not_a_table_error(self.X)

    def _read_values(self) -> ValuesAndHidden:
        """Return the series' numbers. There is no mask, since nulls become NaN."""
        return columns.read_series_values(self.X, self.name), None


def not_a_table_error(series: object) -> ValueError:
    """Return the error for a series given as X, which says how to make it a table."""
    # An Arrow ChunkedArray is the only kind of series without to_frame.
    if hasattr(series, "to_frame"):
        conversion = "X.to_frame()"
    else:
        conversion = "pyarrow.table({'x': X})"
    return ValueError(
        f"{EXPECTED_2D_MESSAGE}X must have two or more axes, samples first, but is a "
        f"1-D {type(series).__name__}. Reshape your data with {conversion}."
    )
