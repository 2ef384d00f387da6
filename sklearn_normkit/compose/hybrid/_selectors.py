"""Which columns, channels or inputs a selector means."""

from collections.abc import Hashable, Sequence
from typing import Any

from sklearn.compose import make_column_selector

from sklearn_normkit._base.parameters import is_bool, is_integer
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.labels import brief, check_position

Selector = Any
"""What a user selects with: whatever ``ColumnTransformer`` takes."""


class Selection:
    """Resolves selectors as ``ColumnTransformer`` does, in time linear in their size.

    An integer is a position, except among ``keyed`` labels (those of several inputs)
    that are themselves integers: there it can only be a key.
    """

    def __init__(
        self,
        count: int,
        labels: Sequence[Hashable] | None,
        noun: str,
        keyed: bool = False,
    ) -> None:
        self.count = count
        self.labels = labels
        self.noun = noun
        self._keyed = keyed
        self._position = {label: at for at, label in enumerate(labels or ())}
        self._integer_keys = keyed and any(
            is_integer(label) and label != at for label, at in self._position.items()
        )

    def label(self, position: int) -> Hashable:
        return position if self.labels is None else self.labels[position]

    def positions(self, selector: Selector, X: Array, who: str) -> list[int]:
        """What ``selector`` picks in X, in its order. ``who`` starts any error."""
        by_label = self._integer_keys or isinstance(selector, make_column_selector)
        if callable(selector):
            selector = selector(X)
        if isinstance(selector, slice):
            return self._slice(selector, who)
        if isinstance(selector, range) or frames.is_series(selector):
            selector = list(selector)
        elif hasattr(selector, "tolist"):  # an array or a pandas Index
            selector = selector.tolist()
        many = isinstance(selector, list | tuple) and not self._is_tuple_label(selector)
        items = selector if many else [selector]
        if items and all(map(is_bool, items)):
            if len(items) != self.count:
                raise ValueError(
                    f"{who} selects with {len(items)} booleans, but X has {self.count} "
                    f"{self.noun}s."
                )
            return [at for at, chosen in enumerate(items) if chosen]
        positions = [self._one(item, by_label, who) for item in items]
        if len(set(positions)) < len(positions):
            raise ValueError(
                f"{who} selects the same {self.noun} twice: {brief(items)}."
            )
        return positions

    def _is_tuple_label(self, item: Selector) -> bool:
        try:
            return isinstance(item, tuple) and item in self._position
        except TypeError:  # it holds a list
            return False

    def _slice(self, selector: slice, who: str) -> list[int]:
        start, stop = selector.start, selector.stop
        if isinstance(start, str):
            start = self._one(start, True, who)
        if isinstance(stop, str):  # as in pandas, a slice of labels includes its end
            stop = self._one(stop, True, who) + (-1 if (selector.step or 1) < 0 else 1)
            stop = None if stop < 0 else stop
        return list(range(self.count)[start : stop : selector.step])

    def _one(self, item: Selector, by_label: bool, who: str) -> int:
        if self._is_tuple_label(item):
            return self._position[item]
        if isinstance(item, tuple):
            item, by_label = str(item), True  # to be reported below
        if not (isinstance(item, str) or is_integer(item)):
            raise TypeError(
                f"{who} selects with {item!r}. A selector is a name, a position, a "
                "list or slice of them, a list of booleans, or a function of X."
            )
        if by_label or isinstance(item, str):
            if item in self._position:
                return self._position[item]
        elif -self.count <= item < self.count:
            check_position(item, self.count, self._position, f"{who} selects with")
            return int(item) % self.count
        if self.labels is None:
            known = f"X has {self.count} {self.noun}s, without names"
        else:
            known = f"X has the {self.noun}s {brief(self.labels)}"
        hint = " An integer means a position." if item in self._position else ""
        raise ValueError(
            f"{who} selects the {self.noun} {item!r}, which does not exist: "
            f"{known}.{hint}"
        )
