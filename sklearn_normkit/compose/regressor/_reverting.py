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
from sklearn_normkit.scalers._scaling import check_is_affine
from sklearn_normkit.scopes import PerGroup


def copy_for_predictions(transformer: BaseEstimator, spread: bool) -> BaseEstimator:
    """Return a copy of a fitted target transformer whose inverse suits predictions.

    It hides no NaN behind ``fill_value``. For a ``spread``, such as a standard
    deviation, it also leaves the offsets out. What needs no change is not copied.
    """
    if transformer is None or isinstance(transformer, str):  # It is an idle step.
        return transformer
    if isinstance(transformer, FrozenEstimator):
        return copy_for_predictions(transformer.estimator, spread)
    if isinstance(transformer, Pipeline):
        pipeline = copy.copy(transformer)
        pipeline.steps = [
            (name, copy_for_predictions(step, spread))
            for name, step in transformer.steps
        ]
        return pipeline
    is_ours = isinstance(transformer, Transformer)
    if spread and (not is_ours or overrides(transformer, "inverse_transform")):
        return _copy_foreign_without_offsets(transformer)
    if isinstance(transformer, MultiInputHybrid):
        return _copy_hybrid(transformer, spread)
    if isinstance(transformer, PerGroup):
        return _copy_per_group(transformer, spread)
    if isinstance(transformer, Strategy):
        return _copy_strategy(transformer, spread)
    return transformer


def _copy_hybrid(hybrid: MultiInputHybrid, spread: bool) -> MultiInputHybrid:
    """Return a hybrid whose members all went through ``copy_for_predictions``."""
    plan = hybrid._fitted_state()
    if spread and plan.fixed:  # Each call would clone the original members again.
        raise ValueError(
            "return_std needs a hybrid that was fitted on targets. This one has "
            "fixed statistics, so pass it without FrozenEstimator."
        )
    plan = plan.replace_transformers(
        lambda group: copy_for_predictions(group.transformer, spread)
    )
    return hybrid._shallow_copy()._set_state(plan)


def _copy_per_group(scope: PerGroup, spread: bool) -> PerGroup:
    """Return the scope without ``fill_value``, and for a spread without offsets."""
    duplicate = scope._shallow_copy()
    strategy = clone(scope._resolved_strategy())
    duplicate.strategy = strategy.set_params(fill_value=None)
    if spread:
        check_is_affine(strategy._maps_before(), strategy._maps_after())
        duplicate._state = scope._fitted_state().without_offsets()
    return duplicate


def _copy_strategy(strategy: Strategy, spread: bool) -> Strategy:
    """Return the strategy without ``fill_value``, and for a spread without offsets."""
    if not spread and strategy.fill_value is None:
        return strategy
    duplicate = strategy._shallow_copy()
    duplicate.fill_value = None
    state = strategy._fitted_state()
    if spread and state.affine is not None:
        check_is_affine(strategy._maps_before(), strategy._maps_after())
        duplicate._set_state(state._replace(affine=state.affine.without_offsets()))
    return duplicate


def _copy_foreign_without_offsets(transformer: BaseEstimator) -> BaseEstimator:
    """Return one of scikit-learn's affine scalers with its shift switched off."""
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
