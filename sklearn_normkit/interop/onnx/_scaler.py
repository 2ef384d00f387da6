"""A scaling as ONNX nodes, which take the float64 steps that ``Affine`` specifies."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sklearn_normkit._inputs.axes import Axes, names_in
from sklearn_normkit._inputs.masks import padding_value
from sklearn_normkit._math import Affine
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export
from sklearn_normkit.interop.onnx._traced import Operand, Traced
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling


def scale(graph: Graph, scaler: Strategy, x: Tensor, *, revert: bool = False) -> Tensor:
    """``scaler.transform(x)``; or a prediction back in original units, in which
    ``fill_value`` hides no NaN."""
    state, scaling = scaler._fitted_scaling()
    if revert:
        scaling = replace(scaling.inverse(), fill_value=None)
    ndim, kept = len(x.shape), kept_axes(scaler, x)
    if state.schema.width is not None:
        for axis in kept or [1] * (ndim == 2):
            graph.length(x, axis)
    # The table lists the channels in the order of channel_axis, which may be any.
    lengths = (*(state.schema.channel_shape or [-1] * len(kept)), *[1] * ndim)[:ndim]
    rows = [
        np.moveaxis(row.reshape(lengths), range(len(kept)), kept)
        for row in scaling.affine.table
    ]
    values = wide(graph, x)
    y = mapped(values, scaling.affine, rows)
    return filled(scaler, scaling, x, y, padding_in(graph, x, scaling, kept))


def kept_axes(scaler: Strategy, x: Tensor) -> tuple[int, ...]:
    if names_in(scaler.channel_axis):
        raise cannot_export(
            scaler,
            f"channel_axis={scaler.channel_axis!r} names dimensions, but those of a "
            "tensor have only numbers. Give channel_axis by number.",
        )
    return Axes.of((1,) * len(x.shape), scaler.channel_axis).all_kept


def wide(graph: Graph, x: Tensor) -> Operand:
    return Traced(graph, graph.cast(x, np.float64).name)


def mapped(x: Operand, affine: Affine, rows: Sequence[np.ndarray]) -> Operand:
    """x through the map, whose table's ``rows`` broadcast to it."""
    unit, origin, width, _, to_unit, to_origin, to_width, excess = rows
    y = t = _over(_plus(_times(x, unit), -origin), width)
    if not affine.plain:
        y = _plus(_times(t, to_width), to_origin)
        if excess.any():
            y = np.where(t == 1, y + excess, y)
        y = _over(y, to_unit)
    if affine.clip:
        # Unlike Clip, comparisons leave NaN alone in every runtime.
        low, high = affine.bounds
        y = np.where(y < low, low, np.where(y > high, high, y))
    return y


def filled(
    step: object, scaling: Scaling, x: Tensor, y: Operand, hidden: Operand
) -> Tensor:
    """The result ``y`` for x, with the absent entries filled, in its final dtype."""
    graph, output = y.graph, scaling.output(np.empty(0, x.dtype))
    if output.dtype not in ("float16", "float32", "float64"):
        raise cannot_export(step, f"its result would have the dtype {output.dtype}.")
    if not math.isnan(output.nan_fill):
        y = np.where(np.isnan(wide(graph, x)), output.nan_fill, y)
    if hidden is not None:
        y = np.where(hidden, output.hidden_fill, y)
    result: Tensor = graph.cast(
        Tensor(y.name, np.dtype(np.float64), x.shape), output.dtype
    )
    return result


def padding_in(
    graph: Graph, x: Tensor, scaling: Scaling, kept: tuple[int, ...]
) -> Operand:
    """True where every channel holds ``mask_value``; None if none can."""
    if scaling.mask_value is None:
        return None
    padding = padding_value(scaling.mask_value, np.empty(0, x.dtype))
    if padding is None:
        return None
    exact = np.float64 if x.dtype.kind == "f" else np.int64
    values = graph.cast(x, exact).name
    if padding != padding:
        name = graph.op("IsNaN", values)
    else:
        name = graph.op("Equal", values, np.array(padding, x.dtype).astype(exact))
    equal = Traced(graph, name, np.bool_)
    return equal.node("ReduceMin", kept) == 1 if kept else equal


def _plus(x: Operand, term: np.ndarray) -> Operand:
    return x + term if term.any() else x


def _times(x: Operand, factor: np.ndarray) -> Operand:
    return x if (factor == 1).all() else x * factor


def _over(x: Operand, divisor: np.ndarray) -> Operand:
    return x if (divisor == 1).all() else x / divisor
