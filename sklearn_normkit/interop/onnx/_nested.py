"""Converts our steps where skl2onnx meets them inside an ensemble or the like."""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer

from sklearn_normkit._base.estimator import Estimator, overrides
from sklearn_normkit.interop.onnx._graph import (
    PREFIX,
    TEXT,
    Graph,
    Outputs,
    Tensor,
    Value,
    cannot_export,
)
from sklearn_normkit.neural_network import MLPClassifier, MLPRegressor

EmitModel = Callable[[Graph, BaseEstimator, Value], Outputs]
"""Adds the nodes that apply a fitted model to a value, and returns their outputs."""
Skl2onnxObject = Any
"""One of skl2onnx's scopes, operators, containers or types."""

# skl2onnx knows all our classes under this one name.
_ALIAS = "SklearnNormkit"

# These are the names of classes in skl2onnx.common.data_types.
_TYPE_NAME_BY_DTYPE: dict[np.dtype, str] = {
    np.dtype(np.float32): "FloatTensorType",
    np.dtype(np.float64): "DoubleTensorType",
    np.dtype(np.int64): "Int64TensorType",
    TEXT: "StringTensorType",
}
_DTYPE_BY_TYPE_NAME = {name: dtype for dtype, name in _TYPE_NAME_BY_DTYPE.items()}


def make_tensor_type(
    skl2onnx: ModuleType, dtype: np.dtype, shape: object
) -> Skl2onnxObject:
    """Return the object by which skl2onnx describes a tensor's dtype and shape."""
    type_class = getattr(skl2onnx.common.data_types, _TYPE_NAME_BY_DTYPE[dtype])
    return type_class(shape)


class NestedConverter:
    """The two callbacks through which skl2onnx converts one of our steps.

    For each step, skl2onnx makes an *operator*, which holds the estimator and its input
    and output variables. It calls ``set_output_type`` with that, and then
    ``add_nodes``. Making a converter registers the callbacks for our classes.
    """

    def __init__(self, skl2onnx: ModuleType, emit_model: EmitModel) -> None:
        self._skl2onnx = skl2onnx
        self._emit_model = emit_model
        self._register_classes()

    @property
    def conversion_options(self) -> dict[str, object]:
        """The arguments that make ``convert_sklearn`` leave two classes to us.

        skl2onnx would round a ``SimpleImputer`` to float32, and refuses a
        ``FunctionTransformer`` with a function. Registering our converter for
        scikit-learn's classes would affect all users of skl2onnx, so it is passed with
        each call instead.
        """
        classes = (SimpleImputer, FunctionTransformer)
        return {
            "custom_shape_calculators": dict.fromkeys(classes, self.set_output_type),
            "custom_conversion_functions": dict.fromkeys(classes, self.add_nodes),
        }

    def set_output_type(self, operator: Skl2onnxObject) -> None:
        """Tell skl2onnx the dtype and shape of an estimator's result.

        ``operator`` is skl2onnx's record of the estimator. Its graph is built here only
        to learn the two.
        """
        _, result = self._build_graph(operator)
        shape = [None, *result.shape[1:]]
        output_type = make_tensor_type(self._skl2onnx, result.dtype, shape)
        operator.outputs[0].set_type(output_type)

    def add_nodes(
        self, scope: Skl2onnxObject, operator: Skl2onnxObject, container: Skl2onnxObject
    ) -> None:
        """Add the nodes of the operator's step to the model that skl2onnx is building.

        ``container`` collects that model's nodes, and ``scope`` hands out its names.
        """
        graph, result = self._build_graph(operator)
        model = graph.finish(_ALIAS, {"variable": result})
        # The prefix keeps the names of this step apart from those of other steps.
        prefix = scope.get_unique_operator_name(f"{PREFIX}member") + "_"
        inner = graph.onnx.compose.add_prefix_graph(model.graph, prefix)
        for constant in inner.initializer:
            container.initializers.append(constant)

        # Identity nodes tie the step's inputs and output to skl2onnx's variables.
        for variable, inner_input in zip(operator.inputs, inner.input, strict=True):
            container.add_node("Identity", variable.full_name, inner_input.name)
        container.nodes += inner.node
        container.add_node(
            "Identity", inner.output[0].name, operator.outputs[0].full_name
        )
        container.node_domain_version_pair_sets |= {
            (opset.domain, opset.version) for opset in model.opset_import
        }

    def _register_classes(self) -> None:
        """Register our estimators and their subclasses with skl2onnx, globally."""
        # skl2onnx converts an ensemble by looking each member's class up in this global
        # table, so converters that are passed as arguments would not be found.
        supported_operators = import_module("skl2onnx._supported_operators")
        alias_by_class = supported_operators.sklearn_operator_name_map
        for cls in _iter_class_and_subclasses(Estimator, MLPRegressor):
            if cls not in alias_by_class:
                self._skl2onnx.update_registered_converter(
                    cls, _ALIAS, self.set_output_type, self.add_nodes
                )
        # An ensemble passes options to a classifier, which our converter does not take.
        # So our MLPClassifier uses skl2onnx's converter for scikit-learn's class, as
        # does any subclass that has not changed how it predicts.
        for cls in _iter_class_and_subclasses(MLPClassifier):
            if not overrides(cls, "predict", "predict_proba"):
                mlp_alias = alias_by_class[neural_network.MLPClassifier]
                alias_by_class.setdefault(cls, mlp_alias)

    def _build_graph(self, operator: Skl2onnxObject) -> tuple[Graph, Tensor]:
        """Return a new graph of one estimator alone, and the tensor of its result.

        ``operator`` is skl2onnx's record of that estimator and of its inputs.
        """
        estimator = operator.raw_operator
        inputs = _read_inputs(operator)
        graph = Graph(inputs, example_lengths={})
        x = inputs[0] if len(inputs) == 1 else graph.join(inputs)
        outputs = list(self._emit_model(graph, estimator, x).values())
        is_text = [output.dtype == TEXT for output in outputs]
        if any(is_text) and not all(is_text):
            raise cannot_export(
                type(estimator).__name__,
                "inside an ensemble, a step cannot pass on both text and numbers. "
                "Let it encode the text, or drop it.",
            )

        result = graph.as_tensor(outputs)
        if is_regressor(estimator) and len(result.shape) == 1:
            # In skl2onnx, a regressor with one target gives a column.
            result = graph.reshape_samples(result, (1,))
        # A fitted ColumnTransformer stores "passthrough" as a FunctionTransformer
        # without a function, whose columns must keep their dtype.
        is_identity = isinstance(estimator, FunctionTransformer) and not estimator.func
        if result.dtype == TEXT or is_identity:
            return graph, result
        # The steps around this one expect the precision that they gave it.
        if any(tensor.dtype == np.float64 for tensor in inputs):
            return graph, graph.cast(result, np.float64)
        return graph, graph.cast(result, np.float32)


def _read_inputs(operator: Skl2onnxObject) -> list[Tensor]:
    """Return a tensor for each input variable of one of skl2onnx's operators."""
    inputs = []
    for index, variable in enumerate(operator.inputs):
        # A variable that has no shape is taken for a table of unknown size.
        shape = list(variable.type.shape or [None, None])
        sample_shape = shape[1:]
        if sample_shape == [None]:
            sample_shape = [getattr(operator.raw_operator, "n_features_in_", None)]
        dtype = _DTYPE_BY_TYPE_NAME[type(variable.type).__name__]
        inputs.append(Tensor(f"input_{index}", dtype, (None, *sample_shape)))
    return inputs


def _iter_class_and_subclasses(*classes: type) -> Iterator[type]:
    """Yield each of the classes, followed by its subclasses at any depth."""
    for cls in classes:
        yield cls
        yield from _iter_class_and_subclasses(*cls.__subclasses__())
