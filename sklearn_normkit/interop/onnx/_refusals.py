"""What no graph can do, found before anything is built."""

from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.estimator import Estimator, overrides
from sklearn_normkit._sklearn import input_columns
from sklearn_normkit.compose import MultiInputHybrid, NormalizedRegressor
from sklearn_normkit.compose._steps import requires_mask, steps_of
from sklearn_normkit.interop.onnx._graph import cannot_export
from sklearn_normkit.scopes import PerGroup
from sklearn_normkit.sequences import Flatten, PadSequences

MLPS = (neural_network.MLPClassifier, neural_network.MLPRegressor)
_BUILT_HERE = (Estimator, *MLPS, FeatureUnion, ColumnTransformer)


def check_exportable(model: BaseEstimator) -> None:
    """Raise for whatever no graph can do, in the model or in any part of it."""
    for step in steps_of(model):
        check_is_fitted(step)
        check_transparent(step, "transform", "predict", "predict_proba")
        if isinstance(step, PerGroup):
            raise cannot_export(
                step,
                "the graph cannot look up a group's statistics. Scale before you run "
                "it, and export the later steps, as in pipeline[1:].",
            )
        if isinstance(step, NormalizedRegressor) and step.target_transformer == "input":
            raise cannot_export(
                step,
                'with target_transformer="input", the graph would have to revert by '
                "the statistics of X. Export its regressor_ alone.",
            )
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
        state = step._state if isinstance(step, Estimator) else None
        masked = [group.transformer for group in groups if group.masked]
        if state is not None and state.schema.masked:
            is_regressor = isinstance(step, NormalizedRegressor)
            masked.append(step.input_transformer_ if is_regressor else step)
        if any(map(requires_mask, masked)):
            raise cannot_export(
                step,
                "it was fitted with a separate mask, which the graph has no input "
                "for. Mark the absent values with NaN or mask_value instead; or, if "
                "the graph will meet none, set require_mask=False.",
            )
        inner = [group.transformer for group in groups]
        inner += [member for _, member, _ in branches(step)]
        if isinstance(step, NormalizedRegressor):
            inner += [step.input_transformer_, step.regressor_]
        for part in inner:
            check_exportable(part)


def check_transparent(step: BaseEstimator, *methods: str) -> None:
    for method in methods if isinstance(step, _BUILT_HERE) else ():
        if overrides(step, method):
            raise cannot_export(
                step,
                f"it overrides {method}, which the graph would skip. Make that work a "
                "step of its own, in a Pipeline.",
            )


def branches(step: BaseEstimator) -> list[tuple[str, BaseEstimator, list[int] | None]]:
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
