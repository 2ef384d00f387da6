import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import sklearn_normkit as nk
from sklearn_normkit import initializers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_weights_use_scikit_learns_layout(started):
    mlp = started(hidden_layer_sizes=(400, 25), weight_init=nk.HeNormal())
    assert mlp.coefs_[1].var() == pytest.approx(2 / 400, rel=0.05)


def test_equal_layers_differ_and_a_seed_repeats(started):
    options = {"weight_init": nk.HeNormal(), "bias_init": nk.Normal()}
    mlp = started(**options)
    assert (mlp.coefs_[1] != mlp.coefs_[2]).all()
    assert (mlp.intercepts_[1] != mlp.intercepts_[2]).all()
    assert_equal(started(**options).coefs_, mlp.coefs_)
    assert (started(**options, random_state=1).coefs_[0] != mlp.coefs_[0]).all()


def test_every_initializer_has_its_snake_case_name(started):
    unnamed = {"Constant", "ClstmRandom", "RootRandom"}
    for name in sorted({*initializers.__all__, "LSUV"} - unnamed):
        snake = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
        by_object = started(weight_init=getattr(nk, name)())
        assert_equal(started(weight_init=snake).coefs_, by_object.coefs_)


def test_zero_biases_keep_the_built_in_weights(started):
    mlp = started(bias_init="zeros")
    assert_equal(mlp.coefs_, started().coefs_)
    assert_allclose(np.concatenate(mlp.intercepts_), 0, atol=1e-200)


def test_a_list_mixes_every_kind_of_entry(started, data):
    calls = []

    def halves(shape, *, random_state, dtype):
        calls.append((shape, type(random_state), dtype))
        return np.full(shape, 0.5)

    given = np.arange(1, 50).reshape(7, 7)
    mlp = started(
        data[0].astype(np.float32),
        weight_init=[None, given, halves, "ones"],
        bias_init=(nk.Constant(3), None, range(1, 8), [2]),
    )
    assert calls == [((7, 7), np.random.RandomState, np.float32)]
    assert {w.dtype.name for w in mlp.coefs_ + mlp.intercepts_} == {"float32"}
    assert_array_equal(mlp.coefs_[0], started().coefs_[0].astype(np.float32))
    assert_equal(mlp.coefs_[1:], [given, 0.5, 1])
    assert_equal([mlp.intercepts_[i] for i in (0, 2, 3)], [3, np.arange(1, 8), 2])


def test_training_leaves_given_arrays_alone(MLP, data):
    given = [np.ones((5, 2)), np.ones((2, 1))]
    mlp = MLP(hidden_layer_sizes=2, weight_init=given, max_iter=2).fit(*data)
    assert_equal(given, [1, 1])
    assert (mlp.coefs_[1] != 1).all()
    assert_equal(clone(mlp).weight_init, given)


def test_a_search_tunes_the_gain(MLP, data):
    mlp = MLP(weight_init=nk.HeNormal(), bias_init="zeros", max_iter=40, random_state=0)
    mlp.set_params(hidden_layer_sizes=8, learning_rate_init=0.05)
    search = GridSearchCV(mlp, {"weight_init__gain": [0, 1]}, cv=2).fit(*data)
    assert search.best_estimator_.weight_init.gain == 1
    assert mlp.weight_init is not search.best_estimator_.weight_init


def returning(value):
    return lambda shape, random_state, dtype: value(shape)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (
            {"weight_init": "xavier"},
            "weight_init is the unknown name 'xavier'.*he_normal",
        ),
        ({"bias_init": [None, "zero"]}, "bias_init for layer 1 is the unknown name"),
        ({"weight_init": ["ones"]}, "length 1.*each of the 2 layers"),
        ({"bias_init": []}, "length 0"),
        ({"weight_init": nk.HeNormal}, r"the class HeNormal.*HeNormal\(\)"),
        ({"weight_init": np.ones((5, 3))}, "'weight_init' parameter"),
        ({"weight_init": [np.ones((3, 5)), None]}, r"layer 0 has shape \(3, 5\).*5, 3"),
        ({"weight_init": [None, nk.RootRandom()]}, "layer 1 must hold real numbers"),
        ({"weight_init": [None, nk.Normal(-1)]}, "layer 1: The 'std' parameter"),
        ({"weight_init": nk.LSUV(0)}, "'std' parameter of LSUV"),
        ({"bias_init": "he_normal"}, "bias_init for layer 0: HeNormal needs.*two axes"),
        ({"bias_init": "lsuv"}, "LSUV rescales weights"),
        ({"bias_init": [None, [1e300]]}, "layer 1, as float32, must be finite"),
        (
            {"weight_init": returning(lambda shape: np.ones((5, 3)))},
            r"result of weight_init for layer 1 has shape \(5, 3\)",
        ),
        (
            {"bias_init": returning(lambda shape: np.full(shape, np.nan))},
            "result of bias_init for layer 0 must be finite, but found NaN",
        ),
        ({"weight_init": returning(lambda shape: None)}, "layer 0.*got a NoneType"),
        ({"weight_init": lambda shape: 0}, r"layer 0, which is called as f\(\(5, 3\)"),
    ],
)
def test_bad_setting_names_the_cause_and_the_layer(MLP, data, params, message):
    mlp = MLP(hidden_layer_sizes=(3,), **params)
    with pytest.raises((ValueError, TypeError), match=message):
        mlp.fit(data[0].astype(np.float32), data[1])
    assert vars(mlp).keys() == vars(MLP()).keys()
