"""The DataArrays of a call to the regressor, in the order in which it was fitted.

The wrapped regressor reads everything by position, so the labels are used up here.
"""

from typing import NamedTuple, Self

from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import arrangements, several
from sklearn_normkit._inputs.alignment import by_samples, mask_beside
from sklearn_normkit._inputs.arrangements import Arrangements, by_key, labelled_in
from sklearn_normkit._inputs.axes import names_in
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.data import Data
from sklearn_normkit.compose._steps import channel_axis_of, first_step, takes_series


class Arranged(NamedTuple):
    """How the DataArrays in X and in y stood in the first data."""

    X: Arrangements
    y: Arrangements

    @classmethod
    def of(cls, X: Array, y: Array, transformer: BaseEstimator) -> Self:
        """``transformer`` is that of X, and may name a dimension that is no samples."""
        if is_data_array(X) and X.ndim:
            kept = names_in(channel_axis_of(first_step(transformer)))
            free = [dim for dim in X.dims if dim not in kept] or X.dims
            shared = [dim for dim in free if is_data_array(y) and dim in y.dims]
            X = X.transpose((shared or free)[0], ...)
        targets = _beside(y, X, "y")
        return cls(*map(arrangements.arrangements_of, (by_key(X), targets)))

    def inputs(
        self, X: Array, mask: Array, transformer: BaseEstimator
    ) -> tuple[Array, Array]:
        """X as in the fit, and its mask."""
        if not self.X:
            return X, mask
        strict = _has_features_on_axis_1(X, transformer)
        before = by_key(X)
        after = arrangements.restored(before, self.X, "X", strict)
        mask = _following(mask, before, after, "mask")
        return arrangements.replaced(X, after), mask

    def call(
        self, data: Data, target_mask: Array, transformer: BaseEstimator
    ) -> tuple[Data, Array]:
        """All the arrays of a call that has targets, and the ``target_mask``."""
        X, mask = self.inputs(data.X, data.mask, transformer)
        y, target_mask = self.targets(data.y, target_mask, X, transformer)
        weight = by_samples(data.weight, labelled_in(X), "sample_weight")
        if not is_data_array(labelled_in(X)):
            weight = by_samples(weight, labelled_in(y), "sample_weight")
        return Data(X, y, weight, mask), target_mask

    def targets(
        self, y: Array, target_mask: Array, X: Array, transformer: BaseEstimator
    ) -> tuple[Array, Array]:
        """y as in the fit, with the samples of X; and its mask."""
        strict = _has_features_on_axis_1(y, transformer)
        after = arrangements.restored(_beside(y, X, "y"), self.y, "y", strict)
        target_mask = _following(target_mask, by_key(y), after, "target_mask")
        return arrangements.replaced(y, after), target_mask


def _has_features_on_axis_1(data: Array, transformer: BaseEstimator) -> bool:
    """A table has, unless its rows are series. In other data, any axis may be time."""
    return len(getattr(data, "shape", ())) == 2 and not takes_series(transformer)


def _beside(y: Array, X: Array, name: str) -> several.Inputs:
    """Each target, with the samples of X in order."""
    samples = labelled_in(X)
    return {key: by_samples(value, samples, name) for key, value in by_key(y).items()}


def _following(
    mask: Array, before: several.Inputs, after: several.Inputs, name: str
) -> Array:
    """The mask of arrays that may have moved, lined up with them by position."""
    arrangements.check_mask_follows(mask, before, after, name)
    own = by_key(mask)
    if None in own and None not in after:  # one mask for the samples of all
        return mask_beside(mask, labelled_in(after), name)
    found = {key: mask_beside(each, after.get(key), name) for key, each in own.items()}
    return arrangements.replaced(mask, found)
