"""Converts another library's estimator with skl2onnx, and adds it to our graph."""

from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple, NoReturn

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
    Value,
    cannot_export,
    has_text,
    list_tensors,
)
from sklearn_normkit.interop.onnx._nested import (
    EmitModel,
    NestedConverter,
    make_tensor_type,
)

# These operators of ai.onnx.ml only move values. The others hold float32
# parameters, and onnxruntime runs several of them on nothing wider.
_ANY_PRECISION_OPERATORS = ("ArrayFeatureExtractor", "OneHotEncoder", "LabelEncoder")


class _InputForm(NamedTuple):
    """One way in which to hand x to a converted estimator."""

    number_type: type
    """The type to cast numbers to: ``np.float64``, ``np.float32`` or ``np.int64``."""
    by_column: bool
    """Whether each column is an input of its own. Otherwise x is one tensor."""

    def choose_dtype(self, dtype: np.dtype) -> np.dtype:
        """Return the dtype to cast ``dtype`` to: ``number_type``, if that suits it."""
        if dtype == TEXT:
            return TEXT
        if dtype.kind == "f" and self.number_type == np.int64:
            return np.dtype(np.float32)  # An integer would lose the fraction.
        return np.dtype(self.number_type)


class _InputSpec(NamedTuple):
    """The dtype and shape of one input of a converted estimator."""

    dtype: np.dtype
    shape: list[int | None]
    """The length of each axis; None where it is free or unknown."""


def convert(
    graph: Graph, step: steps.Foreign, x: Value, emit_nested: EmitModel
) -> Outputs:
    """Add a foreign estimator's nodes, and return its outputs under skl2onnx's names.

    ``emit_nested`` adds the nodes of any of our own steps inside that estimator.

    A converter does not say beforehand what it takes: many only float32, and some only
    separate columns. So each form of x is tried, starting with the most precise.
    """
    skl2onnx = require("skl2onnx", extra="onnx", needed_by=f"Exporting {step.owner}")
    nested_converter = NestedConverter(skl2onnx, emit_nested)
    errors: dict[_InputForm, Exception] = {}
    for form in _list_input_forms(x):
        input_specs = _describe_inputs(graph, step.estimator, x, form)
        try:
            model = _run_skl2onnx(
                skl2onnx, step.estimator, input_specs, nested_converter
            )
            if form.number_type == np.float64 and _needs_float32(model):
                continue
            _check_operand_types(graph.onnx, model)
        except Exception as error:  # Its converters raise anything, even assertions.
            errors[form] = error
            continue

        inputs = graph.as_columns(x) if form.by_column else [graph.as_tensor(x)]
        cast_inputs = [
            graph.cast(tensor, spec.dtype)
            for tensor, spec in zip(inputs, input_specs.values(), strict=True)
        ]
        return graph.inline(model, cast_inputs)
    _raise_conversion_error(step.title, errors)


def _raise_conversion_error(
    title: str, errors: dict[_InputForm, Exception]
) -> NoReturn:
    """Raise the most telling error after skl2onnx has failed on every form of input.

    ``errors`` has the error of each attempt, by the dtype and layout that it tried.
    ``title`` names the step.
    """
    for error in errors.values():
        if isinstance(error, ExportError):  # It names the nested step that is at fault.
            raise error
    # Nearly every converter takes float32, so that error is not merely about the dtype.
    cause = next(
        error for form, error in errors.items() if form.number_type == np.float32
    )
    first_line = str(cause).strip().partition("\n")[0]
    raise cannot_export(
        title, f"skl2onnx failed with {type(cause).__name__}: {first_line}"
    ) from cause


def _list_input_forms(x: Value) -> list[_InputForm]:
    """Return the dtypes and layouts in which to offer x to skl2onnx, the best first.

    One tensor comes before separate columns, and float64 before float32 and int64.
    """
    tensors = list_tensors(x)
    dtypes = {tensor.dtype for tensor in tensors}
    number_types: list[type] = []
    if dtypes != {np.dtype(np.float32)}:
        number_types.append(np.float64)
    number_types.append(np.float32)
    if any(dtype.kind in "biu" for dtype in dtypes):
        number_types.append(np.int64)

    forms = []
    mixes_text_and_numbers = has_text(x) and len(dtypes) > 1
    if not mixes_text_and_numbers:
        forms += [_InputForm(number, by_column=False) for number in number_types]
    has_columns = len(tensors[0].shape) == 2
    if has_columns:
        forms += [_InputForm(number, by_column=True) for number in number_types]
    return forms


def _describe_inputs(
    graph: Graph, estimator: BaseEstimator, x: Value, form: _InputForm
) -> dict[str, _InputSpec]:
    """Return the dtype and shape of each input to declare to skl2onnx, by name.

    x is a tensor or a list of columns. ``form`` chooses the dtype, and whether x
    becomes one input called "X", or one input for each column. None in a shape is any
    length.
    """
    sample_shape: list[int | None]
    if isinstance(x, list):
        sample_shape = [len(x)]
    else:
        sample_shape = [graph.fix_length(x, axis) for axis in range(1, len(x.shape))]
        if sample_shape == [None]:  # An earlier step did not tell its result's width.
            sample_shape = [getattr(estimator, "n_features_in_", None)]

    dtypes = [tensor.dtype for tensor in list_tensors(x)]
    if not form.by_column:
        dtype = form.choose_dtype(np.result_type(*dtypes))
        return {"X": _InputSpec(dtype, [None, *sample_shape])}

    if not isinstance(x, list):
        n_columns = sample_shape[0] or 1
        dtypes = [x.dtype] * n_columns
    # A ColumnTransformer inside the estimator finds its columns by these names.
    default_names = [f"x{index}" for index in range(len(dtypes))]
    names = getattr(estimator, "feature_names_in_", default_names)
    return {
        name: _InputSpec(form.choose_dtype(dtype), [None, 1])
        for name, dtype in zip(names, dtypes, strict=True)
    }


def _run_skl2onnx(
    skl2onnx: ModuleType,
    estimator: BaseEstimator,
    input_specs: dict[str, _InputSpec],
    nested_converter: NestedConverter,
) -> Proto:
    """Return the ONNX model that skl2onnx makes of an estimator, for these inputs.

    ``nested_converter`` stands in for skl2onnx on the steps that we convert ourselves.
    """
    initial_types = [
        (name, make_tensor_type(skl2onnx, spec.dtype, spec.shape))
        for name, spec in input_specs.items()
    ]
    convert_estimator = partial(
        skl2onnx.convert_sklearn,
        estimator,
        initial_types=initial_types,
        target_opset=dict(OPSETS),
        **nested_converter.conversion_options,
    )
    if hasattr(estimator, "classes_"):
        try:
            # Without "zipmap", the probabilities are a tensor, and not a list of dicts.
            return convert_estimator(options={id(estimator): {"zipmap": False}})
        except NameError:  # skl2onnx raises this if the estimator lacks the option.
            pass
    return convert_estimator()


def _needs_float32(model: Proto) -> bool:
    """Return whether skl2onnx has used an operator that works only in float32."""
    for node in model.graph.node:
        if node.name.startswith(PREFIX):  # Our own nodes get the types that they need.
            continue
        if node.domain == "ai.onnx.ml" and node.op_type not in _ANY_PRECISION_OPERATORS:
            return True
    return False


def _check_operand_types(onnx: ModuleType, model: Proto) -> None:
    """Raise if any node of an ONNX model gets operands that do not fit it."""
    # The outputs' declared shapes are often wrong, but harmlessly, so they are cleared.
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    for output in trial.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    onnx.shape_inference.infer_shapes(trial, check_type=True, strict_mode=True)
    # onnxruntime lacks some types that ONNX allows, and then raises as it loads the
    # model. It need not be installed for to_onnx(check=False).
    if find_spec("onnxruntime"):
        _runtime.start_session(trial)
