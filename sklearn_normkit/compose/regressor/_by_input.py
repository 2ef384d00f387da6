"""Targets whose scale depends on X: on its statistics, or on its key."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import names, several
from sklearn_normkit._inputs.container import as_array, recognize
from sklearn_normkit.compose._steps import channel_axis_of
from sklearn_normkit.scalers import StandardizeStrategy, Strategy
from sklearn_normkit.scopes import PerGroup, PerSample
from sklearn_normkit.scopes._keyed import take_apart
from sklearn_normkit.scopes._rows import Direction, scaling_of


def check_lender(transformer: BaseEstimator) -> None:
    """Raise unless an input transformer has statistics that y can take."""
    if not isinstance(transformer, Strategy | PerSample | PerGroup):
        raise ValueError(
            'With target_transformer="input", input_transformer must be a strategy, a '
            f"PerSample or a PerGroup, got {transformer!r}."
        )
    if overrides(transformer, "transform"):
        raise ValueError(
            f"{type(transformer).__name__} overrides transform, which "
            'target_transformer="input" cannot put y through.'
        )


def layout_of(transformer: BaseEstimator, y: Array) -> Strategy:
    """A scaler that says where y has its channels, and that it has no padding."""
    if several.kind_of(y):
        raise TypeError('With target_transformer="input", y must be one array.')
    axis = channel_axis_of(transformer) if np.ndim(y) > 2 else 1
    return StandardizeStrategy(channel_axis=axis)


def by_input(
    transformer: BaseEstimator,
    direction: Direction,
    y: Array,
    X: Array,
    mask: Array,
    channels: Array,
    target_mask: Array = None,
) -> Array:
    """y through the statistics that the fitted transformer scales X with."""
    y = as_array(y, "y")
    if isinstance(transformer, PerSample | PerGroup):
        return transformer._by(direction, y, target_mask, X, mask, channels)
    state, _ = transformer._fitted_scaling()
    scaling = scaling_of(transformer, state.affine, direction)
    if channels is not None and not state.pooled:
        schema = state.schema
        chosen = names.channel_indices(channels, schema.width, schema.feature_names)
        scaling = scaling.take(chosen)
    wanted, source = scaling.affine.table.shape[1], recognize(y, "y")
    if y.ndim <= 2:
        scaling = replace(scaling, channel_axis=None if wanted == 1 else 1)
    if scaling.channel_axis is not None:
        found = source.axes(scaling.channel_axis).width if y.ndim > 1 else 1
        if found != wanted:
            raise ValueError(
                f"y has {found} channels, but takes its statistics from {wanted} of X. "
                "List those that it holds in target_channels."
            )
    return scaling.apply(source, target_mask)


def beside_key(
    transformer: BaseEstimator, y: Array, mask: Array, X: Array, columns: Array
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """y and its mask as the transformer takes them, and the way back from its result.

    A ``PerGroup`` also gets the key of X, whose fitted ``columns`` name an array's.
    """
    if not isinstance(transformer, PerGroup):
        return y, mask, lambda result: result
    if several.kind_of(y):
        raise TypeError("With a PerGroup as target_transformer, y must be one array.")
    by, y = transformer.by, as_array(y, "y")
    name, flat = "target" if by == "y" else "y", y.ndim == 1
    inputs = {
        by: take_apart(X, by, None, columns).keys,
        name: y[:, None] if flat else y,
    }
    return inputs, mask, lambda result: result[name][:, 0] if flat else result[name]
