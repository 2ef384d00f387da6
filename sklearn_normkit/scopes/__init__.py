"""Whose statistics scale the data: each sample's, or each group's."""

from sklearn_normkit.scopes._per_group import PerGroup
from sklearn_normkit.scopes._per_sample import PerSample

__all__ = ["PerGroup", "PerSample"]
