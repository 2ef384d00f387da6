"""Computing the activations of an MLP's hidden layers before any training."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, check_random_state

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.neural_network._base import move_foreign_to_host
from sklearn_normkit.neural_network._mlp import MLPClassifier, MLPRegressor


def initial_activations(mlp: BaseEstimator, X: Array) -> Iterator[np.ndarray]:
    """Yield each hidden layer's output on X, at the weights that ``fit`` starts from.

    Each has the shape ``(n_samples, n_units)``. ``mlp`` is not changed. No y is needed:
    it sets only the size of the output layer, whose weights ``fit`` draws last.
    """
    preview = _clone_as_initialized_mlp(mlp)
    preview._validate_params()
    layer_sizes = np.atleast_1d(preview.hidden_layer_sizes).tolist()
    if not layer_sizes or min(layer_sizes) <= 0:
        raise ValueError(
            "hidden_layer_sizes must hold one or more positive sizes, got "
            f"{preview.hidden_layer_sizes!r}."
        )
    X = check_array(
        move_foreign_to_host(X),
        accept_sparse=["csr", "csc"],
        dtype=[np.float64, np.float32],
        input_name="X",
    )

    # These are the steps with which scikit-learn's fit creates the hidden layers.
    # Its n_layers_ also counts the input and the output.
    preview.n_layers_ = len(layer_sizes) + 2
    preview._random_state = check_random_state(preview.random_state)
    preview.coefs_ = []
    preview.intercepts_ = []
    for fan_in, fan_out in pairwise([X.shape[1], *layer_sizes]):
        coef, intercept = preview._init_coef(fan_in, fan_out, X.dtype)
        preview.coefs_.append(coef)
        preview.intercepts_.append(intercept)
    return preview._forward_pass_with_lsuv(X)


def _clone_as_initialized_mlp(mlp: BaseEstimator) -> MLPClassifier | MLPRegressor:
    """Return an unfitted MLP of this package, with the parameters of ``mlp``.

    ``mlp`` may be one of this package's MLPs or one of scikit-learn's.
    """
    for mlp_class in (MLPClassifier, MLPRegressor):
        if isinstance(mlp, mlp_class):
            unfitted: MLPClassifier | MLPRegressor = clone(mlp)
            return unfitted
        if isinstance(mlp, mlp_class._sklearn_class):
            # Cloning copies a RandomState, so that the user's is not advanced.
            return mlp_class(**clone(mlp).get_params(deep=False))
    raise TypeError(
        "mlp must be an MLPClassifier or MLPRegressor, of sklearn-normkit or "
        f"scikit-learn; got {type(mlp).__name__}. For a pipeline, pass pipeline[-1] "
        "and pipeline[:-1].fit_transform(X)."
    )
