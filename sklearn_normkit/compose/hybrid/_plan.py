"""What a hybrid has fitted. New members learn aside, and make a new plan together."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

from sklearn import clone
from sklearn.base import BaseEstimator

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks, several
from sklearn_normkit._inputs.container import Container, Pending, Reduction
from sklearn_normkit._inputs.containers.dask import after
from sklearn_normkit._inputs.data import Data
from sklearn_normkit.compose.hybrid._groups import Group, check_placement, run_all
from sklearn_normkit.compose.hybrid._splitters import Results, Splitter, split
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._foreign import ForeignMember
from sklearn_normkit.compose.members._members import Member, OwnMember
from sklearn_normkit.scalers import Strategy


class Settings(NamedTuple):
    """What a plan needs of the hybrid at each call."""

    owner: str
    channel_axis: int
    n_jobs: int | None


class Plan(NamedTuple):
    schema: Schema
    groups: list[Group]
    keys: list[Hashable] | None
    """The keys of the inputs; None after a fit on a single array or frame."""
    framed: bool
    """Whether the fit was on a frame, so that frames stay frames."""
    fixed: bool = False
    """Whether its members have fixed statistics, and it has yet to meet any data."""

    @classmethod
    def over(cls, groups: list[Group], splitter: Splitter) -> Self:
        check_placement(groups, splitter)
        schema = Schema.of(splitter.selection.count, splitter.labels)
        return cls(schema, groups, splitter.keys, splitter.labels is not None)

    def members(self, how: Settings) -> list[Member]:
        return [group.member(how.channel_axis) for group in self.groups if group.active]

    def changed(self, change: Callable[[Group], BaseEstimator]) -> Self:
        """With ``change(group)`` in each group that has a member."""
        groups = [
            g._replace(transformer=change(g)) if g.active else g for g in self.groups
        ]
        return self._replace(groups=groups)

    def split(self, X: Array, mask: Array, how: Settings, method: str) -> Splitter:
        """Split later data, which must be laid out as the first."""
        splitter = split(X, mask, how.channel_axis, self.framed)
        several.check_keys(splitter.keys or [None], self.keys or [None])
        self.schema.check_home(splitter.like, how.owner, method)
        self.schema.check_labels(splitter.labels, how.owner)
        check_width(splitter.selection.count, self.schema.width, how.owner)
        check_placement(self.groups, splitter)
        return splitter

    def taught(
        self, splitter: Splitter, data: Data, how: Settings, method: str
    ) -> tuple[Self, Results]:
        """Let every member learn its part. Only "fit_transform" has results."""
        counts = splitter.samples > 0
        if data.weight is not None:
            weight = masks.read_weights(
                data.weight, splitter.samples, splitter.like
            ).values
            counts = bool(devices.namespace(weight).any(weight > 0))
            data = data._replace(weight=weight)
        if not counts and method != "partial_fit":
            raise nothing_to_fit(how)

        def learn(group: Group) -> tuple[Group, Array]:
            if not group.active:
                return group, None
            member = group.member(how.channel_axis)
            member, result = _teach(member, splitter, group.where, data, method)
            return group.holding(member), result

        learned = run_all(learn, self.groups, how.n_jobs)
        plan = self._replace(groups=[group for group, _ in learned])
        if counts and (method != "partial_fit" or plan._members_have_data(how)):
            plan = plan._replace(schema=plan.schema.counting(splitter.like))
        return plan, [
            (group.where, result) for group, result in learned if group.active
        ]

    def taught_by_chunks(
        self, source: Container, data: Data, how: Settings
    ) -> "Plan | Pending[Plan]":
        """Each chunk teaches a whole blank plan, and those merge in a tree."""
        self.refuse_foreign(how)
        for member in self.members(how):
            member.transformer._warn_if_fit_is_skipped()
        blank = self.changed(lambda group: clone(group.transformer))

        def of_chunk(chunk: Container, data: Data) -> Plan:
            splitter = split(chunk.head, data.mask, how.channel_axis, self.framed)
            return blank.taught(splitter, data, how, "partial_fit")[0]

        def merge(first: Plan, second: Plan) -> Plan:
            return first.merge(second, how)

        of_chunk(source, Data(source.head))  # any complaint comes before the pass
        axes = source.axes(how.channel_axis)
        return after(
            lambda plan: merge(self, plan),
            source.reduce(Reduction(of_chunk, merge), data, axes),
        )

    def taught_lazily(
        self, splitter: Splitter, data: Data, how: Settings, whole: bool
    ) -> "Plan | Pending[Plan]":
        """The member of each lazy input makes a task, and all run as one graph."""
        self.refuse_foreign(how)
        if data.weight is not None and splitter.samples and not self.members(how):
            masks.read_weights(data.weight, splitter.samples, None)
        learned = {}
        for group in self.groups:
            if isinstance(member := group.member(how.channel_axis), OwnMember):
                part, mask = splitter.take(group.where)
                part = Data(part, None, data.weight, mask)
                learned[group.where] = member.learn_lazily(part, whole)
        keys, counted = list(learned), self.schema.counting(splitter.like)

        def finish(*transformers: BaseEstimator) -> Plan:
            found = dict(zip(keys, transformers, strict=True))
            plan = self.changed(lambda group: found[group.where])
            return (
                plan._replace(schema=counted) if plan._members_have_data(how) else plan
            )

        return after(finish, *learned.values())

    def refuse_foreign(self, how: Settings) -> None:
        for member in self.members(how):
            _refuse_foreign(member)

    def check_partner(self, other: "Plan", how: Settings, their_axis: int) -> None:
        mine, theirs = (
            {(group.place, group.active) for group in plan.groups}
            for plan in (self, other)
        )
        if mine != theirs or how.channel_axis != their_axis:
            raise ValueError(
                "Cannot merge hybrids whose groups differ in their names, in what they "
                "select, or in channel_axis."
            )
        for member, partner in zip(
            self.members(how), self._partners(other, how), strict=True
        ):
            member.check_partner(partner)

    def merge(self, other: "Plan", how: Settings) -> Self:
        schema = self.schema.merge(other.schema, how.owner)
        partners = iter(self._partners(other, how))
        groups = [
            g.holding(g.member(how.channel_axis).merged(next(partners)))
            if g.active
            else g
            for g in self.groups
        ]
        return self._replace(
            schema=schema, groups=groups, framed=self.framed or other.framed
        )

    def _partners(self, other: "Plan", how: Settings) -> list[Member]:
        """The other's members, in the order of these."""
        theirs = {group.place: group for group in other.groups}
        return other._replace(groups=[theirs[g.place] for g in self.groups]).members(
            how
        )

    def _members_have_data(self, how: Settings) -> bool:
        """False while everything that the members have met was absent."""
        members = self.members(how)
        return not members or any(member.has_data for member in members)


def nothing_to_fit(how: Settings) -> ValueError:
    return ValueError(
        f"{how.owner} has nothing to fit: X has no samples, or every value is NaN, "
        "masked or has a sample_weight of zero."
    )


def _teach(
    member: Member, splitter: Splitter, where: Hashable, data: Data, method: str
) -> tuple[Member, Array]:
    in_blocks = method != "fit_transform" and _streams_exactly(member.transformer)
    if not (in_blocks and (blocks := splitter.blocks(where))):
        part, mask = splitter.take(where)
        return member.learn(method, data._replace(X=part, mask=mask))
    for rows in blocks:
        part, mask = splitter.take(where, rows)
        share = None if data.weight is None else data.weight[rows]
        member, _ = member.learn("partial_fit", Data(part, None, share, mask))
    if method == "fit":
        member.check_learned()
    return member, None


def _streams_exactly(transformer: BaseEstimator) -> bool:
    """Whether ``partial_fit`` on runs of rows is sure to give what one call would."""
    return (
        isinstance(transformer, Strategy)
        and transformer._kind().merges_exactly
        and not overrides(transformer, "fit", "partial_fit")
    )


def _refuse_foreign(member: Member) -> None:
    if isinstance(member, ForeignMember):
        raise member.dask_error()
    for inner in member.transformer._templates():
        _refuse_foreign(as_member(inner, member.title))
