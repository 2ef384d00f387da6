import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse, special

import sklearn_normkit as nk

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FUNCTIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "identity": lambda z: z,
}


def spreads(mlp, X):
    found = []
    for W, b in zip(mlp.coefs_, mlp.intercepts_, strict=True):
        z = X @ W + b
        found.append(z.std())
        X = FUNCTIONS[mlp.activation](z)
    return found


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("bias_init", [None, "zeros"])
def test_every_layer_is_orthogonal_with_unit_spread(
    started, data, activation, bias_init
):
    X = data[0] * 50 + 20
    mlp = started(X, weight_init=nk.LSUV(), bias_init=bias_init, activation=activation)
    assert_allclose(spreads(mlp, X), 1, rtol=1e-12)
    for W in mlp.coefs_:
        assert_allclose(np.linalg.svdvals(W), np.linalg.norm(W, 2), rtol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [sparse.csr_array, sparse.csc_matrix, np.float32, lambda X: X * 1e120],
    ids=["csr", "csc", "float32", "huge"],
)
def test_other_inputs_and_another_std(started, data, convert):
    X = convert(data[0])
    assert_allclose(spreads(started(X, weight_init=nk.LSUV(2)), X), 2, rtol=1e-5)


def test_lbfgs_starts_from_the_same_weights(started):
    lbfgs = started(weight_init="lsuv", solver="lbfgs", tol=1e9)
    assert_equal(lbfgs.coefs_, started(weight_init="lsuv").coefs_)


def test_weights_count_as_repeats_and_zero_hides_a_row(started, data):
    X, y = data
    counts = np.random.default_rng(0).integers(4, size=len(y))
    repeated = started(X.repeat(counts, 0), y.repeat(counts), weight_init="lsuv")
    X = np.where(counts[:, None] == 0, 1e30, X)
    weighted = started(X, y, counts, weight_init="lsuv")
    for ours, expected in zip(weighted.coefs_, repeated.coefs_, strict=True):
        assert_allclose(ours, expected, rtol=1e-10)
    with pytest.raises(ValueError, match="never negative"):
        started(X, y, counts - 0.5, weight_init="lsuv")


def test_only_the_listed_layers_are_rescaled(started, data):
    mlp = started(weight_init=[nk.Constant(2), "lsuv", None, nk.LSUV(3)])
    assert (mlp.coefs_[0] == 2).all()
    assert_allclose(spreads(mlp, data[0])[1::2], [1, 3])


def test_going_on_training_does_not_rescale(started, data):
    X, y = data
    mlp = started(weight_init="lsuv", warm_start=True)
    before = [W.copy() for W in mlp.coefs_]
    assert_equal(mlp.partial_fit(X * 9, y).fit(X * 9, y).coefs_, before)
    mlp.set_params(warm_start=False).fit(X * 9, y)
    assert_allclose(mlp.coefs_[0], before[0] / 9)


def test_a_layer_without_signal_stays_orthogonal(started):
    mlp = started(np.zeros((60, 5)), weight_init="lsuv")
    assert_allclose(np.linalg.svdvals(mlp.coefs_[0]), 1)
    assert_allclose(np.linalg.svdvals(mlp.coefs_[-1]), 1)


def test_biases_wider_than_the_target(started, data):
    mlp = started(weight_init="lsuv", bias_init=nk.Normal(10))
    assert (data[0] @ mlp.coefs_[0]).std() == pytest.approx(1)


def test_overflow_is_named(started):
    X = np.float32(np.sign(np.random.default_rng(0).normal(size=(60, 5))) * 3e38)
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="overflow float32"):
        started(X, weight_init="lsuv")
