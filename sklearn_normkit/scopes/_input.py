"""An array as the scopes see it, with its samples first and its channels second."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.container import Container, as_array, recognize
from sklearn_normkit._inputs.folding import unfolded
from sklearn_normkit._inputs.integers import LargeIntegers
from sklearn_normkit._inputs.reading import read_batch


class Rows(NamedTuple):
    """A batch in shape (samples, channels, ...), and the way back to X's own."""

    batch: Batch
    restore: Callable[[Array], Array]
    names: Sequence[object] | None = None
    """What a message calls each channel."""
    integers: LargeIntegers = LargeIntegers(None)

    @property
    def samples(self) -> int:
        return int(self.batch.values.shape[0])

    def result(self, values: Array, fill_value: float | None) -> Array:
        """Mapped values in X's shape, under its ``numpy.ma`` mask if it has one."""
        hidden = self.batch.hidden
        if hidden is None or fill_value is not None:
            return self.restore(values)
        return np.ma.MaskedArray(self.restore(values), self.restore(hidden).copy())


def read_rows(
    source: Container,
    channel_axis: ChannelAxis,
    mask_value: float | None,
    mask: Array,
    weight: Array = None,
) -> Rows:
    """As ``read_batch``. Without a channel axis, all of a sample is one channel."""
    if issparse(source.X):
        raise TypeError(
            f"Sparse data was passed for {source.name}, but a scope needs dense data. "
            "Convert it with .toarray()."
        )
    batch = read_batch(source, channel_axis, mask_value, mask, weight)
    axes, axis, values = source.axes(channel_axis), batch.axis, batch.values
    names = source.labels or range(batch.channels)
    integers = LargeIntegers(source.X, source.values)
    if axes.all_kept == (1,):
        return Rows(batch, lambda array: array, names, integers)
    if not (isinstance(values, np.ndarray) or devices.is_foreign(values)):
        batch.values = values[(slice(None),) * values.ndim]  # it only poses as one
    if not axes.all_kept:
        batch = batch._with(lambda array: array[:, None, ...])
        return Rows(
            replace(batch, axis=1), lambda array: array[:, 0, ...], None, integers
        )
    move = devices.namespace(values).moveaxis
    batch = replace(batch._with(lambda array: move(array, axis, 1)), axis=1)
    return Rows(
        batch, lambda array: unfolded(move(array, 1, axis), axes), names, integers
    )


def read_series(source: Container, mask_value: float | None, mask: Array) -> Rows:
    """A table whose rows are series of one channel, which ``mask_value`` may pad."""
    rows = read_rows(source, None, None, mask)
    if mask_value is not None:
        rows.batch.padding = masks.padding_value(mask_value, rows.batch.values)
    return rows


def read_targets(
    source: Container, channel_axis: ChannelAxis, channels: int, mask: Array
) -> Rows:
    """Values to go with other data's channels. With two axes or fewer they are
    (samples,) or (samples, horizon) for one channel, or else (samples, channels)."""
    if source.ndim == 1:
        column = recognize(as_array(source.X, source.name)[:, None], source.name)
        rows = read_rows(column, 1, None, mask_beside(mask, source.X))
        return rows._replace(
            restore=lambda array: rows.restore(array)[:, 0], names=None
        )
    if source.ndim == 2:
        channel_axis = None if channels == 1 else 1
    return read_rows(source, channel_axis, None, mask)


def between(batch: Batch, axis: int, cut: slice) -> Batch:
    """Part of a batch, along one axis."""
    box = tuple(cut if at == axis else slice(None) for at in range(batch.values.ndim))
    return replace(batch._with(lambda a: batch.part(a, box)), values=batch.values[box])
