"""The values of each channel, before and after a transformer, less the absent ones."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines.devices import detached, to_host
from sklearn_normkit._inputs import frames, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, nan_for_masked, recognize
from sklearn_normkit._inputs.names import brief
from sklearn_normkit._inputs.reading import read_batch
from sklearn_normkit._sklearn import check_feature_names_in
from sklearn_normkit.compose import MultiInputHybrid
from sklearn_normkit.compose._steps import first_step, steps_of
from sklearn_normkit.compose.hybrid._splitters import masks_by_input


class Channel(NamedTuple):
    name: str
    before: np.ndarray
    after: np.ndarray


def channels(transformer: Any, X: Any, mask: Any) -> Iterator[Channel]:
    if not hasattr(transformer, "transform"):
        raise TypeError(
            f"ChannelDisplay needs a transformer, got {type(transformer).__name__}. "
            "Of a Pipeline, pass the steps that scale, as in pipeline[:1]."
        )
    check_is_fitted(transformer)
    if recognize(X).lazy:
        raise TypeError("ChannelDisplay needs X in memory. Compute a sample of it.")
    steps = list(steps_of(transformer))
    for step in steps:
        _check_in_place(step)
    takes_mask = any(has_fit_parameter(step, "mask") for step in steps)
    options = {"mask": mask} if mask is not None and takes_mask else {}
    inputs = several.inputs_of(X)
    result = transformer.transform(_private(X), **options)
    if inputs is None:
        yield from _of_array(transformer, X, result, mask, 1)
        return
    results = several.inputs_of(result)
    if results is None:
        raise _reshaped(transformer, "several inputs", np.shape(result))
    hybrid = first_step(transformer)
    members = getattr(hybrid, "input_transformers_", {})
    axis = getattr(hybrid, "channel_axis", 1)
    masks = masks_by_input(mask, list(inputs))
    for key, value in inputs.items():
        member, keep = members.get(key), masks.get(key)
        found = list(_of_array(member, value, results[key], keep, axis))
        stem = key if isinstance(key, str) else f"input {key}"
        for channel in found:
            name = stem if len(found) == 1 else f"{stem}: {channel.name}"
            yield channel._replace(name=name)


def _private(X: Any) -> Any:
    """A copy, since a transformer with ``copy=False`` writes into its input."""
    if kind := several.kind_of(X):
        inputs = several.inputs_of(X) or {}
        return several.build(kind, {key: _private(x) for key, x in inputs.items()})
    return copy.deepcopy(detached(X))


def _of_array(
    transformer: Any, X: Any, result: Any, mask: Any, default_axis: int
) -> Iterator[Channel]:
    before, after = _numbers(X), _numbers(result)
    if after.shape != before.shape:
        raise _reshaped(transformer, before.shape, after.shape)
    axis = _setting(transformer, "channel_axis") if before.ndim > 2 else 1
    axis = Axes.of(before.shape, default_axis if axis is None else axis).columns
    padding = _setting(transformer, "mask_value")
    batch = read_batch(recognize(before), axis, padding, mask)
    block = batch.block((slice(None),) * before.ndim)
    present = ~np.isnan(block.values)
    if block.keep is not None:
        present &= block.keep
    after = after.reshape(present.shape)
    labels = frames.labels(X) or range(batch.channels)
    for at, label in enumerate(labels):
        shown = present[:, at]
        yield Channel(str(label), block.values[:, at][shown], after[:, at][shown])


def _numbers(X: Any) -> np.ndarray:
    """X on the host with two or more axes. Text and dates are absent, like NaN."""
    if frames.is_frame(X):
        columns = frames.wrapped(X).iter_columns()
        return np.column_stack([_column(column) for column in columns])
    if frames.is_series(X):
        return _column(nw.from_native(X, series_only=True))[:, None]
    if isinstance(X, np.ndarray) and X.dtype.kind in "USTMm":
        X = np.full(X.shape, np.nan)
    array = to_host(nan_for_masked(as_array(X)))
    return array[:, None] if array.ndim == 1 else array


def _column(column: Any) -> np.ndarray:
    try:
        return as_array(column.to_native())
    except (TypeError, ValueError):
        return np.full(len(column), np.nan)


def _check_in_place(step: Any) -> None:
    """Refuse a step that moves or mixes the columns, as its names for them show."""
    if isinstance(step, Transformer) or not hasattr(step, "get_feature_names_out"):
        return
    given = list(check_feature_names_in(step))
    if (found := list(step.get_feature_names_out())) != given:
        raise _reshaped(step, f"the columns {brief(given, 3)}", brief(found, 3))


def _setting(transformer: Any, name: str) -> Any:
    """The parameter, from the first step or member that has set it."""
    for step in steps_of(transformer):
        if (value := getattr(step, name, None)) is not None:
            return value
        for group in (
            step._fitted().groups if isinstance(step, MultiInputHybrid) else ()
        ):
            if (value := _setting(group.transformer, name)) is not None:
                return value
    return None


def _reshaped(transformer: Any, given: Any, found: Any) -> ValueError:
    return ValueError(
        f"{type(transformer).__name__} turned {given} into {found}, so its channels "
        "cannot be compared. Pass only the steps that keep each in its place."
    )
