"""Every public object, saved and loaded: it gives the same results, and goes on."""

import io
import pickle
import subprocess
import sys
from typing import Any, NamedTuple

import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn import clone
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

import sklearn_normkit as nk
from sklearn_normkit import _saving

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(1e6, 3, (12, 3, 4))
TABLE, LABELS = X[:, 0] - 1e6, np.arange(12) % 3
STD, MINMAX = nk.StandardizeStrategy(ddof=1), nk.MinMaxStrategy((-1, 2), clip=True)
SMALL = {"hidden_layer_sizes": (3,), "max_iter": 3, "random_state": 0}
CLASSES = {
    name for name in nk.__all__ if name[0].isupper() and not name.endswith("Display")
}
INITIALIZERS = sorted(name for name in CLASSES if hasattr(getattr(nk, name), "fill"))


class Case(NamedTuple):
    model: Any
    X: Any = None
    y: Any = None


ESTIMATORS = {
    "standardize": Case(STD, X),
    "minmax": Case(MINMAX, X.astype(np.float32)),
    "padding": Case(nk.MinMaxStrategy(mask_value=0, dtype=np.float32), X * (X > 1e6)),
    "fixed": Case(nk.StandardizeStrategy.from_stats([1, 2, 3], 4), X),
    "pad": Case(nk.PadSequences("longest"), [X[0], X[1, :, :2]]),
    "flatten": Case(nk.Flatten(), nk.MultiInput(seq=X, table=TABLE)),
    "channels": Case(
        nk.MultiInputHybrid(
            [("a", MINMAX, slice(1)), ("b", StandardScaler(), [2])], remainder=STD
        ),
        X,
    ),
    "inputs": Case(
        nk.MultiInputHybrid([("a", STD, "seq")]), nk.MultiInput(seq=X, table=TABLE)
    ),
    "positions": Case(nk.MultiInputHybrid(remainder=STD), (X, TABLE)),
    "regressor": Case(
        nk.NormalizedRegressor(
            SGDRegressor(random_state=0), input_transformer=STD, target_transformer=STD
        ),
        TABLE,
        X[:, 1, 0],
    ),
    "targets": Case(
        nk.NormalizedRegressor(
            nk.MLPRegressor(**SMALL),
            target_transformer=nk.MultiInputHybrid(remainder=STD),
        ),
        TABLE,
        nk.MultiInput(a=X[:, 1], b=X[:, 2, 0]),
    ),
    "adam": Case(nk.MLPClassifier(weight_init=nk.LSUV(), **SMALL), TABLE, LABELS),
    "sgd": Case(
        nk.MLPRegressor(solver="sgd", weight_init=[nk.HeNormal(), None], **SMALL),
        TABLE,
        LABELS,
    ),
}
NAMES = [*ESTIMATORS, *INITIALIZERS, "ClstmRandom", "RootRandom"]


def make(name):
    """A case that has been used: an estimator is fitted, and a stream under way."""
    if name in ESTIMATORS:
        case = ESTIMATORS[name]
        return case._replace(model=clone(case.model).fit(case.X, case.y))
    model = nk.Constant(np.arange(3.0)) if name == "Constant" else getattr(nk, name)()
    results(model, None, None)
    return Case(model)


def results(model, X, y):
    """What the model gives now, and after it has gone on with more data."""
    if X is None and callable(model):
        return [model((4, 3), random_state=0)]
    if X is None:
        return [nk.Uniform()((4, 3), random_state=model)]
    apply = getattr(model, "predict", None) or model.transform
    found = [apply(X)]
    if hasattr(model, "partial_fit"):
        half = tuple(x[:6] for x in X) if isinstance(X, tuple) else X[:6]
        model.partial_fit(half, None if y is None else y[:6])
        found += [apply(X), getattr(model, "coefs_", None)]
    return [getattr(result, "inputs", result) for result in found]


def through_joblib(model, path):
    joblib.dump(model, path, compress=3)
    return joblib.load(path)


def through_a_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops = pytest.importorskip("skops.io")
    skops.dump(model, path)
    untrusted = skops.get_untrusted_types(file=path)
    ours = {name for name in untrusted if name.startswith("sklearn_normkit")}
    assert ours <= {f"sklearn_normkit.{name}" for name in CLASSES}
    return skops.load(path, trusted=untrusted)


def names_in(model):
    """The module and the name of all that a pickle of the model refers to."""
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(model))).load()
    return found


@pytest.mark.parametrize("trip", [through_joblib, through_a_memory_map, through_skops])
@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_model_goes_on_as_the_original(tmp_path, name, trip):
    model, *data = make(name)
    loaded = trip(model, tmp_path / "model")
    assert type(loaded) is type(model)
    assert_equal(results(loaded, *data), results(model, *data))


def test_in_a_new_process(tmp_path):
    joblib.dump({name: tuple(make(name)) for name in NAMES}, tmp_path / "cases")
    script = (
        "import joblib, runpy, sys\n"
        "cases = joblib.load('cases')\n"
        "results = runpy.run_path(sys.argv[1])['results']\n"
        "joblib.dump({name: results(*case) for name, case in cases.items()}, 'found')"
    )
    command = [sys.executable, "-W", "error", "-c", script, __file__]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = {name: results(*make(name)) for name in NAMES}
    assert_equal(joblib.load(tmp_path / "found"), expected)


def test_pickles_name_every_public_class_and_nothing_else_of_ours():
    found = names_in([tuple(make(name)) for name in NAMES])
    ours = {pair for pair in found if pair[0].startswith("sklearn_normkit")}
    assert ours == {("sklearn_normkit", name) for name in CLASSES}


@pytest.mark.parametrize("name", NAMES)
def test_a_newer_format_is_refused(monkeypatch, name):
    with monkeypatch.context() as future:
        future.setattr(_saving, "FORMAT", _saving.FORMAT + 1)
        saved = pickle.dumps(make(name).model)
    with pytest.raises(ValueError, match=r"newer sklearn-normkit.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("trip", [through_joblib, through_skops])
def test_names_output_and_the_need_for_a_mask_survive(tmp_path, trip):
    frame = pytest.importorskip("pandas").DataFrame(TABLE, columns=list("abcd"))
    scaler = clone(STD).set_output(transform="pandas").fit(frame, mask=LABELS > 0)
    loaded = trip(scaler, tmp_path / "model")
    with pytest.warns(UserWarning, match="got no mask"):
        assert loaded.transform(frame).equals(scaler.transform(frame, mask=True))
    with pytest.raises(ValueError, match="same order"):
        loaded.transform(frame[list("dcba")], mask=True)


@pytest.mark.parametrize("name", ["standardize", "minmax", "channels"])
def test_a_fit_on_tensors_loads_without_torch(name):
    tensor = pytest.importorskip("torch").tensor(X)
    found = names_in(clone(ESTIMATORS[name].model).fit(tensor))
    assert [module for module, _ in found if "torch" in module] == []
