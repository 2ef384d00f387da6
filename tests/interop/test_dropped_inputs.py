"""After an input is dropped, the exports number the others as the estimators do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import sklearn_normkit as nk

RNG = np.random.default_rng(0)
ARRAYS = [np.arange(12) % 2, RNG.normal(5, 2, (12, 2)), RNG.normal(90, 9, (12, 3))]

CONTAINERS = {
    "tuple": tuple,
    "MultiInput": lambda arrays: nk.MultiInput(*arrays),
    "dict": lambda arrays: dict(enumerate(arrays)),
}
DROPPERS = {
    "hybrid": nk.MultiInputHybrid([("a", "drop", 0)]),
    "groups": nk.PerGroup(by=0, drop=True, unseen="global"),
}


def run_graph(model, X, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = nk.to_onnx(model, X, check=False)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feeds)


def in_onnx(model, pack):
    feeds = {f"X_{index}": array for index, array in enumerate(ARRAYS)}
    return run_graph(model, pack(ARRAYS), feeds)[0]


def in_torch(model, pack):
    torch = pytest.importorskip("torch")
    return nk.to_torch(model)(pack([torch.tensor(array) for array in ARRAYS]))


@pytest.mark.parametrize("run", [in_onnx, in_torch])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dropper", DROPPERS)
def test_a_later_step_finds_its_input(run, container, dropper):
    pack = CONTAINERS[container]
    scale_one = nk.MultiInputHybrid([("a", nk.MinMaxStrategy(), 1)])
    model = make_pipeline(clone(DROPPERS[dropper]), scale_one, nk.Flatten())
    expected = model.fit_transform(pack(ARRAYS))
    assert_allclose(run(model, pack), expected, atol=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_dropped_target_in_onnx(container):
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    X = ARRAYS[1]
    targets = nk.MultiInputHybrid([("a", "drop", 0)], remainder=nk.MinMaxStrategy())
    model = nk.NormalizedRegressor(Ridge(), target_transformer=targets)
    model.fit(X, CONTAINERS[container](ARRAYS))
    expected = model.predict(X)
    if container == "MultiInput":
        expected = expected.inputs
    if container != "tuple":
        expected = expected.values()
    for found, wanted in zip(run_graph(model, X, {"X": X}), expected, strict=True):
        assert_allclose(found, wanted)
