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
from sklearn_normkit.compose._samples import take_metadata, take_samples
from sklearn_normkit.compose._steps import Call, calls_of, learns
from sklearn_normkit.compose._weights import (
    declines,
    repeated_rows,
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
    lacking = list(unweighted(step))
    predictor = next((one for one in lacking if not hasattr(one, "transform")), None)
    if not lacking or declines(step):
        return call(X, y)
    rows = repeated_rows(np.asarray(weight))
    if predictor is not None and rows is None:
        raise weights_error(f"{type(predictor).__name__}.fit", repeats=True)
    # A repeated row would be on both sides of a split inside a search or an encoder.
    splits = not call.has_result or any(hasattr(one, "cv") for one in lacking)
    if predictor is None and (rows is None or splits or _is_pairwise(step)):
        if isinstance(step, StreamingTransformer):  # a hybrid would refuse the weights
            raise weights_error(f"{type(lacking[0]).__name__}.fit", repeats=True)
        return call(X, y)
    rest = {name: value for name, value in call.offered.items() if name != WEIGHT}
    method = "fit" if call.has_result else call.method
    Call(step, method, take_metadata(rest, rows, len(weight)))(
        *(take_samples(data, rows, len(weight)) for data in (X, y))
    )
    if not call.has_result:
        return None
    if not _routing.is_on():
        rest = {name: rest[name] for name in rest.keys() & _routing.UNASKED}
    return Call(step, "transform", rest)(X, y)


def _is_pairwise(step: BaseEstimator) -> bool:
    return hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.pairwise
