"""A scaling as ONNX nodes, which take the float64 steps that ``Affine`` specifies."""

import math
from dataclasses import replace

import numpy as np

from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.masks import padding_value
from sklearn_normkit._math import Affine
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export
from sklearn_normkit.scalers import Strategy


def scale(graph: Graph, scaler: Strategy, x: Tensor, *, revert: bool = False) -> Tensor:
    """``scaler.transform(x)``; or a prediction back in original units, in which
    ``fill_value`` hides no NaN."""
    state, scaling = scaler._fitted_scaling()
    if revert:
        scaling = replace(scaling.inverse(), fill_value=None)
    like = np.empty(0, x.dtype)
    output = scaling.output(like)
    if output.dtype not in ("float16", "float32", "float64"):
        raise cannot_export(scaler, f"its result would have the dtype {output.dtype}.")
    axes = Axes.of((1,) * len(x.shape), scaling.channel_axis)
    if axes.width is not None and state.schema.width is not None:
        graph.length(x, axes.columns)
    wide = graph.cast(x, np.float64).name
    y = _mapped(graph, scaling.affine, wide, axes.kept, len(x.shape))
    if not math.isnan(output.nan_fill):
        y = graph.op("Where", graph.op("IsNaN", wide), np.float64(output.nan_fill), y)
    padding = (
        None if scaling.mask_value is None else padding_value(scaling.mask_value, like)
    )
    if padding is not None:
        hidden = _is_padding(graph, x, padding, axes.columns)
        y = graph.op("Where", hidden, np.float64(output.hidden_fill), y)
    return graph.cast(Tensor(y, np.dtype(np.float64), x.shape), output.dtype)


def _mapped(graph: Graph, affine: Affine, x: str, axis: int | None, ndim: int) -> str:
    shape = [-1 if at == axis else 1 for at in range(ndim)]
    unit, origin, width, _, to_unit, to_origin, to_width, excess = (
        row.reshape(shape) for row in affine.table
    )
    t = _plus(graph, _scaled(graph, "Mul", x, unit), -origin)
    y = t = _scaled(graph, "Div", t, width)
    if not affine.plain:
        y = _plus(graph, _scaled(graph, "Mul", t, to_width), to_origin)
        if excess.any():
            at_end = graph.op("Equal", t, np.float64(1))
            y = graph.op("Where", at_end, _plus(graph, y, excess), y)
        y = _scaled(graph, "Div", y, to_unit)
    if affine.clip:
        # Unlike Clip, comparisons leave NaN alone in every runtime.
        for beyond, bound in zip(("Less", "Greater"), affine.bounds, strict=True):
            end = np.float64(bound)
            y = graph.op("Where", graph.op(beyond, y, end), end, y)
    return y


# onnxruntime drops an Add, Sub, Mul or Div by a single number that would do nothing
# if rounded to float32, such as adding 1e-60 or dividing by 1 + 1e-9. The next two
# functions take the same steps in forms that it keeps.
def _plus(graph: Graph, x: str, term: np.ndarray) -> str:
    return graph.op("Sum", x, term) if term.any() else x


def _scaled(graph: Graph, kind: str, x: str, factor: np.ndarray) -> str:
    if (factor == 1).all():
        return x
    if factor.size == 1 and abs(factor.item() - 1) < 1e-6:
        x, factor = graph.op(kind, x, np.full_like(factor, 0.5)), factor * 2
    return graph.op(kind, x, factor)


def _is_padding(graph: Graph, x: Tensor, padding: float, axis: int) -> str:
    """True where every channel holds ``padding``; the channel axis has length 1."""
    exact = np.float64 if x.dtype.kind == "f" else np.int64
    values = graph.cast(x, exact).name
    if padding != padding:
        equal = graph.op("IsNaN", values)
    else:
        equal = graph.op("Equal", values, np.array(padding, x.dtype).astype(exact))
    # Opset 18 reduces no booleans.
    hits = graph.cast(Tensor(equal, np.dtype(bool), x.shape), np.int32)
    return graph.op("Equal", graph.op("ReduceMin", hits.name, [axis]), np.int32(1))
