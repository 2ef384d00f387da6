"""The base of every scaler, ours or a user's."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import Tags

from sklearn_normkit import _sklearn
from sklearn_normkit._base.parameters import (
    BOOLEAN,
    NOT_NEGATIVE,
    NUMBER_OR_NONE,
    Constraints,
    check_same_parameters,
    dtype_kind,
    is_bool,
)
from sklearn_normkit._base.reports import read_only
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._engines import devices, summaries
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import lost_mask, names
from sklearn_normkit._inputs.axes import (
    Axes,
    ChannelAxis,
    is_valid,
    names_in,
)
from sklearn_normkit._inputs.container import Container, Pending, recognize
from sklearn_normkit._inputs.containers.dask import after
from sklearn_normkit._inputs.containers.sample import perhaps_one
from sklearn_normkit._inputs.coordinates import in_fitted_order
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.integers import LargeIntegers, is_finer_than_integers
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit._inputs.reading import check_padding
from sklearn_normkit._math import Affine
from sklearn_normkit._math.elementwise import ElementwiseMap
from sklearn_normkit._math.summary import Summary
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit._warnings import warn
from sklearn_normkit.scalers import _checks
from sklearn_normkit.scalers._arranging import as_fitted, at_home
from sklearn_normkit.scalers._common_docs import with_common_docs
from sklearn_normkit.scalers._from_stats import Layout
from sklearn_normkit.scalers._learning import (
    Fitted,
    Seen,
    WholeData,
    check_total_weight,
    observing,
)
from sklearn_normkit.scalers._maps import affine_of, center_and_divisor_of
from sklearn_normkit.scalers._rule import ScalingRule, affine_by_rule
from sklearn_normkit.scalers._scaling import ChannelNames, Direction, Scaling
from sklearn_normkit.scalers._sealed import check_open, holds_values, to_save
from sklearn_normkit.scalers._spread import SpreadRule
from sklearn_normkit.scalers._statistics import (
    KINDS,
    Floats,
    MomentStatistics,
    Statistics,
    kind_of,
    summary_of,
)

Stats = Any
"""The ``Statistics`` of whichever kind a subclass names as its ``summary``."""


@with_common_docs
@read_only("center_", "divisor_", "n_samples_seen_", "rank_error_")
class Strategy(StreamingTransformer[Fitted]):
    """Base class of the scalers. Subclass it to scale by a rule of your own.

    A subclass names the ``summary`` of the data that it needs, and defines
    :meth:`center_and_divisor`. This class supplies the rest: masks, weights, streaming,
    constant and empty channels, the inverse, other array libraries and export.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    summary : {{"moments", "extrema", "quantiles"}}
        Set by the subclass: which statistics :meth:`center_and_divisor` gets.
    centers : bool, default=True
        A subclass whose center is always 0 may set it to False, to take sparse data.
    {attributes}

    Examples
    --------
    >>> from sklearn_normkit import Strategy
    >>> class MidRange(Strategy):
    ...     summary = "extrema"
    ...     def center_and_divisor(self, stats):
    ...         return (stats.min + stats.max) / 2, (stats.max - stats.min) / 2
    >>> MidRange().fit_transform([[10], [25], [30]]).ravel()
    array([-1. ,  0.5,  1. ])
    """

    # Outside __dict__, which scikit-learn forbids a transform to change.
    __slots__ = ("_last_scaling",)
    _last_scaling: tuple[tuple[object, ...], Scaling]

    summary: str
    centers: bool = True
    require_mask: bool = True  # which formats 1 and 2 do not hold

    center_: Floats
    divisor_: Floats
    n_samples_seen_: Floats

    _parameter_constraints: ClassVar[Constraints] = {
        "channel_axis": [
            Rule(
                is_valid,
                "None, an integer other than 0 (the axis of the samples), a "
                "dimension's name, or a tuple of integers or of names without repeats",
            )
        ],
        "mask_value": NUMBER_OR_NONE,
        "fill_value": NUMBER_OR_NONE,
        "require_mask": BOOLEAN,
        "min_divisor": NOT_NEGATIVE,
        "dtype": [
            Rule(
                lambda dtype: dtype is None or dtype_kind(dtype) == "float",
                "a floating dtype or None",
            )
        ],
        "copy": BOOLEAN,
    }
    _settings: ClassVar[Callable[..., tuple[object, ...]]] = operator.attrgetter(
        "_state", *_parameter_constraints
    )

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # Its own constraints add to those that it inherits.
        for base in cls.__mro__[1:]:
            inherited = vars(base).get("_parameter_constraints", {})
            cls._parameter_constraints = inherited | cls._parameter_constraints
        cls._settings = operator.attrgetter("_state", *cls._parameter_constraints)

    def __init__(
        self,
        *,
        channel_axis: ChannelAxis = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        require_mask: bool = True,
        min_divisor: float = 0.0,
        dtype: object = None,
        copy: bool = True,
    ) -> None:
        self.channel_axis = channel_axis
        self.mask_value = mask_value
        self.fill_value = fill_value
        self.require_mask = require_mask
        self.min_divisor = min_divisor
        self.dtype = dtype
        self.copy = copy

    def center_and_divisor(self, stats: Stats) -> tuple[ArrayLike, ArrayLike]:
        """What to subtract from each channel, and what to divide it by.

        Parameters
        ----------
        stats : object
            It has ``weight``; and ``mean`` and ``std`` if ``summary`` is "moments",
            ``min`` and ``max`` if it is "extrema", or ``quantile(q)``, for q from 0 to
            1, if it is "quantiles". They are float64 arrays of one shape, which may be
            any: compute entry by entry. A list of q adds a first axis.

        Returns
        -------
        center, divisor : float or ndarray in the shape of the statistics
            Finite, and the divisor not negative. A divisor of 0 marks a constant
            channel, and becomes 1 or ``min_divisor``; in a group, it becomes the
            divisor of all the training data.
        """
        return center_and_divisor_of(affine_by_rule(self._scaling_rule(), stats))

    def transform(
        self, X: Array, copy: bool | None = None, *, mask: Array = None
    ) -> Array:
        """Scale each channel of X.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            With the fitted channels. Its other axes may differ from the fit's. If a
            negative ``channel_axis`` lands on its first axis, it is one sample.
        copy : bool, default=None
            Takes the place of the constructor's ``copy`` for this call.
        mask : array-like or True, default=None
            As in :meth:`fit`. True says that nothing is hidden.

        Returns
        -------
        X_new : array of X's shape, library and device
            A frame gives a NumPy array, unless ``set_output`` says otherwise. A Dask
            collection gives a lazy one.
        """
        state, scaling = self._fitted_scaling()
        needs_mask = self._needs_mask(state.schema)
        if (
            (self.copy if copy is None else copy is True)
            and (mask is True or (mask is None and not needs_mask))
            and _sklearn.output_setting(self) == "default"
            and (table := state.plain_rows(X)) is not None
            and (result := scaling.apply_to_rows(table)) is not None
        ):
            return result

        source = perhaps_one(self._source(X), self.channel_axis)
        axes = self._axes(source, state)
        places = _checks.check_against(
            state, source, axes, self.channel_axis, self._name, "transform"
        )
        if source.dims is None:
            state.schema.check_unmoved(X)
        lost_mask.check_mask(mask, needs_mask, self._name)
        result = scaling.take(places).apply(source, mask, self._in_place(copy))
        if places is not None:
            return in_fitted_order(result, state.schema.coords)
        return self._as_requested(result, X) if source.tabular else result

    def inverse_transform(
        self,
        X: Array,
        copy: bool | None = None,
        *,
        mask: Array = None,
        channels: Array = None,
        dtype: object = None,
    ) -> Array:
        """Undo the scaling.

        Scaled padding cannot be told from data, so ``mask_value`` is not looked for.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            Scaled data. It may be 1-D if it holds a single channel.
        copy : bool, default=None
            As in :meth:`transform`.
        mask : array-like or True, default=None
            As in :meth:`fit`.
        channels : int, str or list of them, default=None
            The channels that X holds, in order, if it does not hold them all.
        dtype : dtype, default=None
            The dtype of the result. An integer dtype rounds and clips.

        Returns
        -------
        X_original : array of X's shape, library and device
            A frame gives a frame if ``set_output`` asks for one.
        """
        state, scaling = self._fitted_scaling()
        if dtype is not None and dtype_kind(dtype) is None:
            raise ValueError(
                f"dtype must be a floating or integer dtype, got {dtype!r}."
            )
        schema, source = state.schema, perhaps_one(self._source(X), self.channel_axis)
        scaling, chosen, labels = scaling.inverse(dtype), None, source.labels
        if channels is None:
            names.check_order(state.given_labels, labels)
        else:
            _checks.check_choosable(source, self.channel_axis)
            chosen = names.channel_indices(channels, schema.width or 1, schema.names)
            scaling = scaling.take(chosen)
        schema.check_order(labels, chosen, not state.pooled)
        self._check_sparse(source, state)
        schema.check_home(source.like, self._name, "inverse_transform")
        if source.ndim != 1 or scaling.n_channels > 1:
            axes = source.axes(self.channel_axis)
            scaling = scaling.take(schema.places_in(source, axes, chosen))
            if chosen is None:
                _checks.check_channels(state, axes, self.channel_axis, self._name)
            else:
                hint = f" They are those of channels={channels!r}."
                check_width(axes.width, len(chosen), self._name, hint)

        result = scaling.apply(source, mask, self._in_place(copy))
        if labels is None or not source.tabular:
            return in_fitted_order(result, schema.coords_of(chosen))
        if (columns := names.feature_names(labels)) is None:
            columns = self.get_feature_names_out()[chosen or slice(None)]
        return self._as_requested(result, X, columns)

    # What a built-in strategy fills in ----------------------------------------------

    def _scaling_rule(self) -> ScalingRule:
        """Declare the center and the spread. Unlike ``center_and_divisor``, a declared
        rule gives a map that neither rounds its end points nor overflows."""
        raise TypeError(f"{self._name} must define center_and_divisor(self, stats).")

    def _maps_before(self) -> tuple[ElementwiseMap, ...]:
        """Return the maps that the values go through before the affine one."""
        return ()

    def _maps_after(self) -> tuple[ElementwiseMap, ...]:
        """Return the maps that the values go through after the affine one."""
        return ()

    def _own_reports(self, stats: Stats, affine: Affine) -> Mapping[str, Floats | None]:
        """The fitted attributes that not every strategy has."""
        return {}

    def _clipped(self, affine: Affine) -> Affine:
        """As in scikit-learn, ``clip`` can be changed without fitting again."""
        return affine

    def _sparse_error(self) -> Exception:
        return TypeError(
            f"{self._name} would make sparse X dense. Pass a dense array, or use a "
            "strategy that does not center, such as MaxAbsStrategy."
        )

    # From statistics to a scaling ---------------------------------------------------

    def _kind(self) -> type[Statistics[Summary]]:
        summary = getattr(self, "summary", None)
        if not isinstance(summary, str) or summary not in KINDS:
            raise ValueError(
                f"{self._name}.summary must be one of {list(KINDS)}, got {summary!r}."
            )
        return KINDS[summary]

    @property
    def _has_own_formula(self) -> bool:
        """Whether a subclass has written ``center_and_divisor``."""
        return type(self).center_and_divisor is not Strategy.center_and_divisor

    def _affine(self, stats: Stats) -> Affine:
        """Return the affine map that this strategy makes of the statistics."""
        if self._has_own_formula:
            return affine_of(self.center_and_divisor, stats, self._name, self.centers)
        return affine_by_rule(self._scaling_rule(), stats)

    def _scaling_by(self, affine: Affine, called: ChannelNames = None) -> Scaling:
        """Return what ``transform`` does with this map under the parameters."""
        return Scaling(
            self._clipped(affine),
            self.channel_axis,
            self.mask_value,
            self.fill_value,
            self.dtype,
            names=called,
            before=self._maps_before(),
            after=self._maps_after(),
        )

    def _scaling_in_direction(self, affine: Affine, direction: Direction) -> Scaling:
        """Return what is done with this map in one of the directions."""
        scaling = self._scaling_by(affine)
        if direction not in ("transform", "revert"):
            scaling = scaling.for_targets()
        if direction == "spread":
            scaling = scaling.without_offsets()
        if direction in ("transform", "targets"):
            return scaling
        return scaling.inverse()

    def _scale_by_reference(
        self,
        direction: Direction,
        y: Array,
        mask: Array,
        reference: Array,
        reference_mask: Array,
        channels: Array = None,
    ) -> Array:
        """Scale y by the statistics with which this estimator scales ``reference``.

        The scopes have this method too. A strategy's statistics are the fitted ones,
        whatever the reference holds.
        """
        state, _ = self._fitted_scaling()
        assert state.affine is not None
        scaling = self._scaling_in_direction(state.affine, direction)
        if channels is not None and not state.pooled:
            known = state.schema.feature_names
            chosen = names.channel_indices(channels, scaling.n_channels, known)
            scaling = scaling.take(chosen)
        if y.ndim <= 2:
            # The columns of a table of targets are time steps if there is one channel.
            channel_axis = None if scaling.n_channels == 1 else 1
            scaling = replace(scaling, channel_axis=channel_axis)
        source = recognize(y, "y")
        if scaling.channel_axis is not None:
            width = source.axes(scaling.channel_axis).width if y.ndim > 1 else 1
            if width != scaling.n_channels:
                raise ValueError(
                    f"y has {width} channels, but takes its statistics from "
                    f"{scaling.n_channels} of X. List those that it holds in "
                    "target_channels."
                )
        return scaling.apply(source, mask)

    def _fitted_scaling(self) -> tuple[Fitted, Scaling]:
        """The state, and what ``transform`` does. Checking takes longer than scaling a
        row, so it is skipped while the state and parameters are the same objects."""
        settings = type(self)._settings(self)
        last, scaling = getattr(self, "_last_scaling", ((), None))
        if scaling is None or not all(map(operator.is_, settings, last)):
            state = self._fitted()
            self._check_params()
            _checks.check_pooling(state, self.channel_axis)
            assert state.affine is not None
            scaling = self._scaling_by(state.affine, state.names)
            if is_finer_than_integers(state.affine):
                scaling = replace(scaling, checks_integers=True)
            self._last_scaling = settings, scaling
        return settings[0], scaling  # type: ignore[return-value]

    def _in_place(self, copy: bool | None) -> bool:
        if copy is not None and not is_bool(copy):
            raise TypeError(
                f"copy must be True, False or None, got a {type(copy).__name__}. Pass "
                "a mask by name, as mask=."
            )
        # Making a frame of the result could still fail, and X must then be intact.
        framed = _sklearn.output_setting(self) != "default"
        return not (framed or (self.copy if copy is None else copy))

    # Checks -------------------------------------------------------------------------

    def _needs_mask(self, schema: Schema) -> bool:
        """Whether a transform must get a mask, after a fit with this schema."""
        return schema.masked and bool(self.require_mask)

    def _source(self, X: Array) -> Container:
        return recognize(X).along(self.channel_axis)

    def _axes(self, source: Container, state: Fitted | None) -> Axes:
        self._check_sparse(source, state)
        axes = source.axes(self.channel_axis)
        if self.mask_value is not None:
            check_padding(self.mask_value, axes, self.channel_axis)
        return axes

    def _check_sparse(self, source: Container, state: Fitted | None) -> None:
        if issparse(source.X):
            affine = None if state is None else state.affine
            if self.centers or (affine and np.nan_to_num(affine.source.origin).any()):
                raise self._sparse_error()

    # Learning -----------------------------------------------------------------------

    def _learned(
        self, state: Fitted | None, data: Data, *, whole: bool
    ) -> Fitted | Pending[Fitted]:
        kind = self._kind()
        if state is not None and state.summary is not None:
            check_open(state.summary, self._name)
            kind = kind_of(state.summary) if state.fixed else kind
        if state is None and (fitted := self._fitted_to_table(kind, data)):
            return fitted
        source = self._source(data.X)
        axes = self._axes(source, state)
        state = state or Fitted(Schema(), not axes.all_kept)
        places = None
        if state.summary is not None:
            _checks.check_pooling(state, self.channel_axis)
            places = _checks.check_against(
                state, source, axes, self.channel_axis, self._name, "partial_fit"
            )
        if not state.schema.has_data:
            given = state.schema.coords if state.fixed else None
            first = Schema.of(axes.width, source.labels)._replace(
                masked=state.schema.masked,
                channel_shape=axes.channel_shape,
                coords=given or source.coords(axes),
            )
            first = first.arranged_as(source.X) if source.dims is None else first
            state = state._replace(schema=first, pooled=not axes.all_kept)
        called = state.names if places is None else places.tolist()
        how = observing(kind, self.channel_axis, self.mask_value, called)
        home, again = state.schema.home_for(source.like), None
        if whole and not state.summary and (piece := source.in_one_piece(data, axes)):
            source, data = piece
            again = WholeData(source, data, self.channel_axis, self.mask_value)
        return after(
            lambda seen: self._with(state, as_fitted(seen, places), home, again),
            source.reduce(how, data, axes),
        )

    def _fitted_to_table(
        self, kind: type[Statistics[Summary]], data: Data
    ) -> Fitted | None:
        """The shortcut for a first fit. None unless X is a small, plain table."""
        X = data.X
        if not (
            kind is MomentStatistics
            and data.weight is data.mask is self.mask_value is None
            and self.channel_axis in (1, -1)
            and (summary := summaries.of_small_table(X))
        ):
            return None
        schema = Schema(X.shape[1], home=Schema().home_for(X))
        return self._derived(Fitted(schema, False), summary)

    def _with(
        self, state: Fitted, seen: Seen, home: Array, again: WholeData | None = None
    ) -> Fitted:
        schema = state.schema._replace(masked=True) if seen.masked else state.schema
        if not np.count_nonzero(seen.summary.weight):
            return state._replace(schema=schema)
        summary = state.summary
        if summary is None:
            summary = seen.summary
        elif type(summary) is not type(seen.summary):
            raise ValueError(
                f"{self._name} now needs another summary than it was fitted with. Call "
                "fit again."
            )
        elif not state.fixed:
            summary = summary.merge(seen.summary)
        state = state._replace(schema=schema._replace(home=home), finished=False)
        state = self._derived(state, summary, again)
        if again is not None and state.affine is not None:
            LargeIntegers(again.source.X).check(state.affine)
        return state

    @np.errstate(all="ignore")
    def _derived(
        self, state: Fitted, summary: Summary, again: WholeData | None = None
    ) -> Fitted:
        """With all that follows from a summary and the current parameters."""
        check_total_weight(summary)
        kind = kind_of(summary) if state.fixed else self._kind()
        stats = kind(summary, state.fixed, SpreadRule(float(self.min_divisor)), again)
        affine = self._affine(stats)
        reports = {**stats._reports, **self._own_reports(stats, affine)}
        return state._replace(
            summary=summary, affine=affine, reports=at_home(state, affine, reports)
        )

    def _take(self, state: Fitted) -> Self:
        self._assign(state, state.reports)
        if state.summary is not None:
            self.n_features_in_ = state.schema.width or 1
        return self

    def _mark_finished(self, finished: bool) -> None:
        if self._state is not None and holds_values(self._state.summary):
            self._state = self._state._replace(finished=finished)

    def _check_learned(self) -> None:
        state = self._state
        if state is None or state.summary is None or not state.schema.has_data:
            raise ValueError(
                f"{self._name} has nothing to fit: X has no samples, or every value is "
                "NaN, masked or has a weight of zero."
            )
        weight = state.summary.weight
        if not state.fixed and np.count_nonzero(weight) < weight.size:
            known = state.names or ()
            empty = brief(known[int(at)] for at in np.flatnonzero(weight == 0))
            warn(
                f"The channels {empty} have no data to fit: every value is NaN, masked "
                "or has zero weight. They give NaN until partial_fit brings some."
            )

    def _check_mergeable(self, other: Self) -> None:
        if self._is_fixed or other._is_fixed:
            raise ValueError(
                "A scaler made by from_stats is fixed, and has no count to weigh its "
                "statistics by, so it cannot be merged. Fit one on data instead."
            )
        for scaler in (self, other):
            check_open(scaler._started().summary, self._name)
        check_same_parameters(self.get_params(), other.get_params())

    def _merged(self, other: Self) -> Self:
        if other._state is None or self._state is None:  # a member with no chunk yet
            return (self if other._state is None else other)._copy()
        mine, theirs = self._state, other._state
        if mine.summary is None and theirs.summary is not None:
            return other._merged(self)
        by_name = bool(names_in(self.channel_axis))
        schema = mine.schema.merge(theirs.schema, "scaler", by_name)
        state = mine._replace(schema=schema, finished=False)
        if theirs.summary is not None:
            places = mine.schema.places_of(theirs.schema, by_name)
            seen = as_fitted(Seen(theirs.summary, False), places)
            state = self._with(state, seen, state.schema.home)
        return self._copy()._take(state)

    # Fixed statistics ---------------------------------------------------------------

    @property
    def _is_fixed(self) -> bool:
        return self._state is not None and self._state.fixed

    def _fixed(self, summary: Summary, layout: Layout) -> Fitted:
        self._check_params()
        layout, summary = layout.in_order(self.channel_axis, summary)
        schema, pooled = layout.schema(self.channel_axis), self.channel_axis is None
        return self._derived(
            Fitted(schema, pooled, fixed=True, given_labels=layout.labels), summary
        )

    def _blank(self) -> Fitted | None:
        state = self._state
        if state is None or state.summary is None or not state.fixed:
            return None
        shape = state.schema.channel_shape or state.summary.weight.shape
        coords = None if state.given_labels is None else state.schema.coords
        return self._fixed(state.summary, Layout(shape, state.given_labels, coords))

    # scikit-learn's protocols -------------------------------------------------------

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None and self._state.summary is not None

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        return twin if (fixed := self._blank()) is None else twin._take(fixed)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.centers
        if self.dtype is not None and dtype_kind(self.dtype) == "float":
            tags.transformer_tags.preserves_dtype = [devices.dtype_name(self.dtype)]
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        text: str = super().__repr__(N_CHAR_MAX)
        return f"{text} [fixed by from_stats]" if self._is_fixed else text

    def _saved(self, state: Fitted) -> Saved:
        summary = state.summary and to_save(state.summary, state.finished)
        return {
            "pooled": state.pooled,
            "finished": state.finished,
            "summary": summary and summary._asdict(),
            "affine": state.affine and state.affine._asdict(),
            "fixed": state.fixed,
            "given_labels": state.given_labels,
        }

    def _loaded(self, fields: Saved) -> Fitted:
        if fields["summary"] is None:
            return Fitted(**fields)
        affine, summary = Affine(**fields["affine"]), summary_of(fields["summary"])
        state = Fitted(**fields)._replace(summary=summary, affine=affine)
        if "center_" not in self.__dict__:  # format 1
            self.__dict__.update(at_home(state, affine, {}))
        return state


_sklearn.print_as_estimator(Strategy.__repr__)
