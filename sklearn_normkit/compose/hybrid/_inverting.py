"""Undoes a hybrid's transform, of everything or of some chosen channels or inputs."""

import sys
from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.transformer import Names
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, multi_input, names
from sklearn_normkit._inputs.axes import Axes, count_axes_to_add
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.splitting import ColumnLabels, Splitter
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose.hybrid._applying import apply_members
from sklearn_normkit.compose.hybrid._groups import check_members_suit_split
from sklearn_normkit.compose.hybrid._layout import Job, make_inverse_jobs
from sklearn_normkit.compose.hybrid._matching import find_moved_columns
from sklearn_normkit.compose.hybrid._plan import Plan
from sklearn_normkit.compose.hybrid._selectors import SelectorResolver
from sklearn_normkit.compose.hybrid._split_data import Settings, split_data
from sklearn_normkit.compose.members._parts import as_series


def invert_channels(
    plan: Plan, X: Array, metadata: Metadata, channels: Array, settings: Settings
) -> tuple[Array, Names | None]:
    """Return the inverse transform of one array or frame by the fitted state ``plan``,
    and the names of the result's columns if X is a frame, or else None.

    ``channels`` names or numbers the columns of the transform's result that X holds;
    None means all of them. A single column may come as a 1-D array or a series.
    """
    output_schema = _make_output_schema(plan)
    n_columns = output_schema.width or 0
    chosen = None
    if channels is not None:
        chosen = names.channel_indices(channels, n_columns, output_schema.channel_names)
        _refuse_repeats(chosen, channels)
        n_columns = len(chosen)
    # This raises if X is a collection of arrays. The key None stands for a single one.
    multi_input.check_input_keys(multi_input.unpack_inputs(X) or [None], [None])

    table = _read_transformed(X, output_schema, chosen, settings.channel_axis)
    is_lone_column = n_columns == 1 and len(table.shape) == 1
    if is_lone_column:
        # Append axes of length 1 until the channel axis exists. They are removed below.
        n_added_axes = count_axes_to_add(settings.channel_axis)
        table = table[:, *[np.newaxis] * n_added_axes]

    data = split_data(table, metadata, settings, keep_frames=plan.framed)
    splitter = data.splitter
    plan.schema.check_same_device(splitter.like, settings.owner, "inverse_transform")
    # A job is one transformer with the columns that it reads and writes.
    # restored_columns has the position in the fitted X of each column of the result.
    jobs, restored_columns = make_inverse_jobs(plan.groups, chosen)
    # After a fit on a frame (plan.framed), a frame with named columns may have them in
    # any order, unless channels was given. Any other X is read by position.
    has_names = any(isinstance(label, str) for label in splitter.labels or ())
    output_names = output_schema.feature_names
    if chosen is None and has_names and plan.framed and output_names is not None:
        jobs = _find_sources_by_name(jobs, list(output_names), splitter)
    else:
        output_schema.check_order(splitter.labels, chosen)
        check_width(splitter.width, n_columns, settings.owner)
    check_members_suit_split(plan.groups, splitter)

    input_names = plan.names_in
    labels = None
    if any(job.group.names is not None for job in jobs):
        # A transformer such as an encoder renamed its columns, so the result cannot
        # take its labels from X. other_labels has the fitted labels if not all are
        # strings.
        fitted_labels = plan.schema.other_labels or input_names
        labels = [fitted_labels[column] for column in restored_columns]
    pieces = apply_members("inverse_transform", data, jobs, settings)
    result = splitter.join(pieces, labels)
    if is_lone_column and len(restored_columns) == 1:
        return as_series(result[:, *[0] * n_added_axes], X), None
    if splitter.labels is None:
        return result, None
    restored_names = [input_names[column] for column in restored_columns]
    return result, np.array(restored_names, object)


def invert_inputs(
    plan: Plan,
    X: Array,
    metadata: Metadata,
    channels: Array,
    settings: Settings,
    remainder: BaseEstimator,
) -> Array:
    """Return the inverse transform of a collection of arrays, such as a dict or a
    tuple, as the same kind of collection.

    ``channels`` names or numbers the inputs that X holds; None means all that were not
    dropped. If it picks just one, X and the result may be a bare array. ``remainder``
    is the transformer for any input that the fitted ``plan`` does not list.
    """
    if channels is None:
        fitted_keys: Sequence[Hashable] = plan.kept_keys
    else:
        fitted_keys = _resolve_input_keys(plan, channels)
    is_bare = (
        channels is not None
        and len(fitted_keys) == 1
        and not multi_input.collection_kind(X)
    )
    if is_bare:
        # The input and its masks are put into tuples, to be split like any others.
        X = (X,)
        metadata = {
            name: (value,) if name in settings.mask_names else value
            for name, value in metadata.items()
        }
    data = split_data(X, metadata, settings)
    plan.schema.check_same_device(
        data.splitter.like, settings.owner, "inverse_transform"
    )

    # If X is a tuple or the like, its arrays are paired in order with fitted_keys,
    # provided that the user chose channels or that the fit was on a tuple too: with
    # channels=["b", "a"], X[0] is "b". Otherwise X must have exactly the fitted keys.
    keys_in_X: Sequence[Hashable] = data.splitter.keys or [None]
    is_numbered = keys_in_X == list(range(len(fitted_keys)))
    is_positional = is_numbered and multi_input.collection_kind(X) != "dict"
    was_fitted_by_position = plan.keys == list(range(len(plan.keys or ())))
    if not (is_positional and (channels is not None or was_fitted_by_position)):
        multi_input.check_input_keys(keys_in_X, fitted_keys)
        keys_in_X = fitted_keys
    groups = plan.get_input_groups(fitted_keys, remainder)
    # Each input is read from its key in X, and its result goes under the same key.
    jobs = [Job(group, key, key) for group, key in zip(groups, keys_in_X, strict=True)]
    result = data.splitter.join(
        apply_members("inverse_transform", data, jobs, settings)
    )
    return result[0] if is_bare else result


def _read_transformed(
    X: Array, output_schema: Schema, chosen: list[int] | None, channel_axis: int
) -> Array:
    """Return the X of an inverse transform as an array. A data frame, or a DataArray of
    two or more axes, is returned as it is, to keep its labels.

    Raise if the DataArray's labels differ from those of the forward transform's result,
    which ``output_schema`` describes. ``chosen`` lists the columns of that result that
    X holds; None means all.
    """
    if is_data_array(X) and X.ndim > 1:
        axis = Axes.from_shape(X.shape, channel_axis).column_axis
        output_schema.check_columns(X, axis, chosen)
        return X
    if frames.is_frame(X):
        return X
    return as_array(X)


def _make_output_schema(plan: Plan) -> Schema:
    """Return the number and the labels of the columns that the transform gives, and
    that the inverse therefore takes. ``plan`` is the fitted state."""
    if plan.keeps_layout:
        # No column is dropped or made, so the result has the columns of the fitted X.
        return plan.schema
    labels: ColumnLabels = plan.output_labels
    if labels is None:
        # No transformer makes new columns, so the result has the fitted ones that are
        # not dropped. other_labels has the fitted labels if not all are strings.
        fitted_labels = plan.schema.other_labels or plan.names_in
        kept = sorted(column for group in plan.kept_groups for column in group.location)
        labels = [fitted_labels[column] for column in kept]
    # The result has labels only if the fit was on a data frame (plan.framed).
    return Schema.from_labels(len(labels), labels if plan.framed else None)


def _find_sources_by_name(
    jobs: list[Job], output_names: list[str], splitter: Splitter
) -> list[Job]:
    """Return the jobs with each ``source`` changed from positions in ``output_names``
    to the positions of the same names in the frame that ``splitter`` wraps.

    A job is one transformer's work, and ``source`` lists the columns that it reads.
    With the names ["a", "b"] and a frame of ["b", "a"], the source [0] becomes [1]. The
    mapping is also stored in the splitter.
    """
    needed = [(job.group, job.source) for job in jobs]
    labels = splitter.labels or []
    splitter.moved_columns = find_moved_columns(output_names, labels, needed)
    return [job._replace(source=splitter.locate(job.source)) for job in jobs]


def _resolve_input_keys(plan: Plan, channels: Array) -> Sequence[Hashable]:
    """Return the keys of the arrays that the user's ``channels`` picks, by name or by
    position, after a fit on a dict or a tuple of arrays. A tuple's keys are its
    positions. ``plan`` is the fitted state."""
    keys: Sequence[Hashable]
    if plan.keys is not None and not plan.fixed:
        kept_keys = plan.kept_keys
        resolver = SelectorResolver(
            len(kept_keys), kept_keys, "input", labels_are_keys=True
        )
        positions = resolver.resolve(channels, X=None, subject="channels")
        keys = [kept_keys[position] for position in positions]
    else:
        # The scalers were given their statistics without a fit (plan.fixed), so the
        # arrays are known only by position. The schema's width is their number, or None
        # if any number will do, and then no position is too large.
        n_inputs = plan.schema.width or sys.maxsize
        keys = names.channel_indices(channels, n_inputs, None)
        if plan.schema.width is None and np.min(channels) < 0:
            raise ValueError(
                f"channels={channels!r} counts from the end, but this hybrid does not "
                "know the number of inputs. Count from 0."
            )
    _refuse_repeats(keys, channels)
    return keys


def _refuse_repeats(chosen: Sequence[Hashable], channels: Array) -> None:
    """Raise if the user's ``channels``, resolved to ``chosen``, holds one twice."""
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"channels names the same one twice: {channels!r}.")
