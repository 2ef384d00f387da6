"""The state of a fitted NormalizedRegressor, which records how y was laid out."""

from collections.abc import Hashable
from typing import NamedTuple

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import multi_input, names
from sklearn_normkit._inputs.arrangements import Arrangements
from sklearn_normkit.sequences import Flatten


class RegressorState(NamedTuple):
    """The schema of X and the layout of y. Pickles hold the fields by these names."""

    schema: Schema
    flatten: Flatten | None
    """What makes one table of the targets, if the wrapped regressor needs that."""
    columns: list[tuple[Hashable, list[Hashable] | None]]
    """The key of each target array, with its column names if it has any."""
    widened: bool = False
    """Whether y had one axis, and its transformer made several columns of it."""
    channels: Array = None
    """The ``target_channels`` of the fit."""
    arrangements: Arrangements | None = None
    """The order of the dimensions and labels in y. The schema has that of X."""
    masked: bool = False
    """Whether ``target_mask`` hid something that nothing in y itself marks."""

    def flatten_if_needed(self, y: Array) -> Array:
        """Return the scaled y as a 2-D table, if the wrapped regressor needs one.

        ``self.flatten`` is a fitted ``Flatten``, or None if y can be passed as it is.
        """
        if self.flatten is None:
            return y
        return self.flatten.transform(y)

    def check_targets(self, y: Array) -> None:
        """Raise unless y has the fitted target arrays, with the fitted column names."""
        new_columns = read_target_columns(y)
        fitted_columns = dict(self.columns)
        multi_input.check_input_keys(new_columns, fitted_columns, "y")
        for key, columns in new_columns.items():
            names.check_same_names(fitted_columns[key], columns)


def read_target_columns(y: Array) -> dict[Hashable, list[Hashable] | None]:
    """Return {key: column labels} for the arrays in y. One without labels has None.

    The key is the array's name in a dict, its position in a tuple, or None if y is a
    single array. So a frame with the columns "a" and "b" gives ``{None: ["a", "b"]}``.
    """
    return multi_input.column_labels_by_input(
        multi_input.unpack_inputs(y, "y") or {None: y}
    )
