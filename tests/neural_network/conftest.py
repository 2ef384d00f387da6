import numpy as np
import pytest

import sklearn_normkit as nk


@pytest.fixture(params=[nk.MLPClassifier, nk.MLPRegressor])
def MLP(request):
    return request.param


@pytest.fixture
def data():
    """Targets that both a classifier and a regressor can take."""
    X = np.random.default_rng(0).normal(size=(60, 5))
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


@pytest.fixture
def started(MLP, data):
    """Fits with steps so small that the initial weights remain."""

    def fit(X=data[0], y=data[1], sample_weight=None, **params):
        defaults = {"hidden_layer_sizes": (7, 7, 7), "random_state": 0, "max_iter": 1}
        still = {"solver": "sgd", "learning_rate_init": 1e-300}
        return MLP(**{**defaults, **still, **params}).fit(X, y, sample_weight)

    return fit
