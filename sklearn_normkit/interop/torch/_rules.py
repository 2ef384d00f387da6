"""What a ``Scaling`` does besides its map: hiding, clipping, filling and casting."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sklearn_normkit._engines import devices, rounding
from sklearn_normkit._inputs import masks
from sklearn_normkit.interop.torch._tensors import floating_dtype, widened
from sklearn_normkit.scalers._scaling import Scaling

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_UNSIGNED = (torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


@dataclass(frozen=True)
class Rules:
    padding: dict[torch.dtype, float | None] | None
    """``mask_value`` as each dtype stores it."""
    bounds: tuple[float, float] | None
    hidden_fill: float
    nan_fill: float | None
    dtype: torch.dtype | None

    @classmethod
    def of(cls, scaling: Scaling) -> Self:
        output, affine = scaling.output(np.empty(0)), scaling.affine
        padding: dict[torch.dtype, float | None] | None = None
        if (value := scaling.mask_value) is not None:
            padding = {
                dtype: rounding.nearest(float(value), dtype) for dtype in _FLOATS
            }
            for dtype in _INTEGERS + _UNSIGNED:
                padding[dtype] = masks.padding_value(value, torch.empty(0, dtype=dtype))
        dtype = scaling.dtype
        return cls(
            padding,
            affine.bounds if affine.clip else None,
            output.hidden_fill,
            None if math.isnan(output.nan_fill) else output.nan_fill,
            None if dtype is None else getattr(torch, devices.dtype_name(dtype)),
        )

    def without_padding(
        self, x: Tensor, keep: Tensor | None, kept: tuple[int, ...]
    ) -> Tensor | None:
        """``keep``, less the positions where all the channels hold ``mask_value``."""
        padding = None if self.padding is None else self.padding[x.dtype]
        if padding is None:
            return keep
        differs = x == x if padding != padding else x != padding
        real = differs if keep is None else differs & keep
        for axis in kept:
            real = real.any(axis, keepdim=True)
        return real if keep is None else keep & real

    def widened(self, x: Tensor) -> Tensor:
        return widened(x, self._result_dtype(x))

    def shown(self, x: Tensor, keep: Tensor | None) -> Tensor:
        """x to be mapped, with 0 for all that is filled later, so that none of that
        reaches a gradient."""
        x = self.widened(x)
        if self.nan_fill is not None:
            x = torch.where(x.isnan(), 0.0, x)
        return x if keep is None else torch.where(keep, x, 0.0)

    def finished(self, y: Tensor, x: Tensor, keep: Tensor | None) -> Tensor:
        """The result for x, from its mapped values."""
        dtype = self._result_dtype(x)
        if torch.finfo(dtype).max < abs(self.hidden_fill) < math.inf:
            raise ValueError(
                f"fill_value={self.hidden_fill} does not fit in the result's {dtype}."
            )
        if self.bounds is not None:
            y = y.clamp(*self.bounds)
        if self.nan_fill is not None:
            y = torch.where(x.isnan(), self.nan_fill, y)
        if keep is not None:
            y = torch.where(keep, y, self.hidden_fill)
        return y.to(dtype)

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        return floating_dtype(x) if self.dtype is None else self.dtype
