"""scikit-learn's multi-layer perceptrons, with a choice of initial weights."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.utils.metaestimators import available_if

from sklearn_normkit._base.parameters import restore_on_error
from sklearn_normkit._engines.devices import Array
from sklearn_normkit.neural_network._base import (
    INIT_CONSTRAINTS,
    InitializedMLP,
    move_foreign_to_host,
)
from sklearn_normkit.neural_network._layers import InitSetting


class MLPClassifier(InitializedMLP, neural_network.MLPClassifier):
    """Multi-layer perceptron classifier with a choice of initial weights.

    It has every parameter and attribute of
    :class:`sklearn.neural_network.MLPClassifier`, and the two parameters below. With
    both left at None, its results are scikit-learn's bit for bit.

    It trains on the host: another library's arrays are copied there, and results are
    NumPy arrays. A fit that raises leaves the estimator as it was.

    Parameters
    ----------
    weight_init : initializer, LSUV, str, callable or list, default=None
        How the weights start. None is scikit-learn's rule. Otherwise:

        - an initializer, such as ``HeNormal()``, or :class:`LSUV`;
        - its name in snake case, such as ``"he_normal"`` or ``"lsuv"``;
        - a function ``f(shape, random_state=, dtype=)``, which is given the shape
          ``(inputs, outputs)`` and the estimator's ``RandomState``;
        - a list with an entry for each hidden layer and one for the output layer.
          An entry is any of the above, None, or an array of the layer's values.

        Training that goes on, by ``warm_start`` or ``partial_fit``, does not use it.
    bias_init : initializer, str, callable or list, default=None
        The same for the biases, of shape ``(outputs,)``. None is scikit-learn's rule,
        which draws them at random; ``"zeros"`` is what the papers on He, orthogonal
        and LSUV weights assume.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_normkit import HeNormal, MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> mlp = MLPClassifier(
    ...     weight_init=HeNormal(), bias_init="zeros", max_iter=1000, random_state=0
    ... )
    >>> mlp.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _sklearn_class = neural_network.MLPClassifier
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_sklearn_class._parameter_constraints,
        **INIT_CONSTRAINTS,
    }

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        weight_init: InitSetting = None,
        bias_init: InitSetting = None,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
    ) -> None:
        super().__init__(
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            solver=solver,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate=learning_rate,
            learning_rate_init=learning_rate_init,
            power_t=power_t,
            max_iter=max_iter,
            shuffle=shuffle,
            random_state=random_state,
            tol=tol,
            verbose=verbose,
            warm_start=warm_start,
            momentum=momentum,
            nesterovs_momentum=nesterovs_momentum,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            n_iter_no_change=n_iter_no_change,
            max_fun=max_fun,
        )
        self.weight_init = weight_init
        self.bias_init = bias_init

    @available_if(lambda self: self._check_solver())  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Array, y: Array, sample_weight: Array = None, classes: Array = None
    ) -> Self:
        """Train for one pass over the data, initializing the network on first use.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The input data.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        classes : array-like of shape (n_classes,), default=None
            Every class that any call will hold. The first call needs it.

        Returns
        -------
        self : MLPClassifier
            The trained estimator.
        """
        # scikit-learn records the classes before it looks at X, so an error must undo
        # that too.
        with restore_on_error(self):
            y = move_foreign_to_host(y)
            classes = move_foreign_to_host(classes)
            super().partial_fit(X, y, sample_weight=sample_weight, classes=classes)
        return self


class MLPRegressor(InitializedMLP, neural_network.MLPRegressor):
    """Multi-layer perceptron regressor with a choice of initial weights.

    It has every parameter and attribute of
    :class:`sklearn.neural_network.MLPRegressor`, and the two parameters below. With
    both left at None, its results are scikit-learn's bit for bit.

    It trains on the host: another library's arrays are copied there, and results are
    NumPy arrays. A fit that raises leaves the estimator as it was.

    Parameters
    ----------
    weight_init : initializer, LSUV, str, callable or list, default=None
        How the weights start, as in :class:`MLPClassifier`.
    bias_init : initializer, str, callable or list, default=None
        How the biases start, as in :class:`MLPClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn_normkit import MLPRegressor
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> mlp = MLPRegressor(weight_init="lsuv", max_iter=5000, tol=0.1, random_state=0)
    >>> print(f"{mlp.fit(X, y).score(X, y):.1f}")
    1.0
    """

    _sklearn_class = neural_network.MLPRegressor
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_sklearn_class._parameter_constraints,
        **INIT_CONSTRAINTS,
    }

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        weight_init: InitSetting = None,
        bias_init: InitSetting = None,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
    ) -> None:
        super().__init__(
            loss=loss,
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            solver=solver,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate=learning_rate,
            learning_rate_init=learning_rate_init,
            power_t=power_t,
            max_iter=max_iter,
            shuffle=shuffle,
            random_state=random_state,
            tol=tol,
            verbose=verbose,
            warm_start=warm_start,
            momentum=momentum,
            nesterovs_momentum=nesterovs_momentum,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            n_iter_no_change=n_iter_no_change,
            max_fun=max_fun,
        )
        self.weight_init = weight_init
        self.bias_init = bias_init
