"""What a hybrid has fitted. New members learn aside, and make a new plan together."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self

from sklearn import clone, config_context
from sklearn.base import BaseEstimator

from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import jobs_for
from sklearn_normkit._inputs import coordinates, masks, several
from sklearn_normkit._inputs.alignment import by_samples
from sklearn_normkit._inputs.arrangements import arrangements_of, labelled_in
from sklearn_normkit._inputs.container import Container, Pending, Reduction
from sklearn_normkit._inputs.containers.dask import after
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, Metadata
from sklearn_normkit.compose._steps import is_all_ours, own_learners, takes_series
from sklearn_normkit.compose.hybrid import _layout
from sklearn_normkit.compose.hybrid._groups import Group, check_placement
from sklearn_normkit.compose.hybrid._layout import Job
from sklearn_normkit.compose.hybrid._splitters import (
    ChannelSplitter,
    InputSplitter,
    Labels,
    Piece,
    Splitter,
    Where,
    split,
)
from sklearn_normkit.compose.hybrid._workers import run_all
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._foreign import ForeignMember
from sklearn_normkit.compose.members._members import Member, OwnMember, is_flat
from sklearn_normkit.scalers import Strategy


class Settings(NamedTuple):
    """What a plan needs of the hybrid at each call."""

    owner: str
    channel_axis: int
    n_jobs: int | None
    mask_names: set[str]

    def split(self, X: Array, offered: Metadata, framed: bool = True) -> Splitter:
        return split(X, offered, self.channel_axis, framed, self.mask_names)


class Plan(NamedTuple):
    """``groups[k].where`` goes to ``groups[k].transformer``, and the result of that
    stands at ``places[k]``. Every column or input is in exactly one group."""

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
        if isinstance(splitter, ChannelSplitter):
            coords = coordinates.along(splitter.given, [splitter.axis])
            schema = schema._replace(coords=coords).arranged_as(splitter.given)
        else:
            # Our own members, and an input that is passed on, keep track of labels.
            by_position = [g.where for g in groups if not is_all_ours(g.transformer)]
            inputs = {key: splitter.take(key)[0] for key in by_position}
            schema = schema._replace(arrangements=arrangements_of(inputs) or None)
        return cls(schema, groups, splitter.keys, splitter.labels is not None)

    @property
    def keeps_layout(self) -> bool:
        """Whether nothing is dropped, and no member makes columns of its own."""
        return _layout.keeps_layout(self.groups)

    @property
    def places(self) -> list[Where]:
        """For each group, its positions in the result; or the key of its input."""
        if self.keys is None:
            return _layout.places_of(self.groups)
        return [group.where for group in self.groups]

    @property
    def used_columns(self) -> list[int]:
        """The columns that reach the result, and so come back from the inverse."""
        return sorted(at for g in self.groups if not g.dropped for at in g.used_columns)

    @property
    def names_in(self) -> list[str]:
        if self.schema.feature_names is not None:
            return list(self.schema.feature_names)
        return [f"x{at}" for at in range(self.schema.width or 0)]

    @property
    def kept_keys(self) -> list[Hashable]:
        """Those of the inputs that are not dropped."""
        dropped = {group.where for group in self.groups if group.dropped}
        return [key for key in self.keys or () if key not in dropped]

    @property
    def labels_out(self) -> Labels:
        """Those of a resulting frame; None if its columns keep the ones they had."""
        if all(group.names is None for group in self.groups):
            return None
        return _layout.names_out(self.groups, self.names_in)

    def members(self, how: Settings) -> list[Member]:
        return [group.member(how.channel_axis) for group in self.groups if group.active]

    def changed(self, change: Callable[[Group], BaseEstimator]) -> Self:
        """With ``change(group)`` in each group that has a member."""
        groups = [
            g._replace(transformer=change(g)) if g.active else g for g in self.groups
        ]
        return self._replace(groups=groups)

    def marked_finished(self, finished: bool) -> Self:
        """With members that know whether all the data has come."""
        return self.changed(lambda group: _marked_finished(group.transformer, finished))

    def split(
        self, X: Array, offered: Metadata, how: Settings, method: str
    ) -> Splitter:
        """Split later data, which must hold all that the groups need."""
        splitter = how.split(X, offered, self.framed)
        self.schema.check_home(splitter.like, how.owner, method)
        self._locate(splitter, how)
        check_placement(self.groups, splitter)
        return splitter

    def jobs(self, splitter: Splitter) -> list[Job]:
        """The work of a transform."""
        return [
            Job(group, splitter.find(group.where), places)
            for group, places in zip(self.groups, self.places, strict=True)
            if not group.dropped
        ]

    def taught(
        self, splitter: Splitter, y: Array, how: Settings, method: str
    ) -> tuple[Self, list[Piece]]:
        """Let every member learn its part. Only "fit_transform" has pieces."""
        counts = splitter.samples > 0
        if y is not None and not several.is_dataset(splitter.given):
            y = by_samples(y, labelled_in(splitter.given), "y")
        weight: Array = splitter.shared.get(WEIGHT)
        if is_data_array(weight) and several.is_dataset(splitter.X):
            counts = bool((weight > 0).any())  # the members match it by name
        elif weight is not None:
            weight = masks.read_weights(weight, splitter.samples, splitter.like).values
            counts = bool(devices.namespace(weight).any(weight > 0))
            splitter.shared[WEIGHT] = weight
        if not counts and method != "partial_fit":
            raise nothing_to_fit(how)

        def learn(group: Group) -> tuple[Group, Array]:
            if not group.active:
                return group, None
            member, where = group.member(how.channel_axis), splitter.find(group.where)
            member, result = _teach(member, splitter, where, y, method)
            group = group.holding(member)
            if isinstance(splitter, ChannelSplitter):
                group = self._measured(group, member, result, splitter)
            elif tuple(getattr(result, "shape", ()))[1:] not in ((), (1,)):
                group = group._replace(flat=is_flat(splitter.take(where)[0]))
            return group, result

        learned = run_all(learn, self.groups, jobs_for(splitter.X, how.n_jobs))
        plan = self._replace(groups=[group for group, _ in learned])
        if counts and (method != "partial_fit" or plan._members_have_data(how)):
            plan = plan._replace(schema=plan.schema.counting(splitter.like))
        if not plan.keeps_layout and plan.keys is None:
            _layout.names_out(plan.groups, plan.names_in)  # refuses a clash
        if method != "fit_transform":
            return plan, []
        results = [result for group, result in learned if not group.dropped]
        pairs = zip(plan.jobs(splitter), results, strict=True)
        return plan, [Piece(job.where, job.places, result) for job, result in pairs]

    def taught_by_chunks(
        self, source: Container, data: Data, params: Metadata, how: Settings
    ) -> "Plan | Pending[Plan]":
        """Each chunk teaches a whole blank plan, and those merge in a tree."""
        self.refuse_foreign(how)
        self.refuse_requests(params, how)
        for member in self.members(how):
            member.transformer._check_can_stream()
        blank = self.changed(lambda group: clone(group.transformer))

        def of_chunk(chunk: Container, data: Data) -> Plan:
            splitter = how.split(chunk.head, data.keywords, self.framed)
            if self.schema.feature_names is not None and splitter.labels is not None:
                self._locate(splitter, how)
            return blank.taught(splitter, None, how, "partial_fit")[0]

        def merge(first: Plan, second: Plan) -> Plan:
            return first.merge(second, how)

        of_chunk(source, Data(source.head))  # any complaint comes before the pass
        axes = source.axes(how.channel_axis)
        learned = source.reduce(Reduction[Plan](of_chunk, merge), data, axes)
        return after(lambda plan: merge(self, plan), learned)

    def taught_lazily(
        self, splitter: Splitter, how: Settings, whole: bool
    ) -> "Plan | Pending[Plan]":
        """The member of each lazy input makes a task, and all run as one graph."""
        self.refuse_foreign(how)
        if WEIGHT in splitter.shared and splitter.samples and not self.members(how):
            masks.read_weights(splitter.shared[WEIGHT], splitter.samples, None)
        learned = {}
        for group in self.groups:
            if isinstance(member := group.member(how.channel_axis), OwnMember):
                part, offered = splitter.take(group.where)
                learned[group.where] = member.learn_lazily(part, offered, whole)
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

    def refuse_requests(self, params: Metadata, how: Settings) -> None:
        """Chunks are worked on elsewhere, where routing may be off."""
        for member in self.members(how):
            requests = (
                _routing.requests_for(member.transformer, name)
                for name in (WEIGHT, "mask", *params)
            )
            if any(found - {True} for found in requests) or params:
                raise ValueError(
                    f"Lazy input brings its weights and mask to every member, and no "
                    f"other metadata, so the requests of {member} cannot be met. "
                    "Compute the data first."
                )

    def check_partner(self, other: "Plan", how: Settings, their_axis: int) -> None:
        mine, theirs = (
            {(group.place, group.active, group.dropped) for group in plan.groups}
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
        theirs = {group.place: group for group in other.groups}
        groups = [_merged(group, theirs[group.place], how) for group in self.groups]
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
        members = [member for member in self.members(how) if member.learns]
        return not members or any(member.has_data for member in members)

    def _locate(self, splitter: Splitter, how: Settings) -> None:
        """Check X against the fit, and tell the splitter of columns that have moved."""
        names, labels = self.schema.feature_names, splitter.labels
        if self.keys is not None or splitter.keys is not None:
            found, keys = splitter.keys or [None], self.keys or [None]
            optional = set(self.keys or ()) - {*self.kept_keys, *found}
            named = {key for key in optional if isinstance(key, str)}
            framed = self.framed or labels is not None
            required = [key for key in keys if key not in named]
            several.check_keys(found, required, framed=framed)
            if isinstance(splitter, InputSplitter):
                splitter.restore(self.schema.arrangements)
        elif names is not None and any(isinstance(x, str) for x in labels or ()):
            wanted = [(g, g.used_columns) for g in self.groups if not g.dropped]
            splitter.moved = by_name(list(names), labels or [], wanted)
        else:
            assert isinstance(splitter, ChannelSplitter)
            self.schema.check_columns(splitter.given, splitter.axis)
            members = (group.transformer for group in self.groups if labels)
            are_channels = not any(map(takes_series, members))
            self.schema.check_labels(labels, how.owner, are_channels)
            check_width(splitter.selection.count, self.schema.width, how.owner)

    def _measured(
        self, group: Group, member: Member, result: Array, splitter: ChannelSplitter
    ) -> Group:
        """The group, with the columns that its member was seen to give."""
        if result is None and (
            isinstance(member.transformer, Strategy)
            or not member.has_data
            or isinstance(member, ForeignMember)
        ):
            return group
        if len(splitter.shape) > 2:
            if result is not None:
                check_shape(member, result, len(group.where), splitter)
            return group
        if isinstance(member.transformer, Strategy) and result.shape[1:] == (
            len(group.where),
        ):
            return group._replace(names=None)
        names = self.schema.feature_names
        given = [f"x{at}" if names is None else names[at] for at in group.where]
        return _layout.named(group, given, result)


def by_name(
    names: Sequence[Hashable],
    labels: Sequence[Hashable],
    wanted: Sequence[tuple[Group, list[int]]],
) -> dict[int, int] | None:
    """Where a frame with these ``labels`` has each of the ``names`` that some group
    wants; None if it has them all in their places."""
    if names == labels:
        return None
    found = {label: at for at, label in enumerate(labels)}
    for group, where in wanted:
        if missing := [names[at] for at in where if names[at] not in found]:
            raise ValueError(
                f"The group {group.name!r} needs the columns {brief(missing)}, which "
                f"are missing from X. It has {brief(labels)}."
            )
    return {at: found[names[at]] for _, where in wanted for at in where}


def check_shape(
    member: Member, result: Array, width: int, splitter: ChannelSplitter
) -> None:
    """Raise unless some rows of a member's result have room in the whole."""
    expected = list(splitter.shape)
    expected[splitter.axis] = width
    if (found := tuple(result.shape))[1:] == tuple(expected[1:]):
        return
    if len(expected) == 2:
        raise ValueError(
            f"{member} gave the shape {found}, but its fit calls for {width} columns."
        )
    raise ValueError(
        f"{member} turned the shape {tuple(expected[1:])} of a sample into "
        f"{found[1:]}, but on N-D data must keep it. Put a step that changes the shape "
        "after the hybrid, in a Pipeline."
    )


def nothing_to_fit(how: Settings) -> ValueError:
    return ValueError(
        f"{how.owner} has nothing to fit: X has no samples, or every value is NaN, "
        "masked or has a sample_weight of zero."
    )


def _marked_finished(member: BaseEstimator, finished: bool) -> BaseEstimator:
    if not own_learners(member):
        return member
    is_ours = isinstance(member, StreamingTransformer)
    twin = member._copy() if is_ours else copy.deepcopy(member)
    for step in own_learners(twin):
        step._mark_finished(finished)
    return twin


def _merged(group: Group, other: Group, how: Settings) -> Group:
    if not group.active:
        return group
    mine, theirs = (each.member(how.channel_axis) for each in (group, other))
    names = other.names if group.names is None else group.names
    return group.holding(mine.merged(theirs))._replace(names=names)


def _teach(
    member: Member, splitter: Splitter, where: Where, y: Array, method: str
) -> tuple[Member, Array]:
    in_blocks = method != "fit_transform" and _streams_exactly(member.transformer)
    if not (in_blocks and (blocks := splitter.blocks(where))):
        part, offered = splitter.take(where)
        return member.learn(method, part, y, offered)
    for rows in blocks:
        part, offered = splitter.take(where, rows)
        offered = _routing.arguments(member.transformer, method, offered)
        with config_context(enable_metadata_routing=False):  # by the requests of fit
            member, _ = member.learn("partial_fit", part, None, offered)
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
