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
    """Reshape ``table`` so that each ``table[i]`` broadcasts to x.

    The table's axes after the first stand for these ``axes`` of x, in that order. For a
    3-D x and ``axes=(1,)``, a table of shape (8, 3) becomes (8, 1, 3, 1).
    """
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
        """Return the rows of an affine map's table that change the result.

        Each row is the operand of one operation, such as subtracting the center, and is
        not needed if it only adds 0 or multiplies by 1. ``narrow_table`` is the float32
        version of ``affine.table``.
        """
        # The unit rows are powers of two that prevent overflow. The module uses those
        # of the float32 table in float64 too, so they decide in both precisions.
        wide_table = affine.table.copy()
        wide_table[_UNIT_ROWS] = narrow_table[_UNIT_ROWS]
        return cls(
            needed_steps(narrow_table, affine.plain),
            needed_steps(wide_table, affine.plain),
        )

    def union(self, other: "NeededRows") -> "NeededRows":
        """Return the row indices that either needs, for each of the two dtypes."""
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
        """Store an affine map's table of coefficients as float32 buffers.

        Each row is the operand of one operation, such as subtracting the center, and
        gets this ``shape``. Rows that only add 0 or multiply by 1 are skipped. Those
        that the map ``typical`` needs never are, since another fit's numbers may be
        copied into the buffers without this module noticing.
        """
        super().__init__()
        try:
            table = float32_table(affine)
        except ValueError as error:
            raise OverflowError(str(error)) from error
        # The table has 4 rows for the source interval and 4 for the target.
        # float32_table may have multiplied either four by a power of two, to fit
        # float32's range. The float64 table gets the same factors, and is split into 3
        # float32 terms.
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
        """Return x, which is float32 or float64, after the affine map of each channel.

        For a ``PerGroup``, the table of coefficients is (rows, groups, channels), and
        ``groups`` has each sample's group number. Only the rows that change the result,
        listed in ``_rows``, are applied.
        """
        if x.dtype == torch.float64:
            # The float64 table is stored as three float32 terms that add up to it.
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
        """Load the buffers, and work out again which rows of coefficients to apply.

        A row that only adds 0 or multiplies by 1 is skipped, which depends on the
        numbers.
        """
        super()._load_from_state_dict(*args, **kwargs)
        # A tensor on the meta device has no values to look at.
        if self.table.is_meta:
            return
        # The terms add up to the float64 table, which has 4 rows for the source
        # interval, 4 for the target, and a column for each channel.
        exact = self.terms.cpu().double().sum(0).reshape(8, -1).numpy()
        affine = Affine.from_intervals(
            Interval(*exact[:4]), Interval(*exact[4:]), exact.shape[1]
        )
        table = self.table.cpu().float().reshape(len(self.table), -1).numpy()
        self._rows = NeededRows.find(affine, table).union(self._typical_rows)


class ElementwiseModule(nn.Module):
    """Any map that is not affine."""

    def __init__(self, elementwise_map: ElementwiseMap, channel_shape: Shape = ()):
        """Store the parameters of an elementwise function, such as a logarithm.

        Each parameter is one row of ``self.rows``: a single number if all channels
        share it, and otherwise an array of ``channel_shape``.
        """
        super().__init__()
        self._map = elementwise_map
        self._is_shared = elementwise_map.is_shared
        parameters = elementwise_map.parameters
        shape = () if self._is_shared else channel_shape
        self.rows = ExactNumbers(parameters.reshape(len(parameters), *shape))
        self._n_parameters = len(parameters)

    def forward(self, x: Tensor, channel_axes: tuple[int, ...] = ()) -> Tensor:
        """Return x, which is float32 or float64, after the elementwise function."""
        # Each row is one parameter, for all channels together or for each of them. It
        # is read in the dtype of x, and shaped to broadcast to x.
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
