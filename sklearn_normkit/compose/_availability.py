"""Hide a method of a composer unless its parts have the method that it needs."""

from collections.abc import Callable
from typing import Protocol, cast

from sklearn.base import BaseEstimator

from sklearn_normkit._base.streaming import Method
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit.compose._steps import find_step_without


class Composer(Protocol):
    """An estimator that is made of others, which are its parts."""

    def _parts_by_title(self) -> dict[str, BaseEstimator]:
        """Return the unfitted parts, under the words that errors use for them."""


def if_parts_have(needed: str) -> Callable[[Method], Method]:
    """Return a decorator that hides a meta-estimator's method where it cannot work.

    The method exists only if each wrapped estimator has the method named ``needed``,
    such as "partial_fit". This works like scikit-learn's ``available_if``, but the
    error names the estimator at fault.
    """

    def decorate(function: Method) -> Method:
        # entry_point runs the method on its data's GPU, and outside torch.compile.
        return cast(Method, _ConditionalMethod(entry_point(function), needed))

    return decorate


class _ConditionalMethod:
    """A descriptor for a method that exists only if all parts have a ``needed`` one."""

    def __init__(self, function: Callable[..., object], needed: str) -> None:
        self.__doc__ = function.__doc__
        self.function = function
        self.needed = needed

    def __get__(self, composer: Composer | None, owner: type) -> object:
        """Bind the method, or raise AttributeError if a wrapped estimator lacks one.

        ``composer`` is the meta-estimator, and each estimator inside it must have the
        method that ``self.needed`` names. The error makes ``hasattr`` False.
        """
        # The class itself always has the method, so that it can be documented.
        if composer is not None:
            for title, part in composer._parts_by_title().items():
                step = find_step_without(part, self.needed)
                if step is not None:
                    raise AttributeError(
                        f"This {owner.__name__} has no {self.function.__name__}, since "
                        f"{type(step).__name__} in {title} has no {self.needed}."
                        f"{_explain_missing_method(step, self.needed)}"
                    )
        return self.function.__get__(composer, owner)


def _explain_missing_method(step: BaseEstimator, method: str) -> str:
    """Return a sentence on why the step lacks the method, to append to an error.

    It is empty unless the step is a Pipeline, which has ``steps``, or a
    MultiInputHybrid or NormalizedRegressor, which have ``_parts_by_title``.
    """
    if hasattr(step, "steps"):
        return " A Pipeline streams if only one of its steps learns."
    try:
        # Ask for the missing method only to get the text of its error.
        getattr(step, method)
    except AttributeError as error:
        if hasattr(step, "_parts_by_title"):
            # Its own error names the estimator at fault inside it.
            return f" {error}"
    return ""
