"""What the two MLPs add to scikit-learn's, through its private hooks."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.parameters import WholeSetParams, all_or_nothing
from sklearn_normkit._engines.devices import Array, is_foreign, to_host
from sklearn_normkit._saving import Versioned
from sklearn_normkit._sklearn import (
    ACTIVATIONS,
    OPTIMIZERS,
    CallbackSupportMixin,
    reporting_to_callbacks,
)
from sklearn_normkit.neural_network._layers import (
    Rule,
    Setting,
    initial_values,
    rules_by_layer,
)
from sklearn_normkit.neural_network._lsuv import LSUV

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator as _Parent
else:
    _Parent = object

INIT_CONSTRAINTS = {
    "weight_init": [None, str, callable, list, tuple, LSUV],
    "bias_init": [None, str, callable, list, tuple],
}

# What scikit-learn changes in place when it goes on training.
_TRAINED = ("coefs_", "intercepts_", "_best_coefs", "_best_intercepts", "_optimizer")
_HISTORIES = ("loss_curve_", "validation_scores_")


def on_host(array: Array) -> Array:
    """Another library's array in NumPy; anything else as it is."""
    return to_host(array) if is_foreign(array) else array


class InitializedMLP(Versioned, WholeSetParams, CallbackSupportMixin, _Parent):
    """Goes before one of scikit-learn's MLPs, which it names as ``_plain``."""

    _plain: ClassVar[type]
    weight_init: Setting
    bias_init: Setting

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """Score the predictions for X: accuracy for a classifier, else R².

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The input data.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.

        Returns
        -------
        score : float
            Higher is better, and 1 is the best.
        """
        y, sample_weight = on_host(y), on_host(sample_weight)
        return float(super().score(X, y, sample_weight=sample_weight))

    def to_sklearn(self) -> BaseEstimator:
        """Copy the fitted network into scikit-learn's own class.

        Returns
        -------
        mlp : sklearn.neural_network.MLPClassifier or MLPRegressor
            It predicts and goes on training as this one does, and unpickles without
            sklearn-normkit. Fitted anew, it uses scikit-learn's initialization.
            Callbacks and metadata requests are not copied.
        """
        check_is_fitted(self)
        dropped = {*INIT_CONSTRAINTS, "_metadata_request", "_skl_callbacks"}
        state = {key: value for key, value in vars(self).items() if key not in dropped}
        plain = self._plain()
        vars(plain).update(copy.deepcopy(state))
        return plain

    def _fit(
        self, X: Array, y: Array, sample_weight: Array = None, incremental: bool = False
    ) -> Any:
        X, y, sample_weight = on_host(X), on_host(y), on_host(sample_weight)
        with all_or_nothing(self), reporting_to_callbacks(self, X, y):
            if incremental or self.warm_start:
                self._train_on_copies()
            return super()._fit(X, y, sample_weight, incremental)

    def _train_on_copies(self) -> None:
        """Keep the old state whole in case of failure; it may be read-only too."""
        state = self.__dict__
        # One deep copy, so that what early stopping has aliased stays aliased.
        state.update(copy.deepcopy({k: state[k] for k in _TRAINED if k in state}))
        state.update({k: copy.copy(state[k]) for k in _HISTORIES if k in state})

    def _initialize(self, y: np.ndarray, layer_units: list[int], dtype: Any) -> None:
        super()._initialize(y, layer_units, dtype)
        self._awaits_data = True

    def _init_coef(self, fan_in: int, fan_out: int, dtype: Any) -> tuple[Any, ...]:
        built_in = super()._init_coef(fan_in, fan_out, dtype)
        layer = len(self.coefs_)
        return tuple(
            initial_values(
                self._rules(parameter)[layer],
                values,
                self._random_state,
                f"{parameter} for layer {layer}",
            )
            for parameter, values in zip(INIT_CONSTRAINTS, built_in, strict=True)
        )

    def _rules(self, parameter: str) -> list[Rule]:
        return rules_by_layer(getattr(self, parameter), parameter, self.n_layers_ - 1)

    # The solvers are the first hooks that see the validated data and weights.
    def _fit_lbfgs(self, X: Array, y: Array, sample_weight: Array, *args: Any) -> None:
        self._adapt_to_data(X, sample_weight)
        super()._fit_lbfgs(X, y, sample_weight, *args)

    def _fit_stochastic(
        self, X: Array, y: Array, sample_weight: Array, *args: Any
    ) -> None:
        self._adapt_to_data(X, sample_weight)
        super()._fit_stochastic(X, y, sample_weight, *args)

    def _adapt_to_data(self, X: Array, sample_weight: np.ndarray | None) -> None:
        """Let LSUV rescale its layers, if they are new."""
        if not self.__dict__.pop("_awaits_data", False):
            return
        if not any(isinstance(rule, LSUV) for rule in self._rules("weight_init")):
            return
        if sample_weight is not None:
            if (sample_weight < 0).any() or not sample_weight.any():
                raise ValueError(
                    "LSUV needs a sample_weight that is never negative and not all "
                    "zero."
                )
            if not sample_weight.all():
                kept = np.flatnonzero(sample_weight)
                X, sample_weight = X[kept], sample_weight[kept]
        for _ in self._first_pass(X, sample_weight):
            pass
        self._best_coefs = [coef.copy() for coef in self.coefs_]

    def _first_pass(
        self, X: Array, sample_weight: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Each new layer's hidden activation, once LSUV has rescaled the layer."""
        rules = self._rules("weight_init")
        for rule, coef, bias in zip(rules, self.coefs_, self.intercepts_, strict=False):
            with np.errstate(over="ignore", invalid="ignore"):
                X = X @ coef
                if isinstance(rule, LSUV):
                    factor = rule._factor(X, bias, sample_weight)
                    coef *= factor
                    X *= factor
                X += bias
                ACTIVATIONS[self.activation](X)
            yield X

    def _forward_pass_fast(self, X: Array, check_input: bool = True) -> Array:
        return super()._forward_pass_fast(on_host(X), check_input=check_input)

    # The optimizers are private to scikit-learn, so they are saved as plain data.
    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for solver, kind in OPTIMIZERS.items():
            if type(state.get("_optimizer")) is kind:
                state["_optimizer"] = (solver, dict(vars(self._optimizer)))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(saved := state.get("_optimizer"), tuple):
            solver, attributes = saved
            self._optimizer: Any = object.__new__(OPTIMIZERS[solver])
            vars(self._optimizer).update(attributes)
