"""Per-channel results, in the order, the shape and the library of the fit."""

from collections.abc import Mapping

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math import Affine
from sklearn_normkit.scalers._learning import Fitted, Seen
from sklearn_normkit.scalers._maps import center_and_divisor_of
from sklearn_normkit.scalers._statistics import Floats


def at_home(
    state: Fitted, affine: Affine, reports: Mapping[str, Floats | None]
) -> dict[str, Array]:
    """The reports, and the two of every map, in the library that the state lives in."""
    center, divisor = center_and_divisor_of(affine)
    found, home = {"center_": center, "divisor_": divisor, **reports}, state.schema.home
    if shape := state.schema.channel_shape:
        found = {k: None if v is None else v.reshape(shape) for k, v in found.items()}
    if not devices.is_foreign(home):
        return found
    return {k: None if v is None else devices.move(v, home) for k, v in found.items()}


def as_fitted(seen: Seen, places: np.ndarray | None) -> Seen:
    """``places`` has the number in the fit of each channel that was seen."""
    return seen if places is None else seen.take(np.argsort(places))
