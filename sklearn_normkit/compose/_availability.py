"""The methods that a composer has only if its parts do."""

from collections.abc import Callable
from typing import Protocol, cast

from sklearn.base import BaseEstimator

from sklearn_normkit._base.streaming import Method
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit.compose._steps import lacking


class Composer(Protocol):
    def _titled_parts(self) -> dict[str, BaseEstimator]:
        """Its parts as they were given, under the words that errors use for them."""


def if_parts_have(needed: str) -> Callable[[Method], Method]:
    """Decorator, as ``available_if``; but its error names the part that is at fault."""

    def decorate(function: Method) -> Method:
        return cast(Method, _Conditional(entry_point(function), needed))

    return decorate


class _Conditional:
    def __init__(self, function: Callable[..., object], needed: str) -> None:
        self.__doc__ = function.__doc__
        self.function, self.needed = function, needed

    def __get__(self, composer: Composer | None, owner: type) -> object:
        for title, part in composer._titled_parts().items() if composer else ():
            if (step := lacking(part, self.needed)) is not None:
                raise AttributeError(
                    f"This {owner.__name__} has no {self.function.__name__}, since "
                    f"{type(step).__name__} in {title} has no {self.needed}."
                    f"{_reason(step, self.needed)}"
                )
        return self.function.__get__(composer, owner)


def _reason(step: BaseEstimator, needed: str) -> str:
    if hasattr(step, "steps"):
        return " A Pipeline streams if only one of its steps learns."
    try:
        getattr(step, needed)
    except AttributeError as error:  # a composer has its own part to name
        return f" {error}" if hasattr(step, "_titled_parts") else ""
    return ""
