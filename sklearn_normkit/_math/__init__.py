"""Small immutable values: summaries of data, and the maps that scale it."""

from sklearn_normkit._math.affine import Affine, Interval
from sklearn_normkit._math.extrema import Extrema
from sklearn_normkit._math.moments import Moments

__all__ = ["Affine", "Extrema", "Interval", "Moments"]
