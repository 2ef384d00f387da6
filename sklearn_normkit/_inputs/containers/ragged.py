"""A list of samples that have the same channels, and differ along their other axes."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.alignment import check_samples_alike
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Kept, Shape
from sklearn_normkit._inputs.container import (
    Container,
    Piece,
    Reduction,
    as_array,
    each_sample,
    recognize,
)
from sklearn_normkit._inputs.data import Data

T = TypeVar("T")


class Ragged(Container):
    ragged, tabular = True, False
    may_be_one_sample = False

    @staticmethod
    def holds(X: Array) -> bool:
        objects = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
        if not (objects or isinstance(X, list | tuple)) or not len(X):
            return False
        if len(first := shape_of_item(X[0])) < 2 or devices.is_dask(X[0]):
            return False
        return objects or any(shape_of_item(item) != first for item in X)

    @cached_property
    def _items(self) -> list[Array]:
        check_samples_alike(self.X, self.name)
        items = [
            as_array(item, f"Sample {at} of {self.name}")
            for at, item in enumerate(self.X)
        ]
        if len({devices.namespace(item) for item in items}) > 1:
            raise TypeError(
                f"The samples of {self.name} are arrays of different libraries. "
                "Convert them to one."
            )
        devices.check_same_device(items, f"The samples of {self.name}")
        return items

    @property
    def like(self) -> Array:
        return self._items[0][None, ...]

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        """Those of an array whose samples are all like the first."""
        first = self._items[0]
        axes = Axes.of((len(self._items), *first.shape), channel_axis)
        for at, item in enumerate(self._items):
            own = axes._replace(shape=(1, *item.shape))
            if item.ndim != first.ndim or own.lengths != axes.lengths:
                raise ValueError(
                    f"The samples of {self.name} must agree in their channels, but "
                    f"with channel_axis={channel_axis}, sample 0 has shape "
                    f"{tuple(first.shape)} and sample {at} has {tuple(item.shape)}. "
                    "Use channel_axis=1 for (channels, time) and channel_axis=-1 for "
                    "(time, channels)."
                )
        return axes

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T:
        return how.of_chunk(*self.in_one_piece(data, axes))

    def in_one_piece(self, data: Data, axes: Axes) -> Piece:
        """One array, in which each position of each sample is a sample."""
        kept = axes.all_kept
        rest = [axis for axis in range(len(axes.shape)) if axis not in kept]
        shape = [n if axis in kept else 1 for axis, n in enumerate(axes.shape)]
        order = (*rest, *sorted(kept))

        def positions(array: Array) -> Array:
            count = math.prod(array.shape[axis] for axis in rest)
            xp = devices.namespace(array)
            return xp.reshape(xp.permute_dims(array, order), (count, *shape[1:]))

        def read(sample: Container, mask: Array) -> tuple[Array, Array]:
            x = devices.detached(sample.X)
            keep = masks.read_mask(mask, tuple(x.shape), kept, x)
            if keep is not None:
                keep = positions(devices.namespace(keep).broadcast_to(keep, x.shape))
            return positions(x), keep

        parts, keeps = zip(*each_sample(read, self._items, data.mask), strict=True)
        X, weight = _joined(parts), data.weight
        if weight is not None:
            weight = masks.read_weights(weight, len(parts), None).values
            weight = np.repeat(weight, [part.shape[0] for part in parts])
        mask = None if keeps[0] is None else _joined(keeps)
        return recognize(X), Data(X, None, weight, mask)

    def map_samples(
        self, function: Callable[..., Array], mask: Array, axis: Kept, *beside: Array
    ) -> Array:
        results = each_sample(function, self._items, mask, *beside)
        return [result[0, ...] for result in results]


def shape_of_item(item: Array) -> Shape:
    """That of an array, or of a nested list as its first entries tell it."""
    if isinstance(item, list | tuple):
        return (len(item), *shape_of_item(item[0])) if item else (0,)
    return tuple(getattr(item, "shape", ()))


def _joined(parts: tuple[Array, ...]) -> Array:
    if any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return np.ma.concatenate(parts)
    return devices.namespace(parts[0]).concat(parts)
