"""Another library's estimator, converted by skl2onnx and set into our graph."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from types import ModuleType

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._extras import require
from sklearn_normkit._plain_form import steps
from sklearn_normkit.interop.onnx import _runtime
from sklearn_normkit.interop.onnx._graph import (
    OPSETS,
    PREFIX,
    TEXT,
    ExportError,
    Graph,
    Outputs,
    Proto,
    Table,
    Value,
    cannot_export,
    has_text,
)
from sklearn_normkit.interop.onnx._nested import Converter, Walk, tensor_type

# The operators of ai.onnx.ml that only move values. The others hold float32
# parameters, and onnxruntime runs several of them on nothing wider.
_ANY_PRECISION = ("ArrayFeatureExtractor", "OneHotEncoder", "LabelEncoder")


def convert(graph: Graph, step: steps.Foreign, x: Value, walk: Walk) -> Outputs:
    """The outputs, under skl2onnx's names. ``walk`` converts our steps inside it.

    A converter does not say beforehand what it takes: many only float32, and some only
    separate columns. So each form of x is tried, starting with the most precise.
    """
    estimator = step.estimator
    skl2onnx = require("skl2onnx", extra="onnx", needed_by=f"Exporting {step.owner}")
    converter, errors = Converter(skl2onnx, walk), {}
    for number, apart in _forms(x):
        types = _input_types(graph, estimator, x, number, apart)
        try:
            model = _model(skl2onnx, estimator, types, converter)
            if number == np.float64 and any(map(_needs_float32, model.graph.node)):
                continue
            _check(graph.onnx, model)
        except Exception as error:  # its converters raise anything, down to assertions
            errors[number, apart] = error
            continue
        inputs = graph.as_columns(x) if apart else [graph.as_tensor(x)]
        pairs = zip(inputs, types.values(), strict=True)
        return graph.inline(model, [graph.cast(part, to) for part, (to, _) in pairs])
    for ours in errors.values():
        if isinstance(ours, ExportError):
            raise ours
    cause = next(error for form, error in errors.items() if form[0] == np.float32)
    detail = str(cause).strip().partition("\n")[0]
    raise cannot_export(
        step.title, f"skl2onnx failed with {type(cause).__name__}: {detail}"
    ) from cause


def _forms(x: Value) -> Iterator[tuple[type, bool]]:
    """The type of its numbers, and whether its columns come apart."""
    parts: Table = x if isinstance(x, list) else [x]
    dtypes = {part.dtype for part in parts}
    numbers: list[type] = [np.float64] * (dtypes != {np.dtype(np.float32)})
    numbers += [np.float32, *[np.int64] * any(d.kind in "biu" for d in dtypes)]
    mixed = has_text(x) and len(dtypes) > 1
    layouts = [False] * (not mixed) + [True] * (len(parts[0].shape) == 2)
    return ((number, apart) for apart, number in product(layouts, numbers))


def _input_types(
    graph: Graph, estimator: BaseEstimator, x: Value, number: type, apart: bool
) -> dict[str, tuple[np.dtype, list[int | None]]]:
    def type_of(dtype: np.dtype) -> np.dtype:
        if dtype.kind == "f" and number == np.int64:
            return np.dtype(np.float32)
        return TEXT if dtype == TEXT else np.dtype(number)

    if isinstance(x, list):
        dtypes, lengths = [part.dtype for part in x], list[int | None]([len(x)])
    else:
        lengths = [graph.fix_length(x, axis) for axis in range(1, len(x.shape))]
        if lengths == [None]:
            lengths = [getattr(estimator, "n_features_in_", None)]
        dtypes = [x.dtype] * ((lengths[0] or 1) if apart else 1)
    if not apart:
        return {"X": (type_of(np.result_type(*dtypes)), [None, *lengths])}
    # A ColumnTransformer inside finds its columns by these names.
    numbered = [f"x{at}" for at in range(len(dtypes))]
    names = getattr(estimator, "feature_names_in_", numbered)
    return {n: (type_of(d), [None, 1]) for n, d in zip(names, dtypes, strict=True)}


def _needs_float32(node: Proto) -> bool:
    lossy = node.domain == "ai.onnx.ml" and node.op_type not in _ANY_PRECISION
    return lossy and not node.name.startswith(PREFIX)  # which have seen to their types


def _model(
    skl2onnx: ModuleType,
    estimator: BaseEstimator,
    types: dict[str, tuple[np.dtype, list[int | None]]],
    converter: Converter,
) -> Proto:
    converted = partial(
        skl2onnx.convert_sklearn,
        estimator,
        initial_types=[(n, tensor_type(skl2onnx, *kind)) for n, kind in types.items()],
        target_opset=dict(OPSETS),
        **converter.overrides,
    )
    # Probabilities as a tensor, not as dicts. Not all estimators take the option.
    if hasattr(estimator, "classes_"):
        try:
            return converted(options={id(estimator): {"zipmap": False}})
        except NameError:
            pass
    return converted()


def _check(onnx: ModuleType, model: Proto) -> None:
    """Raise if the operands of a node do not fit it. The declared shapes are left
    out: they are often wrong, and harmlessly."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for output in bare.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True)
    if find_spec("onnxruntime"):  # which check=False does without
        _runtime.load(bare)
