"""Fitted attributes that can be read, but not changed.

A transform uses the estimator's state, so it would silently ignore a changed attribute.
"""

from collections.abc import Callable
from typing import NoReturn, TypeVar

import numpy as np

T = TypeVar("T")


def read_only(*names: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that makes the named fitted attributes read-only."""

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, _ReadOnlyAttribute(name))
        return cls

    return decorate


class _ReadOnlyAttribute:
    """A descriptor that guards the entry of its name in an estimator's ``__dict__``.

    It refuses assignment, and hands out NumPy arrays that cannot be written to.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, estimator: object, cls: type) -> object:
        """Return the fitted attribute, with its NumPy arrays made read-only.

        It raises AttributeError before a fit, and when it is read from the class.
        """
        if estimator is None or self._name not in vars(estimator):
            raise AttributeError(
                f"{cls.__name__!r} object has no attribute {self._name!r}"
            )
        value = vars(estimator)[self._name]
        # Arrays are locked at each read, since a copy or a pickle may unlock them.
        arrays = value.values() if isinstance(value, dict) else [value]
        for array in arrays:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        return value

    def __set__(self, estimator: object, value: object) -> NoReturn:
        """Refuse assignment to a fitted attribute, which ``transform`` never reads."""
        raise AttributeError(
            f"{self._name} reports what {type(estimator).__name__} has fitted, and "
            "changing it would not change the transform. To scale by statistics of "
            "your own, make a scaler with from_stats, such as "
            "StandardizeStrategy.from_stats(mean, std)."
        )
