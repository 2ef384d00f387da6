"""The maps of a scaling as modules, whose parameters are buffers."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._engines.portable import float32_table, map_values, needed_steps
from sklearn_normkit._inputs.axes import Shape
from sklearn_normkit._math import Affine, Interval
from sklearn_normkit._math.elementwise import ElementwiseMap
from sklearn_normkit.interop.torch._buffers import (
    ExactNumbers,
    KeepsDtypes,
    float32_terms,
)

# The rows of an affine table that hold the units of its source and of its target.
_UNIT_ROWS = [0, 4]


def align_rows(table: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return a table whose rows broadcast to x. After the axis of the rows, the table
    has one axis for each of these ``axes`` of x, in the same order."""
    table = table.permute(0, *[axes.index(axis) + 1 for axis in sorted(axes)])
    for axis in range(x.ndim):
        if axis not in axes:
            table = table.unsqueeze(axis + 1)
    return table


class NeededRows(NamedTuple):
    """The rows of an affine table whose steps must be taken, in each precision."""

    float32: tuple[int, ...] = ()
    float64: tuple[int, ...] = ()

    @classmethod
    def find(cls, affine: Affine, narrow_table: np.ndarray) -> "NeededRows":
        # The float32 table's units serve in both precisions.
        wide_table = affine.table.copy()
        wide_table[_UNIT_ROWS] = narrow_table[_UNIT_ROWS]
        return cls(
            needed_steps(narrow_table, affine.plain),
            needed_steps(wide_table, affine.plain),
        )

    def union(self, other: "NeededRows") -> "NeededRows":
        return NeededRows(
            tuple(sorted({*self.float32, *other.float32})),
            tuple(sorted({*self.float64, *other.float64})),
        )


class AffineModule(KeepsDtypes):
    """An affine map, short of clipping.

    ``table`` serves float32 input. For float64 input, the three ``terms`` add up to
    the estimator's own table exactly, so no buffer needs float64.
    """

    table: Tensor
    terms: Tensor

    def __init__(self, affine: Affine, shape: Shape, typical: Affine | None = None):
        """``shape`` is that of one row of the table. The steps that a ``typical`` map
        needs are always taken, since another fit's buffers may be copied in unseen."""
        super().__init__()
        try:
            table = float32_table(affine)
        except ValueError as error:
            raise OverflowError(str(error)) from error
        # The terms take the float32 table's units, which keep both in range.
        rescaling = table[_UNIT_ROWS].astype(np.float64) / affine.table[_UNIT_ROWS]
        terms = float32_terms(affine.table * rescaling.repeat(4, axis=0))
        self.register_buffer("table", torch.tensor(table.reshape(-1, *shape)))
        self.register_buffer("terms", torch.tensor(terms.reshape(3, -1, *shape)))
        self._typical_rows = NeededRows()
        if typical is not None:
            self._typical_rows = NeededRows.find(typical, float32_table(typical))
        self._rows = NeededRows.find(affine, table).union(self._typical_rows)

    def forward(
        self,
        x: Tensor,
        channel_axes: tuple[int, ...] = (),
        groups: Tensor | None = None,
    ) -> Tensor:
        """Map x, which is float32 or float64. If the table has an axis of groups, then
        ``groups`` has the group of each sample."""
        if x.dtype == torch.float64:
            table = self.terms.double().sum(0)
            rows = self._rows.float64
        else:
            table = self.table
            rows = self._rows.float32
        if groups is not None:
            table = table[:, groups]
            channel_axes = (0, *channel_axes)
        return map_values(torch, x, align_rows(table, x, channel_axes), rows)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Load the buffers, and find again which steps the new numbers need."""
        super()._load_from_state_dict(*args, **kwargs)
        if self.table.is_meta:
            return
        exact = self.terms.cpu().double().sum(0).reshape(8, -1).numpy()
        affine = Affine.from_intervals(
            Interval(*exact[:4]), Interval(*exact[4:]), exact.shape[1]
        )
        table = self.table.cpu().float().reshape(len(self.table), -1).numpy()
        self._rows = NeededRows.find(affine, table).union(self._typical_rows)


class ElementwiseModule(nn.Module):
    """Any map that is not affine."""

    def __init__(self, elementwise_map: ElementwiseMap, channel_shape: Shape = ()):
        super().__init__()
        self._map = elementwise_map
        self._is_shared = elementwise_map.is_shared
        parameters = elementwise_map.parameters
        shape = () if self._is_shared else channel_shape
        self.rows = ExactNumbers(parameters.reshape(len(parameters), *shape))
        self._n_parameters = len(parameters)

    def forward(self, x: Tensor, channel_axes: tuple[int, ...] = ()) -> Tensor:
        """Map x, which is float32 or float64."""
        axes = () if self._is_shared else channel_axes
        table = align_rows(self.rows(x.dtype), x, axes)
        parameters = [table[row] for row in range(self._n_parameters)]
        return self._map.apply(torch, x, *parameters)


class MapSequence(nn.ModuleList):
    """Maps that are not affine, one after another. It is usually empty."""

    def __init__(self, maps: tuple[ElementwiseMap, ...], channel_shape: Shape = ()):
        super().__init__([ElementwiseModule(item, channel_shape) for item in maps])

    def forward(self, x: Tensor, channel_axes: tuple[int, ...] = ()) -> Tensor:
        for module in self:
            x = module(x, channel_axes)
        return x
