"""What a module asks of its input. Only shapes and dtypes decide, never values."""

import warnings
from typing import TypeAlias

import torch
from torch import Tensor

from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import Shape

Mask: TypeAlias = Tensor | bool | None
"""True where x counts. True alone says that nothing is hidden."""


def shape_of(x: Tensor) -> Shape:
    """The lengths, for checks only: a trace would take them for constants."""
    if not isinstance(x, Tensor):
        raise TypeError(
            f"A module takes tensors, but got a {type(x).__name__}. Convert an array "
            "with torch.as_tensor."
        )
    if not torch.jit.is_tracing():
        return tuple(x.shape)
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        return tuple(int(length) for length in x.shape)


def is_given(mask: Mask) -> bool:
    return mask is not None and mask is not True


def keep_of(mask: Mask, x: Tensor, kept: tuple[int, ...]) -> Tensor | None:
    """The mask as booleans that broadcast to x, whose channels are on ``kept``."""
    if not is_given(mask):
        return None
    shape = shape_of(x)
    keep: Tensor = mask
    masks.aligned_shape(shape_of(keep), shape, kept, "mask")
    if keep.dtype != torch.bool:
        if not torch.compiler.is_compiling() and not torch.jit.is_tracing():
            masks.read_mask(keep, shape, kept, keep)  # refuses all but 0 and 1
        keep = keep != 0
    if keep.ndim == 1:
        return keep[(slice(None),) + (None,) * (x.ndim - 1)]
    for axis in sorted(kept) if keep.ndim < x.ndim else ():
        keep = keep.unsqueeze(axis)
    return keep


def floating_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.get_default_dtype()


def widened(x: Tensor, result: torch.dtype) -> Tensor:
    """x in the precision to compute in: float32, unless x or the result needs more."""
    if x.is_complex():
        raise TypeError(f"x must hold real numbers, but has the dtype {x.dtype}.")
    wide = x.dtype == torch.float64 or result == torch.float64
    if not x.is_floating_point() and x.dtype.itemsize > 2:  # such as timestamps
        wide = wide or x.device.type in ("cpu", "cuda")
    return x.to(torch.float64 if wide else torch.float32)
