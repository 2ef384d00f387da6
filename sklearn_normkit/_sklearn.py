"""Every private scikit-learn name that we use, and every version check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sklearn
from sklearn._config import _get_threadlocal_config as current_config
from sklearn.utils._repr_html.estimator import _VisualBlock as VisualBlock
from sklearn.utils._set_output import _get_container_adapter as container_adapter
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in

__all__ = [
    "CallbackSupportMixin",
    "VisualBlock",
    "check_feature_names_in",
    "container_adapter",
    "current_config",
    "output_setting",
    "reporting_to_callbacks",
]

VERSION = tuple(int(part) for part in sklearn.__version__.split(".")[:2])

if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin
    from sklearn.callback._callback_support import callback_management_context
else:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Callbacks arrived in scikit-learn 1.9."""


@contextmanager
def reporting_to_callbacks(estimator: Any, X: Any, y: Any) -> Iterator[None]:
    """Report the enclosed fit, as one task, to the estimator's callbacks."""
    if not getattr(estimator, "_skl_callbacks", None):
        yield
        return
    with callback_management_context(estimator):
        context = estimator._init_callback_context()
        context.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        yield
        context.call_on_fit_task_end(
            estimator=estimator, X=X, y=y, reconstruction_attributes={}
        )


def output_setting(estimator: Any) -> str | None:
    """What ``set_output``, or else the global configuration, asks for.

    None when neither has spoken; "default" only if ``set_output`` said so.
    """
    own = getattr(estimator, "_sklearn_output_config", None)
    if own and "transform" in own:
        return own["transform"]
    setting = current_config()["transform_output"]
    return None if setting == "default" else setting
