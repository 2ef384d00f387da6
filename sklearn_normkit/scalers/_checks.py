"""Later data and changed parameters, held to what a scaler has fitted."""

import numpy as np

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._inputs import names
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, count_kept
from sklearn_normkit._inputs.container import Container
from sklearn_normkit._inputs.containers.sample import OneSample
from sklearn_normkit.scalers._learning import Fitted


def check_against(
    state: Fitted,
    source: Container,
    axes: Axes,
    channel_axis: ChannelAxis,
    owner: str,
    method: str,
) -> np.ndarray | None:
    """Raise unless X has the fitted channels. If labels have moved them, return each
    one's number in the fit."""
    labels = source.labels
    if state.schema.has_data:  # fixed statistics have no names until then
        state.schema.check_home(source.like, owner, method)
        state.schema.check_labels(labels, owner, are_channels=not state.pooled)
    names.check_order(state.given_labels, labels)
    if state.given_labels:  # the index of a series, against the labels of a DataArray
        Schema(other_labels=state.given_labels).places_in(source, axes)
    places = state.schema.places_in(source, axes)
    check_channels(state, axes, channel_axis, owner)
    return places


def check_channels(
    state: Fitted, axes: Axes, channel_axis: ChannelAxis, owner: str
) -> None:
    hint = f" X has shape {axes.shape}, and channel_axis={channel_axis}."
    if state.fixed and state.schema.width == 1:
        hint += " To use one statistic for every channel, set channel_axis=None."
    state.schema.check_axes(axes, owner, hint)


def check_pooling(state: Fitted, channel_axis: ChannelAxis) -> None:
    if state.pooled != (channel_axis is None):
        kept = "one statistic for everything" if state.pooled else "one per channel"
        raise ValueError(
            f"channel_axis was changed to {channel_axis}, but the scaler was fitted to "
            f"keep {kept}. Call fit again."
        )


def check_choosable(source: Container, channel_axis: ChannelAxis) -> None:
    """Raise unless ``channels=`` can say which channels X holds."""
    if count_kept(channel_axis) > 1:
        raise ValueError(
            f"channels= picks along one axis, but channel_axis={channel_axis} keeps "
            "several. Invert all the channels."
        )
    if isinstance(source, OneSample):
        raise ValueError(
            f"channel_axis={channel_axis} lands on the first axis of X, but with "
            "channels= that axis must hold samples. For one, pass X[None]."
        )
