"""Estimators made of others, and the scorer that keeps their masks."""

from sklearn_normkit.compose._scorer import masked_scorer
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.compose.regressor._regressor import NormalizedRegressor

__all__ = ["MultiInputHybrid", "NormalizedRegressor", "masked_scorer"]
