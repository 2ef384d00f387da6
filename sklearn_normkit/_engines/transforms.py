"""A batch through an affine map, with nothing overwritten unless all is well."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, portable, summaries
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.choice import Engine, choose
from sklearn_normkit._engines.rounding import largest
from sklearn_normkit._math import Affine
from sklearn_normkit._warnings import warn


def apply(batch: Batch, affine: Affine, output: Output, in_place: bool) -> Any:
    """The mapped values, in the library and memory order of the batch.

    ``output.dtype`` is a name. With ``in_place`` they overwrite the batch, if it is
    writable host memory of that dtype.
    """
    original = batch.values
    xp = devices.namespace(original)
    engine: Engine
    if output.dtype == "bfloat16":  # NumPy has no such type to write into
        engine, order = portable, list(range(original.ndim))
    else:
        engine, batch, order = choose(batch)
    values = batch.values
    output = output._replace(dtype=devices.dtype_named(output.dtype, like=values))

    if batch.size == 0 and issparse(values):
        result = values.astype(output.dtype)
    elif batch.size == 0:
        where = devices.device(values)
        empty = devices.namespace(values).empty
        result = empty(values.shape, dtype=output.dtype, device=where)
    elif in_place and xp is np and _writable(values, output.dtype):
        _examine(batch, affine, output)
        result, _ = engine.apply(batch, affine, output, values)
    else:
        result, suspect = engine.apply(batch, affine, output)
        # A channel without statistics gives NaN even for infinity.
        if (suspect or not affine.complete) and not devices.is_traced(values):
            _examine(batch, affine, output)

    if order != sorted(order):
        result = result.transpose(np.argsort(order))
    if devices.namespace(result) is not xp:  # a CPU tensor that went by way of NumPy
        result = xp.asarray(result, device=devices.device(original))
    return result


def _writable(values: Any, dtype: Any) -> bool:
    data = values.data if issparse(values) else values
    if not (
        isinstance(data, np.ndarray) and data.flags.writeable and data.dtype == dtype
    ):
        return False
    if data.dtype.kind != "f":  # NaN could yet stop the rounding to integers
        return False
    # The entries of sliding windows share memory, and would be scaled many times.
    reach = data.itemsize
    for length, stride in zip(data.shape[::-1], data.strides[::-1], strict=True):
        if length > 1 and abs(stride) < reach:
            return False
        reach += (length - 1) * abs(stride)
    return True


def _examine(batch: Batch, affine: Affine, output: Output) -> None:
    """Raise if a value that counts is infinite, and warn if one will become so."""
    _, low, high = summaries.extrema(replace(batch, weight=None))
    xp = devices.namespace(batch.values)
    if xp.isdtype(output.dtype, "integral"):
        return
    ends = Batch(np.where(low <= high, np.stack([low, high]), np.nan), 1)
    mapped, _ = portable.apply(ends, affine, Output(np.float64, 0.0, np.nan))
    limit = largest(xp, output.dtype, devices.widest_float(batch.values))
    # Up to half a last place beyond the largest number, a result rounds back to it.
    if (np.abs(mapped) - limit >= limit * float(xp.finfo(output.dtype).eps) / 4).any():
        warn(
            f"Some results overflow {devices.dtype_name(output.dtype)}, and become "
            "infinite. Ask for a wider dtype, or check X for values far outside the "
            "fitted ones.",
            RuntimeWarning,
        )
