"""A map that is not affine, and a strategy that uses it: all that a new map takes."""

from dataclasses import dataclass

import numpy as np

from sklearn_normkit import StandardizeStrategy
from sklearn_normkit._math.elementwise import ElementwiseMap


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftLog(ElementwiseMap):
    """Nearly the identity below its knee, and a logarithm above it."""

    def forward(self, xp, x, knee):
        return knee * xp.asinh(x / knee)

    def inverse(self, xp, x, knee):
        return knee * xp.sinh(x / knee)


class Softened(StandardizeStrategy):
    """Standardizes, and then softens with one knee for all, or one for each channel."""

    knees = (2.0,)

    def _maps_after(self):
        return (SoftLog(parameters=np.array([self.knees])),)


class SoftenedByChannel(Softened):
    knees = (0.5, 2.0, 3.0)
