"""Every private scikit-learn name that we use, and every version check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sklearn
from sklearn._config import _get_threadlocal_config as current_config
from sklearn.base import BaseEstimator
from sklearn.neural_network._base import ACTIVATIONS
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._metadata_requests import _raise_for_params as refuse_unrouted
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils._param_validation import (
    validate_parameter_constraints as check_constraints,
)
from sklearn.utils._pprint import _EstimatorPrettyPrinter
from sklearn.utils._repr_html.estimator import _VisualBlock as VisualBlock
from sklearn.utils._set_output import _get_container_adapter as container_adapter
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in

__all__ = [
    "ACTIVATIONS",
    "OPTIMIZERS",
    "CallbackSupportMixin",
    "Interval",
    "Rule",
    "StrOptions",
    "VisualBlock",
    "check_constraints",
    "check_feature_names_in",
    "container_adapter",
    "copy_metadata_requests",
    "current_config",
    "explaining_lost_groups",
    "has_callbacks",
    "input_columns",
    "output_setting",
    "print_as_estimator",
    "refuse_unrouted",
    "reporting_to_callbacks",
    "safe_indexing",
    "without_callbacks",
]

OPTIMIZERS = {"adam": AdamOptimizer, "sgd": SGDOptimizer}

_CALLBACK_STATE = frozenset(
    (
        "_skl_callbacks",
        "_skl_callbacks_to_teardown",
        "_callback_fit_ctx",
        "_parent_callback_ctx",
    )
)

VERSION = tuple(int(part) for part in sklearn.__version__.split(".")[:2])

if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin
    from sklearn.callback._callback_support import callback_management_context
else:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Callbacks arrived in scikit-learn 1.9."""


class Rule(Options):
    """A constraint on a parameter, made of a test and a description for errors.

    scikit-learn's own constraints take True for an integer, and refuse NaN as a
    number. It accepts no other constraint classes, so this one derives from Options.
    """

    def __init__(self, test: Callable[[object], object], description: str) -> None:
        super().__init__(object, set())
        self.is_satisfied_by = test
        self._description = description

    def __str__(self) -> str:
        return self._description


def print_as_estimator(method: Callable[..., str]) -> None:
    """Make scikit-learn pretty-print the estimators whose ``__repr__`` is ``method``.

    Without this, an estimator that overrides ``__repr__`` loses scikit-learn's line
    breaks.
    """
    # The printer looks up how to format an object in this dict, by its __repr__.
    printers = _EstimatorPrettyPrinter._dispatch
    printers[method] = printers[BaseEstimator.__repr__]


def has_callbacks(estimator: BaseEstimator) -> bool:
    return bool(getattr(estimator, "_skl_callbacks", None))


@contextmanager
def reporting_to_callbacks(
    estimator: BaseEstimator, X: object, y: object
) -> Iterator[None]:
    """Report the enclosed fit, as one task, to the estimator's callbacks.

    These are scikit-learn's fit callbacks, which exist from version 1.9 on.
    """
    if not has_callbacks(estimator):
        yield
        return
    with callback_management_context(estimator):
        context = estimator._init_callback_context()
        context.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        yield
        context.call_on_fit_task_end(
            estimator=estimator, X=X, y=y, reconstruction_attributes={}
        )


@contextmanager
def explaining_lost_groups() -> Iterator[None]:
    """Turn the ``KeyError("groups")`` of a TargetEncoder into an error with advice.

    With routing on, scikit-learn 1.9's TargetEncoder fails unless it gets groups.
    """
    try:
        yield
    except KeyError as error:
        if error.args != ("groups",):
            raise
        raise ValueError(
            "Weights reach the parts of another library's composer only by metadata "
            "routing, under which TargetEncoder fails in scikit-learn "
            f"{sklearn.__version__}. Make it a group of a MultiInputHybrid instead."
        ) from error


def without_callbacks(state: dict[str, Any]) -> dict[str, Any]:
    """Copy an estimator's ``__dict__``, without its callbacks and their contexts."""
    return {key: value for key, value in state.items() if key not in _CALLBACK_STATE}


def input_columns(column_transformer: BaseEstimator, name: str) -> list[int]:
    """Return the indices of the columns that go to one named transformer of a fitted
    ColumnTransformer. None of them is negative."""
    width = column_transformer.n_features_in_
    indices = column_transformer._transformer_to_input_indices[name]
    return [index % width for index in indices]


def output_setting(estimator: BaseEstimator) -> str:
    """Return the container that ``transform`` is asked for, such as "pandas".

    The estimator's ``set_output`` goes before the global configuration.
    """
    setting = getattr(estimator, "_sklearn_output_config", None)
    if setting and "transform" in setting:
        return str(setting["transform"])
    return str(current_config()["transform_output"])


def copy_metadata_requests(estimator: BaseEstimator) -> MetadataRequest:
    """Copy the metadata requests of an estimator's methods, but not of its parts."""
    return estimator._get_metadata_request()
