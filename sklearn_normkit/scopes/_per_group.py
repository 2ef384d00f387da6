"""Each group of samples by its own statistics."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from sklearn import clone

from sklearn_normkit._base.parameters import BOOLEAN, Constraints, is_bool
from sklearn_normkit._base.reports import read_only
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.streaming import supports
from sklearn_normkit._base.transformer import Names
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, lost_mask, masks, names, several
from sklearn_normkit._inputs.alignment import weight_beside
from sklearn_normkit._inputs.arrangements import labelled_in
from sklearn_normkit._inputs.container import (
    Container,
    Pending,
    Reduction,
    computed,
    recognize,
)
from sklearn_normkit._inputs.containers.dask import after
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit._math import Affine
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._maps import center_and_divisor_of
from sklearn_normkit.scopes import _cells
from sklearn_normkit.scopes._fitted_input import Part, summarized
from sklearn_normkit.scopes._groups import Groups
from sklearn_normkit.scopes._input import Rows, read_rows, read_targets
from sklearn_normkit.scopes._keyed import Keyed, take_apart
from sklearn_normkit.scopes._keys import Keys, as_attribute, read_keys
from sklearn_normkit.scopes._rows import Direction, scaling_of
from sklearn_normkit.scopes._scope import Scope

_UNSEEN = ("error", "global", "own")


@read_only("groups_", "center_", "divisor_")
class PerGroup(Scope[Groups]):
    """Scale each subject, speaker or store by statistics of its own.

    The key that names a sample's group travels inside X, so that it survives
    cross-validation, scoring and serving. Everything else in X is scaled.

    Parameters
    ----------
    strategy : Strategy, default=None
        Which statistics to use; None is ``StandardizeStrategy()``. Its parameters also
        say where the channels are, and what is absent. X is never overwritten.
    by : str or int
        The name or position of the key: a column of a table or frame, or one of
        several inputs. Keys are numbers, text, times or categories, compared by value,
        and a missing key is a group like any other.
    unseen : {"error", "global", "own"}, default="error"
        What a key gets that is new, or had no weight: an error that names it; the
        statistics of all the training data; or those of its own rows in this call,
        which depend on the batch and have no inverse.
    drop : bool, default=False
        Leave the key out of the result, which then has no inverse.

    Attributes
    ----------
    groups_ : ndarray of shape (n_groups,)
        The keys, sorted. A missing key is None, and comes last.
    center_, divisor_ : ndarray of shape (n_groups, n_channels), or dict of them
        The result is ``(x - center_) / divisor_``. A group's empty channel has those
        of all the training data, and its constant channel their divisor. With several
        inputs, there is an array for each.
    n_features_in_ : int
        The number of columns or inputs, with the key.
    feature_names_in_ : ndarray of str
        Only after a fit on a frame whose columns have names.

    Examples
    --------
    >>> from sklearn_normkit import PerGroup
    >>> X = [[7, 1.0], [7, 3.0], [9, 1000.0], [9, 5000.0]]
    >>> scaler = PerGroup(by=0).fit(X)
    >>> scaler.groups_, scaler.center_.ravel()
    (array([7., 9.]), array([2.e+00, 3.e+03]))
    >>> scaler.transform([[9, 7000.0]])
    array([[9., 2.]])
    """

    groups_: np.ndarray
    center_: Array
    divisor_: Array

    _parameter_constraints: ClassVar[Constraints] = {
        **Scope._parameter_constraints,
        "by": [
            Rule(
                lambda by: isinstance(by, str | int | np.integer) and not is_bool(by),
                "the name or position of one column or input",
            )
        ],
        "unseen": [
            Rule(lambda v: isinstance(v, str) and v in _UNSEEN, f"one of {_UNSEEN}")
        ],
        "drop": BOOLEAN,
    }

    def __init__(
        self,
        strategy: Strategy | None = None,
        *,
        by: str | int,
        unseen: Literal["error", "global", "own"] = "error",
        drop: bool = False,
    ) -> None:
        self.strategy = strategy
        self.by = by
        self.unseen = unseen
        self.drop = drop

    def transform(self, X: Array, *, mask: Array = None) -> Array:
        """Scale each sample by the statistics of its group.

        Parameters
        ----------
        X : table, data frame, Dask collection or several inputs
            With the key.
        mask : array-like, True or several masks, default=None
            True where X counts. It never hides the key.

        Returns
        -------
        X_new : container of X's kind
            After a fit on a frame, a frame gives a frame. The key is as it was.
        """
        schema = self._fitted().schema
        needed = schema.masked and self._rules()._needs_mask(schema)
        lost_mask.check_mask(mask, needed, self._name)
        return self._applied("transform", X, mask)

    def _supports(self, method: str) -> bool:
        if method == "inverse_transform" and (self.drop or self.unseen == "own"):
            raise AttributeError(
                f"{self._name} has no inverse with drop=True, which loses the key, or "
                'with unseen="own", whose statistics are not kept.'
            )
        return True

    @supports("inverse_transform")
    def inverse_transform(self, X: Array, *, mask: Array = None) -> Array:
        """Undo the scaling.

        Parameters
        ----------
        X, mask
            As in :meth:`transform`, with scaled values.

        Returns
        -------
        X_original : container of X's kind
        """
        return self._applied("revert", X, mask)

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the input's columns, without the key if it is dropped.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Must equal ``feature_names_in_`` if that exists.

        Returns
        -------
        names : ndarray of str objects
        """
        found = super().get_feature_names_out(input_features)
        if not self.drop:
            return found
        return (
            found[found != self.by]
            if isinstance(self.by, str)
            else np.delete(found, self.by)
        )

    # Transforming -------------------------------------------------------------------

    def _applied(self, direction: Direction, X: Array, mask: Array) -> Array:
        strategy, source = self._rules(), self._lazy_source(X)
        if source is None:
            return self._in_container(self._of_chunk(direction, X, mask, strategy), X)
        if self.unseen == "own":
            raise ValueError(
                'unseen="own" takes statistics from the rows at hand, which for a lazy '
                'X would be one chunk. Compute X first, or use unseen="global".'
            )
        twin, strategy = self._copy(), strategy._copy()  # out of later calls' reach

        def run(chunk: Container, keep: Array) -> Array:
            return twin._of_chunk(direction, chunk.X, keep, strategy)

        return source.map_samples(run, mask, 1)

    def _of_chunk(
        self, direction: Direction, X: Array, mask: Array, strategy: Strategy
    ) -> Array:
        forward = direction == "transform"
        keyed = self._checked(X, mask, "transform" if forward else "inverse_transform")
        keys = read_keys(keyed.keys)
        mask_value = strategy.mask_value if forward else None
        # A container of masks may lack that of one input.
        for name, part in self._fitted().parts.items():
            if forward and name is not None:
                needed = strategy._needs_mask(part.overall._fitted().schema)
                owner = f"{self._name}, for the input {name!r},"
                lost_mask.check_mask(keyed.masks[name], needed, owner)

        def fill(name: Hashable, out: np.ndarray | None) -> Array:
            rows = self._rows(keyed, name, strategy, mask_value)
            affine = self._affine(name, rows, keys)
            return _mapped(rows, keys, strategy, affine, direction, out)

        cast = forward and strategy.dtype is not None
        dtype = devices.dtype_name(strategy.dtype) if cast else None
        return keyed.rebuild(fill, self.drop, dtype)

    def _by(
        self,
        direction: Direction,
        y: Array,
        mask: Array,
        X: Array,
        X_mask: Array,
        channels: Array = None,
    ) -> Array:
        """y through the statistics that scale the same samples of X."""
        strategy, keyed = self._rules(), self._checked(X, X_mask, "transform")
        name, *others = keyed.inputs
        if others:
            raise ValueError(
                f"X has the inputs {list(keyed.inputs)} beside its key, so it is not "
                "clear whose statistics y should have."
            )
        keys, basis = (
            read_keys(keyed.keys),
            self._rows(keyed, name, strategy, strategy.mask_value),
        )
        affine, width = self._affine(name, basis, keys), basis.batch.channels
        if channels is not None and strategy.channel_axis is not None:
            chosen = names.channel_indices(
                channels, width, names.feature_names(basis.names)
            )
            affine = affine.take(cells_of(np.arange(len(keys.distinct)), width, chosen))
            width = len(chosen)
        rows = read_targets(recognize(y, "y"), strategy.channel_axis, width, mask)
        if (rows.samples, rows.batch.channels) != (basis.samples, width):
            raise ValueError(
                f"y has {rows.samples} samples and {rows.batch.channels} channels, but "
                f"takes its statistics from {basis.samples} and {width} of X. List "
                "those that it holds in target_channels."
            )
        return _mapped(rows, keys, strategy, affine, direction)

    def _affine(self, name: Hashable, rows: Rows, keys: Keys) -> Affine:
        """The map of the cells of these keys."""
        state = self._fitted()
        part, groups = state.parts[name], state.groups_of(keys.distinct)
        assert part.affine is not None
        check_width(rows.batch.channels, part.width, self._name, _in_input(name))
        affine = part.affine.take(cells_of(groups, part.width))
        if groups.min(initial=0) == 0:
            return affine
        state.check_new_keys(keys.distinct)
        if self.unseen == "global":
            return affine
        cells = Cells.of(rows.batch, keys.codes, len(groups))
        with _cells.naming_channels(rows.names):
            if self.unseen == "own":
                own = summarized(cells, part.overall, whole=True).derived().affine
                assert own is not None
                new = (groups < 0).repeat(part.width)
                return _cells.joined(
                    [affine, own], np.arange(len(new)) + new * len(new)
                )
            needed = _cells.has_values(cells).reshape(-1, part.width).any(axis=1)
        if unknown := [
            keys.distinct[at] for at in np.flatnonzero(needed & (groups < 0))
        ]:
            raise ValueError(
                f"The keys {brief(unknown)} of by={self.by!r} are new, or had no "
                'weight in the fit. Use unseen="global" or unseen="own" to scale them.'
            )
        return affine

    def _checked(self, X: Array, mask: Array, method: str) -> Keyed:
        state = self._fitted()
        schema, labels = state.schema, None if several.kind_of(X) else frames.labels(X)
        if isinstance(self.by, str) and labels and self.by not in labels:
            take_apart(X, self.by, None)  # whose error says more than those below
        if method == "inverse_transform":
            schema.check_order(labels)
        else:
            schema.check_labels(labels, self._name)
        keyed = take_apart(X, self.by, mask, schema.feature_names, schema.width)
        framed = labels is not None or schema.feature_names is not None
        several.check_keys(keyed.inputs, state.parts, framed=framed)
        schema.check_columns(X, 1)
        for name, values in keyed.inputs.items():
            schema.check_home(recognize(values).like, self._name, method)
            if name is not None:
                overall = state.parts[name].overall
                own, source = overall._fitted().schema, recognize(values)
                own.check_order(source.labels, None, overall.channel_axis is not None)
                own.places_in(source, source.axes(self._rules().channel_axis))
                own.check_unmoved(values)
        return keyed

    def _rows(
        self,
        keyed: Keyed,
        name: Hashable,
        strategy: Strategy,
        mask_value: float | None,
        weight: Array = None,
    ) -> Rows:
        source = recognize(
            keyed.inputs[name], "X" if name is None else f"Input {name!r}"
        )
        if source.lazy:
            raise TypeError(
                f"{source.name} is lazy, but each of several inputs must be in memory."
            )
        axis = strategy.channel_axis
        return read_rows(source, axis, mask_value, keyed.masks[name], weight)

    def _lazy_source(self, X: Array) -> Container | None:
        source = None if several.kind_of(X) else recognize(X)
        return source if source and source.lazy else None

    def _in_container(self, result: Array, X: Array) -> Array:
        schema = self._fitted().schema
        labelled = schema.feature_names is not None or schema.other_labels
        if frames.is_frame(result) and not labelled:
            result = frames.wrapped(result).to_numpy()  # as it was fitted on an array
        return self._as_requested(result, X)

    # Learning -----------------------------------------------------------------------

    def _learned(
        self, state: Groups | None, data: Data, *, whole: bool
    ) -> Groups | Pending[Groups]:
        twin = self._detached()
        if state is not None:
            state.check_open(self._name)
        if state is not None and state.schema.has_data:
            twin._state = state
            if self._lazy_source(data.X) is None:
                twin._checked(data.X, data.mask, "partial_fit")

        def merge(a: Groups, b: Groups) -> Groups:
            return a.merge(b, twin._name)

        def finish(seen: Groups) -> Groups:
            if state is None:
                return seen.derived()
            # As for a lone strategy, the next data brings changed parameters to bear.
            earlier = state.ruled_by(twin._rules()) if seen.places else state
            return merge(earlier, seen).derived()

        if (source := self._lazy_source(data.X)) is None:
            return finish(twin._seen_in(data, whole))
        how = Reduction(lambda chunk, part: twin._seen_in(part, False), merge)
        return after(finish, source.reduce(how, data, source.axes(1)))

    def _seen_in(self, data: Data, whole: bool) -> Groups:
        strategy, known = (
            self._rules(),
            self._state and self._state.schema.feature_names,
        )
        keyed = take_apart(data.X, self.by, data.mask, None if whole else known)
        keys, parts = read_keys(keyed.keys), dict[Hashable, Part]()
        schema = Schema.of(keyed.width, keyed.labels)._replace(coords=keyed.coords)
        data = data._replace(weight=weight_beside(data.weight, labelled_in(data.X)))
        for name, values in keyed.inputs.items():
            rows = self._rows(keyed, name, strategy, strategy.mask_value, data.weight)
            overall, share = (
                clone(strategy),
                Data(values, None, data.weight, keyed.masks[name]),
            )
            overall._take(computed(overall._learned(None, share, whole=whole)))
            cells = Cells.of(rows.batch, keys.codes, len(keys.distinct))
            parts[name] = summarized(cells, overall, whole)
            schema = schema._replace(masked=schema.masked or masks.hides(cells.keep))
            if overall.__sklearn_is_fitted__():
                schema = schema.counting(cells.values)
        return Groups.of(schema, keys.distinct, parts)

    def _take(self, state: Groups) -> Self:
        centers, divisors = {}, {}
        for name, part in state.parts.items():
            if part.affine is not None:
                shape = (-1, *part.overall.center_.shape)
                found = center_and_divisor_of(part.affine)
                centers[name], divisors[name] = (
                    devices.move(row.reshape(shape)[:-1], state.schema.home)
                    for row in found
                )
        if len(centers) < len(state.parts):
            return self._assign(state)
        keys = as_attribute(list(state.places))
        reports = {
            "groups_": keys
            if keys.dtype == object
            else devices.move(keys, state.schema.home),
            "center_": centers.get(None, centers),
            "divisor_": divisors.get(None, divisors),
        }
        return self._assign(state, reports)

    def _check_learned(self) -> None:
        if self._state is None:
            self._rules()._copy()._check_learned()
        for part in self._started().parts.values():
            part.overall._check_learned()

    def _check_mergeable(self, other: Self) -> None:
        for scope in (self, other):
            scope._started().check_open(self._name)
        self._check_same_params(other)

    def _merged(self, other: Self) -> Self:
        if self._state is None or other._state is None:
            return (self if other._state is None else other)._detached()
        state = self._state.ruled_by(self._rules()).merge(other._state, self._name)
        return self._detached()._take(state._replace(finished=False).derived())

    def _mark_finished(self, finished: bool) -> None:
        if self._state is not None:
            self._state = self._state._replace(finished=finished)

    def __sklearn_is_fitted__(self) -> bool:
        state = self._state
        return state is not None and all(part.affine for part in state.parts.values())

    def __getstate__(self) -> Saved:
        saved = super().__getstate__()
        if (
            isinstance(keys := saved.get("groups_"), np.ndarray)
            and keys.dtype == object
        ):
            del saved["groups_"]  # which skops may not hold, and loading makes anew
        return saved

    def _saved(self, state: Groups) -> Saved:
        return state.saved()

    def _loaded(self, fields: Saved) -> Groups:
        state = Groups.loaded(fields)
        if "center_" in vars(self) and "groups_" not in vars(self):
            self.__dict__["groups_"] = as_attribute(list(state.places))
        return state


def _mapped(
    rows: Rows,
    keys: Keys,
    strategy: Strategy,
    affine: Affine,
    direction: Direction,
    out: np.ndarray | None = None,
) -> Array:
    scaling = scaling_of(strategy, affine, direction)
    rows.integers.check(scaling.affine)
    cells = Cells.of(rows.batch, keys.codes, len(keys.distinct))
    if out is not None and cells.values.ndim == 3:  # the columns are pooled
        out = out[:, None]
    with _cells.naming_channels(rows.names):
        return rows.result(_cells.mapped(cells, scaling, out), scaling.fill_value)


def _in_input(name: Hashable) -> str:
    return (
        " That is without the key." if name is None else f" That is in input {name!r}."
    )
