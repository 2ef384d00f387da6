"""What our estimators share: all-or-nothing fitting, and checks against the fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from sklearn_normkit import _sklearn
from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import names
from sklearn_normkit._inputs.arrays import nan_for_masked
from sklearn_normkit._saving import Versioned
from sklearn_normkit._warnings import warn


def is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not is_bool(value))


def is_real(value: Any) -> bool:
    return type(value) is float or (isinstance(value, Real) and not is_bool(value))


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """If the enclosed code raises, give the estimator its attributes back."""
    before = estimator.__dict__.copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class Estimator(Versioned, _sklearn.CallbackSupportMixin, BaseEstimator):
    """Base class. Fitting must rebind attributes, never change them in place."""

    _private_state: tuple[str, ...] = ()
    """What fitting sets, besides the attributes that end in an underscore."""

    _needs_mask = False
    """Whether ``mask=`` hid something in fitting."""

    n_features_in_: int
    feature_names_in_: np.ndarray

    def __sklearn_is_fitted__(self) -> bool:
        return "_home" in self.__dict__

    @property
    def _has_data(self) -> bool:
        """False if unfitted, and also for fixed statistics that have met no data."""
        return self.__dict__.get("_home") is not None

    @contextmanager
    def _fitting(self, X: Any, y: Any, *, reset: bool) -> Iterator[None]:
        """Validate the parameters; if the enclosed fit raises, undo all of it."""
        self._check_params()
        with all_or_nothing(self):
            if reset:
                self._reset()
            with _sklearn.reporting_to_callbacks(self, X, y):
                yield

    def _learned(self) -> dict[str, Any]:
        """All that fitting has set."""
        private = ("_home", "_labels", "_needs_mask", *self._private_state)
        return {k: v for k, v in self.__dict__.items() if k[-1] == "_" or k in private}

    def _reset(self) -> None:
        for key in self._learned():
            del self.__dict__[key]

    def _adopt(self, twin: Self) -> None:
        """Take over what a copy of this estimator has learned."""
        self.__dict__.update(twin._learned())

    def _copy(self) -> Self:
        """A twin that can be fitted or configured without touching this one."""
        twin = object.__new__(type(self))
        twin.__dict__ = _sklearn.without_callbacks(self.__dict__)
        return twin

    def _check_params(self) -> None:
        """Raise, through ``_require``, if a parameter is invalid."""

    def _require(self, valid: Any, name: str, expected: str) -> None:
        if not valid:
            raise _sklearn.InvalidParameterError(
                f"The {name!r} parameter of {type(self).__name__} must be {expected}. "
                f"Got {getattr(self, name)!r} instead."
            )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' "
                "with data before using it."
            )

    def _record_home(self, X: Any) -> None:
        """Mark the estimator as fitted, and note where its arrays live: with X if
        ``array_api_dispatch`` is on, else in NumPy."""
        home = np.zeros(1, bool)
        if _sklearn.current_config()["array_api_dispatch"]:
            home = devices.move(home, X)
        self._home: Any = home

    def _check_home(self, X: Any, method: str) -> None:
        home = self.__dict__.get("_home")
        if home is None or not _sklearn.current_config()["array_api_dispatch"]:
            return
        fitted, found = (
            (devices.namespace(array).__name__, devices.device(array))
            for array in (home, X)
        )
        if fitted != found:
            raise ValueError(
                f"Inputs passed to {type(self).__name__}.{method}() must use the same "
                "namespace and the same device as those passed to fit(), which were "
                f"{fitted[0]} on {fitted[1]}; got {found[0]} on {found[1]}. Move X, or "
                "turn array_api_dispatch off."
            )

    def _record_labels(self, labels: list[Any] | None) -> None:
        found = names.feature_names(labels)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("_labels", None)
        if found is not None:
            self.feature_names_in_ = found
        elif labels:
            self._labels = names.plain(labels)

    def _check_labels(self, labels: list[Any] | None) -> None:
        fitted = self.__dict__.get("feature_names_in_")
        if labels is None and fitted is None:
            return
        found = names.feature_names(labels)
        names.warn_if_one_sided(fitted, found, type(self).__name__)
        names.check_same(fitted, found)
        self._check_order(labels)

    def _check_order(self, labels: list[Any] | None) -> None:
        """Other labels are no feature names, but shuffling them is a mistake."""
        names.check_order(self.__dict__.get("_labels"), labels)

    def _check_width(self, found: int, expected: int, hint: str = "") -> None:
        if found != expected:
            raise ValueError(
                f"X has {found} features, but {type(self).__name__} is expecting "
                f"{expected} features as input.{hint}"
            )


class Transformer(TransformerMixin, Estimator):
    """Adds feature names, and ``set_output`` for 2-D results only."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # scikit-learn's wrapper would put N-D results, and tuples, into frames too.
        super().__init_subclass__(**kwargs | {"auto_wrap_output_keys": None})

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of 2-D results. Other results stay as they are.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            None changes nothing.

        Returns
        -------
        self : estimator
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output's channels, which are those of the input.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Must equal ``feature_names_in_`` if that exists. Without either, the names
            are "x0", "x1" and so on.

        Returns
        -------
        names : ndarray of str objects
        """
        self._check_fitted()
        return _sklearn.check_feature_names_in(self, input_features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags

    def _as_requested(self, result: Any, X: Any, columns: Any = None) -> Any:
        """``result`` in the container that ``set_output`` asks for."""
        if _sklearn.output_setting(self) == "default" or result.ndim != 2:
            return result
        adapter = _sklearn.container_adapter("transform", self)
        if issparse(result):
            raise ValueError(
                f"{adapter.container_lib.capitalize()} output does not support sparse "
                'data. Pass a dense array, or use set_output(transform="default").'
            )
        if columns is None:
            columns = self.get_feature_names_out()
        if len(columns) != result.shape[1]:  # fitted on N-D data, without channels
            columns = [f"x{at}" for at in range(result.shape[1])]
        table = devices.to_host(nan_for_masked(result))
        return adapter.create_container(table, X, columns)


def warn_lost_mask(whose: str) -> None:
    warn(
        f"{whose} was fitted with a mask that hid some values, but transform got no "
        "mask, so any padding is scaled as data. Pass the mask (in cross-validation, "
        "score with masked_scorer), or pass mask=True if nothing is hidden."
    )
