"""A reference, matched with X on its samples and its channels, but never on time."""

from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import (
    alignment,
    coordinates,
    frames,
    labels,
    masks,
    names,
    several,
)
from sklearn_normkit._inputs.arrangements import check_mask_follows
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, names_in
from sklearn_normkit._inputs.container import Container, recognize
from sklearn_normkit._inputs.coordinates import is_data_array


class Reference(NamedTuple):
    """The samples that supply the statistics."""

    values: Array
    mask: Array
    channels: Array
    """Those that X holds, as the user gave them; None for all."""

    def beside(self, source: Container, channel_axis: ChannelAxis) -> "Reference":
        """In the order of X's samples and channels, wherever both have labels."""
        if self.values is None:
            return self
        if source.dims is not None:
            return self._by_name(source, names_in(channel_axis))
        X, values = source.X, self.values
        if frames.is_dask_frame(values) and alignment.labels_along(X, 0) is not None:
            values = values.compute()  # its rows may have to move
        if isinstance(X, list | tuple) and self.channels is None:
            _check_first_samples(source, recognize(values), channel_axis)
        mask = alignment.mask_beside(self.mask, values, "reference_mask")
        if is_data_array(X) and is_data_array(values):
            _check_dimensions(X, values)
        channels = self._channels_of(X, channel_axis)
        order = alignment.sample_order(values, X, "reference")
        if order is None:
            return Reference(values, mask, channels)
        if masks.is_given(mask):
            mask = masks.plain(mask, "reference_mask")
            masks.check_samples(tuple(mask.shape), len(values))
            mask = mask if mask.shape[0] == 1 else several.take_rows(mask, order)
        return Reference(several.take_rows(values, order), mask, channels)

    def _by_name(self, source: Container, kept: tuple[str, ...]) -> "Reference":
        X, values, mask, channels = source.X, *self
        if not is_data_array(values):
            return self
        dim = kept[0]
        if channels is not None and dim in X.indexes and dim in values.indexes:
            self._matched_channels(values.indexes[dim], X.indexes[dim])
            channels = None  # the labels pick them
        shared = (*(source.dims or ())[:1], *kept)
        moved = alignment.matched(values, X, "reference", shared)
        moved = moved.transpose(*X.dims, missing_dims="ignore")
        check_mask_follows(mask, {None: values}, {None: moved}, "reference_mask")
        if is_data_array(mask):
            mask = alignment.matched(mask, moved, "reference_mask")
        return Reference(moved, mask, channels)

    def _channels_of(self, X: Array, channel_axis: ChannelAxis) -> Array:
        """The reference's channels that X holds, under a numbered axis."""
        values = self.values
        if not is_data_array(values) or values.ndim < 3 or channel_axis is None:
            return self.channels
        kept = Axes.of(values.shape, channel_axis).all_kept
        for axis in kept:
            dim = values.dims[axis]
            known = values.indexes.get(dim)
            if is_data_array(X):
                found = X.indexes.get(dim)
            else:  # a frame's columns may be channels, or else steps
                found = alignment.labels_along(X, 1)
                if (
                    known is not None
                    and found
                    and (labels.positions(known, found) < 0).any()
                ):
                    found = None
            if known is None or found is None:
                continue
            if len(kept) == 1:
                return self._matched_channels(known, found)
            problem = f"The labels of {dim!r} in the reference and in X differ"
            labels.check_same_order(known, found, problem, "Give both one order.")
        return self.channels

    def _matched_channels(self, known: Array, found: Array) -> list[int]:
        order = labels.order_for(known, found, "reference", "the channels")
        chosen: list[int] = (np.arange(len(known)) if order is None else order).tolist()
        if self.channels is not None:
            asked = names.channel_indices(self.channels, len(known), None)
            if asked != chosen:
                raise ValueError(
                    f"channels={self.channels!r}, but the labels of X say that it "
                    f"holds the reference's channels {chosen}. Leave channels out."
                )
        return chosen


def _check_dimensions(X: Array, reference: Array) -> None:
    """Under a numbered axis. X may have fewer axes, as targets do."""
    shared = X.dims if X.ndim == reference.ndim else X.dims[:1]
    coordinates.check_unmoved(shared, reference.dims, "X", "the reference")
    coordinates.check_unmoved(reference.dims[:1], X.dims, "The reference", "X")


def _check_first_samples(
    source: Container, reference: Container, channel_axis: ChannelAxis
) -> None:
    """Lists of frames or DataArrays go by position, so their channels must agree."""
    if source.ndim == reference.ndim > 2:
        axes = source.axes(channel_axis)
        known, found = reference.coords(axes), source.coords(axes)
        coordinates.places(known, found, axes.lengths, by_name=False)
