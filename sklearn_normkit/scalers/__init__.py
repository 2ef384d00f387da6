"""Per-channel scalers for masked N-D data."""

from sklearn_normkit.scalers._minmax import MinMaxStrategy
from sklearn_normkit.scalers._standardize import StandardizeStrategy

__all__ = ["MinMaxStrategy", "StandardizeStrategy"]
