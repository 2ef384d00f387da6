"""Where a model converts with scikit-learn's scaler, it converts with ours."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, ensemble, multiclass, multioutput
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators, get_tags

from sklearn_normkit import StandardizeStrategy, to_onnx

onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)

RNG = np.random.default_rng(0)
X, NEW = (RNG.normal([50, 0, -9, 3], [9, 1, 2, 5], (n, 4)) for n in (90, 7))
Y = np.abs((X - X.mean(0)) / X.std(0) @ RNG.normal(size=(4, 2))) + 0.1
LABELS = np.digitize(Y, [0.8, 1.8])


def regressor(scaler):
    return make_pipeline(scaler, Ridge())


def classifier(scaler):
    return make_pipeline(scaler, LogisticRegression())


def pair(make, scaler):
    return [("a", make(scaler)), ("b", make(clone(scaler).set_params(with_std=False)))]


CONTAINERS = {
    "voting regressor": lambda s: ensemble.VotingRegressor(pair(regressor, s)),
    "voting classifier": lambda s: ensemble.VotingClassifier(
        pair(classifier, s), voting="soft", flatten_transform=False
    ),
    "stacking regressor": lambda s: ensemble.StackingRegressor(pair(regressor, s)),
    "stacking classifier": lambda s: ensemble.StackingClassifier(pair(classifier, s)),
    "stacked on": lambda s: ensemble.StackingRegressor([("a", Ridge())], regressor(s)),
    "bagging regressor": lambda s: ensemble.BaggingRegressor(regressor(s), 3),
    "bagging classifier": lambda s: ensemble.BaggingClassifier(classifier(s), 3),
    "boosting": lambda s: ensemble.AdaBoostRegressor(regressor(s), n_estimators=3),
    "calibrated": lambda s: CalibratedClassifierCV(classifier(s), cv=2),
    "one against the rest": lambda s: multiclass.OneVsRestClassifier(classifier(s)),
    "one against one": lambda s: multiclass.OneVsOneClassifier(classifier(s)),
    "several outputs": lambda s: multioutput.MultiOutputRegressor(regressor(s)),
    "several labels": lambda s: multioutput.MultiOutputClassifier(classifier(s)),
    "search": lambda s: GridSearchCV(regressor(s), {"ridge__alpha": [1, 9]}, cv=2),
    "union": lambda s: regressor(make_union(s, StandardScaler())),
    "columns": lambda s: regressor(
        make_column_transformer((s, [2, 0]), remainder="passthrough")
    ),
    "nested": lambda s: make_pipeline(
        clone(s), ensemble.VotingRegressor(pair(regressor, s))
    ),
}


def finals():
    """Each estimator that skl2onnx knows, and that needs no argument."""
    known = skl2onnx.supported_converters(from_sklearn=True)
    for name, kind in all_estimators():
        try:
            last = kind() if name in known else None
        except TypeError:
            continue
        if last is not None:
            small = {
                "n_estimators": 3,
                "max_iter": 20,
                "n_quantiles": 4,
                "random_state": 0,
            }
            last.set_params(**{k: small[k] for k in small.keys() & last.get_params()})
            yield name, lambda scaler, last=last: make_pipeline(scaler, clone(last))


MODELS = CONTAINERS | dict(finals())


def fitted(model, dtype):
    y = LABELS if is_classifier(model) else Y
    last = model[-1] if hasattr(model, "steps") else model
    return model.fit(
        X.astype(dtype), y[:, 0] if get_tags(last).target_tags.single_output else y
    )


def results(model, graph, dtype):
    """What onnxruntime first gives for new rows, and what it should."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    new = NEW.astype(dtype)
    wanted = (getattr(model, "predict", None) or model.transform)(new)
    wanted = wanted.toarray() if hasattr(wanted, "toarray") else wanted
    return np.reshape(session.run(None, {"X": new})[0], wanted.shape), wanted


def check(model, found, wanted):
    if is_classifier(model):
        assert_array_equal(found, wanted)
    else:
        assert_allclose(found, wanted, 1e-3, 1e-3 if is_regressor(model) else 1e-2)


def works_with_theirs(make):
    try:
        model = fitted(make(StandardScaler()), "f4")
        graph = skl2onnx.to_onnx(model, X[:2].astype("f4"), target_opset=18)
        check(model, *results(model, graph, "f4"))
    except Exception:  # in whichever way, it then sets us no standard
        return False
    return True


def test_every_container_and_final_estimator():
    failures = {}
    with warnings.catch_warnings(action="ignore"):
        names = [name for name, make in MODELS.items() if works_with_theirs(make)]
        for name, dtype in itertools.product(names, ["f4", "f8"]):
            try:
                model = fitted(MODELS[name](StandardizeStrategy()), dtype)
                # skl2onnx's own graph has other probabilities than this classifier.
                graph = to_onnx(model, X[:20].astype(dtype), check=name != "calibrated")
                check(model, *results(model, graph, dtype))
            except (ValueError, AssertionError) as error:
                failures[name, dtype] = str(error)[:300]
    assert not failures
    assert len(CONTAINERS.keys() & names) >= 12
    assert len(names) >= 60
