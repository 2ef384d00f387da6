"""A batch through an affine map, with nothing overwritten unless all is well."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, gradients, portable, rounding, summaries
from sklearn_normkit._engines.batch import Batch, Output, permuted
from sklearn_normkit._engines.choice import choose
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._math import Affine
from sklearn_normkit._warnings import warn


@entry_point
def apply(
    batch: Batch,
    affine: Affine,
    output: Output,
    in_place: bool = False,
    out: np.ndarray | None = None,
) -> Any:
    """The mapped values, in the library and memory order of the batch.

    ``output.dtype`` is a name. With ``in_place`` they overwrite the batch, if it is
    writable host memory of that dtype. Cells on the host may be written into ``out``.
    """
    with devices.current(batch.values):
        return _apply(batch, affine, output, in_place, examined=True, out=out)


def _apply(
    batch: Batch,
    affine: Affine,
    output: Output,
    in_place: bool = False,
    examined: bool = False,
    out: np.ndarray | None = None,
) -> Any:
    original = batch.values
    xp = devices.namespace(original)
    if (
        devices.is_tensor(original)
        and original.requires_grad
        and devices.has_plain_memory(original)
        and not batch.is_traced
    ):
        return _with_gradient(batch, affine, output, examined)
    # NumPy has no bfloat16 to write into.
    engine, batch, order = choose(batch, by_numpy=output.dtype != "bfloat16")
    values = batch.values
    output = output._replace(dtype=devices.dtype_named(output.dtype, like=values))

    if batch.is_traced:
        result, _ = engine.apply(batch, affine, output)
    elif batch.size == 0 and issparse(values):
        result = values.astype(output.dtype)
    elif batch.size == 0:
        where = devices.device(values)
        empty = devices.namespace(values).empty
        result = empty(values.shape, dtype=output.dtype, device=where)
    elif in_place and xp is np and _writable(values, output.dtype):
        _examine(batch, affine, output)
        result, _ = engine.apply(batch, affine, output, values)
    else:
        result, suspect = engine.apply(batch, affine, output, out)
        # A channel without statistics gives NaN even for infinity.
        if examined and (suspect or not affine.complete):
            _examine(batch, affine, output)

    if order != sorted(order):
        result = permuted(result, np.argsort(order).tolist())
    if devices.namespace(result) is not xp:  # a CPU tensor that went by way of NumPy
        result = xp.asarray(result, device=devices.device(original))
    return result


def _with_gradient(
    batch: Batch, affine: Affine, output: Output, examined: bool
) -> Array:
    """Any engine's result, whose backward pass is a transform too: the gradient goes
    through the map's linear part, and is hidden wherever X did not reach the result."""
    x = batch.values
    batch = replace(batch, values=x.detach())
    result = _apply(batch, affine, output, examined=examined)
    if not (sys.modules["torch"].is_grad_enabled() and result.is_floating_point()):
        return result

    passes = batch.keep_in(None, batch.values)
    bare = replace(batch, keep=None, padding=None)
    blocked = None if math.isnan(output.nan_fill) else batch.values.isnan()
    if affine.clip:
        wide = Output(devices.dtype_name(devices.widest_float(x)), 0.0, math.nan)
        free = _apply(bare, affine._replace(clip=False), wide)
        outside = (free < affine.bounds[0]) | (free > affine.bounds[1])
        blocked = outside if blocked is None else blocked | outside
    if blocked is not None:
        passes = ~blocked if passes is None else passes & ~blocked
    empty = replace(bare, values=None)  # so that x is not kept
    back = Output(devices.dtype_name(x.dtype), 0.0, math.nan)

    def pull_back(gradient: Array, passes: Array | None) -> Array:
        return _apply(
            replace(empty, values=gradient, keep=passes), affine.linear(), back
        )

    return gradients.attach(x, result, passes, pull_back)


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
    form = rounding.format_of(output.dtype)
    if form is None:  # integers clip
        return
    ends = Batch(np.where(low <= high, np.stack([low, high]), np.nan), 1)
    mapped, _ = portable.apply(ends, affine, Output(np.float64, 0.0, np.nan))
    limit = rounding.largest(output.dtype, devices.widest_float(batch.values))
    # Up to half a last place beyond the largest number, a result rounds back to it.
    if (np.abs(mapped) - limit >= limit * 2.0 ** -(form.digits + 1)).any():
        warn(
            f"Some results overflow {devices.dtype_name(output.dtype)}, and become "
            "infinite. Ask for a wider dtype, or check X for values far outside the "
            "fitted ones.",
            RuntimeWarning,
        )
