"""From a center and a divisor to an affine map, and back."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit._math import Affine, Frame
from sklearn_normkit._math.summary import Summary
from sklearn_normkit.scalers._spread import Divisor
from sklearn_normkit.scalers._statistics import Floats, Statistics

Formula = Callable[[Statistics[Summary]], tuple[ArrayLike, ArrayLike]]


def affine_of(
    formula: Formula, stats: Statistics[Summary], owner: str, centers: bool
) -> Affine:
    """The map that a strategy's ``center_and_divisor`` describes, once checked."""
    who = f"{owner}.center_and_divisor"
    try:
        result = formula(stats)
    except Exception as error:
        error.add_note(f"Raised by {who}.")
        raise
    known = stats._known
    try:
        center, divisor = (_filled(part, known.shape) for part in result)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{who} must return a center and a divisor, each a real number or an array "
            f"in the shape of the statistics, {known.shape}: {error}"
        ) from error
    for name, values, valid, rule in (
        ("center", center, np.isfinite(center), "finite"),
        ("center", center, (center == 0) | centers, "0, since centers is False"),
        ("divisor", divisor, (divisor >= 0) & (divisor < np.inf), "finite, 0 or more"),
    ):
        if (wrong := known & ~valid).any():
            raise ValueError(
                f"{who} returned the {name} {values[wrong][0]}, but it must be {rule}."
            )
    spread = Divisor(stats._where_known(divisor), np.zeros(known.shape, int))
    source = Frame.around(
        np.where(known, center, 0.0), *stats._spread_rule.divisor(spread)
    )
    return Affine.of(source, Frame(), len(known))


def center_and_divisor_of(affine: Affine) -> tuple[Floats, Floats]:
    """The c and d for which the map is ``(x - c) / d``, to rounding."""
    if affine.plain:
        return affine.table[1].copy(), affine.table[2].copy()
    unit, origin, width, _, to_unit, to_origin, to_width, _ = affine.table
    with np.errstate(all="ignore"):
        divisor = width / to_width * (to_unit / unit)
        center = (origin - to_origin * (width / to_width)) / unit
        return np.where(to_origin == 0, origin / unit, center), divisor


def _filled(values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    if array.ndim and array.shape != shape:
        raise ValueError(f"got the shape {array.shape}.")
    return np.broadcast_to(array, shape)
