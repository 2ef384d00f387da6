"""Which member of a hybrid gets which part, and whether it may."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from sklearn import clone
from sklearn.base import BaseEstimator

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit.compose._steps import (
    first_step,
    is_all_ours,
    other_axis,
    own_learners,
    steps_of,
    strategy_of,
)
from sklearn_normkit.compose.hybrid._selectors import Selector
from sklearn_normkit.compose.hybrid._splitters import ChannelSplitter, Splitter, Where
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._members import Member
from sklearn_normkit.scalers import Strategy

Triple = tuple[str, BaseEstimator, Selector]
"""A group's name, its transformer or "passthrough" or "drop", and its selector."""

PASSTHROUGH = "passthrough"
DROP = "drop"


def are_triples(given: object) -> bool:
    return isinstance(given, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)
        for item in given
    )


def check_members(triples: Sequence[Triple], remainder: object) -> None:
    counts = Counter(name for name, _, _ in triples)
    counts.update(["transformers", "remainder", "channel_axis", "n_jobs"])
    for name, member, _ in triples:
        if counts[name] > 1 or "__" in name:
            raise ValueError(
                f"The group name {name!r} must be unique, must differ from the "
                "hybrid's own parameters, and must not contain '__'."
            )
        _check_member(member, f"The member of the group {name!r}")
    _check_member(remainder, "remainder")


def _check_member(member: object, who: str) -> None:
    usable = hasattr(member, "fit") and hasattr(member, "transform")
    idle = isinstance(member, str) and member in (PASSTHROUGH, DROP)
    if not idle and (not usable or isinstance(member, type)):
        raise ValueError(
            f'{who} must be a transformer instance, "passthrough" or "drop", got '
            f"{member!r}."
        )


class Group(NamedTuple):
    """One member and its part. A fitted hybrid stores these as plain tuples."""

    name: str
    where: Where
    transformer: BaseEstimator
    """Fitted; or "passthrough" or "drop"."""
    masked: bool = False
    names: list[str] | None = None
    """The member's own names for its columns, unless each stays in its place."""
    flat: bool = False
    """Whether it is a 1-D input, of which the member makes several columns."""

    @property
    def active(self) -> bool:
        return not isinstance(self.transformer, str)

    @property
    def dropped(self) -> bool:
        return not self.active and self.transformer == DROP

    @property
    def place(self) -> tuple[str, Hashable]:
        """The name and the part, which together identify the group."""
        where = self.where
        return self.name, tuple(where) if isinstance(where, list) else where

    @property
    def used_columns(self) -> list[int]:
        """Those of its columns that a hybrid inside it does not drop."""
        first = None if self.names is None else first_step(self.transformer)
        inner = getattr(getattr(first, "_state", None), "used_columns", None)
        # A frozen hybrid was fitted on other columns, and is not among the learners.
        if inner is not None and first in own_learners(self.transformer):
            return [self.where[at] for at in inner]
        return list(self.where)

    def member(self, channel_axis: int) -> Member:
        title = f"the group {self.name!r}"
        if not isinstance(self.where, list):
            title += f" (input {self.where!r})"
        return as_member(self.transformer, title, channel_axis, self.masked)

    def holding(self, member: Member) -> "Group":
        return self._replace(transformer=member.transformer, masked=member.masked)


def lay_out(
    triples: Sequence[Triple], remainder: BaseEstimator, splitter: Splitter
) -> list[Group]:
    """A fresh clone for each part that the hybrid's selectors pick in X."""
    selection = splitter.selection
    owners: dict[int, str] = {}
    picks = []
    for name, template, selector in triples:
        positions = selection.positions(selector, splitter.X, f"The group {name!r}")
        for at in positions:
            if at in owners:
                raise ValueError(
                    f"The groups {owners[at]!r} and {name!r} overlap: both select the "
                    f"{selection.noun} {selection.label(at)!r}. Each may be selected "
                    "only once, so that the inverse has one answer."
                )
            owners[at] = name
        picks.append((name, template, positions))
    rest = [at for at in range(selection.count) if at not in owners]
    return [
        Group(name, where, template if isinstance(template, str) else clone(template))
        for name, template, positions in [*picks, ("remainder", remainder, rest)]
        for where in splitter.parts(positions)
    ]


def check_placement(groups: Sequence[Group], splitter: Splitter) -> None:
    """Refuse the two ways in which a member of a split array is silently wrong."""
    if not isinstance(splitter, ChannelSplitter):
        return
    same_axis = (splitter.axis, splitter.axis - len(splitter.shape))
    for group in groups:
        axis = other_axis(group.transformer, *same_axis)
        if axis is not None and is_all_ours(group.transformer):
            raise ValueError(
                f"The member of the group {group.name!r} has channel_axis={axis}, but "
                f"the hybrid splits axis {splitter.axis} of X, whose shape is "
                f"{splitter.shape}. Give both the same channel_axis."
            )
        steps = steps_of(group.transformer)
        if len(groups) > 1 and any(list(mask_values(step)) for step in steps):
            raise ValueError(
                f"The member of the group {group.name!r} has a mask_value, but sees "
                "only some channels, and would take real steps for padding. Pad with "
                "NaN, or pass mask=."
            )


def mask_values(transformer: BaseEstimator) -> Iterator[float]:
    """The ``mask_value`` of a scaler, or of each scaler in a hybrid that has one."""
    step = first_step(transformer)
    scaler = strategy_of(step)
    if isinstance(scaler, Strategy) and scaler.mask_value is not None:
        yield scaler.mask_value
    for member in step._templates() if isinstance(step, StreamingTransformer) else ():
        yield from mask_values(member)
