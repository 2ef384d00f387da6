"""Checks later data and members' results against a hybrid's plan."""

from collections.abc import Hashable, Sequence

from sklearn_normkit._base.schema import check_width
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import multi_input
from sklearn_normkit._inputs.labels import format_short_list
from sklearn_normkit._inputs.splitting import ChannelSplitter, InputSplitter, Splitter
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._steps import contains_per_sample
from sklearn_normkit.compose.hybrid._groups import Group, check_members_suit_split
from sklearn_normkit.compose.hybrid._plan import Plan
from sklearn_normkit.compose.hybrid._split_data import Settings, SplitData, split_data
from sklearn_normkit.compose.members._members import Member


def split_as_fitted(
    plan: Plan, X: Array, metadata: Metadata, settings: Settings, method: str
) -> SplitData:
    """Split data that comes after the fit, and raise unless it holds all that the
    plan's groups need. ``method`` is the public method that messages name."""
    data = split_data(X, metadata, settings, keep_frames=plan.framed)
    plan.schema.check_same_device(data.splitter.like, settings.owner, method)
    match_to_plan(plan, data.splitter, settings.owner)
    check_members_suit_split(plan.groups, data.splitter)
    return data


def match_to_plan(plan: Plan, splitter: Splitter, owner: str) -> None:
    """Raise unless the splitter's X has the fitted columns or inputs.

    If they can be matched by their labels but have moved, the splitter is updated so
    that it finds them. ``owner`` is the class that messages name.
    """
    if plan.keys is not None or splitter.keys is not None:
        _match_inputs(plan, splitter)
        return
    fitted_names = plan.schema.feature_names
    labels = splitter.labels or []
    if fitted_names is not None and any(isinstance(label, str) for label in labels):
        needed = [(group, group.used_columns) for group in plan.kept_groups]
        splitter.moved_columns = find_moved_columns(list(fitted_names), labels, needed)
        return
    # Without names on both sides, the columns go by position.
    assert isinstance(splitter, ChannelSplitter)
    plan.schema.check_columns(splitter.original, splitter.axis)
    # To a PerSample, the columns of a table are time steps, and may have new labels.
    are_channels = True
    if labels:
        are_channels = not any(
            contains_per_sample(group.transformer) for group in plan.groups
        )
    plan.schema.check_labels(splitter.labels, owner, are_channels)
    check_width(splitter.width, plan.schema.width, owner)


def _match_inputs(plan: Plan, splitter: Splitter) -> None:
    """Raise unless the splitter's X has the fitted inputs, and have the splitter put
    their dimensions and labels into the fitted order."""
    # The key None stands for a single array or frame.
    present_keys = splitter.keys or [None]
    fitted_keys = plan.keys or [None]
    # An input that the hybrid drops may be missing, if it is known by name.
    dropped_and_missing = set(fitted_keys) - {*plan.kept_keys, *present_keys}
    excused_keys = {key for key in dropped_and_missing if isinstance(key, str)}
    required_keys = [key for key in fitted_keys if key not in excused_keys]
    involves_frame = plan.framed or splitter.labels is not None
    multi_input.check_input_keys(present_keys, required_keys, framed=involves_frame)
    if isinstance(splitter, InputSplitter):
        splitter.restore_arrangements(plan.schema.arrangements)


def find_moved_columns(
    fitted_names: Sequence[Hashable],
    labels: Sequence[Hashable],
    needed: Sequence[tuple[Group, list[int]]],
) -> dict[int, int] | None:
    """Map the fitted position of each needed column to its position in a frame with
    these ``labels``. Return None if the frame has exactly the fitted columns, in order.

    ``needed`` pairs each group with the fitted positions of the columns that it reads.
    Raise if one of those is missing.
    """
    if fitted_names == labels:
        return None
    position_by_label = {label: position for position, label in enumerate(labels)}
    moved_columns = {}
    for group, columns in needed:
        names = [fitted_names[column] for column in columns]
        missing = [name for name in names if name not in position_by_label]
        if missing:
            raise ValueError(
                f"The group {group.name!r} needs the columns "
                f"{format_short_list(missing)}, which "
                f"are missing from X. It has {format_short_list(labels)}."
            )
        for column, name in zip(columns, names, strict=True):
            moved_columns[column] = position_by_label[name]
    return moved_columns


def check_result_shape(
    member: Member, result: Array, width: int, splitter: ChannelSplitter
) -> None:
    """Raise unless each sample of a member's result has the shape of a sample of X,
    but with ``width`` channels. The result may hold only some of the rows."""
    expected_shape = list(splitter.shape)
    expected_shape[splitter.axis] = width
    shape = tuple(result.shape)
    if shape[1:] == tuple(expected_shape[1:]):
        return
    if len(expected_shape) == 2:
        raise ValueError(
            f"{member} gave the shape {shape}, but its fit calls for {width} columns."
        )
    raise ValueError(
        f"{member} turned the shape {tuple(expected_shape[1:])} of a sample into "
        f"{shape[1:]}, but on N-D data must keep it. Put a step that changes the shape "
        "after the hybrid, in a Pipeline."
    )
