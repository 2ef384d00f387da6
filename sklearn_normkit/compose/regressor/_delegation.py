"""Call the wrapped regressor so that weights and masks reach each of its steps."""

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines.devices import Array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, Metadata
from sklearn_normkit.compose._steps import Call, iter_steps, learns, plan_calls
from sklearn_normkit.compose._weights import (
    allow_repeated_rows,
    check_repeatable,
    declines_weights,
    find_unweighted,
    fit_on_positive_rows,
    fit_on_repeated_rows,
    is_harmed_by_repeats,
    is_pairwise,
    learns_from_each_row_once,
    repeat_row_indices,
    weights_error,
)
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.scalers import Strategy

# Any estimator may inherit from these, so that does not make it scikit-learn's.
_BASE_CLASS_MODULES = ("sklearn.base", "sklearn.utils", "sklearn.callback")


def call_regressor(
    regressor: BaseEstimator, method: str, X: Array, y: Array, metadata: Metadata
) -> Array:
    """Call "fit", "partial_fit" or "predict", step by step if there is a Pipeline.

    Fitting changes the regressor in place. Only the result of "predict" has a meaning.
    """
    for call in _plan_regressor_calls(regressor, method, metadata):
        if WEIGHT in call.metadata and "fit" in call.method:
            result = _fit_step_with_weights(call, X, y)
        else:
            result = call(X, y)
        if call.has_result:
            X = result
    return X


def accepts_mask(regressor: BaseEstimator, method: str, name: str) -> bool:
    """Whether a mask of this ``name`` would reach any step, in a call of ``method``."""
    calls = _plan_regressor_calls(regressor, method, {name: True})
    return any(
        _routing.select_metadata(call.step, call.method, call.metadata)
        for call in calls
    )


def flag_steps_given_mask(regressor: BaseEstimator) -> list[bool]:
    """Return whether ``predict`` hands its mask to each step of the fitted regressor.

    The flags are in the order of ``iter_steps``.
    """
    flags = []
    for call in _plan_regressor_calls(regressor, "predict", {"mask": True}):
        keywords = _routing.select_metadata(call.step, call.method, call.metadata)
        # A search is one call, but may hold several steps.
        flags += [bool(keywords) for _ in iter_steps(call.step)]
    return flags


def needs_flat_targets(regressor: BaseEstimator) -> bool:
    """Whether the regressor takes only targets of at most two axes.

    That holds for scikit-learn's regressors, and for any tagged ``multi_output``.
    """
    if isinstance(regressor, Pipeline):
        _, last_step = regressor.steps[-1]
        return needs_flat_targets(last_step)
    for base in type(regressor).__mro__:
        module = base.__module__
        if module.startswith("sklearn.") and not module.startswith(_BASE_CLASS_MODULES):
            return True
    return bool(get_tags(regressor).target_tags.multi_output)


def _plan_regressor_calls(
    regressor: BaseEstimator, method: str, metadata: Metadata
) -> list[Call]:
    """Return the calls on the regressor's steps that together carry out ``method``.

    Without routing, no step can refuse the mask. So it is withheld from the steps that
    follow one which may move the entries of X.
    """
    has_weights_or_masks = bool(metadata.keys() & _routing.WEIGHT_AND_MASKS)
    if method != "partial_fit" and not has_weights_or_masks:
        return [Call(regressor, method, metadata)]  # A Pipeline can do this by itself.
    calls = []
    mask_is_stale = False
    for call in plan_calls(regressor, method, metadata):
        step_metadata = dict(call.metadata)
        if mask_is_stale:
            step_metadata.pop("mask", None)
        calls.append(call._replace(metadata=step_metadata))
        if call.has_result and not _routing.is_on() and not _keeps_positions(call.step):
            mask_is_stale = True
    return calls


def _keeps_positions(step: BaseEstimator) -> bool:
    """Whether each entry of X is sure to keep its position in the step's output."""
    if isinstance(step, MultiInputHybrid):
        members = [member for _, member, _ in step._triples()] + [step.remainder]
        return all(
            member == "passthrough" or _keeps_positions(member) for member in members
        )
    if isinstance(step, Transformer):
        return isinstance(step, Strategy) or not learns(step)
    one_to_one = getattr(step, "feature_names_out", None) == "one-to-one"
    return one_to_one or isinstance(step, OneToOneFeatureMixin)


def _fit_step_with_weights(call: Call, X: Array, y: Array) -> Array:
    """Make a fitting call that has weights, on one step of the regressor.

    What takes no weights gets repeated rows. If rows cannot be repeated, that is an
    error for a predictor, while a transformer counts them alike, as in any Pipeline.
    """
    step = call.step
    if isinstance(step, StreamingTransformer):
        with allow_repeated_rows():
            return call(X, y)
    unweighted = list(find_unweighted(step))
    if not unweighted or declines_weights(step):
        return call(X, y)

    rows = repeat_row_indices(np.asarray(call.metadata[WEIGHT]))
    predictor = next(
        (inner for inner in unweighted if _acts_as_predictor(inner, call)), None
    )
    if predictor is not None:
        culprit = f"{type(predictor).__name__}.fit"
        if rows is None:
            raise weights_error(culprit, could_repeat=True)
        check_repeatable(
            [inner for inner in unweighted if inner is not predictor], culprit
        )
        return fit_on_repeated_rows(Call.__call__, call, X, y, rows)

    # From here on, only transformers lack weights.
    if not call.has_result:
        # The step may also hold a predictor, which must get the weights themselves.
        return call(X, y)
    if all(map(learns_from_each_row_once, unweighted)) or any(
        map(is_harmed_by_repeats, unweighted)
    ):
        return fit_on_positive_rows(Call.__call__, call, X, y)
    # A repeated row would be on both sides of a split inside the step.
    splits_rows = any(hasattr(inner, "cv") for inner in unweighted)
    if rows is None or splits_rows or is_pairwise(step):
        return call(X, y)
    return fit_on_repeated_rows(Call.__call__, call, X, y, rows)


def _acts_as_predictor(estimator: BaseEstimator, call: Call) -> bool:
    """Whether an estimator in the called step is there to predict, not to transform.

    One that can do both, such as PLSRegression, predicts if it is in the last step.
    """
    if not hasattr(estimator, "transform"):
        return True
    is_last_step = not call.has_result
    return is_last_step and hasattr(estimator, "predict")
