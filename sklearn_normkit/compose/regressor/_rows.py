"""The rows of one call to a regressor, less those that have no target."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.data import Data
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._samples import map_arrays, take_metadata, take_samples
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._targets import Presence, as_table, find_present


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
    def columns(self) -> dict[Hashable, list[Hashable] | None]:
        """The column labels of each target array. A lone array has the key None."""
        return several.columns_of(several.inputs_of(self.y, "y") or {None: self.y})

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


def read_rows(
    data: Data,
    target_mask: Array,
    params: Metadata,
    *,
    arranged: Arranged,
    transformer: BaseEstimator,
    padded: np.ndarray | None,
    partial_ok: bool,
    weightless_ok: bool,
) -> Rows:
    """Validate a call. ``transformer`` scales y, and may know its padding; or else
    ``padded`` may show it. Without ``partial_ok``, a row must have all its targets or
    none. Without ``weightless_ok``, those of weight 0 are left out."""
    X, y, weight, mask = data
    y = map_arrays(lambda _, t: t if frames.is_frame(t) else as_array(t, "y"), y)
    presence = find_present(y, target_mask, transformer, padded)
    samples = len(presence.table)
    if (found := several.samples_in(X)) != samples:
        raise ValueError(f"X has {found} samples, but y has {samples}.")
    if weight is not None:
        weight = masks.read_weights(weight, samples, None).values
    advice = "Hide such rows whole, or use a regressor whose fit takes target_mask."
    wanted = None if weight is None or weightless_ok else weight > 0
    rows = presence.usable_rows(partial_ok, advice, wanted)
    X, y, weight, mask, target_mask = (
        take_samples(each, rows, samples) for each in (X, y, weight, mask, target_mask)
    )
    params = take_metadata(params, rows, samples)
    return Rows(X, y, weight, mask, target_mask, presence.take(rows), params, arranged)
