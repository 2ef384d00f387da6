"""An MLP's hidden layers as they are before any training."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, check_random_state

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.neural_network._base import on_host
from sklearn_normkit.neural_network._mlp import MLPClassifier, MLPRegressor


def initial_activations(mlp: BaseEstimator, X: Array) -> Iterator[np.ndarray]:
    """The output of each hidden layer, with the weights that ``fit`` would start from.

    No targets are needed, because the output layer is drawn last.
    """
    twin = _unfitted_twin(mlp)
    twin._validate_params()
    widths = np.atleast_1d(twin.hidden_layer_sizes).tolist()
    if not widths or min(widths) <= 0:
        raise ValueError(
            "hidden_layer_sizes must hold one or more positive sizes, got "
            f"{twin.hidden_layer_sizes!r}."
        )
    X = check_array(
        on_host(X),
        accept_sparse=["csr", "csc"],
        dtype=[np.float64, np.float32],
        input_name="X",
    )
    twin.n_layers_ = len(widths) + 2
    twin._random_state = check_random_state(twin.random_state)
    twin.coefs_, twin.intercepts_ = [], []
    for fan_in, fan_out in pairwise([X.shape[1], *widths]):
        coef, intercept = twin._init_coef(fan_in, fan_out, X.dtype)
        twin.coefs_.append(coef)
        twin.intercepts_.append(intercept)
    return twin._first_pass(X)


def _unfitted_twin(mlp: BaseEstimator) -> MLPClassifier | MLPRegressor:
    for ours in (MLPClassifier, MLPRegressor):
        if isinstance(mlp, ours):
            twin: MLPClassifier | MLPRegressor = clone(mlp)
            return twin
        if isinstance(mlp, ours._plain):
            return ours(**clone(mlp).get_params(deep=False))
    raise TypeError(
        "mlp must be an MLPClassifier or MLPRegressor, of sklearn-normkit or "
        f"scikit-learn; got {type(mlp).__name__}. For a pipeline, pass pipeline[-1] "
        "and pipeline[:-1].fit_transform(X)."
    )
