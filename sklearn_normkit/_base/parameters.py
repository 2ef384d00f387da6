"""Constraints on parameters, and ``set_params`` that fails whole."""

import math
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Self, TypeGuard

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._sklearn import Rule

Constraints = dict[str, list[Rule]]


def is_bool(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def is_integer(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, Integral) and not is_bool(value))


def is_real(value: object) -> TypeGuard[float]:
    return type(value) in (int, float) or (
        isinstance(value, Real) and not is_bool(value)
    )


def dtype_kind(dtype: object) -> str | None:
    """Whether any library's dtype is "float", "integer" or neither."""
    try:
        name = devices.dtype_name(dtype)
    except (TypeError, ValueError):
        return None
    if name.startswith(("float", "bfloat")):
        return "float"
    return "integer" if name.startswith(("int", "uint")) else None


BOOLEAN = [Rule(is_bool, "True or False")]
NUMBER_OR_NONE = [Rule(lambda v: v is None or is_real(v), "a number or None")]
NOT_NEGATIVE = [
    Rule(lambda v: is_real(v) and 0 <= v < math.inf, "a finite number, 0 or more")
]


class all_or_nothing:
    """If the enclosed code raises, give the objects their attributes back."""

    def __init__(self, *objects: object) -> None:
        self._before = [(item, item.__dict__.copy()) for item in objects]

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        for item, attributes in self._before if error else ():
            item.__dict__ = attributes


class WholeSetParams:
    """A mixin, which goes before ``BaseEstimator``."""

    def set_params(self, **params: object) -> Self:
        """Set parameters. If one is refused, none is set, at any depth.

        Parameters
        ----------
        **params
            As listed by :meth:`get_params`.

        Returns
        -------
        self : estimator
        """
        with all_or_nothing(*estimators_in(self, *params.values())):
            self._set_params(params)
        return self

    def _set_params(self, params: dict[str, object]) -> None:
        super().set_params(**params)  # type: ignore[misc]


def estimators_in(*values: object) -> Iterator[object]:
    """The estimators among these values, in their lists, and in their parameters."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from estimators_in(*value)
        elif hasattr(value, "get_params") and not isinstance(value, type):
            yield value
            yield from estimators_in(*value.get_params(deep=False).values())


def check_same_parameters(
    mine: Mapping[str, Array], theirs: Mapping[str, Array]
) -> None:
    """Raise unless two scalers, which are to merge, would learn alike."""
    for name in sorted(mine.keys() - {"copy"}):
        if not _same(name, mine[name], theirs[name]):
            raise ValueError(
                f"Cannot merge scalers with different parameters: {name} is "
                f"{mine[name]!r} in one and {theirs[name]!r} in the other."
            )


def _same(name: str, a: Array, b: Array) -> bool:
    if name == "dtype" and a is not None and b is not None:
        return devices.dtype_name(a) == devices.dtype_name(b)
    return bool(np.array_equal(a, b) or (is_real(a) and a != a and b != b))
