"""The one place that matches two rows of labels: columns, an index or coordinates.

Where both sides have labels, the data is matched by them or refused. ``None`` stands
for a side without any, which goes by position.
"""

import itertools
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
    if len(first) and identity(first[0]) != identity(second[0]):
        return False
    return bool(np.array_equal(*_codes(first, second)))


def positions(known: Labels, wanted: Labels) -> np.ndarray:
    """Where each wanted label is among the known ones; -1 if it is not."""
    known_codes, wanted_codes = _codes(known, wanted)
    place = np.full(len(known) + len(wanted), -1, np.intp)
    place[known_codes] = np.arange(len(known))
    return np.asarray(place[wanted_codes])


def is_reordering(first: Labels, second: Labels) -> bool:
    """Whether they hold the same labels, in whichever order."""
    if len(first) != len(second):
        return False
    own, others = _codes(first, second)
    return bool(np.array_equal(np.unique(own), np.unique(others)))


def is_count(labels: Labels) -> bool:
    """Whether they are 0, 1, 2 and so on, which a frame gets if nobody labels it."""
    return len(labels) > 0 and are_equal(labels, np.arange(len(labels)))


def is_numbering(first: Labels, second: Labels) -> bool:
    """Whether one side only counts, and the other has none of those numbers."""
    counts = is_count(first) or is_count(second)
    return counts and bool((positions(first, second) < 0).all())


def order_for(found: Labels, wanted: Labels, name: str, what: str) -> np.ndarray | None:
    """How to take from ``name``, whose labels of ``what`` were ``found``, to get the
    ``wanted`` ones. None if nothing has to move."""
    if found is None or wanted is None or are_equal(found, wanted):
        return None
    if _has_duplicates(found):
        raise ValueError(
            f"{name} repeats labels of {what}, so it cannot be matched by them. "
            "Labels with duplicates must be in the same order on both sides."
        )
    order = positions(found, wanted)
    if (order < 0).any():
        lost = _shown(wanted, order < 0)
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
    new, lost = positions(known, found) < 0, positions(found, known) < 0
    parts = [
        f"{_shown(side, odd)} {what}"
        for side, odd, what in ((found, new, "are new"), (known, lost, "are missing"))
        if odd.any()
    ]
    if parts:
        return ", and ".join(parts)
    if _has_duplicates(found):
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


def _shown(labels: Labels, chosen: np.ndarray) -> str:
    """The first few of the chosen labels, with all their digits."""
    where = np.flatnonzero(chosen)
    rest = f" and {len(where) - 5} more" if len(where) > 5 else ""
    return f"{[str(identity(labels[at])) for at in where[:5]]}{rest}"


def _has_duplicates(labels: Labels) -> bool:
    return len(np.unique(_codes(labels, labels[:0])[0])) < len(labels)


def _codes(first: Labels, second: Labels) -> tuple[np.ndarray, np.ndarray]:
    """A number for each label, the same for equal labels, and below their total count.

    NumPy compares arrays of one kind far sooner than their identities can be made.
    """
    (kind, values), (other_kind, others) = _as_array(first), _as_array(second)
    if kind and kind == other_kind:
        codes = np.unique(np.concatenate([values, others]), return_inverse=True)[1]
    elif kind and other_kind and {kind, other_kind} & {"naive", "zoned", "m"}:
        own = [np.unique(side, return_inverse=True)[1] for side in (values, others)]
        codes = np.concatenate([own[0], own[1] + len(values)])  # no two are equal
    else:
        number: dict[Hashable, int] = {}
        both = itertools.chain(first, second)
        keys = (x if type(x) in (str, int) else identity(x) for x in both)
        codes = np.array([number.setdefault(key, len(number)) for key in keys], np.intp)
    return codes[: len(first)], codes[len(first) :]


def _as_array(labels: Labels) -> tuple[str | None, Labels]:
    """The kind of the labels and their array, if NumPy compares them rightly."""
    dtype = getattr(labels, "dtype", None)
    if getattr(dtype, "tz", None) is not None:
        return "zoned", labels.values  # which pandas gives in UTC
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iufUMm":
        return None, None
    return "naive" if dtype.kind == "M" else dtype.kind, np.asarray(labels)
