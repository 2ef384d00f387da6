"""The values of each channel, before and after a transformer, less the absent ones."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines.devices import Array, detached, to_host
from sklearn_normkit._inputs import frames, multi_input
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import (
    as_array,
    as_container,
    fill_masked_with_nan,
)
from sklearn_normkit._inputs.labels import format_short_list
from sklearn_normkit._inputs.reading import read_batch
from sklearn_normkit._inputs.splitting import masks_by_input
from sklearn_normkit._plain_form import steps as plain_steps
from sklearn_normkit._plain_form.steps import Step
from sklearn_normkit._plain_form.walker import to_steps
from sklearn_normkit._sklearn import check_feature_names_in
from sklearn_normkit.compose._steps import first_step, iter_steps


class Channel(NamedTuple):
    name: str
    before: np.ndarray
    after: np.ndarray
    scaled: bool
    """False if it is text, or if every step passed it through."""


def channels(transformer: BaseEstimator, X: Array, mask: Array) -> list[Channel]:
    """Those that were scaled, which others could dwarf; all, if none was."""
    found = list(_every_channel(transformer, X, mask))
    if not found:
        raise ValueError(
            f"{type(transformer).__name__} drops or replaces every channel, so none "
            "can be compared."
        )
    return [channel for channel in found if channel.scaled] or found


def _every_channel(
    transformer: BaseEstimator, X: Array, mask: Array
) -> Iterator[Channel]:
    if not hasattr(transformer, "transform"):
        raise TypeError(
            f"ChannelDisplay needs a transformer, got {type(transformer).__name__}. "
            "Of a Pipeline, pass the steps that scale, as in pipeline[:1]."
        )
    check_is_fitted(transformer)
    if as_container(X).lazy:
        raise TypeError("ChannelDisplay needs X in memory. Compute a sample of it.")
    steps = list(iter_steps(transformer))
    for step in steps:
        _check_in_place(step)
    takes_mask = any(has_fit_parameter(step, "mask") for step in steps)
    options = {"mask": mask} if mask is not None and takes_mask else {}
    inputs = multi_input.unpack_inputs(X)
    result = transformer.transform(_private(X), **options)
    if inputs is None:
        yield from _of_array(transformer, X, result, mask, 1)
        return
    results = multi_input.unpack_inputs(result)
    if results is None:
        raise _reshaped(transformer, "several inputs", np.shape(result))
    hybrid = first_step(transformer)
    members = getattr(hybrid, "input_transformers_", {})
    axis = getattr(hybrid, "channel_axis", 1)
    masks = masks_by_input(mask, list(inputs))
    kept = [key for key in inputs if members.get(key) != "drop"]
    if len(kept) != len(results):
        raise _reshaped(transformer, f"{len(kept)} inputs", len(results))
    for key, result in zip(kept, results.values(), strict=True):
        member, value = members.get(key, transformer), inputs[key]
        if key in members and np.shape(result) != np.shape(value) and len(steps) == 1:
            continue  # an encoder's
        found = list(_of_array(member, value, result, masks.get(key), axis))
        stem = key if isinstance(key, str) else f"input {key}"
        for channel in found:
            name = stem if len(found) == 1 else f"{stem}: {channel.name}"
            yield channel._replace(name=name, scaled=channel.scaled or len(steps) > 1)


def _private(X: Array) -> Array:
    """A copy, since a transformer with ``copy=False`` writes into its input."""
    if kind := multi_input.collection_kind(X):
        inputs = multi_input.unpack_inputs(X) or {}
        return multi_input.pack_inputs(
            kind, {key: _private(x) for key, x in inputs.items()}
        )
    return copy.deepcopy(detached(X))


def _of_array(
    transformer: BaseEstimator, X: Array, result: Array, mask: Array, default_axis: int
) -> Iterator[Channel]:
    before, after = _numbers(X), _numbers(result)
    plain_form = to_steps(transformer, with_inverse=False)
    axis = _first_setting(plain_form, "channel_axis") if before.ndim > 2 else 1
    axis = Axes.from_shape(
        before.shape, default_axis if axis is None else axis
    ).column_axis
    labels = frames.unique_column_labels(X) or list(range(before.shape[axis]))
    places, width = _follow_channels(plain_form, labels)
    if after.shape != (*before.shape[:axis], width, *before.shape[axis + 1 :]):
        raise _reshaped(transformer, before.shape, after.shape)
    padding = _first_setting(plain_form, "mask_value")
    batch = read_batch(as_container(before), axis, padding, mask)
    block = batch.block((slice(None),) * before.ndim)
    present = ~np.isnan(block.values)
    if block.keep is not None:
        present &= block.keep
    after = after.reshape(len(present), width, *present.shape[2:])
    text = _text_in(X)
    for at, (place, scaled) in sorted(places.items()):
        shown = present[:, at]
        values = block.values[:, at][shown], after[:, place][shown]
        yield Channel(str(labels[at]), *values, scaled and at not in text)


class Destination(NamedTuple):
    """What becomes of one channel in a transformer's result."""

    position: int
    is_scaled: bool


def _follow_channels(
    step: Step, labels: Sequence[Hashable]
) -> tuple[dict[int, Destination], int]:
    """Return where each channel that lives on ends up, by its position among the
    ``labels``; and the number of channels in the result."""
    if isinstance(step, plain_steps.AsTable):
        return _follow_channels(step.step, labels)
    if isinstance(step, plain_steps.SplitChannels):
        return _follow_branches(step, labels)
    is_chain = isinstance(step, plain_steps.Chain)
    destinations = {
        channel: Destination(channel, is_scaled=not is_chain)
        for channel in range(len(labels))
    }
    if not is_chain:
        return destinations, len(labels)

    for child in step.children:
        moves, width = _follow_channels(child, labels)
        destinations = {
            channel: Destination(
                moves[position].position, is_scaled or moves[position].is_scaled
            )
            for channel, (position, is_scaled) in destinations.items()
            if position in moves
        }
        if isinstance(child, plain_steps.SplitChannels) or width != len(labels):
            labels = range(width)  # The names no longer say where a channel is.
    return destinations, len(labels)


def _follow_branches(
    step: plain_steps.SplitChannels, labels: Sequence[Hashable]
) -> tuple[dict[int, Destination], int]:
    """As ``_follow_channels``, for a hybrid, which finds named columns in any order."""
    position_of = {label: position for position, label in enumerate(labels)}
    destinations = {}
    for branch in step.branches:
        if not branch.keeps_channels:  # An encoder's columns cannot be compared.
            continue
        moves, _ = _follow_channels(branch.step, range(len(branch.places)))
        for index, (position, is_scaled) in moves.items():
            fitted = branch.channels[index]
            channel = position_of.get(step.column_names[fitted], fitted)
            destinations[channel] = Destination(branch.places[position], is_scaled)
    return destinations, sum(len(branch.places) for branch in step.branches)


def _text_in(X: Array) -> set[int]:
    """The columns of a frame that are no numbers."""
    columns = frames.to_narwhals(X).iter_columns() if frames.is_frame(X) else ()
    return {at for at, column in enumerate(columns) if _column(column) is None}


def _numbers(X: Array) -> np.ndarray:
    """X on the host with two or more axes. Text and dates are absent, like NaN."""
    if frames.is_series(X):
        X = nw.from_native(X, series_only=True).to_frame().to_native()
    if frames.is_frame(X):
        columns, blank = (
            map(_column, frames.to_narwhals(X).iter_columns()),
            np.full(len(X), np.nan),
        )
        return np.column_stack([blank if each is None else each for each in columns])
    if isinstance(X, np.ndarray) and X.dtype.kind in "USTMm":
        X = np.full(X.shape, np.nan)
    array: np.ndarray = to_host(fill_masked_with_nan(as_array(X)))
    return array[:, None] if array.ndim == 1 else array


def _column(column: Array) -> Array:
    try:
        return as_array(column.to_native())
    except (TypeError, ValueError):
        return None


def _check_in_place(step: BaseEstimator) -> None:
    """Refuse a step that moves or mixes the columns, as its names for them show."""
    if isinstance(step, Transformer) or not hasattr(step, "get_feature_names_out"):
        return
    given = list(check_feature_names_in(step))
    if (found := list(step.get_feature_names_out())) != given:
        raise _reshaped(
            step,
            f"the columns {format_short_list(given, 3)}",
            format_short_list(found, 3),
        )


def _first_setting(root: Step, name: str) -> Array:
    """Return "channel_axis" or "mask_value" from the first step that has set it."""
    for step in plain_steps.all_steps(root):
        if isinstance(step, plain_steps.AsTable):  # Its axis is its composer's.
            continue
        value = getattr(getattr(step, "scaling", step), name, None)
        if value is not None:
            return value
    return None


def _reshaped(transformer: BaseEstimator, given: object, found: object) -> ValueError:
    return ValueError(
        f"{type(transformer).__name__} turned {given} into {found}, so its channels "
        "cannot be compared. Pass only the steps that keep each in its place."
    )
