"""Each sample by its own statistics."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from sklearn_normkit._base.parameters import Constraints, is_integer
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks, names
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import Container, recognize
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scopes._rows import Direction
from sklearn_normkit.scopes._samples import SampleScaling
from sklearn_normkit.scopes._scope import Scope


class Shape(NamedTuple):
    """All that ``fit`` learns."""

    schema: Schema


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
        say where the channels are, and what is absent. The rows of 2-D data are always
        series of one channel. X is never overwritten, whatever its ``copy``.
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
            channels, and may have another length.
        reference_mask : array-like or True, default=None
            True where the reference counts.

        Returns
        -------
        X_new : array of X's shape, library and device
            On torch, gradients flow through X, but not through the statistics.
        """
        strategy = self._rules()
        source = self._source(X, strategy)
        if self._state is not None:
            self._check_against(self._state.schema, source, strategy, "transform")
            self._state.schema.check_mask(mask, self._name)
        if reference is None and reference_mask is not None:
            raise ValueError(
                "reference_mask needs a reference. The mask of X is mask=."
            )
        result = self._by("transform", X, mask, reference, reference_mask)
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
        scaling = SampleScaling(strategy, self.window, direction, channels)
        kept = _axes(source, strategy).all_kept if source.ndim > 2 else None
        return source.map_samples(scaling, mask, kept, reference, reference_mask)

    def _source(self, X: Array, strategy: Strategy, name: str = "X") -> Container:
        return recognize(X, name).along(strategy.channel_axis)

    def _in_container(self, result: Array, source: Container, fitted: bool) -> Array:
        """With the ``fitted`` names, or else those of X, or else numbered ones."""
        if not source.tabular:
            return result
        columns = None if fitted else names.feature_names(source.labels)
        if columns is None and not fitted:
            columns = np.array([], object)
        return self._as_requested(result, source.X, columns)

    def _check_against(
        self, schema: Schema, source: Container, strategy: Strategy, method: str
    ) -> None:
        schema.check_home(source.like, self._name, method)
        schema.check_labels(source.labels, self._name)
        check_width(_axes(source, strategy).width, schema.width, self._name)

    def _learned(self, state: Shape | None, data: Data, *, whole: bool) -> Shape:
        strategy = self._rules()
        source = self._source(data.X, strategy)
        axes = _axes(source, strategy)
        if state is not None and state.schema.has_data:
            self._check_against(state.schema, source, strategy, "partial_fit")
            schema = state.schema
        else:
            schema = Schema.of(axes.width, source.labels)
        if axes.shape[1:] == (1,):
            raise ValueError(
                f"{self._name} takes each row of a table as one series, but X has 1 "
                "feature(s), which would all become 0. Select the columns of a whole "
                "series; or, to scale a column over its rows, use a strategy alone."
            )
        if source.lazy or not source.tabular:
            return Shape(schema.counting(source.like))
        scaling = SampleScaling(strategy, self.window)
        batch = scaling.windowed(scaling.read(source, data.mask).batch)
        counts = batch.size > 0
        if data.weight is not None:
            weights = masks.read_weights(data.weight, axes.shape[0], None, axes)
            counts &= bool(weights.values.any())
        schema = schema._replace(masked=schema.masked or masks.hides(batch.keep))
        return Shape(schema.counting(source.like) if counts else schema)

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
            return (self if other._state is None else other)._copy()
        schema = self._state.schema.merge(other._state.schema, self._name)
        return self._copy()._take(Shape(schema))

    def _loaded(self, fields: Saved) -> Shape:
        return Shape(**fields)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _axes(source: Container, strategy: Strategy) -> Axes:
    return source.axes(strategy.channel_axis if source.ndim > 2 else None)
