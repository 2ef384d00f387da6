"""Applies each fitted member of a hybrid to its part of the data, forward or back."""

from collections.abc import Sequence

import numpy as np

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import limit_jobs_on_gpu
from sklearn_normkit._inputs import frames, rows
from sklearn_normkit._inputs.splitting import ChannelSplitter, ColumnLabels, Piece
from sklearn_normkit.compose.hybrid._layout import Job
from sklearn_normkit.compose.hybrid._matching import check_result_shape
from sklearn_normkit.compose.hybrid._split_data import Settings, SplitData
from sklearn_normkit.compose.hybrid._workers import map_in_parallel
from sklearn_normkit.scalers import Strategy


def apply_members(
    method: str, data: SplitData, jobs: Sequence[Job], settings: Settings
) -> list[Piece]:
    """Call "transform" or "inverse_transform" of each job's member on its part, and
    return the pieces of the result, with those that pass through untouched."""
    splitter = data.splitter
    is_inverse = method != "transform"

    def run_job(job: Job) -> Piece:
        """Return the piece that one member makes of its part."""
        group = job.group
        part, metadata = data.take_part(job.source)
        if is_inverse and group.names and frames.is_frame(part):
            # The member knows its columns without the prefix that solved a clash.
            part = _rename_columns(part, group.names)
        member = group.make_member(settings.channel_axis)
        result = member.apply(method, part, metadata, job.subset)
        if isinstance(splitter, ChannelSplitter):
            check_result_shape(member, result, len(job.target), splitter)
        elif is_inverse and group.flat:
            # The input had one axis in the fit, and gets that shape back.
            if frames.is_frame(result):
                result = np.asarray(result)
            result = result[:, 0]
        return Piece(job.source, job.target, result)

    ready_pieces = [
        Piece(job.source, job.target) for job in jobs if not job.group.active
    ]
    remaining_jobs = [job for job in jobs if job.group.active]
    shortcut = None if is_inverse else _scale_single_row(data, remaining_jobs)
    if shortcut is not None:
        scaled_piece, remaining_jobs = shortcut
        ready_pieces.insert(0, scaled_piece)
    n_jobs = limit_jobs_on_gpu(splitter.X, settings.n_jobs)
    return map_in_parallel(run_job, remaining_jobs, n_jobs) + ready_pieces


def _scale_single_row(
    data: SplitData, jobs: list[Job]
) -> tuple[Piece, list[Job]] | None:
    """Do the jobs of all plain strategies at once, if X is a frame of a single row.

    This shortcut for serving reads their numbers in one go. It returns them, scaled, as
    one piece, and the jobs that are left. None means that the shortcut does not apply.
    """
    splitter = data.splitter
    if splitter.n_samples != 1 or data.has_metadata or not frames.is_frame(splitter.X):
        return None
    plain_jobs = []
    other_jobs = []
    for job in jobs:
        if _is_plain_strategy(job, splitter.labels):
            plain_jobs.append(job)
        else:
            other_jobs.append(job)
    if not plain_jobs:
        return None
    sources = [column for job in plain_jobs for column in job.source]
    row = rows.read_single_row(splitter.X, sources)
    if row is None:
        return None
    # The row is scaled in place, and may be the frame's own memory.
    row = row.copy()
    start = 0
    for job in plain_jobs:
        stop = start + len(job.source)
        part = row[:, start:stop]
        scaled = _scale_rows(job.group.transformer, part)
        if scaled is None:
            return None
        part[:] = scaled
        start = stop
    targets = [column for job in plain_jobs for column in job.target]
    return Piece(sources, targets, row), other_jobs


def _scale_rows(strategy: Strategy, table: np.ndarray) -> np.ndarray | None:
    """Return a float64 table scaled by a fitted strategy, without its validation; None
    if the values call for the strategy's full ``transform``."""
    scaling = strategy._fitted_scaling()[1]
    return scaling.apply_to_rows(table)


def _is_plain_strategy(job: Job, labels: ColumnLabels) -> bool:
    """Return whether the job's member is a strategy whose ``transform`` would only
    scale the part, with nothing to check or warn of. ``labels`` are X's columns."""
    member = job.group.transformer
    if not isinstance(member, Strategy) or overrides(member, "transform"):
        return False
    state = member._state
    if state is None or state.schema.feature_names is None or not labels:
        return False
    if member._needs_mask(state.schema) or state.given_labels:
        return False
    part_labels = [labels[column] for column in job.source]
    return bool(part_labels == state.schema.feature_names.tolist())


def _rename_columns(frame: Array, labels: list[str]) -> Array:
    """Return a frame of any library with these column labels."""
    if frames.is_pandas(frame):
        return frame.set_axis(labels, axis=1)
    table = frames.to_narwhals(frame)
    return table.rename(dict(zip(table.columns, labels, strict=True))).to_native()
