"""A scaler as ONNX nodes, which take the float64 steps that ``Affine`` specifies."""

from typing import Any

import numpy as np

from sklearn_normkit._engines.devices import dtype_name
from sklearn_normkit._inputs.masks import padding_value
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit._math import Affine
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export


def scale(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    """``scaler.transform(x)``."""
    name = dtype_name(_floating(x) if scaler.dtype is None else scaler.dtype)
    if name not in ("float16", "float32", "float64"):
        raise cannot_export(scaler, f"its result would have the dtype {name}.")
    axis = _channel_axis(graph, scaler, x)
    wide = graph.cast(x, np.float64).name
    y = _mapped(graph, scaler._forward(), wide, axis, len(x.shape))
    fill = np.float64(scaler.fill_value or 0)
    if scaler.fill_value is not None:
        y = graph.op("Where", graph.op("IsNaN", wide), fill, y)
    if scaler.mask_value is not None and axis is not None:
        padding = padding_value(scaler.mask_value, np.empty(0, x.dtype))
        if padding is not None:
            y = graph.op("Where", _is_padding(graph, x, padding, axis), fill, y)
    return graph.cast(Tensor(y, np.dtype(np.float64), x.shape), name)


def unscale(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    """A prediction in original units. ``fill_value`` hides no NaN in it."""
    axis, wide = _channel_axis(graph, scaler, x), graph.cast(x, np.float64)
    y = _mapped(graph, scaler._affine.inverse(), wide.name, axis, len(x.shape))
    return graph.cast(wide._replace(name=y), _floating(x))


def _floating(x: Tensor) -> np.dtype:
    return x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)


def _channel_axis(graph: Graph, scaler: Any, x: Tensor) -> int | None:
    axis = resolve_axis(scaler.channel_axis, x.shape)  # type: ignore[arg-type]
    if axis is not None or (len(x.shape) == 2 and scaler._width is not None):
        graph.length(x, axis or 1)
    return axis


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


def _is_padding(graph: Graph, x: Tensor, padding: Any, axis: int) -> str:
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
