"""Scaling by each sample's own statistics, as a value that needs no estimator."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._engines.choice import choose
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._inputs import names
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._inputs.container import Container, recognize
from sklearn_normkit._math import Affine, Frame
from sklearn_normkit._math.summary import Summary
from sklearn_normkit._warnings import warn
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling
from sklearn_normkit.scalers._spread import SpreadRule
from sklearn_normkit.scalers._statistics import QuantileStatistics, Statistics
from sklearn_normkit.scopes import _cells
from sklearn_normkit.scopes._input import (
    Rows,
    between,
    read_rows,
    read_series,
    read_targets,
)
from sklearn_normkit.scopes._rows import Direction, scaling_of

# A run of samples this large is still in cache when its statistics are known, and
# repays the Python that stands between the two.
_ENTRIES = 1 << 20
_CELLS = 1 << 15
_THREADS = 4

_NO_MAP = Affine.of(Frame(), Frame(), 0)


@dataclass(frozen=True)
class SampleScaling:
    """A strategy, the window that its statistics come from, and what to do by them."""

    strategy: Strategy
    window: slice | None
    direction: Direction = "transform"
    channels: Array = None
    """Those of the reference that X holds, as the user gave them; None for all."""
    fitted_ndim: int | None = None

    def __call__(
        self,
        source: Container,
        mask: Array,
        reference: Array = None,
        reference_mask: Array = None,
    ) -> Array:
        """The result for whole samples in memory."""
        if reference is None:
            rows = basis = self.read(source, mask)
            chosen = None
        else:
            given = recognize(reference, "reference").naming(source.dims)
            basis = self.read(given, reference_mask)
            rows, chosen = self._read_beside(basis, source, mask)
        with _cells.naming_channels(basis.names):
            values = self._mapped(rows, self.windowed(basis.batch), chosen)
        return rows.result(values, self._rules.fill_value)

    @property
    def _rules(self) -> Scaling:
        """All that is done to a sample but its own map."""
        return scaling_of(self.strategy, _NO_MAP, self.direction)

    def read(self, source: Container, mask: Array) -> Rows:
        strategy = self.strategy
        if source.ndim == 2 and source.dims is None:  # a named axis is never a series
            check_series(strategy.channel_axis, self.fitted_ndim, source.name)
            return read_series(source, strategy.mask_value, mask)
        rows = read_rows(source, strategy.channel_axis, strategy.mask_value, mask)
        if rows.batch.values.ndim == 2:
            raise ValueError(
                f"channel_axis={strategy.channel_axis} keeps every axis of a sample, "
                "which leaves one value to take each statistic from."
            )
        return rows

    def windowed(self, batch: Batch) -> Batch:
        if self.window is None:
            return batch
        steps = range(batch.values.shape[-1])[self.window]
        if not steps:
            raise ValueError(
                f"window={self.window} is empty on an axis of length "
                f"{batch.values.shape[-1]}, so it has no statistics to give."
            )
        steps = steps if steps.step > 0 else steps[::-1]
        cut = slice(steps[0], steps[-1] + 1, steps.step)
        return between(batch, batch.values.ndim - 1, cut)

    def _read_beside(
        self, basis: Rows, source: Container, mask: Array
    ) -> tuple[Rows, list[int] | None]:
        width, chosen = basis.batch.channels, None
        if self.channels is not None and self.strategy.channel_axis is not None:
            chosen = names.channel_indices(self.channels, width, None)
            width = len(chosen)
        if self.direction == "transform":
            rows = self.read(source, mask)
        else:
            rows = read_targets(source, self.strategy.channel_axis, width, mask)
        asked = "" if chosen is None else f" in channels={self.channels!r}"
        for what, found, wanted, where in (
            ("samples", rows.samples, basis.samples, ""),
            ("channels", rows.batch.channels, width, asked),
        ):
            if found != wanted:
                raise ValueError(
                    f"{source.name} has {found} {what}, but the reference for "
                    f"its statistics has {wanted}{where}."
                )
        return rows, chosen

    def _mapped(self, rows: Rows, basis: Batch, chosen: list[int] | None) -> Array:
        batch = rows.batch
        own, original = batch is basis, batch.values
        output = self._rules.output(original)
        batch = choose(Cells.of_each_row(batch), output.dtype != "bfloat16")[1]
        samples, out = batch.values.shape[0], None
        basis = batch if own else basis
        step = max(samples, 1)
        if not devices.is_foreign(batch.values):
            dtype = devices.dtype_named(output.dtype, batch.values)
            out = np.empty_like(batch.values, dtype, subok=False)
            length = max(math.prod(b.values.shape[1:]) for b in (batch, basis))
            direct = compiled.kernels and _lies_in_order(batch.values)
            most = _ENTRIES if direct else compiled.STAGED_BLOCK
            step = max(min(most // max(length, 1), _CELLS // basis.values.shape[1]), 1)

        def run(start: int) -> tuple[Array, int]:
            cut = slice(start, min(start + step, samples))
            cells = Cells.of_each_row(between(batch, 0, cut))
            if out is not None and own and cells.size <= compiled.STAGED_BLOCK:
                cells.values = np.ascontiguousarray(
                    cells.values
                )  # once, for all passes
            affine = self._affine(
                cells if own else Cells.of_each_row(between(basis, 0, cut))
            )
            if chosen is not None:
                affine = affine.take(cells_of(cells.codes, basis.channels, chosen))
            lost = 0
            if not (own or affine.complete):
                unknown = np.isnan(affine.source.width)
                lost = int(np.count_nonzero(unknown & _cells.has_values(cells)))
            scaling = scaling_of(self.strategy, affine, self.direction)
            rows.integers.check(scaling.affine)
            return _cells.mapped(
                cells, scaling, None if out is None else out[cut]
            ), lost

        results = list(ordered_map(run, range(0, max(samples, 1), step), _THREADS))
        if lost := sum(lost for _, lost in results):
            warn(
                f"{lost} channels of samples have values, but nothing present in their "
                "window or reference to take statistics from. Those values give NaN."
            )
        return (
            results[0][0] if out is None else devices.namespace(original).asarray(out)
        )

    @np.errstate(all="ignore")
    def _affine(self, cells: Cells) -> Affine:
        kind, rule = self.strategy._kind(), SpreadRule(float(self.strategy.min_divisor))
        if kind is QuantileStatistics:
            stats = QuantileStatistics.of_each_row(cells, rule)
            return self.strategy._affine(cast(Statistics[Summary], stats))
        return self.strategy._affine(kind(kind.summarize(cells), False, rule))


def check_series(channel_axis: ChannelAxis, fitted_ndim: int | None, name: str) -> None:
    """Raise unless data of two axes surely has a series of one channel in each row."""
    if channel_axis not in (1, None):
        reason = f"channel_axis={channel_axis} says that it has channels"
    elif fitted_ndim is not None and fitted_ndim > 2:
        reason = f"the fit was on {fitted_ndim} axes"
    else:
        return
    raise ValueError(
        f"{name} has two axes, which PerSample would read as one series in each row, "
        f"but {reason}. If it is one sample, pass {name}[None]. Rows of series need "
        "channel_axis=1 or None, and no fit on more axes."
    )


def _lies_in_order(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.flags.c_contiguous
