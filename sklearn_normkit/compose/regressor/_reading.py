"""Check the arguments of a call to the regressor, and keep the rows it can use."""

from collections.abc import Hashable
from typing import NamedTuple

from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, multi_input
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, as_container
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.weights import read_weights
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._samples import map_arrays, take_metadata, take_samples
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.compose.regressor._arranging import FirstArrangements
from sklearn_normkit.compose.regressor._by_input import (
    check_target_labels,
    find_target_padding,
    make_target_layout,
)
from sklearn_normkit.compose.regressor._rows import UsableRows
from sklearn_normkit.compose.regressor._targets import Presence, find_present
from sklearn_normkit.scopes import PerGroup


class RowReader(NamedTuple):
    """Reads X and y, by the regressor's parameters that say how they are laid out."""

    input_transformer: BaseEstimator
    target_transformer: BaseEstimator
    target_channels: Array

    def read_rows(
        self,
        data: Data,
        target_mask: Array,
        params: Metadata,
        first_arrangements: FirstArrangements,
        *,
        allow_partial: bool = False,
        drop_zero_weight: bool = False,
    ) -> UsableRows:
        """Validate the arguments of a call, and keep the rows that have a target.

        A row with only some of its targets is an error, unless ``allow_partial``.
        Those of the ``params`` that have an entry per sample lose the same rows.
        """
        data, target_mask = first_arrangements.arrange_data(
            data, target_mask, self.input_transformer
        )
        X, y, weight, mask = data
        self.check_input(X)
        if self._targets_use_input_statistics and not multi_input.collection_kind(y):
            check_target_labels(y, X, self.input_transformer, self.target_channels)
        y = map_arrays(_as_frame_or_array, y)
        presence = self.find_presence(X, y, target_mask)
        n_samples = len(presence.table)
        n_samples_in_X = multi_input.num_samples(X)
        if n_samples_in_X != n_samples:
            raise ValueError(f"X has {n_samples_in_X} samples, but y has {n_samples}.")

        candidates = None
        if weight is not None:
            weight = read_weights(weight, n_samples, None).values
            if drop_zero_weight:
                candidates = weight > 0
        advice = "Hide such rows whole, or use a regressor whose fit takes target_mask."
        rows = presence.find_usable_rows(
            allow_partial=allow_partial, advice=advice, candidates=candidates
        )
        return UsableRows(
            X=take_samples(X, rows, n_samples),
            y=take_samples(y, rows, n_samples),
            weight=take_samples(weight, rows, n_samples),
            mask=take_samples(mask, rows, n_samples),
            target_mask=take_samples(target_mask, rows, n_samples),
            presence=presence.select_rows(rows),
            params=take_metadata(params, rows, n_samples),
            first_arrangements=first_arrangements,
        )

    def find_presence(self, X: Array, y: Array, target_mask: Array) -> Presence:
        """Find where y holds a target, rather than NaN, a masked entry or padding."""
        if self._targets_use_input_statistics:
            # The transformer of X says where y has its channels, and what pads it.
            scaler = make_target_layout(self.input_transformer, y)
            is_padding = find_target_padding(
                y, X, self.input_transformer, self.target_channels
            )
            return find_present(y, target_mask, scaler, is_padding)
        transformer = self.target_transformer
        if isinstance(transformer, PerGroup):
            transformer = (
                transformer._resolved_strategy()
            )  # Its strategy has the axis and padding.
        return find_present(y, target_mask, transformer)

    def check_input(self, X: Array) -> None:
        """Raise if X has a form that the input transformer must not get.

        The adapter around a transformer reads a 1-D array as one column, for example.
        That suits y, but in X it is an error.
        """
        if self.input_transformer is None or multi_input.collection_kind(X):
            return
        # The results of the calls below are not needed, only their usual errors.
        if isinstance(self.input_transformer, MultiInputHybrid):
            multi_input.unpack_inputs(
                X
            )  # It refuses a list of arrays, which is ambiguous.
        shape = X.shape if hasattr(X, "shape") else as_array(X).shape
        if len(shape) < 2:
            as_container(X).axes(None)  # Its error suits the kind of container.
        Axes.from_shape(shape)

    @property
    def _targets_use_input_statistics(self) -> bool:
        """Whether ``target_transformer`` is "input", the only string it may be."""
        return isinstance(self.target_transformer, str)


def _as_frame_or_array(key: Hashable, target: Array) -> Array:
    """Convert a target to an array, unless it is a frame, which keeps its labels."""
    if frames.is_frame(target):
        return target
    return as_array(target, "y")
