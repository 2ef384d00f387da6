"""Target transformers, adjusted to bring predictions back to original units."""

import copy
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_normkit.compose._hybrid import MultiInputHybrid
from sklearn_normkit.scalers._strategy import Scaler


def reverter(transformer: Any, spread: bool) -> Any:
    """A twin whose inverse hides no NaN prediction behind ``fill_value``. For a
    ``spread``, such as a standard deviation, it also leaves the offsets out."""
    if transformer is None or isinstance(transformer, str):  # a Pipeline's idle step
        return transformer
    if isinstance(transformer, FrozenEstimator):
        return reverter(transformer.estimator, spread)
    if isinstance(transformer, Pipeline):
        pipeline = copy.copy(transformer)
        pipeline.steps = [(n, reverter(step, spread)) for n, step in transformer.steps]
        return pipeline
    if isinstance(transformer, MultiInputHybrid):
        if spread and not transformer._has_data:  # each call would clone its members
            raise ValueError(
                "return_std needs a hybrid that was fitted on targets. This one has "
                "fixed statistics, so pass it without FrozenEstimator."
            )
        return transformer._with_transformers(
            lambda group: reverter(group.transformer, spread)
        )
    if isinstance(transformer, Scaler):
        scaler = transformer._copy()
        scaler.fill_value = None
        if spread:
            scaler._affine = scaler._affine.linear()
        return scaler
    return _without_offsets(transformer) if spread else transformer


def _without_offsets(transformer: Any) -> Any:
    scaler = copy.copy(transformer)
    if isinstance(scaler, preprocessing.StandardScaler):
        scaler.with_mean = False
    elif isinstance(scaler, preprocessing.RobustScaler):
        scaler.with_centering = False
    elif isinstance(scaler, preprocessing.MinMaxScaler):
        scaler.min_ = np.zeros(scaler.n_features_in_)
    elif not isinstance(scaler, preprocessing.MaxAbsScaler):
        raise ValueError(
            "return_std needs an affine target transformer, and "
            f"{type(scaler).__name__} is not known to be one."
        )
    return scaler
