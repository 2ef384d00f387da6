"""``PerSample`` as ONNX nodes, which take the statistics as the graph runs."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np

from sklearn_normkit._math import Affine, Frame
from sklearn_normkit.interop.onnx import _scaler
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export
from sklearn_normkit.interop.onnx._traced import Operand, Traced
from sklearn_normkit.scalers import MinMaxStrategy, StandardizeStrategy, Strategy
from sklearn_normkit.scalers._statistics import _NOISE
from sklearn_normkit.scopes import PerSample
from sklearn_normkit.scopes._samples import check_series

_END = np.iinfo(np.int64).max


class _Summary:
    """Of the values along some axes, which stay with a length of 1. NaN is absent."""

    def __init__(self, values: Operand, axes: list[int]) -> None:
        self._values, self._axes, self._absent = values, axes, np.isnan(values)
        self.weight = self._reduced("ReduceSum", 1.0, 0.0)
        self.min = self._reduced("ReduceMin", values, np.inf)
        self.max = self._reduced("ReduceMax", values, -np.inf)
        # A power of two, which rounds nothing. Squares in this unit stay in range.
        size = np.maximum(-self.min, self.max)
        small = np.where(size < 2.0**-400, 2.0**600, 1.0)
        self.unit: Operand = np.where(size > 2.0**400, 2.0**-600, small)

    @cached_property
    def _moments(self) -> tuple[Operand, Operand]:
        """Taken about the minimum, so that they are exact for a constant channel."""
        shift = self.min * self.unit
        shifted = self._values * self.unit - shift
        residual = self._reduced("ReduceSum", shifted, 0.0) / self.weight
        squares = self._reduced("ReduceSum", np.square(shifted - residual), 0.0)
        return (shift + residual) / self.unit, squares

    @property
    def mean(self) -> Operand:
        return self._moments[0]

    def std(self, ddof: float, floor: float) -> Operand:
        """0 where it is only noise, unless a ``floor`` replaces that rule."""
        std = np.sqrt(self._moments[1] / (self.weight - ddof)) / self.unit
        counts = self.weight > ddof
        return np.where(
            counts if floor else counts & (std > _NOISE * abs(self.mean)), std, 0.0
        )

    def _reduced(self, kind: str, values: Operand, neutral: float) -> Operand:
        present: Operand = np.where(self._absent, neutral, values)
        return present.node(kind, self._axes)


def scale(graph: Graph, scope: PerSample, x: Tensor) -> Tensor:
    """``scope.transform(x)``."""
    strategy, ndim = scope._rules(), len(x.shape)
    if strategy.summary == "quantiles":
        raise cannot_export(
            scope,
            f"its {type(strategy).__name__} needs the quantiles of each sample, and "
            "the graph takes only moments and extrema.",
        )
    if ndim == 2:
        check_series(strategy.channel_axis, None, "X")
    kept = _scaler.kept_axes(strategy, x) if ndim > 2 else ()
    if scope._state is not None and scope._state.schema.width is not None:
        for axis in kept or [1] * (ndim == 2):
            graph.length(x, axis)
    target = Affine.of(Frame(), Frame(), 1)
    if isinstance(strategy, MinMaxStrategy) and not _has_formula(strategy):
        start, end = map(float, strategy.feature_range)
        target = Affine.of(Frame(), Frame.between(start, end), 1, (start, end))
    scaling = strategy._scaling_by(target)

    basis = values = _scaler.wide(graph, x)
    if (hidden := _scaler.padding_in(graph, x, scaling, kept)) is not None:
        basis = np.where(hidden, np.nan, values)
    axes = [axis for axis in range(1, ndim) if axis not in kept]
    if scope.window is not None:
        basis = _windowed(basis, scope.window, axes[-1])
    summary = _Summary(basis, axes)
    unit = np.minimum(summary.unit, 1.0)
    center, width = _frame(scope, strategy, summary, unit)
    t = (values * unit - center * unit) / np.where(summary.weight > 0, width, np.nan)
    y = _scaler.mapped(t, scaling.affine, list(scaling.affine.table))
    return _scaler.filled(scope, scaling, x, y, hidden)


def _windowed(values: Operand, window: slice, axis: int) -> Operand:
    step = int(window.step or 1)
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start = first if window.start is None else window.start
    stop = last if window.stop is None else window.stop
    return values.node("Slice", [start], [stop], [axis], [step])


def _has_formula(strategy: Strategy) -> bool:
    return type(strategy).center_and_divisor is not Strategy.center_and_divisor


def _frame(
    scope: PerSample, strategy: Strategy, summary: _Summary, unit: Operand
) -> tuple[Operand, Operand]:
    """The center, and the divisor times ``unit``, which cannot overflow."""
    floor = float(strategy.min_divisor)
    if _has_formula(strategy):
        center, divisor = _by_formula(scope, strategy, summary)
        width = divisor * unit
    elif isinstance(strategy, StandardizeStrategy):
        center = summary.mean if strategy.with_mean else 0.0
        if not strategy.with_std:
            return center, unit
        width = summary.std(strategy.ddof, floor) * unit
    else:
        center, width = summary.min, summary.max * unit - summary.min * unit
    if floor:
        return center, np.maximum(width, floor * unit)
    return center, np.where(width == 0, unit, width)


def _by_formula(
    scope: PerSample, strategy: Strategy, summary: _Summary
) -> list[Operand]:
    """Run ``center_and_divisor`` on statistics that record what is done to them."""
    stats = SimpleNamespace(weight=summary.weight)
    if strategy.summary == "extrema":
        stats.min, stats.max = summary.min, summary.max
    else:
        stats.mean, stats.std = summary.mean, summary.std(0, strategy.min_divisor)
    try:
        parts: tuple[Operand, Operand] = strategy.center_and_divisor(stats)
        return [p if isinstance(p, Traced) else float(p) for p in parts]
    except Exception as error:  # the user's code, on arrays that it does not expect
        raise cannot_export(
            scope,
            f"{type(strategy).__name__}.center_and_divisor has to run inside the "
            f"graph, but cannot: {error}. Write it with operators, np.where and "
            "simple functions such as np.sqrt and np.maximum.",
        ) from error
