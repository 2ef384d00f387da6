"""Tells whether two Pipelines treat their data alike, by their steps' parameters."""

from numbers import Real
from types import CodeType, FunctionType

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit.compose._steps import learns, pipeline_steps

ComparedPairs = dict[tuple[int, int], tuple[object, object]]
"""The pairs of objects that a comparison has met, by their ids. Holding the objects
keeps those ids from being used again."""

_PICKLE_PROTOCOL = 4


def have_same_stateless_steps(first: BaseEstimator, second: BaseEstimator) -> bool:
    """Return whether two models have the same steps that learn nothing, in order.

    Two steps are the same if their classes and parameters are. For a FrozenEstimator,
    the fitted attributes must be the same too. Steps that learn become None, so that
    only their places are compared: they check each other when they merge.
    """
    first_steps = [None if learns(step) else step for step in pipeline_steps(first)]
    second_steps = [None if learns(step) else step for step in pipeline_steps(second)]
    return _are_equivalent(first_steps, second_steps, compared={})


def describe_stateless_steps(model: BaseEstimator) -> list[str]:
    """Return a model's steps as text for a message, with "..." for each that learns."""
    return ["..." if learns(step) else repr(step) for step in pipeline_steps(model)]


def _are_equivalent(first: Array, second: Array, compared: ComparedPairs) -> bool:
    """Return whether two parameter values, of any type, have the same contents.

    Unlike ``==``, this holds between a value and its copy from another process, also
    for arrays, NaN, lambdas and objects that define no equality. ``compared`` collects
    the pairs that were met, so that a value that refers to itself ends the recursion.
    """
    if first is second:
        return True
    if isinstance(first, Real) and isinstance(second, Real):
        are_both_nan = first != first and second != second
        return bool(first == second or are_both_nan)
    if type(first) is not type(second):
        return False
    if isinstance(first, str | bytes | set | frozenset | type):
        return bool(first == second)
    if (id(first), id(second)) in compared:
        return True
    compared[id(first), id(second)] = (first, second)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(
            _are_equivalent(item, other_item, compared)
            for item, other_item in zip(first, second, strict=True)
        )
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            _are_equivalent(first[key], second[key], compared) for key in first
        )
    try:
        first_contents = _get_contents(first)
        second_contents = _get_contents(second)
    except (TypeError, ValueError):
        # The objects cannot be looked into, so only their own equality is left.
        return (first == second) is True
    return _are_equivalent(first_contents, second_contents, compared)


def _get_contents(value: Array) -> object:
    """Return what defines an object, as values that can be compared one by one."""
    if hasattr(value, "get_params"):
        return value.get_params(deep=False), _get_fitted_attributes(value)
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = (value.__defaults__, value.__kwdefaults__)
        return value.__qualname__, value.__code__, defaults, closure
    if isinstance(value, CodeType):
        # The file and the line are left out, since they do not change what it does.
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, np.ndarray):
        return value.shape, value.tolist()
    if devices.is_non_numpy(value):
        return devices.to_host(value)
    if hasattr(value, "iloc"):
        # The pickle of a pandas object shows how it is stored, which a copy may change.
        return value.to_numpy(), [axis.tolist() for axis in value.axes]
    # Any other object is defined by what a pickle would hold of it.
    return value.__reduce_ex__(_PICKLE_PROTOCOL)


def _get_fitted_attributes(estimator: BaseEstimator) -> dict[str, object]:
    """Return what an estimator has learned. One that needs no fit has learned nothing,
    though it may have noted the shape of its data."""
    if not learns(estimator):
        return {}
    return {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith("_") and not name.startswith("_")
    }
