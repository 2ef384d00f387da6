"""The estimators inside a Pipeline, a search or a frozen estimator."""

from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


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
