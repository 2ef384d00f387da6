"""Our steps inside an estimator that skl2onnx converts, such as an ensemble."""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator, is_regressor
from sklearn.impute import SimpleImputer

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

Walk = Callable[[Graph, BaseEstimator, Value], Outputs]
"""Adds a model's nodes to a graph."""
Theirs = Any
"""One of skl2onnx's scopes, operators, containers or types."""

_ALIAS = "SklearnNormkit"
_TYPES: dict[np.dtype, str] = {
    np.dtype(np.float32): "FloatTensorType",
    np.dtype(np.float64): "DoubleTensorType",
    np.dtype(np.int64): "Int64TensorType",
    TEXT: "StringTensorType",
}


def tensor_type(skl2onnx: ModuleType, dtype: np.dtype, shape: object) -> Theirs:
    return getattr(skl2onnx.common.data_types, _TYPES[dtype])(shape)


class Converter:
    """Answers skl2onnx when it meets one of our steps, with a graph of that step."""

    def __init__(self, skl2onnx: ModuleType, walk: Walk) -> None:
        self._skl2onnx, self._walk = skl2onnx, walk
        # Its ensembles look a member's class up in this table, and in no argument.
        aliases = import_module("skl2onnx._supported_operators")
        known = aliases.sklearn_operator_name_map
        for cls in (*_family(Estimator), *_family(MLPRegressor)):
            if cls not in known:
                skl2onnx.update_registered_converter(
                    cls, _ALIAS, self.set_types, self.add_nodes
                )
        # An ensemble passes options to a classifier, which only skl2onnx's own takes.
        for cls in _family(MLPClassifier):
            if not overrides(cls, "predict", "predict_proba"):
                known.setdefault(cls, known[neural_network.MLPClassifier])
        self.overrides = {
            "custom_shape_calculators": {SimpleImputer: self.set_types},
            "custom_conversion_functions": {SimpleImputer: self.add_nodes},
        }

    def set_types(self, operator: Theirs) -> None:
        y = self._graph(operator)[1]
        kind = tensor_type(self._skl2onnx, y.dtype, [None, *y.shape[1:]])
        operator.outputs[0].set_type(kind)

    def add_nodes(self, scope: Theirs, operator: Theirs, container: Theirs) -> None:
        graph, y = self._graph(operator)
        model = graph.finish(_ALIAS, {"variable": y})
        prefix = scope.get_unique_operator_name(f"{PREFIX}member") + "_"
        inner = graph.onnx.compose.add_prefix_graph(model.graph, prefix)
        for constant in inner.initializer:
            container.initializers.append(constant)
        for outer, own in zip(operator.inputs, inner.input, strict=True):
            container.add_node("Identity", outer.full_name, own.name)
        container.nodes += inner.node
        container.add_node(
            "Identity", inner.output[0].name, operator.outputs[0].full_name
        )
        container.node_domain_version_pair_sets |= {
            (opset.domain, opset.version) for opset in model.opset_import
        }

    def _graph(self, operator: Theirs) -> tuple[Graph, Tensor]:
        step, dtypes = operator.raw_operator, {n: d for d, n in _TYPES.items()}
        inputs = []
        for at, given in enumerate(operator.inputs):
            shape = list(given.type.shape or [None, None])
            if shape[1:] == [None]:
                shape[1] = getattr(step, "n_features_in_", None)
            dtype = dtypes[type(given.type).__name__]
            inputs.append(Tensor(f"input_{at}", dtype, (None, *shape[1:])))
        graph = Graph(inputs, {})
        x = inputs[0] if len(inputs) == 1 else graph.join(inputs)
        parts = list(self._walk(graph, step, x).values())
        if len({part.dtype == TEXT for part in parts}) > 1:
            raise cannot_export(
                type(step).__name__,
                "inside an ensemble, a step cannot pass on both text and numbers. "
                "Let it encode the text, or drop it.",
            )
        y = graph.as_tensor(parts)
        if is_regressor(step) and len(y.shape) == 1:
            y = graph.reshape_samples(y, (1,))
        # The steps around it expect the precision that they gave it.
        double = any(part.dtype == np.float64 for part in inputs)
        number = np.float64 if double else np.float32
        return graph, y if y.dtype == TEXT else graph.cast(y, number)


def _family(cls: type) -> Iterator[type]:
    yield cls
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield from _family(child)
