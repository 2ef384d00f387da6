"""Estimators that learn but take no weights, and rows repeated in their place."""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, all_in
from sklearn_normkit.compose._steps import learns

# Repeating may make this many times as many rows; or, of few, up to _FEW_ROWS.
_MOST_REPEATS = 100
_FEW_ROWS = 10_000


def unweighted(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """The estimators in it that would count every sample alike."""
    if not learns(model):
        return
    if isinstance(model, StreamingTransformer):
        parts = model._templates()
    elif isinstance(model, Transformer) or has_fit_parameter(model, WEIGHT):
        parts = []  # Flatten and its like learn only shapes
    elif _routing.is_router(model):
        parts = _routing.parts_in(model)
        if isinstance(model, TransformedTargetRegressor) and model.transformer:
            yield from filter(learns, [model.transformer])
    else:
        parts = []
        if not _routing.takes(model, "fit", WEIGHT):
            yield model
    for part in parts:
        yield from unweighted(part)


def declines(model: BaseEstimator) -> bool:
    """Whether something in it has asked for no weights, or for others. Repeated or
    missing rows would weigh on it all the same."""
    return bool(_routing.requests_for(model, WEIGHT, "fit", "partial_fit") - {True})


def must_lose_weightless(regressor: BaseEstimator, *others: BaseEstimator) -> bool:
    """Whether rows of weight 0 could do harm in one of these parts, and all can do
    without them."""
    parts = [part for part in (regressor, *others) if part is not None]
    harm = any(next(unweighted(part), None) is not None for part in parts)
    harm = harm or any(not learns(step) for part in parts for step in all_in(part))
    numbered = any(map(_counts_on_rows, all_in(regressor)))
    return harm and not numbered and not any(map(declines, parts))


def _counts_on_rows(model: BaseEstimator) -> bool:
    """Whether it was given row numbers, or gets a column for each row."""
    tagged = hasattr(model, "__sklearn_tags__")
    return (tagged and get_tags(model).input_tags.pairwise) or isinstance(
        getattr(model, "cv", None), Iterable | PredefinedSplit
    )


def repeated_rows(weight: np.ndarray) -> np.ndarray | None:
    """Each row as often as its weight says; None if those are no modest counts."""
    most = max(_MOST_REPEATS * len(weight), _FEW_ROWS)
    if (weight % 1).any() or weight.sum(dtype=np.float64) > most:
        return None
    return np.repeat(np.arange(len(weight)), weight.astype(np.intp))


def weights_error(who: str, repeats: bool) -> ValueError:
    """``repeats`` says whether other weights would have been turned into rows."""
    way_out = (
        f"Whole weights that add up to at most {_MOST_REPEATS} times the number of "
        f"rows (or to {_FEW_ROWS:,}) would repeat its rows instead."
        if repeats
        else "To weigh only the other parts, turn metadata routing on, and have them "
        "request the weights under an alias."
    )
    return ValueError(
        f"sample_weight was given, but {who} takes none, and would count every sample "
        f"alike. {way_out}"
    )
