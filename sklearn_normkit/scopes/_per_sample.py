"""Each sample by its own statistics."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from sklearn_normkit._base.parameters import Constraints, is_integer
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import lost_mask, masks, names
from sklearn_normkit._inputs.alignment import weight_beside
from sklearn_normkit._inputs.axes import (
    Axes,
    ChannelAxis,
    Dims,
    is_one_sample,
    names_in,
)
from sklearn_normkit._inputs.container import Container, as_array, recognize
from sklearn_normkit._inputs.containers.ragged import shape_of_item
from sklearn_normkit._inputs.containers.sample import perhaps_one
from sklearn_normkit._inputs.coordinates import in_fitted_order, is_data_array
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scopes._reference import Reference
from sklearn_normkit.scopes._rows import Direction
from sklearn_normkit.scopes._samples import SampleScaling, check_series
from sklearn_normkit.scopes._scope import Scope


class Shape(NamedTuple):
    """All that ``fit`` learns."""

    schema: Schema
    ndim: int | None = None
    dims: Dims = None
    """The dimensions of a DataArray, with that of the samples first."""


def _is_window(window: object) -> bool:
    if not isinstance(window, slice):
        return window is None
    parts = window.start, window.stop, window.step
    return window.step != 0 and all(p is None or is_integer(p) for p in parts)


class PerSample(Scope[Shape]):
    """Scale each channel of each sample by that sample's own statistics.

    This gives z-normalized series, normalized utterances, and the reversible instance
    normalization of forecasters. It learns nothing, and works without a fit.

    Parameters
    ----------
    strategy : Strategy, default=None
        Which statistics to use; None is ``StandardizeStrategy()``. Its parameters also
        say where the channels are, and what is absent. If its ``channel_axis`` is 1 or
        None, the rows of 2-D data are series of one channel. X is never overwritten,
        whatever its ``copy``.
    window : slice, default=None
        The part of the last axis, other than a channel axis, that the statistics come
        from, such as a baseline. It counts padding too.

    Attributes
    ----------
    n_features_in_ : int
        After ``fit``, the number of channels, or the length of the rows of 2-D data.
    feature_names_in_ : ndarray of str
        After ``fit`` on a frame whose columns have names.

    Examples
    --------
    >>> from sklearn_normkit import PerSample
    >>> context = [[1.0, 3.0], [1000.0, 5000.0]]
    >>> PerSample().transform(context)
    array([[-1.,  1.],
           [-1.,  1.]])
    >>> PerSample().revert([[2.0], [2.0]], context)
    array([[4.e+00],
           [7.e+03]])
    """

    # In a Pipeline, a reference would skip the steps that X has been through.
    __metadata_request__transform: ClassVar = {
        "mask": True,
        "reference": UNUSED,
        "reference_mask": UNUSED,
    }
    __metadata_request__inverse_transform: ClassVar = {"mask": UNUSED}

    _parameter_constraints: ClassVar[Constraints] = {
        **Scope._parameter_constraints,
        "window": [Rule(_is_window, "a slice of integers, or None")],
    }

    def __init__(
        self, strategy: Strategy | None = None, *, window: slice | None = None
    ) -> None:
        self.strategy = strategy
        self.window = window

    def transform(
        self,
        X: Array,
        *,
        mask: Array = None,
        reference: Array = None,
        reference_mask: Array = None,
    ) -> Array:
        """Scale each sample of X.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            Samples first.
        mask : array-like or True, default=None
            True where X counts, as in :meth:`fit`.
        reference : array-like, default=None
            Supplies the statistics in the place of X. It has the same samples and
            channels, which are matched by label if both have labels, and may have
            another length.
        reference_mask : array-like or True, default=None
            True where the reference counts. It is required after a masked fit, and
            beside a ``mask`` if the reference has X's shape.

        Returns
        -------
        X_new : array of X's shape, library and device
            On torch, gradients flow through X, but not through the statistics.
        """
        strategy, state = self._rules(), self._state
        source = self._source(X, strategy)
        if state is not None:
            batch = perhaps_one(source, strategy.channel_axis)
            self._check_against(state, batch, strategy, "transform")
            if source.dims is None:
                state.schema.check_unmoved(X)
            lost_mask.check_mask(mask, strategy._needs_mask(state.schema), self._name)
        if reference is None and reference_mask is not None:
            raise ValueError(
                "reference_mask needs a reference. The mask of X is mask=."
            )
        self._check_reference_mask(X, mask, reference, reference_mask, strategy)
        result = self._by("transform", X, mask, reference, reference_mask)
        if state is not None:
            result = in_fitted_order(result, state.schema.coords)
        if is_one_sample(source.ndim, strategy.channel_axis):
            return result
        return self._in_container(result, source, self.__sklearn_is_fitted__())

    def revert(
        self,
        X: Array,
        reference: Array,
        *,
        mask: Array = None,
        reference_mask: Array = None,
        channels: Array = None,
    ) -> Array:
        """Take scaled values back to the units of their samples.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            Scaled values, such as a forecast. They have the reference's axes; or the
            shape (n_samples,) or (n_samples, horizon) for one channel; or
            (n_samples, n_channels).
        reference : array-like
            The unscaled samples whose statistics to use.
        mask, reference_mask : array-like or True, default=None
            True where X counts, and where the reference does.
        channels : int or list of int, default=None
            The reference's channels that X holds, in order, if not all.

        Returns
        -------
        X_original : array of X's shape, library and device
        """
        if reference is None:
            raise ValueError("revert needs the unscaled samples as its reference.")
        self._check_reference_mask(X, mask, reference, reference_mask, self._rules())
        result = self._by("revert", X, mask, reference, reference_mask, channels)
        source = recognize(X)
        return (
            result
            if source.labels is None
            else self._in_container(result, source, False)
        )

    def _by(
        self,
        direction: Direction,
        X: Array,
        mask: Array,
        reference: Array,
        reference_mask: Array,
        channels: Array = None,
    ) -> Array:
        strategy = self._rules()
        source = self._source(X, strategy, "y" if direction == "targets" else "X")
        if source.lazy:  # out of the reach of set_params
            strategy = strategy._copy()
        axis = strategy.channel_axis
        ndim = None if self._state is None else self._state.ndim
        basis = source if reference is None else recognize(reference, "reference")
        if source.dims is None and _is_one_sample(basis, axis):
            arrays = [_as_batch(a) for a in (X, mask, reference, reference_mask)]
            X, mask, reference, reference_mask = arrays
            result = self._by(direction, X, mask, reference, reference_mask, channels)
            return result[0, ...]
        given = Reference(reference, reference_mask, channels).beside(source, axis)
        scaling = SampleScaling(strategy, self.window, direction, given.channels, ndim)
        kept = source.axes(axis).all_kept if source.ndim > 2 else None
        return source.map_samples(scaling, mask, kept, given.values, given.mask)

    def _source(self, X: Array, strategy: Strategy, name: str = "X") -> Container:
        source = recognize(X, name).along(strategy.channel_axis)
        dims = None if self._state is None else self._state.dims
        # Targets and single samples have fewer axes, and so other places for them.
        if source.dims is None and dims is not None and source.ndim != len(dims):
            return source
        return source.as_fitted(dims)

    def _check_reference_mask(
        self,
        X: Array,
        mask: Array,
        reference: Array,
        reference_mask: Array,
        strategy: Strategy,
    ) -> None:
        if reference is None or reference_mask is not None or not strategy.require_mask:
            return
        masked_fit = self._state is not None and self._state.schema.masked
        alike = masks.is_given(mask) and _have_one_shape(X, reference)
        lost_mask.check_reference_mask(reference_mask, masked_fit, alike, self._name)

    def _in_container(self, result: Array, source: Container, fitted: bool) -> Array:
        """With the ``fitted`` names, or else those of X, or else numbered ones."""
        if not source.tabular:
            return result
        columns = None if fitted else names.feature_names(source.labels)
        if columns is None and not fitted:
            columns = np.array([], object)
        return self._as_requested(result, source.X, columns)

    def _check_against(
        self, state: Shape, source: Container, strategy: Strategy, method: str
    ) -> None:
        schema, axes = state.schema, _axes(source, strategy, state.ndim)
        schema.check_home(source.like, self._name, method)
        schema.check_labels(source.labels, self._name, are_channels=False)
        schema.places_in(source, axes)
        check_width(axes.width, schema.width, self._name)

    def _learned(self, state: Shape | None, data: Data, *, whole: bool) -> Shape:
        strategy = self._rules()
        source = recognize(data.X).along(strategy.channel_axis)
        masked = state is not None and state.schema.masked
        if state is not None and state.schema.has_data:
            source = source.as_fitted(state.dims)
            self._check_against(state, source, strategy, "partial_fit")
            axes = _axes(source, strategy, state.ndim)
        else:
            axes = _axes(source, strategy, None)
            schema = Schema.of(axes.width, source.labels)
            schema = schema._replace(coords=source.coords(axes))
            schema = schema.arranged_as(data.X) if source.dims is None else schema
            state = Shape(schema, len(axes.shape), source.order)
        if axes.shape[1:] == (1,):
            raise ValueError(
                f"{self._name} takes each row of a table as one series, but X has 1 "
                "feature(s), which would all become 0. Select the columns of a whole "
                "series; or, to scale a column over its rows, use a strategy alone."
            )
        counts = source.lazy or not source.tabular or self._counts(source, data, axes)
        masked = masked or lost_mask.hides_something(data.mask)
        schema = state.schema._replace(masked=masked)
        return state._replace(schema=schema.counting(source.like) if counts else schema)

    def _counts(self, source: Container, data: Data, axes: Axes) -> bool:
        """Check a batch in memory, and say whether it has any sample with weight."""
        scaling = SampleScaling(self._rules(), self.window)
        batch = scaling.windowed(scaling.read(source, data.mask).batch)
        if data.weight is None:
            return batch.size > 0
        weight = weight_beside(data.weight, data.X)
        weights = masks.read_weights(weight, axes.shape[0], None, axes)
        return batch.size > 0 and bool(weights.values.any())

    def _check_learned(self) -> None:
        if self._state is None or not self._state.schema.has_data:
            raise ValueError(
                f"{self._name} has nothing to fit: X has no samples, or every one has "
                "a weight of zero."
            )

    def _check_mergeable(self, other: Self) -> None:
        self._check_same_params(other)

    def _merged(self, other: Self) -> Self:
        if self._state is None or other._state is None:
            return (self if other._state is None else other)._detached()
        mine, theirs = self._state, other._state
        by_name = bool(names_in(self._rules().channel_axis))
        schema = mine.schema.merge(theirs.schema, self._name, by_name)
        state = mine if mine.schema.has_data else theirs
        return self._detached()._take(state._replace(schema=schema))

    def _loaded(self, fields: Saved) -> Shape:
        return Shape(**fields)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _axes(source: Container, strategy: Strategy, fitted_ndim: int | None) -> Axes:
    if source.ndim > 2 or source.dims is not None:
        return source.axes(strategy.channel_axis)
    axes = source.axes(None)
    check_series(strategy.channel_axis, fitted_ndim, source.name)
    return axes


def _is_one_sample(source: Container, channel_axis: ChannelAxis) -> bool:
    negative = is_one_sample(source.ndim, channel_axis)
    return negative and source.may_be_one_sample


def _as_batch(array: Array) -> Array:
    """One sample, or its mask, as a batch of one that has kept its labels."""
    if not masks.is_given(array):
        return array
    if is_data_array(array):
        return array.expand_dims("one sample")
    return (array if recognize(array).lazy else as_array(array))[None, ...]


def _have_one_shape(X: Array, reference: Array) -> bool:
    if is_data_array(X) and is_data_array(reference) and X.sizes == reference.sizes:
        return True
    return _shapes(X) == _shapes(reference)


def _shapes(X: Array) -> list[object]:
    """The shape of a sample of X; or, if it is ragged, of each."""
    if recognize(X).ragged:
        return list(map(shape_of_item, X))
    # The samples are the same in any case, and lazy data may not know their number.
    return list(shape_of_item(recognize(X).head)[1:])
