"""An affine map in buffers of float32."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._engines.portable import float32_table, map_values, needed_steps
from sklearn_normkit._inputs.axes import Shape
from sklearn_normkit._math import Affine, Frame


class KeepsDtypes(nn.Module):
    """A module whose buffers follow it to another device, but not to another dtype."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        super()._apply(moved, recurse)
        return self


class Map(KeepsDtypes):
    """One direction of a scaler, short of clipping.

    ``table`` serves float32 input. For float64 input, the three ``terms`` add up to
    the estimator's own table exactly, so no buffer needs float64.
    """

    table: Tensor
    terms: Tensor

    def __init__(self, affine: Affine, shape: Shape, usual: Affine | None = None):
        """``shape`` is that of the kept axes. The steps that a ``usual`` map needs are
        taken even if idle, since another fit's buffers may be copied in unnoticed."""
        super().__init__()
        table = float32_table(affine)
        units = table[[0, 4]].astype(np.float64) / affine.table[[0, 4]]
        rest, terms = affine.table * units.repeat(4, axis=0), []
        for _ in range(3):
            terms.append(rest.astype(np.float32))
            rest = rest - terms[-1]
        self.register_buffer("table", torch.tensor(table.reshape(-1, *shape)))
        self.register_buffer("terms", torch.tensor(np.reshape(terms, (3, -1, *shape))))
        self._usual = ((), ()) if usual is None else _steps(usual, float32_table(usual))
        self._take_steps(_steps(affine, table))

    def forward(self, x: Tensor, kept: tuple[int, ...] = ()) -> Tensor:
        """x is float32 or float64, and has its channels on the ``kept`` axes."""
        table, steps = self.table, self._narrow_steps
        if x.dtype == torch.float64:
            table, steps = self.terms.double().sum(0), self._wide_steps
        table = table.permute(0, *[kept.index(axis) + 1 for axis in sorted(kept)])
        for axis in range(x.ndim):
            table = table if axis in kept else table.unsqueeze(axis + 1)
        return map_values(torch, x, table, steps)

    def _take_steps(self, needed: tuple[tuple[int, ...], ...]) -> None:
        self._narrow_steps, self._wide_steps = (
            tuple(sorted({*own, *usual}))
            for own, usual in zip(needed, self._usual, strict=True)
        )

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if not self.table.is_meta:
            exact = self.terms.cpu().double().sum(0).reshape(8, -1).numpy()
            affine = Affine.of(Frame(*exact[:4]), Frame(*exact[4:]), exact.shape[1])
            table = self.table.cpu().float().reshape(len(self.table), -1)
            self._take_steps(_steps(affine, table.numpy()))


def _steps(affine: Affine, narrow: np.ndarray) -> tuple[tuple[int, ...], ...]:
    """For float32 and for float64. The float32 table's units serve both."""
    wide = affine.table.copy()
    wide[[0, 4]] = narrow[[0, 4]]
    return needed_steps(narrow, affine.plain), needed_steps(wide, affine.plain)
