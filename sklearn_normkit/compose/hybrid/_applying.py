"""A fitted plan at work: each member on its part, forward or back."""

import sys
from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.transformer import Names
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import jobs_for
from sklearn_normkit._inputs import frames, names, rows, several
from sklearn_normkit._inputs.axes import Axes, axes_to_add
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose.hybrid import _layout
from sklearn_normkit.compose.hybrid._groups import Group, check_placement
from sklearn_normkit.compose.hybrid._layout import Job
from sklearn_normkit.compose.hybrid._plan import Plan, Settings, by_name, check_shape
from sklearn_normkit.compose.hybrid._selectors import Selection
from sklearn_normkit.compose.hybrid._splitters import (
    ChannelSplitter,
    Labels,
    Piece,
    Splitter,
)
from sklearn_normkit.compose.hybrid._workers import run_all
from sklearn_normkit.compose.members._members import as_series
from sklearn_normkit.scalers import Strategy


def pieces(
    method: str, splitter: Splitter, jobs: Sequence[Job], how: Settings
) -> list[Piece]:
    """Call each member's "transform" or "inverse_transform" on its part."""

    def run(job: Job) -> Piece:
        group, (part, offered) = job.group, splitter.take(job.where)
        if method != "transform" and group.names and frames.is_frame(part):
            part = _relabelled(part, group.names)
        member = group.member(how.channel_axis)
        result = member.apply(method, part, offered, job.subset)
        if isinstance(splitter, ChannelSplitter):
            check_shape(member, result, len(job.places), splitter)
        elif group.flat and method != "transform":
            result = (
                np.asarray(result)[:, 0] if frames.is_frame(result) else result[:, 0]
            )
        return Piece(job.where, job.places, result)

    untouched = [Piece(job.where, job.places) for job in jobs if not job.group.active]
    active = [job for job in jobs if job.group.active]
    if method == "transform" and (served := _one_row(splitter, active)):
        active, untouched = served[0], [served[1], *untouched]
    return run_all(run, active, jobs_for(splitter.X, how.n_jobs)) + untouched


def _one_row(splitter: Splitter, jobs: list[Job]) -> tuple[list[Job], Piece] | None:
    """The shortcut for serving a frame's row: the numbers of all the strategies are
    read at once, and become one piece. Also gives the jobs that are left."""
    if splitter.samples != 1 or splitter.offers or not frames.is_frame(splitter.X):
        return None
    plain, others = list[Job](), list[Job]()
    for job in jobs:
        (plain if _is_plain(job, splitter.labels) else others).append(job)
    where = [at for job in plain for at in job.where]
    if not plain or (table := rows.of_frame(splitter.X, where)) is None:
        return None
    start, table = 0, table.copy()  # it may be the frame's own memory
    for job in plain:
        part = table[:, start : start + len(job.where)]
        scaling = job.group.transformer._fitted_scaling()[1]
        if (result := scaling.apply_to_rows(part)) is None:
            return None
        part[:], start = result, start + len(job.where)
    return others, Piece(where, [at for job in plain for at in job.places], table)


def _is_plain(job: Job, labels: Labels) -> bool:
    """Whether its member is a strategy that would find nothing to say of the part."""
    member = job.group.transformer
    if not isinstance(member, Strategy) or overrides(member, "transform"):
        return False
    state = member._state
    if state is None or state.schema.feature_names is None:
        return False
    if member._needs_mask(state.schema):
        return False
    found = [labels[at] for at in job.where] if labels else None
    return found == state.schema.feature_names.tolist() and not state.given_labels


def inverted_channels(
    plan: Plan, X: Array, offered: Metadata, channels: Array, how: Settings
) -> tuple[Array, Names | None]:
    """The inverse of one array or frame; and its columns' names, if X is a frame."""
    held, chosen = _schema_out(plan), None
    width = held.width or 0
    if channels is not None:
        chosen = names.channel_indices(channels, width, held.names)
        _refuse_repeats(chosen, channels)
        width = len(chosen)
    several.check_keys(several.inputs_of(X) or [None], [None])
    if is_data_array(X) and X.ndim > 1:
        held.check_columns(X, Axes.of(X.shape, how.channel_axis).columns, chosen)
    keeps_labels = frames.is_frame(X) or (is_data_array(X) and X.ndim > 1)
    table = X if keeps_labels else as_array(X)
    flat = width == 1 and len(table.shape) == 1
    added = axes_to_add(how.channel_axis) if flat else 0
    table = table[:, *[None] * added] if flat else table

    splitter = how.split(table, offered, plan.framed)
    plan.schema.check_home(splitter.like, how.owner, "inverse_transform")
    jobs, columns = _layout.inverse_jobs(plan.groups, chosen)
    labelled = any(isinstance(label, str) for label in splitter.labels or ())
    if chosen is None and labelled and plan.framed and held.feature_names is not None:
        wanted = [(job.group, job.where) for job in jobs]
        splitter.moved = by_name(
            list(held.feature_names), splitter.labels or [], wanted
        )
        jobs = [job._replace(where=splitter.find(job.where)) for job in jobs]
    else:
        held.check_order(splitter.labels, chosen)
        check_width(splitter.selection.count, width, how.owner)
    check_placement(plan.groups, splitter)

    given, labels = plan.names_in, None
    if any(job.group.names is not None for job in jobs):
        labels = [(plan.schema.other_labels or given)[at] for at in columns]
    result = splitter.join(pieces("inverse_transform", splitter, jobs, how), labels)
    if flat and len(columns) == 1:
        return as_series(result[:, *[0] * added], X), None
    if splitter.labels is None:
        return result, None
    return result, np.array([given[at] for at in columns], object)


def inverted_inputs(
    plan: Plan,
    X: Array,
    offered: Metadata,
    channels: Array,
    how: Settings,
    remainder: BaseEstimator,
) -> Array:
    keys = plan.kept_keys if channels is None else _chosen_keys(plan, channels)
    bare = channels is not None and len(keys) == 1 and not several.kind_of(X)
    if bare:
        X = (X,)
        offered = {k: (v,) if k in how.mask_names else v for k, v in offered.items()}
    splitter = how.split(X, offered)
    plan.schema.check_home(splitter.like, how.owner, "inverse_transform")

    # Inputs that have only a position stand for the chosen ones, in order.
    held: Sequence[Hashable] = splitter.keys or [None]
    in_order = held == list(range(len(keys))) and several.kind_of(X) != "dict"
    numbered = channels is not None or plan.keys == list(range(len(plan.keys or ())))
    if not (in_order and numbered):
        several.check_keys(held, keys)
        held = keys
    jobs = list(map(Job, groups_of(plan, keys, remainder), held, held))
    result = splitter.join(pieces("inverse_transform", splitter, jobs, how))
    return result[0] if bare else result


def groups_of(
    plan: Plan, keys: Sequence[Hashable], remainder: BaseEstimator
) -> list[Group]:
    """The group of each input. A fixed hybrid lists none for its remainder."""
    listed = {group.where: group for group in plan.groups}
    return [listed.get(key) or Group("remainder", key, remainder) for key in keys]


def output_indices(
    plan: Plan, group_names: Sequence[str]
) -> dict[str, slice | list[Hashable]]:
    found: dict[str, list[Array]] = {name: [] for name in group_names}
    for group, places in zip(plan.groups, plan.places, strict=True):
        if not group.dropped:
            own = found.setdefault(group.name, [])
            own += places if plan.keys is None else [places]
    if plan.keys is not None:
        return dict(found)
    return {name: _as_run(places) or places for name, places in found.items()}


def with_width_of(head: Array, lazy: Array, axis: int | None) -> Array:
    """A mapped Dask array, which knows the width that its chunks really have."""
    if axis is None or not hasattr(lazy, "map_blocks") or hasattr(lazy, "dims"):
        return lazy
    if lazy.shape[axis] == head.shape[axis]:
        return lazy
    chunks = (*lazy.chunks[:axis], (head.shape[axis],), *lazy.chunks[axis + 1 :])
    return lazy.map_blocks(_unchanged, chunks=chunks, meta=lazy._meta)


def _unchanged(chunk: Array) -> Array:
    return chunk


def _as_run(places: list[int]) -> slice | None:
    start = places[0] if places else 0
    stop = start + len(places)
    return slice(start, stop) if places == list(range(start, stop)) else None


def _schema_out(plan: Plan) -> Schema:
    """That of the result."""
    if plan.keeps_layout:
        return plan.schema
    labels: Labels = plan.labels_out
    if labels is None:
        kept = sorted(at for g in plan.groups if not g.dropped for at in g.where)
        labels = [(plan.schema.other_labels or plan.names_in)[at] for at in kept]
    return Schema.of(len(labels), labels if plan.framed else None)


def _relabelled(frame: Array, labels: list[str]) -> Array:
    if frames.is_pandas(frame):
        return frame.set_axis(labels, axis=1)
    table = frames.wrapped(frame)
    return table.rename(dict(zip(table.columns, labels, strict=True))).to_native()


def _chosen_keys(plan: Plan, channels: Array) -> Sequence[Hashable]:
    keys: Sequence[Hashable]
    if plan.keys is not None and not plan.fixed:
        kept = plan.kept_keys
        selection = Selection(len(kept), kept, "input", keyed=True)
        positions = selection.positions(channels, None, "channels")
        keys = [selection.label(at) for at in positions]
    else:
        keys = names.channel_indices(channels, plan.schema.width or sys.maxsize, None)
        if plan.schema.width is None and np.min(channels) < 0:
            raise ValueError(
                f"channels={channels!r} counts from the end, but this hybrid does not "
                "know the number of inputs. Count from 0."
            )
    _refuse_repeats(keys, channels)
    return keys


def _refuse_repeats(chosen: Sequence[Hashable], channels: Array) -> None:
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"channels names the same one twice: {channels!r}.")
