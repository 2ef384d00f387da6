"""Masks, padding values and weights, checked and lined up with X."""

import math
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._inputs.axes import Axes, Kept, Shape, as_tuple
from sklearn_normkit._inputs.container import as_array

_CHECK_BLOCK = 1 << 20


def is_given(mask: Array) -> bool:
    """Whether ``mask`` is an array, rather than None or True."""
    return not (mask is None or mask is True or mask is np.True_)


def broadcasts(found: Shape, shape: Shape) -> bool:
    """Whether ``found`` has as many axes as ``shape``, and broadcasts to it."""
    return len(found) == len(shape) and all(
        m == n or m == 1 for m, n in zip(found, shape, strict=True)
    )


def aligned_shape(found: Shape, shape: Shape, axis: Kept, name: str) -> Shape:
    """The shape in which a mask of shape ``found`` broadcasts to X's ``shape``."""
    ndim, kept = len(shape), as_tuple(axis)
    if broadcasts(found, shape):
        return found
    if found == shape[:1]:
        return found + (1,) * (ndim - 1)
    forms = f"{shape[:1]}"
    if kept:
        positions = tuple(n for at, n in enumerate(shape) if at not in kept)
        if found == positions:
            return tuple(1 if at in kept else n for at, n in enumerate(shape))
        if len(positions) > 1:
            forms = f"{positions} (without the channel axis), {forms}"
    raise ValueError(
        f"{name} has shape {found}, which does not fit data of shape {shape}. Give it "
        f"the shape {forms}, or {ndim} axes that broadcast to the data; or pass "
        f"{name}=True if nothing is hidden."
    )


def check_samples(found: Shape, samples: int) -> None:
    """Raise unless an array can be cut along with X's samples."""
    if found[:1] not in ((samples,), (1,)):
        raise ValueError(
            f"X has {samples} samples, but a mask or another array that goes with it "
            f"has shape {found}. Give one entry for each sample."
        )


@entry_point
def read_mask(
    mask: Array, shape: Shape, axis: Kept, like: Array, name: str = "mask"
) -> Array | None:
    """``mask`` beside ``like``, with X's number of axes; None if it is not an array."""
    if not is_given(mask):
        return None
    keep = plain(mask, name)
    xp = devices.namespace(keep)
    keep = xp.reshape(keep, aligned_shape(tuple(keep.shape), shape, axis, name))
    if keep.dtype != xp.bool and not devices.is_traced(keep):
        parts = (keep[box] for box in Batch(keep, 0).boxes(_CHECK_BLOCK))
        if xp.any(xp.stack([xp.any((part != 0) & (part != 1)) for part in parts])):
            raise ValueError(
                f"{name} must hold only True or 1 (keep) and False or 0 (hide), but "
                f"holds other values.{_what_it_may_be(keep, name)}"
            )
    if devices.namespace(like) is not xp or devices.device(like) != devices.device(
        keep
    ):
        keep = xp.astype(keep, xp.bool)
    return devices.move(keep, like)


def _what_it_may_be(keep: Array, name: str) -> str:
    if math.prod(keep.shape[1:]) > 1:
        return f" To keep all that is not 0, pass {name} != 0."
    numbers = devices.to_host(keep)
    if (numbers == np.round(numbers)).all():
        return (
            " If they are the lengths of sequences, pass "
            "np.arange(n_steps) < lengths[:, None]."
        )
    return " For weights, use sample_weight."


def hides(keep: Array | None) -> bool:
    """Whether a mask from ``read_mask`` hides anything."""
    return keep is not None and not devices.namespace(keep).all(keep)


class Weights(NamedTuple):
    """Sample weights, and what the engines need to know of their range."""

    values: Array
    unit: float
    has_zero: bool


def check_weight_shape(found: Shape, samples: int, axes: Axes | None = None) -> None:
    """With ``axes``, weights may broadcast to X, unless it is a plain table."""
    other = ""
    if axes is not None and (len(axes.shape) > 2 or axes.dims):
        if broadcasts(found, axes.shape):
            return
        other = f", or {len(axes.shape)} axes that broadcast to {axes.shape}"
    if found != (samples,):
        raise ValueError(
            f"sample_weight has shape {found}, but X has {samples} samples. Give one "
            f"weight per sample, in shape ({samples},){other}."
        )


@entry_point
def read_weights(
    sample_weight: Array, samples: int, like: Array, axes: Axes | None = None
) -> Weights:
    """Finite, non-negative weights beside ``like``, in the shape that they came in."""
    weight = plain(sample_weight, "sample_weight")
    xp = devices.namespace(weight)
    if weight.ndim == 0:
        weight = xp.broadcast_to(weight, (samples,))
    check_weight_shape(tuple(weight.shape), samples, axes)
    given = weight
    if xp is not np:
        weight = xp.astype(weight, devices.widest_float(weight))
    empty = 0 in weight.shape
    low, high = (1, 1) if empty else _range_of(weight)
    if _is_rounding(low, high, given):
        weight, low = xp.clip(weight, 0, None), 0
    if not 0 <= low <= high < math.inf:
        raise ValueError(
            "sample_weight must be finite and not negative, but holds "
            f"{high if low >= 0 else low}. To leave a sample out, give it weight 0."
        )
    unit = 1.0
    if high > 0 and not 2.0**-30 < high < 2.0**30:
        unit = 2.0 ** (math.frexp(high)[1] - 1)
    dtype = devices.widest_float(like) if devices.is_foreign(like) else None
    if dtype is not None:
        limits = devices.namespace(like).finfo(dtype)
        if high > float(limits.max) or 0 < high < float(limits.smallest_normal):
            raise ValueError(
                f"sample_weight reaches {high}, which is outside the range of X's "
                "device. Divide it by a constant; the statistics will not change."
            )
    return Weights(devices.move(weight, like, dtype), unit, low == 0)


def without_rounding(weight: Array) -> Array:
    """Weights in memory, with 0 for those that are negative only by rounding. Do this
    before they are cut into chunks, since one chunk may hold nothing else."""
    if not devices.is_floating(weight) or 0 in weight.shape:
        return weight
    if _is_rounding(*_range_of(weight), weight):
        return devices.namespace(weight).clip(weight, 0, None)
    return weight


def _is_rounding(low: float, high: float, weight: Array) -> bool:
    """Whether the lowest weight is a rounded 0, as the cosine of 90 degrees is."""
    if not (low < 0 < high and devices.is_floating(weight)):
        return False
    return -low <= 2 * float(devices.namespace(weight).finfo(weight.dtype).eps) * high


def _range_of(array: Array) -> tuple[float, float]:
    """NaN if it holds any. The weights of a narrow table are as large as it is."""
    xp = devices.namespace(array)
    if xp is np and array.size > _CHECK_BLOCK and array.ndim == 1 and compiled.kernels:
        count, low, high = compiled.extrema(Batch(array[:, None], 1))[:, 0].tolist()
        if count == array.size:
            return low, high
    return float(xp.min(array)), float(xp.max(array))


def padding_value(mask_value: float, values: Array) -> float | None:
    """``mask_value`` as X's dtype stores it; None if no entry can equal it."""
    name = devices.dtype_name(values.dtype)
    if devices.is_floating(values):
        with np.errstate(over="ignore"):
            if name == "bfloat16":  # the comparison rounds it
                return float(mask_value)
            return float(np.dtype(name).type(mask_value))
    if not math.isfinite(mask_value) or mask_value != int(mask_value):
        return None
    if name == "bool":
        return bool(mask_value) if mask_value in (0, 1) else None
    limits = np.iinfo(name)
    return int(mask_value) if limits.min <= int(mask_value) <= limits.max else None


def plain(array: Array, name: str) -> Array:
    """A mask or weights as a plain array in memory."""
    array = as_array(array.compute() if devices.is_dask(array) else array, name)
    if isinstance(array, np.ma.MaskedArray):
        if np.ma.is_masked(array):
            raise ValueError(
                f"{name} is itself a masked array with hidden entries. Say what they "
                f"stand for with {name}.filled(0)."
            )
        return array.data
    return devices.detached(array)
