"""The one place that matches two rows of labels: columns, an index or coordinates.

Where both sides have labels, the data is matched by them or refused. ``None`` stands
for a side without any, which goes by position.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from sklearn_normkit._inputs.identity import identity

Labels = Any
"""A list, a 1-D array or a pandas Index; or None."""


def are_equal(first: Labels, second: Labels) -> bool:
    """Whether they are the same labels in the same order."""
    if len(first) != len(second):
        return False
    if hasattr(first, "equals") and hasattr(second, "equals") and first.equals(second):
        return True
    if type(first) is type(second) is list and first == second:
        return True
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    if arrays and first.dtype == second.dtype and np.array_equal(first, second):
        return True
    return _identities(first) == _identities(second)


def positions(known: Labels, wanted: Labels) -> np.ndarray:
    """Where each wanted label is among the known ones; -1 if it is not."""
    index = {label: at for at, label in enumerate(_identities(known))}
    return np.array([index.get(label, -1) for label in _identities(wanted)], np.intp)


def is_reordering(first: Labels, second: Labels) -> bool:
    """Whether they hold the same labels, in whichever order."""
    return len(first) == len(second) and (
        set(_identities(first)) == set(_identities(second))
    )


def is_count(labels: Labels) -> bool:
    """Whether they are 0, 1, 2 and so on, which a frame gets if nobody labels it."""
    starts_at_zero = len(labels) and identity(labels[0]) == 0
    return bool(starts_at_zero) and are_equal(labels, np.arange(len(labels)))


def is_numbering(first: Labels, second: Labels) -> bool:
    """Whether one side only counts, and the other has none of those numbers."""
    counts = is_count(first) or is_count(second)
    return counts and bool((positions(first, second) < 0).all())


def order_for(found: Labels, wanted: Labels, name: str, what: str) -> np.ndarray | None:
    """How to take from ``name``, whose labels of ``what`` were ``found``, to get the
    ``wanted`` ones. None if nothing has to move."""
    if found is None or wanted is None or are_equal(found, wanted):
        return None
    if len(set(_identities(found))) < len(found):
        raise ValueError(
            f"{name} repeats labels of {what}, so it cannot be matched by them. "
            "Labels with duplicates must be in the same order on both sides."
        )
    order = positions(found, wanted)
    if (order < 0).any():
        lost = brief((str(wanted[at]) for at in np.flatnonzero(order < 0)), 5)
        raise ValueError(
            f"{name} lacks the labels {lost} of {what}. Give both sides the same "
            "labels, or pass a plain array to go by position."
        )
    return order


def check_same_order(first: Labels, second: Labels, problem: str, way_out: str) -> None:
    """Raise unless position and labels agree. The message starts with ``problem``."""
    if first is None or second is None or len(first) != len(second):
        return  # a check of the shapes has more to say
    if not (are_equal(first, second) or is_numbering(first, second)):
        raise ValueError(f"{problem}: {difference(first, second)}. {way_out}")


def difference(known: Labels, found: Labels) -> str:
    """In words, for a message."""
    new = [str(found[at]) for at in np.flatnonzero(positions(known, found) < 0)]
    lost = [str(known[at]) for at in np.flatnonzero(positions(found, known) < 0)]
    parts = [
        f"{brief(odd, 5)} {what}"
        for odd, what in ((new, "are new"), (lost, "are missing"))
        if odd
    ]
    if parts:
        return ", and ".join(parts)
    if len(set(_identities(found))) < len(found):
        return "they are in another order, and some are repeated"
    return "they are in another order"


def check_position(
    given: int, count: int, position_of: Mapping[Hashable, int], who: str
) -> None:
    """Raise if an integer means one column as a position, and another as a label."""
    position, labelled = given % count, position_of.get(given)
    if labelled is not None and labelled != position:
        raise ValueError(
            f"{who} the integer {given}, which is a position, but is also the label of "
            f"the one at position {labelled}. Make the labels strings; or count from "
            f"the end, where those two are {position - count} and {labelled - count}."
        )


def brief(items: Iterable[object], most: int = 10) -> str:
    """A list for a message, cut short if it is long."""
    items = list(items)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return f"{items[:most]}{rest}"


def _identities(labels: Labels) -> list[Hashable]:
    dtype = getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iubU":
        return list(labels.tolist())
    return [label if type(label) is str else identity(label) for label in labels]
