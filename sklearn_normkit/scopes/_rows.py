"""The directions in which a map is applied, and the scaling that each one gets."""

from typing import Literal

from sklearn_normkit._math import Affine
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling

Direction = Literal["transform", "revert", "targets", "predictions", "spread"]
"""What is being scaled, and which way.

"transform" scales data, and "revert" undoes that. The others serve a regressor:
"targets" scales y, "predictions" undoes that, and "spread" undoes it for a standard
deviation. Those three never clip, fill or cast a value, or take one for padding.
"""


def scaling_of(strategy: Strategy, affine: Affine, direction: Direction) -> Scaling:
    """Build the scaling that applies a map in a direction, under a strategy's
    parameters. ``affine`` always leads from original to scaled units."""
    if direction in ("transform", "revert"):
        scaling = strategy._scaling_by(affine)
    else:
        if direction == "spread":
            # A shift of the data does not change its spread.
            affine = affine.linear()
        scaling = Scaling(
            affine, strategy.channel_axis, mask_value=None, fill_value=None, dtype=None
        )
    if direction in ("transform", "targets"):
        return scaling
    return scaling.inverse()
