"""The arguments of ``from_stats``."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, names
from sklearn_normkit._inputs.alignment import matched
from sklearn_normkit._inputs.axes import ChannelAxis, Shape, count_kept, names_in
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import Coords, is_data_array, labels_of
from sklearn_normkit._inputs.labels import check_same_order
from sklearn_normkit._math.summary import Summary, take

T = TypeVar("T", bound=Summary)


class Layout(NamedTuple):
    """How given statistics were arranged, before they were made vectors."""

    shape: Shape
    labels: list[int | str] | None
    """The index of those that are pandas series, such as ``frame.mean()``. It is empty
    for a ``DataArray``, whose labels are in ``coords``."""
    coords: Coords | None = None

    def in_order(self, channel_axis: ChannelAxis, summary: T) -> tuple["Layout", T]:
        """With its dimensions in the order in which ``channel_axis`` names them."""
        wanted, dims = names_in(channel_axis), list(self.coords or ())
        if self.coords is None or not wanted:
            return self, summary
        if set(wanted) != set(dims):
            raise ValueError(
                f"The statistics have the dimensions {tuple(dims)}, but "
                f"channel_axis={channel_axis!r}."
            )
        numbers = np.arange(math.prod(self.shape)).reshape(self.shape)
        numbers = numbers.transpose([dims.index(dim) for dim in wanted])
        coords: Coords = {dim: self.coords[dim] for dim in wanted}
        return Layout(numbers.shape, [], coords), take(summary, numbers.ravel())

    def schema(self, channel_axis: ChannelAxis) -> Schema:
        """What data is held to, if these axes can have such statistics."""
        kept, channels = count_kept(channel_axis), math.prod(self.shape)
        if not kept and channels > 1:
            raise ValueError(
                "channel_axis=None keeps one statistic for everything, but statistics "
                f"for {channels} channels were given."
            )
        if len(self.shape) != max(kept, 1):
            raise ValueError(
                "The statistics must hold one number per channel, with an axis for "
                f"each that channel_axis={channel_axis!r} keeps, but have the shape "
                f"{self.shape}."
            )
        shape = self.shape if kept > 1 else None
        return Schema(
            channels if kept else None, channel_shape=shape, coords=self.coords
        )


def given_statistics(**statistics: Array) -> list[np.ndarray]:
    """The statistics as finite float64 vectors of one length."""
    arrays, first = {}, _first_labelled(*statistics.values())
    for name, given in statistics.items():
        if is_data_array(given) and given.ndim:
            given = matched(given, first, name)
            given = given.transpose(*first.dims, missing_dims="ignore")
        array = as_array(given, name)
        arrays[name] = values = devices.to_host(array).astype(np.float64)
        if values.size == 0:
            raise ValueError(
                f"{name} must hold one number per channel, got shape {values.shape}."
            )
        if np.ma.is_masked(array) or not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite, got {given!r}.")
    shapes = {name: values.shape for name, values in arrays.items() if values.ndim}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The statistics must be equally long, got shapes {shapes}.")
    return [array.flatten() for array in np.broadcast_arrays(*arrays.values())]


def given_labels(*statistics: Array) -> Layout:
    """What ``given_statistics`` leaves out."""
    if (first := _first_labelled(*statistics)) is not None:
        return Layout(first.shape, [], labels_of(first, first.dims))
    found = [
        names.plain(given.index)
        for given in statistics
        if frames.is_series(given) and hasattr(given, "iloc")
    ]
    if found:
        problem, way_out = "The labels of the statistics differ", "Give them one order."
        check_same_order(found[0], found[-1], problem, way_out)
    shapes = (tuple(as_array(given, "A statistic").shape) for given in statistics)
    return Layout(max(shapes, key=len) or (1,), found[0] if found else None)


def _first_labelled(*statistics: Array) -> Array:
    return next((s for s in statistics if is_data_array(s) and s.ndim), None)
