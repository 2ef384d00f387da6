"""Target transformers, adjusted to bring predictions back to original units."""

from typing import Any

import numpy as np
from sklearn import preprocessing

from sklearn_normkit.compose._hybrid import MultiInputHybrid
from sklearn_normkit.scalers import StandardizeStrategy
from sklearn_normkit.scalers._base import Scaler

_DIVIDING = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MaxAbsScaler,
)


def reverter(transformer: Any, spread: bool, channel_axis: int = 1) -> Any:
    """A twin whose inverse hides no NaN prediction behind ``fill_value``. For a
    ``spread``, such as a standard deviation, it also leaves the offsets out."""
    if isinstance(transformer, MultiInputHybrid):
        axis = transformer.channel_axis
        return transformer._with_transformers(
            lambda group: reverter(group.transformer, spread, axis)
        )
    if isinstance(transformer, Scaler):
        scaler = transformer._copy()
        scaler.fill_value = None
        if spread:
            scaler._affine = scaler._affine.linear()
        return scaler
    if not spread:
        return transformer
    if isinstance(transformer, preprocessing.MinMaxScaler):
        slope = 1 / transformer.scale_
    elif isinstance(transformer, _DIVIDING):
        slope = transformer.scale_
    else:
        raise ValueError(
            "return_std needs an affine target transformer, and "
            f"{type(transformer).__name__} is not known to be one."
        )
    slope = np.ones(transformer.n_features_in_) if slope is None else slope
    return StandardizeStrategy.from_stats(0.0, slope, channel_axis=channel_axis)
