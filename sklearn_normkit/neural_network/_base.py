"""The base class of both MLPs, which overrides private methods of scikit-learn's."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.parameters import AtomicSetParamsMixin, restore_on_error
from sklearn_normkit._engines.devices import Array, is_non_numpy, to_host
from sklearn_normkit._saving import Versioned
from sklearn_normkit._sklearn import (
    ACTIVATIONS,
    OPTIMIZERS,
    CallbackSupportMixin,
    reporting_to_callbacks,
)
from sklearn_normkit.neural_network._layers import (
    InitSetting,
    LayerRule,
    make_initial_values,
    resolve_layer_rules,
)
from sklearn_normkit.neural_network._lsuv import LSUV

# The mixin below calls methods of scikit-learn's MLPs, which have no types. This makes
# the type checker accept those calls.
if TYPE_CHECKING:
    from sklearn.base import BaseEstimator as _Parent
else:
    _Parent = object

INIT_CONSTRAINTS = {
    "weight_init": [None, str, callable, list, tuple, LSUV],
    "bias_init": [None, str, callable, list, tuple],
}

# scikit-learn changes these attributes in place when it goes on training.
_TRAINED = ("coefs_", "intercepts_", "_best_coefs", "_best_intercepts", "_optimizer")
_HISTORIES = ("loss_curve_", "validation_scores_")


def move_foreign_to_host(array: Array) -> Array:
    """Return an array of another library as a NumPy array, and anything else as is."""
    if is_non_numpy(array):
        return to_host(array)
    return array


class InitializedMLP(Versioned, AtomicSetParamsMixin, CallbackSupportMixin, _Parent):
    """A mixin that adds ``weight_init`` and ``bias_init`` to an MLP of scikit-learn.

    A subclass lists it before that MLP class among its bases, and also stores that
    class in ``_sklearn_class``.
    """

    _sklearn_class: ClassVar[type]
    weight_init: InitSetting
    bias_init: InitSetting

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
        y = move_foreign_to_host(y)
        sample_weight = move_foreign_to_host(sample_weight)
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
        sklearn_mlp = self._sklearn_class()
        vars(sklearn_mlp).update(copy.deepcopy(state))
        return sklearn_mlp

    def _fit(
        self, X: Array, y: Array, sample_weight: Array = None, incremental: bool = False
    ) -> Any:
        """Run scikit-learn's training on NumPy arrays, and undo it all if it raises.

        Arrays of other libraries, such as torch, are copied to NumPy. scikit-learn
        calls this from ``fit``, and with ``incremental=True`` from ``partial_fit``. It
        returns the estimator.
        """
        X = move_foreign_to_host(X)
        y = move_foreign_to_host(y)
        sample_weight = move_foreign_to_host(sample_weight)
        with restore_on_error(self), reporting_to_callbacks(self, X, y):
            if incremental or self.warm_start:
                # restore_on_error cannot undo in-place changes, so copies are trained.
                self._copy_trained_attributes()
            return super()._fit(X, y, sample_weight, incremental)

    def _copy_trained_attributes(self) -> None:
        """Replace each attribute that further training changes in place with a copy.

        ``_TRAINED`` names the weights and the optimizer, and ``_HISTORIES`` the lists
        of losses and scores. The originals must stay intact in case training fails, and
        may be read-only.
        """
        attributes = self.__dict__
        trained = {name: attributes[name] for name in _TRAINED if name in attributes}
        # Early stopping can make coefs_ and _best_coefs hold the same arrays. Copying
        # them all in one call keeps it so.
        attributes.update(copy.deepcopy(trained))
        for name in _HISTORIES:
            if name in attributes:
                attributes[name] = copy.copy(attributes[name])

    def _initialize(self, y: np.ndarray, layer_units: list[int], dtype: Any) -> None:
        """Let scikit-learn create the layers, and flag them as not yet rescaled."""
        super()._initialize(y, layer_units, dtype)
        # weight_init="lsuv" rescales new layers on X, which this method does not get.
        # So that happens later, when the solver starts.
        self._awaits_data = True

    def _init_coef(
        self, fan_in: int, fan_out: int, dtype: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the initial weights and biases of the next layer.

        scikit-learn calls this for each layer in turn. The shapes are
        ``(fan_in, fan_out)`` and ``(fan_out,)``.
        """
        default_coef, default_intercept = super()._init_coef(fan_in, fan_out, dtype)
        coef = self._make_next_layer_values("weight_init", default_coef)
        intercept = self._make_next_layer_values("bias_init", default_intercept)
        return coef, intercept

    def _make_next_layer_values(
        self, parameter_name: str, default_values: np.ndarray
    ) -> np.ndarray:
        """Return the initial weights or biases of the layer that is being created.

        ``parameter_name`` is "weight_init" or "bias_init", the estimator's parameter to
        follow. If that is None for this layer, the result is ``default_values``, which
        is scikit-learn's own draw.
        """
        # scikit-learn appends each layer to coefs_ before it asks for the next.
        layer_index = len(self.coefs_)
        rule = self._resolve_rules(parameter_name)[layer_index]
        label = f"{parameter_name} for layer {layer_index}"
        return make_initial_values(rule, default_values, self._random_state, label)

    def _resolve_rules(self, parameter_name: str) -> list[LayerRule]:
        """Return "weight_init" or "bias_init" as a list with one entry per layer."""
        setting = getattr(self, parameter_name)
        # n_layers_ also counts the input, which has no weights.
        return resolve_layer_rules(setting, parameter_name, self.n_layers_ - 1)

    # The solvers are the first hooks that see the validated data and sample weights.
    def _fit_lbfgs(self, X: Array, y: Array, sample_weight: Array, *args: Any) -> None:
        """Apply LSUV to any new layers, then run scikit-learn's L-BFGS solver."""
        self._apply_lsuv_to_new_layers(X, sample_weight)
        super()._fit_lbfgs(X, y, sample_weight, *args)

    def _fit_stochastic(
        self, X: Array, y: Array, sample_weight: Array, *args: Any
    ) -> None:
        """Run scikit-learn's SGD or Adam solver, after any data-dependent rescaling.

        This is the first point at which the validated X is known, and
        ``weight_init="lsuv"`` needs it to rescale newly created layers.
        """
        self._apply_lsuv_to_new_layers(X, sample_weight)
        super()._fit_stochastic(X, y, sample_weight, *args)

    def _apply_lsuv_to_new_layers(
        self, X: Array, sample_weight: np.ndarray | None
    ) -> None:
        """Rescale newly created layers whose ``weight_init`` is LSUV, in place.

        LSUV scales a layer's weights so that its output on X has a target standard
        deviation. Nothing is done when training goes on from an earlier fit.
        """
        # _initialize sets this flag. Removing it makes later calls do nothing.
        layers_are_new = self.__dict__.pop("_awaits_data", False)
        if not layers_are_new:
            return
        rules = self._resolve_rules("weight_init")
        if not any(isinstance(rule, LSUV) for rule in rules):
            return

        if sample_weight is not None:
            if (sample_weight < 0).any() or not sample_weight.any():
                raise ValueError(
                    "LSUV needs a sample_weight that is never negative and not all "
                    "zero."
                )
            if not sample_weight.all():
                # A sample of weight 0 must have no effect, however large its values.
                weighted_rows = np.flatnonzero(sample_weight)
                X = X[weighted_rows]
                sample_weight = sample_weight[weighted_rows]

        # The pass is lazy, so it must be run to its end.
        for _ in self._forward_pass_with_lsuv(X, sample_weight):
            pass
        # Early stopping may go back to these, which scikit-learn copied before LSUV.
        self._best_coefs = [coef.copy() for coef in self.coefs_]

    def _forward_pass_with_lsuv(
        self, X: Array, sample_weight: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Pass X through the layers, and yield the activations of each in turn.

        They have the shape ``(n_samples, n_units)``. A layer whose ``weight_init`` is
        LSUV first has its weights scaled in place, to give its output the target
        standard deviation. Every layer, even the last, is followed by the hidden
        layers' activation function.
        """
        rules = self._resolve_rules("weight_init")
        # A caller may have created only the hidden layers, leaving one rule too many.
        layers = zip(rules, self.coefs_, self.intercepts_, strict=False)
        activations = X
        for rule, coef, intercept in layers:
            with np.errstate(over="ignore", invalid="ignore"):
                activations = activations @ coef
                if isinstance(rule, LSUV):
                    factor = rule._solve_factor(activations, intercept, sample_weight)
                    coef *= factor
                    activations *= factor
                activations += intercept
                # scikit-learn's activation functions work in place.
                ACTIVATIONS[self.activation](activations)
            yield activations

    def _forward_pass_fast(self, X: Array, check_input: bool = True) -> Array:
        """Run scikit-learn's forward pass for predictions, with X on the host."""
        X = move_foreign_to_host(X)
        return super()._forward_pass_fast(X, check_input=check_input)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, with the optimizer as ``(solver, attributes)``.

        The optimizer classes are private to scikit-learn, so a file must not name them.
        """
        state = super().__getstate__()
        for solver, optimizer_class in OPTIMIZERS.items():
            if type(state.get("_optimizer")) is optimizer_class:
                state["_optimizer"] = (solver, dict(vars(self._optimizer)))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, and rebuild its optimizer from ``(solver, attributes)``."""
        super().__setstate__(state)
        saved_optimizer = state.get("_optimizer")
        if isinstance(saved_optimizer, tuple):
            solver, attributes = saved_optimizer
            # __init__ is skipped, because every attribute comes from the file.
            self._optimizer: Any = object.__new__(OPTIMIZERS[solver])
            vars(self._optimizer).update(attributes)
