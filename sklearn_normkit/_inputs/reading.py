"""One call's X, mask and weights, as one validated batch."""

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import Axes, ChannelAxis
from sklearn_normkit._inputs.container import Container


def read_batch(
    source: Container,
    channel_axis: ChannelAxis,
    mask_value: float | None = None,
    mask: Array = None,
    weight: Array = None,
) -> Batch:
    """Validate a scaler's input, and line everything up with it.

    With ``channel_axis=None`` the batch still has channels, along its shortest axis,
    which the caller pools.
    """
    X, (values, hidden) = source.X, source.numbers
    shape, axis = axes = source.axes(channel_axis)
    masks.check_column_order(mask, X)
    keep = masks.read_mask(mask, shape, axis, values)
    batch = Batch(
        values, _shortest_axis(values) if axis is None else axis, keep, hidden
    )

    if mask_value is not None:
        check_padding(mask_value, axes, channel_axis)
        if isinstance(X, np.ndarray) and X.dtype.name == "bfloat16":  # read as float32
            mask_value = float(X.dtype.type(mask_value))
        batch.padding = masks.padding_value(mask_value, values)
    if weight is not None:
        weights = masks.read_weights(weight, shape[0], values)
        column = (shape[0],) + (1,) * (len(shape) - 1)
        batch.weight = devices.namespace(values).reshape(weights.values, column)
        batch.weight_unit, batch.has_zero_weight = weights.unit, weights.has_zero
    return batch


def check_padding(mask_value: float, axes: Axes, channel_axis: ChannelAxis) -> None:
    if axes.kept is None or len(axes.shape) == 2:
        raise ValueError(
            f"mask_value={mask_value} hides the positions, such as time steps, where "
            "every channel equals it, so it needs a channel axis and three or more "
            f"axes; got channel_axis={channel_axis} and shape {axes.shape}. Mark the "
            "absent entries with NaN instead."
        )


def _shortest_axis(values: Array) -> int:
    if issparse(values):
        return 1
    return min(range(values.ndim), key=lambda axis: values.shape[axis] or float("inf"))
