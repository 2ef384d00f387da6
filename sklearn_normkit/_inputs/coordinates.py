"""The names of kept dimensions and their labels, and whether they match the fit."""

from collections.abc import Hashable

import numpy as np

from sklearn_normkit._inputs.axes import Shape
from sklearn_normkit._inputs.names import brief
from sklearn_normkit._warnings import warn

Coords = dict[Hashable, np.ndarray | None]
"""Each kept dimension in order, with its labels if it has any."""


def places(
    fitted: Coords | None, found: Coords | None, lengths: Shape, by_name: bool
) -> np.ndarray | None:
    """For each channel that was found, its number in the fit. None if they are in
    the same order, or if they are to go by position, which warns of a shuffle."""
    if fitted is None or found is None:
        return None
    if list(fitted) != list(found) and fitted.keys() == found.keys() and by_name:
        raise ValueError(
            f"channel_axis is {tuple(found)}, but the statistics have the dimensions "
            f"{tuple(fitted)}. Name them in that order."
        )
    orders = []
    for (dim, labels), known, n in zip(
        found.items(), fitted.values(), lengths, strict=False
    ):
        if known is None or labels is None:
            orders.append(np.arange(n))
            continue
        order = positions(known, labels)
        matches = len(known) == n and np.array_equal(np.sort(order), np.arange(n))
        if by_name and not matches:
            raise ValueError(_difference(dim, known, labels))
        if matches and not by_name and (order != np.arange(n)).any():
            warn(
                f"The labels of {dim!r} are in another order than in the fit, but a "
                f"numbered channel_axis goes by position. Set channel_axis={dim!r} to "
                "match them by label."
            )
        orders.append(order)
    if not by_name or all((np.diff(order) > 0).all() for order in orders):
        return None
    return np.ravel(np.ravel_multi_index(np.ix_(*orders), lengths))


def positions(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted label is among the known ones; -1 if it is not."""
    if known.dtype.kind in "Mm" and wanted.dtype.kind == known.dtype.kind:
        unit = np.result_type(known, wanted)
        known, wanted = known.astype(unit), wanted.astype(unit)
    first, second = (
        [x if x == x else None for x in a.tolist()] for a in (known, wanted)
    )
    if first == second:  # even with repeats
        return np.arange(len(first))
    index = {label: at for at, label in enumerate(first)}
    return np.array([index.get(label, -1) for label in second], np.intp)


def _difference(dim: Hashable, known: np.ndarray, labels: np.ndarray) -> str:
    new, lost = (
        labels[positions(known, labels) < 0],
        known[positions(labels, known) < 0],
    )
    parts = [
        f"{brief(map(str, odd), 5)} {what}"
        for odd, what in ((new, "are new"), (lost, "are missing"))
        if len(odd)
    ]
    return (
        f"The labels of the dimension {dim!r} differ from those of the fit: "
        f"{', and '.join(parts) or 'some are repeated'}. Select the fitted labels, or "
        "fit again."
    )
