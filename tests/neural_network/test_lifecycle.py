import pickle

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

import sklearn_normkit as nk

from recording import new_recorder

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("method", ["fit", "warm_start", "partial_fit"])
def test_failed_training_changes_nothing(MLP, data, method):
    X, y = data
    mlp = MLP(hidden_layer_sizes=4, max_iter=3, random_state=0).fit(X, y)
    mlp.set_params(warm_start=method == "warm_start")
    train = mlp.partial_fit if method == "partial_fit" else mlp.fit
    before = joblib.hash(mlp)
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="non-finite"):
        train(X * 1e300, y, np.full(len(y), 1e300))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        train(X[1:, :2], y)
    assert joblib.hash(mlp) == before


def test_failed_first_partial_fit_forgets_the_classes(data):
    mlp = nk.MLPClassifier()
    with pytest.raises(ValueError, match="NaN"):
        mlp.partial_fit(data[0] * np.nan, data[1], classes=[0, 1, 2])
    assert list(mlp.partial_fit(*data, classes=[0, 1]).classes_) == [0, 1]


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("saver", ["compressed", "mmap", "skops"])
def test_a_saved_model_goes_on_training(MLP, data, solver, saver, tmp_path):
    mlp = MLP(weight_init=nk.LSUV(), bias_init=nk.Zeros(), solver=solver, max_iter=2)
    mlp.set_params(random_state=0).fit(*data)
    if saver == "skops":
        sio = pytest.importorskip("skops.io")
        loaded = sio.loads(sio.dumps(mlp), trusted=[MLP, nk.LSUV, nk.Zeros])
    else:
        joblib.dump(mlp, tmp_path / "mlp", compress=saver == "compressed")
        loaded = joblib.load(tmp_path / "mlp", "r" if saver == "mmap" else None)
    assert_array_equal(loaded.predict(data[0]), mlp.predict(data[0]))
    assert_equal(loaded.partial_fit(*data).coefs_, mlp.partial_fit(*data).coefs_)
    assert loaded.loss_curve_ == mlp.loss_curve_


def test_a_pickle_names_no_private_module_of_ours_or_optimizer(started):
    saved = pickle.dumps(started(weight_init=nk.HeNormal()))
    assert b"sklearn_normkit." not in saved
    assert b"Optimizer" not in saved


@pytest.mark.parametrize("dispatch", [False, True])
@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_arrays_from_a_device_train_on_the_host(MLP, data, library, dispatch):
    xp = pytest.importorskip(library)
    host = (*data, np.linspace(1, 2, 60))
    device = "cpu" if library == "torch" else xp.Device("device1")
    X, y, weights = (xp.asarray(array, device=device) for array in host)
    if library == "torch":
        X.requires_grad_()
    expected = MLP(weight_init="lsuv", max_iter=2, random_state=0)
    first = {"classes": y} if is_classifier(expected) else {}
    with sklearn.config_context(array_api_dispatch=dispatch):
        mlp = clone(expected).fit(X, y, weights).partial_fit(X, y, weights, **first)
        predicted, score = mlp.predict(X), mlp.score(X, y, weights)
    expected.fit(*host).partial_fit(*host)
    assert type(predicted) is np.ndarray
    assert_array_equal(predicted, expected.predict(host[0]))
    assert score == expected.score(*host)


def test_callbacks(MLP, data):
    name, recorder = MLP.__name__, new_recorder()
    make_pipeline(MLP(max_iter=2)).set_callbacks(recorder).fit(*data)
    assert [event for event, who in recorder.events if who == name] == ["begin", "end"]

    recorder = new_recorder()
    MLP(max_iter=2).set_callbacks(recorder).fit(*data)
    assert [event for event, _ in recorder.events] == [
        "setup",
        "begin",
        "end",
        "teardown",
    ]


def test_a_refused_parameter_sets_no_other():
    mlp = nk.MLPRegressor(weight_init=nk.HeNormal())
    before = repr(mlp)
    with pytest.raises(ValueError, match="nope"):
        mlp.set_params(alpha=1, weight_init__gain=2, weight_init__nope=3)
    assert repr(mlp) == before
