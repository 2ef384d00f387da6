"""The estimators inside a Pipeline, a search or a frozen estimator."""

from collections.abc import Iterator

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._base.transformer import Transformer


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


def other_axis(model: BaseEstimator, *allowed: int) -> int | None:
    """The ``channel_axis`` of one of our steps, if it is none of the allowed ones."""
    for step in steps_of(model):
        own = getattr(step, "channel_axis", None)
        if isinstance(step, Transformer) and is_integer(own) and own not in allowed:
            return own
    return None
