"""Another library's estimator, converted by skl2onnx and set into our graph."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sklearn_normkit._extras import require
from sklearn_normkit.interop.onnx._graph import OPSETS, Graph, Tensor, cannot_export

# The operators of ai.onnx.ml that only move values. The others hold float32
# parameters, and onnxruntime runs several of them on nothing wider.
_ANY_PRECISION = ("ArrayFeatureExtractor", "OneHotEncoder", "LabelEncoder")


def convert(graph: Graph, estimator: Any, x: Tensor) -> dict[str, Tensor]:
    """The outputs, under skl2onnx's names. Many of its converters work only in
    float32, and do not say so beforehand."""
    shape = [None, *(graph.length(x, axis) for axis in range(1, len(x.shape)))]
    model = None
    if x.dtype != np.float32:
        with suppress(ValueError):
            model = _model(graph, estimator, "DoubleTensorType", shape)
    if model is not None and not any(map(_needs_float32, model.graph.node)):
        return graph.inline(model, graph.cast(x, np.float64))
    model = _model(graph, estimator, "FloatTensorType", shape)
    return graph.inline(model, graph.cast(x, np.float32))


def _needs_float32(node: Any) -> bool:
    return node.domain == "ai.onnx.ml" and node.op_type not in _ANY_PRECISION


def _model(graph: Graph, estimator: Any, kind: str, shape: list[int | None]) -> Any:
    step = f"Exporting {type(estimator).__name__}"
    skl2onnx = require("skl2onnx", extra="onnx", needed_by=step)
    converted = partial(
        skl2onnx.convert_sklearn,
        estimator,
        initial_types=[("X", getattr(skl2onnx.common.data_types, kind)(shape))],
        target_opset=dict(OPSETS),
    )
    try:
        model = converted()
        # Probabilities as a tensor, not as dicts. Not all classifiers take the option.
        if any(node.op_type == "ZipMap" for node in model.graph.node):
            model = converted(options={id(estimator): {"zipmap": False}})
        _check_types(graph.onnx, model)
    except Exception as error:  # its converters raise anything, down to assertions
        detail = str(error).strip().partition("\n")[0]
        raise cannot_export(
            estimator, f"skl2onnx failed with {type(error).__name__}: {detail}"
        ) from error
    return model


def _check_types(onnx: Any, model: Any) -> None:
    """Raise if the operands of a node do not fit it. The declared shapes are left
    out: they are often wrong, and harmlessly."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for output in bare.graph.output:
        output.type.tensor_type.ClearField("shape")
    onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True)
