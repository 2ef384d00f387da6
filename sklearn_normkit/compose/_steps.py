"""The estimators inside a Pipeline, a search or a frozen estimator, and their calls."""

from collections.abc import Iterator
from typing import NamedTuple

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit.compose._routing import (
    UNASKED,
    Metadata,
    all_in,
    call,
    is_on,
    requests_for,
)
from sklearn_normkit.scopes import PerSample


def steps_of(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """The estimators that the data pass through, in order."""
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from steps_of(step)
    elif isinstance(model, FrozenEstimator):
        yield from steps_of(model.estimator)
    elif hasattr(model, "best_estimator_"):
        yield from steps_of(model.best_estimator_)
    elif model is not None and not isinstance(model, str):  # else "passthrough"
        yield model


def first_step(model: BaseEstimator) -> BaseEstimator:
    """The estimator that gets the data as they are; None if there is none."""
    return next(steps_of(model), None)


def is_all_ours(model: BaseEstimator) -> bool:
    """Whether every step is of this package, so that N-D data can pass whole."""
    return all(isinstance(step, Transformer) for step in steps_of(model))


def strategy_of(step: BaseEstimator) -> BaseEstimator:
    """The strategy that a scope applies, None for its default; or else the step."""
    return getattr(step, "strategy", step) if isinstance(step, Transformer) else step


def requires_mask(model: BaseEstimator) -> bool:
    """False if a strategy among the steps says that a call needs no mask."""
    strategies = map(strategy_of, steps_of(model))
    return all(getattr(strategy, "require_mask", True) for strategy in strategies)


def takes_series(model: BaseEstimator) -> bool:
    """Whether it holds a ``PerSample``, to which a table's columns are time."""
    return any(isinstance(part, PerSample) for part in all_in(model))


def channel_axis_of(step: BaseEstimator) -> ChannelAxis:
    """That of one of our steps; None if it has none, or is not ours."""
    if not isinstance(step, Transformer):
        return None
    strategy = strategy_of(step)
    return 1 if strategy is None else getattr(strategy, "channel_axis", None)


def other_axis(model: BaseEstimator, *allowed: int) -> ChannelAxis:
    """The ``channel_axis`` of one of our steps, if it keeps no allowed axis."""
    for step in steps_of(model):
        own = channel_axis_of(step)
        kept = own if isinstance(own, tuple) else (own,)
        if own is not None and not any(axis in allowed for axis in kept):
            return own
    return None


def learns(step: BaseEstimator) -> bool:
    """Whether fitting changes what it does. If not, it treats each row by itself."""
    if isinstance(step, FrozenEstimator):
        return False
    return not hasattr(step, "__sklearn_tags__") or bool(get_tags(step).requires_fit)


def learners(model: BaseEstimator) -> list[BaseEstimator]:
    """The steps that learn. Only a plain Pipeline is looked into."""
    return [step for step, _ in _opened(model, {}) if learns(step)]


def own_learners(model: BaseEstimator) -> list[BaseEstimator]:
    """Those of the steps that learn which are this package's, and stream."""
    return [step for step in learners(model) if isinstance(step, StreamingTransformer)]


def lacking(model: BaseEstimator, method: str) -> BaseEstimator:
    """The estimator that keeps a part from having this method; None if it has it."""
    if method == "inverse_transform":
        steps = [step for step, _ in _opened(model, {})]
    elif isinstance(model, FrozenEstimator) and method == "merge":
        steps = [model.estimator]
    elif len(steps := learners(model)) > 1:  # the second would see a drifting scale
        return model
    return next((step for step in steps if not hasattr(step, method)), None)


class Call(NamedTuple):
    """A method of one step, and the metadata that is on offer to it."""

    step: BaseEstimator
    method: str
    offered: Metadata

    @property
    def has_result(self) -> bool:
        return self.method not in ("fit", "partial_fit")

    def __call__(self, X: Array, y: Array) -> Array:
        data = (X, y) if "fit" in self.method else (X,)
        return call(self.step, self.method, data, self.offered)


def calls_of(model: BaseEstimator, method: str, offered: Metadata) -> list[Call]:
    """What ``model.method`` comes to, step by step. A Pipeline passes no weights or
    masks on unless every request is set, and cannot stream."""
    if "fit" not in method and not is_on() and type(model) is Pipeline:
        # Further keywords are the last step's, as in Pipeline.predict.
        shared = {name: offered[name] for name in UNASKED if name in offered}
        steps = list(_opened(model, shared))
        steps[-1:] = [(step, offered) for step, _ in steps[-1:]]
    else:
        steps = list(_opened(model, offered))
    if method == "inverse_transform":
        return [Call(step, method, share) for step, share in reversed(steps)]
    calls: list[Call] = []
    for at, (step, share) in enumerate(steps, 1):
        last = at == len(steps)
        if "fit" not in method or (not last and isinstance(step, FrozenEstimator)):
            names = [method if last else "transform"]
        elif method == "partial_fit" and learns(step):
            return [*calls, Call(step, method, share)]
        elif last and method != "fit_transform":
            names = ["fit"]
        elif hasattr(step, "fit_transform") and not isinstance(step, FrozenEstimator):
            names = ["fit_transform"]
        else:
            names = ["fit", "transform"]
        for name in names:
            if isinstance(step, FrozenEstimator):
                calls += [] if name == "fit" else calls_of(step.estimator, name, share)
            else:
                calls.append(Call(step, name, share))
    return calls


def _opened(
    model: BaseEstimator, offered: Metadata
) -> Iterator[tuple[BaseEstimator, Metadata]]:
    """Each step with its metadata. Without routing, ``step__name`` addresses one."""
    if model is None or isinstance(model, str):
        return
    if type(model) is not Pipeline or _transforms_metadata(model, offered):
        yield model, offered
        return
    shares = {name: dict(offered) for name, _ in model.steps}
    for key in () if is_on() else offered.keys() - UNASKED:
        name, _, own = key.partition("__")
        if not own or name not in shares:
            raise ValueError(
                f"A Pipeline takes {key!r} only as 'step__{key}', for one of its steps "
                f"{list(shares)}; or by request, with metadata routing on."
            )
        for share in shares.values():
            del share[key]
        shares[name][own] = offered[key]
    for name, step in model.steps:
        yield from _opened(step, shares[name])


def _transforms_metadata(pipeline: Pipeline, offered: Metadata) -> bool:
    """Which only it can do. From scikit-learn 1.10 on, each would transform X_val."""
    names = set(pipeline.transform_input or ())
    if names != {"X_val"}:
        return bool(names)
    return is_on() and bool(offered.keys() & {*names, *requests_for(pipeline, "X_val")})
