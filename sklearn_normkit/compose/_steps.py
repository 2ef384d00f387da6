"""The estimators inside a Pipeline, a search or a frozen estimator."""

from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_normkit._base.estimator import Transformer, is_integer


def steps_of(model: Any) -> Iterator[Any]:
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


def first_step(model: Any) -> Any:
    """The estimator that gets the data as they are; None if there is none."""
    return next(steps_of(model), None)


def is_all_ours(model: Any) -> bool:
    """Whether every step is of this package, so that N-D data can pass whole."""
    return all(isinstance(step, Transformer) for step in steps_of(model))


def other_axis(model: Any, *allowed: int) -> int | None:
    """The ``channel_axis`` of one of our steps, if it is none of the allowed ones."""
    for step in steps_of(model):
        own = getattr(step, "channel_axis", None)
        ours = isinstance(step, Transformer) and is_integer(own)
        if ours and own not in allowed:
            return own
    return None
