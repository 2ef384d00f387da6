"""Targets whose scale depends on X: on its statistics, or on its key."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, frames, labels, masks, names, several
from sklearn_normkit._inputs.alignment import labels_along
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, recognize
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit.compose._steps import channel_axis_of, strategy_of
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
    """A scaler that says where y has its channels."""
    if several.kind_of(y):
        raise TypeError('With target_transformer="input", y must be one array.')
    axis = channel_axis_of(transformer) if np.ndim(y) > 2 else 1
    return StandardizeStrategy(channel_axis=axis)


def padding_in(
    y: Array, X: Array, transformer: BaseEstimator, channels: Array
) -> np.ndarray | None:
    """Where y holds the ``mask_value`` of the transformer of X, in all its channels."""
    mask_value = getattr(strategy_of(transformer), "mask_value", None)
    if mask_value is None:
        return None
    values = devices.to_host(as_array(y, "y"))
    if (padding := masks.padding_value(mask_value, values)) is None:
        return None
    kept: tuple[int, ...] = ()
    if values.ndim > 2:
        kept = Axes.of(values.shape, channel_axis_of(transformer)).all_kept
    elif values.ndim == 2 and _count_channels(X, transformer, channels) > 1:
        kept = (1,)
    padded = np.all(values == padding, axis=kept, keepdims=True)
    return np.broadcast_to(padded, values.shape)


def check_target_labels(
    y: Array, X: Array, transformer: BaseEstimator, channels: Array
) -> None:
    """Raise if y has labels of X's channels, but not those whose statistics it gets."""
    X, axis = _scaled_input(X, transformer), channel_axis_of(transformer)
    ndim, is_labelled = np.ndim(y), frames.is_frame(X) or is_data_array(X)
    if not (is_labelled and is_integer(axis) and ndim > 1):
        return
    if is_data_array(X) and is_data_array(y) and ndim == X.ndim:
        coordinates.check_unmoved(y.dims, X.dims, "y", "X")
    if isinstance(transformer, PerSample) and len(X.shape) == 2:  # its columns are time
        return
    known = labels_along(X, axis % len(X.shape))
    found = labels_along(y, axis % ndim if ndim > 2 else 1)
    if known is None or found is None:
        return
    known = list(known)
    if (
        isinstance(transformer, PerGroup)
        and len(X.shape) == 2
        and transformer.by in known
    ):
        known.remove(transformer.by)
    held = labels.positions(known, found)
    if labels.is_count(found) or (held < 0).all():
        return
    asked = (
        range(len(known))
        if channels is None
        else names.channel_indices(channels, len(known), known)
    )
    pairs = zip(held, asked, strict=False)
    if len(held) == len(asked) and any(at not in (-1, lent) for at, lent in pairs):
        raise ValueError(
            f"y has the labels {labels.brief(found)}, but would get the statistics of "
            f"{labels.brief(known[at] for at in asked)}. Reorder y, or list its "
            "channels in target_channels."
        )


def _scaled_input(X: Array, transformer: BaseEstimator) -> Array:
    """X; or, of a key and another input, the other."""
    if isinstance(transformer, PerGroup) and several.kind_of(X):
        return next(iter(take_apart(X, transformer.by, None).inputs.values()))
    return X


def _count_channels(X: Array, transformer: BaseEstimator, channels: Array) -> int:
    """How many channels y holds."""
    axis, source = (
        channel_axis_of(transformer),
        recognize(_scaled_input(X, transformer)),
    )
    if axis is None or source.ndim == 2:
        return 1
    return int(
        np.size(channels) if channels is not None else source.axes(axis).width or 1
    )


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
