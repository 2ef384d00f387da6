"""Target transformers, adjusted to bring predictions back to original units."""

import copy

import numpy as np
from sklearn import clone, preprocessing
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scopes import PerGroup


def reverter(transformer: BaseEstimator, spread: bool) -> BaseEstimator:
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
    ours = isinstance(transformer, Transformer)
    if spread and (not ours or overrides(transformer, "inverse_transform")):
        return _without_offsets(transformer)
    if isinstance(transformer, MultiInputHybrid):
        plan = transformer._fitted_state()
        if spread and plan.fixed:  # each call would clone its members
            raise ValueError(
                "return_std needs a hybrid that was fitted on targets. This one has "
                "fixed statistics, so pass it without FrozenEstimator."
            )
        plan = plan.replace_transformers(
            lambda group: reverter(group.transformer, spread)
        )
        return transformer._shallow_copy()._set_state(plan)
    if isinstance(transformer, PerGroup):
        scope, groups = transformer._shallow_copy(), transformer._fitted_state()
        scope.strategy = clone(transformer._resolved_strategy()).set_params(
            fill_value=None
        )
        scope._state = groups.linear() if spread else groups
        return scope
    if isinstance(transformer, Strategy) and (
        spread or transformer.fill_value is not None
    ):
        scaler, state = transformer._shallow_copy(), transformer._fitted_state()
        scaler.fill_value = None
        if spread and state.affine is not None:
            scaler._set_state(state._replace(affine=state.affine.without_offsets()))
        return scaler
    return transformer


def _without_offsets(transformer: BaseEstimator) -> BaseEstimator:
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
