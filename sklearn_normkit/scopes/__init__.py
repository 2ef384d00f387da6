"""The scopes, which scale each sample or each group by statistics of its own."""

from sklearn_normkit.scopes._per_group import PerGroup
from sklearn_normkit.scopes._per_sample import PerSample

__all__ = ["PerGroup", "PerSample"]
