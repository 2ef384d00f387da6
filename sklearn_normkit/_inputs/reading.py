"""One call's X, mask and weights, as one validated batch."""

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.alignment import mask_beside, weight_beside
from sklearn_normkit._inputs.axes import Axes, ChannelAxis
from sklearn_normkit._inputs.container import Container
from sklearn_normkit._inputs.folding import folded


def read_batch(
    source: Container,
    channel_axis: ChannelAxis,
    mask_value: float | None = None,
    mask: Array = None,
    weight: Array = None,
) -> Batch:
    """Validate a scaler's input, and line everything up with it.

    With ``channel_axis=None`` the batch still has channels, along its shortest axis,
    which the caller pools. Several kept axes become one, until ``unfolded``.
    """
    X, (values, hidden) = source.X, source.numbers
    axes = source.axes(channel_axis)
    shape, kept = axes.shape, axes.all_kept
    keep = masks.read_mask(mask_beside(mask, X), shape, kept, values)
    batch = Batch(values, kept[0] if kept else _shortest_axis(values), keep, hidden)

    if mask_value is not None:
        check_padding(mask_value, axes, channel_axis)
        if isinstance(X, np.ndarray) and X.dtype.name == "bfloat16":  # read as float32
            mask_value = float(X.dtype.type(mask_value))
        batch.padding = masks.padding_value(mask_value, values)
    if weight is not None:
        weights = masks.read_weights(weight_beside(weight, X), shape[0], values, axes)
        aligned = (*weights.values.shape, *[1] * len(shape))[: len(shape)]
        batch.weight = devices.namespace(values).reshape(weights.values, aligned)
        batch.weight_unit, batch.has_zero_weight = weights.unit, weights.has_zero
    return folded(batch, axes)


def check_padding(mask_value: float, axes: Axes, channel_axis: ChannelAxis) -> None:
    if not axes.has_positions:
        raise ValueError(
            f"mask_value={mask_value} hides the positions, such as time steps, where "
            "every channel equals it, so it needs a channel axis and three or more "
            "axes, among them one for the positions; got "
            f"channel_axis={channel_axis!r} and shape {axes.shape}. Mark the absent "
            "entries with NaN instead."
        )


def _shortest_axis(values: Array) -> int:
    if issparse(values):
        return 1
    return min(range(values.ndim), key=lambda axis: values.shape[axis] or float("inf"))
