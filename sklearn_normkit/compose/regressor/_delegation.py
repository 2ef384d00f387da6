"""How the wrapped regressor is called, so that weights and masks reach all of it."""

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines.devices import Array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, Metadata
from sklearn_normkit.compose._steps import Call, calls_of, learns
from sklearn_normkit.compose._weights import (
    check_repeatable,
    declines,
    learns_once,
    minds_repeats,
    on_positive_rows,
    on_repeated_rows,
    repeated_rows,
    repeating_rows,
    unweighted,
    weights_error,
)
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.scalers import Strategy

_FRAMEWORK = ("sklearn.base", "sklearn.utils", "sklearn.callback")


def delegate(
    regressor: BaseEstimator, method: str, X: Array, y: Array, offered: Metadata
) -> Array:
    """Call "fit" or "partial_fit" in place; or "predict", which has a result."""
    for call in _calls(regressor, method, offered):
        weighs = WEIGHT in call.offered and "fit" in call.method
        result = _weighted(call, X, y) if weighs else call(X, y)
        X = result if call.has_result else X
    return X


def takes(regressor: BaseEstimator, method: str, name: str) -> bool:
    """Whether a mask of this name would reach some step of the regressor."""
    return any(
        _routing.arguments(call.step, call.method, call.offered)
        for call in _calls(regressor, method, {name: True})
    )


def wants_table(regressor: BaseEstimator) -> bool:
    """Whether the regressor's targets have at most two axes, as scikit-learn's do."""
    if isinstance(regressor, Pipeline):
        return wants_table(regressor.steps[-1][1])
    modules = [cls.__module__ for cls in type(regressor).__mro__]
    built_in = any(
        m.startswith("sklearn.") and not m.startswith(_FRAMEWORK) for m in modules
    )
    return built_in or bool(get_tags(regressor).target_tags.multi_output)


def _calls(regressor: BaseEstimator, method: str, offered: Metadata) -> list[Call]:
    """Without routing, no step can refuse a mask, so it goes only as far as X's
    entries surely keep their places."""
    if method != "partial_fit" and not offered.keys() & _routing.UNASKED:
        return [Call(regressor, method, offered)]
    calls, moved = [], False
    for call in calls_of(regressor, method, offered):
        share = {k: v for k, v in call.offered.items() if not (moved and k == "mask")}
        calls.append(call._replace(offered=share))
        moved |= call.has_result and not (_routing.is_on() or _keeps_places(call.step))
    return calls


def _keeps_places(step: BaseEstimator) -> bool:
    if isinstance(step, Transformer):
        if isinstance(step, MultiInputHybrid):
            members = [member for _, member, _ in step._triples()] + [step.remainder]
            return all(m == "passthrough" or _keeps_places(m) for m in members)
        return isinstance(step, Strategy) or not learns(step)
    one_to_one = getattr(step, "feature_names_out", None) == "one-to-one"
    return one_to_one or isinstance(step, OneToOneFeatureMixin)


def _weighted(call: Call, X: Array, y: Array) -> Array:
    """Make a fitting call. What takes no weights gets repeated rows; failing that, a
    transformer among the steps counts its rows alike, as in any Pipeline."""
    step, weight = call.step, call.offered[WEIGHT]
    if isinstance(step, StreamingTransformer):
        with repeating_rows():
            return call(X, y)
    lacking = list(unweighted(step))
    if not lacking or declines(step):
        return call(X, y)
    predictor = next((one for one in lacking if _predicts(one, call)), None)
    rows = repeated_rows(np.asarray(weight))
    if predictor is not None:
        who = f"{type(predictor).__name__}.fit"
        if rows is None:
            raise weights_error(who, repeats=True)
        check_repeatable([one for one in lacking if one is not predictor], who)
        return on_repeated_rows(Call.__call__, call, X, y, rows)
    if not call.has_result:
        return call(X, y)
    if all(map(learns_once, lacking)) or any(map(minds_repeats, lacking)):
        return on_positive_rows(Call.__call__, call, X, y)
    # A repeated row would be on both sides of a split inside the step.
    if rows is None or any(hasattr(one, "cv") for one in lacking) or _is_pairwise(step):
        return call(X, y)
    return on_repeated_rows(Call.__call__, call, X, y, rows)


def _predicts(estimator: BaseEstimator, call: Call) -> bool:
    """PLSRegression can transform too, but at the end it is there to predict."""
    is_last = not call.has_result and hasattr(estimator, "predict")
    return is_last or not hasattr(estimator, "transform")


def _is_pairwise(step: BaseEstimator) -> bool:
    return hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.pairwise
