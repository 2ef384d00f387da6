"""The rows of one call to a regressor, less those that have no target."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._samples import map_arrays
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._targets import Presence, as_table


class Rows(NamedTuple):
    X: Array
    y: Array
    weight: np.ndarray | None
    mask: Array
    target_mask: Array
    presence: Presence
    params: Metadata
    """The further keywords, but for those of validation sets."""
    arranged: Arranged
    validation: Callable[["Prepare"], dict[str, Array]] | None = None
    """Gives the keywords of the validation sets, once the scales are known."""

    def offered(self, mask: Array) -> Metadata:
        """The metadata for the transformer of X or of y, whichever has this mask."""
        routed = self.params if _routing.is_on() else {}
        return {**routed, **_routing.given(sample_weight=self.weight, mask=mask)}

    @property
    def empty(self) -> bool:
        weightless = self.weight is not None and not self.weight.any()
        return weightless or len(self.presence.table) == 0

    @property
    def full_target_mask(self) -> Array:
        """``target_mask`` as given if it tells all, else one of y's shape that does."""
        if self.presence.only_masked:
            return self.target_mask
        return map_arrays(lambda key, _: self.presence.present[key], self.y)

    def zeroed(self, y: Array) -> Array:
        """Scaled targets as plain arrays, with 0 for each absent one."""

        def zero(key: Hashable, target: Array) -> Array:
            array, present = as_array(target, "y"), self.presence.present[key]
            array = array.data if isinstance(array, np.ma.MaskedArray) else array
            if present.all():
                return array
            if tuple(array.shape) != present.shape:
                raise ValueError(
                    f"target_transformer turned the shape {present.shape} into "
                    f"{tuple(array.shape)}, so the absent targets can no longer be "
                    "told. Hide such rows whole."
                )
            xp = devices.namespace(array)
            return xp.where(devices.move(present, array), array, 0)

        return map_arrays(zero, y)

    def r2(self, predictions: Array) -> float:
        """R² averaged over the targets, each on the rows where it is present."""
        truth, guess = as_table(self.y, self.y), as_table(predictions, self.y)
        present = self.presence.table
        if present.all():
            return float(r2_score(truth, guess, sample_weight=self.weight))
        weight = np.ones(len(truth)) if self.weight is None else self.weight
        scores = [
            r2_score(truth[rows, at], guess[rows, at], sample_weight=weight[rows])
            for at, rows in enumerate(present.T & (weight > 0))
            if rows.sum() > 1
        ]
        if not scores:
            raise ValueError("R² is undefined: no target is present in two rows.")
        return float(np.mean(scores))


Prepare = Callable[[Rows], tuple[Array, Array]]
"""From rows to the X and y that the wrapped regressor takes."""
