"""How the hybrid learns: new members are fitted aside, then swapped in together."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from sklearn import clone

from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import masks, several
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._adapters import as_member
from sklearn_normkit.compose._foreign import ForeignMember
from sklearn_normkit.compose._groups import Group, check_placement, plan, run_all
from sklearn_normkit.compose._hybrid_params import HybridParams
from sklearn_normkit.compose._members import Member, OwnMember
from sklearn_normkit.compose._splitters import Results, Splitter, split
from sklearn_normkit.scalers._strategy import Scaler


class HybridFitting(HybridParams):
    """The fitting half of MultiInputHybrid."""

    _private_state = ("_plan", "_keys", "_framed")

    _plan: list[tuple[Any, ...]]
    _keys: list[Any] | None
    """The keys of the inputs; None after a fit on a single array or frame."""
    _framed: bool
    """Whether the fit was on a frame, so that frames stay frames."""

    @property
    def _groups(self) -> list[Group]:
        return [Group(*entry) for entry in self._plan]

    def _store(self, groups: Iterable[Group]) -> None:
        self._plan = [tuple(group) for group in groups]

    def _member(self, group: Group) -> Member:
        return group.member(self.channel_axis)

    def _members(self) -> list[Member]:
        return [self._member(group) for group in self._groups if group.active]

    def _with_transformers(self, change: Callable[[Group], Any]) -> Self:
        """A twin in which each active group holds ``change(group)``."""
        twin = self._copy()
        twin._store(
            group._replace(transformer=change(group)) if group.active else group
            for group in self._groups
        )
        return twin

    # Layout -----------------------------------------------------------------------

    def _start(self, X: Any, mask: Any) -> Splitter:
        """Lay the groups out over the first batch."""
        splitter = split(X, mask, self.channel_axis)
        self._store(plan(self, splitter))
        check_placement(self._groups, splitter)
        self._keys, self._framed = splitter.keys, splitter.labels is not None
        self.n_features_in_ = splitter.selection.count
        self._record_labels(splitter.labels)
        return splitter

    def _resume(self, X: Any, mask: Any, method: str) -> Splitter:
        """Split a later batch, which must be laid out as the first."""
        splitter = split(X, mask, self.channel_axis, self._framed)
        several.check_keys(splitter.keys or [None], self._keys or [None])
        self._check_home(splitter.like, method)
        self._check_labels(splitter.labels)
        self._check_width(splitter.selection.count, self.n_features_in_)
        check_placement(self._groups, splitter)
        return splitter

    def _meet(self, X: Any, mask: Any) -> Splitter:
        if self._has_data:
            return self._resume(X, mask, "partial_fit")
        return self._start(X, mask)

    # Learning ---------------------------------------------------------------------

    def _learn(self, X: Any, y: Any, weight: Any, mask: Any, method: str) -> Any:
        if dask.within(X):
            self._adopt(dask.compute(self._learn_lazily(X, weight, mask)))
            if method != "partial_fit":
                self._check_learned()
            return self.transform(X, mask=mask) if method == "fit_transform" else None
        splitter = self._meet(X, mask)
        results = self._teach(splitter, y, weight, method)
        return splitter.join(results) if method == "fit_transform" else None

    def _teach(self, splitter: Splitter, y: Any, weight: Any, method: str) -> Results:
        """Let every member learn its part. Only "fit_transform" has results."""
        counts = splitter.samples > 0
        if weight is not None:
            weight = masks.read_weights(weight, splitter.samples, splitter.like).values
            counts = bool(devices.namespace(weight).any(weight > 0))
        if not counts and method != "partial_fit":
            raise self._nothing_to_fit()

        def learn(group: Group) -> tuple[Group, Any]:
            if not group.active:
                return group, None
            member, result = self._teach_one(group, splitter, y, weight, method)
            return group.holding(member), result

        learned = run_all(learn, self._groups, self.n_jobs)
        self._store(group for group, _ in learned)
        if not self._has_data and counts and (method != "partial_fit" or self._fed()):
            self._record_home(splitter.like)
        return [(group.where, result) for group, result in learned if group.active]

    def _teach_one(
        self, group: Group, splitter: Splitter, y: Any, weight: Any, method: str
    ) -> tuple[Member, Any]:
        member = self._member(group)
        streams = method != "fit_transform" and isinstance(group.transformer, Scaler)
        if not (streams and (blocks := splitter.blocks(group.where))):
            part, mask = splitter.take(group.where)
            return member.learn(method, part, y, weight, mask)
        for rows in blocks:
            part, mask = splitter.take(group.where, rows)
            share = None if weight is None else weight[rows]
            member, _ = member.learn("partial_fit", part, None, share, mask)
        if method == "fit":
            member.check_learned()
        return member, None

    def _fed(self) -> bool:
        """False while everything that the members have met was absent."""
        members = self._members()
        return not members or any(member.has_data for member in members)

    def _check_learned(self) -> None:
        if not self._has_data:
            raise self._nothing_to_fit()
        for member in self._members():
            member.check_learned()

    def _nothing_to_fit(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} has nothing to fit: X has no samples, or every "
            "value is NaN, masked or has a sample_weight of zero."
        )

    def _unpack(self, batch: Any) -> dict[str, Any]:
        if isinstance(batch, tuple | list):
            raise ValueError(
                f"A batch is a {type(batch).__name__}, which could be several inputs "
                "or (X, y). Say which with unpack, as in unpack=lambda b: {'X': b[0]}."
            )
        return {"X": batch}

    # Dask -------------------------------------------------------------------------

    def _learn_lazily(self, X: Any, weight: Any, mask: Any) -> Any:
        twin = self._copy()
        if devices.is_dask(X):
            return twin._learn_chunks(X, weight, mask)
        return twin._learn_inputs(X, weight, mask)

    def _learn_chunks(self, X: Any, weight: Any, mask: Any) -> Any:
        """Each chunk teaches a whole blank hybrid, and those merge in a tree."""
        empty = dask.stand_in(X)
        self._meet(empty, None)
        self._refuse_foreign()
        blank = self._with_transformers(lambda group: clone(group.transformer))
        blank._learn_chunk(empty, None, None)  # any complaint comes before the pass
        (task,) = dask.reduce_chunks(
            blank._learn_chunk,
            type(self)._combined,
            X,
            weight,
            mask,
            resolve_axis(self.channel_axis, empty.shape),
            split_channels=False,
        )
        return dask.lazily(self._combined, task)

    def _learn_chunk(self, X: Any, weight: Any, mask: Any) -> Self:
        twin = self._copy()
        splitter = split(X, mask, self.channel_axis, self._framed)
        twin._teach(splitter, None, weight, "partial_fit")
        return twin

    def _learn_inputs(self, X: Any, weight: Any, mask: Any) -> Any:
        """The member of each Dask input makes a task, and all run as one graph."""
        splitter = self._meet(X, mask)
        self._refuse_foreign()
        if weight is not None and splitter.samples and not self._members():
            masks.read_weights(weight, splitter.samples, None)
        learned = {}
        for group in self._groups:
            member = self._member(group)
            if not isinstance(member, OwnMember):
                continue
            part, keep = splitter.take(group.where)
            if dask.within(part):
                learned[group.where] = member.learn_lazily(part, weight, keep)
            else:
                member, _ = member.learn("partial_fit", part, None, weight, keep)
                learned[group.where] = member.transformer
        keys, home = list(learned), self._copy()
        home._record_home(splitter.like)

        def finish(*transformers: Any) -> "HybridFitting":
            found = dict(zip(keys, transformers, strict=True))
            twin = self._with_transformers(lambda group: found[group.where])
            if twin._fed():
                twin._home = home._home
            return twin

        return dask.lazily(finish, *learned.values())

    def _refuse_foreign(self) -> None:
        for member in self._members():
            _refuse_foreign(member)

    # Merging ----------------------------------------------------------------------

    def _check_mergeable(self, other: Self) -> None:
        for hybrid in (self, other):
            if "_plan" not in hybrid.__dict__:  # one that saw only empty batches has it
                hybrid._check_fitted()
        mine, theirs = (
            {(group.place, group.active) for group in hybrid._groups}
            for hybrid in (self, other)
        )
        if mine != theirs or self.channel_axis != other.channel_axis:
            raise ValueError(
                "Cannot merge hybrids whose groups differ in their names, in what they "
                "select, or in channel_axis."
            )
        for group, partner in self._paired(other):
            if group.active:
                self._member(group).check_partner(other._member(partner))

    def _merged(self, other: Self) -> Self:
        merged = clone(self)  # so that set_params on it reaches no other's members
        merged._adopt(self._combined(other))
        return merged

    def _combined(self, other: Self) -> Self:
        twin = self._copy()
        twin._join_labels(other)
        twin._framed = self._framed or other._framed
        if other._has_data:
            twin._check_home(other._home, "merge")
            twin._home = other._home
        twin._store(
            group.holding(self._member(group).merged(other._member(partner)))
            if group.active
            else group
            for group, partner in self._paired(other)
        )
        return twin

    def _paired(self, other: Self) -> list[tuple[Group, Group]]:
        theirs = {group.place: group for group in other._groups}
        return [(group, theirs[group.place]) for group in self._groups]


def _refuse_foreign(member: Member) -> None:
    if isinstance(member, ForeignMember):
        raise member.dask_error()
    if isinstance(member.transformer, HybridParams):
        for inner in member.transformer._templates():
            _refuse_foreign(as_member(inner, member.title))
