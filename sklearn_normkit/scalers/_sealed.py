"""What is saved of a finished fit, in the place of a summary that holds values.

A quantile summary is a sample of the training data, which must not reach a file that
was only meant to hold a model.
"""

from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit._math.summary import Summary
from sklearn_normkit._saving import leaves_program


class Sealed(NamedTuple):
    """A summary that has kept only its weights, and so can take no more data."""

    weight: np.ndarray

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls(np.zeros(channels))

    def merge(self, other: "Sealed") -> "Sealed":
        raise _sealed_error("This scaler")


def holds_values(summary: Summary | None) -> bool:
    """Whether it is a summary of quantiles, whose knots are training values."""
    return hasattr(summary, "knots")


def to_save(summary: Summary, finished: bool) -> Summary:
    if finished and holds_values(summary) and leaves_program():
        return Sealed(summary.weight)
    return summary


def check_open(summary: Summary | None, owner: str) -> None:
    """Raise if the summary cannot be added to."""
    if isinstance(summary, Sealed):
        raise _sealed_error(f"This {owner}")


def _sealed_error(who: str) -> ValueError:
    return ValueError(
        f"{who} was pickled after fit or fit_batches, which saves the statistics "
        "without the training values that partial_fit and merge need. To go on after "
        "saving, or to merge pieces from other processes, fit with partial_fit."
    )
