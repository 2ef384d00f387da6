"""An estimator holds its parameters, and one value that is all that it has fitted."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from sklearn_normkit import _sklearn
from sklearn_normkit._base import format_1
from sklearn_normkit._base.parameters import Constraints, WholeSetParams, all_or_nothing
from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._saving import Saved, Versioned, staying_in_program
from sklearn_normkit._sklearn import Rule


class State(Protocol):
    """What was fitted. It never changes: learning makes a new one."""

    @property
    def schema(self) -> Schema: ...

    def _asdict(self) -> Saved: ...


S = TypeVar("S", bound=State)
_KNOWN = ("sklearn_normkit", "sklearn")


class Estimator(
    Versioned, WholeSetParams, _sklearn.CallbackSupportMixin, BaseEstimator, Generic[S]
):
    """Base class. The public fitted attributes are reports, set with the state."""

    _parameter_constraints: ClassVar[Constraints] = {}
    _state: S | None = None

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    def _check_params(self) -> None:
        constraints = self._parameter_constraints
        for name, rules in constraints.items():
            value = getattr(self, name)
            # scikit-learn's own check takes a fifth of a small fit.
            if not (type(rules[0]) is Rule and rules[0].is_satisfied_by(value)):
                _sklearn.check_constraints(constraints, {name: value}, self._name)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None and self._state.schema.has_data

    def _fitted(self) -> S:
        """The state, if it is enough to transform or predict with."""
        if self._state is None or not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {self._name} instance is not fitted yet. Call 'fit' with data "
                "before using it."
            )
        return self._state

    def _fitting(self, X: Array, y: Array) -> AbstractContextManager[None]:
        """Validate the parameters, and undo what the enclosed fit did if it raises."""
        self._check_params()
        if not _sklearn.has_callbacks(self):
            return all_or_nothing(self)
        return self._fitting_aloud(X, y)

    @contextmanager
    def _fitting_aloud(self, X: Array, y: Array) -> Iterator[None]:
        with all_or_nothing(self), _sklearn.reporting_to_callbacks(self, X, y):
            yield

    def _assign(self, state: S, reports: Mapping[str, object] = {}) -> Self:
        """Take a new state, and the public attributes that report on it."""
        for name, value in (
            ("n_features_in_", state.schema.width),
            ("feature_names_in_", state.schema.feature_names),
        ):
            self.__dict__[name] = value
            if value is None:
                del self.__dict__[name]
        self.__dict__.update(reports, _state=state)
        return self

    def _copy(self) -> Self:
        """A twin that can be fitted or configured without touching this one."""
        twin = object.__new__(type(self))
        twin.__dict__ = _sklearn.without_callbacks(self.__dict__)
        return twin

    def _saved(self, state: S) -> Saved:
        """The fields of the state but its schema, as arrays and built-ins."""
        return state._asdict()

    def _loaded(self, fields: Saved) -> S:
        raise NotImplementedError

    def __getstate__(self) -> Saved:
        saved = super().__getstate__()
        if (state := self._state) is not None:
            saved["_state"] = self._saved(state) | {"schema": state.schema._asdict()}
        return saved

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        with staying_in_program():
            twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        with staying_in_program():
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __setstate__(self, saved: Saved) -> None:
        super().__setstate__(saved)
        format_1.upgrade(self.__dict__, saved)
        if (fields := self.__dict__.get("_state")) is not None:
            self._state = self._loaded(fields | {"schema": Schema(**fields["schema"])})


def overrides(estimator: object, *methods: str) -> bool:
    """Whether an estimator, or its class, has one of these methods from neither this
    package nor scikit-learn, so that only calling it can tell what it does."""
    bases = (estimator if isinstance(estimator, type) else type(estimator)).__mro__
    for method in methods:
        owner = next((cls for cls in bases if method in vars(cls)), None)
        if owner and owner.__module__.partition(".")[0] not in _KNOWN:
            return True
    return False
