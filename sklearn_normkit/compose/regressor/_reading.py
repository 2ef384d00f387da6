"""The arguments of a call to the regressor, checked and turned into rows."""

from typing import NamedTuple

from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, recognize
from sklearn_normkit._inputs.data import Data
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._samples import map_arrays, take_metadata, take_samples
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._by_input import (
    check_target_labels,
    layout_of,
    padding_in,
)
from sklearn_normkit.compose.regressor._rows import Rows
from sklearn_normkit.compose.regressor._targets import Presence, find_present
from sklearn_normkit.scopes import PerGroup


class Reader(NamedTuple):
    """Those of the regressor's parameters that say how X and y are laid out."""

    input_transformer: BaseEstimator
    target_transformer: BaseEstimator
    target_channels: Array

    def rows(
        self,
        data: Data,
        target_mask: Array,
        params: Metadata,
        arranged: Arranged,
        *,
        partial_ok: bool = False,
        weightless_ok: bool = True,
    ) -> Rows:
        """Those that have a target. Without ``partial_ok``, a row must have all its
        targets or none. Without ``weightless_ok``, those of weight 0 are left out."""
        data, target_mask = arranged.call(data, target_mask, self.input_transformer)
        X, y, weight, mask = data
        self.check_input(X)
        if self._by_input and not several.kind_of(y):
            check_target_labels(y, X, self.input_transformer, self.target_channels)
        y = map_arrays(lambda _, t: t if frames.is_frame(t) else as_array(t, "y"), y)
        presence = self.presence(X, y, target_mask)
        samples = len(presence.table)
        if (found := several.samples_in(X)) != samples:
            raise ValueError(f"X has {found} samples, but y has {samples}.")
        if weight is not None:
            weight = masks.read_weights(weight, samples, None).values
        advice = "Hide such rows whole, or use a regressor whose fit takes target_mask."
        wanted = None if weight is None or weightless_ok else weight > 0
        rows = presence.usable_rows(partial_ok, advice, wanted)
        X, y, weight, mask, target_mask = (
            take_samples(each, rows, samples)
            for each in (X, y, weight, mask, target_mask)
        )
        params = take_metadata(params, rows, samples)
        return Rows(
            X, y, weight, mask, target_mask, presence.take(rows), params, arranged
        )

    def presence(self, X: Array, y: Array, target_mask: Array) -> Presence:
        """Where y holds a target, rather than a mark or padding."""
        if self._by_input:
            layout = layout_of(self.input_transformer, y)
            padded = padding_in(y, X, self.input_transformer, self.target_channels)
            return find_present(y, target_mask, layout, padded)
        target = self.target_transformer
        layout = target._rules() if isinstance(target, PerGroup) else target
        return find_present(y, target_mask, layout)

    def check_input(self, X: Array) -> None:
        """Refuse what a member would read in a way that suits y, but not X."""
        if self.input_transformer is None or several.kind_of(X):
            return
        if isinstance(self.input_transformer, MultiInputHybrid):
            several.inputs_of(X)  # a list of arrays is ambiguous
        if len(shape := (X if hasattr(X, "shape") else as_array(X)).shape) < 2:
            recognize(X).axes(None)
        Axes.of(shape)

    @property
    def _by_input(self) -> bool:
        return isinstance(self.target_transformer, str)
