"""Which nodes stand for which estimator, and how composite estimators join theirs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from sklearn_normkit._base.estimator import Estimator
from sklearn_normkit.compose import MultiInputHybrid, NormalizedRegressor
from sklearn_normkit.compose._steps import is_all_ours, steps_of
from sklearn_normkit.interop.onnx import _foreign, _imputer, _mlp, _per_sample, _scaler
from sklearn_normkit.interop.onnx._graph import (
    Graph,
    Outputs,
    Tensor,
    Value,
    cannot_export,
    has_text,
)
from sklearn_normkit.interop.onnx._refusals import (
    MLPS,
    branches,
    check_exportable,
    check_transparent,
)
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scopes import PerSample
from sklearn_normkit.sequences import Flatten

Convert = Callable[[Graph, BaseEstimator, Value], Value]


def outputs(graph: Graph, model: BaseEstimator, x: Value) -> Outputs:
    """What the model's last step gives, by name."""
    *first, last = list(steps_of(model)) or [None]
    for step in first:
        x = _transform(graph, step, x)
    if isinstance(last, MLPS):
        return _mlp.predict(graph, last, graph.tensor(x))
    if isinstance(last, NormalizedRegressor):
        return {"variable": _predict_normalized(graph, last, x)}
    if last is not None and (
        hasattr(last, "predict") or not hasattr(last, "transform")
    ):
        found = _foreign.convert(graph, last, x, _member_outputs)
        return {"variable": next(iter(found.values()))} if is_regressor(last) else found
    y = _transform(graph, last, x)
    if isinstance(y, list) and has_text(y):
        return {f"variable_{at}": column for at, column in enumerate(y)}
    return {"variable": graph.tensor(y)}


def _member_outputs(graph: Graph, step: BaseEstimator, x: Value) -> Outputs:
    """Those of a step that skl2onnx has come across, and that is new to us."""
    check_exportable(step)
    return outputs(graph, step, x)


def _transform(graph: Graph, model: BaseEstimator, x: Value) -> Value:
    for step in steps_of(model):
        if isinstance(step, Strategy):
            x = _scaler.scale(graph, step, graph.tensor(x))
        elif isinstance(step, PerSample):
            x = _per_sample.scale(graph, step, graph.tensor(x))
        elif isinstance(step, MultiInputHybrid):
            convert = partial(_transform_member, channel_axis=step.channel_axis)
            x = _by_group(graph, step, x, convert)
        elif isinstance(step, Flatten):
            x = graph.tensor(x)
            for axis in range(1, len(x.shape)):
                graph.length(x, axis)
            x = graph.rows(x, (step.n_features_out_,))
        elif isinstance(step, FeatureUnion | ColumnTransformer):
            x = _side_by_side(graph, step, x)
        elif type(step) is SimpleImputer:
            x = _imputer.impute(graph, step, x)
        elif type(step) is not FunctionTransformer or step.func is not None:
            x = _transform_foreign(graph, step, x)
    return x


def _transform_foreign(graph: Graph, step: BaseEstimator, x: Value) -> Tensor:
    if isinstance(step, Estimator):
        raise cannot_export(step, "it has no ONNX form.")
    if is_classifier(step) or is_regressor(step):
        raise cannot_export(step, "skl2onnx converts its predict, not its transform.")
    # A clusterer gives its labels first, and then what transform returns.
    *_, y = _foreign.convert(graph, step, x, _member_outputs).values()
    single = all(
        part.dtype == np.float32 for part in (x if isinstance(x, list) else [x])
    )
    dtype = np.float32 if single else np.float64
    return graph.cast(y, dtype) if y.dtype.kind == "f" else y


def _predict_normalized(graph: Graph, model: NormalizedRegressor, x: Value) -> Tensor:
    x = _transform_member(graph, model.input_transformer_, x, channel_axis=1)
    y = next(iter(outputs(graph, model.regressor_, x).values()))
    transformer, flatten = model.target_transformer_, model._fitted().flatten
    if flatten is not None:  # the channels are those of the N-D targets
        y = graph.rows(y, flatten._fitted().shapes[None])
    elif transformer is not None:
        y = graph.rows(y, (getattr(transformer, "n_features_in_", 1),))
    return graph.tensor(_revert(graph, transformer, y))


def _revert(graph: Graph, transformer: BaseEstimator, y: Value) -> Value:
    for step in reversed(list(steps_of(transformer))):
        check_transparent(step, "inverse_transform")
        if isinstance(step, Strategy):
            y = _scaler.scale(graph, step, graph.tensor(y), revert=True)
        elif (
            isinstance(step, MultiInputHybrid)
            and step._fitted().keys is None
            and step._fitted().keeps_layout
        ):
            y = _by_group(graph, step, y, _revert)
        else:
            raise cannot_export(
                step,
                "a prediction can be reverted only by this package's strategies, or by "
                "a hybrid of them that keeps the columns of one target array.",
            )
    return y


def _by_group(
    graph: Graph, hybrid: MultiInputHybrid, x: Value, convert: Convert
) -> Value:
    """Convert each group's channels, and put the results in their places."""
    plan = hybrid._fitted()
    axis = 1 if isinstance(x, list) else hybrid.channel_axis % len(x.shape)
    parts: list[Value] = []
    order: list[int] = []
    for group, places in zip(plan.groups, plan.places, strict=True):
        if group.dropped:
            continue
        given = graph.take(x, group.where, axis)
        part = convert(graph, group.transformer, given)
        if not isinstance(part, list):  # whose lengths skl2onnx may not have known
            shape = list((given[0] if isinstance(given, list) else given).shape)
            shape[axis] = len(places)
            part = part._replace(shape=tuple(shape))
        parts.append(part)
        order += places
    joined = graph.beside(parts, axis)
    if order == sorted(order):
        return joined
    return graph.take(joined, np.argsort(order).tolist(), axis)


def _side_by_side(graph: Graph, step: BaseEstimator, x: Value) -> Value:
    """A FeatureUnion or a ColumnTransformer. Built here, each branch has its own
    precision, and named columns are found in a single tensor too."""
    parts = []
    for name, member, columns in branches(step):
        part = _transform(
            graph, member, x if columns is None else graph.take(x, columns)
        )
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            part = graph.tensor(part)
            part = graph.cast(part, np.result_type(part.dtype, weight))
            factor = np.full(graph.length(part, 1) or 1, weight, part.dtype)
            part = part._replace(name=graph.op("Mul", part.name, factor))
        parts.append(part)
    return graph.beside(parts)


def _transform_member(
    graph: Graph, member: BaseEstimator, x: Value, channel_axis: int
) -> Value:
    if isinstance(x, list) or len(x.shape) == 2 or is_all_ours(member):
        return _transform(graph, member, x)
    # Another library's member gets a table of (positions, channels).
    ndim = len(x.shape)
    axis = channel_axis % ndim
    order = [*range(axis), *range(axis + 1, ndim), axis]
    moved = graph.op("Transpose", x.name, perm=order)
    flat = graph.op("Flatten", moved, axis=ndim - 1)
    table = Tensor(flat, x.dtype, (None, x.shape[axis]))
    y = graph.tensor(_transform(graph, member, table))
    if y.shape[1:] not in ((None,), (x.shape[axis],)):
        raise cannot_export(member, "it changes the number of channels.")
    back = graph.op("Reshape", y.name, graph.op("Shape", moved), allowzero=1)
    back = graph.op("Transpose", back, perm=np.argsort(order).tolist())
    return Tensor(back, y.dtype, x.shape)
