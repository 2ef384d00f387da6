"""Each column, channel or input scaled its own way."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import clone
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, Tags, get_tags

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.parameters import Constraints, is_integer
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.streaming import StreamingTransformer, supports
from sklearn_normkit._base.transformer import Names
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.axes import axes_to_add
from sklearn_normkit._inputs.container import Container, Pending, as_array, recognize
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule, VisualBlock
from sklearn_normkit.compose.hybrid._groups import (
    PASSTHROUGH,
    Group,
    Triple,
    are_triples,
    check_members,
    check_placement,
    lay_out,
    run_all,
)
from sklearn_normkit.compose.hybrid._plan import Plan, Settings, nothing_to_fit
from sklearn_normkit.compose.hybrid._selectors import Selection
from sklearn_normkit.compose.hybrid._splitters import Splitter, split
from sklearn_normkit.compose.members._members import Subset, as_series, or_true


class _Job(NamedTuple):
    """A group's member, and where in X its data lies this time."""

    group: Group
    where: Any
    subset: Subset | None = None


class MultiInputHybrid(StreamingTransformer[Plan]):
    """Scale each group of columns, channels or inputs with its own transformer.

    Unlike :class:`~sklearn.compose.ColumnTransformer`, it returns its input's layout,
    inverts, streams, and takes N-D data, several inputs and masks.

    Parameters
    ----------
    transformers : list of (name, transformer or "passthrough", selector), default=()
        On a table, a selector is anything that ``ColumnTransformer`` takes. On an N-D
        array it picks channels. On a dict, tuple, :class:`MultiInput` or structured
        array it picks inputs by key or position, and each gets its own clone. Groups
        may not overlap, and a transformer must keep its input's shape.
    remainder : transformer or "passthrough", default="passthrough"
        The strategy for all that no group selects.
    channel_axis : int, default=1
        The axis that selectors split. With several inputs, each scaler's own applies,
        and this one only serves members from other libraries.
    n_jobs : int, default=None
        How many members work at once, in threads.

    Attributes
    ----------
    named_transformers_ : Bunch
        The fitted member of each group that selected something, "remainder" too.
        With several inputs, every group has a dict by input.
    input_transformers_ : dict
        With several inputs: each one's fitted member, or "passthrough".
    n_features_in_ : int
        The number of columns, channels or inputs.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if X had names that are all strings.

    Examples
    --------
    >>> from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
    >>> from sklearn_normkit import MultiInputHybrid
    >>> hybrid = MultiInputHybrid(
    ...     [("id", "passthrough", [0]), ("price", MinMaxStrategy(), [2])],
    ...     remainder=StandardizeStrategy(),
    ... )
    >>> hybrid.fit_transform([[7, 1, 100], [8, 3, 300]])
    array([[ 7., -1.,  0.],
           [ 8.,  1.,  1.]])
    >>> hybrid.inverse_transform([0.25, 0.5], channels=2)
    array([150., 200.])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "transformers": [Rule(are_triples, "a list of (name, transformer, selector)")],
        "channel_axis": [
            Rule(lambda v: is_integer(v) and v, "an integer other than 0")
        ],
        "n_jobs": [
            Rule(
                lambda v: v is None or (is_integer(v) and v),
                "None or an integer other than 0",
            )
        ],
    }

    def __init__(
        self,
        transformers: Sequence[Triple] = (),
        *,
        remainder: BaseEstimator = PASSTHROUGH,
        channel_axis: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.transformers = transformers
        self.remainder = remainder
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs

    @classmethod
    def _of_fixed(cls, members: dict[int, BaseEstimator], count: int | None) -> Self:
        """A hybrid over several inputs that needs no fit, since its members, given by
        position, are fixed. If ``count`` is None, it takes any number of inputs."""
        triples = [
            (f"input_{at}", member, at) for at, member in sorted(members.items())
        ]
        groups = [Group(name, at, member) for name, member, at in triples]
        return cls(triples)._take(
            Plan(Schema(count), groups, [*sorted(members)], False, True)
        )

    @property
    def named_transformers_(self) -> Bunch:
        plan = self._fitted()
        if plan.keys is None:
            return Bunch(**{group.name: group.transformer for group in plan.groups})
        given = [name for name, _, _ in self._triples()] + ["remainder"]
        named: dict[str, dict[Hashable, BaseEstimator]] = {name: {} for name in given}
        for group in plan.groups:
            named.setdefault(group.name, {})[group.where] = group.transformer
        return Bunch(**named)

    @property
    def input_transformers_(self) -> dict[Hashable, BaseEstimator]:
        plan = self._fitted()
        if plan.keys is None:
            raise AttributeError(
                "input_transformers_ exists after a fit on several inputs. For columns "
                "and channels, see named_transformers_."
            )
        keys = (
            range(plan.schema.width) if plan.fixed and plan.schema.width else plan.keys
        )
        return {group.where: group.transformer for group in self._groups_of(plan, keys)}

    def transform(self, X: Array, *, mask: Array = None) -> Array:
        """Transform each group, and put the results back in their places.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
            Laid out as in the fit.
        mask : array-like, container of them, or True, default=None
            With several inputs, the same kind of container; an input may have none.

        Returns
        -------
        X_new : X's kind of container
            Untouched columns and inputs are exactly as they were.
        """
        plan = self._plan_for(X)
        if (source := recognize(X)).lazy:
            return self._map_lazily("transform", source, mask)
        splitter = plan.split(X, mask, self._how, "transform")
        jobs = [_Job(group, group.where) for group in plan.groups]
        return self._in_container(self._map("transform", splitter, jobs), X)

    @supports("inverse_transform")
    def inverse_transform(
        self, X: Array, mask: Array = None, channels: Array = None
    ) -> Array:
        """Undo the transform, of everything or of some columns or inputs.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
        mask : array-like, container of them, or True, default=None
            As in :meth:`transform`.
        channels : name, position or list of them, default=None
            The columns or inputs that X holds, in order. One column may be 1-D, and
            one input may come without a container.

        Returns
        -------
        X_original : X's kind of container
        """
        plan = self._fitted()
        if plan.keys is not None:
            return self._invert_inputs(X, mask, channels)
        if (source := recognize(X)).lazy:
            return self._map_lazily(
                "inverse_transform", source, mask, channels=channels
            )
        return self._invert_channels(plan, X, mask, channels)

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the output's columns or inputs, which are those of the input.

        Parameters
        ----------
        input_features : array-like of str, default=None

        Returns
        -------
        names : ndarray of str objects
        """
        found, keys = super().get_feature_names_out(input_features), self._fitted().keys
        if input_features is None and keys and all(isinstance(k, str) for k in keys):
            return np.array(keys, dtype=object)
        return found

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The parameters; if ``deep``, each member too, and its own as name__param.

        Parameters
        ----------
        deep : bool, default=True

        Returns
        -------
        params : dict
        """
        params: dict[str, object] = super().get_params(deep=deep)
        for name, member, _ in self._triples() if deep else ():
            params[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{k}": v for k, v in member.get_params().items()}
        return params

    # Parameters ---------------------------------------------------------------------

    def _set_params(self, params: dict[str, Any]) -> None:
        """A group's name stands for its whole member."""
        if "transformers" in params:
            self.transformers = params.pop("transformers")
        triples = self._triples()
        if any(name in params for name, _, _ in triples):
            self.transformers = [
                (name, params.pop(name, member), selector)
                for name, member, selector in triples
            ]
        members = {name: member for name, member, _ in self._triples()}
        members["remainder"] = params.get("remainder", self.remainder)
        for key in params:
            name, nested, _ = key.partition("__")
            if nested and isinstance(members.get(name), str):
                raise ValueError(
                    f"Cannot set {key!r}: the group {name!r} is {members[name]!r}."
                )
        super()._set_params(params)

    def _check_params(self) -> None:
        super()._check_params()
        check_members(self.transformers, self.remainder)

    def _triples(self) -> list[Triple]:
        """``transformers``; nothing if it is malformed, which ``fit`` reports."""
        return list(self.transformers) if are_triples(self.transformers) else []

    def _templates(self) -> list[BaseEstimator]:
        members = [member for _, member, _ in self._triples()] + [self.remainder]
        return [member for member in members if hasattr(member, "fit")]

    def _supports(self, method: str) -> bool:
        return all(hasattr(member, method) for member in self._templates())

    @property
    def _how(self) -> Settings:
        return Settings(self._name, self.channel_axis, self.n_jobs)

    # Learning -----------------------------------------------------------------------

    def _laid_out(
        self, plan: Plan | None, X: Array, mask: Array
    ) -> tuple[Plan, Splitter]:
        """The plan to go on with, or a new one for the first batch; and X, split."""
        if plan is not None and plan.schema.has_data:
            return plan, plan.split(X, mask, self._how, "partial_fit")
        splitter = split(X, mask, self.channel_axis)
        groups = lay_out(self._triples(), self.remainder, splitter)
        return Plan.over(groups, splitter), splitter

    def _learned(
        self, state: Plan | None, data: Data, *, whole: bool
    ) -> Plan | Pending[Plan]:
        if (source := recognize(data.X)).lazy:
            source.axes(self.channel_axis)
            plan, _ = self._laid_out(state, source.head, None)
            return plan.taught_by_chunks(source, data, self._how)
        plan, splitter = self._laid_out(state, data.X, data.mask)
        if _is_lazy(data.X):
            return plan.taught_lazily(splitter, data, self._how, whole)
        return plan.taught(
            splitter, data, self._how, "fit" if whole else "partial_fit"
        )[0]

    def _fit(self, data: Data) -> None:
        if _is_lazy(data.X):
            super()._fit(data)
        else:  # each member's own fit checks what it has learned
            plan, splitter = self._laid_out(None, data.X, data.mask)
            self._take(plan.taught(splitter, data, self._how, "fit")[0])

    def _fit_transform(self, data: Data) -> Array:
        """A member's ``fit_transform`` may differ on purpose, as TargetEncoder's."""
        if _is_lazy(data.X) or overrides(self, "fit", "partial_fit", "transform"):
            return super()._fit_transform(data)
        with self._fitting(data.X, data.y):
            plan, splitter = self._laid_out(None, data.X, data.mask)
            plan, results = plan.taught(splitter, data, self._how, "fit_transform")
            return self._take(plan)._in_container(splitter.join(results), data.X)

    def _check_learned(self) -> None:
        if self._state is None or not self._state.schema.has_data:
            raise nothing_to_fit(self._how)
        for member in self._state.members(self._how):
            member.check_learned()

    def _unpack(self, batch: Array) -> dict[str, Array]:
        if isinstance(batch, tuple | list):
            raise ValueError(
                f"A batch is a {type(batch).__name__}, which could be several inputs "
                "or (X, y). Say which with unpack, as in unpack=lambda b: {'X': b[0]}."
            )
        return {"X": batch}

    def _check_mergeable(self, other: Self) -> None:
        self._started().check_partner(other._started(), self._how, other.channel_axis)

    def _merged(self, other: Self) -> Self:
        if other._state is None or self._state is None:  # a member with no chunk yet
            return (self if other._state is None else other)._copy()
        merged = self._copy()  # with members of its own, for set_params to change
        vars(merged).update(vars(clone(self)))
        return merged._take(self._state.merge(other._state, self._how))

    # Transforming -------------------------------------------------------------------

    def _plan_for(self, X: Array) -> Plan:
        """The fitted plan; or, if it is fixed and has met no data, one made for X."""
        if not (plan := self._fitted()).fixed:
            return plan
        inputs = several.inputs_of(X)
        if inputs is None:
            raise ValueError(
                "X is a single array, but this hybrid scales several inputs. Pass them "
                "as a tuple; or one as (X,)."
            )
        if plan.schema.width not in (None, len(inputs)):
            raise ValueError(
                f"X has {len(inputs)} inputs, but this hybrid expects "
                f"{plan.schema.width}."
            )
        return self._laid_out(None, X, None)[0]

    def _groups_of(self, plan: Plan, keys: Sequence[Hashable]) -> list[Group]:
        """The group of each input. A fixed hybrid lists none for its remainder."""
        listed = {group.where: group for group in plan.groups}
        return [listed.get(k) or Group("remainder", k, self.remainder) for k in keys]

    def _map(self, method: str, splitter: Splitter, jobs: list[_Job]) -> Array:
        def run(job: _Job) -> tuple[Any, Any]:
            part, mask = splitter.take(job.where)
            result = job.group.member(self.channel_axis).apply(
                method, part, mask, job.subset
            )
            return job.where, result

        active = [job for job in jobs if job.group.active]
        return splitter.join(run_all(run, active, self.n_jobs))

    def _map_lazily(
        self, method: str, source: Container, mask: Array, **options: Array
    ) -> Array:
        self._fitted().refuse_foreign(self._how)
        twin = self._copy().set_output(transform="default")  # out of later fits' reach
        # An override has already had its turn.
        call = getattr(MultiInputHybrid, method).__get__(twin)
        # Any warning comes now, and the chunks then need not repeat it.
        call(source.head, mask=None if mask is None else True, **options)

        def run(chunk: Container, keep: Array, channels: slice) -> Array:
            return call(chunk.X, mask=or_true(keep), **options)

        axis = source.axes(self.channel_axis).kept if source.head.ndim > 1 else None
        return source.map(run, mask, axis, split_channels=False)

    def _invert_channels(
        self, plan: Plan, X: Array, mask: Array, channels: Array
    ) -> Array:
        fitted = plan.schema.feature_names
        chosen = list(range(self.n_features_in_))
        if channels is not None:
            chosen = names.channel_indices(channels, self.n_features_in_, fitted)
            _refuse_repeats(chosen, channels)
        several.check_keys(several.inputs_of(X) or [None], [None])
        table = X if frames.is_frame(X) else as_array(X)
        flat = len(chosen) == 1 and len(table.shape) == 1
        added = axes_to_add(self.channel_axis) if flat else 0
        table = table[:, *[None] * added] if flat else table

        splitter = split(table, mask, self.channel_axis, plan.framed)
        plan.schema.check_home(splitter.like, self._name, "inverse_transform")
        plan.schema.check_order(splitter.labels, chosen)
        check_width(splitter.selection.count, len(chosen), self._name)
        check_placement(plan.groups, splitter)
        jobs = _jobs_on(plan.groups, chosen)
        result = self._map("inverse_transform", splitter, jobs)
        if flat:
            return as_series(result[:, *[0] * added], X)
        if splitter.labels is None:
            return result
        return self._in_container(result, X, self.get_feature_names_out()[chosen])

    def _invert_inputs(self, X: Array, mask: Array, channels: Array) -> Array:
        plan = self._plan_for(X) if channels is None else self._fitted()
        keys = plan.keys or [] if channels is None else _chosen_keys(plan, channels)
        bare = channels is not None and len(keys) == 1 and not several.kind_of(X)
        if bare:
            X, mask = (X,), (mask,)
        splitter = split(X, mask, self.channel_axis)
        plan.schema.check_home(splitter.like, self._name, "inverse_transform")

        # Inputs that have only a position stand for the chosen ones, in order.
        held = splitter.keys or [None]
        in_order = held == list(range(len(keys))) and several.kind_of(X) != "dict"
        if channels is None or not in_order:
            several.check_keys(held, keys)
            held = keys
        jobs = list(map(_Job, self._groups_of(plan, keys), held))
        result = self._map("inverse_transform", splitter, jobs)
        return result[0] if bare else result

    def _in_container(
        self, result: Array, X: Array, columns: Names | None = None
    ) -> Array:
        """Apply ``set_output``. A frame changes library without changing its values."""
        wanted = _sklearn.output_setting(self)
        if wanted == "default" or self._fitted().keys is not None:
            return result
        if not frames.is_frame(result):
            return self._as_requested(result, X, columns)
        _sklearn.container_adapter("transform", self)  # refuses an unknown setting
        return frames.converted(result, wanted)

    # scikit-learn's protocols -------------------------------------------------------

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None and (
            self._state.fixed or self._state.schema.has_data
        )

    def _sk_visual_block_(self) -> VisualBlock:
        triples = [*self._triples(), ("remainder", self.remainder, "all the rest")]
        names, members, selectors = zip(*triples, strict=True)
        return VisualBlock("parallel", members, names=names, name_details=selectors)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [get_tags(m) for m in self._templates() if not isinstance(m, type)]
        tags.array_api_support = all(member.array_api_support for member in members)
        tags.input_tags.allow_nan = all(
            member.input_tags.allow_nan for member in members
        )
        tags.input_tags.positive_only = any(m.input_tags.positive_only for m in members)
        tags.target_tags.required = any(m.target_tags.required for m in members)
        kept = [getattr(m.transformer_tags, "preserves_dtype", ()) for m in members]
        tags.transformer_tags.preserves_dtype = [
            dtype
            for dtype in ("float64", "float32", "float16")
            if all(dtype in dtypes for dtypes in kept)
        ]
        return tags

    def _saved(self, state: Plan) -> Saved:
        return state._asdict() | {"groups": [tuple(group) for group in state.groups]}

    def _loaded(self, fields: Saved) -> Plan:
        return Plan(
            **fields | {"groups": [Group(*group) for group in fields["groups"]]}
        )


def _is_lazy(X: Array) -> bool:
    """Whether X, or one of its inputs, is in a lazy container."""
    if several.kind_of(X):
        return any(map(_is_lazy, (several.inputs_of(X) or {}).values()))
    return recognize(X).lazy


def _chosen_keys(plan: Plan, channels: Array) -> Sequence[Hashable]:
    keys: Sequence[Hashable]
    if plan.keys is not None and not plan.fixed:
        selection = Selection(len(plan.keys), plan.keys, "input", keyed=True)
        keys = [
            selection.label(at)
            for at in selection.positions(channels, None, "channels")
        ]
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


def _jobs_on(groups: list[Group], chosen: list[int]) -> list[_Job]:
    """The work on an array that holds the ``chosen`` channels, in that order."""
    place = {channel: at for at, channel in enumerate(chosen)}
    jobs = []
    for group in groups:
        held = [own for own, channel in enumerate(group.where) if channel in place]
        width = len(group.where)
        if held:
            where = [place[group.where[own]] for own in held]
            subset = Subset(held, width) if len(held) < width else None
            jobs.append(_Job(group, where, subset))
    return jobs
