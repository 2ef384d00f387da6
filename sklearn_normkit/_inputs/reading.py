"""One call's X, mask and weights, as one validated batch."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.arrays import as_values


def resolve_axis(channel_axis: int | None, shape: tuple[int, ...]) -> int | None:
    """The channel axis counted from the front, once X's shape has been checked."""
    ndim = len(shape)
    if ndim < 2:
        raise ValueError(
            f"X must have two or more axes, samples first, but has shape {shape}. "
            "Reshape your data with X.reshape(-1, 1) if it has a single channel, or "
            "X.reshape(1, -1) if it is a single sample."
        )
    axis = None
    if channel_axis is not None:
        if not -ndim < channel_axis < ndim:
            raise ValueError(
                f"channel_axis={channel_axis} is not a channel axis of X, which has "
                f"shape {shape}. Axis 0 holds the samples, so choose one from 1 to "
                f"{ndim - 1}, or count from the end with -1."
            )
        axis = int(channel_axis) % ndim
    if (axis is not None or ndim == 2) and shape[axis or 1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    return axis


def read_batch(
    X: Any,
    channel_axis: int | None,
    *,
    mask: Any = None,
    mask_value: float | None = None,
    sample_weight: Any = None,
) -> Batch:
    """Validate a scaler's input, and line everything up with it.

    With ``channel_axis=None`` the batch still has channels, along its shortest axis,
    which the caller pools.
    """
    values, hidden = as_values(X)
    shape = tuple(values.shape)
    axis = resolve_axis(channel_axis, shape)
    masks.check_column_order(mask, X)
    keep = masks.read_mask(mask, shape, axis, values)
    batch = Batch(values, axis or _shortest_axis(values), keep, hidden)

    if mask_value is not None:
        if axis is None or len(shape) == 2:
            raise ValueError(
                f"mask_value={mask_value} hides the positions, such as time steps, "
                "where every channel equals it, so it needs a channel axis and three "
                f"or more axes; got channel_axis={channel_axis} and shape {shape}. "
                "Mark the absent entries with NaN instead."
            )
        if isinstance(X, np.ndarray) and X.dtype.name == "bfloat16":  # read as float32
            mask_value = float(X.dtype.type(mask_value))
        batch.padding = masks.padding_value(mask_value, values)
    if sample_weight is not None:
        weights = masks.read_weights(sample_weight, shape[0], values)
        column = (shape[0],) + (1,) * (len(shape) - 1)
        batch.weight = devices.namespace(values).reshape(weights.values, column)
        batch.weight_unit, batch.has_zero_weight = weights.unit, weights.has_zero
    return batch


def _shortest_axis(values: Any) -> int:
    if issparse(values):
        return 1
    return min(range(values.ndim), key=lambda axis: values.shape[axis] or float("inf"))
