"""How the hybrid learns: new members are fitted aside, then swapped in together."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn import clone

from sklearn_normkit import _dask
from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import masks, several
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._groups import Group, check_placement, plan, run_all
from sklearn_normkit.compose._hybrid_params import HybridParams
from sklearn_normkit.compose._members import Member
from sklearn_normkit.compose._splitters import Splitter, split


class HybridFitting(HybridParams):
    """The fitting half of MultiInputHybrid."""

    _private_state = ("_plan", "_keys", "_framed")

    _plan: list[tuple[Any, ...]]
    _keys: list[Any] | None
    """The keys of the inputs; None after a fit on a single array or frame."""
    _framed: bool

    @property
    def _groups(self) -> list[Group]:
        return [Group(*entry) for entry in self._plan]

    def _store(self, groups: Iterable[Group]) -> None:
        self._plan = [tuple(group) for group in groups]

    def _member(self, group: Group) -> Member:
        return group.member(self.channel_axis)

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
        return (
            self._resume(X, mask, "partial_fit")
            if self._has_data
            else self._start(X, mask)
        )

    def _learn(self, X: Any, y: Any, weight: Any, mask: Any, method: str) -> Any:
        if _dask.within(X):
            self._adopt(_dask.compute(self._learn_lazily(X, weight, mask)))
            if method != "partial_fit":
                self._check_learned()
            return self.transform(X, mask=mask) if method == "fit_transform" else None
        splitter = self._meet(X, mask)
        results = self._teach(splitter, y, weight, method)
        return splitter.join(results) if method == "fit_transform" else None

    def _teach(self, splitter: Splitter, y: Any, weight: Any, method: str) -> Any:
        counts = splitter.samples > 0
        if weight is not None:
            weight = masks.read_weights(weight, splitter.samples, splitter.like).values
            counts = bool(devices.namespace(weight).any(weight > 0))
        if counts and not self._has_data:
            self._record_home(splitter.like)
        if not self._has_data and method != "partial_fit":
            self._check_learned()
        return self._teach_members(splitter, y, weight, method)

    def _teach_members(
        self, splitter: Splitter, y: Any, weight: Any, method: str
    ) -> Any:
        def learn(group: Group) -> tuple[Group, Any]:
            if not group.active:
                return group, None
            part, mask = splitter.take(group.where)
            member, result = self._member(group).learn(method, part, y, weight, mask)
            return group.holding(member), result

        learned = run_all(learn, self._groups, self.n_jobs)
        self._store(group for group, _ in learned)
        return [(group.where, result) for group, result in learned if group.active]

    def _check_learned(self) -> None:
        if not self._has_data:
            raise ValueError(
                f"{type(self).__name__} has nothing to fit: X has no samples, or every "
                "sample_weight is zero."
            )
        for group in self._groups:
            if group.active:
                self._member(group).check_learned()

    def _unpack(self, batch: Any) -> dict[str, Any]:
        if isinstance(batch, tuple | list):
            raise ValueError(
                f"A batch is a {type(batch).__name__}, which could be several inputs or "
                "(X, y). Say which with unpack, as in unpack=lambda b: {'X': b[0]}."
            )
        return {"X": batch}

    # Dask -------------------------------------------------------------------------

    def _learn_lazily(self, X: Any, weight: Any, mask: Any) -> Any:
        twin = self._copy()
        if not devices.is_dask(X):  # several inputs, whose members each make a task
            splitter = twin._meet(X, mask)
            twin._teach_members(splitter, None, weight, "partial_fit")
            tasks = {
                at: g.transformer
                for at, g in enumerate(twin._groups)
                if devices.is_dask(g.transformer)
            }
            twin._store(
                g._replace(transformer=None) if at in tasks else g
                for at, g in enumerate(twin._groups)
            )
            twin._record_home(splitter.like)
            return _dask.lazily(twin._with_members, list(tasks), *tasks.values())

        empty = _dask.stand_in(X)
        twin._meet(empty, None)
        blank = twin._copy()
        blank._store(
            g._replace(transformer=clone(g.transformer)) if g.active else g
            for g in twin._groups
        )
        blank._refuse_foreign()
        blank._learn_chunk(
            empty, None, None
        )  # a member's complaint comes before the pass
        axis = resolve_axis(self.channel_axis, empty.shape)
        (task,) = _dask.reduce_chunks(
            blank._learn_chunk,
            HybridFitting._merged,
            X,
            weight,
            mask,
            axis,
            split_channels=False,
        )
        return _dask.lazily(twin._merged, task)

    def _learn_chunk(self, X: Any, weight: Any, mask: Any) -> Self:
        twin = self._copy()
        twin._teach(
            split(X, mask, self.channel_axis, self._framed), None, weight, "partial_fit"
        )
        return twin

    def _with_members(self, places: list[int], *members: Any) -> Self:
        twin, groups = self._copy(), self._groups
        for at, member in zip(places, members, strict=True):
            groups[at] = groups[at]._replace(transformer=member)
        twin._store(groups)
        return twin

    def _refuse_foreign(self) -> None:
        for group in self._groups:
            if group.active:
                self._member(group).require_ours_for_dask()

    # Merging ----------------------------------------------------------------------

    def _check_mergeable(self, other: Self) -> None:
        for hybrid in (self, other):
            if "_plan" not in hybrid.__dict__:  # one that saw only empty batches has it
                hybrid._check_fitted()
        mine, theirs = (
            [
                (g.name, g.where, g.active)
                for g in sorted(hybrid._groups, key=lambda g: (g.name, str(g.where)))
            ]
            for hybrid in (self, other)
        )
        if mine != theirs or self.channel_axis != other.channel_axis:
            raise ValueError(
                "Cannot merge hybrids whose groups differ in their names, in what they "
                "select, or in channel_axis."
            )
        for group, partner in self._paired(other):
            member = self._member(group)
            with member.named_in_errors():
                if member.is_ours:
                    group.transformer._check_partner(partner.transformer)

    def _merged(self, other: Self) -> Self:
        twin, groups = self._copy(), []
        twin._join_labels(other)
        if other._has_data:
            twin._check_home(other._home, "merge")
            twin._home = other._home
        for group, partner in self._paired(other):
            if group.active:
                member, transformer = self._member(group), group.transformer
                with member.named_in_errors():
                    merge = transformer._merged if member.is_ours else transformer.merge
                    merged = merge(partner.transformer)
                group = group._replace(
                    transformer=merged, masked=group.masked or partner.masked
                )
            groups.append(group)
        twin._store(groups)
        return twin

    def _paired(self, other: Self) -> list[tuple[Group, Group]]:
        theirs = {(group.name, str(group.where)): group for group in other._groups}
        return [(group, theirs[group.name, str(group.where)]) for group in self._groups]
