"""A batch through a sequence of maps, of which only the affine one has kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, rounding, transforms
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._math import Affine, Interval
from sklearn_normkit._math.elementwise import ElementwiseMap


@entry_point
def apply(
    batch: Batch,
    before: Sequence[ElementwiseMap],
    affine: Affine,
    after: Sequence[ElementwiseMap],
    output: Output,
) -> Array:
    """Return the batch's values after the maps ``before``, ``affine`` and ``after``.

    They are computed in the device's widest float, and rounded once at the end.
    """
    if issparse(batch.values):
        raise TypeError("Only an affine map keeps X sparse. Pass a dense array.")
    # The first pass widens the values, refuses infinity, and makes absent entries NaN.
    wide_dtype = devices.dtype_name(devices.widest_float(batch.values))
    widened = Output(wide_dtype, hidden_fill=math.nan, nan_fill=math.nan)
    identity = Affine.from_intervals(Interval(), Interval(), batch.channels)
    values = transforms.apply(batch, identity, widened)
    xp = devices.namespace(values)
    is_absent = xp.isnan(values)

    for elementwise_map in before:
        values = _apply_map(elementwise_map, values, batch.axis)
    unmasked = replace(batch, values=values, keep=None, hidden=None, padding=None)
    values = transforms.apply(unmasked, affine, widened)
    for elementwise_map in after:
        values = _apply_map(elementwise_map, values, batch.axis)

    values = xp.where(is_absent, output.nan_fill, values)
    everything = (slice(None),) * values.ndim
    keep = batch.combined_mask(batch.values[everything], everything)
    if keep is not None:
        values = xp.where(keep, values, output.hidden_fill)
    return rounding.round_to_dtype(
        xp, values, devices.dtype_named(output.dtype, like=values)
    )


def _apply_map(elementwise_map: ElementwiseMap, values: Array, axis: int) -> Array:
    """Apply one map to values that have their channels along ``axis``."""
    along_channels = (-1,) + (1,) * (values.ndim - axis - 1)
    parameters = [
        devices.move(np.reshape(row, along_channels), like=values)
        for row in elementwise_map.parameters
    ]
    return elementwise_map.apply(devices.namespace(values), values, *parameters)
