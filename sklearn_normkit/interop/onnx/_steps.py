"""Which nodes stand for which estimator, and how composite estimators join theirs."""

from collections.abc import Callable

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.estimator import Estimator, overrides
from sklearn_normkit._sklearn import input_columns
from sklearn_normkit.compose import MultiInputHybrid, NormalizedRegressor
from sklearn_normkit.compose._steps import is_all_ours, steps_of
from sklearn_normkit.interop.onnx import _foreign, _mlp, _scaler
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.sequences import Flatten, PadSequences

_MLPS = (neural_network.MLPClassifier, neural_network.MLPRegressor)

Convert = Callable[[Graph, BaseEstimator, Tensor], Tensor]


def check_exportable(model: BaseEstimator) -> None:
    """Raise for whatever no graph of one input tensor can do."""
    for step in steps_of(model):
        check_is_fitted(step)
        _check_transparent(step, "transform", "predict")
        if isinstance(step, PadSequences):
            raise cannot_export(
                step,
                "a graph takes no ragged input. Export the steps after it, as in "
                "pipeline[1:], and pad the sequences before you run the graph.",
            )
        if (isinstance(step, MultiInputHybrid) and step._fitted().keys is not None) or (
            isinstance(step, Flatten) and step._fitted().container is not None
        ):
            raise cannot_export(
                step,
                "it was fitted on several inputs, and the graph has one. Export the "
                "transformer of each input by itself.",
            )
        groups = step._fitted().groups if isinstance(step, MultiInputHybrid) else []
        masked = isinstance(step, Estimator) and step._fitted().schema.masked
        if masked or any(group.masked for group in groups):
            raise cannot_export(
                step,
                "it was fitted with a separate mask, which the graph has no input "
                "for. Mark the absent values with NaN or mask_value instead.",
            )
        inner = [group.transformer for group in groups]
        inner += [member for _, member, _ in _branches(step)]
        if isinstance(step, NormalizedRegressor):
            inner += [step.input_transformer_, step.regressor_]
        for part in inner:
            check_exportable(part)


def _check_transparent(step: BaseEstimator, *methods: str) -> None:
    for method in methods if isinstance(step, Estimator) else ():
        if overrides(step, method):
            raise cannot_export(
                step,
                f"it overrides {method}, which the graph would skip. Make that work a "
                "step of its own, in a Pipeline.",
            )


def outputs(graph: Graph, model: BaseEstimator, x: Tensor) -> dict[str, Tensor]:
    """What the model's last step gives, by name."""
    *first, last = list(steps_of(model)) or [None]
    for step in first:
        x = transform(graph, step, x)
    if isinstance(last, _MLPS):
        return _mlp.predict(graph, last, x)
    if isinstance(last, NormalizedRegressor):
        return {"variable": _predict_normalized(graph, last, x)}
    if hasattr(last, "predict"):
        return _foreign.convert(graph, last, x)
    return {"variable": transform(graph, last, x)}


def transform(graph: Graph, model: BaseEstimator, x: Tensor) -> Tensor:
    for step in steps_of(model):
        if isinstance(step, Strategy):
            x = _scaler.scale(graph, step, x)
        elif isinstance(step, MultiInputHybrid):
            x = _by_group(graph, step, x, _transform_member(step.channel_axis))
        elif isinstance(step, Flatten):
            for axis in range(1, len(x.shape)):
                graph.length(x, axis)
            x = graph.rows(x, (step.n_features_out_,))
        elif isinstance(step, FeatureUnion | ColumnTransformer):
            x = _side_by_side(graph, step, x)
        else:
            # A clusterer gives its labels first, and then what transform returns.
            *_, y = _foreign.convert(graph, step, x).values()
            dtype = np.float32 if x.dtype == np.float32 else np.float64
            x = graph.cast(y, dtype) if y.dtype.kind == "f" else y
    return x


def _predict_normalized(graph: Graph, model: NormalizedRegressor, x: Tensor) -> Tensor:
    x = _transform_member(1)(graph, model.input_transformer_, x)
    y = outputs(graph, model.regressor_, x)["variable"]
    transformer = model.target_transformer_
    if (
        flatten := model._fitted().flatten
    ) is not None:  # the channels are those of the N-D targets
        y = graph.rows(y, flatten._fitted().shapes[None])
    elif transformer is not None:
        y = graph.rows(y, (getattr(transformer, "n_features_in_", 1),))
    return _revert(graph, transformer, y)


def _revert(graph: Graph, transformer: BaseEstimator, y: Tensor) -> Tensor:
    for step in reversed(list(steps_of(transformer))):
        _check_transparent(step, "inverse_transform")
        if isinstance(step, Strategy):
            y = _scaler.scale(graph, step, y, revert=True)
        elif isinstance(step, MultiInputHybrid) and step._fitted().keys is None:
            y = _by_group(graph, step, y, _revert)
        else:
            raise cannot_export(
                step,
                "a prediction can be reverted only by this package's scalers, or by "
                "a hybrid of them over the columns of one target array.",
            )
    return y


def _by_group(
    graph: Graph, hybrid: BaseEstimator, x: Tensor, convert: Convert
) -> Tensor:
    """Convert each group's channels, and put the results back in their places."""
    if not hybrid._fitted().keeps_layout:
        raise cannot_export(
            hybrid, "it drops columns, or a member of it changes their number."
        )
    axis = hybrid.channel_axis % len(x.shape)
    parts, order = [], []
    for group in hybrid._fitted().groups:
        part = graph.take(x, group.where, axis)
        if group.active:
            part = convert(graph, group.transformer, part)._replace(shape=part.shape)
        parts.append(part)
        order += group.where
    joined = graph.concat(parts, axis, np.result_type(*(part.dtype for part in parts)))
    if order == sorted(order):
        return joined
    return graph.take(joined, np.argsort(order).tolist(), axis)


def _side_by_side(graph: Graph, step: BaseEstimator, x: Tensor) -> Tensor:
    """A FeatureUnion or a ColumnTransformer. skl2onnx cannot look into one that holds
    our transformers, nor find named columns in a single tensor."""
    parts = []
    for name, member, columns in _branches(step):
        part = transform(
            graph, member, x if columns is None else graph.take(x, columns, 1)
        )
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            part = graph.cast(part, np.result_type(part.dtype, weight))
            weighted = graph.op(
                "Mul", part.name, np.full(part.shape[1:], weight, part.dtype)
            )
            part = part._replace(name=weighted)
        parts.append(part)
    return graph.concat(parts, 1, np.result_type(*(part.dtype for part in parts)))


def _branches(step: BaseEstimator) -> list[tuple[str, BaseEstimator, list[int] | None]]:
    """The name, the member and the columns (None for all) of each that is in use."""
    found: list[tuple[str, BaseEstimator, list[int] | None]] = []
    if isinstance(step, FeatureUnion):
        found = [(name, member, None) for name, member in step.transformer_list]
    elif isinstance(step, ColumnTransformer):
        found = [
            (name, member, input_columns(step, name))
            for name, member, _ in step.transformers_
        ]
    return [branch for branch in found if branch[1] != "drop" and branch[2] != []]


def _transform_member(channel_axis: int) -> Convert:
    def convert(graph: Graph, member: BaseEstimator, x: Tensor) -> Tensor:
        ndim = len(x.shape)
        if ndim == 2 or is_all_ours(member):
            return transform(graph, member, x)
        # Another library's member gets a table of (positions, channels).
        axis = channel_axis % ndim
        order = [*range(axis), *range(axis + 1, ndim), axis]
        moved = graph.op("Transpose", x.name, perm=order)
        table = graph.op("Flatten", moved, axis=ndim - 1)
        y = transform(graph, member, Tensor(table, x.dtype, (None, x.shape[axis])))
        if y.shape[1:] not in ((None,), (x.shape[axis],)):
            raise cannot_export(member, "it changes the number of channels.")
        back = graph.op("Reshape", y.name, graph.op("Shape", moved), allowzero=1)
        back = graph.op("Transpose", back, perm=np.argsort(order).tolist())
        return Tensor(back, y.dtype, x.shape)

    return convert
