"""Estimators that learn but take no weights.

An encoder of categories, or a transformer that learns from y, learns once from each row
of positive weight. Any other is refused; or, inside a regressor, gets repeated rows.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import several
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, all_in
from sklearn_normkit.compose._samples import join_samples, take_metadata, take_samples
from sklearn_normkit.compose._steps import Call, learns

# Repeating may make this many times as many rows; or, of few, up to _FEW_ROWS.
_MOST_REPEATS = 100
_FEW_ROWS = 10_000


Perform = Callable[[Call, Array, Array], Array]
"""Makes a call with X and y."""

_may_repeat = ContextVar("may_repeat", default=False)


@contextmanager
def repeating_rows(allowed: bool = True) -> Iterator[None]:
    """Within it, a step that takes no weights may get repeated rows, at any depth."""
    token = _may_repeat.set(allowed)
    try:
        yield
    finally:
        _may_repeat.reset(token)


def may_repeat_rows() -> bool:
    return _may_repeat.get()


def fit_with_weights(
    perform: Perform, call: Call, X: Array, y: Array, title: str
) -> Array:
    """Make a fitting call with weights that its step may not take."""
    step = call.step
    lacking = [] if isinstance(step, StreamingTransformer) else list(unweighted(step))
    other = next((one for one in lacking if not learns_once(one)), None)
    if other is None:
        if lacking and not declines(step):
            return on_positive_rows(perform, call, X, y)
        return perform(call, X, y)
    who, allowed = f"{type(other).__name__} in {title}", may_repeat_rows()
    allowed = allowed and not declines(step)
    rows = repeated_rows(devices.to_host(call.offered[WEIGHT])) if allowed else None
    if rows is None:
        raise weights_error(who, repeats=allowed)
    check_repeatable(lacking, who)
    return on_repeated_rows(perform, call, X, y, rows)


def on_positive_rows(perform: Perform, call: Call, X: Array, y: Array) -> Array:
    """The call on the rows that have weight. The others are only transformed."""
    counted = devices.to_host(call.offered[WEIGHT]) > 0
    if counted.all():
        return perform(call, X, y)
    kept, others = np.flatnonzero(counted), np.flatnonzero(~counted)
    result = _on_rows(perform, call, X, y, kept, len(counted))
    if not call.has_result:
        return None
    try:
        rest = _on_rows(perform, _transform_after(call), X, y, others, len(counted))
    except ValueError as error:
        error.add_note("It met that in rows of weight 0, which it does not learn from.")
        raise
    order = np.argsort(np.concatenate([kept, others]))
    return several.take_rows(join_samples(result, rest), order)


def on_repeated_rows(
    perform: Perform, call: Call, X: Array, y: Array, rows: np.ndarray
) -> Array:
    """Fit on these rows without weights, and transform X if a result is wanted."""
    rest = {name: value for name, value in call.offered.items() if name != WEIGHT}
    fit = Call(call.step, "fit" if call.has_result else call.method, rest)
    _on_rows(perform, fit, X, y, rows, len(call.offered[WEIGHT]))
    return perform(_transform_after(call), X, y) if call.has_result else None


def _on_rows(
    perform: Perform, call: Call, X: Array, y: Array, rows: np.ndarray, samples: int
) -> Array:
    call = call._replace(offered=take_metadata(call.offered, rows, samples))
    return perform(call, take_samples(X, rows, samples), take_samples(y, rows, samples))


def _transform_after(call: Call) -> Call:
    """Without routing, the keywords of a fit are not those of a transform."""
    names = call.offered.keys() - {WEIGHT}
    if not _routing.is_on():
        names &= set(_routing.UNASKED)
    return Call(call.step, "transform", {name: call.offered[name] for name in names})


def learns_once(step: BaseEstimator) -> bool:
    """Whether it is an encoder of categories, or a transformer that learns from y."""
    if not (hasattr(step, "transform") and hasattr(step, "__sklearn_tags__")):
        return False
    tags = get_tags(step)
    return bool(tags.input_tags.categorical or tags.target_tags.required)


def minds_repeats(step: BaseEstimator) -> bool:
    """Whether it must learn once, and repeated rows would change what it learns. They
    would leak y across the folds of a TargetEncoder, for one."""
    counts = any(
        getattr(step, name, None) for name in ("min_frequency", "max_categories")
    )
    return learns_once(step) and (counts or get_tags(step).target_tags.required)


def check_repeatable(lacking: list[BaseEstimator], who: str) -> None:
    """Raise if the rows that are repeated for ``who`` would harm a step beside it."""
    if (harmed := next(filter(minds_repeats, lacking), None)) is not None:
        raise ValueError(
            f"{who} takes no sample_weight, and would get repeated rows; but so would "
            f"{type(harmed).__name__} beside it, which must see each row once. Make "
            "them separate steps of a Pipeline, or groups of a MultiInputHybrid."
        )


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
    repeating = (
        f"Whole weights that add up to at most {_MOST_REPEATS} times the number of "
        f"rows (or to {_FEW_ROWS:,}) would repeat its rows instead. "
    )
    return ValueError(
        f"sample_weight was given, but {who} takes none, and would count every sample "
        f"alike. {repeating if repeats else ''}To withhold the weights from a "
        "transformer, turn metadata routing on, and wrap it as "
        "MultiInputHybrid(remainder=step).set_fit_request(sample_weight=False)."
    )
