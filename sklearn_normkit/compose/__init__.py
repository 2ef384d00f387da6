"""Estimators made of others, and the scorer that keeps their masks."""

from sklearn_normkit.compose._hybrid import MultiInputHybrid
from sklearn_normkit.compose._regressor import NormalizedRegressor
from sklearn_normkit.compose._scorer import masked_scorer

__all__ = ["MultiInputHybrid", "NormalizedRegressor", "masked_scorer"]
