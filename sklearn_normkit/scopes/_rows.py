"""An array as the scopes see it, with its samples first and its channels second."""

from typing import Literal

from sklearn_normkit._math import Affine
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling

Direction = Literal["transform", "revert", "targets", "predictions", "spread"]
"""The last three are a regressor's: what it is taught, what it answers, and how sure it
is. They are never clipped, filled, cast or taken for padding."""


def scaling_of(strategy: Strategy, affine: Affine, direction: Direction) -> Scaling:
    """What a strategy's parameters make of a map."""
    if direction in ("transform", "revert"):
        scaling = strategy._scaling_by(affine)
    else:
        affine = affine.linear() if direction == "spread" else affine
        scaling = Scaling(affine, strategy.channel_axis, None, None, None)
    return scaling if direction in ("transform", "targets") else scaling.inverse()
