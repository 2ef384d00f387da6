"""Each column, channel or input scaled its own way."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
from sklearn import clone
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._base.parameters import Constraints, all_or_nothing, is_integer
from sklearn_normkit._base.schema import Schema
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Names
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import several
from sklearn_normkit._inputs.container import Container, Pending, computed, recognize
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule, VisualBlock
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._availability import if_parts_have
from sklearn_normkit.compose._routing import NOTHING, Metadata
from sklearn_normkit.compose._steps import own_learners
from sklearn_normkit.compose.hybrid import _applying, _layout
from sklearn_normkit.compose.hybrid._groups import (
    PASSTHROUGH,
    Group,
    Triple,
    are_triples,
    check_members,
    lay_out,
)
from sklearn_normkit.compose.hybrid._plan import Plan, Settings, nothing_to_fit
from sklearn_normkit.compose.hybrid._splitters import Splitter

_METHODS = ("fit", "partial_fit", "fit_transform", "transform", "inverse_transform")


class MultiInputHybrid(StreamingTransformer[Plan]):
    """Transform each group of columns, channels or inputs in its own way.

    It does the job of :class:`~sklearn.compose.ColumnTransformer`, but leaves columns
    in their places, inverts, streams, and takes N-D data, several inputs and masks.

    Parameters
    ----------
    transformers : list of (name, member, selector), default=()
        A member is a transformer, "passthrough" or "drop". On a table, a selector is
        anything that ``ColumnTransformer`` takes. On an N-D array it picks channels. On
        a dict, tuple, :class:`MultiInput` or structured array it picks inputs by key or
        position, and each gets its own clone. Groups may not overlap.
    remainder : transformer, "passthrough" or "drop", default="passthrough"
        The member for all that no group selects.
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
        With several inputs: each one's fitted member, "passthrough" or "drop".
    output_indices_ : dict
        Where each group's columns stand in the result: a slice if they are side by
        side, else a list. With several inputs, a list of their keys.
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
        fixed_count = plan.schema.width if plan.fixed else None
        keys = range(fixed_count) if fixed_count else plan.keys
        groups = _applying.groups_of(plan, keys, self.remainder)
        return {group.where: group.transformer for group in groups}

    @property
    def output_indices_(self) -> dict[str, slice | list[Hashable]]:
        names = [name for name, _, _ in self._triples()] + ["remainder"]
        return _applying.output_indices(self._fitted(), names)

    def fit(
        self,
        X: Array,
        y: Array = None,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        **params: Array,
    ) -> Self:
        """Forget any earlier data, and fit a clone of each member on its part of X.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
        y : array-like, default=None
            For the members.
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and not negative. Each member that learns must take weights.
        mask : array-like, container of them, or True, default=None
            True or 1 where X counts, as for a scaler. With several inputs, the same
            kind of container; an input may have none.
        **params
            With metadata routing on, for the members that request them.

        Returns
        -------
        self : MultiInputHybrid
            If the call raises, it stays as it was.
        """
        if not self._routed("fit", params):
            return super().fit(X, y, sample_weight, mask=mask)
        with self._fitting(X, y):
            self._fit(Data(X, y, sample_weight, mask), params)
            self._mark_finished(True)
        return self

    @if_parts_have("partial_fit")
    def partial_fit(
        self,
        X: Array,
        y: Array = None,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        **params: Array,
    ) -> Self:
        """Learn from one more batch. One with nothing to count changes nothing.

        Parameters
        ----------
        X, y, sample_weight, mask, **params
            As in :meth:`fit`.

        Returns
        -------
        self : MultiInputHybrid
        """
        data, routed = (
            Data(X, y, sample_weight, mask),
            self._routed("partial_fit", params),
        )
        with self._fitting(X, y):
            state = self._learned(self._state, data, whole=False, params=routed)
            return self._take(computed(state))

    fit_batches = if_parts_have("partial_fit")(StreamingTransformer.fit_batches)
    merge = if_parts_have("merge")(StreamingTransformer.merge)

    def fit_transform(
        self,
        X: Array,
        y: Array = None,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        **params: Array,
    ) -> Array:
        """Fit to X and transform it, with each member's own ``fit_transform``.

        Parameters
        ----------
        X, y, sample_weight, mask, **params
            As in :meth:`fit`.

        Returns
        -------
        X_new
            As from :meth:`transform`.
        """
        routed = self._routed("fit_transform", params)
        with all_or_nothing(self):
            return self._fit_transform(Data(X, y, sample_weight, mask), routed)

    def transform(self, X: Array, *, mask: Array = None, **params: Array) -> Array:
        """Transform each group, and put the results in the fitted order.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
            Laid out as in the fit. After a fit on named columns, a frame may have them
            in any order, have others too, and lack the dropped ones.
        mask, **params
            As in :meth:`fit`.

        Returns
        -------
        X_new : X's kind of container
            Untouched columns and inputs are exactly as they were.
        """
        plan, how = self._plan_for(X), self._how
        offered = {**self._routed("transform", params), **_routing.given(mask=mask)}
        if (source := recognize(X)).lazy:
            return self._map_lazily("transform", source, mask, params)
        splitter = plan.split(X, offered, how, "transform")
        pieces = _applying.pieces("transform", splitter, plan.jobs(splitter), how)
        return self._as_requested(splitter.join(pieces, plan.labels_out), X)

    @if_parts_have("inverse_transform")
    def inverse_transform(
        self, X: Array, mask: Array = None, channels: Array = None, **params: Array
    ) -> Array:
        """Undo the transform, of everything or of some columns or inputs.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
            As :meth:`transform` gives it. A frame's columns are found by name.
        mask : array-like, container of them, or True, default=None
            As in :meth:`fit`.
        channels : name, position or list of them, default=None
            The columns or inputs of the result that X holds, in order. One column may
            be 1-D, and one input may come without a container.
        **params
            As in :meth:`fit`.

        Returns
        -------
        X_original : X's kind of container
            The fitted columns or inputs, less the dropped ones.
        """
        plan, how = self._fitted(), self._how
        routed = self._routed("inverse_transform", params)
        offered = {**routed, **_routing.given(mask=mask)}
        if plan.keys is not None:
            plan = self._plan_for(X) if channels is None else plan
            return _applying.inverted_inputs(
                plan, X, offered, channels, how, self.remainder
            )
        if (source := recognize(X)).lazy:
            return self._map_lazily(
                "inverse_transform", source, mask, params, channels=channels
            )
        result, names = _applying.inverted_channels(plan, X, offered, channels, how)
        return result if names is None else self._as_requested(result, X, names)

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the result's columns or inputs.

        Columns keep their names, unless their member makes other columns of them. They
        then have the member's own, with ``group__`` in front of any that clash.

        Parameters
        ----------
        input_features : array-like of str, default=None

        Returns
        -------
        names : ndarray of str objects
        """
        given, plan = (
            list(super().get_feature_names_out(input_features)),
            self._fitted(),
        )
        if plan.keys is None:
            groups = [_layout.renamed(group, given) for group in plan.groups]
            given = _layout.names_out(groups, given)
        elif input_features is None and all(isinstance(k, str) for k in plan.keys):
            given = plan.kept_keys or given
        elif not plan.keeps_layout:
            given = [given[plan.keys.index(key)] for key in plan.kept_keys]
        return np.array(given, dtype=object)

    def get_metadata_routing(self) -> MetadataRouter:
        """The metadata that it and its members ask for.

        Returns
        -------
        routing : MetadataRouter
        """
        calls = {method: (method,) for method in _METHODS}
        members = self._members().items()
        return _routing.router_of(self, {name: (m, calls) for name, m in members})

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

    def _set_params(self, params: dict[str, Array]) -> None:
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

    def _members(self) -> dict[str, BaseEstimator]:
        """The transformers as they were given, by the names of their groups."""
        triples = [*self._triples(), ("remainder", self.remainder, None)]
        return {name: member for name, member, _ in triples if hasattr(member, "fit")}

    def _templates(self) -> list[BaseEstimator]:
        return list(self._members().values())

    def _titled_parts(self) -> dict[str, BaseEstimator]:
        return {f"the group {name!r}": m for name, m in self._members().items()}

    def _routed(self, method: str, params: Metadata) -> Metadata:
        if params:
            _sklearn.refuse_unrouted(params, self, method)
            _routing.check_requested(self, method, params)
        return params

    @property
    def _how(self) -> Settings:
        members = self._templates() if _routing.is_on() else ()
        mask_names = {"mask"}.union(*map(_routing.mask_names, members))
        return Settings(self._name, self.channel_axis, self.n_jobs, mask_names)

    # Learning -----------------------------------------------------------------------

    def _laid_out(
        self, plan: Plan | None, X: Array, offered: Metadata
    ) -> tuple[Plan, Splitter]:
        """The plan to go on with, or a new one for the first batch; and X, split."""
        if plan is not None and plan.schema.has_data:
            return plan, plan.split(X, offered, self._how, "partial_fit")
        splitter = self._how.split(X, offered)
        groups = lay_out(self._triples(), self.remainder, splitter)
        return Plan.over(groups, splitter), splitter

    def _learned(
        self, state: Plan | None, data: Data, *, whole: bool, params: Metadata = NOTHING
    ) -> Plan | Pending[Plan]:
        if state is not None and _is_lazy(data.X):  # it may be sent to a cluster
            state = state.marked_finished(False)
        if (source := recognize(data.X)).lazy:
            source.axes(self.channel_axis)
            plan, _ = self._laid_out(state, source.head, {})
            return plan.taught_by_chunks(source, data, params, self._how)
        plan, splitter = self._laid_out(state, data.X, {**params, **data.keywords})
        if _is_lazy(data.X):
            return plan.taught_lazily(splitter, self._how, whole)
        method = "fit" if whole else "partial_fit"
        return plan.taught(splitter, data.y, self._how, method)[0]

    def _fit(self, data: Data, params: Metadata = NOTHING) -> None:
        self._take(computed(self._learned(None, data, whole=True, params=params)))
        if _is_lazy(data.X):  # else each member's own fit has checked
            self._check_learned()

    def _fit_transform(self, data: Data, params: Metadata = NOTHING) -> Array:
        """A member's ``fit_transform`` may differ on purpose, as TargetEncoder's."""
        if _is_lazy(data.X) or overrides(self, "fit", "partial_fit", "transform"):
            fitting, transforming = (
                _routing.arguments(self, method, params)
                for method in ("fit", "transform")
            )
            fit: Callable[..., Self] = self.fit
            fit(*data.positional, **data.keywords, **fitting)
            return self.transform(
                data.X, **_routing.given(mask=data.mask), **transforming
            )
        with self._fitting(data.X, data.y):
            plan, splitter = self._laid_out(None, data.X, {**params, **data.keywords})
            plan, pieces = plan.taught(splitter, data.y, self._how, "fit_transform")
            result = splitter.join(pieces, plan.labels_out)
            return self._take(plan)._as_requested(result, data.X)

    def _check_learned(self) -> None:
        if self._state is None or not self._state.schema.has_data:
            raise nothing_to_fit(self._how)
        for member in self._state.members(self._how):
            member.check_learned()

    def _unpack(self, batch: Array, batches: Iterable[Array]) -> dict[str, Array]:
        if isinstance(batch, tuple | list):
            raise ValueError(
                f"A batch is a {type(batch).__name__}, which could be several inputs "
                "or (X, y). Say which with unpack, as in unpack=lambda b: {'X': b[0]}."
            )
        return {"X": batch}

    def _mark_finished(self, finished: bool) -> None:
        if self._state is not None:
            self._state = self._state.marked_finished(finished)

    def _check_can_stream(self) -> None:
        super()._check_can_stream()
        for member in self._templates():
            for step in own_learners(member):
                step._check_can_stream()

    def _check_mergeable(self, other: Self) -> None:
        self._started().check_partner(other._started(), self._how, other.channel_axis)

    def _merged(self, other: Self) -> Self:
        if other._state is None or self._state is None:  # a member with no chunk yet
            return (self if other._state is None else other)._copy()
        merged = self._copy()  # with members of its own, for set_params to change
        merged.__dict__.update(vars(clone(self)))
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
        return self._laid_out(None, X, {})[0]

    def _map_lazily(
        self,
        method: str,
        source: Container,
        mask: Array,
        params: Metadata,
        **options: Array,
    ) -> Array:
        self._fitted().refuse_foreign(self._how)
        self._fitted().refuse_requests(params, self._how)
        twin = self._copy().set_output(transform="default")  # out of later fits' reach
        # An override has already had its turn.
        call = getattr(MultiInputHybrid, method).__get__(twin)
        # A lost mask is noticed now, and the chunks then need not look for one.
        head = call(source.head, mask=None if mask is None else True, **options)

        def run(chunk: Container, keep: Array, channels: object) -> Array:
            return call(chunk.X, mask=True if keep is None else keep, **options)

        axis = source.axes(self.channel_axis).kept if source.ndim > 1 else None
        result = source.map(run, mask, axis, split_channels=False)
        return _applying.with_width_of(head, result, axis)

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
        plan = Plan(**fields)
        return plan._replace(groups=[Group(*group) for group in plan.groups])


def _is_lazy(X: Array) -> bool:
    """Whether X, or one of its inputs, is in a lazy container."""
    if several.kind_of(X):
        return any(map(_is_lazy, (several.inputs_of(X) or {}).values()))
    return recognize(X).lazy
