"""One sample without an axis of samples, such as a (C, H, W) image."""

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, masks
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Kept, is_one_sample
from sklearn_normkit._inputs.container import (
    Container,
    Mapper,
    Numbers,
    as_array,
    recognize,
)
from sklearn_normkit._inputs.coordinates import Coords


class OneSample(Container):
    """Read as a batch of one. Only ``channel_axis`` can tell that X is of this kind."""

    tabular = False

    def __init__(self, source: Container) -> None:
        super().__init__(source.X, source.name)
        array = source.X if source.lazy else as_array(source.X, source.name)
        self._batch = recognize(array[None, ...], source.name)

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        return self._batch.axes(channel_axis)

    def coords(self, axes: Axes) -> Coords | None:
        return coordinates.of_sample(self.X, axes.all_kept)

    def map(
        self, function: Mapper, mask: Array, axis: Kept, *, split_channels: bool
    ) -> Array:
        if masks.is_given(mask):
            mask = mask_beside(mask, self.X)
            mask = mask if recognize(mask).lazy else as_array(mask, "mask")
            shape = tuple(self._batch.X.shape[1:])
            if not masks.broadcasts(tuple(mask.shape), shape):
                raise ValueError(
                    f"X is one sample of shape {shape}, so mask must have "
                    f"{len(shape)} axes that broadcast to it, but has shape "
                    f"{tuple(mask.shape)}."
                )
            mask = mask[None, ...]
        result = self._batch.map(function, mask, axis, split_channels=split_channels)
        return result[0, ...]

    def _read(self) -> Numbers:
        return self._batch.numbers


def perhaps_one(source: Container, channel_axis: ChannelAxis) -> Container:
    """X as one sample, if a negative ``channel_axis`` lands on its first axis."""
    if is_one_sample(source.ndim, channel_axis) and source.may_be_one_sample:
        return OneSample(source)
    return source
