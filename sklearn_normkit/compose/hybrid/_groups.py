"""A hybrid's groups: each pairs one part of X with the member that transforms it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from sklearn import clone
from sklearn.base import BaseEstimator

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._inputs.splitting import ChannelSplitter, Location, Splitter
from sklearn_normkit.compose._steps import (
    find_conflicting_axis,
    first_step,
    has_only_normkit_steps,
    iter_steps,
    streaming_steps,
    unwrap_scope,
)
from sklearn_normkit.compose.hybrid._parameters import DROP, Triple
from sklearn_normkit.compose.hybrid._selectors import SelectorResolver
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._members import Member
from sklearn_normkit.scalers import Strategy


class Group(NamedTuple):
    """One part of X and its transformer.

    A hybrid saves its groups as plain tuples, so the order of the fields must stay.
    """

    name: str
    location: Location
    """The positions of its columns in the fitted X, or the key of its input."""
    transformer: BaseEstimator
    """The fitted transformer; or "passthrough" or "drop"."""
    masked: bool = False
    """Whether a mask hid something from another library's transformer in fitting."""
    names: list[str] | None = None
    """The names of the new columns that the transformer makes. None if it gives one
    column for each that it gets, and those stay in their places."""
    flat: bool = False
    """Whether the part is a 1-D input, of which the member makes several columns."""

    @property
    def active(self) -> bool:
        """Whether the group has a transformer, and not "passthrough" or "drop"."""
        return not isinstance(self.transformer, str)

    @property
    def dropped(self) -> bool:
        """Whether the group's part is left out of the result."""
        return not self.active and self.transformer == DROP

    @property
    def identifier(self) -> tuple[str, Hashable]:
        """A hashable key that finds this group in another fit: its name, and its column
        positions or the key of its array in a dict or a tuple."""
        if isinstance(self.location, list):
            return self.name, tuple(self.location)
        return self.name, self.location

    @property
    def used_columns(self) -> list[int]:
        """The positions in X of the group's columns that reach the result.

        That is all of them (``location``), unless the transformer starts with a nested
        MultiInputHybrid that drops some.
        """
        # Without new column names, the transformer gives one column for each it gets.
        if self.names is None:
            return list(self.location)
        first = first_step(self.transformer)
        # If the first step is a MultiInputHybrid, its fitted state lists the columns
        # that it keeps, as indices into self.location. Any other step gives None.
        inner_columns = getattr(getattr(first, "_state", None), "used_columns", None)
        # first_step looks inside a FrozenEstimator, but streaming_steps does not. A
        # frozen MultiInputHybrid was fitted on other columns, so its indices do not
        # apply.
        if inner_columns is not None and first in streaming_steps(self.transformer):
            return [self.location[column] for column in inner_columns]
        return list(self.location)

    def make_member(self, channel_axis: int) -> Member:
        """Return the transformer in a ``Member``, the adapter that gives transformers
        of all libraries one interface."""
        title = f"the group {self.name!r}"
        # The title is for error messages. A location is a list of column positions, or
        # else the key of one array in a dict or a tuple.
        if not isinstance(self.location, list):
            title += f" (input {self.location!r})"
        return as_member(self.transformer, title, channel_axis, self.masked)

    def replace_member(self, member: Member) -> "Group":
        """Return a copy of the group that holds what this member has fitted."""
        return self._replace(transformer=member.transformer, masked=member.masked)


def make_groups(
    triples: Sequence[Triple], remainder: BaseEstimator, splitter: Splitter
) -> list[Group]:
    """Resolve the user's (name, transformer, selector) triples on the splitter's X.

    Return unfitted groups, each of which pairs some columns, or one of several inputs,
    with its own clone of the transformer. What no selector picks goes to ``remainder``.
    Raise if selectors overlap.
    """
    resolver = SelectorResolver(
        splitter.width,
        splitter.selectable_labels(),
        splitter.noun,
        labels_are_keys=splitter.keys is not None,
    )
    selected_by: dict[int, str] = {}
    selections = []
    for name, template, selector in triples:
        positions = resolver.resolve(selector, splitter.X, f"The group {name!r}")
        for position in positions:
            if position in selected_by:
                raise ValueError(
                    f"The groups {selected_by[position]!r} and {name!r} overlap: both "
                    f"select the {splitter.noun} {resolver.get_label(position)!r}. "
                    "Each may be selected only once, so that the inverse has one "
                    "answer."
                )
            selected_by[position] = name
        selections.append((name, template, positions))
    unselected = [
        position for position in range(splitter.width) if position not in selected_by
    ]
    selections.append(("remainder", remainder, unselected))

    groups = []
    for name, template, positions in selections:
        for location in splitter.part_locations(positions):
            transformer = template if isinstance(template, str) else clone(template)
            groups.append(Group(name, location, transformer))
    return groups


def check_members_suit_split(groups: Sequence[Group], splitter: Splitter) -> None:
    """Raise if a group's transformer would silently go wrong on a slice of channels.

    That is so if its ``channel_axis`` is not the axis that is sliced. It is also so if
    it has a ``mask_value``: a time step is padding only if all the channels hold that
    value, which a slice cannot show.
    """
    # Any other splitter gives out whole arrays of a dict or a tuple, and slices none.
    if not isinstance(splitter, ChannelSplitter):
        return
    axis_from_end = splitter.axis - len(splitter.shape)
    for group in groups:
        wrong_axis = find_conflicting_axis(
            group.transformer, splitter.axis, axis_from_end
        )
        # A transformer with another library's step may get N-D data reshaped to 2-D,
        # which moves the channel axis. Its axis is checked when it is called instead.
        if wrong_axis is not None and has_only_normkit_steps(group.transformer):
            raise ValueError(
                f"The member of the group {group.name!r} has "
                f"channel_axis={wrong_axis}, but the hybrid splits axis "
                f"{splitter.axis} of X, whose shape is {splitter.shape}. Give both the "
                "same channel_axis."
            )
        steps = iter_steps(group.transformer)
        if len(groups) > 1 and any(list(mask_values(step)) for step in steps):
            raise ValueError(
                f"The member of the group {group.name!r} has a mask_value, but sees "
                "only some channels, and would take real steps for padding. Pad with "
                "NaN, or pass mask=."
            )


def mask_values(transformer: BaseEstimator) -> Iterator[float]:
    """Yield the ``mask_value`` (the value that means padding) of the transformer's
    first step, if it has one. For a MultiInputHybrid, yield those of the transformers
    inside it, at any depth."""
    step = first_step(transformer)
    # A PerSample or PerGroup has its mask_value on the scaler that it wraps.
    scaler = unwrap_scope(step)
    if isinstance(scaler, Strategy) and scaler.mask_value is not None:
        yield scaler.mask_value
    if isinstance(step, StreamingTransformer):
        for member in step._unfitted_members():
            yield from mask_values(member)
