"""Works out where each group's columns stand in the result, and in its inverse.

A member that gives one column for each that it gets keeps their places. The columns of
any other stand together, where the group's leftmost column stood. Dropped ones leave no
gap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sklearn_normkit._inputs.splitting import Location
from sklearn_normkit.compose.hybrid._groups import Group
from sklearn_normkit.compose.members._members import Subset

SortKey = tuple[int, int]
"""Orders a column of a result: first by the input column that it replaces, and then
among the other columns that replace the same one."""


class Job(NamedTuple):
    """The work of one group in one call."""

    group: Group
    source: Location
    """Where its data lies in the call's X."""
    target: Location
    """Where its result goes."""
    subset: Subset | None = None
    """Which of the member's channels the data holds; None if it holds them all."""


def keeps_layout(groups: Sequence[Group]) -> bool:
    """Return whether no group is dropped, and no member makes columns of its own."""
    return not any(group.dropped or group.names is not None for group in groups)


def output_positions(groups: Sequence[Group]) -> list[list[int]]:
    """Return, for each group (some columns of X and their transformer), the positions
    of its output columns in the result.

    Columns keep their order in X, and dropped ones leave no gap. The new columns that a
    transformer makes (``group.names``) stand together, where its leftmost input column
    stood. If X has three columns and an encoder makes two of column 1, the encoder gets
    the positions [1, 2], and the other columns get 0 and 3.
    """
    if keeps_layout(groups):
        return [group.location for group in groups]
    # Each output column gets the key (position in X, index among the new columns). Its
    # rank among all the keys is its position in the result.
    sort_keys: list[list[SortKey]] = []
    for group in groups:
        if group.names is not None:
            leftmost = min(group.location)
            sort_keys.append([(leftmost, index) for index in range(len(group.names))])
        elif group.dropped:
            sort_keys.append([])
        else:
            sort_keys.append([(column, 0) for column in group.location])
    return _rank_keys(sort_keys)


def make_inverse_jobs(
    groups: Sequence[Group], chosen: Sequence[int] | None
) -> tuple[list[Job], list[int]]:
    """Work out which columns each group's inverse transform reads and writes. A group
    is some columns of the fitted X and their transformer.

    Return a Job (the group, the columns to read, the columns to write) for each group
    that has columns in the array to invert. Also return the position in the fitted X of
    each column of the inverse's result.

    ``chosen`` lists the columns of the transform's result that the array holds, and the
    inverse keeps their order. If it is None, the array holds them all, and the inverse
    has the fitted order.
    """
    position_in_array = {column: index for index, column in enumerate(chosen or ())}
    jobs = []
    sort_keys: list[list[SortKey]] = []
    keys_and_columns: list[tuple[SortKey, int]] = []
    for group, outputs in zip(groups, output_positions(groups), strict=True):
        # Say that the group makes the columns outputs=[2, 3, 4], and chosen=[4, 0, 2].
        # The array then holds the group's first and third, so present=[0, 2], and it
        # holds them in its columns source=[2, 0].
        present = list(range(len(outputs)))
        source = outputs
        if chosen:
            present = [
                index for index in present if outputs[index] in position_in_array
            ]
            source = [position_in_array[outputs[index]] for index in present]
        if not present:
            continue
        subset = None
        if len(present) < len(outputs):
            subset = Subset(present, len(outputs))
        columns = _restored_columns(group, subset)

        # Each restored column gets a sort key (place, tie-breaker). Its rank among the
        # keys of all the groups is its position in the result.
        if not chosen:
            # The columns get the order that they had in the fitted X.
            group_keys = [(column, 0) for column in columns]
        elif group.names is None:
            # The transformer maps columns one to one, so each restored column stands
            # where its transformed column stands in the array.
            group_keys = [(position, 0) for position in source]
        else:
            # The transformer made new columns, as an encoder does, so all the restored
            # columns go where the leftmost of those stands.
            leftmost = min(source)
            group_keys = [(leftmost, column) for column in columns]
        # The targets are known only once every group has its sort keys.
        jobs.append(Job(group, source, target=None, subset=subset))
        sort_keys.append(group_keys)
        keys_and_columns += zip(group_keys, columns, strict=True)

    jobs = [
        job._replace(target=target)
        for job, target in zip(jobs, _rank_keys(sort_keys), strict=True)
    ]
    return jobs, [column for _, column in sorted(keys_and_columns)]


def _restored_columns(group: Group, subset: Subset | None) -> list[int]:
    """Return the positions in the fitted X of the columns that the inverse of
    ``group.transformer`` gives back.

    ``subset.channels`` indexes the transformer's output columns that are inverted; a
    ``subset`` of None means all. ``group.location`` has the positions of its input
    columns in the fitted X.
    """
    if subset is None:
        return group.used_columns
    if group.names is not None:
        # The transformer makes new columns, which do not map one to one to its inputs.
        raise ValueError(
            f"The group {group.name!r} can invert only all of its {subset.width} "
            "columns together. Add the others to X and to channels."
        )
    return [group.location[index] for index in subset.channels]


def _rank_keys(sort_keys: list[list[SortKey]]) -> list[list[int]]:
    """Replace each key by its position among the keys of all the lists, once sorted."""
    all_keys = sorted(key for group_keys in sort_keys for key in group_keys)
    rank = {key: position for position, key in enumerate(all_keys)}
    return [[rank[key] for key in group_keys] for group_keys in sort_keys]
