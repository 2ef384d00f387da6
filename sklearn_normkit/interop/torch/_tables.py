"""The modules that work on tables: for an imputer, a union, and a foreign member."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._base.schema import check_width
from sklearn_normkit._inputs import lost_mask
from sklearn_normkit._plain_form import steps
from sklearn_normkit.interop.torch._buffers import ExactNumbers
from sklearn_normkit.interop.torch._module import (
    StepModule,
    run_in_direction,
)
from sklearn_normkit.interop.torch._tensors import (
    Mask,
    broadcast_mask,
    floating_dtype,
    shape_of,
    widen,
)


class Imputer(StepModule):
    """Fills the missing entries of each column with a fitted number."""

    def __init__(self, step: steps.Impute) -> None:
        super().__init__(step)
        # A column without a fill is left out of the result, so any number serves there.
        self.fills = ExactNumbers(np.nan_to_num(step.fills.astype(np.float64)))
        self._width = len(step.fills)
        self._marker = step.numeric_marker
        self._kept_columns = step.kept_columns
        self._indicator_columns = step.indicator_columns
        self._has_inverse = step.has_inverse

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``transform``. A 1-D x is one row of a table, or else its only column."""
        self._refuse_mask(mask)
        shape = shape_of(x)
        if x.ndim == 1 and self._width == 1:
            return self(x[:, None]).squeeze(1)
        check_width(shape[-1], self._width, self.owner)
        is_missing = x.isnan() if self._marker is None else x == self._marker
        values = widen(x, floating_dtype(x))
        result = torch.where(is_missing, self.fills(values.dtype), values)
        if len(self._kept_columns) < self._width:
            result = result[..., self._kept_columns]
        if self._indicator_columns:
            indicators = is_missing[..., self._indicator_columns].to(result.dtype)
            result = torch.cat([result, indicators], -1)
        return result.to(floating_dtype(x))

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        """Return x as it is, since nothing tells which entries were filled."""
        return x if self._has_inverse else super().inverse(x, mask)


class Union(StepModule):
    """Runs each member on its columns, and puts the results side by side."""

    def __init__(self, step: steps.Concatenate, members: Sequence[StepModule]) -> None:
        super().__init__(step)
        self.members = nn.ModuleList(members)
        self._columns = [branch.columns for branch in step.branches]
        self._weights = [branch.weight for branch in step.branches]

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``transform``."""
        self._refuse_mask(mask)
        if len(shape_of(x)) == 1:  # It is one row, as under vmap.
            return self(x[None])[0]
        results = []
        for index, member in enumerate(self.members):
            columns = self._columns[index]
            weight = self._weights[index]
            result = member(x if columns is None else x[:, columns])
            results.append(result if weight is None else result * weight)
        return torch.cat(results, 1)


class TableAdapter(StepModule):
    """Gives a member that knows only tables its data as (positions, channels)."""

    def __init__(self, step: steps.AsTable, member: StepModule) -> None:
        super().__init__(step)
        self.member = member
        # Only the axes are needed, so the fitted numbers inside are let go.
        self._layout = replace(step, step=steps.Step(owner=step.owner))

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        lost_mask.check_mask_not_lost(mask, self.needs_mask, self.owner)
        return self._run_on_any_shape(x, mask, is_inverse=False)

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        return self._run_on_any_shape(x, mask, is_inverse=True)

    def _run_on_any_shape(self, x: Tensor, mask: Mask, is_inverse: bool) -> Tensor:
        if not self._layout.needs_table(len(shape_of(x))):
            return self._run(x, mask, is_inverse)
        axis = self._layout.channel_axis % x.ndim
        keep = broadcast_mask(mask, x, (axis,))
        if keep is not None:
            mask = keep.expand_as(x).movedim(axis, -1).flatten(0, -2)
        channels_last = x.movedim(axis, -1)
        result = self._run(channels_last.flatten(0, -2), mask, is_inverse)
        return result.unflatten(0, channels_last.shape[:-1]).movedim(-1, axis)

    def _run(self, x: Tensor, mask: Mask, is_inverse: bool) -> Tensor:
        """Run the member. If it knows no masks, it gets NaN for what they hide."""
        if not self._layout.hides_as_nan:
            return run_in_direction(self.member, x, mask, is_inverse)
        keep = broadcast_mask(mask, x, (1,) if x.ndim > 1 else ())
        if keep is None:
            return run_in_direction(self.member, x, None, is_inverse)
        with_nan = torch.where(keep, x.to(floating_dtype(x)), math.nan)
        result = run_in_direction(self.member, with_nan, None, is_inverse)
        if x.ndim == 2 and shape_of(result) != shape_of(x):
            # In a result with other columns, only whole rows stay hidden.
            keep = keep.any(1, keepdim=True)
        return torch.where(keep, result, 0.0)
